"""The changes of context of experience.py, and a run of one central controller through any of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from typing import Any

import networkx as nx
import numpy as np
from pandapower.topology import create_nxgraph

import cosim
from agents.experience.adapted_controller import AdaptedController
from agents.experience.plant import ContextPlant, connected
from agents.grid.objective import COSTS
from agents.interface.controller import FORECASTS, TOTAL_FORECASTS, Decision, Observation
from agents.objectnet.agent import ObjectNetAgent
from cosim.core.clock import to_datetime
from cosim.core.step import Commands
from cosim.disturbances.degrade import degraded_batteries, impedance_factors
from cosim.models.steady_state.ports import before_the_start
from cosim.results.metrics import Metrics
from cosim.results.recorder import PRICES
from cosim.simulation.build import ResolvedScenario, resolve_scenario
from cosim.simulation.environment import Environment
from cosim.simulation.forecast import Forecaster
from cosim.simulation.sensors import Sensors

DAY = 96
POWERS = {
    "load": ("p_mw", "q_mvar"),
    "sgen": ("p_available_mw", "p_mw", "q_mvar"),
    "storage": ("p_mw",),
    "ext_grid": ("p_mw", "q_mvar"),
    "line": ("loading_percent", "pl_mw"),
    "trafo": ("loading_percent", "pl_mw"),
}
ALWAYS = [
    {"kind": "load_noise", "sigma": 0.1, "tau": "1h"},
    {"kind": "clouds", "rate": "6/d", "duration": {"uniform": ["15min", "1h"]}, "depth": 0.7},
    {"kind": "sensor", "fault": "noise", "target": "bus", "sigma": 0.003},
    *(
        {"kind": "sensor", "fault": "noise", "target": table, "quantity": name, "sigma": 0.02, "relative": True}
        for table, names in POWERS.items()
        for name in names
    ),
]
TARIFF = {"06:00": 0.34, "09:00": 0.15, "14:00": 0.22, "17:00": 0.48, "22:00": 0.34}
Decide = Callable[[Observation], Decision]


def _switching(resolved: ResolvedScenario, rng: np.random.Generator) -> Iterator[dict[str, Any]]:
    """A loop is opened at another place. A grid without loops loses the supply behind a line."""
    net, graph = resolved.net, create_nxgraph(resolved.net)
    ties = net.switch[~net.switch.closed & (net.switch.et == "l")]
    lines = net.line.index[net.line.from_bus.map(graph.degree) + net.line.to_bus.map(graph.degree) > 3]
    if len(ties):
        tie = int(rng.choice(ties.index))
        path = nx.shortest_path(graph, *net.line.loc[ties.element[tie], ["from_bus", "to_bus"]])
        lines = [
            index for pair in nx.utils.pairwise(path) for table, index in graph[pair[0]][pair[1]] if table == "line"
        ]
        yield {"kind": "switch", "index": tie, "reported": False}
    switches = net.switch.index[(net.switch.et == "l") & net.switch.element.isin(lines)]
    yield {"kind": "switch", "index": int(rng.choice(switches)), "reported": False}


def _changes(kind: str, resolved: ResolvedScenario, rng: np.random.Generator) -> Iterator[dict[str, Any]]:
    batteries = np.array_split(rng.permutation(resolved.grid.storage.index), 2)
    match kind.split(",")[0]:
        case "capacity":
            for some, span in zip(batteries, ((0.3, 0.5), (0.5, 0.7)), strict=True):
                yield {"kind": "degrade", "target": "storage", "index": some.tolist(), "capacity": rng.uniform(*span)}
        case "efficiency":
            for some in batteries:
                yield {
                    "kind": "degrade",
                    "target": "storage",
                    "index": some.tolist(),
                    "efficiency": rng.uniform(0.65, 0.8),
                }
        case "impedance":
            for some in np.array_split(rng.permutation(resolved.grid.line.index), 2):
                yield {"kind": "degrade", "target": "line", "index": some.tolist(), "impedance": rng.uniform(1.3, 2)}
        case "switching":
            yield from _switching(resolved, rng)
        case "tariff":
            yield {"kind": "tariff", "import_eur_per_kwh": TARIFF, "reported": kind == "tariff, reported"}


@dataclass(frozen=True)
class Case:
    kind: str
    grid: str
    week: int

    @cached_property
    def at(self) -> int:
        """The step of the change, on the first day. It is also drawn from the week, which is the seed."""
        return int(np.random.default_rng([self.week, *self.grid.encode()]).integers(8, DAY))

    @cached_property
    def resolved(self) -> ResolvedScenario:
        days = 12 if self.kind == "tariff" else 7
        time = {"start": str(date.fromisocalendar(2016, self.week, 1)), "duration": f"{days}d"}
        keys = {"grid": f"simbench:1-{self.grid}--2-sw", "seed": self.week, "time": time}
        rng = np.random.default_rng([self.week, *(self.grid + self.kind.split(",")[0]).encode()])
        changes = _changes(self.kind, resolve_scenario(cosim.Scenario(**keys)), rng)
        lacking = [{"kind": "sensor", "fault": "dropout", "target": "line", "quantity": "pl_mw"}]
        noisy = [{"kind": "sensor", "fault": "noise", "target": "storage", "sigma": 0.5}]
        more = {"impedance, no loss sensors": lacking, "capacity, noisy charge": noisy}.get(self.kind, [])
        disturbances = [*ALWAYS, *more, *(change | {"at": f"{15 * self.at}min"} for change in changes)]
        return resolve_scenario(cosim.Scenario(**keys, disturbances=disturbances))

    @cached_property
    def conditions(self) -> list[Any]:
        environment = Environment(self.resolved)
        return [environment.conditions(step) for step in range(self.resolved.clock.steps)]

    @cached_property
    def truth(self) -> ContextPlant:
        grid, now = self.resolved.grid, self.conditions[self.at].values
        storage = degraded_batteries(grid.storage, now)
        switched = connected(grid, now) * 1.0 - connected(grid, self.conditions[0].values)
        capacity = storage.max_e_mwh / grid.storage.max_e_mwh
        return ContextPlant(capacity, storage.efficiency, impedance_factors(grid, now), switched, np.zeros(1))

    def run(self, decide: Decide, until: int, told: bool = False) -> np.ndarray:
        """Each step's cost. `told` makes the forecasts have a new tariff from when it is in force."""
        resolved, grid, hours = self.resolved, self.resolved.grid, self.resolved.clock.step_h
        known = [
            x.model_copy(update={"reported": True}) if told and x.kind == "tariff" else x
            for x in resolved.scenario.disturbances
        ]
        informed = replace(resolved, scenario=resolved.scenario.model_copy(update={"disturbances": known}))
        forecaster = Forecaster(informed, resolved.areas(), [FORECASTS + TOTAL_FORECASTS])
        sensors, physics, outcomes = Sensors(grid, hours), resolved.physics(), [before_the_start(grid)]
        for conditions in self.conditions[:until]:
            time_ms, ages_s = (
                resolved.clock.start_ms + conditions.step * resolved.clock.step_ms,
                dict.fromkeys(resolved.model.ports.previous, 900.0),
            )
            seen = sensors.read(conditions.values, outcomes[-1])
            utc_offset_s = to_datetime(time_ms, resolved.clock.zone).utcoffset().total_seconds()
            decision = decide(Observation(time_ms / 1000, 0, seen, ages_s, forecaster.issue(time_ms)[0], utc_offset_s))
            outcomes.append(physics.advance(conditions, Commands(dict(decision.setpoints))).values)
        keys = [
            f"{table}.{name}"
            for table, names in (resolved.recorded_columns() | {"price": PRICES}).items()
            for name in names
        ]
        booked = Metrics(grid, resolved.objective, hours).book(
            {key: np.array([x[key] for x in outcomes[1:]]) for key in keys}
        )
        return sum(booked[f"{part}_eur"] for part in COSTS)

    def objectnet(self, plant: ContextPlant | None = None) -> AdaptedController:
        return AdaptedController(
            self.resolved.areas()[0], ObjectNetAgent, {}, plant or ContextPlant.of(self.resolved.grid)
        )

    def replaced(self, after: AdaptedController, log: np.ndarray | None = None) -> Decide:
        """The shipped agents until the change, and `after` from then on, which stays as it is."""
        before, at_s = self.objectnet(), (self.resolved.clock.start_ms + self.at * self.resolved.clock.step_ms) / 1000
        state = before.initial_state()

        def decide(observation: Observation) -> Decision:
            nonlocal state
            fitted = after if observation.time_s >= at_s else before
            if observation.time_s == at_s and type(after.controller) is not ObjectNetAgent:
                state = after.initial_state()
            state = (decision := fitted.period(state, observation, log)).state
            return decision

        return decide
