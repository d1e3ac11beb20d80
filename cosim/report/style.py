"""The colours, Matplotlib settings and HTML templates that all reports share."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from zoneinfo import ZoneInfo

import jinja2
import matplotlib
import matplotlib.dates as mdates
from matplotlib.axes import Axes
from matplotlib.figure import Figure

TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("cosim.report", "."), autoescape=True)
# Okabe and Ito's colours, which stay apart for colour-blind readers.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY, YELLOW = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#d55e00",
    "#cc79a7",
    "#56b4e9",
    "#f0e442",
)
GREY = "#5b6570"
PALETTE = (BLUE, ORANGE, GREEN, PURPLE, SKY, RED, YELLOW)


@contextmanager
def styled() -> Iterator[None]:
    """A context in which Matplotlib draws with the reports' style."""
    settings: Any = {
        "font.size": 9,
        "axes.titlesize": 10,
        "axes.titleweight": "bold",
        "axes.titlelocation": "left",
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.edgecolor": "#aab1b8",
        "axes.grid": True,
        "axes.formatter.useoffset": False,
        "grid.color": "#e8ebee",
        "legend.frameon": False,
        "lines.linewidth": 1.1,
        "pdf.fonttype": 42,
        "svg.hashsalt": "gridloop",
        "text.parse_math": False,
    }
    with matplotlib.rc_context(settings):
        yield


def time_axis(ax: Axes, days: Any, zone: ZoneInfo) -> None:
    """Labels the x axis with local times. `days` are its two ends, as Matplotlib dates."""
    locator = mdates.AutoDateLocator(tz=zone)
    ax.xaxis.set_major_locator(locator)
    ax.xaxis.set_major_formatter(mdates.ConciseDateFormatter(locator, tz=zone))
    ax.set(xlim=days, xlabel=f"time in {zone}")


def to_svg(figure: Figure) -> str:
    """The figure as an SVG element for a page, with no reference to anything outside it."""
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    svg = text.getvalue()
    return re.sub(r' xmlns(:\w+)?="[^"]+"', "", svg[svg.index("<svg") :])
