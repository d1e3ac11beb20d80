"""Writes a run's `report.html`, a single file that needs no network connection."""

from collections.abc import Hashable
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from markupsafe import Markup
from pydantic import ValidationError

from cosim.core.clock import show, to_ms
from cosim.core.errors import InputError
from cosim.report.diagnosis import diagnosis_section
from cosim.report.downsample import Reducer
from cosim.report.dynamics_plots import draw_dynamics
from cosim.report.gaps import Gaps
from cosim.report.gridmap import draw_grid, worst_voltages
from cosim.report.realtime import draw_realtime
from cosim.report.style import TEMPLATES, styled, to_svg
from cosim.report.timeline import BRANCHES, Timeline
from cosim.results.compare import headlines
from cosim.scenario.document import parse_document
from cosim.scenario.model import Time
from cosim.simulation.result import Result

LISTED_EVENTS = 200


def write_report(result: Result) -> Path:
    """Writes `report.html` into the run's folder, and returns its path."""
    # The scenario is read as plain data: loading it would import the classes that it names.
    path = result.folder / "scenario.yaml"
    if result.folder.resolve().parent.name == "runs" and result.tables == ["events"]:
        raise InputError(f"{result.folder}: its study kept no tables; for a page, do: gridloop run {path}")
    try:
        scenario = parse_document(path.read_bytes(), str(path)).data
        time = Time.model_validate(scenario["time"])
    except (OSError, KeyError, TypeError, ValidationError) as error:
        raise InputError(f"{path}: is missing, or not as the run wrote it; run the scenario again") from error
    assert time.start is not None
    zone = ZoneInfo(time.zone)
    reducer = Reducer(result, to_ms(time.start, zone), round(time.step * 1000))
    events, layout = result.table("events"), result.read_json("layout.json")

    figures = {}
    if result.summary["steps"]:
        with styled():
            worst = worst_voltages(reducer, np.array(layout["band_pu"]))
            if "machines" in layout:
                grid = draw_grid(layout, worst, np.zeros(len(worst), bool))
                timeline = draw_dynamics(reducer, layout["machines"], layout["f_hz"], events)
            else:
                gaps = Gaps.of(reducer)
                grid = draw_grid(layout, worst, gaps.dead_buses)
                timeline = Timeline(reducer, layout, gaps, _loading_limits(layout, scenario)).draw(events, zone)
            figures["grid"] = Markup(to_svg(grid))
            figures["timeline"] = Markup(to_svg(timeline))
            if "pace" in reducer.tables:
                figures["realtime"] = Markup(to_svg(draw_realtime(result, reducer)))
    said = events[events.source == "agent"]
    page = TEMPLATES.get_template("run.html").render(
        summary=result.summary,
        scenario=scenario,
        scenario_text=path.read_text("utf-8"),
        span=[show(edge, zone) for edge in reducer.edges_ms[[0, -1]]],
        steps_per_bucket=reducer.steps_per_bucket,
        headlines=headlines([result]),
        figures=figures,
        diagnosis=diagnosis_section(result.folder) if "diagnosis" in result.summary else None,
        events=_listed(events, zone, time.step),
        event_count=len(events),
        said=_listed(said, zone, time.step),
        said_count=len(said),
    )
    (result.folder / "report.html").write_text(page, "utf-8")
    return result.folder / "report.html"


def _loading_limits(layout: dict[str, Any], scenario: dict[str, Any]) -> dict[str, Any]:
    """The loading limits in percent by branch table. If the layout has none, the scenario's one limit applies."""
    return layout.get("max_loading_percent") or dict.fromkeys(BRANCHES, scenario["objective"]["max_loading_percent"])


def _listed(events: pd.DataFrame, zone: ZoneInfo, step_s: float) -> list[dict[Hashable, Any]]:
    listed = events.head(LISTED_EVENTS)
    listed = listed.assign(
        time=listed.time.dt.tz_convert(zone).dt.strftime("%Y-%m-%d %H:%M:%S.%f").str[: -3 if step_s < 1 else -7],
        index=listed["index"].astype("Int64"),
    )
    return listed.astype(object).where(listed.notna(), "").to_dict("records")
