"""The table `setpoint`: the set-points that reached the devices, with a row for each step and element."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from cosim.core.step import CommandBlock, Commands
from cosim.grids.context import GridContext
from cosim.results.folder import RunFolder
from cosim.results.recorder import TIME

TABLE = "setpoint"
_SCHEMA = pa.schema({"time": TIME, "point": pa.string(), "index": pa.int64(), "value": pa.float64()})
Row = tuple[int, dict[str, bytes], dict[str, bytes]]
"""A step, the set-points of one or more steps from it on as floats, and which were withdrawn as booleans."""


def row_of(step: int, commands: Commands) -> Row:
    """One step's commands in the form in which the journal stores them."""
    given = {key: np.asarray(values, float).tobytes() for key, values in commands.setpoints.items()}
    return step, given, {key: flags.tobytes() for key, flags in commands.released.items()}


def rows_of(first: int, commands: CommandBlock) -> list[Row]:
    """The same for a block of steps from `first` on. It has no row if no set-point arrived."""
    given = {}
    for key, values in commands.setpoints.items():
        if not np.isnan(values if values.strides[0] else values[0]).all():
            given[key] = np.asarray(values, float).tobytes()
    return [(first, given, {})] if given else []


def setpoint_table(grid_context: GridContext, given: Sequence[Row]) -> pa.Table:
    """The table `setpoint` of these steps. A set-point that was withdrawn has the value NaN."""
    clock, parts = grid_context.clock, [_SCHEMA.empty_table()]
    for key in sorted({key for _, setpoints, _ in given for key, content in setpoints.items() if content}):
        index = grid_context.grid[key.split(".")[0]].index
        entries = [(step, setpoints[key], released.get(key)) for step, setpoints, released in given if key in setpoints]
        firsts, contents, withdrawn = zip(*entries, strict=True)
        values = np.frombuffer(b"".join(contents)).reshape(-1, len(index))
        counts = np.array([len(content) for content in contents]) // (8 * len(index))
        starts, selected = counts.cumsum() - counts, ~np.isnan(values)
        for start, flags in zip(starts.tolist(), withdrawn, strict=True):
            if flags:
                selected[start] |= np.frombuffer(flags, bool)
        steps = np.arange(len(values)) + np.repeat(np.array(firsts) - starts, counts)
        time_ns, (rows, elements) = (clock.start_ms + steps * clock.step_ms) * 1_000_000, np.nonzero(selected)
        parts.append(
            pa.table([time_ns[rows], pa.repeat(key, len(rows)), index[elements], values[selected]], schema=_SCHEMA)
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
