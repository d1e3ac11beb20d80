"""A study's `report.html`, and its figures and tables as files for a paper."""

import re
from pathlib import Path

import pandas as pd
from markupsafe import Markup

from cosim.batch.results import StudyResult, as_text
from cosim.batch.tables import COST, VIOLATIONS, Tables, interval
from cosim.report.study_figures import draw_study
from cosim.report.style import TEMPLATES, styled, to_svg

WORST, MOST_FAILED = 10, 50


def write_study_report(result: StudyResult) -> Path:
    folder, about, tables = result.folder, result.about, Tables(result)
    means, differences, overview = tables.means(), tables.differences(), tables.overview()
    for name in ("figures", "tables"):
        (folder / name).mkdir(exist_ok=True)
    for name, frame in (("means", means), ("differences", differences)):
        as_text(frame).to_csv(folder / "tables" / f"{name}.csv", index=False)
    latex = overview.style.hide().format(escape="latex").format_index(escape="latex", axis=1)
    text = latex.to_latex(hrules=True, column_format="l" + "r" * (overview.shape[1] - 1))
    (folder / "tables/overview.tex").write_text(text.replace("±", r"$\pm$"), "utf-8")

    figures = {}
    with styled():
        for name, drawn in draw_study(tables, about["plotted"], about["sampled"]):
            figures[name] = Markup(to_svg(drawn))
            stem = re.sub(r"[^\w-]+", "-", name)
            for suffix in ("pdf", "png"):
                drawn.savefig(folder / "figures" / f"{stem}.{suffix}", dpi=150)

    rows, keys = tables.rows, ["label", *about["plotted"], "seed"]
    good, failed = rows[rows.status == "ok"], rows[rows.status == "failed"]
    metric = tables.focus.metric
    shown = list(dict.fromkeys([*keys, metric, tables.focus.risk, "run"]))
    worst = good.nlargest(WORST, metric)[shown] if metric in good else good.head(0)
    page = TEMPLATES.get_template("study.html").render(
        about=about,
        counts=rows.status.value_counts().to_dict(),
        runs=len(rows),
        seeds=rows.seed.nunique(),
        verdicts=result.verdicts,
        overview=overview,
        figures=figures,
        means=_by_controller(means, tables),
        differences=_by_controller(differences, tables),
        worst=_listed(worst, result),
        failed=_listed(failed.head(MOST_FAILED)[[*keys, "error", "run"]], result),
    )
    (folder / "report.html").write_text(page, "utf-8")
    return folder / "report.html"


def _by_controller(estimates: pd.DataFrame, tables: Tables) -> pd.DataFrame:
    cells: dict[str, dict[str, str]] = {}
    for _, row in estimates[estimates.metric.isin(tables.metrics)].iterrows():
        cells.setdefault(row.controller, {})[tables.metrics[row.metric]] = interval(row)
    return pd.DataFrame(cells).reset_index(names="")


def _listed(rows: pd.DataFrame, result: StudyResult) -> pd.DataFrame:
    shown = rows.map(lambda value: f"{value:.5g}" if isinstance(value, float) else value)
    names = {"label": "controller", "run": "to run it alone", COST: "cost, EUR", VIOLATIONS: "share in violation"}
    return shown.assign(run=rows.run.map(result.command)).rename(columns=names)
