"""A hosting folder's `report.html`."""

from pathlib import Path

import pandas as pd
from markupsafe import Markup

from cosim.hosting.figures import draw_hosting
from cosim.hosting.kinds import KINDS
from cosim.hosting.results import HostingResult
from cosim.report.style import TEMPLATES, styled, to_svg

MOST_LISTED = 200


def write_hosting_report(result: HostingResult) -> Path:
    """Writes `report.html` into the folder, and returns its path."""
    summary, rows, (unit, per_mw) = result.summary, result.table(), result.power_unit
    placements = {}
    for label in summary["controllers"]:
        own = rows[rows.controller == label].sort_values("capacity_mw", kind="stable").head(MOST_LISTED)
        columns = {
            "placement": own.placement,
            f"capacity, {unit}": (per_mw * own.capacity_mw).map("{:,.1f}".format if unit == "kW" else "{:,.3f}".format),
            "at each bus, kW": (1000 * own.p_mw).map("{:,.2f}".format),
            "shortfall, %": own.shortfall_percent.map("{:.2f}".format),
            "curtailed, kWh": own.curtailed_kwh.map("{:,.0f}".format),
            "without new devices" if summary["controllers"][label]["violated_before"] else "at 2 % more": own.binding,
        }
        placements[label] = pd.DataFrame(columns)
    with styled():
        figure = Markup(to_svg(draw_hosting(result.summary, result.table(), *result.power_unit)))
    page = TEMPLATES.get_template("hosting.html").render(
        summary=summary, kind=KINDS[summary["add"]], overview=result.overview, figure=figure, placements=placements
    )
    (result.folder / "report.html").write_text(page, "utf-8")
    return result.folder / "report.html"
