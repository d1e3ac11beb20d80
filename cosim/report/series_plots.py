"""Plots chosen columns of a run's tables, and the signals that its controller has logged, each in its own panel."""

from collections.abc import Iterator, Sequence
from itertools import product
from zoneinfo import ZoneInfo

import matplotlib.dates as mdates
import numpy as np
import pandas as pd
import pyarrow as pa
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from agents.config.suggestions import suggest
from agents.grid.arrays import Floats
from cosim.core.clock import DAY_MS
from cosim.core.errors import InputError
from cosim.report.downsample import Envelope, Reducer
from cosim.report.style import BLUE, PALETTE, time_axis
from cosim.results.folder import RunFolder
from cosim.results.signal_table import TABLE

MAX_PANELS = 16
"""Of logged signals, unless they are chosen by name."""
MAX_LINES = 6
"""A panel with more elements shows their range and their mean."""
_NOT_VALUES = ("time", "index", "agent")


def logged_names(result: RunFolder) -> list[str]:
    """The names of the signals that the run's controller has logged."""
    parts = result.parts(TABLE, ["name"]) if TABLE in result.tables else ()
    return sorted({name for part in parts for name in part["name"].unique().to_pylist()})


def draw_series(
    result: RunFolder, reducer: Reducer, names: Sequence[str], zone: ZoneInfo | None, period_steps: int
) -> Figure:
    """A panel for each name: a logged signal or a `table.column`. With no `zone`, time is in seconds from the start.

    A logged value is drawn for the `period_steps` until the next decision. Raises InputError for any other name.
    """
    logged = logged_names(result)
    if unknown := [name for name in names if name not in logged]:
        columns = list(_columns(result))
        for name in (name for name in unknown if name not in columns):
            raise InputError(f"{result.folder}: has no {name!r:.60} to plot; {suggest(name, [*logged, *columns])}")
    figure = Figure(figsize=(11.5, height := 2.02 * len(names) + 0.7))
    margins = {"left": 0.115, "right": 0.985, "top": 1 - 0.3 / height, "bottom": 0.6 / height, "hspace": 0.33}
    axes = figure.subplots(len(names), sharex=True, squeeze=False, gridspec_kw=margins)[:, 0]
    days = reducer.edges_ms / DAY_MS + mdates.date2num(np.datetime64(0, "ms"))
    edges = days if zone else (reducer.edges_ms - reducer.edges_ms[0]) / 1000
    for ax, name in zip(axes, names, strict=True):
        held = -(-period_steps // reducer.steps_per_bucket) if name in logged else 1
        together, each = _reduced(_rows(result, name, name in logged), reducer, held)
        _draw_panel(ax, edges, together, each)
        ax.set(title=name[:60])
    if zone:
        time_axis(axes[-1], days[[0, -1]], zone)
    else:
        axes[-1].set(xlim=edges[[0, -1]], xlabel="time, s")
    return figure


def _columns(result: RunFolder) -> Iterator[str]:
    """Each `table.column` that has numbers over time."""
    for table in result.tables:
        schema = next(result.parts(table)).schema
        if "time" in schema.names and not any(pa.types.is_string(field.type) for field in schema):
            yield from (f"{table}.{name}" for name in schema.names if name not in _NOT_VALUES)


def _rows(result: RunFolder, name: str, is_logged: bool) -> Iterator[pd.DataFrame]:
    """The rows of one panel, part by part, with `time`, `agent`, `index` and `value`."""
    table, _, column = (TABLE, "", "value") if is_logged else name.partition(".")
    for part in result.parts(table):
        frame = part.to_pandas()
        frame = frame[frame["name"] == name] if is_logged else frame
        yield frame.reindex(columns=_NOT_VALUES, fill_value=0).assign(value=frame[column].astype(float))


def _reduced(
    parts: Iterator[pd.DataFrame], reducer: Reducer, held: int
) -> tuple[Envelope, dict[tuple[int, int], Envelope]]:
    """The envelope of all values, and that of each agent and index. The latter stop at one more than are drawn.

    Each value counts in `held` buckets.
    """
    together, each = reducer.new(), dict[tuple[int, int], Envelope]()
    for frame in parts:
        times_ms = frame["time"].to_numpy("datetime64[ms]").astype(np.int64)
        buckets = np.searchsorted(reducer.edges_ms[1:-1], times_ms, "right")
        values = frame["value"].to_numpy()[:, None]
        values = np.where(np.abs(values) < 1e300, values, np.nan)
        chosen = [(together, np.arange(len(frame)))]
        for key, rows in frame.groupby(["agent", "index"]).indices.items():
            if len(each) <= MAX_LINES:
                chosen.append((each.setdefault(key, reducer.new()), rows))
        for (envelope, rows), later in product(chosen, range(min(held, len(together.sum)))):
            within = rows[buckets[rows] + later < len(together.sum)]
            envelope.add(buckets[within] + later, values[within])
    return together, each


def _draw_panel(ax: Axes, edges: Floats, together: Envelope, each: dict[tuple[int, int], Envelope]) -> None:
    agents, indices = ({key[place] for key in each} for place in (0, 1))
    lines = {"mean": together} if len(each) > MAX_LINES else {}
    for (agent, index), envelope in sorted(each.items()) if not lines else ():
        words = [f"agent {agent}" if len(agents) > 1 else "", f"index {index}" if len(indices) > 1 else ""]
        lines[", ".join(filter(None, words))] = envelope
    for (label, envelope), colour in zip(lines.items(), PALETTE, strict=False):
        ax.stairs(envelope.mean, edges, baseline=None, color=colour, linewidth=1.1, zorder=2, label=label or None)
        if (envelope.low < envelope.high).any():
            band = np.repeat(edges, 2)[1:-1], np.repeat(envelope.low, 2), np.repeat(envelope.high, 2)
            label = "lowest to highest" if envelope is together else "_"
            ax.fill_between(*band, color=BLUE if envelope is together else colour, alpha=0.25, linewidth=0, label=label)
    if len(each) > 1:
        ax.legend(loc="lower right", bbox_to_anchor=(1, 0.98), ncols=6, borderaxespad=0, columnspacing=1.2)
