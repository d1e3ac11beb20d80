"""A dynamic run over time: the machines' frequencies, angles, voltages, powers and signals."""

import json
from collections.abc import Callable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from agents.grid.arrays import Floats
from cosim.models.dynamic.metrics import frequency_deviation_hz
from cosim.report.downsample import Reducer
from cosim.report.style import GREY, PALETTE, RED

MAX_MACHINES, MAX_MARKS = 7, 40
"""With more than MAX_MACHINES machines, only their mean and range are drawn. At most MAX_MARKS events are marked."""


def draw_dynamics(reducer: Reducer, machines: list[int], f_hz: float, events: pd.DataFrame) -> Figure:
    """The figure of a dynamic run. `machines` are the generators' indices, and `f_hz` the rated frequency."""
    panels: list[tuple[str, str, Callable[[Floats], Floats]]] = [
        (
            "Frequency minus the machines' mean, mHz",
            "speed_pu",
            lambda x: 1000 * frequency_deviation_hz(x, f_hz) + 0 * x,
        ),
        ("Frequency, Hz", "speed_pu", lambda x: x * f_hz),
        ("Rotor angle from the mean, degrees", "delta_degree", np.asarray),
        ("Terminal voltage, pu", "vm_pu", np.asarray),
        ("Active power, MW", "p_mw", np.asarray),
    ]
    for title, column in (("Signal to the exciter, pu", "exciter_pu"), ("Signal to the governor, pu", "governor_pu")):
        if np.nan_to_num(reducer.over("gen", column, np.abs).high).any():
            panels.append((title, column, np.asarray))
    figure = Figure(figsize=(11.5, 0.6 + 1.75 * len(panels)), layout="constrained")
    axes, ends_s = figure.subplots(len(panels), sharex=True), (reducer.edges_ms[1:] - reducer.edges_ms[0]) / 1000
    for ax, (title, column, shown) in zip(axes, panels, strict=True):
        groups = np.arange(len(machines)).reshape((-1, 1) if len(machines) <= MAX_MACHINES else (1, -1))
        envelopes = [reducer.new() for _ in groups]
        for bucket, values in reducer.blocks("gen", column):
            for rows, envelope in zip(groups, envelopes, strict=True):
                envelope.add(bucket, shown(values)[:, rows])
        for number, envelope in enumerate(envelopes):
            label = f"gen {machines[number]}" if len(groups) == len(machines) else f"all {len(machines)} machines"
            if reducer.steps_per_bucket > 1 or len(groups) < len(machines):
                ax.fill_between(ends_s, envelope.low, envelope.high, color=PALETTE[number], alpha=0.35, linewidth=0)
            ax.plot(ends_s, envelope.mean, color=PALETTE[number], label=label)
        ax.set_title(title)
        _mark(ax, events, reducer.edges_ms[0], ax is axes[0])
    axes[0].legend(loc="lower right", bbox_to_anchor=(1, 0.98), ncols=MAX_MACHINES, borderaxespad=0)
    axes[-1].set(xlim=(0, ends_s[-1]), xlabel="seconds from the start")
    return figure


def _mark(ax: Axes, events: pd.DataFrame, start_ms: int, named: bool) -> None:
    """Marks the times of disturbances and grid events on a panel, with their names if `named`."""
    marked = events[events.source.isin(["disturbance", "grid"])].drop_duplicates(["time", "kind"]).head(MAX_MARKS)
    at_s = (marked.time.to_numpy("datetime64[ms]").astype(np.int64) - start_ms) / 1000
    for number, (time_s, source, kind, detail) in enumerate(
        zip(at_s, marked.source, marked.kind, marked.detail, strict=True)
    ):
        colour = RED if source == "grid" or kind == "short_circuit" else GREY
        if kind == "short_circuit":
            ax.axvspan(time_s, time_s + json.loads(detail)["duration_s"], color=colour, alpha=0.15, linewidth=0)
        else:
            ax.axvline(time_s, color=colour, linewidth=0.7, linestyle=":")
        if named:
            place = time_s, 0.9 - 0.11 * (number % 4)
            ax.annotate(kind, place, (14, 0), ("data", "axes fraction"), "offset points", color=colour, fontsize=8)
