"""The variables of the quadratic programs: steps of the controls, in shares of their ratings."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from agents.grid.arrays import Floats, Ints
from agents.safety.cost import Cost

AT_RATING = 1e-3
"""An inverter or a battery within this share of its rating counts as being at it."""


@dataclass(frozen=True)
class Tangents:
    """Linear bounds in place of the ratings P² + Q² ≤ S², in shares of S: entries·step ≤ room."""

    device: Ints
    """For each tangent, its inverter or battery in `ControlVariables.circles`."""
    entries: tuple[Ints, Ints, Floats]
    """Rows, columns and values."""
    room: Floats


class Columns:
    """Maps the control variables to the columns (variables) of a quadratic program. Attributes have one entry a column.

    A control whose cost has a breakpoint at its reference has two columns, one for each side. Others have one.
    """

    def __init__(self, costs: Cost) -> None:
        self._controls = controls = costs.controls
        (low, high), reference = controls.bounds, controls.reference
        has_breakpoint = (costs.slopes > 0).sum(axis=0) > 0
        movable = (high > low) & (controls.size > 0)
        rising = np.flatnonzero(movable & ((high > reference) | ~has_breakpoint))
        falling = np.flatnonzero(movable & has_breakpoint & (low < reference))
        self.control: Ints = np.append(rising, falling)
        rises = np.arange(len(self.control)) < len(rising)
        self._has_breakpoint = has_breakpoint[self.control]
        self.unit: Floats = controls.size[self.control] * np.where(rises, 1, -1)
        """How far a step of 1 moves the control."""
        self.slope: Floats = costs.slopes[rises.astype(np.int64), self.control] * np.abs(self.unit)
        """What a step of 1 costs, in MW of lost energy."""

    def moved(self, x: Floats, step: Floats) -> Floats:
        """The controls after a step."""
        return self._controls.feasible(x + np.bincount(self.control, step * self.unit, len(x)))

    def bounds(self, x: Floats) -> tuple[Floats, Floats]:
        """The lowest and the highest step from the controls `x`."""
        reference = self._controls.reference
        ends = (np.array(self._controls.bounds) - reference)[:, self.control] / self.unit
        now = (x - reference)[self.control] / self.unit
        now, least = np.where(self._has_breakpoint, [now.clip(min=0), 0 * now], [now, ends.min(axis=0)])
        return (least - now).clip(max=0), (ends.max(axis=0) - now).clip(min=0)

    def tangents(self, x: Floats) -> Tangents:
        """The tangents to P² + Q² = S² nearest to `x`, for each device and sign of Q at which the rating can bind.

        A battery's are on the side of its present active power.
        """
        controls = self._controls
        (low, high), (p_at, q_at, rating) = controls.bounds, controls.circles
        p, q = x[p_at], x[q_at]
        charging = (p < 0) & (np.arange(len(p)) >= len(controls.area.grid.sgen))
        first_q = np.sqrt((rating**2 - np.where(charging, low[p_at], high[p_at]) ** 2).clip(min=0))
        most_q = np.array([high[q_at], -low[q_at]])
        side, device = np.nonzero((most_q > first_q) & (high > low)[q_at] & (rating > 0))
        sign, rating = 1 - 2 * side, rating[device]
        sine = sign * np.maximum(sign * q[device], first_q[device]) / rating
        cosine = np.sqrt((1 - sine**2).clip(min=0)) * np.where(charging[device], -1, 1)
        room = (1 - (cosine * p[device] + sine * q[device]) / rating).clip(min=0)

        columns = self._of_circles[..., device]
        _, part, rows = found = np.nonzero(columns >= 0)
        columns = columns[found]
        values = np.array([cosine, sine])[part, rows] * self.unit[columns] / rating[rows]
        return Tangents(device, (rows, columns, values), room)

    @cached_property
    def _of_circles(self) -> Ints:
        """(2, 2, devices): the rising and the falling column of each of `circles`' P and Q; -1 where it has none."""
        column_of = np.full((2, len(self._controls.planned)), -1)
        column_of[(self.unit < 0).astype(np.int64), self.control] = np.arange(len(self.control))
        return column_of[:, np.array(self._controls.circles[:2])]

    def rating_curvature(self, tangents: Tangents, multiplier: Floats) -> Floats:
        """Each column's curvature from the apparent-power limit, at which a device loses Q²/2S of active power.

        `multiplier` is the Lagrange multiplier of each rating in `ControlVariables.circles`, in MW.
        """
        controls, at = self._controls, tangents.device[tangents.room < AT_RATING]
        curvature = np.zeros(len(controls.planned))
        curvature[controls.circles[1][at]] = multiplier[at].clip(min=0)
        # A battery may be anywhere on its circle, also where that bends in the direction of P.
        curvature[controls.batteries] = curvature[controls.battery_reactive]
        return curvature[self.control]
