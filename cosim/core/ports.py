"""Which quantities a grid model has."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Ports:
    """A model's quantities, as `table.column`."""

    recorded: Mapping[str, tuple[str, ...]]
    """Each table's columns."""
    present: tuple[str, ...]
    """What controllers see of this step's environment."""
    carried: tuple[str, ...]
    """The devices' states that they see."""
    previous: tuple[str, ...]
    """What they see of the step before."""
    setpoints: tuple[str, ...]
    readable: tuple[str, ...]
    """What a device can be sent."""
    givable: tuple[str, ...]
    """What a device's measurement, or another simulator's value, can take the place of."""
