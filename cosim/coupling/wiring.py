"""The mosaik world of a scenario with `simulators:`.

    meters ──▶ other simulators ──▶ grid ──▶ the next step's meters

`meters` and `grid` are gridloop's own two mosaik simulators. The meters begin a step and output the last step's
results. The grid takes the other simulators' outputs and completes the step. No simulator runs ahead of the meters or
behind the grid, so one that fails does so in the step that the run's error names, with every earlier step recorded.
"""

import math
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import mosaik_api_v3
from mosaik.async_scenario import AsyncModelFactory, AsyncWorld, Entity
from mosaik.exceptions import ScenarioError, SimulationError
from mosaik.starters import PythonStarter

from agents.grid.signals import SWITCHING
from cosim.core.clock import to_datetime
from cosim.core.errors import SimulatorFailed
from cosim.core.quantities import Quantity
from cosim.coupling.adapter_process import AdapterProcess, adapted
from cosim.coupling.entities import Entities
from cosim.coupling.inprocess import InProcessSimulator
from cosim.coupling.overrides import SimulatorOverrides, override_note
from cosim.coupling.peer import Peer, Timeout
from cosim.coupling.remote import RemoteSimulator
from cosim.coupling.simulator_proxy import OutputRequirement, ProxyStarter, SimulatorProxy
from cosim.coupling.subprocess_simulator import SubprocessSimulator
from cosim.scenario.simulators import OWN_NAME, Input, SimulatorSettings, Wire
from cosim.simulation.run import Simulation

_SYNC = "turn"
"""The entity through which the meters and the grid wait for each other."""


class Terminals(mosaik_api_v3.Simulator):
    """A mosaik simulator with an entity for each wired quantity. Once a step, `function` maps inputs to outputs."""

    def __init__(self, function: Callable[[dict[str, Any]], dict[str, Any] | None], ticks: int) -> None:
        model: Any = {"public": True, "params": ["name"], "attrs": ["value"]}
        super().__init__({"type": "time-based", "models": {"Terminal": model}})
        self._function, self._ticks = function, ticks

    def create(self, num: int, model: str, **params: Any) -> list[Any]:
        return [{"eid": params["name"], "type": model}]

    def step(self, time: int, inputs: Any, max_advance: int) -> int:
        given = {name: value for name, ports in inputs.items() for value in ports["value"].values()}
        self._values = self._function(given) or {}
        return time + self._ticks

    def get_data(self, outputs: Any) -> Any:
        return {name: {"value": self._values.get(name)} for name in outputs}


