"""A circuit's load shapes, temperature shapes and curves, as arrays."""

from typing import NamedTuple

import numpy as np

from agents.grid.arrays import Floats
from cosim.grids.errors import GridFileError
from cosim.grids.opendss.circuit import CompiledCircuit, Element
from cosim.grids.three_phase.feeder import Shape

MAX_POINTS = 10_000_000
UNEVEN_STEP_MS = 60_000
"""The longest step at which a shape with uneven times is sampled."""


class Points(NamedTuple):
    """A repeating series. OpenDSS has `values[k]` at the end of the k-th interval."""

    interval_ms: int
    values: Floats

    def on(self, interval_ms: int, count: int) -> Floats:
        """Its values in `count` intervals, whose length divides its own."""
        return self.values[np.arange(count) * interval_ms // self.interval_ms % len(self.values)]


class Shapes:
    """Looks up shapes and curves, and collects which elements follow which shape."""

    def __init__(self, circuit: CompiledCircuit, first_kind: str) -> None:
        self._objects = {
            each.label: each for kind in ("loadshape", "tshape", "xycurve") for each in circuit.elements[kind]
        }
        self._kinds = {"yearly": ("yearly", "daily", "duty"), "daily": ("daily",), "duty": ("duty", "daily")}[
            first_kind
        ]
        self._uses: dict[tuple[str, int, bytes], list[int]] = {}
        self._points: dict[tuple[str, str], Points] = {}

    def of(self, element: Element, prefix: str = "") -> Element | None:
        """The element's load shape, or with the prefix `t` its temperature shape."""
        name = next(filter(None, (element[prefix + kind] for kind in self._kinds)), None)
        return self._objects[f"{prefix or 'load'}shape.{name.lower()}"] if name else None

    def points(self, shape: Element, column: str = "mult") -> Points:
        """One of a shape's columns, at even intervals."""
        if (key := (shape.label, column)) not in self._points:
            self._points[key] = _points(shape, np.array(shape[column] or (), float))
        return self._points[key]

    def curve(self, name: str) -> Floats:
        """An XYCurve as (2, points). A distant point is added at each end, because OpenDSS extrapolates linearly."""
        curve = self._objects[f"xycurve.{name.lower()}"]
        x, y = (np.array(curve[f"{axis}array"] or (), float) for axis in "xy")
        if len(x) < 2 or len(y) != len(x) or (np.diff(x) <= 0).any():
            raise GridFileError(f"{curve.label} needs two or more points, with rising x; correct it")
        span, slopes = 10 * (x[-1] - x[0]) + 1, np.diff(y) / np.diff(x)
        x, y = [x[0] - span, *x, x[-1] + span], [y[0] - span * slopes[0], *y, y[-1] + span * slopes[-1]]  # type: ignore[assignment]
        return np.array([x, y])

    def follow(self, key: str, index: int, own: float, points: Points) -> float:
        """Record that an element's signal follows `points`. Returns its base value: `own`, or their peak if it is 0."""
        own = own or float(points.values[np.abs(points.values).argmax()])
        if own:
            # The rounding lets elements of different sizes share a shape.
            factors = np.round(points.values / own, 12)
            self._uses.setdefault((key, points.interval_ms, factors.tobytes()), []).append(index)
        return own

    def collected(self) -> tuple[Shape, ...]:
        """The shapes that `follow` has recorded, each with its elements."""
        return tuple(
            Shape(key, np.array(index, np.int64), interval_ms / 1000, np.frombuffer(factors))
            for (key, interval_ms, factors), index in self._uses.items()
        )


def _points(shape: Element, values: Floats) -> Points:
    if not len(values) or not np.isfinite(values).all():
        raise GridFileError(f"{shape.label} has no values; give it NPts, and then that many numbers")
    if shape["interval"] > 0:
        return Points(max(round(shape["interval"] * 3.6e6), 1), values)
    times_ms = np.rint(np.array(shape["hour"] or (), float) * 3.6e6).astype(np.int64)
    if len(times_ms) != len(values) or times_ms[-1] <= 0 or (np.diff(times_ms) <= 0).any():
        raise GridFileError(f"{shape.label} has no interval; give it one, or a rising Hour for each value")
    step_ms = max(int(np.gcd.reduce([UNEVEN_STEP_MS, *times_ms])), 1000)
    if times_ms[-1] // step_ms > MAX_POINTS:
        raise GridFileError(f"{shape.label} has more than {MAX_POINTS:,} points at even times; shorten it")
    ends_ms = np.arange(1, max(times_ms[-1] // step_ms, 1) + 1) * step_ms
    if shape.values.get("interpolation", "").lower() == "edge":
        return Points(step_ms, values[(np.searchsorted(times_ms, ends_ms, "right") - 1).clip(min=0)])
    return Points(step_ms, np.interp(ends_ms, times_ms, values))
