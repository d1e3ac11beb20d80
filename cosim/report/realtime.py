"""The plots of a real-time run: lateness, round trips, and each real device's readings beside its set-points."""

from collections import defaultdict

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from agents.grid.arrays import Floats
from cosim.report.downsample import Envelope, Reducer
from cosim.report.style import BLUE, GREY, ORANGE, PALETTE, RED
from cosim.simulation.result import Result

MAX_POINTS = 4
SLICES = 300


def draw_realtime(result: Result, reducer: Reducer) -> Figure:
    """The figure of a real-time run, against the wall clock."""
    step_ms, steps = result.summary["timing"]["wall_step_ms"], result.summary["steps"]
    edges_s = np.append(np.arange(0, steps, reducer.steps_per_bucket), steps) * step_ms / 1000
    trips, shown = _round_trips(result, edges_s[-1]), _incoming(result)
    count = 1 + bool(trips) + len(shown)
    figure = Figure(figsize=(11.5, 1.9 * count + 0.4), layout="constrained")
    axes = iter(every := figure.subplots(count, sharex=True, squeeze=False)[:, 0])

    ax = next(axes)
    for time, label, colour in (("work_ms", "work", BLUE), ("late_ms", "late start", ORANGE)):
        _stairs(ax, edges_s, reducer.over("pace", time).high.clip(min=1e-3), label, colour)
    ax.axhline(step_ms, color=RED, linestyle="--", linewidth=0.9, label="step")
    ax.set(title="Computing time and lateness of each step", ylabel="ms", yscale="log")
    if trips:
        ax = next(axes)
        middles_s = (np.arange(SLICES) + 0.5) * edges_s[-1] / SLICES
        for number, (name, envelope) in enumerate(trips.items()):
            ax.plot(middles_s, envelope.high, ".", markersize=3, color=PALETTE[number % len(PALETTE)], label=name)
        ax.set(title="Round trips of reads", ylabel="ms", yscale="log")
    envelopes = {column: reducer.new() for columns in shown.values() for column in columns.values()}
    for bucket, values in reducer.blocks("points", "value") if shown else ():
        kept = bucket < len(edges_s) - 1
        for column, envelope in envelopes.items():
            envelope.add(bucket[kept], values[kept, column : column + 1])
    for ax, (name, columns) in zip(axes, shown.items(), strict=True):
        for label, column in columns.items():
            _stairs(ax, edges_s, envelopes[column].mean, label, GREY if label.startswith("sent") else BLUE)
        ax.set(title=name)
    for ax in every:
        if ax.get_yscale() == "log":
            ax.yaxis.set_major_formatter("{x:g}")
            ax.yaxis.set_minor_formatter(NullFormatter())
        ax.legend(loc="lower right", bbox_to_anchor=(1, 0.98), ncols=6, borderaxespad=0)
    every[-1].set(xlim=edges_s[[0, -1]], xlabel="seconds on the wall clock")
    return figure


def _stairs(ax: Axes, edges_s: Floats, values: Floats, label: str, colour: str) -> None:
    ax.plot(edges_s, np.append(values, values[-1]), drawstyle="steps-post", label=label, color=colour)


def _round_trips(result: Result, total_s: float) -> dict[str, Envelope]:
    envelopes: dict[str, Envelope] = defaultdict(lambda: Envelope(SLICES))
    start_ns = result.summary["timing"]["wall_start_ns"]
    for part in result.parts("exchanges", ["wall_time", "device", "kind", "round_trip_ms"]):
        for name, rows in part.drop_null().to_pandas().query("kind == 'read'").groupby("device"):
            slices = ((rows.wall_time.astype("int64") - start_ns) / 1e9 / total_s * SLICES).to_numpy()
            during = (slices >= 0) & (slices < SLICES)
            envelopes[name].add(slices[during].astype(int), rows.round_trip_ms.to_numpy()[during, None])
    return envelopes


def _incoming(result: Result) -> dict[str, dict[str, int]]:
    """The first `MAX_POINTS` quantities read from devices, each with its rows of the table `points` by label."""
    head = next((part for part in result.parts("points") if part.num_rows), None)
    points = head.to_pandas().drop_duplicates("index") if head else None
    if points is None:
        return {}
    names = points.point[(points.role != "send") & points.point.str.contains(".", regex=False)].unique()
    words = {"send": "sent to", "command": "commanded by", "measure": "measured by"}
    return {
        name: {
            f"{words[row.role]} {row.device}": int(row["index"]) for _, row in points[points.point == name].iterrows()
        }
        for name in names[:MAX_POINTS]
    }
