"""The charts of a hosting study."""

from typing import Any

import numpy as np
import pandas as pd

from cosim.report.charts import Chart, Marks


def row_id(controller: int, placement: int) -> str:
    """The `id` of a placement's row in the page. `controller` is the controller's place in the summary."""
    return f"placement-{controller}-{placement}"


def hosting_charts(summary: dict[str, Any], rows: pd.DataFrame, unit: str, per_mw: float) -> list[Chart]:
    """The spread of the capacity over the placements, and the capacity against the shortfall, for each controller."""
    spread, trade, shortfall = [], [], summary["shortfall"]
    for number, (label, each) in enumerate(summary["controllers"].items()):
        own, curve = rows[rows.controller == label].sort_values("capacity_mw"), pd.DataFrame(each["curve"])
        capacities, style = per_mw * own.capacity_mw.to_numpy(), number
        spread.append(
            Marks("steps", np.append(0, capacities), 100 * np.arange(len(own), -1, -1) / len(own), style, label)
        )
        texts = [
            f"{label}, placement {row.placement}: {per_mw * row.capacity_mw:,.4g} {unit}. Above that, {row.binding}."
            for row in own.itertuples()
        ]
        links = [row_id(number, placement) for placement in own.placement]
        trade.append(Marks("dots", capacities, own.shortfall_percent, style, label, texts, links))
        trade.append(Marks("line", per_mw * curve.capacity_mw, curve.shortfall_percent, style))
    bound, rating = summary["max_shortfall_percent"], f"rating of all new devices, {unit}"
    low, high = per_mw * rows.capacity_mw.min(), per_mw * rows.capacity_mw.max()
    margin = 0.1 * (high - low) + 0.02 * high or 1
    span = max(min(low - margin, min(min(marks.x) for marks in trade) - margin / 2), 0), high + margin
    trade.append(Marks("limit", [high], [bound], label="bound"))
    top = 1.15 * bound or 1
    return [
        Chart("Placements that can host it", spread, rating, "%", x_span=span, y_span=(0, 104)),
        Chart(f"Capacity against {shortfall}", trade, rating, "%", x_span=span, y_span=(-0.04 * top, top)),
    ]
