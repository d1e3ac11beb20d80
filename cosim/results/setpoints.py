"""The table `setpoint`: the set-points that reached the devices, with a row for each step and element."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from cosim.core.step import Commands
from cosim.grids.context import GridContext
from cosim.results.folder import RunFolder
from cosim.results.recorder import TIME

TABLE = "setpoint"
_SCHEMA = pa.schema({"time": TIME, "point": pa.string(), "index": pa.int64(), "value": pa.float64()})
Row = tuple[int, dict[str, bytes], dict[str, bytes]]
"""A step, its set-points as floats, and which of them were withdrawn as booleans."""


def row_of(step: int, commands: Commands) -> Row:
    """One step's commands in the form in which the journal stores them."""
    given = {key: np.asarray(values, float).tobytes() for key, values in commands.setpoints.items()}
    return step, given, {key: flags.tobytes() for key, flags in commands.released.items()}


def setpoint_table(grid_context: GridContext, given: Sequence[Row]) -> pa.Table:
    """The table `setpoint` of these steps. A set-point that was withdrawn has the value NaN."""
    clock, parts = grid_context.clock, [_SCHEMA.empty_table()]
    for key in sorted({key for _, setpoints, _ in given for key in setpoints}):
        entries = [(step, setpoints[key], released.get(key)) for step, setpoints, released in given if key in setpoints]
        values = np.frombuffer(b"".join(content for _, content, _ in entries)).reshape(len(entries), -1)
        selected = ~np.isnan(values)
        for row, (_, _, released) in zip(selected, entries, strict=True):
            if released:
                row |= np.frombuffer(released, bool)
        steps, rows = np.nonzero(selected)
        time_ns = (clock.start_ms + np.array([step for step, _, _ in entries]) * clock.step_ms) * 1_000_000
        index = grid_context.grid[key.split(".")[0]].index
        parts.append(
            pa.table([time_ns[steps], pa.repeat(key, len(rows)), index[rows], values[selected]], schema=_SCHEMA)
        )
    return pa.concat_tables(parts).sort_by("time")


def recorded_commands(result: RunFolder, grid_context: GridContext) -> Iterator[Commands]:
    """The recorded commands of each step of a run. After the last, it yields empty commands without end."""
    clock, step = grid_context.clock, 0
    for part in result.parts(TABLE) if TABLE in result.tables else ():
        steps = (part["time"].to_numpy().astype("datetime64[ms]").astype(np.int64) - clock.start_ms) // clock.step_ms
        keys, index, values = (part[column].to_numpy() for column in ("point", "index", "value"))
        while len(steps) and step <= steps[-1]:
            commands, entries = Commands(), slice(*np.searchsorted(steps, [step, step + 1]))
            for key in set(keys[entries]):
                table, selected = grid_context.grid[key.split(".")[0]], keys[entries] == key
                rows = table.rows(index[entries][selected])
                commands.setpoints[key], commands.released[key] = (
                    np.full(len(table), np.nan),
                    np.zeros(len(table), bool),
                )
                commands.setpoints[key][rows], commands.released[key][rows] = (
                    values[entries][selected],
                    np.isnan(values[entries][selected]),
                )
            yield commands
            step += 1
    while True:
        yield Commands()
