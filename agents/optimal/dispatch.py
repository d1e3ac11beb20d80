"""Turns one step of a plan into set-points that have the planned effect on the AC grid."""

from collections.abc import Sequence

import numpy as np

from agents.devices.battery import battery_room_mw
from agents.estimation import Estimate
from agents.grid.areas import Area
from agents.grid.arrays import Bools, Floats, Signals
from agents.grid.objective import exchange_range_mw
from agents.grid.signals import PEAK, SCHEDULE, SETPOINTS
from agents.grid.state import default_state
from agents.grid.tables import Grid
from agents.limits import as_commands, hold_limits
from agents.optimal.dispatchable_units import battery_range_mvar
from agents.optimal.phase_sensitivity import PhasePlanFlows
from agents.optimal.planner import RESOLUTIONS, Planner
from agents.optimal.sensitivity import PlanFlows
from agents.robust import make_robust

TOLERANCE = 1e-6
"""The tolerance of a limit in pu, and of the exchange as a share of the supply's rating."""
FINE_RESOLUTIONS = (0.01, 0.003, 0.001, 0.001)


def default_state_with_prices(area: Area) -> dict[str, Floats]:
    """The state estimate before any measurement: the grid's own data, no schedule, and prices and a peak of 0."""
    prices = {f"price.{side}_eur_per_kwh": np.zeros(1) for side in ("import", "export")}
    peak = {PEAK: np.zeros(len(area.grid.ext_grid))} if area.objective.peak_eur_per_kw else {}
    schedule = {key: np.zeros(1) for key in SCHEDULE if area.objective.deviation_eur_per_kwh}
    return default_state(area.grid) | prices | peak | schedule


def has_dispatch(area: Area) -> bool:
    """Whether there are generators to dispatch, which needs the AC optimal power flow of each step."""
    grid = area.grid
    return not grid.phases and bool(grid.gen.regulates.any() or grid.ext_grid.regulates.any() or grid.sgen.firm.any())


def couples_steps(area: Area) -> bool:
    """Whether stored energy, a tap changer or a peak charge makes one step depend on the one before."""
    grid = area.grid
    batteries = grid.storage.controllable.any() or grid.storage.p_mw.any()
    loads = len(grid.charger) or len(grid.heat_pump)
    return bool(batteries or loads or grid.commanded_taps.any() or area.objective.peak_eur_per_kw)


def with_voltages(planner: Planner, plan: Signals) -> dict[str, Floats]:
    """The plan with the first step's optimal source voltages in all steps, since the planner does not set them."""
    grid, point = planner.area.grid, row(plan, 0)
    best = (
        has_dispatch(planner.area) and planner.ac_opf.solve(planner.flow_of(point), point, storage_fixed=True)
    ) or point
    free = {"gen.vm_pu": grid.gen.regulates & (point["gen.in_service"] > 0)}
    free["ext_grid.vm_pu"] = grid.ext_grid.regulates
    return {**plan, **{key: np.where(mask, best[key], plan[key]) for key, mask in free.items()}}


def dispatched(planner: Planner, point: Signals) -> dict[str, Floats]:
    """The AC optimum with the planned storage powers, or the linear programs' result if IPOPT finds none."""
    if not planner.area.grid.phases and (
        best := planner.ac_opf.solve(planner.flow_of(point), point, storage_fixed=True)
    ):
        return best
    hours = np.array([planner.area.period_s / 3600])
    return row(planner.improve(as_plan(point), hours, RESOLUTIONS, storage_fixed=True), 0)


def row(plan: Signals, step: int) -> dict[str, Floats]:
    """One step of a plan, as an operating point."""
    return {key: rows[step] for key, rows in plan.items()}


def as_plan(point: Signals) -> dict[str, Floats]:
    """An operating point as a plan of one step."""
    return {key: np.asarray(values)[None] for key, values in point.items()}


