"""The safety step: corrects planned set-points so that the grid's limits hold, on the controller's own model of it."""

import copy
from collections.abc import Callable

import numpy as np

from agents.grid.areas import Area
from agents.grid.arrays import Floats, Signals
from agents.grid.tables import Grid
from agents.interface.controller import Event
from agents.powerflow.flow import PowerFlow
from agents.safety.controls import ControlVariables
from agents.safety.events import limit_events, no_solution_events
from agents.safety.point import solvable_start
from agents.safety.sqp import optimised, solver_for
from agents.safety.taps import TapSearch

Flows = Callable[[Signals], PowerFlow]
ROUNDING = 1e-9


def make_safe(
    area: Area, flows: Flows, plan: Signals, events: list[Event] | None = None, margins: Floats | None = None
) -> dict[str, Floats]:
    """Set-points for the whole grid: those of `plan` if they hold all limits, else the cheapest that do.

    `plan` is the present state of the whole grid with the planned set-points, and `flows` gives the power flow of a
    switching state. Limits that cannot be held are broken as little as possible, and are named in `events`.
    `margins` tightens the limits. It has an entry for each of `flows(plan).limits`, in that limit's `unit`.
    """
    grid = area.grid
    moves_taps = bool(grid.trafo.controllable.any())
    controls, x, not_held = _corrected(area, flows(plan), plan, flows if moves_taps else None, margins)
    if events is not None:
        events += not_held
    taps = {"trafo.tap_pos": controls.plan["trafo.tap_pos"]} if moves_taps else {}
    return as_commands(grid, controls.setpoints(x), plan) | taps


def hold_limits(area: Area, flow: PowerFlow, plan: Signals, margins: Floats | None = None) -> dict[str, Floats]:
    """The operating point of every device after the safety step, with the taps where the plan has them."""
    controls, x, _ = _corrected(area, flow, plan, None, margins)
    return controls.setpoints(x)


def as_commands(grid: Grid, setpoints: Signals, state: Signals) -> dict[str, Floats]:
    """Converts the powers and voltages of an operating point into the set-points that are sent to the devices.

    An inverter that is not curtailed gets no cap, so that it can follow its available power. A source that
    the controller may not set gets no set-point, and so follows its schedule.
    """
    capped = setpoints["sgen.p_mw"] != state["sgen.p_available_mw"]
    commands = {**setpoints, "sgen.p_mw": np.where(capped, setpoints["sgen.p_mw"], np.inf)}
    if len(grid.heat_pump) and "heat_pump.p_mw" in commands:
        # The most power is 0 until it is first measured. The thermostat then knows better than the controller.
        commands["heat_pump.p_mw"] = np.where(state["heat_pump.max_p_mw"] > 0, commands["heat_pump.p_mw"], np.nan)
    for key, commanded in grid.commanded_sources.items():
        if commanded.any():
            commands[key] = np.where(commanded, commands[key], np.nan)
        else:
            del commands[key]
    return commands


def tightened(flow: PowerFlow, margins: Floats | None) -> PowerFlow:
    """The same power flow, with its `limits` moved inwards by `margins`."""
    if margins is None:
        return flow
    tight = copy.copy(flow)
    if not flow.network.pv and flow.network.pq:
        tight.zbus = flow.zbus  # It is then factorised only once.
    tight.limits = flow.limits.tightened(margins)
    return tight


def _corrected(
    area: Area, flow: PowerFlow, plan: Signals, flows: Flows | None, margins: Floats | None
) -> tuple[ControlVariables, Floats, list[Event]]:
    """The control variables, their corrected vector, and an event for each limit not held. With `flows`, taps move."""
    tight = tightened(flow, margins)
    controls, limits = ControlVariables(area, tight, plan), tight.limits

    def not_held(excess: Floats) -> list[Event]:
        """To use up a margin is not to break a limit."""
        return limit_events(area, flow.limits, excess - np.abs(limits.bound - flow.limits.bound) / limits.unit)

    solver_for(flow)  # If its library is missing, the first step says so, and not the first overload.
    s, v = controls.solve(controls.planned)
    if v is not None:
        excess = tight.excess(s, v)
        if not (near := excess + limits.margin > ROUNDING).any():
            return controls, controls.planned, []
        # Nothing but its own set-point moves the voltage of a source.
        low, high = controls.bounds
        if limits.regulated[near].all() and not (high > low)[controls.voltage].any():
            return controls, controls.planned, not_held(excess)
    if (start := solvable_start(controls)) is None:
        return controls, controls.planned, no_solution_events(area)
    if flows is None:
        best = optimised(start)
    else:
        best = TapSearch(area, lambda moved: tightened(flows(moved), margins), start).best()
    # A solution with worse violations than the plan is rejected, even if its losses are lower.
    if v is not None and best.penalty > start.costs.weight @ excess.clip(min=0):
        return controls, controls.planned, not_held(excess)
    return best.controls, best.x, not_held(best.excess)
