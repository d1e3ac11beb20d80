"""The power flow of an ANDES system, with its generators' reactive power limits."""

from typing import Any

import numpy as np

from cosim.grids.errors import GridFileError

TOLERANCE_PU = 1e-5
MAX_ROUNDS = 30


def solve(system: Any, hold_q_limits: bool) -> None:
    """Solves the system's power flow in place. Raises GridFileError if there is no solution.

    With `hold_q_limits`, a generator at a reactive power limit changes from PV to PQ, and back to PV if its voltage
    passes the set-point. ANDES's own option for this never changes back. The slack has no limit.
    """
    system.PFlow.config.report = 0
    pv = system.PV
    for _ in range(MAX_ROUNDS):
        if not system.PFlow.run():
            break
        if not hold_q_limits or not pv.n:
            return
        # 1 at the upper limit, -1 at the lower one, and 0 for a generator that holds its voltage.
        held = pv.qlim.zu - pv.qlim.zl
        beyond = (1.0 * (pv.q.v > pv.qmax.v + TOLERANCE_PU) - (pv.q.v < pv.qmin.v - TOLERANCE_PU)) * pv.u.v
        wanted = np.where(held * (pv.v.v - pv.v0.v) > TOLERANCE_PU, 0.0, held + beyond)
        if (wanted == held).all():
            return
        pv.qlim.zu[:], pv.qlim.zl[:], pv.qlim.zi[:] = wanted > 0, wanted < 0, wanted == 0
    within = " within the generators' reactive power limits" if pv.n and not pv.qlim.zi.all() else ""
    raise GridFileError(f"it does not initialise: its power flow has no solution{within}; lower its load")
