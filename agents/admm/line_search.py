"""The last stage: a line search from ADMM's result, judged by the AC power flow of the whole feeder.

ADMM holds the limits only once it has converged. So all areas move their controls by the same share along one of four
rays: back to the plan, further from the plan, towards idle devices, and towards the most feed-in. Each area adds up its
cost and its penalties at each share (its *merit*), and the root picks the least sum over the areas. The plan is one of
the candidates, so the result is never worse than the plan.
"""

import numpy as np

from agents.admm.problem import AreaProblem, Solution
from agents.grid.arrays import Floats

RAYS = 4
SOLVED_SHARES = np.array([0.0, 0.03, 0.25, 1.0])
"""Where along each ray the power flow is solved. Between them it is interpolated."""
SHARES = np.append(np.geomspace(3e-4, 0.03, 26), np.geomspace(0.03, 1.0, 45)[1:])
SOLVED = 1 + RAYS * (len(SOLVED_SHARES) - 1)
NO_SOLUTION_MW = 1e15


def _weights() -> Floats:
    along = np.array([np.interp(SHARES, SOLVED_SHARES, unit) for unit in np.eye(len(SOLVED_SHARES))]).T
    rays = np.column_stack([np.tile(along[:, 0], RAYS), np.kron(np.eye(RAYS), along[:, 1:])])
    return np.vstack([np.eye(1, SOLVED), rays])


WEIGHTS = _weights()
"""(candidates, SOLVED): each candidate as a mix of the solved points. The first is ADMM's result."""


def idle_point(problem: AreaProblem, x: Floats) -> Floats:
    """The controls `x`, with all devices but the generators as near to no power as they can get."""
    idle = x.copy()
    idle[problem.controls.reactive.start :] = 0
    return problem.controls.feasible(idle)


def solved_points(problem: AreaProblem, x: Floats) -> Floats:
    """(SOLVED, controls): `x`, and then the points along each ray."""
    controls = problem.controls
    planned, (_, high) = controls.planned, controls.bounds
    support = x.copy()
    support[controls.batteries.start :] = high[controls.batteries.start :]
    support[controls.shedding] = x[controls.shedding]
    ends = planned, 2 * x - planned, idle_point(problem, x), support
    return np.array([x, *(controls.feasible(x + share * (end - x)) for end in ends for share in SOLVED_SHARES[1:])])


def merits(problem: AreaProblem, points: Floats, solutions: list[Solution]) -> Floats:
    """This area's cost and penalties at each candidate, in MW of lost energy."""
    (costs, tariff), limits = problem.costs, problem.flow.limits
    cost, imported, excess = np.full(SOLVED, NO_SOLUTION_MW), np.zeros(SOLVED), np.zeros((SOLVED, len(limits.bound)))
    for place, (x, (s, v, _)) in enumerate(zip(points, solutions, strict=True)):
        if v is not None:
            cost[place], imported[place] = costs.of(x, s, v), problem.import_mw(s, v)
            excess[place] = problem.flow.excess(s, v) + limits.margin / 2
    near = (excess > 0).any(axis=0)
    penalty = (WEIGHTS @ excess[:, near]).clip(min=0) @ costs.weight[near]
    return WEIGHTS @ cost + penalty + (tariff.of(WEIGHTS @ imported) if len(problem.importers) else 0)
