"""The result of a run, read from its folder."""

from pathlib import Path

from cosim.core.arguments import check_folder
from cosim.results import journal
from cosim.results.folder import RunFolder
from cosim.simulation.recovery import recover


class Result(RunFolder):
    """A run's finished steps. The folder of a run that was killed is completed from its journal."""

    def __init__(self, folder: str | Path) -> None:
        check_folder("folder", folder)
        super().__init__(folder, recover(Path(folder)) if journal.exists(Path(folder)) else None)
