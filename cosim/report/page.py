"""A run's page: the explorer and the summary. As `report.html` it is one file that needs no network connection."""

from collections.abc import Container, Hashable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from cosim.core.clock import show
from cosim.report.diagnosis import diagnosis_section
from cosim.report.embedding import embedded_runs
from cosim.report.findings import MAX_LISTED, findings
from cosim.report.pages import in_script, render_page, write_page
from cosim.report.round_trips import round_trip_charts
from cosim.report.run_data import RunData
from cosim.results.compare import headlines
from cosim.results.folder import RunFolder
from cosim.results.worst_violations import HEADER, element_label, worst_violations
from cosim.simulation.result import Result

LISTED_EVENTS = LISTED_BILLS = 200
LISTED_VIOLATIONS = 25
MAX_DATA_BYTES = 12_800_000
"""Of all runs of a page. With its scripts and its summary, the page then stays under 15 MB."""


def write_report(result: RunFolder) -> Path:
    """Writes `report.html` into the run's folder, and returns its path. It also has the runs in `against/`."""
    return write_page(result.folder, run_page(runs_of(result), "gridloop/report.js", embed=True))


def runs_of(result: RunFolder) -> list[RunData]:
    """The run, and the runs that `--against` has finished beside it."""
    others = sorted(result.folder.glob("against/*/summary.json"))
    return [RunData(each) for each in (result, *(Result(path.parent) for path in others))]


def run_page(
    runs: Sequence[RunData],
    main: str,
    modules: Sequence[Path] = (),
    styles: Sequence[Path] = (),
    embed: bool = False,
    live: bool = False,
) -> str:
    """The page of the first run, on which the others can be overlaid. The arguments are as for `render_page`.

    Without `embed` it has no values, and `main` must fetch them. A `live` page opens at the last step, and `main`
    must fetch its findings too.
    """
    run, most = runs[0], 2 * MAX_LISTED // max(len(runs), 2)
    found = [{"items": [], "totals": {}, "lanes": {}} if live else findings(each, most=most) for each in runs]
    about: dict[str, Any] = run.about_grid() | {"ended": run.result.summary["status"] != "unfinished", "live": live}
    about["runs"] = [each.about_run() | {"findings": own} for each, own in zip(runs, found, strict=True)]
    data: dict[str, Any] = {"about": about}
    if embed:
        data["values"] = embedded_runs(runs, found, MAX_DATA_BYTES - len(in_script(about)))
        for described, values in zip(about["runs"], data["values"], strict=True):
            _keep_what_has_values(described, values["packs"])
    diagnosis = diagnosis_section(run.diagnosis, run.recorded) if run.diagnosis else None
    data["charts"] = {"round_trips": round_trip_charts(run.result)} | (diagnosis["charts"] if diagnosis else {})
    steps = run.recorded.first, run.steps
    return render_page(
        "run.html",
        main,
        data,
        modules,
        styles,
        runs=runs,
        summary=run.result.summary,
        scenario=run.scenario,
        span=[show(run.clock.start_ms + step * run.clock.step_ms, run.clock.zone) for step in steps],
        diagnosis=diagnosis,
        **_summary(runs),
    )


def _keep_what_has_values(described: dict[str, Any], packs: Container[str]) -> None:
    for view in described["views"]:
        for panel in view["panels"]:
            panel["curves"] = [curve for curve in panel["curves"] if curve["key"] in packs]
        view["panels"] = [panel for panel in view["panels"] if panel["curves"]]


def _summary(runs: Sequence[RunData]) -> dict[str, Any]:
    """What `summary.html` shows."""
    run, result = runs[0], runs[0].result
    events = result.table("events")
    bills = result.table("bill") if "bill" in result.tables else pd.DataFrame()
    said = events[events.source == "agent"]
    names = {target: result.names(target) for target in pd.concat(map(_head, (events, said))).target.dropna().unique()}
    return {
        "scenario_text": (result.folder / "scenario.yaml").read_text("utf-8"),
        "headlines": headlines([each.result for each in runs]),
        "violations": worst_violations(result, LISTED_VIOLATIONS, run.violations()),
        "violations_header": HEADER,
        "bills": _highest_bills(bills),
        "bill_count": len(bills),
        "events": _listed(events, names, run),
        "event_count": len(events),
        "said": _listed(said, names, run),
        "said_count": len(said),
    }


def _head(events: pd.DataFrame) -> pd.DataFrame:
    return events.head(LISTED_EVENTS)


def _highest_bills(bills: pd.DataFrame) -> list[list[str]]:
    """Rows of the bus, its import, its export and what it pays."""
    listed = bills.nlargest(LISTED_BILLS, "eur").to_dict("records") if len(bills) else []
    forms = {"import_kwh": ",.1f", "export_kwh": ",.1f", "eur": ",.2f"}
    return [
        [element_label("bus", bill["index"], bill["name"]), *(format(bill[key], form) for key, form in forms.items())]
        for bill in listed
    ]


def _listed(events: pd.DataFrame, names: dict[str, dict[int, str]], run: RunData) -> list[dict[Hashable, Any]]:
    listed, digits = _head(events), -3 if run.clock.step_ms < 1000 else -7
    listed = listed.assign(
        time=listed.time.dt.tz_convert(run.clock.zone).dt.strftime("%Y-%m-%d %H:%M:%S.%f").str[:digits],
        element=[
            element_label(target, index, names.get(target, {}).get(index))
            for target, index in zip(listed.target.fillna(""), listed["index"], strict=True)
        ],
    )
    return listed.astype(object).where(listed.notna(), "").to_dict("records")
