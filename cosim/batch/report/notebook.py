"""How a study's result shows itself in a notebook or at Python's prompt."""

from matplotlib.figure import Figure

from agents.config.suggestions import suggest
from cosim.batch.report.charts import study_charts
from cosim.batch.results import StudyResult
from cosim.batch.tables import Tables
from cosim.core.errors import InputError
from cosim.report.chart_figure import draw_charts
from cosim.report.notebook import overview, shown_once
from cosim.report.style import styled


def study_overview(result: StudyResult, html: bool) -> str:
    """A study's table of controllers, its failed runs, its missed expectations and its notes."""
    tables = Tables(result)
    frame, rows = tables.overview(), tables.rows
    counts = ", ".join(f"{count:,} {status}" for status, count in rows.status.value_counts().items())
    failed = rows[rows.status == "failed"].drop_duplicates("label")
    remarks = [f"A run of {row.label} failed: {row.error}" for row in failed.itertuples()]
    remarks += [f"Missed: {each.name}; {each.found}" for each in result.verdicts if not each.passed]
    remarks += [f"Note: {note}" for note in result.notes]
    cells = [list(map(str, frame.columns)), *frame.astype(str).to_numpy().tolist()]
    return overview(f"Study {result.about['name']} (runs: {counts}), in {result.folder}", cells, remarks, html)


def plot_study(result: StudyResult, key: str | None) -> Figure:
    """The figure of `StudyResult.plot`."""
    about = result.about
    with styled():
        figures = dict(
            study_charts(Tables(result), [each for each in about["plotted"] if each == key], about["sampled"])
        )
        if not figures:
            raise InputError(f"{result.folder}: has no finished run to plot")
        if (name := "controllers" if key is None else str(key)) not in figures:
            others = [each for each in about["plotted"] if each != key]
            remedy = suggest(key, others) if others else "leave the key out"
            raise InputError(f"{result.folder}: the study does not vary {key!r:.60}; {remedy}")
        figure = draw_charts(figures[name])
    return shown_once(figure)