def deviations(planner: Planner, plan: Signals, flows: PlanFlows | PhasePlanFlows) -> tuple[Floats, Bools]:
    """For each step, the import in MW that should be cancelled, and whether it has an unplanned violation.

    An exchange should be cancelled where none was planned, where it is beyond the planned peak or a cap, and
    where it misses a schedule that the plan meets.
    """
    grid, expected_mw = planner.area.grid, plan["expected.exchange_mw"]
    none_mw, (least_mw, most_mw) = TOLERANCE * grid.supply_mva, exchange_range_mw(grid)
    most_mw = np.minimum(np.fmax(most_mw, expected_mw), plan["expected.peak_mw"])
    wanted_mw = np.where(
        np.abs(expected_mw) < none_mw, 0, flows.exchange_mw.clip(np.fmin(least_mw, expected_mw), most_mw)
    )
    if SCHEDULE[0] in plan:
        scheduled_mw, above, below = (plan[key][:, 0] for key in SCHEDULE)
        counts = np.where(wanted_mw > scheduled_mw, above, below) > 0
        wanted_mw = np.where(counts & (np.abs(expected_mw - scheduled_mw) < none_mw), scheduled_mw, wanted_mw)
    error_mw = flows.exchange_mw - wanted_mw
    violated = flows.excess_pu.max(axis=1) > 1.1 * plan["expected.excess_pu"] + TOLERANCE
    return np.where(np.abs(error_mw) > none_mw, error_mw, 0), violated


def corrected(planner: Planner, point: Signals) -> dict[str, Floats]:
    """The point after batteries have cancelled an unplanned exchange, and dispatchable units any violation."""
    area, plan, hours = planner.area, as_plan(point), planner.area.period_s / 3600
    storage, (charge, discharge) = area.grid.storage, battery_room_mw(area.grid, point, hours)
    expected = {key: plan[key] for key in ("expected.excess_pu", "expected.peak_mw")}
    for resolution in FINE_RESOLUTIONS:
        (error,), (violated,) = deviations(planner, plan, flows := planner.flows(plan))
        p = plan["storage.p_mw"]
        room = np.minimum(np.abs(p), p + discharge if error > 0 else charge - p).clip(min=0) * storage.controllable
        cancels = bool(error) and room.sum() > TOLERANCE * area.grid.supply_mva
        if (violated or not cancels) and flows.breaks_source_limits(plan)[0]:
            # The linear programs do not know the sources' reactive power.
            plan = as_plan(dispatched(planner, row(plan, 0))) | expected
            break
        if violated:
            plan = planner.improve(plan, np.array([hours]), [resolution], storage_fixed=True) | expected
        elif cancels:
            plan["storage.p_mw"] = p = p - room * np.clip(error / room.sum(), -1, 1)
            least, most = battery_range_mvar(storage, p, plan["storage.in_service"])
            plan["storage.q_mvar"] = plan["storage.q_mvar"].clip(-most, -least)
        else:
            return row(plan, 0)
    point, flows = row(plan, 0), planner.flows(plan)
    if deviations(planner, plan, flows)[1][0] or flows.breaks_source_limits(plan)[0]:
        # The dispatchable units alone could not remove the violation, so the batteries leave their plan.
        pinned = {
            f"{table}.{end}_p_mw": point[f"{table}.p_mw"]
            for table in ("charger", "heat_pump")
            for end in ("min", "max")
        }
        return point | hold_limits(area, planner.flow_of(point), point | pinned)
    return point


def setpoints(grid: Grid, point: Signals) -> dict[str, Floats]:
    """The commands that make the devices run at this operating point."""
    return as_commands(grid, {key: point[key] for key in SETPOINTS}, point)


def robust_setpoints(estimate: Estimate, point: Signals, ahead: Sequence[Signals] = ()) -> dict[str, Floats]:
    """The same, with a margin from each limit if the estimate is uncertain, and safe until the next decision."""
    if estimate.uncertainty is not None:
        return estimate.safe_setpoints(point, ahead=ahead)
    safe = setpoints(estimate.area.grid, point)
    return make_robust(estimate.area, estimate.flows, point, safe, ahead=ahead, current=estimate.is_current)