class CoupledWorld:
    """Starts a scenario's other simulators, connects their wires, and runs all steps with them."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation, self._overrides = simulation, SimulatorOverrides(simulation)
        given, clock = simulation.resolved.scenario.simulators, simulation.resolved.clock
        self._settings = [adapted(each, given, clock) for each in given]
        spans_s = [each.time_resolution for each in self._settings]
        spans_s += [wire.delay for each in self._settings for wire in each.inputs if wire.delay]
        self._tick_ms = math.gcd(clock.step_ms, *(round(span_s * 1000) for span_s in spans_s))
        self._step_ticks = clock.step_ms // self._tick_ms
        self._start = f"{to_datetime(clock.start_ms, clock.zone):%Y-%m-%d %H:%M:%S}"
        self._metered = {str(q): q for each in self._settings for wire in each.inputs if (q := wire.quantity)}
        self._outputs = [(each.name, wire.quantity, wire) for each in self._settings for wire in each.outputs]
        self._held: dict[Quantity, float] = {}
        self._entities: dict[str, Entities] = {}

    async def run(self) -> None:
        # Each simulator's proxy keeps its own deadline.
        self._world = world = AsyncWorld(None, {"start_timeout": 1e9}, self._tick_ms / 1000, cache=False)
        with ExitStack() as proxies:
            try:
                with warnings.catch_warnings():
                    # Advice on mosaik's own calls is of no use to the author of a scenario file.
                    warnings.filterwarnings("ignore", module="mosaik[.]")
                    for settings in self._settings:
                        proxy = SimulatorProxy(settings, self._peer(settings), self._tick_ms)
                        proxies.push(partial(_close, proxy))
                        self._entities[settings.name] = await self._start_simulator(proxy)
                    await self._connect()
                until = self._simulation.resolved.clock.steps * self._step_ticks
                await world.run(until=until, print_progress=False, lazy_stepping=True)
                await self._publish_last_step()
            except (ScenarioError, SimulationError) as error:
                raise SimulatorFailed(f"mosaik cannot run these simulators together: {error}") from error
            finally:
                await world.shutdown()

    def _peer(self, settings: SimulatorSettings) -> Peer:
        timeout = Timeout(settings.timeout, self._simulation.interrupts)
        if settings.command or settings.fmu or settings.helics:
            log = self._simulation.folder / f"simulator-{settings.name}.log"
            return (SubprocessSimulator if settings.command else AdapterProcess)(settings, timeout, log)
        return (InProcessSimulator if settings.python else RemoteSimulator)(settings, timeout)

    async def _start_simulator(self, proxy: SimulatorProxy) -> Entities:
        settings = proxy.settings
        try:
            factory = await self._world.start(
                ProxyStarter(proxy), settings.name, **self._with_start_time(settings.params)
            )
            entities = Entities(proxy, factory)
            for keys in settings.entity if isinstance(settings.entity, list) else [settings.entity]:
                await entities.create(self._with_start_time(keys))
        except SimulatorFailed:
            raise
        except Exception as error:
            raise proxy.failure(f"does not keep to mosaik's interface ({type(error).__name__}: {error})") from error
        if factory.type == "event-based" and not any(wire.delay is None for wire in settings.inputs):
            self._world.set_initial_event(settings.name)
        if settings.outputs:
            self._simulation.notes.append(
                override_note(f"Simulator {settings.name}", (w.quantity for w in settings.outputs))
            )
        return entities

    def _with_start_time(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._with_start_time(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [self._with_start_time(inner) for inner in value]
        return value.replace("%(start)s", self._start) if isinstance(value, str) else value

    async def _connect(self) -> None:
        world = self._world
        metering, meters = await self._terminals(OWN_NAME, self._begin, list(self._metered))
        solving, grid = await self._terminals(
            f"{OWN_NAME} grid", self._complete, [wire.to for _, _, wire in self._outputs]
        )
        world.connect_one(meters[_SYNC], grid[_SYNC], "value")
        world.connect_one(grid[_SYNC], meters[_SYNC], "value", time_shifted=self._step_ticks, initial_data=None)
        for name, _, output in self._outputs:
            numeric = Quantity.parse(output.to).key not in SWITCHING  # A switch also takes true and false.
            provider = self._source_entity(name, output.entity, output.attribute, output, numeric)
            world.connect_one(
                provider, grid[output.to], output.attribute, "value", transform=partial(_transform, output)
            )
        for settings in self._settings:
            entities = self._entities[settings.name]
            # The only way to make a simulator wait for another without giving it an input.
            world.connect_async_requests(metering, entities.factory)
            world.connect_async_requests(entities.factory, solving)
            for wire in settings.inputs:
                self._connect_input(entities.find(wire.entity, wire.attribute, "input"), wire, meters)

    async def _terminals(
        self, name: str, function: Callable[[Any], Any], names: list[str]
    ) -> tuple[AsyncModelFactory, dict[str, Entity]]:
        factory = await self._world.start(PythonStarter(Terminals, args=(function, self._step_ticks)), name)
        return factory, {each: await factory.Terminal(name=each) for each in (_SYNC, *names)}

    def _source_entity(self, name: str, which: int | str | None, attribute: str, wire: Wire, numeric: bool) -> Entity:
        entities = self._entities[name]
        entity = entities.find(which, attribute, "output")
        requirement = entities.proxy.requirements.setdefault(
            (entity.eid, attribute), OutputRequirement(entity.is_persistent(attribute))
        )
        requirement.numeric |= numeric
        requirement.may_be_absent &= wire.default is not None
        return entity

    def _connect_input(self, receiver: Entity, wire: Input, meters: dict[str, Entity]) -> None:
        if wire.quantity:
            provider, attribute = meters[str(wire.quantity)], "value"
        else:
            name, attribute = wire.source
            provider = self._source_entity(name, wire.from_entity, attribute, wire, numeric=_converts(wire))
        ticks = round((wire.delay or 0) * 1000) // self._tick_ms
        self._world.connect_one(
            provider,
            receiver,
            attribute,
            wire.attribute,
            ticks,
            initial_data=wire.default,
            transform=partial(_transform, wire),
        )

    async def _publish_last_step(self) -> None:
        """A federation runs on to the end of the last step, so it needs that step's results too."""
        values = self._results()
        for settings in (each for each in self._settings if each.helics):
            last = {w.attribute: _transform(w, values.get(str(w.quantity))) for w in settings.inputs if w.quantity}
            known = {key: value for key, value in last.items() if value is not None}
            await self._entities[settings.name].proxy.send(("finish", (known,), {}))

    def _begin(self, given: dict[str, Any]) -> dict[str, float]:
        self._overrides.begin()
        return self._results()

    def _results(self) -> dict[str, float]:
        values = {name: self._overrides.read(quantity) for name, quantity in self._metered.items()}
        # JSON has no NaN, so a value that does not exist is not sent.
        return {name: value for name, value in values.items() if not math.isnan(value)}

    def _complete(self, given: dict[str, Any]) -> None:
        for name, quantity, wire in self._outputs:
            if (value := given.get(wire.to)) is None:
                value = self._held.get(quantity, wire.default)
            if value is None:
                cause = f"has given no {wire.attribute} for {wire.to} yet"
                raise self._entities[name].proxy.failure(f"{cause}; give that output a `default`")
            self._held[quantity] = value
        self._overrides.complete(self._held)


def _converts(wire: Wire) -> bool:
    return wire.scale != 1 or wire.offset != 0


def _transform(wire: Wire, value: Any) -> Any:
    if value is None:
        return wire.default
    return float(value) * wire.scale + wire.offset if _converts(wire) else value


def _close(proxy: SimulatorProxy, kind: object, earlier: BaseException | None, traceback: object) -> None:
    """Closes a proxy. A failure to stop must not hide the `earlier` error that ended the run."""
    try:
        proxy.close()
    except SimulatorFailed:
        if earlier is None:
            raise
