"""A study's `report.html`, and its figures and tables as files for a paper."""

import re
from pathlib import Path

import pandas as pd
from markupsafe import Markup

from cosim.batch.expectations import runs_that_missed
from cosim.batch.report.figures import draw_study
from cosim.batch.results import StudyResult, as_text
from cosim.batch.tables import COST, EXTREMES, VIOLATIONS, Tables, interval
from cosim.report.style import TEMPLATES, styled, to_svg

WORST, MOST_LISTED, MOST_NOTES = 10, 50, 1000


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

    figures = {}
    with styled():
        for name, drawn in draw_study(tables, about["plotted"], about["sampled"]):
            figures[name] = Markup(to_svg(drawn))
            drawn.set_layout_engine("none")  # The other formats keep that layout, which took longer than drawing.
            stem = re.sub(r"[^\w-]+", "-", name)
            for suffix in ("pdf", "png"):
                drawn.savefig(folder / "figures" / f"{stem}.{suffix}", dpi=150)

    rows, keys = tables.rows, ["label", *about["plotted"], "seed"]
    good, failed = rows[rows.status == "ok"], rows[rows.status == "failed"]
    metric = tables.primary.metric
    shown = list(dict.fromkeys([*keys, metric, tables.primary.risk, "run"]))
    worst = good.nlargest(WORST, metric)[shown] if metric in good else good.head(0)
    diverged = rows[rows.steps_diverged > 0] if "steps_diverged" in rows else rows.head(0)
    lists = (
        ("Failed runs", failed, "error"),
        ("Runs with steps that diverged", diverged, "steps_diverged"),
        ("Runs that missed their scenario's expect", runs_that_missed(rows), "missed"),
    )
    page = TEMPLATES.get_template("study.html").render(
        about=about,
        counts=rows.status.value_counts().to_dict(),
        runs=len(rows),
        seeds=rows.seed.nunique(),
        verdicts=result.verdicts,
        overview=overview,
        figures=figures,
        notes=result.notes[:MOST_NOTES],
        more_notes=len(result.notes[MOST_NOTES:]),
        diverged=len(diverged),
        extremes=extremes,
        means=_by_controller(means[~means.metric.isin(EXTREMES)], tables),
        differences=_by_controller(differences, tables),
        worst=_listed(worst, result),
        lists=[
            (title, len(chosen), _listed(chosen.head(MOST_LISTED)[[*keys, column, "run"]], result))
            for title, chosen, column in lists
            if len(chosen)
        ],
    )
    (folder / "report.html").write_text(page, "utf-8")
    return folder / "report.html"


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


def _listed(rows: pd.DataFrame, result: StudyResult) -> pd.DataFrame:
    shown = rows.map(lambda value: f"{value:.5g}" if isinstance(value, float) else value)
    names = {"label": "controller", "run": "to run it alone", COST: "cost, EUR", VIOLATIONS: "share in violation"}
    return shown.assign(run=rows.run.map(result.command)).rename(columns=names)
