"""A run's grid for the page: its elements with their names, connections and limits, and where to draw them."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from agents.grid.arrays import Floats, Ints
from cosim.grids.columns import numbers, texts
from cosim.grids.names import NAMED_AS, element_names, stored_table

BUS_COLUMNS = {
    "line": ("from_bus", "to_bus"),
    "impedance": ("from_bus", "to_bus"),
    "dcline": ("from_bus", "to_bus"),
    "trafo": ("hv_bus", "lv_bus"),
    "trafo3w": ("hv_bus", "mv_bus", "lv_bus"),
}
"""The columns with the buses of each table of branches. Every other element has one `bus`."""
_SWITCHED = {"b": "bus", "l": "line", "t": "trafo", "t3": "trafo3w"}
_SOURCE_LIMITS = ("min_p_mw", "max_p_mw", "min_q_mvar", "max_q_mvar")
_FACTS = {
    "bus": ("vn_kv",),
    "line": ("length_km", "max_i_ka"),
    "trafo": ("sn_mva", "vn_hv_kv", "vn_lv_kv", "tap_min", "tap_max"),
    "sgen": ("sn_mva",),
    "storage": ("max_e_mwh",),
    "gen": ("sn_mva", *_SOURCE_LIMITS),
    "ext_grid": _SOURCE_LIMITS,
    "heat_pump": ("sn_mva", "min_temperature_c", "max_temperature_c"),
}
_LONGEST_NAME, _SMALL_GRID = 80, 200


def elements(document: Mapping[str, Any], layout: Mapping[str, Any], recorded: Mapping[str, Ints]) -> dict[str, Any]:
    """By table, lists with a value for each element: `index`, `name`, `buses` as rows, and some ratings and limits.

    `document` is the run's `grid.json`, and `recorded` has the indices of each recorded table of elements.
    """
    bus_rows, found = pd.Index(layout["index"]), {}
    for table in dict.fromkeys(["bus", *BUS_COLUMNS, "switch", *recorded]):
        frame = stored_table(document, NAMED_AS.get(table, table))
        index: Any = recorded.get(table, [])
        if not len(index) and table not in NAMED_AS:
            index = bus_rows if table == "bus" else frame.index
        if not len(index):
            continue
        names = element_names({NAMED_AS.get(table, table): frame}, table)
        frame = frame.reindex(index)
        ends = [frame.index] if table == "bus" else [numbers(frame, name) for name in BUS_COLUMNS.get(table, ["bus"])]
        found[table] = {
            "index": frame.index.tolist(),
            "name": [names.get(each, "")[:_LONGEST_NAME] for each in frame.index],
            "buses": np.column_stack([bus_rows.get_indexer(each) for each in ends]),
            "in_service": numbers(frame, "closed" if table == "switch" else "in_service", 1).astype(int),
            **{column: numbers(frame, column) for column in _FACTS.get(table, ()) if column in frame},
        }
        if table in layout.get("own_kinds", ()):  # The network has only the loads that carry these devices.
            found[table]["buses"] = [[row] for row in layout["own_kinds"][table]]
        if table == "switch":
            found[table]["at"] = [_SWITCHED.get(kind) for kind in texts(frame, "et")]
            found[table]["element"] = numbers(frame, "element", -1).astype(int)
        if table == "gen":
            found[table]["slack"] = numbers(frame, "slack", 0).astype(int)
        if table in layout["max_loading_percent"]:
            found[table]["max_loading_percent"] = layout["max_loading_percent"][table]
    low, high = np.array(layout["band_pu"]).T
    found["bus"] |= {"min_vm_pu": low.copy(), "max_vm_pu": high.copy(), "area": layout["area"]}
    return found


def arrangements(document: Mapping[str, Any], layout: Mapping[str, Any]) -> dict[str, Floats]:
    """The buses' drawing coordinates as (buses, 2): `Map`, on the grid's own coordinates if it has any, and `Tree`."""
    tree, edges = np.array(layout["xy"], float), np.array(layout["edges"], int).reshape(-1, 2)
    xy = np.array([_point(text) for text in texts(stored_table(document, "bus").reindex(layout["index"]), "geo")])
    known = np.isfinite(xy).all(axis=1)
    if known.mean() < 0.5 or not np.ptp(xy[known], axis=0).any():
        return {"Tree": tree}
    has_tree = not np.array_equal(tree, xy)  # The layout of a meshed grid holds its own coordinates.
    xy = _spread(_projected(_with_missing_filled(xy, edges)), edges)
    xy = _pushed_apart(xy) if len(xy) <= _SMALL_GRID else xy
    places = {"Map": (1e4 * (xy - xy.min(axis=0)) / np.ptp(xy, axis=0).max()).round(2)}
    return places | ({"Tree": tree} if has_tree else {})


def _point(geojson: str) -> list[float]:
    try:
        east, north = json.loads(geojson)["coordinates"][:2]
        return [float(east), float(north)]
    except (KeyError, TypeError, ValueError):
        return [np.nan, np.nan]


def _with_missing_filled(xy: Floats, edges: Ints) -> Floats:
    """A bus without coordinates gets those of a neighbour."""
    xy, (source, target) = xy.copy(), np.concatenate([edges, edges[:, ::-1]]).T
    while True:
        known = np.isfinite(xy).all(axis=1)
        if not (reached := known[source] & ~known[target]).any():
            return np.where(known[:, None], xy, xy[known].min(axis=0))
        xy[target[reached]] = xy[source[reached]]


def _projected(xy: Floats) -> Floats:
    """Scales longitudes by the cosine of the latitude, so that a map keeps its proportions.

    Coordinates count as degrees if they are in the range of degrees, and close together.
    """
    in_degrees = (np.abs(xy) <= (180, 90)).all() and np.ptp(xy, axis=0).max() < 3
    return xy * (np.cos(np.radians(xy[:, 1].mean())), 1) if in_degrees else xy


def _spread(xy: Floats, edges: Ints) -> Floats:
    """Moves buses that share a point, as those of a substation do, onto a spiral around it."""
    lengths = np.hypot(*(xy[edges[:, 0]] - xy[edges[:, 1]]).T)
    apart = 0.5 * np.median(lengths[lengths > 0]) if lengths.any() else 0.02 * np.ptp(xy, axis=0).max()
    number = pd.DataFrame(xy).groupby([0, 1]).cumcount().to_numpy()
    angle = 2.4 * number  # The golden angle, in radians.
    return xy + (apart * np.sqrt(number) * np.array([np.cos(angle), np.sin(angle)])).T


def _pushed_apart(xy: Floats) -> Floats:
    """Moves buses that would cover each other when the whole grid is shown, as the two sides of a transformer do."""
    least = 0.22 * np.ptp(xy, axis=0).max() / np.sqrt(len(xy))
    for _ in range(30):
        apart = xy[:, None] - xy
        distance = np.hypot(*apart.T)[..., None].clip(min=1e-9 * least)
        xy = xy + 0.3 * (apart / distance * (least - distance).clip(min=0)).sum(axis=1)
    return xy
