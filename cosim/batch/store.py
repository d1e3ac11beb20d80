"""A study's folder while it is written. A run is there whole, or not at all, and is never deleted."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from cosim.core.errors import InputError
from cosim.scenario.paths import unpacked

MARK = ".study"


class Store:
    """Writes the runs of a study's folder."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.runs, self._partial = folder, folder / "runs", folder / ".partial"

    def summary(self, name: str) -> dict[str, Any] | None:
        """A finished run's summary, or None if it is missing or damaged, as after a power cut."""
        try:
            summary = json.loads((self.runs / name / "summary.json").read_bytes())
        except (OSError, ValueError):
            return None
        return summary if isinstance(summary, dict) and summary.get("status") in ("ok", "failed") else None

    def add(self, name: str, files: Mapping[str, bytes]) -> None:
        """Stores a run from the content of its files, by path."""
        folder = self._partial / name
        contents = {unpacked(folder, path): content for path, content in files.items()}
        for parent in sorted({file.parent for file in contents}):
            parent.mkdir(parents=True, exist_ok=True)
        for file, content in contents.items():
            file.write_bytes(content)
        if (self.runs / name).exists():
            self.put_aside(self.runs / name)
        folder.rename(self.runs / name)

    def put_aside(self, path: Path) -> None:
        """Moves a file or a folder to `earlier/`."""
        if path.exists():
            (target := self.earlier / path.relative_to(self.folder)).parent.mkdir(parents=True, exist_ok=True)
            path.rename(target)

    def tidy(self) -> None:
        shutil.rmtree(self._partial, ignore_errors=True)

    @cached_property
    def earlier(self) -> Path:
        return self.folder / "earlier" / f"{datetime.now():%Y%m%d-%H%M%S.%f}"[:-3]


@contextmanager
def claimed(out: str | Path) -> Iterator[Store]:
    """Makes or opens a study's folder, and locks it against other commands. Raises InputError."""
    store = Store(folder := Path(out))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()) and not (folder / MARK).exists():
            raise InputError(f"{folder}: holds something else than a study; choose another --out")
        (folder / MARK).touch()
        lock = FileLock(folder / ".lock", timeout=0).acquire()
    except Timeout:
        raise InputError(f"{folder}: another command is at work there; wait for it, or choose another --out") from None
    except OSError as error:
        raise InputError(f"{folder}: cannot be written: {error.strerror}; choose another --out") from error
    with lock:
        store.tidy()
        store.runs.mkdir(exist_ok=True)
        try:
            yield store
        finally:
            store.tidy()
