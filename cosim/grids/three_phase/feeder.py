"""What an OpenDSS feeder has beyond the tables of the pandapower network that stands for it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from agents.grid.arrays import Bools, Floats, Ints
from agents.grid.phases import PhaseNetwork
from agents.grid.tables import Grid
from cosim.grids.three_phase.assembly import Connection

FEEDER = "_feeder"
"""The key of the `Feeder` in its network. pandapower does not save a key that begins with an underscore."""


@dataclass(frozen=True)
class Shape:
    """A load shape. In its k-th interval, the signal `key` of the elements `index` is their own times `values[k]`.

    It begins at midnight, or at the new year if it is longer than a day, and repeats.
    """

    key: str
    index: Ints
    interval_s: float
    values: Floats


@dataclass(frozen=True)
class Feeder:
    """Each element's index is also its row. `network` is at the neutral taps, and lacks what concerns devices."""

    network: PhaseNetwork
    split_phase: Bools
    """For each bus, whether its phases a and b are the two legs of a centre-tapped winding."""
    connections: tuple[Connection, ...]
    inverters: tuple[dict[str, Any], ...]
    """For each row of `sgen`, its fields of `InverterModes`."""
    settings: dict[tuple[str, str], dict[int, Any]]
    """By table and column of `Grid`, and by row: the values for which a pandapower network has no place."""
    shapes: tuple[Shape, ...]
    notes: tuple[str, ...]

    def __deepcopy__(self, memo: dict[int, object]) -> "Feeder":
        """A feeder never changes, so the copies of a network share it."""
        return self


def feeder_of(net: Mapping[str, Any]) -> Feeder | None:
    """The network's `Feeder`. None unless the network was read from an OpenDSS script."""
    return net.get(FEEDER)


def with_feeder_settings(grid: Grid, net: Mapping[str, Any]) -> Grid:
    """The grid with its feeder's `settings`, if it has any."""
    feeder = feeder_of(net)
    for (name, column), values in feeder.settings.items() if feeder else ():
        rows = [values.get(row, default) for row, default in enumerate(getattr(grid[name], column))]
        if np.ndim(rows[0]):
            # Curves get the same number of points by repeating their last.
            points = max(curve.shape[1] for curve in rows)
            rows = [np.pad(curve, ((0, 0), (0, points - curve.shape[1])), "edge") for curve in rows]
        changed: Any = replace(grid[name], **{column: np.array(rows)})
        grid = replace(grid, **{name: changed})
    return grid
