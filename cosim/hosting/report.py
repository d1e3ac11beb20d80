"""A hosting folder's `report.html`, and its figure for a paper."""

from pathlib import Path

import pandas as pd

from cosim.hosting.charts import hosting_charts, row_id
from cosim.hosting.kinds import KINDS
from cosim.hosting.results import HostingResult
from cosim.report.chart_figure import draw_charts
from cosim.report.pages import render_page, write_page
from cosim.report.style import save_figure, styled

MAX_LISTED = 1000


def write_hosting_report(result: HostingResult) -> Path:
    """Writes `report.html` and `figures/` into the folder, and returns the page's path."""
    summary, rows, (unit, per_mw) = result.summary, result.table(), result.power_unit
    placements = {}
    for number, label in enumerate(summary["controllers"]):
        own = rows[rows.controller == label].sort_values("capacity_mw", kind="stable").head(MAX_LISTED)
        columns = {
            "placement": own.placement,
            f"capacity, {unit}": (per_mw * own.capacity_mw).map("{:,.1f}".format if unit == "kW" else "{:,.3f}".format),
            "at each bus, kW": (1000 * own.p_mw).map("{:,.2f}".format),
            "shortfall, %": own.shortfall_percent.map("{:.2f}".format),
            "curtailed, kWh": own.curtailed_kwh.map("{:,.0f}".format),
            "without new devices" if summary["controllers"][label]["violated_before"] else "at 2 % more": own.binding,
        }
        placements[label] = pd.DataFrame(columns).set_axis([row_id(number, each) for each in own.placement])
    charts = hosting_charts(summary, rows, unit, per_mw)
    with styled():
        save_figure(draw_charts(charts), result.folder / "figures", "hosting")
    values = {"summary": summary, "added": KINDS[summary["add"]], "overview": result.overview, "placements": placements}
    values |= {"unit": unit, "per_mw": per_mw}
    page = render_page("hosting.html", "gridloop/tables.js", {"charts": {"hosting": charts}}, **values)
    return write_page(result.folder, page)
