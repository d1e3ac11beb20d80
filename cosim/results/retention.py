"""The rule that keeps an endless run's tables within a limit of disk space: the oldest parts are deleted.

The tables that a replay needs, and the tables of events and violations, are kept from the first step on, until they
take half of the limit. So the beginning of a run can always be replayed, and its latest steps can always be read.
"""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from cosim.core.atomic import replacing, write_whole
from cosim.core.errors import InputError
from cosim.results.folder import part_number, part_path, part_paths

FILE = "kept.json"
DEFAULT_LIMIT_GB = 10.0
SPARED = ("events", "violations", "points", "agents")
MIN_KEPT_BATCHES = 2
"""This many of the latest batches stay, whatever the limit is."""
_BLOCK_BYTES = 4096
_MARKED = "price"
"""Each batch has a part of this table. Its metadata hold the run's steps and digest at the batch's end."""


class Kept(msgspec.Struct):
    """What is left of an endless run of which parts were deleted."""

    limit_gb: float
    first_step: int = 0
    """All tables are complete from this step on."""
    spared_steps: int = 0
    """The `SPARED` tables also have this many steps from the start."""
    spared_digest: str = ""
    """The run's digest after the first `spared_steps` steps."""

    @property
    def is_replayable(self) -> bool:
        """Whether the `SPARED` tables have all steps."""
        return self.spared_steps == self.first_step

    @property
    def note(self) -> str:
        """The note on the deleted steps, for the run's summary."""
        replayed = "all steps" if self.is_replayable else f"the first {self.spared_steps:,} steps"
        return (
            f"To stay within {self.limit_gb:.3g} GB, the first {self.first_step:,} steps were deleted from the tables. "
            f"The summary covers all steps. Events and violations are kept for {replayed}, which `gridloop hil replay` "
            "can repeat."
        )


def read_kept(folder: Path) -> Kept | None:
    """The run's `kept.json`, or None if nothing was deleted from the run. Raises InputError."""
    try:
        return msgspec.json.decode((folder / FILE).read_bytes(), type=Kept)
    except FileNotFoundError:
        return None
    except (OSError, ValueError) as error:
        raise InputError(f"{folder / FILE}: is damaged ({error}); restore it") from error


def deletion_notes(folder: Path) -> list[str]:
    """A note on what was deleted from that run, if anything was."""
    return [kept.note] if (kept := read_kept(folder)) else []


def marked(tables: dict[str, pa.Table], steps: int, digest: str) -> dict[str, pa.Table]:
    """A batch's tables, with the run's steps and digest at its end, which `Retention` reads when it deletes them."""
    return tables | {_MARKED: tables[_MARKED].replace_schema_metadata({"steps": str(steps), "digest": digest})}


class Retention:
    """Deletes old parts while a run writes new ones."""

    def __init__(self, folder: Path, limit_gb: float | None) -> None:
        """The default limit is `DEFAULT_LIMIT_GB`, or half of the disk's free space if that is less."""
        self._folder = folder
        self._kept = Kept(limit_gb or min(DEFAULT_LIMIT_GB, shutil.disk_usage(folder).free / 2e9))
        self._oldest = self._used_bytes = self._spared_bytes = 0

    def add(self, batch: int, tables: Iterable[str]) -> None:
        """Counts a batch whose parts were just written, and deletes old batches if the limit is exceeded.

        `tables` are the names of all tables.
        """
        names = set(tables)
        self._used_bytes += self._size(batch, names)
        while self._used_bytes > 1e9 * self._kept.limit_gb and self._oldest <= batch - MIN_KEPT_BATCHES:
            if part_path(self._folder, _MARKED, self._oldest).exists():
                self._delete(self._oldest, names)
                self._oldest += 1
            else:  # The user has moved old parts away.
                self._oldest = min(n for n in map(part_number, part_paths(self._folder, _MARKED)) if n > self._oldest)
                self._used_bytes = _size(part_paths(self._folder, "*"))

    def _delete(self, batch: int, names: set[str]) -> None:
        kept, mark = self._kept, pq.read_schema(part_path(self._folder, _MARKED, batch)).metadata
        spared_bytes = self._spared_bytes + self._size(batch, SPARED)
        if kept.is_replayable and (spared_bytes <= 1e9 * kept.limit_gb / 2 or not batch):
            self._spared_bytes, names = spared_bytes, names.difference(SPARED)
            kept.spared_steps, kept.spared_digest = int(mark[b"steps"]), mark[b"digest"].decode()
        kept.first_step = int(mark[b"steps"])
        # The file is written before the parts are deleted, so that it is right even if the process is killed.
        write_whole(self._folder / FILE, msgspec.json.encode(kept))
        self._used_bytes -= self._size(batch, names)
        for name in names:
            with suppress(FileNotFoundError):
                _remove(part_path(self._folder, name, batch))

    def _size(self, batch: int, names: Iterable[str]) -> int:
        """The bytes that these tables' parts take on the disk."""
        return _size(part_path(self._folder, name, batch) for name in names)


def _size(paths: Iterable[Path]) -> int:
    return sum(-(-path.stat().st_size // _BLOCK_BYTES) * _BLOCK_BYTES for path in paths if path.exists())


def _remove(path: Path) -> None:
    """Deletes a part. A table's only part is emptied, so that the table keeps its columns."""
    with os.scandir(path.parent) as entries:
        is_only = all(entry.name == path.name for entry in entries)
    if is_only:
        empty = pq.read_schema(path).empty_table()
        with replacing(path) as partial:
            pq.write_table(empty, partial)
    else:
        path.unlink()
