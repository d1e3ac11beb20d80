"""The data that pass through a step, or a block of steps: the conditions, the devices' commands, and the outcome."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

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


@dataclass(frozen=True)
class StepBlock:
    """The conditions or the outcomes of `count` consecutive steps, from the step `first` on.

    `values` has an array of shape (count, elements) for each `table.column`. One that is the same in all steps may be
    a broadcast view. Nobody changes them.
    """

    first: int
    count: int
    values: Signals
    events: Mapping[int, list[RunEvent]]
    """By the number of the step, for the steps that have any."""

    def row(self, step: int) -> dict[str, Floats]:
        """The values of one step, each of the shape (elements,)."""
        row = step - self.first
        return {key: rows[row] for key, rows in self.values.items()}

    def conditions(self, step: int) -> Conditions:
        """One step of a block of conditions."""
        return Conditions(step, self.row(step), self.events.get(step, []))

    def outcome(self, step: int) -> Outcome:
        """One step of a block of outcomes."""
        return Outcome(self.row(step), self.events.get(step, []))


@dataclass(frozen=True)
class CommandBlock:
    """What reaches the devices in a block of steps. Controllers answer only in its first step."""

    setpoints: Signals
    """(steps, elements) for each `table.column`, with NaN where nothing arrives. It may be a broadcast view."""
    events: Mapping[int, list[RunEvent]]
    """By the number of the step, for the steps that have any."""
    estimates: dict[str, Floats] = field(default_factory=dict)
    logged: dict[tuple[int, str], tuple[Ints, Floats]] = field(default_factory=dict)
    """Both are those of the first step's `Commands`."""
    packets: Ints = field(default_factory=lambda: np.zeros((0, 0), np.int64))
    """(steps, columns of the table `network`): the counters since the start of the run, and the areas fallen back."""
