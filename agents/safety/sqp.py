"""The cheapest set-points that hold the limits at fixed taps, by sequential quadratic programming (SQP).

Each limit has its own slack variable, so one that cannot be held does not spoil the others. Steps lie within a trust
region, and an AC power flow judges each by an L1 merit function.
"""

from dataclasses import dataclass

import numpy as np

from agents.grid.arrays import Floats, Ints
from agents.powerflow.differentials import stacked
from agents.powerflow.flow import PowerFlow
from agents.powerflow.interface import Flow
from agents.powerflow.limits import LOADING, UNBALANCE
from agents.powerflow.models import derivatives_of
from agents.safety.columns import Columns
from agents.safety.cost import DEVIATION
from agents.safety.point import OperatingPoint, evaluated
from agents.safety.quadratic import QpSolution, QpSolver, QuadraticProgram

DENSE_DEVICES = 250
"""With more inverters, batteries, chargers and heat pumps than this, dense programs would be too slow."""
MAX_ITERATIONS = 40
LARGE_NODES, LARGE_ITERATIONS = 1000, 12
"""Above LARGE_NODES nodes, the search stops after LARGE_ITERATIONS if it does not expect to hold all limits."""
ENERGY_GAIN, PENALTY_GAIN = 5e-4, 1e-5
"""The search stops when a step's predicted gain is less than these shares of the lost energy and of the penalty."""
ACCEPTED_RATIO, GOOD_RATIO = 0.1, 0.7
"""Thresholds on the trust-region ratio: a step's actual gain over its predicted gain."""
SMALLEST_RADIUS, LARGEST_RADIUS = 1e-5, 2.0
PROXIMAL = 1e-4
"""A small cost on the square of each step, which shares a change evenly among devices of equal effect."""
MERIT_FACTOR = 1.5
"""A step is judged with penalties this many times the largest multiplier. Higher ones would refuse good steps."""


def solver_for(flow: Flow) -> type[QpSolver]:
    """The QP solver for this grid. Only that one is imported, as a small feeder's node has no SciPy and no Clarabel."""
    grid = flow.grid
    devices = len(grid.sgen) + len(grid.storage) + len(grid.charger) + len(grid.heat_pump)
    # The Z-bus cannot follow a source's voltage control.
    regulated = len(grid.gen) or grid.commanded_sources["ext_grid.vm_pu"].any()
    if isinstance(flow, PowerFlow) and (flow.network.pv or regulated or devices > DENSE_DEVICES):
        from agents.safety.sparse import SparseSolver

        return SparseSolver
    from agents.safety.dense import DenseSolver

    return DenseSolver


def optimised(start: OperatingPoint) -> OperatingPoint:
    """The point of least cost and penalty that is found from `start`, which may be `start` itself."""
    search, large = _Search(start), start.controls.flow.size > LARGE_NODES
    for done in range(1, MAX_ITERATIONS + 1) if len(search.columns.control) else ():
        if not search.advance() or (large and done >= LARGE_ITERATIONS and not search.expects_to_hold_all):
            break
    return next(filter(OperatingPoint.converges_without_warm_start, search.improvements[:0:-1]), start)


@dataclass(frozen=True)
class Rows:
    """The limits of one program. Those in `own` have a row each. The `pooled` ones share a last row, for their mean."""

    own: Ints
    pooled: Ints
    share: Floats
    """The weight of each pooled limit in that mean."""

    def means(self, of_limits: Floats) -> Floats:
        return np.append(of_limits[self.own], [self.share @ of_limits[self.pooled]] if len(self.pooled) else [])

    def sums(self, of_limits: Floats) -> Floats:
        return np.append(of_limits[self.own], [of_limits[self.pooled].sum()] if len(self.pooled) else [])

    def shared_out(self, of_rows: Floats, others: Floats) -> Floats:
        """The reverse of `sums`. Limits without a row keep their value in `others`."""
        values = others.copy()
        values[self.own], values[self.pooled] = of_rows[: len(self.own)], self.share * of_rows[len(self.own) :].sum()
        return values


