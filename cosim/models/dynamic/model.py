"""The dynamic grid model: time-domain simulation of a case's machines with their exciters and governors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from pandapower import pandapowerNet
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra

from agents.config.base import show_seconds
from agents.grid.areas import connections
from agents.grid.arrays import Floats
from agents.grid.objective import Objective
from agents.interface.registry import FOR_MACHINES
from cosim.core.clock import Clock
from cosim.core.elements import missing_elements, spans
from cosim.core.errors import InputError, Problem, within
from cosim.core.ports import DYNAMIC_PORTS, Ports
from cosim.grids.context import GridContext
from cosim.grids.errors import GridFileError, wrap_errors
from cosim.grids.tables import grid_of, plain_net
from cosim.models.base import GridModel, PhysicsSetup
from cosim.models.dynamic.case import DynamicCase, read_case
from cosim.models.dynamic.detection import LIBRARY
from cosim.models.dynamic.metrics import DynamicMetrics
from cosim.models.dynamic.notes import case_notes
from cosim.models.dynamic.plant import DynamicPlant
from cosim.models.dynamic.stepper import DynamicStepper
from cosim.models.dynamic.system import LoadingPoint
from cosim.models.dynamic.tables import machines_of, net_of
from cosim.scenario.dynamics import DynamicsSettings
from cosim.scenario.limits import LIMIT_KEYS
from cosim.scenario.model import Scenario

STEP_S, DURATION_S, LONGEST_STEP_S = 0.02, 10.0, 0.05


@dataclass(frozen=True, kw_only=True)
class DynamicModel(GridModel):
    """The `GridModel` of an ANDES or PSS/E case."""

    case: DynamicCase
    case_net: pandapowerNet
    passive_loads: np.ndarray
    """The indices of the loads that cannot be disturbed: those out of service, or replaced by a dynamic model."""

    title = "a dynamic grid"
    controllers = (*FOR_MACHINES, "local")
    lacks = (
        *("clouds", "wind", "learned", "switch", "degrade", "ev_charging", "dimming"),
        *("price_spike", "tariff", "redispatch", "voltage_sag", "actuator"),
    )

    @property
    def ports(self) -> Ports:
        return DYNAMIC_PORTS

    @classmethod
    def with_defaults(cls, scenario: Scenario) -> Scenario:
        time, settings = scenario.time, scenario.dynamics or DynamicsSettings()
        step = time.step if "step" in time.model_fields_set else STEP_S
        duration = time.duration or max(round(DURATION_S / step), 1) * step
        beside = str(Path(scenario.grid).with_suffix(".dyr")) if scenario.grid.lower().endswith(".raw") else None
        filled = {"solver_step": settings.solver_step or step, "dyr": settings.dyr or beside}
        changes = {"time": time.model_copy(update={"step": step, "duration": duration})}
        return scenario.model_copy(update=changes | {"dynamics": settings.model_copy(update=filled)})

    @classmethod
    def open(cls, scenario: Scenario, problems: list[Problem]) -> Self:
        settings = scenario.dynamics or DynamicsSettings()
        try:
            case = read_case(scenario.grid, settings.dyr)
            plant = DynamicPlant(case, [LoadingPoint(settings.loading, settings.inertia)], STEP_S, settings.events)
            with wrap_errors("it cannot be written as a pandapower network", "check its branches and rated voltages"):
                net = net_of(plant)
                grid = grid_of(net, scenario.objective.vm_pu, scenario.objective.max_loading_percent)
        except GridFileError as error:
            raise InputError([Problem(("grid",), str(error))]) from error
        replaced = grid.load.index[np.array(plant.system.PQ.ue.v) == 0]
        # The docs say what the grids of the library hold.
        notes = () if scenario.grid.startswith(LIBRARY) else tuple(case_notes(case, plant, settings.events))
        machines = machines_of(plant, grid.bus.index)
        return cls(
            plain_net(net),
            grid,
            None,
            machines,
            f_hz=float(net.f_hz),
            notes=notes,
            case=case,
            case_net=net,
            passive_loads=replaced,
        )

    def opened_net(self) -> pandapowerNet:
        return self.case_net

    def check(self, scenario: Scenario, grid_context: GridContext) -> Iterator[Problem]:
        if scenario.time.step > LONGEST_STEP_S:
            longest = show_seconds(LONGEST_STEP_S)
            yield Problem(("time", "step"), f"{self.title} needs one of at most {longest}; use 10ms or 20ms")
        fixed = f"{self.title} has just the devices of its case; remove this, and change the case"
        if scenario.add:
            yield Problem(("add",), fixed)
        for number, entry in enumerate(scenario.devices):
            if entry.target in LIMIT_KEYS and entry.given.keys() <= set(LIMIT_KEYS[entry.target]):
                known = self.grid[entry.target].index
                yield from within(("devices", number), missing_elements(entry.target, known, entry.index))
            else:
                yield Problem(("devices", number), fixed)
        for number, profile in enumerate(scenario.profiles):
            if profile.target not in ("load", "gen"):
                yield Problem(("profiles", number, "target"), f"on {self.title}, only load and gen follow a profile")
        for number, each in enumerate(scenario.disturbances):
            here = ("disturbances", number)
            if each.target in ("sgen", "storage", "ext_grid", "price") and each.kind not in self.lacks:
                yield Problem((*here, "target"), f"{self.title} cannot disturb a {each.target}; choose another")
            elif each.kind == "outage" and each.target == "gen" and each.duration is not None:
                yield Problem((*here, "duration"), f"{self.title} cannot synchronise a machine again; remove it")
            elif each.kind in ("step", "load_noise") and each.target == "load":
                hit = np.intersect1d(
                    self.passive_loads, grid_context.grid.load.index if each.index is None else each.index
                )
                if len(hit):
                    message = f"load {spans(hit)} is off, or follows a model of the case; name others in `index`"
                    yield Problem(here, message)
        for number, simulator in enumerate(scenario.simulators):
            for output in simulator.outputs:
                if (
                    "{0}.{2}".format(
                        *output.to.split("."),
                    )
                    not in self.ports.givable
                ):
                    message = f"{self.title} does not take {output.to}; it takes {', '.join(self.ports.givable)}"
                    yield Problem(("simulators", number, "outputs"), message)

    def before_the_start(self) -> dict[str, Floats]:
        return {key: np.full(len(self.grid[key.split(".")[0]]), np.nan) for key in self.ports.previous}

    def plant(self, settings: DynamicsSettings | None, points: Sequence[LoadingPoint] = ()) -> DynamicPlant:
        """A new plant in steady state, at the scenario's loading and inertia, or with one copy for each of `points`."""
        assert settings is not None and settings.solver_step is not None
        own = LoadingPoint(settings.loading, settings.inertia)
        return DynamicPlant(self.case, points or [own], settings.solver_step, settings.events)

    def physics(self, setup: PhysicsSetup) -> DynamicStepper:
        return DynamicStepper(self, setup, self.plant(setup.dynamics))

    def metrics(self, objective: Objective, clock: Clock) -> DynamicMetrics:
        assert self.machines is not None
        return DynamicMetrics(self.grid, self.machines, objective, clock.step_ms / 1000)

    def own_areas(self) -> list[list[int]]:
        """The bus indices of each default area: a bus with machines, and the buses that are nearest to it."""
        grid, ends = self.grid, connections(self.grid)
        graph = coo_array((np.ones(len(ends)), tuple(ends.T.astype(np.int32))), (len(grid.bus),) * 2)
        homes = list(dict.fromkeys(grid.bus.rows(grid.gen.bus).tolist()))
        nearest = dijkstra(graph, directed=False, indices=homes, unweighted=True).argmin(axis=0)
        return [grid.bus.index[nearest == number].tolist() for number in range(len(homes))]
