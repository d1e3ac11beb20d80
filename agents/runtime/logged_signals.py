"""The signals of a controller's own, which it logs through `Decision.estimates` under any name."""

import numpy as np

from agents.grid.areas import Area
from agents.grid.arrays import Floats, Ints
from agents.grid.tables import TABLES
from agents.interface.controller import ControllerError

MAX_NAME_CHARACTERS = 100
MAX_VALUES = 1_000_000
"""Of all signals in one decision."""


def checked_signals(signals: dict[str, np.ndarray]) -> dict[str, Floats]:
    """Each signal as floats of shape (values,). Raises ControllerError if one cannot be stored."""
    for name, values in signals.items():
        if not 0 < len(name) <= MAX_NAME_CHARACTERS or not name.isprintable():
            raise ControllerError(f"a signal's name must be 1 to {MAX_NAME_CHARACTERS} characters, not {name!r:.60}")
        if values.dtype.kind == "c":
            raise ControllerError(f"the signal {name} is complex; log its magnitude and its angle")
    if sum(values.size for values in signals.values()) > MAX_VALUES:
        raise ControllerError(f"its signals are past the limit of {MAX_VALUES:,} values in one decision")
    return {name: values.astype(float).ravel() for name, values in signals.items()}


def signal_index(name: str, values: Floats, area: Area) -> Ints:
    """The `index` of each value: that of the area's elements for a name such as `storage.aim`, and else 0, 1, 2…"""
    table, dot, _ = name.partition(".")
    of_elements = dot and (table in TABLES or table in area.own.custom) and len(area.own[table]) == len(values)
    return area.own[table].index if of_elements else np.arange(len(values))
