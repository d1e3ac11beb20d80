"""Groups neighbouring loads, and neighbouring lines, so that the filter's size does not grow with the grid's."""

import numpy as np

from agents.grid.areas import spanning_tree
from agents.grid.arrays import Ints
from agents.grid.tables import Grid

MAX_ZONES = 64
"""The most zones of loads, and the most zones of lines. Up to this number, each element is a zone of its own."""


def load_and_line_zones(grid: Grid) -> tuple[Ints, Ints]:
    """The zone of each load, and of each line. Zones are numbered from 0, and have about equally many elements."""
    place = _depth_first_places(grid)
    far_end = np.maximum(place[grid.bus.rows(grid.line.bus)], place[grid.bus.rows(grid.line.to_bus)])
    return _zones(place[grid.bus.rows(grid.load.bus)]), _zones(far_end)


def _zones(places: Ints) -> Ints:
    rank = np.argsort(np.argsort(places, kind="stable"))
    return rank * min(len(places), MAX_ZONES) // max(len(places), 1)


def _depth_first_places(grid: Grid) -> Ints:
    """Each bus's place in a depth-first walk from the sources, in which every feeder's buses follow one another."""
    order, parent = spanning_tree(grid)
    size = [1] * len(order)
    for bus in reversed(order):
        if parent[bus] >= 0:
            size[parent[bus]] += size[bus]
    # The last entry stands for the parent of the roots.
    place, next_free = [0] * len(order), [0] * (len(order) + 1)
    for bus in order:
        place[bus] = next_free[parent[bus]]
        next_free[parent[bus]] += size[bus]
        next_free[bus] = place[bus] + 1
    return np.array(place)
