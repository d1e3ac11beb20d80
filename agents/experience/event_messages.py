"""The text of the events that the `experience` agents record."""

from collections.abc import Iterator

import numpy as np

from agents.experience.context import UNITS
from agents.experience.plant import ContextPlant
from agents.grid.arrays import Bools, Floats, Ints
from agents.grid.tables import Grid
from agents.interface.controller import Event

LISTED = 6
MIN_REPORTED_CHANGE = {("storage", "capacity"): 0.025, ("storage", "efficiency"): 0.012, ("line", "impedance"): 0.025}


def _named(table: str, index: Ints) -> str:
    more = f" and {len(index) - LISTED} more" if len(index) > LISTED else ""
    return f"{table} {', '.join(map(str, index[:LISTED]))}{more}"


def changes(grid: Grid, old: ContextPlant, new: ContextPlant) -> Iterator[Event]:
    """An event for each quantity in which two plant models differ. Its index is the element that changed most."""
    for (table, name), least in MIN_REPORTED_CHANGE.items():
        before, after, index = getattr(old, name), getattr(new, name), grid[table].index
        if (moved := (gap := np.abs(np.log(after / before))) > least).any():
            span = " to ".join(dict.fromkeys(f"{value:.2f}" for value in (after[moved].min(), after[moved].max())))
            detail = (
                f"the {name} of {_named(table, index[moved])} is {span}, and was taken as {before[moved].mean():.2f}"
            )
            yield Event("notice", table, int(index[gap.argmax()]), detail)
    for table, rows in (("line", slice(len(grid.line))), ("trafo", slice(len(grid.line), None))):
        changed: Bools = (old.switched != new.switched)[rows]
        for state, words in (
            (-1, "open, though reported closed"),
            (1, "closed, though reported open"),
            (0, "as reported"),
        ):
            if len(index := grid[table].index[changed & (new.switched[rows] == state)]):
                yield Event("notice", table, int(index[0]), f"{_named(table, index)}: {words}")
    if new.own_prices[0] > old.own_prices[0]:
        yield Event("notice", "price", None, "the prices are not those forecast; those of the day before are expected")


def described(context: Floats) -> str:
    """A context's coordinates as text."""
    return ", ".join(f"{name} {value:.2f}" for name, value in zip(UNITS, context, strict=True))
