"""Solves a dense quadratic program by DAQP on a working set of its variables and rows.

    minimise ½ x·H·x + f·x    subject to  A·x ≤ room,  lower ≤ x ≤ upper

DAQP's time grows with the cube of the variables, and most of the safety step's stay at a bound of 0: few devices leave
their plan, and few limits need a slack variable. So these are left out until their reduced cost shows that moving them
lowers the cost, and a row is left out until the solution violates it. The result is the optimum of the whole program.
"""

import daqp
import numpy as np

from agents.grid.arrays import Bools, Floats

SMALL = 60
"""A program with at most this many variables is solved whole."""
ENTERING = 16
"""How many variables, and how many rows, join the working set at first. That doubles with each round."""
_NO_BOUND, _TOLERANCE = 1e30, 1e-8


def minimised(
    hessian: Floats, slope: Floats, rows: Floats, room: Floats, lower: Floats, upper: Floats, free: Bools, held: Bools
) -> tuple[Floats, Floats] | None:
    """The optimal x and the rows' multipliers, or None if the solver fails. The bounds must allow x = 0.

    The variables `free` and the rows `held` are the working set, which grows in place. Its variables alone must be able
    to hold all rows.
    """
    if len(slope) <= SMALL:
        return _by_daqp(hessian, slope, rows, room, lower, upper)
    free |= _gain(slope, lower, upper) > 0
    free |= (lower < 0) & (upper > 0)
    entering = ENTERING
    while True:
        columns, kept = np.flatnonzero(free), np.flatnonzero(held)
        part = hessian[columns][:, columns], slope[columns], rows[kept][:, columns], room[kept]
        if (found := _by_daqp(*part, lower[columns], upper[columns])) is None:
            return None
        x, multipliers = np.zeros(len(slope)), np.zeros(len(room))
        x[columns], multipliers[kept] = found
        broken = _enter(held, rows @ x - room, entering)
        if not (_enter(free, _gain(slope + hessian @ x + multipliers @ rows, lower, upper), entering) or broken):
            return x, multipliers
        entering *= 2


def _gain(gradient: Floats, lower: Floats, upper: Floats) -> Floats:
    """How steeply the cost falls along each variable, in the directions that its bounds allow from 0."""
    return np.maximum(-gradient * (upper > 0), gradient * (lower < 0))


def _enter(members: Bools, need: Floats, most: int) -> bool:
    """Adds those with the highest `need` to `members`. Returns whether there were any."""
    wanted = np.flatnonzero(~members & (need > _TOLERANCE))
    members[wanted[np.argsort(-need[wanted], kind="stable")[:most]]] = True
    return len(wanted) > 0


def _by_daqp(
    hessian: Floats, slope: Floats, rows: Floats, room: Floats, lower: Floats, upper: Floats
) -> tuple[Floats, Floats] | None:
    if not len(slope):
        return slope, np.zeros(len(room))
    above = np.concatenate([upper.clip(max=_NO_BOUND), room])
    below = np.concatenate([lower, np.full(len(room), -_NO_BOUND)])
    hessian, rows = np.ascontiguousarray(hessian), np.ascontiguousarray(rows)
    x, _, status, info = daqp.solve(hessian, slope, rows, above, below, primal_tol=_TOLERANCE)
    return None if status < 1 or not np.isfinite(x).all() else (x, info["lam"][len(x) :])
