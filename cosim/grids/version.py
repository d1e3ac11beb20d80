"""Tells the versions of a grid's file apart."""

import hashlib
import os
from pathlib import Path

from cosim.grids.errors import MAX_BYTES, GridFileError
from cosim.grids.opendss.detection import is_feeder
from cosim.grids.opendss.script import read_script

_feeders: dict[str, tuple[dict[Path, object], str]] = {}
"""For each feeder, the versions of its files when it was read, and its digest."""


def file_version(name: str) -> object:
    """A quick key for one process: the file's identity, size and times. None for a library's grid."""
    return _feeder_digest(name) if is_feeder(name) else _status(name)


def _status(name: str | Path) -> object:
    status = os.stat(name) if os.path.isfile(name) else None
    return status and (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _feeder_digest(name: str) -> str | None:
    """The checksum of an OpenDSS feeder with all the files that it names. None if they cannot be read."""
    versions, digest = _feeders.get(key := os.path.abspath(name), ({}, ""))
    if not versions or any(_status(path) != version for path, version in versions.items()):
        try:
            script = read_script(Path(key))
        except GridFileError:
            return None
        _feeders[key] = versions, digest = {path: _status(path) for path in script.files}, script.digest
    return digest


def content_key(name: str) -> str | None:
    """A key for the disk: a library grid's name, or a file's format and checksum. None if the file cannot be used."""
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
