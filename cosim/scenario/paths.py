"""The files that a scenario's data name."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from agents.config.user_modules import local_files
from cosim.experience.repository import files_in, is_repository
from cosim.grids.errors import GridFileError
from cosim.grids.opendss.detection import is_feeder
from cosim.grids.opendss.script import read_script

CLASS_FILE = re.compile(r"(.*\.py)(:\w+)")


def with_paths(data: Any, change: Callable[[str], str]) -> Any:
    """A copy in which each absolute path, also that of a `file.py:Class`, has gone through `change`."""
    if isinstance(data, dict):
        return {key: with_paths(value, change) for key, value in data.items()}
    if isinstance(data, list):
        return [with_paths(value, change) for value in data]
    if not isinstance(data, str) or not re.match(r"/|\\\\|[A-Za-z]:\\", data):
        return data
    path, name = match.groups() if (match := CLASS_FILE.fullmatch(data)) else (data, "")
    return change(path) + name


def files_of(data: Any) -> list[str]:
    """The files that a scenario's data name, with the modules, includes and repository files that these need."""
    named: list[str] = []
    with_paths(data, lambda path: named.append(path) or path)  # type: ignore[func-returns-value]
    found = set[Path]()
    for path in map(Path, named):
        if os.path.isfile(path):
            found |= local_files(path)
            found.update(_included(path))
        elif is_repository(path):
            found.update(filter(os.path.isfile, files_in(path)))
    return sorted(map(str, found))


def _included(path: Path) -> list[Path]:
    """The files of an OpenDSS feeder. Any other text file has none, and a feeder's errors show when it is opened."""
    with suppress(GridFileError):
        return [Path(os.path.normpath(each)) for each in read_script(path).files] if is_feeder(str(path)) else []
    return []


def unpacked(root: Path, path: str) -> Path:
    """Where a file of the user's machine lies under a worker's folder."""
    parts = PurePosixPath(path.replace("\\", "/").replace(":", "")).parts
    return root.joinpath(*(part for part in parts if part.strip("/") and part != ".."))
