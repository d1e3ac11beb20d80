"""The table `signal`: what controllers log through `Decision.estimates`, with a row for each value."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from cosim.core.clock import Clock
from cosim.core.step import Commands
from cosim.results.recorder import TIME

TABLE = "signal"
_SCHEMA = pa.schema(
    {"time": TIME, "agent": pa.int64(), "name": pa.string(), "index": pa.int64(), "value": pa.float64()}
)
Row = tuple[int, int, str, bytes, bytes]
"""A step, an agent, a signal's name, its indices as 64-bit integers, and its values as 64-bit floats."""


def rows_of(step: int, commands: Commands) -> list[Row]:
    """One step's logged signals in the form in which the journal stores them."""
    return [
        (step, agent, name, index.astype(np.int64).tobytes(), values.tobytes())
        for (agent, name), (index, values) in sorted(commands.logged.items())
    ]


def signal_table(clock: Clock, rows: Sequence[Row]) -> pa.Table:
    """The table `signal` of these rows."""
    if not rows:
        return _SCHEMA.empty_table()
    steps, agents, names, indices, values = zip(*rows, strict=True)
    source = np.repeat(np.arange(len(rows)), [len(each) // 8 for each in values])
    columns = [
        (clock.start_ms + np.array(steps)[source] * clock.step_ms) * 1_000_000,
        np.array(agents)[source],
        pa.array(names).take(source),
        np.frombuffer(b"".join(indices), np.int64),
        np.frombuffer(b"".join(values)),
    ]
    return pa.table(columns, schema=_SCHEMA)
