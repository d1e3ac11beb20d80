"""A run's figures for papers and notebooks."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from agents.config.suggestions import suggest
from cosim.core.errors import InputError
from cosim.report.findings import findings
from cosim.report.gridmap import draw_grid, worst_voltages
from cosim.report.recorded import SIGNAL
from cosim.report.run_data import RunData
from cosim.report.style import save_figure, styled
from cosim.report.timeline import draw_timeline
from cosim.report.views.signals import MAX_PANELS, panel_of
from cosim.results.folder import RunFolder


class RunPlots:
    """Draws a run's figures. Raises InputError if it has no finished step, or its folder lacks what they need."""

    def __init__(self, result: RunFolder) -> None:
        self._run = RunData(result)
        if not self._run.steps:
            raise InputError(f"{result.folder}: has no finished step to plot")

    def grid(self) -> Figure:
        """The map of the grid, with each bus's worst voltage."""
        return draw_grid(self._run.layout, *worst_voltages(self._run))

    def timeline(self) -> Figure:
        """The events, and the main quantities over time."""
        run = self._run
        panels = [
            panel for view in run.views if view is run.views[0] or view.title == "Phases" for panel in view.panels
        ]
        return draw_timeline(run, panels, findings(run)["lanes"])

    def series(self, names: Sequence[str]) -> Figure:
        """A panel for each logged signal or `table.column`. The name `signal` stands for the first logged signals."""
        recorded, folder = self._run.recorded, self._run.result.folder
        if SIGNAL in names and not recorded.signals:
            raise InputError(f"{folder}: its controller has logged no signal; return some in Decision.estimates")
        keys = {f"{table}.{name}": f"{table}.{name}" for table, own in recorded.columns.items() for name in own}
        keys |= {name: f"{SIGNAL}:{name}" for name in recorded.signals}
        names = [each for name in names for each in (list(recorded.signals)[:MAX_PANELS] if name == SIGNAL else [name])]
        for name in (name for name in names if name not in keys):
            raise InputError(f"{folder}: has no {name!r:.60} to plot; {suggest(name, list(keys))}")
        return draw_timeline(self._run, [panel_of(recorded, keys[name]) for name in names])

    def write(self) -> Path:
        """Writes the map and each view as PDF and PNG into the run's `figures/`, and returns that folder."""
        run, folder = self._run, self._run.result.folder / "figures"
        lanes = findings(run)["lanes"]
        with styled():
            save_figure(self.grid(), folder, "grid")
            for view in run.views:
                save_figure(draw_timeline(run, view.panels, view.lanes or lanes), folder, view.title.lower())
        return folder
