"""The safety step: corrects planned set-points so that the grid's limits hold, on the controller's own model of it."""

import copy

import numpy as np

from agents.grid.areas import Area
from agents.grid.arrays import Floats, Signals
from agents.grid.tables import Grid
from agents.interface.controller import Event
from agents.powerflow.interface import Flow, Flows
from agents.powerflow.limits import UNBALANCE
from agents.safety.controls import ControlVariables
from agents.safety.cost import Cost
from agents.safety.events import limit_events, no_solution_events
from agents.safety.point import OperatingPoint, evaluated, solvable_start
from agents.safety.sqp import optimised, solver_for
from agents.safety.taps import TapSearch

ROUNDING = 1e-9
REGULATOR_ROUNDS = 6
"""How often set-points are made anew because regulators or switched capacitors would answer them."""


def make_safe(
    area: Area, flows: Flows, plan: Signals, events: list[Event] | None = None, margins: Floats | None = None
) -> dict[str, Floats]:
    """Set-points for the whole grid: those of `plan` if they hold all limits, else the cheapest that do.

    `plan` is the present state of the whole grid with the planned set-points, and `flows` gives the power flow of a
    switching state. Limits that cannot be held are broken as little as possible, and are named in `events`.
    `margins` tightens the limits. It has an entry for each of `flows(plan).limits`, in that limit's `unit`.
    """
    grid = area.grid
    moves_taps = bool(grid.commanded_taps.any())
    controls, x, not_held = _corrected(area, flows(plan), plan, flows if moves_taps else None, margins)
    if events is not None:
        events += not_held
    taps = {"trafo.tap_pos": controls.plan["trafo.tap_pos"]} if moves_taps else {}
    return as_commands(grid, {**controls.setpoints(x), **taps}, plan)


def hold_limits(area: Area, flow: Flow, plan: Signals, margins: Floats | None = None) -> dict[str, Floats]:
    """The operating point of every device after the safety step, with the taps where the plan has them."""
    controls, x, _ = _corrected(area, flow, plan, None, margins)
    return controls.setpoints(x)


def as_commands(grid: Grid, setpoints: Signals, state: Signals) -> dict[str, Floats]:
    """Converts the powers and voltages of an operating point into the set-points that are sent to the devices.

    An inverter that is not curtailed gets no cap, so that it can follow its available power. A source that
    the controller may not set gets no set-point, and so follows its schedule, as a regulator follows its rule.
    """
    capped = setpoints["sgen.p_mw"] != state["sgen.p_available_mw"]
    commands = {**setpoints, "sgen.p_mw": np.where(capped, setpoints["sgen.p_mw"], np.inf)}
    if len(grid.heat_pump) and "heat_pump.p_mw" in commands:
        # The most power is 0 until it is first measured. The thermostat then knows better than the controller.
        commands["heat_pump.p_mw"] = np.where(state["heat_pump.max_p_mw"] > 0, commands["heat_pump.p_mw"], np.nan)
    if grid.phases and "trafo.tap_pos" in commands:
        regulates = grid.trafo.controllable & ~grid.commanded_taps
        commands["trafo.tap_pos"] = np.where(regulates, np.nan, commands["trafo.tap_pos"])
    for key, commanded in grid.commanded_sources.items():
        if commanded.any():
            commands[key] = np.where(commanded, commands[key], np.nan)
        else:
            del commands[key]
    return commands


def tightened(flow: Flow, margins: Floats | None) -> Flow:
    """The same power flow, with its `limits` moved inwards by `margins`."""
    return flow if margins is None else flow.with_limits(flow.limits.tightened(margins))


def _corrected(
    area: Area, flow: Flow, plan: Signals, flows: Flows | None, margins: Floats | None
) -> tuple[ControlVariables, Floats, list[Event]]:
    """The control variables, their corrected vector, and an event for each limit not held. With `flows`, taps move."""
    controls = ControlVariables(area, tightened(flow, margins), plan)
    solver_for(flow)  # If its library is missing, the first step says so, and not the first overload.
    moved: Flows | None = None if flows is None else lambda signals: tightened(flows(signals), margins)
    if flow.has_controls:
        controls, x, excess = _with_regulators(controls, moved)
    else:
        controls, x, excess = _at_one_state(controls, moved)
    if excess is None:
        return controls, x, no_solution_events(area)
    # To use up a margin is not to break a limit.
    used = 0.0 if margins is None else np.abs(controls.flow.limits.bound - flow.limits.bound) / flow.limits.unit
    return controls, x, limit_events(area, flow.limits, excess - used)


def _with_regulators(controls: ControlVariables, flows: Flows | None) -> tuple[ControlVariables, Floats, Floats | None]:
    """`_at_one_state`, at the taps and capacitor steps to which the set-points lead from the present ones."""
    assumed, tried, margins = controls.settled(controls.planned), list[OperatingPoint](), 0 * controls.flow.limits.bound
    for _ in range(REGULATOR_ROUNDS):
        found, x, excess = _at_one_state(assumed, flows)
        if excess is None or (x is assumed.planned and not tried):
            break
        present = controls if flows is None else ControlVariables(controls.area, flows(found.plan), found.plan)
        if (point := evaluated(Cost(answered := present.settled(x)), x)) is None:
            break
        tried.append(point)
        if not (surprise := point.excess - (excess - margins).clip(min=0)).max() > ROUNDING:
            break
        # If the taps keep following the set-points, the limits that they break get a margin.
        margins = margins + surprise.clip(min=0) * (len(tried) > 1)
        assumed = copy.copy(answered)
        assumed.flow = tightened(answered.flow, margins)
    if not tried:
        return found, x, excess
    best = min(tried, key=_total_by_worst_phase)
    if (best.excess > controls.flow.limits.tolerance).any():
        # The regulators may take back more than the set-points gain, so doing less can be better.
        idle = controls.reference.copy()
        idle[controls.reactive.start : controls.batteries.stop] = 0
        for x in (controls.planned, controls.feasible(idle)):
            if point := evaluated(Cost(controls.settled(x)), x):
                best = min(best, point, key=_total_by_worst_phase)
    return best.controls, best.x, best.excess


def _total_by_worst_phase(point: OperatingPoint) -> float:
    """The cost and the penalty. As in a run's results, a bus or a branch counts only with its worst phase."""
    limits, worst = point.controls.flow.limits, np.zeros((UNBALANCE + 1, len(point.excess)))
    _, element = np.unique(limits.row, return_inverse=True)
    np.maximum.at(worst, (limits.kind, element), point.costs.weight * point.excess)
    return point.cost + float(worst.sum())


def _at_one_state(controls: ControlVariables, flows: Flows | None) -> tuple[ControlVariables, Floats, Floats | None]:
    """The control variables, their corrected vector, and each limit's excess, which is None without a solution."""
    limits = controls.flow.limits
    s, v = controls.solve(controls.planned)
    if v is not None:
        excess = controls.flow.excess(s, v)
        if not (near := excess + limits.margin > ROUNDING).any():
            return controls, controls.planned, excess
        # Nothing but its own set-point moves the voltage of a source.
        low, high = controls.bounds
        if limits.regulated[near].all() and not (high > low)[controls.voltage].any():
            return controls, controls.planned, excess
    if (start := solvable_start(controls)) is None:
        return controls, controls.planned, None
    best = optimised(start) if flows is None else TapSearch(controls.area, flows, start).best()
    # A solution with worse violations than the plan is rejected, even if its losses are lower.
    if v is not None and best.penalty > start.costs.weight @ excess.clip(min=0):
        return controls, controls.planned, excess
    return best.controls, best.x, best.excess
