"""How a result shows itself in a notebook or at Python's prompt: as a table of main figures, and as a plot."""

import io
from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure

from cosim.core.arguments import check_argument
from cosim.report.pages import TEMPLATES
from cosim.report.run_plots import RunPlots
from cosim.report.style import styled
from cosim.results.compare import headlines
from cosim.results.folder import RunFolder

MAX_NOTES = 10


def overview(title: str, rows: Sequence[Sequence[str]], remarks: Sequence[str], html: bool) -> str:
    """A title, a table whose first row is its header, and remarks below it, as HTML or as plain text."""
    remarks = [*remarks[:MAX_NOTES], *([f"… and {len(remarks) - MAX_NOTES} more"] if remarks[MAX_NOTES:] else [])]
    if html:
        return TEMPLATES.get_template("overview.html").render(title=title, rows=rows, remarks=remarks)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
    return "\n".join([title, *lines, *remarks])


def run_overview(result: RunFolder, html: bool) -> str:
    """A run's main figures, its error, its missed expectations and its notes."""
    summary = result.summary
    remarks = [f"The run failed {summary['error']}"] if summary.get("error") else []
    remarks += [f"Missed an expectation: {miss}" for miss in summary.get("missed", ())]
    remarks += [f"Note: {note}" for note in summary.get("notes", ())]
    rows = [["", summary["controller"].rpartition(":")[2]], *headlines([result])]
    return overview(f"Run {summary['name']} ({summary['status']}), in {result.folder}", rows, remarks, html)


def plot_run(result: RunFolder, names: Sequence[str]) -> Figure:
    """The figure of `Result.plot`."""
    for name in names:
        check_argument("plot", name, str, 'names, such as "bus.vm_pu"')
    with styled():
        figure = RunPlots(result).series(names) if names else RunPlots(result).timeline()
    return shown_once(figure)


def shown_once(figure: Figure) -> Figure:
    """Hands a figure to pyplot, so that `pyplot.show` and the end of a cell show it.

    As a cell's value it is shown too, and then leaves pyplot, so that it does not appear twice. Call this outside
    `styled`, whose end would undo the settings that pyplot makes for a notebook when it is first used.
    """
    from matplotlib import pyplot  # Imported here, as it chooses a graphical back end.

    def as_value_of_cell(**_: Any) -> dict[str, bytes]:
        pyplot.close(figure)
        figure.savefig(content := io.BytesIO(), format="png")
        return {"image/png": content.getvalue()}

    pyplot.figure(FigureClass=lambda **_: figure)  # type: ignore[arg-type]
    figure._repr_mimebundle_ = as_value_of_cell  # type: ignore[attr-defined]
    return figure
