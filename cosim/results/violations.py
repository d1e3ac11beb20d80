"""The table `violations`: which limit was broken, when, and how badly.

An *episode* is a run of consecutive steps in which one element is beyond one of its limits. The episodes cover exactly
the steps that `violation_share` counts. On a three-phase grid, each phase of an element has its own episodes.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from agents.grid.arrays import Bools, Floats, Ints, Signals
from agents.grid.objective import (
    BRANCHES,
    LOADING_TOLERANCE_PU,
    PHASE_VOLTAGES,
    UNBALANCE_TOLERANCE_PU,
    VOLTAGE_TOLERANCE_PU,
    Excess,
    source_tolerance_mva,
)
from agents.grid.phases import PHASES
from agents.grid.signals import by_phase
from agents.grid.tables import Grid
from cosim.core.clock import Clock
from cosim.grids.names import element_names

TABLE = "violations"
SCHEMA = pa.schema(
    {
        "target": pa.string(),
        "index": pa.int64(),
        "name": pa.string(),
        "quantity": pa.string(),
        "limit": pa.float64(),
        "worst": pa.float64(),
        "start": pa.timestamp("ns", "UTC"),
        "end": pa.timestamp("ns", "UTC"),
    }
)
UNSERVED, DIVERGED = "unserved_mw", "diverged"
"""The quantities of a bus whose load is cut off, and of the whole grid in steps that have no solution."""
UNBALANCE, PHASE = "unbalance_percent", pa.field("phase", pa.string())
"""A three-phase run has this quantity too, and this last column: a, b, c, n for the neutral, or blank."""
_OF_PHASES = {"vm_pu": (1.0, VOLTAGE_TOLERANCE_PU), "loading_percent": (100.0, LOADING_TOLERANCE_PU)}
"""The quantities that are judged for each phase, with their value at 1 pu, and their tolerance."""
Elements = Sequence[tuple[int | None, str | None]]
"""The index and the name of each element of a table."""
WHOLE_GRID: dict[str, Elements] = {"grid": [(None, None)]}


class Bound(NamedTuple):
    """One side of the limits on a quantity, for all elements of a table."""

    target: str
    quantity: str
    sign: int
    """1 for an upper limit, -1 for a lower one."""
    limit: Floats
    phase: str | None = None

    @property
    def key(self) -> str:
        """The signal that is limited. The neutral's loading is its branch's, where that is above all phases'."""
        key = f"{self.target}.{self.quantity}"
        return dict(zip(PHASES, by_phase(key), strict=True)).get(self.phase or "", key)


def _bounds(grid: Grid) -> list[Bound]:
    def both(target: str, quantity: str) -> list[Bound]:
        sides = (1, "max"), (-1, "min")
        return [Bound(target, quantity, sign, getattr(grid[target], f"{side}_{quantity}")) for sign, side in sides]

    voltages = both("bus", "vm_pu")
    loadings = [Bound(name, "loading_percent", 1, getattr(grid, name).max_loading_percent) for name in BRANCHES]
    if grid.phases is not None:
        voltages = [bound._replace(phase=phase) for bound in voltages for phase in PHASES]
        voltages.append(Bound("bus", UNBALANCE, 1, np.full(len(grid.bus), grid.phases.max_unbalance_percent)))
        loadings = [bound._replace(phase=phase) for bound in loadings for phase in f"{PHASES}n"]
    return [
        *voltages,
        *loadings,
        *(bound for name in ("ext_grid", "gen") for quantity in ("p_mw", "q_mvar") for bound in both(name, quantity)),
        Bound("bus", UNSERVED, 1, np.zeros(len(grid.bus))),
        Bound("grid", DIVERGED, 1, np.full(1, np.nan)),
    ]


