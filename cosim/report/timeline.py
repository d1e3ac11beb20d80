"""Panels over time as a Matplotlib figure, for papers and notebooks."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.dates as mdates
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from agents.grid.arrays import Floats
from cosim.core.clock import DAY_MS
from cosim.report.downsample import Envelope, bucket_edges
from cosim.report.findings import CUT_OFF, NO_SOLUTION, VIOLATION
from cosim.report.panels import Curve, Panel, curves_of, reduce
from cosim.report.run_data import RunData
from cosim.report.style import COLOURS, GREY, RED, time_axis

Lanes = Mapping[str, Sequence[Sequence[int]]]
_LINE_STYLES = ("-", "-.", ":")
"""Dashes are kept for limits."""
_SMALLER_UNITS = {"MW": "kW", "Mvar": "kvar", "kA": "A"}


def draw_timeline(run: RunData, panels: Sequence[Panel], lanes: Lanes | None = None) -> Figure:
    """The panels that have values, on one time axis. `lanes`, spans of steps by name, get a panel at the top."""
    edges = bucket_edges(run.recorded.first, run.steps, run.clock.step_ms)
    envelopes = reduce(run.recorded, edges, (), curves_of(panels))
    shown = [(panel, [c for c in panel.curves if _has_values(c, envelopes[panel.key(c)])]) for panel in panels]
    shown = [(panel, curves) for panel, curves in shown if curves] or shown[:1]
    heights = [*([] if lanes is None else [0.35 + 0.2 * max(len(lanes), 1)]), *[1.6] * len(shown)]
    figure = Figure(figsize=(11.5, height := sum(heights) + 0.42 * len(heights) + 0.5))
    margins = {"left": 0.115, "right": 0.97, "top": 1 - 0.3 / height, "bottom": 0.6 / height, "hspace": 0.33}
    axes = figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights, gridspec_kw=margins)[:, 0]
    times = _times(run, edges)
    if lanes is not None:
        _draw_lanes(axes[0], run, lanes)
    for number, (ax, (panel, curves)) in enumerate(zip(axes[-len(shown) :], shown, strict=True)):
        _draw_panel(ax, times, panel, [(curve, envelopes[panel.key(curve)]) for curve in curves])
        for name, colour in ((NO_SOLUTION, RED), (CUT_OFF, GREY)):
            if lanes and name in lanes:
                style: dict[str, Any] = {"color": colour, "alpha": 0.25, "label": None if number else name}
                ax.broken_barh(_bars(run, lanes[name]), (0, 1), transform=ax.get_xaxis_transform(), **style)
        if len(ax.get_legend_handles_labels()[0]) > 1:
            ax.legend(loc="lower right", bbox_to_anchor=(1, 0.98), ncols=8, borderaxespad=0, columnspacing=1.0)
    if run.is_dynamic:
        axes[-1].set(xlim=times[[0, -1]], xlabel="seconds from the start")
    else:
        time_axis(axes[-1], times[[0, -1]], run.clock.zone)
    return figure


def _has_values(curve: Curve, envelope: Envelope) -> bool:
    return envelope.exists and not (curve.optional and np.nanmax(np.abs([envelope.low, envelope.high])) < 1e-9)


def _times(run: RunData, steps: Any) -> Floats:
    """Matplotlib's dates, or the seconds from the start of a dynamic run."""
    elapsed_ms = np.asarray(steps) * run.clock.step_ms
    if run.is_dynamic:
        return elapsed_ms / 1000
    return (run.clock.start_ms + elapsed_ms) / DAY_MS + mdates.date2num(np.datetime64(0, "ms"))


def _bars(run: RunData, spans: Sequence[Sequence[int]]) -> list[tuple[float, float]]:
    return [(start, end - start) for start, end in _times(run, spans)]


def _draw_lanes(ax: Axes, run: RunData, lanes: Lanes) -> None:
    for row, (name, spans) in enumerate(lanes.items()):
        colour = RED if name in (VIOLATION, NO_SOLUTION, CUT_OFF) else COLOURS["blue"]
        ax.broken_barh(_bars(run, spans), (row - 0.32, 0.64), color=colour, linewidth=0.4)
    ax.set(title="Events" if lanes else "No events", ylim=(max(len(lanes), 1) - 0.5, -0.5))
    ax.set_yticks(range(len(lanes)), list(lanes))
    ax.grid(False, axis="y")


def _draw_panel(ax: Axes, times: Floats, panel: Panel, curves: Sequence[tuple[Curve, Envelope]]) -> None:
    reach = max((np.nanmax(np.abs([each.low, each.high])) for _, each in curves), default=0)
    unit, scale = (_SMALLER_UNITS[panel.unit], 1000) if panel.unit in _SMALLER_UNITS and reach < 2 else (panel.unit, 1)
    for number, (curve, envelope) in enumerate(curves):
        style: dict[str, Any] = {"color": COLOURS[curve.colour], "linestyle": _LINE_STYLES[number % len(_LINE_STYLES)]}
        low, high = scale * envelope.low[:, 0], scale * envelope.high[:, 0]
        mean = None if envelope.mean is None else scale * envelope.mean[:, 0]
        if curve.show == "sum" and mean is not None:
            ax.plot(times, np.append(0, np.nancumsum(mean * np.diff(envelope.edges))), label=curve.label, **style)
            continue
        if curve.show != "high" and (low < high).any():
            band = np.repeat(times, 2)[1:-1], np.repeat(low, 2), np.repeat(high, 2)
            ax.fill_between(*band, color=style["color"], alpha=0.18, linewidth=0)
        lines = [mean] if mean is not None else [high] if curve.show == "high" else [high, low]
        for line, label in zip(lines, (curve.label, None), strict=False):
            ax.plot(times, np.append(line, line[-1]), drawstyle="steps-post", label=label, **style)
    # A limit far from every curve would flatten them all.
    near = [limit for limit in panel.limits if abs(limit) <= (1000 if unit.startswith("%") else 2.5 * reach)]
    for number, limit in enumerate(near):
        ax.axhline(limit * scale, color=RED, linestyle="--", linewidth=0.9, label=None if number else "limit")
    bottom, top = ax.get_ylim()
    bottom = min(bottom, 0) if panel.from_zero else bottom
    margin = max(panel.least_span - (top - bottom), 0)
    ylim = (bottom, top + margin) if panel.from_zero else (bottom - margin / 2, top + margin / 2)
    ax.set(title=panel.title[:60], ylabel=unit, ylim=ylim)
