"""Events that name the limits which the safety step could not hold."""

import numpy as np

from agents.grid.areas import Area
from agents.grid.arrays import Floats
from agents.grid.tables import Grid
from agents.interface.controller import Event
from agents.powerflow.limits import LOADING, UNBALANCE, VOLTAGE, Limits

KIND = "limit_not_held"
NO_SOLUTION = "no set-points were found for which the power flow has a solution"
MAX_EVENTS = 10
"""In one step."""
_QUANTITIES = (("vm_pu", 1), ("loading_percent", 100), ("p_mw", 1), ("q_mvar", 1), ("unbalance_percent", 100))
_PHASES = (" of phase a", " of phase b", " of phase c", " of the neutral", "")


def limit_events(area: Area, limits: Limits, excess: Floats) -> list[Event]:
    """Events for the worst violations in this agent's area. Adjacent buses share one, which names the worst."""
    broken = excess > limits.tolerance
    if not broken.any():
        return []
    named = np.flatnonzero(broken & limits.is_peak(excess))
    named = named[np.argsort(-(excess * limits.eur_per_h)[named], kind="stable")][:MAX_EVENTS]
    events: dict[tuple[int, str, int], Event] = {}
    for limit in named.tolist():
        table, row = _element(area.grid, limits.kind[limit], limits.row[limit])
        if area.owner_of(area.grid[table].bus[[row]])[0] == area.number:
            (quantity, scale), bound, sign = _QUANTITIES[limits.kind[limit]], limits.bound[limit], limits.sign[limit]
            value = bound + sign * excess[limit] * limits.unit[limit]
            side = "above" if sign > 0 else "below"
            quantity += _PHASES[limits.phase[limit]]
            detail = f"{quantity} is expected at {scale * value:.5g}, {side} its limit of {scale * bound:g}"
            if limit == named[0] and broken.sum() > len(named):
                detail += f"; {broken.sum()} limits are broken in all"
            # A three-winding transformer has a limit for each winding, and is named for the worst.
            event = Event(KIND, table, int(area.grid[table].index[row]), detail)
            events.setdefault((limits.kind[limit], table, row), event)
    return list(events.values())


def no_solution_events(area: Area) -> list[Event]:
    """The event for a step without a power-flow solution. Only agent 0 reports it."""
    return [Event(KIND, detail=NO_SOLUTION)] if area.number == 0 else []


def _element(grid: Grid, kind: int, row: int) -> tuple[str, int]:
    """The table and the row of a limit's element."""
    if kind in (VOLTAGE, UNBALANCE):
        return "bus", row
    *first, last = ("line", "trafo", "trafo3w") if kind == LOADING else ("ext_grid", "gen")
    for table in first:
        if row < len(grid[table]):
            return table, row
        row -= len(grid[table])
    return last, row % len(grid[last])
