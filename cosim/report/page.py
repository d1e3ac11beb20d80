"""Writes a run's `report.html`, a single file that needs no network connection."""

from collections.abc import Hashable
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import pandas as pd
from markupsafe import Markup

from cosim.core.clock import show
from cosim.report.diagnosis import diagnosis_section
from cosim.report.realtime import draw_realtime
from cosim.report.run_plots import RunPlots
from cosim.report.series_plots import MAX_PANELS, logged_names
from cosim.report.style import TEMPLATES, styled, to_svg
from cosim.results.compare import headlines
from cosim.results.worst_violations import HEADER, element_label, worst_violations
from cosim.simulation.result import Result

LISTED_EVENTS = LISTED_BILLS = 200
LISTED_VIOLATIONS = 25


def write_report(result: Result) -> Path:
    """Writes `report.html` into the run's folder, and returns its path."""
    plots, figures = RunPlots(result), {}
    scenario, time, zone, reducer = plots.scenario, plots.time, plots.zone, plots.reducer
    events, logged = result.table("events", names=True), logged_names(result)
    if result.summary["steps"]:
        with styled():
            figures["grid"] = Markup(to_svg(plots.grid()))
            figures["timeline"] = Markup(to_svg(plots.timeline()))
            if logged:
                figures["signals"] = Markup(to_svg(plots.series(logged[:MAX_PANELS])))
            if "pace" in reducer.tables:
                figures["realtime"] = Markup(to_svg(draw_realtime(result, reducer)))
    bills = result.table("bill") if "bill" in result.tables else pd.DataFrame()
    said = events[events.source == "agent"]
    page = TEMPLATES.get_template("run.html").render(
        summary=result.summary,
        scenario=scenario,
        scenario_text=(result.folder / "scenario.yaml").read_text("utf-8"),
        span=[show(edge, zone) for edge in reducer.edges_ms[[0, -1]]],
        steps_per_bucket=reducer.steps_per_bucket,
        headlines=headlines([result]),
        figures=figures,
        violations=worst_violations(result, LISTED_VIOLATIONS),
        violations_header=HEADER,
        bills=_highest_bills(bills),
        bill_count=len(bills),
        signals_not_shown=len(logged[MAX_PANELS:]),
        diagnosis=diagnosis_section(result.folder) if "diagnosis" in result.summary else None,
        events=_listed(events, zone, time.step),
        event_count=len(events),
        said=_listed(said, zone, time.step),
        said_count=len(said),
    )
    (result.folder / "report.html").write_text(page, "utf-8")
    return result.folder / "report.html"


def _highest_bills(bills: pd.DataFrame) -> list[list[str]]:
    """Rows of the bus, its import, its export and what it pays."""
    listed = bills.nlargest(LISTED_BILLS, "eur").to_dict("records") if len(bills) else []
    forms = {"import_kwh": ",.1f", "export_kwh": ",.1f", "eur": ",.2f"}
    return [
        [element_label("bus", bill["index"], bill["name"]), *(format(bill[key], form) for key, form in forms.items())]
        for bill in listed
    ]


def _listed(events: pd.DataFrame, zone: ZoneInfo, step_s: float) -> list[dict[Hashable, Any]]:
    listed = events.head(LISTED_EVENTS)
    listed = listed.assign(
        time=listed.time.dt.tz_convert(zone).dt.strftime("%Y-%m-%d %H:%M:%S.%f").str[: -3 if step_s < 1 else -7],
        element=[
            element_label(*each) for each in zip(listed.target.fillna(""), listed["index"], listed["name"], strict=True)
        ],
    )
    return listed.astype(object).where(listed.notna(), "").to_dict("records")
