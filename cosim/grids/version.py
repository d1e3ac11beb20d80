"""Cache keys that change when a grid's file changes."""

import hashlib
from pathlib import Path

from cosim.grids.errors import MAX_BYTES, GridFileError
from cosim.grids.opendss.detection import is_feeder
from cosim.grids.opendss.includes import file_status
from cosim.grids.opendss.script import read_script


def file_version(name: str) -> object:
    """A key for caches in memory: the file's identity, size and times. None for a library's grid."""
    return _feeder_digest(name) if is_feeder(name) else file_status(name)


def _feeder_digest(name: str) -> str | None:
    """The checksum of an OpenDSS feeder with all the files that it names. None if they cannot be read."""
    try:
        return read_script(Path(name)).digest
    except GridFileError:
        return None


def content_key(name: str) -> str | None:
    """A key for the disk cache: a library grid's name, or a file's format and checksum. None if it is unusable."""
    if name.startswith(("simbench:", "pandapower:")):
        return name
    if is_feeder(name):
        return _feeder_digest(name)
    path = Path(name)
    try:
        if not path.is_file() or path.stat().st_size > MAX_BYTES:
            return None
        with path.open("rb") as file:
            return f"{path.suffix.lower()} {hashlib.file_digest(file, 'sha256').hexdigest()}"
    except (OSError, ValueError):
        return None
