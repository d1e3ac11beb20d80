"""Describes a chart, which is any plot whose horizontal axis is not the run's time. `static/charts.js` draws it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Marks:
    """One set of marks. Those with the same `style`, a number, have the same colour, marker and dashes."""

    kind: Literal["dots", "line", "steps", "cells", "limit"]
    x: Any
    y: Any
    style: int = 0
    label: str = ""
    """The text in the legend."""
    texts: Sequence[str] = ()
    """For each mark, the text that is shown when the pointer is on it."""
    links: Sequence[str] = ()
    """For each mark, the `id` of the table row that a click leads to."""
    x_range: Any = None
    y_range: Any = None
    """Error bars as (2, marks): the low ends and the high ends."""
    weight: Any = None
    """For each mark from 0 to 1: a dot's area, or a cell's shade."""


@dataclass(frozen=True)
class Chart:
    """One plot. An axis with `names` has them at 0, 1, 2 and so on; the first of `y_names` is at the top."""

    title: str
    marks: Sequence[Marks]
    x_label: str = ""
    y_label: str = ""
    x_names: Sequence[str] = field(default_factory=list)
    y_names: Sequence[str] = field(default_factory=list)
    x_span: tuple[float, float] | None = None
    y_span: tuple[float, float] | None = None
