"""A control period: the agents get measurements, exchange messages, and send set-points to the devices."""

from collections.abc import Iterator, Mapping
from typing import TypeVar

import numpy as np

from agents.grid.arrays import Floats
from agents.interface.registry import BUILT_IN, fingerprint, module_checksums, wire_name
from agents.runtime.protocol.frames import Failure, Order, Ready, Reply, Setup
from agents.runtime.transports import Transport
from cosim.core.events import RunEvent
from cosim.core.step import CommandBlock, Commands, Conditions, Readings, StepBlock
from cosim.simulation.areas import as_given
from cosim.simulation.build import ResolvedScenario
from cosim.simulation.control_links import ControlLinks
from cosim.simulation.controller_setup import declared_class, params_of
from cosim.simulation.environment import true_future
from cosim.simulation.policy_setup import POLICY, policy_params

Answer = TypeVar("Answer", Ready, Reply)


class AgentFailed(Exception):
    """An agent raised an error, timed out or gave an invalid answer. `traceback` is the agent's own."""

    def __init__(self, message: str, traceback: str) -> None:
        super().__init__(message)
        self.traceback = traceback


class Control:
    """A run's side of its agents: it starts them, and carries their data over the simulated network."""

    def __init__(self, resolved: ResolvedScenario, transport: Transport) -> None:
        self._resolved, self._transport, self.areas = resolved, transport, resolved.areas()
        self._period_steps = resolved.period_steps
        settings = resolved.scenario.controller
        params, declared = params_of(settings), declared_class(settings)
        if settings.kind == POLICY:
            params |= policy_params(settings, self.areas[0], resolved.model.ports, resolved.forecast_intervals)
        if declared.knows_future:
            params["future"] = true_future(resolved)
        kind, checksums = wire_name(settings.kind), (fingerprint(settings.kind), module_checksums(settings.kind))
        given = as_given(settings, self.areas, params)
        ready = self._ask({area.number: Setup(kind, area, params, *checksums) for area in given}, Ready).values()
        self._links = ControlLinks(resolved, self.areas, list(ready), declared.copies, declared.uses_network)
        self.relay = self._links.relay
        # Over a network that can fail, or to another process, even a constant controller's packets are really sent.
        is_unaffected = (
            not (resolved.has_imperfect_network and declared.uses_network) and settings.transport == "inproc"
        )
        self.is_constant = is_unaffected and vars(declared).get("is_constant", False)
        """Whether every control period is the same as the first, so that no controller has to answer again."""
        self._first_period: tuple[Commands, list[int]] | None = None
        self._answered = False
        self._gave_number: dict[str, bool] = {}
        """For each kind of set-point that an agent has given, whether it was ever other than NaN."""

    @property
    def fallen_back(self) -> list[bool]:
        """For each area, whether its devices follow their local rule because no set-point reaches them."""
        return self._links.fallen_back

    def notes(self) -> Iterator[str]:
        """After the last step: whether the controller left devices to their local rule for the whole run."""
        settings = self._resolved.scenario.controller
        declared = declared_class(settings)
        if not (self._answered and self._resolved.has_controls and declared.uses_network and declared.gives_setpoints):
            return
        name = settings.kind.rpartition(":")[2]
        only_nan = ", ".join(sorted(key for key, gave in self._gave_number.items() if not gave))
        cause = "A NaN may come from the grid's measurements, which are NaN in the first step; see `observation.valid`."
        if not any(self._gave_number.values()):
            gave = f"only NaN for {only_nan}" if only_nan else "no set-point"
            result = f"{name} gave {gave} in the whole run, so the results are those of the devices' local rules."
            yield f"{result} {cause}" if only_nan else result
        elif only_nan and settings.kind not in BUILT_IN:  # Built-in ones give NaN for devices that they leave alone.
            yield f"{name} gave only NaN for {only_nan} in the whole run, so the local rule held there. {cause}"

    def decide(self, conditions: Conditions, readings: Readings) -> Commands:
        """What reaches the devices in this step. Call it in every step, also between two decisions."""
        links, commands = self._links, Commands(events=list(readings.events))
        links.begin_step(conditions)
        if not conditions.step % self._period_steps:
            links.begin_period(readings.values)
            for phase in range(links.rounds + 1):
                links.take_replies(phase, self._ask(links.turns(phase), Reply), commands)
                if links.period_ended:
                    break
            self._note_setpoints()
        links.deliver(commands)
        commands.events.extend(network_events(self._transport, links.time_ms))
        return commands

    def most_steps(self, first: int) -> int:
        """The longest block that can begin at this step. It ends before the next decision, or with the run."""
        left = self._resolved.clock.steps - first
        return left if self.is_constant else min(left, self._period_steps - first % self._period_steps)

    def decide_block(self, conditions: StepBlock, readings: Readings) -> CommandBlock:
        """`decide` for each step of a block of at most `most_steps`. `readings` are those of its first step."""
        if self.is_constant:
            return self._repeat(conditions, readings)
        first, count = conditions.first, conditions.count
        of_agents = {key: rows for key, rows in conditions.values.items() if key.startswith("agent.")}
        setpoints: dict[str, Floats] = {}
        decided, packets = [], []
        for row in range(count):
            given = Conditions(first + row, {key: rows[row] for key, rows in of_agents.items()}, [])
            decided.append(commands := self.decide(given, Readings({}) if row else readings))
            packets.append(self._packets())
            for key, values in commands.setpoints.items():
                if key not in setpoints:
                    setpoints[key] = np.full((count, len(values)), np.nan)
                setpoints[key][row] = values
        events = {first + row: commands.events for row, commands in enumerate(decided) if commands.events}
        return CommandBlock(setpoints, events, decided[0].estimates, decided[0].logged, np.array(packets))

    def _repeat(self, conditions: StepBlock, readings: Readings) -> CommandBlock:
        """The first period's set-points and packets, in each period of the block."""
        events = {}
        if self._first_period is None:
            self._first_period = self.decide(conditions.conditions(conditions.first), readings), self._packets()
            events[conditions.first] = self._first_period[0].events
        commands, packets = self._first_period
        periods, within = np.divmod(conditions.first + np.arange(conditions.count), self._period_steps)
        setpoints = {key: np.broadcast_to(row, (len(periods), len(row))) for key, row in commands.setpoints.items()}
        if within.any():
            setpoints = {key: np.where(within[:, None], np.nan, rows) for key, rows in setpoints.items()}
        return CommandBlock(setpoints, events, packets=np.outer(periods + 1, packets))

    def _packets(self) -> list[int]:
        return [*(count for counts in self.relay.counts for count in counts), sum(self.fallen_back)]

    def _note_setpoints(self) -> None:
        for values_by_key in self._links.setpoints.values():
            self._answered = True
            for key, values in values_by_key.items():
                if values.size and not self._gave_number.get(key):
                    self._gave_number[key] = not np.isnan(values).all()

    def _ask(self, orders: Mapping[int, Order], expected: type[Answer]) -> dict[int, Answer]:
        answers = {}
        for number, answer in self._transport.exchange(orders).items():
            if not isinstance(answer, expected):
                failure = answer if isinstance(answer, Failure) else Failure(f"answered with {type(answer).__name__}")
                who = "the controller" if len(self.areas) == 1 else f"agent {number}"
                raise AgentFailed(f"{who} failed: {failure.reason}", failure.traceback)
            answers[number] = answer
        return answers


def network_events(transport: Transport, time_ms: int) -> list[RunEvent]:
    """What has really happened to the agents' processes and links since the last call."""
    return [RunEvent(time_ms, "network", e.kind, e.target, e.index, e.detail) for e in transport.incidents()]
