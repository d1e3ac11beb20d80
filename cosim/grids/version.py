"""Tells the versions of a grid's file apart."""

import hashlib
import os
from pathlib import Path

from cosim.grids.errors import MAX_BYTES


def file_version(name: str) -> object:
    """A quick key for one process: the file's identity, size and times. None for a library's grid."""
    status = os.stat(name) if os.path.isfile(name) else None
    return status and (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def content_key(name: str) -> str | None:
    """A key for the disk: a library grid's name, or a file's format and checksum. None if the file cannot be used."""
    if name.startswith(("simbench:", "pandapower:")):
        return name
    path = Path(name)
    try:
        if not path.is_file() or path.stat().st_size > MAX_BYTES:
            return None
        with path.open("rb") as file:
            return f"{path.suffix.lower()} {hashlib.file_digest(file, 'sha256').hexdigest()}"
    except (OSError, ValueError):
        return None
