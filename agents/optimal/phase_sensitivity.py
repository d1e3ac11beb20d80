"""The power flows of many steps on a three-phase grid, and the gradients of their exchange and their limits."""

import numpy as np

from agents.grid.areas import Area
from agents.grid.arrays import Bools, Complexes, Floats, Ints, Signals
from agents.grid.objective import BRANCHES
from agents.grid.phases import NEUTRAL, PHASES
from agents.grid.skeleton import skeleton_of
from agents.grid.state import default_state
from agents.grid.tables import Grid
from agents.optimal.sensitivity import FAR_PU, UNIT_TABLES, LimitColumns
from agents.powerflow.differentials import stacked
from agents.powerflow.interface import Flow, Flows
from agents.powerflow.limits import LOADING, SOURCE_P, SOURCE_Q, UNBALANCE, VOLTAGE
from agents.powerflow.models import derivatives_of, flows_of


class PhasePlanFlows:
    """As `PlanFlows`, with a column of `vm_pu` for each phase. Regulators and capacitors act from step to step.

    Limits are numbered: each phase's upper voltage limit, its lower one, each bus's unbalance if that is limited, then
    the loadings of each branch's phases and neutral.
    """

    def __init__(self, area: Area, flow_of: Flows, plan: Signals) -> None:
        count, self._starts = len(plan["load.p_mw"]), _starts(area.grid)
        self.solved: Bools = np.zeros(count, bool)
        self.exchange_mw: Floats = np.zeros(count)
        self.vm_pu: Floats = np.full((count, self._starts[1]), np.nan)
        self.excess_pu: Floats = np.full((count, self._starts[-1]), FAR_PU)
        self.supplied: Bools = np.zeros((count, sum(len(area.grid[table]) for table in UNIT_TABLES)), bool)
        self._beyond_sources = np.zeros(count, bool)
        self._solutions: dict[int, tuple[Flow, Complexes, Complexes, Ints]] = {}
        switched, v = None, None
        for step in range(count):
            point = {key: rows[step] for key, rows in plan.items()}
            if switched is not (switched := flow_of(point)):
                flow, v, limits, ports = switched, None, switched.limits, _unit_ports(switched)
                first = self._starts[
                    np.select([limits.kind == LOADING, limits.kind == UNBALANCE], [3, 2], limits.sign < 0)
                ]
                of_sources = np.isin(limits.kind, (SOURCE_P, SOURCE_Q))
                planned = np.flatnonzero(~of_sources)
                columns, limit_of = (first + limits.place)[planned], np.full(self._starts[-1], -1)
                limit_of[columns] = planned
                voltages = np.flatnonzero(limits.kind == VOLTAGE)
            flow = flow.settled(point)
            s, v = flow.solve(point, v)
            if v is None:
                continue
            excess = flow.excess(s, v)
            self.solved[step], self.exchange_mw[step] = True, flow.source_power(s, v)[0].sum()
            self.excess_pu[step, columns] = np.fmax((excess * limits.unit)[planned], FAR_PU)
            self.vm_pu[step, limits.place[voltages]] = (limits.bound + limits.sign * limits.unit * excess)[voltages]
            self.supplied[step] = ports < flow.ports - 1
            self._beyond_sources[step] = (excess > limits.tolerance / 10)[of_sources].any()
            self._solutions[step] = flow, s, v, limit_of

    @staticmethod
    def columns(grid: Grid) -> LimitColumns:
        starts, skeleton = _starts(grid), skeleton_of(grid)
        of_phases = np.concatenate([len(PHASES) * skeleton.edges + phase for phase in range(len(PHASES))])
        edges, primary = [of_phases, starts[1] + of_phases], [skeleton.buses.repeat(len(PHASES))] * 2
        if starts[3] > starts[2]:
            edges.append(starts[2] + skeleton.edges)
            primary.append(skeleton.buses)
        primary.append(skeleton.branches.repeat(NEUTRAL + 1))
        loading_pu = grid.max_loading_percent[: len(skeleton.branches)].repeat(NEUTRAL + 1) / 100
        return LimitColumns.of(starts[3], loading_pu, np.vstack(edges), ~np.concatenate(primary))

    def breaks_source_limits(self, plan: Signals) -> Bools:
        return self._beyond_sources

    def gradients(self, step: Ints, limit: Ints) -> tuple[Complexes, Complexes]:
        of_exchange, of_limits = (np.zeros((n, self.supplied.shape[1]), complex) for n in (len(self.solved), len(step)))
        for number, (flow, s, v, limit_of) in self._solutions.items():
            at, mine = derivatives_of(flow, s, v), np.flatnonzero(step == number)
            sources = np.arange(len(flow.source_port))
            functions = [at.of_source_mw(sources).summed(np.ones(len(sources)))]
            limits = limit_of[limit[mine]]
            functions += [at.of_limits(limits)] if len(mine) else []
            found = at.by_injections(stacked(functions))[_unit_ports(flow)].T.conj()
            of_exchange[number], of_limits[mine] = found[0], found[1:] * flow.limits.unit[limits, None]
        return of_exchange, of_limits


def phase_resistance(grid: Grid) -> Floats:
    """As `shared_resistance`, among all units. It is negative between two that are on different phases."""
    point = default_state(grid)
    flow = flows_of(grid)(point)
    (s, v), ports = flow.unloaded(point), _unit_ports(flow)
    if v is None:
        return np.zeros((len(ports), len(ports)))
    return derivatives_of(flow, s, v).loss_hessian(ports, np.ones(len(ports), complex)) / 2


def _starts(grid: Grid) -> Ints:
    """Where each of the four groups of limits begins, and where the last ends."""
    buses, branches = len(grid.bus), sum(len(grid[name]) for name in BRANCHES)
    unbalance = buses if grid.phases and np.isfinite(grid.phases.max_unbalance_percent) else 0
    return np.cumsum([0, len(PHASES) * buses, len(PHASES) * buses, unbalance, (NEUTRAL + 1) * branches])


def _unit_ports(flow: Flow) -> Ints:
    ports = flow.port | {"gen": flow.source_port[len(flow.grid.ext_grid) :]}
    return np.concatenate([ports[table] for table in UNIT_TABLES])
