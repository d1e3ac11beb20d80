"""Robust set-points: they hold the grid's limits until the next decision arrives, and not only when they are made.

They are checked in two extreme states. With little sun and much load, the flexible demand gives way. With much sun and
little load, the inverters get their caps. A Q(V) droop leads from the second state's reactive power to the first's.
"""

from collections.abc import Sequence

import numpy as np

from agents.devices.battery import energy_after_mwh
from agents.extreme_states import Extremes, RegulatedExtremes
from agents.grid.areas import Area
from agents.grid.arrays import Floats, Signals
from agents.grid.signals import DROOP
from agents.limits import as_commands, hold_limits, tightened
from agents.powerflow.interface import Flow, Flows
from agents.safety.controls import ControlVariables
from agents.safety.cost import Cost
from agents.safety.headroom import HeadroomCost, SomeControls
from agents.safety.point import evaluated
from agents.safety.sqp import optimised

CLOUD_SHARE = 0.3
"""The share of an inverter's available power that is left under a cloud."""
RAMP_SHARE = 0.1
"""How far the available power may rise without the end of a cloud, as a share of the rating."""
LOAD_CHANGE, MAX_LOAD_CHANGE = 0.2, 0.4
"""The share by which all loads may change in 15 minutes. It grows with the square root of time, up to the second."""
DROOP_PER_PU = 0.44 / 0.06
"""The slope of the droop, in shares of the rating. It is that of IEEE 1547's default volt-var curve."""
PERIODS_AHEAD = 2
"""The further rows of a schedule on a lossy network, unless the controller gives its own."""
_DEMAND = ("batteries", "chargers", "heating")


def make_robust(
    area: Area,
    flows: Flows,
    plan: Signals,
    safe: Signals,
    margins: Floats | None = None,
    ceiling_mw: Floats | None = None,
    ahead: Sequence[Signals] = (),
    current: bool = False,
) -> dict[str, Floats]:
    """The commands for the whole grid, from the set-points `safe` that `make_safe` gave for `plan` and `margins`.

    They are `safe` itself unless `area.setpoints_must_last`. Otherwise each inverter gets a cap and, where its reactive
    power should follow the voltage, a droop. On a lossy network each array is a schedule: (periods, elements).

    `ceiling_mw` is the most that each inverter may have available in this period; by default, any may be under a cloud.
    `ahead` has, for each further period of the schedule, the powers and planned set-points that differ from `plan`.
    `current` says that `plan` has this very step's measurements of all loads and inverters. If a period is one step,
    the first row is then `safe` itself.
    """
    if not area.setpoints_must_last:
        return dict(safe)
    taps = {key: np.where(np.isnan(safe[key]), plan[key], safe[key]) for key in safe.keys() & {"trafo.tap_pos"}}
    flow, state = tightened(flows({**plan, **taps}), margins), _operating_point(plan, safe)
    # Without margins to allow for it, measurements that may have been lost count as one period old.
    stale = area.lossy and margins is None and not current
    lasts_s = area.period_s * ((area.step_s < area.period_s) + stale)
    if current and not lasts_s:
        rows = [dict(safe)]
    else:
        now = _a_period_later(area, state, safe) if stale else state
        rows = [_for_one_period(area, flows, flow, now, safe, ceiling_mw, lasts_s)]
    if not area.lossy:
        return rows[0]

    available_mw, state["sgen.p_mw"] = plan["sgen.p_available_mw"], _binding_caps_mw(area, plan)
    for number, changes in enumerate(ahead or [{}] * PERIODS_AHEAD, start=1):
        state = _a_period_later(area, state, rows[-1])
        later = {**state, **changes, **taps}
        held = as_commands(area.grid, hold_limits(area, flow, later), later)
        most_mw = None if ceiling_mw is None else ceiling_mw + (later["sgen.p_available_mw"] - available_mw).clip(min=0)
        commands = {key: held.get(key, values) for key, values in safe.items()}
        later = _operating_point(later, commands)
        rows.append(_for_one_period(area, flows, flow, later, commands, most_mw, lasts_s + number * area.period_s))
    none = np.full(len(area.grid.sgen), np.nan)
    return {key: np.array([row.get(key, none) for row in rows]) for key in {key: 0 for row in rows for key in row}}


def _operating_point(plan: Signals, setpoints: Signals) -> dict[str, Floats]:
    """The plan with these set-points. It keeps its own value for a device that gets none."""
    return {**plan, **{key: np.where(np.isnan(x), plan.get(key, x), x) for key, x in setpoints.items()}}


def _binding_caps_mw(area: Area, point: Signals) -> Floats:
    """The set-points of active power, with inf for an inverter that is not curtailed by more than rounding."""
    sgen, p_mw = area.grid.sgen, point["sgen.p_mw"]
    return np.where(sgen.firm | (p_mw < point["sgen.p_available_mw"] - 1e-3 * sgen.sn_mva), p_mw, np.inf)


