"""Files that gridloop keeps between runs. Each has its checksum beside it, so that a damaged one is made again."""

import hashlib
import os
import sys
from contextlib import suppress
from pathlib import Path

import platformdirs

from cosim.core.atomic import write_whole

CACHE_VARIABLE = "GRIDLOOP_CACHE"


def cache_root() -> Path:
    """The cache folder: `GRIDLOOP_CACHE`, or else the user's cache folder."""
    return Path(os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_dir("gridloop"))


def private_folder(name: str) -> Path | None:
    """A folder in the cache that no other user can read or write. None if there can be none."""
    user = None if sys.platform == "win32" else os.getuid()
    folder = cache_root() / (name if user is None else f"{name}-{user}")
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.lstat()
    except OSError:
        return None
    return folder if user is None or (status.st_uid == user and not status.st_mode & 0o077) else None


def read_cached(path: Path) -> bytes | None:
    """The content of a cached file, or None if it is missing or damaged."""
    with suppress(OSError):
        content = path.read_bytes()
        if _checksum_file(path).read_bytes() == _checksum(content):
            return content
    return None


def write_cached(path: Path, content: bytes) -> None:
    """Store a file and its checksum. Several runs may do so at once. Write errors are ignored."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, content)
        write_whole(_checksum_file(path), _checksum(content))


def remove_cached(path: Path) -> None:
    """Remove a file and its checksum. Errors are ignored."""
    for each in (path, _checksum_file(path)):
        with suppress(OSError):
            each.unlink()


def _checksum_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.sha256")


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()
