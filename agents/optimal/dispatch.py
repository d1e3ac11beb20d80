"""From one step of a plan to set-points that do on the AC grid what the plan meant."""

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
"""Of a limit in pu, and of the exchange as a share of the supply."""
FINE_RESOLUTIONS = (0.01, 0.003, 0.001, 0.001)


def first_priced_picture(area: Area) -> dict[str, Floats]:
    prices = {f"price.{side}_eur_per_kwh": np.zeros(1) for side in ("import", "export")}
    return default_state(area.grid) | prices


def has_dispatch(area: Area) -> bool:
    """Whether there are generators to set, which takes the exact optimum of each step."""
    grid = area.grid
    return bool(grid.gen.regulates.any() or grid.ext_grid.regulates.any() or grid.sgen.firm.any())


def has_memory(area: Area) -> bool:
    """Whether anything ties one step to the next."""
    grid = area.grid
    return bool(
        grid.storage.controllable.any() or grid.storage.p_mw.any() or grid.trafo.controllable.any() or len(grid.charger)
    )


def with_voltages(planner: Planner, plan: Signals) -> dict[str, Floats]:
    """The generators' voltages of the first step's optimum in all steps, since the planner does not set them."""
    grid, point = planner.area.grid, row(plan, 0)
    best = (
        has_dispatch(planner.area) and planner.exact.solve(planner.flow_of(point), point, stores_held=True)
    ) or point
    free = {"gen.vm_pu": grid.gen.regulates & (point["gen.in_service"] > 0)}
    free["ext_grid.vm_pu"] = grid.ext_grid.regulates
    return {**plan, **{key: np.where(mask, best[key], plan[key]) for key, mask in free.items()}}


def dispatched(planner: Planner, point: Signals) -> dict[str, Floats]:
    """The AC optimum around the planned stores, or the linear programs' best if IPOPT finds none."""
    if best := planner.exact.solve(planner.flow_of(point), point, stores_held=True):
        return best
    hours = np.array([planner.area.period_s / 3600])
    return row(planner.improve(as_plan(point), hours, RESOLUTIONS, stores_held=True), 0)


def row(plan: Signals, step: int) -> dict[str, Floats]:
    return {key: rows[step] for key, rows in plan.items()}


def as_plan(point: Signals) -> dict[str, Floats]:
    return {key: np.asarray(values)[None] for key, values in point.items()}


def misses(planner: Planner, plan: Signals, flows: Flows) -> tuple[Bools, Bools]:
    """The steps that were to exchange nothing but do, and those that break a limit by more than expected."""
    none_mw = TOLERANCE * planner.area.grid.supply_mva
    unbalanced = (np.abs(plan["expected.exchange_mw"]) < none_mw) & (np.abs(flows.exchange_mw) > none_mw)
    broken = flows.excess_pu.max(axis=1) > 1.1 * plan["expected.excess_pu"] + TOLERANCE
    return unbalanced, broken | flows.breaks_source_limits(plan)


def corrected(planner: Planner, point: Signals) -> dict[str, Floats]:
    """The working batteries take up what is left of the exchange, and the plants what is left of a broken limit."""
    area, plan, hours = planner.area, as_plan(point), planner.area.period_s / 3600
    charge, discharge = battery_room_mw(area.grid, point, hours)
    for resolution in FINE_RESOLUTIONS:
        unbalanced, broken = misses(planner, plan, flows := planner.flows(plan))
        hoped = {"expected.excess_pu": plan["expected.excess_pu"]}
        if broken[0] and flows.breaks_source_limits(plan)[0]:
            # The linear programs do not know the sources' reactive power.
            plan = as_plan(dispatched(planner, row(plan, 0))) | hoped
            break
        if broken[0]:
            plan = planner.improve(plan, np.array([hours]), [resolution], stores_held=True) | hoped
        elif unbalanced[0]:
            p, error = plan["storage.p_mw"], flows.exchange_mw[0]
            room = np.minimum(np.abs(p), p + discharge if error > 0 else charge - p).clip(min=0)
            room *= area.grid.storage.controllable
            plan["storage.p_mw"] = p - room * np.clip(error / (room.sum() + 1e-15), -1, 1)
        else:
            return row(plan, 0)
    point = row(plan, 0)
    if misses(planner, plan, planner.flows(plan))[1][0]:
        # The plants alone could not mend it, so the batteries leave their plan.
        chargers = {f"charger.{end}_p_mw": point["charger.p_mw"] for end in ("min", "max")}
        return point | hold_limits(area, planner.flow_of(point), point | chargers)
    return point


def setpoints(grid: Grid, point: Signals) -> dict[str, Floats]:
    return as_commands(grid, {key: point[key] for key in SETPOINTS}, point)
