"""The switches and the breakers of lines and transformers, as commands operate them on any grid model.

A command latches: the element stays in that position until the next command, even if its sender is lost. While a
disturbance holds an element, it is where the disturbance puts it, and a command to the contrary is refused.
"""

from dataclasses import replace

import numpy as np

from agents.grid.arrays import Bools, Signals
from agents.grid.signals import LOCKS, OPERATED, SWITCHING
from cosim.core.events import RunEvent
from cosim.core.step import CommandBlock, Commands, Conditions, StepBlock
from cosim.grids.context import GridContext

_SWITCHING = frozenset(SWITCHING)
_LOCKED, _OPERATED = (dict(zip(SWITCHING, keys, strict=True)) for keys in (LOCKS, OPERATED))


class Switchgear:
    """The commanded positions of one run, which are 1 for closed or in service, and 0 for open.

    The conditions that it returns have `commanded.KEY` for each key of `SWITCHING` that has had a command: the
    positions without any disturbance. Their `forced.KEY` is then 1 for each element that a disturbance holds.
    They also have the signals of `LOCKS` for those keys, and for all if the controller observes them.
    """

    def __init__(self, grid_context: GridContext) -> None:
        grid = self._grid = grid_context.grid
        self._clock = grid_context.clock
        self._own = {key: getattr(grid[key.split(".")[0]], key.split(".")[1]).astype(float) for key in SWITCHING}
        self._commanded = {key: own for key, own in self._own.items() if _LOCKED[key] in grid_context.ports.present}
        self._refused = {key: np.zeros(len(own), bool) for key, own in self._own.items()}
        """Where the last command was refused. A sender may repeat it in every step, which makes no further event."""

    def before(self, conditions: Conditions) -> Conditions:
        """A step's conditions, with the positions that earlier commands have left."""
        return replace(conditions, values=self._positioned(conditions.values)) if self._commanded else conditions

    def before_block(self, conditions: StepBlock) -> StepBlock:
        """`before` for each step of a block."""
        return replace(conditions, values=self._positioned(conditions.values)) if self._commanded else conditions

    def operate(self, conditions: Conditions, commands: Commands) -> Conditions:
        """The conditions from `before`, with the positions and the events that this step's commands cause."""
        if _SWITCHING.isdisjoint(commands.setpoints):
            return conditions
        events = self._take(conditions.step, conditions.values, commands.setpoints)
        values = _with_operations(conditions.values, self._positioned(conditions.values))
        return Conditions(conditions.step, values, conditions.events + events)

    def operate_block(self, conditions: StepBlock, commands: CommandBlock) -> tuple[StepBlock, StepBlock]:
        """For a block from `before_block`: the conditions of each step before its commands, and after them."""
        given = {key: commands.setpoints[key] for key in SWITCHING if key in commands.setpoints}
        if not given:
            return conditions, conditions
        # Row k has the commanded positions before step k of the block.
        timeline = {key: np.tile(self._commanded.get(key, self._own[key]), (conditions.count + 1, 1)) for key in given}
        events = dict(conditions.events)
        for row in np.flatnonzero(~np.isnan(np.hstack(list(given.values()))).all(axis=1)).tolist():
            step = conditions.first + row
            if caused := self._take(step, conditions.row(step), {key: rows[row] for key, rows in given.items()}):
                events[step] = events.get(step, []) + caused
            for key in given:
                timeline[key][row + 1 :] = self._commanded[key]
        before, after = (
            self._positioned(conditions.values, {key: rows[part] for key, rows in timeline.items()})
            for part in (slice(-1), slice(1, None))
        )
        return replace(conditions, values=before), replace(
            conditions, values=_with_operations(before, after), events=events
        )

    def _forced(self, values: Signals, key: str) -> Bools:
        """Where a disturbance holds the element. A user's own kind may only have changed the signal itself."""
        forced = values.get(f"forced.{key}", 0.0) > 0
        return np.asarray(forced if f"commanded.{key}" in values else forced | (values[key] != self._own[key]))

    def _positioned(self, values: Signals, commanded: Signals | None = None) -> Signals:
        positioned = dict(values)
        for key, positions in (commanded or self._commanded).items():
            forced = self._forced(values, key)
            positioned[key], positioned[f"forced.{key}"] = np.where(forced, values[key], positions), forced * 1.0
            positioned[f"commanded.{key}"] = np.broadcast_to(positions, forced.shape)
            positioned[_LOCKED[key]] = forced * (1.0 - values.get(f"hidden.{key}", 0.0))
        return positioned

    def _take(self, step: int, values: Signals, setpoints: Signals) -> list[RunEvent]:
        """Latches one step's commands. Returns an event for each element that moves, and for each new refusal."""
        events, time_ms = [], self._clock.start_ms + step * self._clock.step_ms
        for key in filter(setpoints.__contains__, SWITCHING):
            wanted, last, forced = setpoints[key], self._commanded.get(key, self._own[key]), self._forced(values, key)
            given, valid = ~np.isnan(wanted), (wanted == 0) | (wanted == 1)
            taken = valid & ~(forced & (wanted != values[key]))
            self._commanded[key] = np.where(taken, wanted, last)
            moved, refused = taken & ~forced & (wanted != last), given & ~taken & ~self._refused[key]
            self._refused[key] = np.where(given, ~taken, self._refused[key] & forced)
            table = key.partition(".")[0]
            for row in np.flatnonzero(moved | refused):
                if moved[row]:
                    kind, detail = "closed" if wanted[row] else "opened", "on command"
                elif valid[row]:
                    kind, detail = "refused", f"a disturbance holds it {'open' if wanted[row] else 'closed'}"
                else:
                    kind, detail = "refused", f"its command is {wanted[row]:g}, but must be 1 to close or 0 to open"
                events.append(RunEvent(time_ms, "grid", kind, table, int(self._grid[table].index[row]), detail))
        return events


def _with_operations(before: Signals, after: Signals) -> Signals:
    """The conditions after a step's commands, with the signals of `OPERATED`."""
    return {**after, **{_OPERATED[key]: np.abs(after[key] - before[key]) for key in SWITCHING}}
