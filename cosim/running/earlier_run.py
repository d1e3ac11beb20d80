"""Makes room for a run in the folder of an earlier one, so that a notebook's cell can be run twice."""

import itertools
from pathlib import Path

from cosim.core.errors import InputError
from cosim.results.folder import RunFolder
from cosim.scenario.model import Scenario
from cosim.scenario.paths import files_of


def move_earlier_run(folder: Path, scenario: Scenario) -> list[str]:
    """Rename a folder that holds a run which has ended to `NAME-earlier-N`, and return a note that says so.

    Any other folder stays where it is. Raises InputError.
    """
    try:
        RunFolder(folder)
    except InputError:
        return []
    return move_aside(folder, scenario)


def move_aside(folder: Path, scenario: Scenario) -> list[str]:
    """Rename a folder of results to `NAME-earlier-N`, unless `scenario` needs it, and return a note that says so."""
    folder = folder.resolve()
    needed = [Path.cwd(), *map(Path, files_of(scenario.model_dump(mode="json")))]
    if any(path.is_relative_to(folder) for path in needed):
        raise InputError(f"{folder}: is already in use, and holds this run's inputs; choose another `out`")
    names = (folder.with_name(f"{folder.name}-earlier-{number}") for number in itertools.count(1))
    target = next(name for name in names if not name.exists())
    try:
        RunFolder.move(folder, target)
    except OSError as error:
        raise InputError(f"{folder}: is already in use, and cannot be renamed: {error.strerror}") from error
    return [f"The earlier run in {folder.name} was moved to {target.name}."]