def _a_period_later(area: Area, state: Signals, setpoints: Signals) -> dict[str, Floats]:
    """The state with the batteries' charge after a period at these set-points. A full one then takes no surplus."""
    storage = area.grid.storage
    stored_mwh, p_mw = state["storage.soc_percent"] / 100 * storage.max_e_mwh, np.nan_to_num(setpoints["storage.p_mw"])
    stored_mwh = energy_after_mwh(storage, stored_mwh, p_mw, area.period_s / 3600)
    return {**state, "storage.soc_percent": (100 * stored_mwh / storage.max_e_mwh).clip(0, 100)}


def _for_one_period(
    area: Area, flows: Flows, flow: Flow, point: Signals, safe: Signals, ceiling_mw: Floats | None, lasts_s: float
) -> dict[str, Floats]:
    """The set-points `safe` of the operating `point`, changed so that they hold the limits in both extreme states."""
    extremes = RegulatedExtremes(area, flows, flow, point) if flow.has_controls else Extremes(flow)
    load_change = min(LOAD_CHANGE * np.sqrt(lasts_s / 900), MAX_LOAD_CHANGE)
    changes = _for_little_sun(area, extremes, _with_loads(point, 1 + load_change))
    if (area.grid.sgen.controllable & ~area.grid.sgen.firm).any():
        changes |= _for_much_sun(area, extremes, _with_loads({**point, **changes}, 1 - load_change), ceiling_mw)
    # A device that was left to its local rule stays so.
    return {**safe, **{key: x + 0 * np.sign(safe.get(key, 0)) for key, x in changes.items() if key in (*safe, *DROOP)}}


def _for_little_sun(area: Area, extremes: Extremes, point: Signals) -> dict[str, Floats]:
    """Reactive power and flexible demand that hold the limits under a cloud. Empty if those of `point` do."""
    available_mw = point["sgen.p_available_mw"] * np.where(area.grid.sgen.firm, 1, CLOUD_SHARE)
    free = ("reactive", "battery_reactive", *_DEMAND) if extremes.moves_reactive else _DEMAND
    state = {**point, "sgen.p_available_mw": available_mw}
    if (flow := extremes.to_correct(controls := SomeControls(area, extremes.flow, state, free))) is None:
        return {}
    if (start := evaluated(Cost(SomeControls(area, flow, state, free)), controls.planned)) is None:
        return {}
    if not extremes.helps(controls, best := optimised(start).x):
        return {}
    setpoints = controls.setpoints(best)
    return {key: x for key, x in setpoints.items() if key != "sgen.p_mw" and key not in area.grid.commanded_sources}


def _for_much_sun(area: Area, extremes: Extremes, point: Signals, ceiling_mw: Floats | None) -> dict[str, Floats]:
    """The inverters' caps, and the reactive power that holds the limits when all reach them, as a droop."""
    sgen, available_mw = area.grid.sgen, point["sgen.p_available_mw"]
    rating_mw = np.maximum(np.minimum(sgen.sn_mva, sgen.max_p_mw), available_mw)
    if ceiling_mw is None:
        ceiling_mw = available_mw / CLOUD_SHARE + RAMP_SHARE * sgen.sn_mva
    ceiling_mw = np.where(sgen.firm, available_mw, np.clip(ceiling_mw, available_mw, rating_mw))
    adjustable = sgen.controllable & ~sgen.firm

    def with_available(most_mw: Floats, free: Sequence[str] = (), flow: Flow = extremes.flow) -> SomeControls:
        """An inverter that is curtailed already keeps its cap, which may have an economic reason."""
        caps_mw = _binding_caps_mw(area, point)
        state = {**point, "sgen.p_available_mw": most_mw * point["sgen.in_service"], "sgen.p_mw": caps_mw}
        return SomeControls(area, flow, state, free)

    def caps(controls: ControlVariables, x: Floats) -> dict[str, Floats]:
        return {"sgen.p_mw": np.where(adjustable, x[controls.active], point["sgen.p_mw"])}

    for most_mw in (np.where(adjustable, rating_mw, ceiling_mw), ceiling_mw):
        if (found := extremes.to_correct(controls := with_available(most_mw))) is None:
            return caps(controls, controls.reference)
        flow = found
    x = controls.planned.copy()
    x[controls.active] = np.where(adjustable, np.minimum(x[controls.active], available_mw), x[controls.active])
    has_droop = extremes.needs_droop(controls, x)
    controls = with_available(ceiling_mw, ("reactive", "active") if has_droop else ("active",), flow)
    if (start := evaluated(HeadroomCost(controls, x[controls.active]), x)) is None:
        return caps(controls, x)
    best = optimised(start)
    if not has_droop:
        return caps(controls, best.x)
    q_mvar, vm_pu = best.x[controls.reactive], extremes.flow.inverter_vm_pu(best.v)
    most_mvar = np.maximum(np.maximum(q_mvar, point["sgen.q_mvar"]), 0)
    droop = dict(zip(DROOP, (DROOP_PER_PU * sgen.sn_mva, vm_pu, q_mvar, most_mvar), strict=True))
    return caps(controls, best.x) | {"sgen.q_mvar": q_mvar} | droop


def _with_loads(point: Signals, factor: float) -> dict[str, Floats]:
    return {**point, "load.p_mw": factor * point["load.p_mw"], "load.q_mvar": factor * point["load.q_mvar"]}
