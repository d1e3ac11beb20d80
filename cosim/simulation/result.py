"""The result of a run, read from its folder."""

from pathlib import Path
from typing import TYPE_CHECKING

from cosim.core.arguments import check_folder
from cosim.results import journal
from cosim.results.folder import RunFolder
from cosim.simulation.recovery import recover

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Result(RunFolder):
    """A run's finished steps. The folder of a run that was killed is completed from its journal."""

    def __init__(self, folder: str | Path) -> None:
        check_folder("folder", folder)
        super().__init__(folder, recover(Path(folder)) if journal.exists(Path(folder)) else None)

    def plot(self, *names: str) -> "Figure":
        """Draw the run over time as its report does, or a panel for each of `names`. Returns a Matplotlib figure.

        A name is a recorded column such as `bus.vm_pu`, a signal that the controller has logged, or `signal` for all
        of those.
        """
        from cosim.report.notebook import plot_run

        return plot_run(self, names)

    def _overview(self, html: bool) -> str:
        from cosim.report.notebook import run_overview

        return run_overview(self, html)

    def __repr__(self) -> str:
        return self._overview(html=False)

    def _repr_html_(self) -> str:
        return self._overview(html=True)
