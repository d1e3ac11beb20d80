"""The stays of electric cars at loads, as a step's conditions. `ev_charging` and a charger's own cars both use it."""

import numpy as np

from agents.grid.arrays import Floats, Ints
from cosim.core.clock import HOUR_MS
from cosim.disturbances.base import Block

CARS = ("early_mw", "plug_mw", "deferrable_mwh", "left_mwh", "departure_h")
"""The columns that describe the cars at a charger.

early_mw: the power if each car charged at its rated power from its arrival (immediate charging).
plug_mw: the rated power that is plugged in.
deferrable_mwh: the energy by which charging may lag behind immediate charging at the end of the step.
left_mwh: the energy that immediate charging has still to deliver.
departure_h: the time until the last departure.
"""
UNCONTROLLED = "uncontrolled"
"""Under `dimming`, a block has those columns under this name for each load whose cars are not controllable.

Their power is added to the load's after the cap has been applied.
"""
PLUGGED_SHARE = "load.plugged_share"
"""Under `dimming`, a block has the sum of the shares of the step for which a load's cars are plugged in."""


def add_stays(
    block: Block, loads: Ints, rated_mw: Floats, arrival_ms: Ints | int, departure_ms: Ints | int, takes_ms: Ints | int
) -> None:
    """Add one car at each of these rows of `load`. At `rated_mw` it is full after `takes_ms`, which fits its stay.

    A car that is not controllable charges at once, as part of its load. A controllable one may lie anywhere between
    that and charging as late as possible.
    """
    grid, step_ms = block.grid_context.grid, block.grid_context.clock.step_ms
    first = max(int(np.searchsorted(block.edges_ms, np.min(arrival_ms), "right")) - 1, 0)
    steps = slice(first, int(np.searchsorted(block.edges_ms, np.max(departure_ms))))
    edges = block.edges_ms[first : steps.stop + 1, None]
    if len(edges) < 2:
        return
    mw = rated_mw * grid.load.in_service[loads]
    early_ms = (edges - arrival_ms).clip(0, takes_ms)
    early_h, late_h = early_ms / HOUR_MS, (edges - departure_ms + takes_ms).clip(0, takes_ms) / HOUR_MS
    present = np.diff(edges.clip(arrival_ms, departure_ms), axis=0) / step_ms + 0 * mw
    columns = {
        "early_mw": mw * np.diff(early_h, axis=0) * HOUR_MS / step_ms,
        "plug_mw": mw * present,
        "deferrable_mwh": mw * (early_h - late_h)[1:],
        "left_mwh": mw * (takes_ms / HOUR_MS - early_h[:-1]) * (present > 0),
        "departure_h": (departure_ms - edges[:-1]) / HOUR_MS * (present > 0),
    }

    def add(table: str, rows: Ints, among: np.ndarray) -> None:
        for column, values in columns.items():
            into = block[f"{table}.{column}"][steps]
            into[:, rows] = (np.maximum if column == "departure_h" else np.add)(into[:, rows], values[:, among])

    index = grid.load.index[loads]
    controllable = np.isin(index, grid.charger.index)
    if controllable.any():
        add("charger", grid.charger.rows(index[controllable]), controllable)
    if PLUGGED_SHARE in block.values:
        block[PLUGGED_SHARE][steps, loads] += present
        add(UNCONTROLLED, loads[~controllable], ~controllable)
    elif not controllable.all():
        at_once_mw = mw * (np.diff(early_ms, axis=0) / step_ms)
        block["load.p_mw"][steps, loads[~controllable]] += at_once_mw[:, ~controllable]
