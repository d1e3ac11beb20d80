"""A training's learning curve."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from matplotlib.figure import Figure

from cosim.report.style import BLUE, ORANGE, styled

if TYPE_CHECKING:
    from agents.learning.objectnet.training import CurvePoint


def draw_curve(curve: Sequence["CurvePoint"], path: Path) -> None:
    """Saves a figure of the validation cost and the training error against the number of updates."""
    with styled():
        figure = Figure(figsize=(9, 3.2), layout="constrained")
        cost, error = figure.subplots(1, 2, sharex=True)
        updates = [point.update for point in curve]
        cost.plot(updates, [point.validation_eur_per_day for point in curve], "o-", color=BLUE)
        cost.set(title="Cost on the validation weeks", xlabel="updates", ylabel="EUR a day")
        error.plot(updates, [point.error for point in curve], "o-", color=ORANGE)
        error.set(title="The critic's error, or the clone's", xlabel="updates")
        figure.savefig(path, metadata={"Date": None})
