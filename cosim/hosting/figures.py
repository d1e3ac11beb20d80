"""The figure of a hosting study."""

import itertools
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cosim.report.style import GREY, PALETTE, styled


def draw_hosting(summary: dict[str, Any], rows: pd.DataFrame, unit: str, per_mw: float) -> Figure:
    """The spread of the capacity over the placements, and the capacity against the shortfall, for each controller."""
    with styled():
        figure = Figure(figsize=(11, 3.8), layout="constrained")
        spread, trade = figure.subplots(1, 2)
        for (label, each), colour in zip(summary["controllers"].items(), itertools.cycle(PALETTE)):
            own = rows[rows.controller == label].sort_values("capacity_mw")
            capacities = per_mw * own.capacity_mw.to_numpy()
            holding = 100 * np.arange(len(own), -1, -1) / len(own)
            spread.step(np.append(0, capacities), holding, where="post", color=colour, linewidth=1.6, label=label)
            trade.plot(capacities, own.shortfall_percent, "o", color=colour, alpha=0.6, markersize=5, clip_on=False)
            curve = pd.DataFrame(each["curve"])
            trade.plot(per_mw * curve.capacity_mw, curve.shortfall_percent, color=colour)
        bound, rating = summary["max_shortfall_percent"], f"rating of all new devices, {unit}"
        trade.axhline(bound, color=GREY, linestyle="--", linewidth=0.9)
        trade.annotate("bound", (0.01, bound), xycoords=("axes fraction", "data"), va="bottom", color=GREY)
        spread.set(title="Spread over the placements", xlabel=rating, ylabel="placements that can host it, %")
        low, high = per_mw * rows.capacity_mw.min(), per_mw * rows.capacity_mw.max()
        margin = 0.1 * (high - low) + 0.02 * high or 1
        for axes in (spread, trade):
            axes.set_xlim(max(min(low - margin, trade.dataLim.x0 - margin / 2), 0), high + margin)
        spread.set_ylim(0, 104)
        spread.legend(loc="lower left")
        trade.set(title=f"Capacity against {summary['shortfall']}", xlabel=rating, ylabel=f"{summary['shortfall']}, %")
        trade.set_ylim(0, 1.15 * bound or 1)
    return figure
