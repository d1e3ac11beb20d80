"""Charts side by side as a Matplotlib figure, for papers and notebooks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cosim.report.charts import Chart, Marks
from cosim.report.style import GREY, PALETTE, RED

_COLOURS = (GREY, *PALETTE[:6], "black", "saddlebrown")
_MARKERS = "osD^vP*"
_LINE_STYLES = ("-", "--", ":", "-.")


def draw_charts(charts: Sequence[Chart]) -> Figure:
    """Draws charts side by side. They share their legend, and their `y_names` if they have any."""
    rows = len(charts[0].y_names)
    figure = Figure(figsize=(11.5, 1.2 + 0.36 * rows if rows else 3.6), layout="constrained")
    keys: dict[str, Any] = {}
    for ax, chart in zip(figure.subplots(1, len(charts), sharey=bool(rows), squeeze=False)[0], charts, strict=True):
        for marks in chart.marks:
            _draw_marks(ax, marks)
        ax.set(title=chart.title, xlabel=chart.x_label, ylabel=chart.y_label)
        ax.set(**{name: span for name, span in (("xlim", chart.x_span), ("ylim", chart.y_span)) if span})
        if rows:
            ax.set_yticks(range(rows), chart.y_names)
            ax.set_ylim(rows - 0.5, -0.5)
        if names := chart.x_names:
            crowded = len(names) * max(map(len, names)) > 60
            ax.set_xticks(range(len(names)), names, rotation=30 * crowded, ha="right" if crowded else "center")
            ax.grid(False, axis="x")
        keys = dict(zip(*reversed(ax.get_legend_handles_labels()), strict=True)) | keys
    if keys:
        figure.legend(keys.values(), keys, loc="outside right upper")
    return figure


def _draw_marks(ax: Axes, marks: Marks) -> None:
    style: dict[str, Any] = {"color": _COLOURS[marks.style % len(_COLOURS)], "label": marks.label or None}
    if marks.kind == "limit":
        ax.axhline(marks.y[0], color=RED, linestyle="--", linewidth=0.9, label=marks.label)
    elif marks.kind == "dots":
        ends = ((marks.x, marks.x_range), (marks.y, marks.y_range))
        x_error, y_error = (None if own is None else np.nan_to_num(np.abs(np.subtract(own, at))) for at, own in ends)
        style |= {"alpha": 0.5, "markersize": 3.5, "markeredgewidth": 0} if marks.links else {"markersize": 5}
        ax.errorbar(marks.x, marks.y, y_error, x_error, _MARKERS[marks.style % len(_MARKERS)], capsize=2, **style)
    else:
        drawn = "steps-post" if marks.kind == "steps" else "default"
        ax.plot(marks.x, marks.y, drawstyle=drawn, linestyle=_LINE_STYLES[marks.style % len(_LINE_STYLES)], **style)
