"""The controllers that are stored in a pandapower file, read as data. Tap controllers become the local tap rule."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandapower as pp
import pandas as pd

from agents.grid.arrays import Bools
from cosim.grids.columns import flags, numbers
from cosim.grids.errors import shown

TAP_CONTROLLERS = ("DiscreteTapControl", "ContinuousTapControl")
TAP_BAND = ["vm_lower_pu", "vm_upper_pu"]
"""The columns of `trafo` with the voltage band of its local rule. Equal ends ask for the default dead band."""


def movable_taps(net: pp.pandapowerNet) -> Bools:
    """For each transformer, whether it has a ratio tap changer with no phase shift and data for all positions."""
    trafo = net.trafo
    low, high = numbers(trafo, "tap_min"), numbers(trafo, "tap_max")
    movable = trafo.tap_changer_type.isin(["Ratio"]).to_numpy() & (numbers(trafo, "tap_step_degree", 0.0) == 0)
    movable &= (low < high) & (numbers(trafo, "tap_step_percent", 0.0) != 0)
    table = net.get("trafo_characteristic_table", pd.DataFrame())
    ids, steps = numbers(table, "id_characteristic"), numbers(table, "step")
    own_ids = numbers(trafo, "id_characteristic_table")
    for row in np.flatnonzero(movable & flags(trafo, "tap_dependency_table", False)):
        listed = np.unique(steps[(ids == own_ids[row]) & (steps >= low[row]) & (steps <= high[row]) & (steps % 1 == 0)])
        movable[row] = len(listed) == high[row] - low[row] + 1
    return movable


def apply_controllers(net: pp.pandapowerNet, controllers: pd.DataFrame) -> Iterator[str]:
    """Writes the bands of tap controllers into `net.trafo`, and yields each controller in service that is not used.

    `controllers.object` holds each object's class under `_class`, and the attributes of a tap controller.
    """
    running = controllers[flags(controllers, "in_service", True)].reindex(columns=["object"])
    movable = net.trafo.index[movable_taps(net)]
    unused: dict[str, list[Any]] = {}
    for number, stored in running["object"].items():
        kind = stored.get("_class") if isinstance(stored, dict) else None
        if kind not in TAP_CONTROLLERS:
            unused.setdefault(shown(kind).strip("'") if kind else "of an unknown class", []).append(number)
        elif reason := _apply_tap_controller(net.trafo, movable, stored):
            unused.setdefault(f"{kind}; {reason}", []).append(number)
    for what, listed in unused.items():
        more = f" and {len(listed) - 1} more" if len(listed) > 1 else ""
        yield f"controller {shown(listed[0])}{more} ({what})"


def _apply_tap_controller(trafo: pd.DataFrame, movable: pd.Index, stored: dict[str, Any]) -> str | None:
    """Writes one controller's band into `trafo`, or returns why it cannot. `movable` lists the controllable taps."""

    def attribute(*names: str) -> Any:
        """The first of these attributes that is set. Their names differ between pandapower's releases."""
        return next((stored[name] for name in names if stored.get(name) is not None), None)

    if attribute("element", "trafotable") != "trafo":
        return "only the taps of a two-winding transformer move"
    if attribute("side") != "lv":
        return "a tap changer regulates only its low-voltage side"
    vm_set_pu = "vm_set_pu", "u_set"
    ends = [attribute("vm_lower_pu", "u_lower", *vm_set_pu), attribute("vm_upper_pu", "u_upper", *vm_set_pu)]
    try:
        index = np.ravel(np.array(attribute("element_index", "tid"), np.int64))
        low, high = (np.broadcast_to(np.array(end, float), index.shape) for end in ends)
    except (TypeError, ValueError, OverflowError):
        return "its settings cannot be read"
    if not ((low > 0) & (low <= high) & (high < 2)).all():
        return "its voltage band is not valid"
    usable = np.isin(index, movable)
    for column, values in zip(TAP_BAND, (low, high), strict=True):
        trafo[column] = numbers(trafo, column)
        trafo.loc[index[usable], column] = values[usable]
    return None if usable.all() else f"trafo {index[~usable][0]} is missing or has no plain ratio tap changer"
