"""A study's `report.html`, and its figures and tables as files for a paper."""

from pathlib import Path

import pandas as pd

from cosim.batch.expectations import runs_that_missed
from cosim.batch.report.charts import representatives, study_charts
from cosim.batch.results import StudyResult, as_text
from cosim.batch.store import Store
from cosim.batch.tables import COST, EXTREMES, VIOLATIONS, Tables, interval
from cosim.report.chart_figure import draw_charts
from cosim.report.page import write_report
from cosim.report.pages import TEMPLATES, render_page, write_page
from cosim.report.style import save_figure, styled
from cosim.simulation.result import Result

WORST, MAX_LISTED, MAX_NOTES = 500, 50, 1000
MAX_PAGES = 30
"""So many of the worst runs get their own page, if the study kept their tables."""


def write_study_report(result: StudyResult) -> Path:
    """Writes a study's `report.html`, with its `figures/` and `tables/`, and returns the page's path."""
    folder, about, tables = result.folder, result.about, Tables(result)
    means, differences, overview = tables.means(), tables.differences(), tables.overview()
    for name in ("figures", "tables"):
        (folder / name).mkdir(exist_ok=True)
    for name, frame in (("means", means), ("differences", differences), ("extremes", tables.extremes())):
        as_text(frame).to_csv(folder / "tables" / f"{name}.csv", index=False)
    for name, frame in (("overview", overview), ("extremes", extremes := tables.extremes_overview())):
        (folder / "tables" / f"{name}.tex").write_text(_latex(frame), "utf-8")

    charts = dict(study_charts(tables, about["plotted"], about["sampled"]))
    with styled():
        for name, own in charts.items():
            save_figure(draw_charts(own), folder / "figures", name)

    rows, keys = tables.rows, ["label", *about["plotted"], "seed"]
    good, failed = rows[rows.status == "ok"], rows[rows.status == "failed"]
    metric = tables.primary.metric
    shown = list(dict.fromkeys([*keys, metric, tables.primary.risk, "run"]))
    worst = good.head(0)
    if metric in good:
        dots = [representatives(own, metric) for own in tables.groups.values()]
        worst = pd.concat([good.nlargest(WORST, metric), *dots]).drop_duplicates("run")[shown]
        worst = worst.sort_values(metric, ascending=False, kind="stable")
    for run in worst.run.head(MAX_PAGES):
        if _has_tables(result, run) and not (folder / "runs" / run / "report.html").exists():
            write_report(Result(folder / "runs" / run))
    diverged = rows[rows.steps_diverged > 0] if "steps_diverged" in rows else rows.head(0)
    lists = (
        ("Failed runs", failed, "error"),
        ("Runs with steps that diverged", diverged, "steps_diverged"),
        ("Runs that missed their scenario's expect", runs_that_missed(rows), "missed"),
    )
    page = render_page(
        "study.html",
        "gridloop/tables.js",
        {"charts": charts},
        about=about,
        counts=rows.status.value_counts().to_dict(),
        runs=len(rows),
        seeds=rows.seed.nunique(),
        verdicts=result.verdicts,
        overview=overview,
        charts=list(charts),
        has_tables=any(_has_tables(result, run) for run in worst.run.head(1)),
        notes=result.notes[:MAX_NOTES],
        more_notes=len(result.notes[MAX_NOTES:]),
        diverged=len(diverged),
        extremes=extremes,
        means=_by_controller(means[~means.metric.isin(EXTREMES)], tables),
        differences=_by_controller(differences, tables),
        worst=_listed(worst, result, "worst"),
        lists=[
            (title, len(chosen), _listed(chosen.head(MAX_LISTED)[[*keys, column, "run"]], result, column))
            for title, chosen, column in lists
            if len(chosen)
        ],
    )
    return write_page(folder, page)


def _has_tables(result: StudyResult, run: str) -> bool:
    return (result.folder / "runs" / run / "bus").is_dir()


def _latex(frame: pd.DataFrame) -> str:
    styled_frame = frame.style.hide().format(escape="latex").format_index(escape="latex", axis=1)
    text = styled_frame.to_latex(hrules=True, column_format="l" + "r" * (frame.shape[1] - 1))
    return text.replace("±", r"$\pm$")


def _by_controller(estimates: pd.DataFrame, tables: Tables) -> pd.DataFrame:
    cells: dict[str, dict[str, str]] = {}
    for _, row in estimates[estimates.metric.isin(tables.metrics)].iterrows():
        title = tables.metrics[row.metric] + (" (mean over the runs)" if row.metric in EXTREMES else "")
        cells.setdefault(row.controller, {})[title] = interval(row)
    return pd.DataFrame(cells).reset_index(names="")


def _listed(rows: pd.DataFrame, result: StudyResult, name: str) -> pd.DataFrame:
    """`name` is different for each table of the page."""
    store = Store(result.folder)
    shown = rows.map(lambda value: f"{value:.6g}" if isinstance(value, float) else value)
    names = {"label": "controller", COST: "cost, EUR", VIOLATIONS: "share in violation"}
    way_to = TEMPLATES.get_template("table.html").module.way_to  # type: ignore[attr-defined]
    ways = [
        way_to(
            run,
            (store.runs / run / "report.html").exists(),
            _has_tables(result, run),
            result.command(run),
            store.summary(run) or {},
            f"{name}-{number}",
        )
        for number, run in enumerate(rows.run)
    ]
    return shown.assign(run=pd.Series(ways, rows.index, object)).rename(columns=names).set_axis(rows.run.tolist())
