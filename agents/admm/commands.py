"""An area's set-points, from its part of the operating point that the agents have agreed on."""

import numpy as np

from agents.admm.distributed_opf import Outcome
from agents.devices.battery import energy_after_mwh, power_limits_mw
from agents.grid.areas import Area
from agents.grid.arrays import Floats, Signals
from agents.limits import as_commands
from agents.robust import PERIODS_AHEAD


def area_commands(area: Area, plan: Signals, outcome: Outcome) -> dict[str, Floats]:
    """The set-points of the area's devices. They are empty if the agents have found no operating point.

    If a limit is near and the set-points must hold beyond this step, each inverter is capped at its present power. On a
    lossy network the caps are a schedule, and fall by the power that the area's batteries stop taking as they fill up.
    """
    if (point := outcome.operating_point) is None:
        return {}
    commands, sgen, storage = as_commands(area.grid, point, plan), area.own.sgen, area.own.storage
    if not (outcome.limit_is_near and area.setpoints_must_last):
        return commands
    adjustable, hours = sgen.controllable & ~sgen.firm, area.period_s / 3600
    stored_mwh, charging_mw = plan["storage.soc_percent"] / 100 * storage.max_e_mwh, point["storage.p_mw"]
    fed_in_mw, caps = max(point["sgen.p_mw"] @ adjustable, 1e-12), []
    for _ in range(1 + PERIODS_AHEAD * area.lossy):
        surplus_mw = (charging_mw - power_limits_mw(storage, stored_mwh, hours)[0]).clip(min=0)
        share = max(1 - surplus_mw.sum() / fed_in_mw, 0.0)
        caps.append(np.where(adjustable, share * point["sgen.p_mw"], commands["sgen.p_mw"]))
        stored_mwh = energy_after_mwh(storage, stored_mwh, charging_mw - surplus_mw, hours)
    return {key: np.tile(values, (len(caps), 1)) for key, values in commands.items()} | {"sgen.p_mw": np.array(caps)}
