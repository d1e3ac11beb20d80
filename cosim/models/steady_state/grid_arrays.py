"""A scenario's steady-state grid as plain data."""

from dataclasses import dataclass

from agents.grid.arrays import Ints
from agents.grid.tables import Grid
from cosim.grids.columns import PlainTable
from cosim.grids.three_phase.feeder import Shape


@dataclass(frozen=True)
class GridArrays:
    """What is cached of an opened grid. The fields that `GridModel` has too are explained there."""

    plain_net: dict[str, PlainTable]
    grid: Grid
    has_shapes: bool
    notes: tuple[str, ...]
    zero_scaled: dict[str, Ints]
    chargers: list[Ints]
    """The indices of the chargers of each entry of `add` that has `cars`."""
    unusable_costs: tuple[str, ...]
    """A message for each kind of cost term in the network that a run cannot count."""
    f_hz: float
    load_shapes: tuple[Shape, ...] = ()
