"""The coordinates at which buses are drawn, and the content of a run's `layout.json`."""

import json
from typing import Any

import numpy as np

from agents.grid.areas import connections, spanning_tree
from agents.grid.arrays import Floats, Ints
from agents.grid.tables import Grid, Machines
from cosim.grids.columns import PlainNet, texts


def coordinates(net: PlainNet) -> Floats | None:
    """The grid's own coordinates as (buses, 2). None if a bus has none, or if all are at one point."""
    try:
        xy = np.array([json.loads(point)["coordinates"][:2] for point in texts(net["bus"], "geo")], float)
    except (KeyError, TypeError, ValueError):
        return None
    return xy if np.isfinite(xy).all() and np.ptp(xy, axis=0).any() else None


def tree(grid: Grid) -> Floats:
    """Coordinates as (buses, 2) that draw the grid as a tree, with the source on the left."""
    order, parent = spanning_tree(grid)
    leaves = np.zeros(len(order) + 1)
    for bus in reversed(order):
        leaves[bus] = max(leaves[bus], 1)
        leaves[parent[bus]] += leaves[bus]
    free, xy = np.zeros(len(order) + 1), np.zeros((len(order) + 1, 2))
    for bus in order:
        free[bus] = free[parent[bus]]
        free[parent[bus]] += leaves[bus]
        xy[bus] = xy[parent[bus], 0] + 1, -(free[bus] + leaves[bus] / 2)
    return xy[:-1]


def layout(net: PlainNet, grid: Grid, owner: Ints, machines: Machines | None = None) -> dict[str, Any]:
    """The content of `layout.json`, for the report. `owner` is each bus's area. A radial grid is drawn as a tree."""
    edges = np.unique(np.sort(connections(grid)), axis=0)
    edges = edges[edges[:, 0] != edges[:, 1]]
    xy = coordinates(net) if len(edges) > 1.05 * len(grid.bus) else None
    return {
        "index": grid.bus.index.tolist(),
        "xy": (tree(grid) if xy is None else xy).tolist(),
        "area": owner.tolist(),
        "band_pu": np.column_stack([grid.bus.min_vm_pu, grid.bus.max_vm_pu]).tolist(),
        "max_loading_percent": {
            name: getattr(grid, name).max_loading_percent.tolist() for name in ("line", "trafo", "trafo3w")
        },
        "exchange_limits_mw": _exchange_limits_mw(grid),
        "edges": edges.tolist(),
        **{name: grid.bus.rows(grid[name].bus).tolist() for name in ("ext_grid", "sgen", "storage")},
        "own_kinds": {name: grid.bus.rows(table.bus).tolist() for name, table in grid.custom.items()},
        "max_e_mwh": grid.storage.max_e_mwh.tolist(),
        **(
            {"max_unbalance_percent": limit}
            if grid.phases and (limit := grid.phases.max_unbalance_percent) < np.inf
            else {}
        ),
        **({} if machines is None else _of_machines(grid, machines)),
    }


def _exchange_limits_mw(grid: Grid) -> list[float]:
    """Those of the least and the most power of all external grids together that are finite."""
    table = grid.ext_grid
    sums = np.array([table.min_p_mw, table.max_p_mw])[:, table.in_service].sum(axis=1)
    return sums[np.isfinite(sums) & table.in_service.any()].tolist()


def _of_machines(grid: Grid, machines: Machines) -> dict[str, Any]:
    return {"gen": grid.bus.rows(machines.bus).tolist(), "machines": machines.index.tolist(), "f_hz": machines.f_hz[0]}