class _Search:
    """The state of one trust-region SQP search: its present point, its radius and its multipliers."""

    def __init__(self, start: OperatingPoint) -> None:
        self._point, self._costs, self._flow = start, start.costs, start.controls.flow
        self._limits, self._solver_class = self._flow.limits, solver_for(self._flow)
        self.columns = Columns(start.costs)
        self.improvements = [start]
        """Each point that was better than all before it."""
        self.expects_to_hold_all = True
        self._radius = 1.0
        self._multiplier = np.zeros(len(start.excess))
        self._rating_multiplier = first_rating_multipliers(self._flow)
        self._highest = start.excess
        """Each limit's highest excess in recent trials, with older ones drawn towards the present."""

    def advance(self) -> bool:
        """Linearise, and try one step. Returns whether to go on."""
        point, margin = self._point, self._limits.margin
        excess = point.excess + margin
        rows = self._rows(excess)
        program = quadratic_program(point, self.columns, rows, self._multiplier, self._rating_multiplier)
        solver = self._solver_class(self._flow, point.s, point.v, program)
        if (solution := solver.solve(program.excess, self._radius)) is None:
            self._radius /= 4
            return self._radius > SMALLEST_RADIUS

        # A multiplier reaches its weight where the program pays the penalty instead of holding the limit.
        paid = solution.multiplier / program.weight
        given_up = paid > 0.99
        self.expects_to_hold_all = not given_up.any()
        relief = program.excess.clip(min=0) - (program.excess + solution.excess_change).clip(min=0)
        # The solver's multipliers are inexact, so the penalties must also outweigh what the step is seen to cost.
        relieved = (program.weight * relief)[~given_up].sum()
        needed = solution.cost_change / relieved if relieved > 0 and self.expects_to_hold_all else 0.0
        factor = min(MERIT_FACTOR * max(paid.max(where=~given_up, initial=1e-9), needed), 1.0)
        row_weight = program.weight * np.where(given_up, 1.0, factor)
        weight = rows.shared_out(row_weight, self._costs.weight * factor)
        predicted_gain, penalty = row_weight @ relief - solution.cost_change, weight @ excess.clip(min=0)
        still_broken = (program.excess > rows.means(self._limits.tolerance) / 20) & ~given_up
        if predicted_gain <= (0 if still_broken.any() else ENERGY_GAIN * point.lost_mw + PENALTY_GAIN * penalty):
            return False

        def ratio(trial: OperatingPoint | None) -> float:
            if trial is None:
                return -np.inf
            return (point.cost + penalty - trial.cost - weight @ (trial.excess + margin).clip(min=0)) / predicted_gain

        trial = self._try(solution)
        if trial is not None and ratio(trial) < GOOD_RATIO:
            # The second-order correction: solve again with what the linearisation missed.
            corrected = solver.solve(rows.means(trial.excess + margin) - solution.excess_change, self._radius)
            trial = max(trial, None if corrected is None else self._try(corrected), key=ratio)
        self._multiplier = rows.shared_out(solution.multiplier * (paid > 1e-9), 0 * excess)
        self._rating_multiplier = np.bincount(
            program.tangents.device, solution.tangent_multiplier, len(self._rating_multiplier)
        )
        length = float(np.abs(solution.step).max())
        if trial is None or ratio(trial) < ACCEPTED_RATIO:
            # A limit that had no row explains a failure, and has one in the next program.
            unforeseen = trial is not None and np.delete((trial.excess > 0) & (excess <= 0), rows.own).any()
            self._radius = length * (0.7 if unforeseen else 0.3)
        else:
            self._point = trial
            if ratio(trial) > GOOD_RATIO:
                self._radius = min(max(2 * length, self._radius), LARGEST_RADIUS)
        return self._radius > SMALLEST_RADIUS

    def _rows(self, excess: Floats) -> Rows:
        """The limits that are near. If they are too many: the active ones and the peaks first, then the worst."""
        worst, most = np.maximum(excess, self._highest), self._solver_class.max_limits
        self._highest = (self._highest + excess) / 2
        near = np.flatnonzero(worst > -self._solver_class.screening_distance)
        if len(near) > most:
            peak = self._limits.is_peak(worst)
            first, last = (self._multiplier > 0) | (peak & (worst > 0)), self._limits.secondary & ~peak
            near = near[np.lexsort((-worst[near], ~first[near], last[near]))]
        pooled = near[most:][excess[near[most:]] > 0]
        weight = self._costs.weight[pooled]
        return Rows(near[:most], pooled, weight / (weight.sum() or 1.0))

    def _try(self, solution: QpSolution) -> OperatingPoint | None:
        trial = evaluated(self._costs, self.columns.moved(self._point.x, solution.step), self._point.v)
        if trial is not None:
            self._highest = np.maximum(self._highest, trial.excess)
            if trial.total < self.improvements[-1].total:
                self.improvements.append(trial)
        return trial