class EpisodeLog:
    """Finds the episodes in batches of consecutive steps. It keeps only those that have not ended.

    Episodes come out in the order of their ends, so the table does not depend on how the steps are batched.
    """

    ACCUMULATED = ("_steps", "_since", "_worst")

    def __init__(self, bounds: Sequence[Bound], elements: Mapping[str, Elements], clock: Clock) -> None:
        """`elements` has those of each bound's target."""
        self._clock, self._steps = clock, 0
        self._schema = SCHEMA.append(PHASE) if any(bound.phase for bound in bounds) else SCHEMA
        limits = [
            (bound.target, index, name, bound.quantity, limit, bound.phase)
            for bound in bounds
            for (index, name), limit in zip(elements[bound.target], bound.limit, strict=True)
        ]
        self._limits = pa.table(list(zip(*limits, strict=True)), schema=pa.schema([*list(SCHEMA)[:5], PHASE]))
        self._sign = np.concatenate([np.full(len(bound.limit), bound.sign) for bound in bounds])
        self._since = np.full(len(limits), -1)
        """For each limit, the first step of its open episode; -1 if it has none."""
        self._worst = np.full(len(limits), -np.inf)
        """The worst value of that episode so far, times the limit's sign."""

    def add(self, judge: Callable[[Ints], tuple[Floats, Bools]], violating: Bools, last: bool = False) -> pa.Table:
        """The episodes that have ended with these steps, or all that are left if they are the run's `last`.

        `violating` is true for each step in which any limit is broken. For the places of these steps, `judge` gives
        each limited quantity, and whether it is beyond its limit, both as (steps, limits).
        """
        first_step, count = self._steps, len(violating)
        self._steps += count
        if not violating.any() and (self._since < 0).all():
            return self._schema.empty_table()
        values, broken = judge(rows := np.flatnonzero(violating))
        limit = np.flatnonzero(broken.any(axis=0) | (self._since >= 0))
        # For each such limit: its open episode as one step, then these steps, then a step within the limit.
        beyond, signed = np.zeros((len(limit), count + 2), bool), np.full((len(limit), count + 2), -np.inf)
        beyond[:, 0], signed[:, 0] = self._since[limit] >= 0, self._worst[limit]
        beyond[:, rows + 1], signed[:, rows + 1] = broken[:, limit].T, (values[:, limit] * self._sign[limit]).T
        edges = np.flatnonzero(np.diff(beyond.ravel(), prepend=False))
        worst = np.maximum.reduceat(signed.ravel(), edges)[::2]
        limit, (start, end) = limit[edges[::2] // (count + 2)], (edges % (count + 2)).reshape(-1, 2).T - 1
        start, end = np.where(start < 0, self._since[limit], first_step + start), first_step + end

        is_open = (end == self._steps) & (not last)
        self._since[:] = -1
        self._since[limit[is_open]], self._worst[limit[is_open]] = start[is_open], worst[is_open]
        ended = np.flatnonzero(~is_open)
        ended = ended[np.lexsort((limit[ended], start[ended], end[ended]))]
        times_ns = ((self._clock.start_ms + step[ended] * self._clock.step_ms) * 1_000_000 for step in (start, end))
        *described, phase = self._limits.take(limit[ended]).columns
        columns = [*described, (worst * self._sign[limit])[ended], *times_ns, phase]
        return pa.table(columns[: len(self._schema)], schema=self._schema)


class ViolationLog:
    """The episodes of a run's grid, as the run goes."""

    ACCUMULATED = ("_episodes",)

    def __init__(self, grid: Grid, net: Mapping[str, object], clock: Clock) -> None:
        """`net` is the pandapower network, for the elements' names."""
        self._grid, self._bounds, self._load_bus = grid, _bounds(grid), grid.bus.rows(grid.load.bus)
        self._keys = {*(bound.key for bound in self._bounds[:-2]), "bus.vm_pu", "gen.in_service", "load.p_demand_mw"}
        self._keys |= {"load.supplied_share"} if grid.phases else set()
        names = {bound.target: element_names(net, bound.target) for bound in self._bounds[:-1]}
        elements = {
            target: [(each, own.get(each)) for each in grid[target].index.tolist()] for target, own in names.items()
        }
        self._episodes = EpisodeLog(self._bounds, {**elements, **WHOLE_GRID}, clock)

    def add(self, steps: Signals, violating: Bools, last: bool = False) -> pa.Table:
        """As `EpisodeLog.add`. Each signal of `steps` is (steps, elements)."""
        return self._episodes.add(
            lambda rows: self._judge({key: steps[key][rows] for key in self._keys}), violating, last
        )

    def _judge(self, steps: Signals) -> tuple[Floats, Bools]:
        """Each limited quantity, and whether it is beyond its limit, both as (steps, limits)."""
        grid, excess = self._grid, Excess.of(self._grid, steps)
        sources = [(name, quantity) for name in ("ext_grid", "gen") for quantity in ("p_mw", "q_mvar")]
        beyond: dict[tuple[str, str], Bools] = {}
        for keys, is_beyond in (
            ([("bus", "vm_pu")], excess.voltage_pu > VOLTAGE_TOLERANCE_PU),
            ([(name, "loading_percent") for name in BRANCHES], excess.overload_pu > LOADING_TOLERANCE_PU),
            (sources, excess.source_mva > source_tolerance_mva(grid)),
        ):
            cuts = np.cumsum([len(grid[target]) for target, _ in keys])[:-1]
            beyond |= dict(zip(keys, np.split(is_beyond, cuts, axis=1), strict=True))

        dead = np.isnan(steps["bus.vm_pu"])
        diverged, demand_mw = np.asarray(dead.all(axis=1, keepdims=True)), self._unserved_mw(steps, dead)
        beyond["bus", UNSERVED], beyond["grid", DIVERGED] = (demand_mw > 0) & ~diverged, diverged
        beyond["bus", UNBALANCE] = excess.unbalance_pu > UNBALANCE_TOLERANCE_PU
        steps = {**steps, f"bus.{UNSERVED}": demand_mw, f"grid.{DIVERGED}": np.full(diverged.shape, np.nan)}

        values, broken = [steps[bound.key] for bound in self._bounds], []
        for bound, value in zip(self._bounds, values, strict=True):
            is_beyond = beyond[bound.target, bound.quantity]
            if bound.phase is None:
                # The comparison only tells the side, and is false for the NaN of a diverged step.
                is_beyond = is_beyond & ~(bound.sign * value <= bound.sign * bound.limit)
            elif is_beyond.any() and bound.phase == "n":
                is_beyond = is_beyond & (value > np.fmax.reduce([steps[key] for key in by_phase(bound.key)]))
            elif is_beyond.any():
                one_pu, tolerance_pu = _OF_PHASES[bound.quantity]
                is_beyond = bound.sign * (value - bound.limit) / one_pu > tolerance_pu
            broken.append(is_beyond)
        return np.hstack(values), np.hstack(broken)

    def _unserved_mw(self, steps: Signals, dead: Bools) -> Floats:
        """(steps, buses): the demand that has no supply."""
        grid, of_buses, of_loads = self._grid, dead, dead[:, self._load_bus]
        if grid.phases is not None:
            of_loads = np.where(of_loads, 1.0, 1 - steps["load.supplied_share"])
            if grid.fixed_demand_mw.any():
                supplied = sum(~np.isnan(steps[key]) for key in PHASE_VOLTAGES)
                of_buses = 1 - supplied / (grid.phases.bus_nodes >= 0).sum(axis=1).clip(min=1)
        demand_mw = of_buses * grid.fixed_demand_mw
        if of_loads.any():
            np.add.at(demand_mw.T, self._load_bus, (steps["load.p_demand_mw"].clip(min=0) * of_loads).T)
        return demand_mw
