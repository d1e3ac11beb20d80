"""Set-points together with their power flow and their cost."""

from dataclasses import dataclass

import numpy as np

from agents.grid.arrays import Complexes, Floats
from agents.safety.controls import ControlVariables
from agents.safety.cost import Cost


@dataclass(frozen=True)
class OperatingPoint:
    """Values of the control variables, with their power-flow solution, their cost and their penalty."""

    costs: Cost
    x: Floats
    """The vector of `ControlVariables`."""
    s: Complexes
    """Each node's injection in MVA."""
    v: Complexes
    excess: Floats
    """For each of the power flow's `limits`."""
    cost: float
    """In MW of lost energy, as is the penalty."""
    penalty: float

    @property
    def controls(self) -> ControlVariables:
        return self.costs.controls

    @property
    def total(self) -> float:
        return self.cost + self.penalty

    @property
    def lost_mw(self) -> float:
        """Losses and curtailment."""
        curtailed = (self.controls.reference - self.x)[self.controls.active].clip(min=0).sum()
        return abs(self.controls.flow.losses_mw(self.v)) + float(curtailed)

    def converges_without_warm_start(self) -> bool:
        """Whether a cold start finds the same voltages. If not, the grid may settle at another solution."""
        v = self.controls.solve(self.x)[1]
        # Some of OpenDSS's load models jump at their lowest voltage, and so have two solutions close to each other.
        same_pu = 1e-2 if self.controls.flow.grid.phases else 1e-4
        return v is not None and bool(np.abs(v - self.v)[:-1].max() < same_pu)


def evaluated(costs: Cost, x: Floats, start: Complexes | None = None) -> OperatingPoint | None:
    """The point of the set-points `x`, or None if their power flow has no solution. `start` is a guess of it."""
    s, v = costs.controls.solve(x, start)
    if v is None:
        return None
    excess = costs.controls.flow.excess(s, v)
    return OperatingPoint(costs, x, s, v, excess, costs.of(x, s, v), float(costs.weight @ excess.clip(min=0)))


def solvable_start(controls: ControlVariables) -> OperatingPoint | None:
    """The first operating point whose power flow converges, as a start for the optimisation; None if none does.

    It tries the plan, then points between that and idle devices with scheduled generators, then maximum feed-in.
    """
    costs, planned = Cost(controls), controls.planned
    idle, support = planned.copy(), planned.copy()
    idle[controls.reactive.start :], support[controls.reactive.start :] = 0, np.inf
    idle[controls.dispatch] = controls.plan.get("gen.p_scheduled_mw", planned[controls.dispatch])
    tried = [planned + share * (idle - planned) for share in (0, 0.5, 0.75, 1)]
    return next(filter(None, (evaluated(costs, controls.feasible(x)) for x in (*tried, support))), None)
