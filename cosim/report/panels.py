"""What a plot over time shows, as data. The page and the figures for papers both draw from this."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from agents.grid.arrays import Floats, Ints
from cosim.report.downsample import Envelope
from cosim.report.recorded import Recorded

COLOURS = ("blue", "orange", "green", "purple", "sky", "red", "brown")
"""The names of colours, as `style.py` and `static/page.css` define them. There are also grey and black."""


class Term(NamedTuple):
    """Values for a curve: `of` gets an array of (steps, elements) for each key, and returns one of (steps, any)."""

    keys: tuple[str, ...]
    """The quantities that `of` gets. All must belong to one table."""
    of: Callable[..., Floats] = np.asarray


def total(key: str) -> Term:
    """The sum over the elements."""
    return Term((key,), lambda values: values.sum(axis=1, keepdims=True))


def chosen(key: str, rows: Any) -> Term:
    """The elements at these rows, or under this mask."""
    return Term((key,), lambda values: values[:, rows])


@dataclass(frozen=True)
class Curve:
    """One entry in a panel's legend. Its values are those of all its terms."""

    label: str
    terms: Sequence[Term]
    colour: str = "blue"
    show: Literal["mean", "range", "high", "sum"] = "mean"
    """The mean within its range, the range alone, the highest value, or the sum over time."""
    compared: bool = True
    """Whether it is drawn when runs are overlaid."""
    reference: bool = False
    """Whether the other curves are meant to follow it. It is then drawn beside each when runs are overlaid."""
    optional: bool = False
    """Whether it is left out if it is 0 throughout."""
    agent: int | None = None


@dataclass(frozen=True)
class Panel:
    """One plot over time. A curve without values is left out, and so is a panel without curves."""

    title: str
    unit: str
    curves: Sequence[Curve]
    limits: Sequence[float] = ()
    from_zero: bool = False
    least_span: float = 0.0
    """The minimum span of the vertical axis. On a narrower one, rounding errors would look like changes."""

    def key(self, curve: Curve) -> str:
        return f"curve:{self.title}/{curve.label}"

    def described(self) -> dict[str, Any]:
        """The panel as plain data for the page."""
        curves = [{**vars(curve), "terms": None, "key": self.key(curve), "row": 0} for curve in self.curves]
        return {**vars(self), "curves": curves, "limits": [float(limit) for limit in self.limits if np.isfinite(limit)]}


@dataclass(frozen=True)
class View:
    """Panels that are shown together. `lanes`, spans of steps by name, take the place of the run's events."""

    title: str
    panels: Sequence[Panel]
    lanes: Mapping[str, list[list[int]]] = field(default_factory=dict)


def curves_of(panels: Iterable[Panel]) -> dict[str, Curve]:
    return {panel.key(curve): curve for panel in panels for curve in panel.curves}


def reduce(recorded: Recorded, edges: Ints, keys: Iterable[str], curves: Mapping[str, Curve]) -> dict[str, Envelope]:
    """The envelope of each element of `keys`, and of each curve. Every column is read once."""
    envelopes = {key: Envelope(edges, 1, curve.show in ("mean", "sum")) for key, curve in curves.items()}
    terms = [(envelopes[key], curve.show, term) for key, curve in curves.items() for term in curve.terms]
    wanted = dict.fromkeys(keys)
    read = [*wanted, *(key for _, _, term in terms for key in term.keys)]
    for first, block in recorded.blocks(read, int(edges[0]), int(edges[-1])):
        for key in wanted.keys() & block.keys():
            if key not in envelopes:
                envelopes[key] = Envelope(edges, recorded.width(key))
            envelopes[key].add(first, block[key])
        for envelope, show, term in terms:
            if all(key in block for key in term.keys):
                _add_together(envelope, first, term.of(*(block[key] for key in term.keys)), show)
    return envelopes


def _add_together(envelope: Envelope, first: int, values: Floats, show: str) -> None:
    if values.shape[1] == 1:
        envelope.add(first, values)
        return
    high = np.fmax.reduce(values, axis=1, keepdims=True, initial=np.nan)
    low = high if show == "high" else np.fmin.reduce(values, axis=1, keepdims=True, initial=np.nan)
    mean = None
    if show in ("mean", "sum"):
        known = (~np.isnan(values)).sum(axis=1, keepdims=True)
        mean = np.nansum(values, axis=1, keepdims=True) / np.where(known > 0, known, np.nan)
    envelope.add(first, low, high, mean)
