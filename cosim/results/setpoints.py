"""The table `setpoint`: what reached the devices, a row for each element that was told something."""

from collections import deque
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from cosim.control import Commands
from cosim.results.folder import Result
from cosim.results.recorder import TIME
from cosim.world import World
from hil.journal import drained

TABLE = "setpoint"
_SCHEMA = pa.schema({"time": TIME, "point": pa.string(), "index": pa.int64(), "value": pa.float64()})


class Setpoints:
    def __init__(self, world: World) -> None:
        self._world = world
        self._given: deque[tuple[int, Commands]] = deque()

    def add(self, step: int, commands: Commands) -> None:
        if commands.setpoints:
            self._given.append((step, commands))

    def table(self) -> pa.Table:
        """The rows since it was last called. A set-point that was withdrawn has the value NaN."""
        clock, given, parts = self._world.clock, list(drained(self._given)), [_SCHEMA.empty_table()]
        for key in sorted({key for _, commands in given for key in commands.setpoints}):
            own = [(step, commands) for step, commands in given if key in commands.setpoints]
            values = np.array([commands.setpoints[key] for _, commands in own])
            told = ~np.isnan(values)
            for row, (_, commands) in zip(told, own, strict=True):
                if key in commands.released:
                    row |= commands.released[key]
            steps, rows = np.nonzero(told)
            time_ns = (clock.start_ms + np.array([step for step, _ in own]) * clock.step_ms) * 1_000_000
            index = self._world.grid[key.split(".")[0]].index
            parts.append(
                pa.table([time_ns[steps], pa.repeat(key, len(rows)), index[rows], values[told]], schema=_SCHEMA)
            )
        return pa.concat_tables(parts).sort_by("time")


def recorded_commands(result: Result, world: World) -> Iterator[Commands]:
    """One for each step, without end."""
    clock, step = world.clock, 0
    for part in result.parts(TABLE) if TABLE in result.tables else ():
        steps = (part["time"].to_numpy().astype("datetime64[ms]").astype(np.int64) - clock.start_ms) // clock.step_ms
        keys, index, values = (part[column].to_numpy() for column in ("point", "index", "value"))
        while len(steps) and step <= steps[-1]:
            commands, own = Commands(), slice(*np.searchsorted(steps, [step, step + 1]))
            for key in set(keys[own]):
                table, told = world.grid[key.split(".")[0]], keys[own] == key
                rows = table.rows(index[own][told])
                commands.setpoints[key], commands.released[key] = (
                    np.full(len(table), np.nan),
                    np.zeros(len(table), bool),
                )
                commands.setpoints[key][rows], commands.released[key][rows] = (
                    values[own][told],
                    np.isnan(values[own][told]),
                )
            yield commands
            step += 1
    while True:
        yield Commands()