def first_rating_multipliers(flow: Flow) -> Floats:
    """A first guess of the Lagrange multiplier of each rating in `ControlVariables.circles`, in MW."""
    return np.append(flow.grid.sgen.sn_mva, DEVIATION * flow.grid.storage.rating_mva)


def quadratic_program(
    point: OperatingPoint, columns: Columns, rows: Rows, multiplier: Floats, rating_multiplier: Floats
) -> QuadraticProgram:
    """The program at `point`. The multipliers of the limits and of the ratings weigh their curvature."""
    flow, costs, v = point.controls.flow, point.costs, point.v
    limits, excess, tangents = flow.limits, point.excess + flow.limits.margin, columns.tangents(point.x)
    derivatives = derivatives_of(flow, point.s, v)
    functions = [derivatives.of_limits(rows.own)]
    if len(rows.pooled):
        functions.append(derivatives.of_limits(rows.pooled).summed(rows.share))
    kind = limits.kind[rows.own]
    curved = rows.own[((kind == LOADING) | (kind == UNBALANCE)) & (multiplier[rows.own] > 0)]
    least = np.where(limits.kind[curved] == LOADING, 0.1, 0.01)
    size = (limits.bound[curved] / limits.unit[curved] + point.excess[curved]).clip(min=least)
    if len(curved):
        functions.append(derivatives.across(curved))
    objective, slack_curvature = derivatives.of_losses(), np.zeros(0)
    if len(costs.slacks):
        slack_slope, slack_curvature = costs.slack_derivatives(point.s, v)
        functions.append(derivatives.of_source_mw(costs.slacks))
        objective = stacked([objective, functions[-1]]).summed(np.append(1.0, slack_slope))
    functions.append(objective)

    control, unit = columns.control, columns.unit
    slope, curvature = costs.control_derivatives(point.x)[:, control]
    injection = point.controls.injection[control] * unit
    sets_voltage = injection == 0
    mva = np.where(sets_voltage, np.abs(injection).sum() / max(len(unit), 1) or flow.grid.supply_mva, np.abs(unit))
    diagonal = PROXIMAL * mva + curvature * unit**2
    lower, upper = columns.bounds(point.x)
    return QuadraticProgram(
        node=point.controls.node[control],
        injection=injection,
        vm_pu=unit * sets_voltage,
        slope=columns.slope + slope * unit,
        diagonal=diagonal + columns.rating_curvature(tangents, rating_multiplier),
        lower=lower,
        upper=upper,
        functions=stacked(functions),
        excess=rows.means(excess),
        weight=rows.sums(costs.weight),
        curvature=np.append(multiplier[curved] / size, slack_curvature),
        tangents=tangents,
    )
