"""The set-point hold: a device keeps its last set-point for two control periods, and then follows its local rule."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Self

import numpy as np

from agents.grid.arrays import Array, Bools, Floats, Signals
from agents.grid.portable import where
from agents.grid.signals import DROOP, DROOP_SETPOINT, SETPOINTS
from agents.grid.tables import Grid

VALID_PERIODS = 2
"""For how many control periods a set-point stays in force."""


def renewed(last: Array, until: Array, given: Array, arriving: Array, expiry: int) -> tuple[Array, Array]:
    """The last set-point and the step in which it expires, after a step in which one was `given` or not."""
    return where(given, arriving, last), where(given, expiry, until)


def in_force(last: Array, until: Array, default: Array, step: int) -> Array:
    """The set-point that holds in this step."""
    return where(until > step, last, default)


def own_setpoints(grid: Grid) -> dict[str, Floats]:
    """The grid's own set-points of inverters and batteries. They are NaN where its file has one follow a curve."""
    p_mw, q_mvar = np.full(len(grid.sgen), np.inf), grid.sgen.q_mvar
    if grid.phases is not None:
        modes = grid.phases.inverters
        p_mw, q_mvar = np.where(modes.volt_watt, np.nan, p_mw), np.where(modes.volt_var, np.nan, q_mvar)
    return {"sgen.p_mw": p_mw, "sgen.q_mvar": q_mvar, "storage.p_mw": grid.storage.p_mw}


class SetpointHold:
    """The set-points in force, by key and element. NaN means that the element follows its local rule.

    Its arrays have a *slot* for each element of each key, in the order of the keys.
    """

    def __init__(
        self, controllable: Mapping[str, Bools], period_steps: int, fixed: Mapping[str, Floats | float] | None = None
    ) -> None:
        """An element that is not `controllable` ignores set-points. It keeps its value in `fixed`, else NaN."""
        self.valid_steps = VALID_PERIODS * period_steps
        self.in_force: Signals = {
            key: np.where(rows, np.nan, (fixed or {}).get(key, np.nan)) for key, rows in controllable.items()
        }
        """What `update` last returned. Its arrays are never changed afterwards."""
        self.controllable = np.concatenate(list(controllable.values()))
        self.default = np.concatenate(list(self.in_force.values()))
        self.last, self.until = self.default.copy(), np.zeros(len(self.default), np.int64)
        ends = accumulate(len(rows) for rows in controllable.values())
        self._parts = {
            key: slice(end - len(controllable[key]), end) for key, end in zip(controllable, ends, strict=True)
        }
        slots = np.arange(len(self.default))
        self.leader = np.concatenate([slots[self._parts[DROOP_SETPOINT if k in DROOP else k]] for k in self._parts])
        """The slot with which each slot is replaced and expires. So no droop outlives its reactive power."""
        self._used = 0

    @classmethod
    def of_grid(cls, grid: Grid, period_steps: int) -> Self:
        """The hold of all built-in devices of a steady-state grid."""
        tables = {key: grid[key.partition(".")[0]] for key in (*SETPOINTS, *DROOP)}
        rows = {key: getattr(table, "controllable", np.ones(len(table), bool)) for key, table in tables.items()}
        return cls(rows, period_steps, own_setpoints(grid))

    def release(self, released: Mapping[str, Bools]) -> None:
        """Let the set-points of the marked elements expire at the next `update`."""
        for key, rows in released.items():
            if key in self._parts:
                self.until[np.isin(self.leader, self._parts[key].start + np.flatnonzero(rows))] = 0

    def arriving(self, setpoints: Signals, steps: tuple[int, ...] = ()) -> Floats:
        """The set-points as (*steps, slots), with NaN for none. It ends after the last key that was ever given."""
        given = []
        for key, values in setpoints.items():
            if part := self._parts.get(key):
                given.append((part, values))
                self._used = max(self._used, part.stop)
        slots = np.empty((*steps, self._used))
        slots.fill(np.nan)
        for part, values in given:
            slots[..., part] = values
        return slots

    def update(self, step: int, setpoints: Signals) -> Signals:
        """Take the set-points that arrive in this step, where NaN is none. Returns all that are then in force."""
        if used := len(arriving := self.arriving(setpoints)):
            given = self.controllable[:used] & ~np.isnan(arriving[self.leader[:used]])
            after = renewed(self.last[:used], self.until[:used], given, arriving, step + self.valid_steps)
            self.last[:used], self.until[:used] = after
            held = in_force(self.last, self.until, self.default, step)
            self.in_force = {key: held[part] for key, part in self._parts.items()}
        return self.in_force
