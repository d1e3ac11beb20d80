"""The data that pass through one step: its conditions, the commands for the devices, and its outcome."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from agents.grid.arrays import Bools, Floats, Ints, Signals
from cosim.core.events import RunEvent


@dataclass(frozen=True)
class Conditions:
    """What the profiles and the disturbances give in one step, before any control.

    `values` has an array of shape (elements,) for each `table.column`, in the unit that the column's name gives.
    """

    step: int
    values: Signals
    events: list[RunEvent]


class Readings(NamedTuple):
    """What the controllers can see of a step before it is solved, and the events from checking it."""

    values: Signals
    """An array of shape (elements,) for each `table.column`, with NaN where there is no measurement."""
    events: Sequence[RunEvent] = ()


@dataclass(frozen=True)
class Commands:
    """What the controllers give in one step. Each array has the shape (elements,), under its `table.column`."""

    setpoints: dict[str, Floats] = field(default_factory=dict)
    """What reached the devices, for the whole grid, with NaN where nothing did."""
    events: list[RunEvent] = field(default_factory=list)
    estimates: dict[str, Floats] = field(default_factory=dict)
    """The controllers' estimates of quantities, with NaN where there is none."""
    released: dict[str, Bools] = field(default_factory=dict)
    """True for each element whose set-point is withdrawn in this step."""
    logged: dict[tuple[int, str], tuple[Ints, Floats]] = field(default_factory=dict)
    """The controllers' own signals, by the agent's number and the signal's name: the indices and the values."""


@dataclass(frozen=True)
class Outcome:
    """The solved grid in one step: an array of shape (elements,) for each `table.column`, and the step's events."""

    values: Signals
    events: list[RunEvent]
