"""Turns one step of a plan into set-points that have the planned effect on the AC grid."""

import numpy as np

from agents.devices.battery import battery_room_mw
from agents.grid.areas import Area
from agents.grid.arrays import Bools, Floats, Signals
from agents.grid.state import default_state
from agents.grid.tables import Grid
from agents.interface.controller import SETPOINTS
from agents.limits import as_commands, hold_limits
from agents.optimal.planner import RESOLUTIONS, Planner
from agents.optimal.sensitivity import Flows

TOLERANCE = 1e-6
"""The tolerance of a limit in pu, and of the exchange as a share of the supply's rating."""
FINE_RESOLUTIONS = (0.01, 0.003, 0.001, 0.001)


def default_state_with_prices(area: Area) -> dict[str, Floats]:
    """The state estimate before any measurement: the grid's own data, and prices of zero."""
    prices = {f"price.{side}_eur_per_kwh": np.zeros(1) for side in ("import", "export")}
    return default_state(area.grid) | prices


def has_dispatch(area: Area) -> bool:
    """Whether there are generators to dispatch, which needs the AC optimal power flow of each step."""
    grid = area.grid
    return bool(grid.gen.regulates.any() or grid.ext_grid.regulates.any() or grid.sgen.firm.any())


def couples_steps(area: Area) -> bool:
    """Whether a battery, a charger or a tap changer makes one step depend on the one before."""
    grid = area.grid
    return bool(
        grid.storage.controllable.any() or grid.storage.p_mw.any() or grid.trafo.controllable.any() or len(grid.charger)
    )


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
    if best := planner.ac_opf.solve(planner.flow_of(point), point, storage_fixed=True):
        return best
    hours = np.array([planner.area.period_s / 3600])
    return row(planner.improve(as_plan(point), hours, RESOLUTIONS, storage_fixed=True), 0)


def row(plan: Signals, step: int) -> dict[str, Floats]:
    """One step of a plan, as an operating point."""
    return {key: rows[step] for key, rows in plan.items()}


def as_plan(point: Signals) -> dict[str, Floats]:
    """An operating point as a plan of one step."""
    return {key: np.asarray(values)[None] for key, values in point.items()}


def deviations(planner: Planner, plan: Signals, flows: Flows) -> tuple[Bools, Bools]:
    """Two masks of steps: those with an exchange where none was planned, and those with an unplanned violation."""
    none_mw = TOLERANCE * planner.area.grid.supply_mva
    unbalanced = (np.abs(plan["expected.exchange_mw"]) < none_mw) & (np.abs(flows.exchange_mw) > none_mw)
    violated = flows.excess_pu.max(axis=1) > 1.1 * plan["expected.excess_pu"] + TOLERANCE
    return unbalanced, violated | flows.breaks_source_limits(plan)


def corrected(planner: Planner, point: Signals) -> dict[str, Floats]:
    """The point after batteries have cancelled the remaining exchange, and dispatchable units any violation."""
    area, plan, hours = planner.area, as_plan(point), planner.area.period_s / 3600
    charge, discharge = battery_room_mw(area.grid, point, hours)
    for resolution in FINE_RESOLUTIONS:
        unbalanced, violated = deviations(planner, plan, flows := planner.flows(plan))
        expected = {"expected.excess_pu": plan["expected.excess_pu"]}
        if violated[0] and flows.breaks_source_limits(plan)[0]:
            # The linear programs do not know the sources' reactive power.
            plan = as_plan(dispatched(planner, row(plan, 0))) | expected
            break
        if violated[0]:
            plan = planner.improve(plan, np.array([hours]), [resolution], storage_fixed=True) | expected
        elif unbalanced[0]:
            p, error = plan["storage.p_mw"], flows.exchange_mw[0]
            room = np.minimum(np.abs(p), p + discharge if error > 0 else charge - p).clip(min=0)
            room *= area.grid.storage.controllable
            plan["storage.p_mw"] = p - room * np.clip(error / (room.sum() + 1e-15), -1, 1)
        else:
            return row(plan, 0)
    point = row(plan, 0)
    if deviations(planner, plan, planner.flows(plan))[1][0]:
        # The dispatchable units alone could not remove the violation, so the batteries leave their plan.
        chargers = {f"charger.{end}_p_mw": point["charger.p_mw"] for end in ("min", "max")}
        return point | hold_limits(area, planner.flow_of(point), point | chargers)
    return point


def setpoints(grid: Grid, point: Signals) -> dict[str, Floats]:
    """The commands that make the devices run at this operating point."""
    return as_commands(grid, {key: point[key] for key in SETPOINTS if key in point}, point)
