"""The colours and Matplotlib settings that all figures share."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import matplotlib
import matplotlib.dates as mdates
from matplotlib.axes import Axes
from matplotlib.figure import Figure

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
COLOURS = {"blue": BLUE, "orange": ORANGE, "green": GREEN, "purple": PURPLE, "sky": SKY, "red": RED, "grey": GREY}
COLOURS |= {"brown": "saddlebrown", "black": "black"}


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


def save_figure(figure: Figure, folder: Path, name: str) -> None:
    """Writes a figure as PDF and PNG into `folder`, which is made if it is missing."""
    folder.mkdir(exist_ok=True)
    stem = re.sub(r"[^\w-]+", "-", name)
    figure.savefig(folder / f"{stem}.pdf", dpi=150)
    figure.set_layout_engine("none")  # The other format keeps that layout, which took longer than drawing.
    figure.savefig(folder / f"{stem}.png", dpi=150)
