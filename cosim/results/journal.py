"""The write-ahead journal of a run: the finished steps that are not yet in its tables.

It is the folder `unfinished` in the run folder, and is deleted once the summary is written. It holds a header, and a
file of records for each batch of steps. Batch N becomes part N of every table, and only then is its file deleted.
So the parts before the journal's first batch are complete, whenever the process was killed.
An endless run deletes old parts, and so also keeps a checkpoint of its sums here.
"""

import json
import shutil
import struct
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from filelock import BaseFileLock, FileLock

from cosim.core.atomic import write_whole
from cosim.core.events import RunEvent

FOLDER = "unfinished"
_HEADER = "header.json"
_FRAME = struct.Struct("<II")
"""A record's length and CRC-32, which tell a record that was cut off."""
_RESERVE_FILE_BYTES = 2**16
_RESERVE_MARGIN_BYTES = 2**18
"""For the summary, and for what each table's file and folder take beside the values."""


class Header(msgspec.Struct):
    """What is needed to turn records into tables and a summary."""

    columns: dict[str, tuple[str, ...]]
    """Of each table of grid elements, in the order of a record's `values`."""
    more_tables: list[str]
    """The names of those whose `rows` the records hold."""
    about: dict[str, Any]
    """The summary's keys that do not depend on the steps."""
    points: list[tuple[str, str, str, int]] = []
    """Of a hardware run: each point's device, role and name, and its place in a step's values."""
    custom: dict[str, int] = {}
    """How many devices each table of a user's own kind has."""


class Record(msgspec.Struct, array_like=True):
    """Finished steps. A record without `values` has none, and only carries the other fields."""

    steps: int
    """The number of finished steps."""
    figures: dict[str, Any]
    """The summary's figures so far, other than the metrics."""
    values: memoryview = memoryview(b"")
    """The recorded columns one after another, each as (count, elements) 64-bit floats."""
    events: list[RunEvent] = []
    traffic: list[int] | None = None
    """The rows of the table `network`, one after another."""
    rows: dict[str, list[Any]] = {}
    count: int = 1
    """The number of steps in `values`."""


def _plain(value: Any) -> Any:
    return dict(value) if isinstance(value, Mapping) else np.asarray(value).tolist()


_encoder, _decoder = msgspec.msgpack.Encoder(enc_hook=_plain), msgspec.msgpack.Decoder(Record)


class Journal:
    """Writes the journal. It also reserves enough disk space to turn a batch into tables when the disk is full."""

    def __init__(self, run_folder: Path) -> None:
        self._run_folder, self._folder = run_folder, run_folder / FOLDER
        self._lock = lock_of(run_folder)
        self._file: FileIO | None = None
        self._frame = bytearray(_FRAME.size)
        self._reserved_bytes = self._batch_bytes = 0

    def open(self) -> None:
        self._folder.mkdir()
        self._lock.acquire()

    def describe(self, header: Header) -> None:
        """Write or replace the header."""
        write_whole(self._folder / _HEADER, json.dumps(msgspec.to_builtins(header)).encode())

    def begin(self, batch: int) -> None:
        """Start the file of this batch."""
        if self._file is not None:
            self._file.close()
        self._file, self._batch_bytes = FileIO(self._path(batch), "x"), 0

    def append(self, record: Record) -> None:
        """Once this returns, the operating system has the record, and killing the process cannot lose it."""
        assert self._file is not None
        frame = self._frame
        _encoder.encode_into(record, frame, _FRAME.size)
        _FRAME.pack_into(frame, 0, len(frame) - _FRAME.size, zlib.crc32(memoryview(frame)[_FRAME.size :]))
        self._batch_bytes += len(frame)
        written = self._file.write(frame)
        while written < len(frame):
            written += self._file.write(frame[written:])
        self.reserve(0)

    def reserve(self, more_bytes: int) -> None:
        """Keep the space that the tables of this batch need, once it has grown by `more_bytes`."""
        while self._reserved_bytes < self._batch_bytes + more_bytes + _RESERVE_MARGIN_BYTES:
            (self._folder / f"{self._reserved_bytes}.reserve").write_bytes(bytes(_RESERVE_FILE_BYTES))
            self._reserved_bytes += _RESERVE_FILE_BYTES

    def drop(self, batch: int) -> None:
        """Delete the file of a batch, once that batch is in the tables."""
        self._path(batch).unlink(missing_ok=True)

    def save_sums(self, batch: int, content: bytes) -> None:
        """Keep the checkpoint of all steps before this batch. The last one stays too, for those who are reading."""
        write_whole(_checkpoint_path(self._run_folder, batch), content)
        _checkpoint_path(self._run_folder, batch - 2).unlink(missing_ok=True)

    def stop(self) -> None:
        """Take no more records, and give back the reserved space."""
        if self._file is not None:
            self._file.close()
        free_reserve(self._run_folder)

    def unlock(self) -> None:
        self._lock.release()

    def _path(self, batch: int) -> Path:
        return self._folder / f"{batch:07}.steps"


def lock_of(run_folder: Path) -> BaseFileLock:
    """The journal's file lock, which a run holds for as long as its process lives."""
    return FileLock(run_folder / FOLDER / "lock", timeout=0, thread_local=False)


def _checkpoint_path(run_folder: Path, batch: int) -> Path:
    return run_folder / FOLDER / f"{batch:07}.sums"


def read_sums(run_folder: Path, batch: int) -> bytes | None:
    """The checkpoint of all steps before this batch. Only an endless run has one."""
    with suppress(FileNotFoundError):
        return _checkpoint_path(run_folder, batch).read_bytes()
    return None


def exists(run_folder: Path) -> bool:
    return (run_folder / FOLDER / _HEADER).is_file()


def is_in_use(run_folder: Path) -> bool:
    """Whether a run may still add to its journal. Who cannot write the folder cannot tell that its run was killed."""
    if not exists(run_folder) or (run_folder / "summary.json").exists():
        return False
    try:
        with lock_of(run_folder):
            return False
    except OSError:
        return True


def sizes(run_folder: Path) -> dict[str, int]:
    """The bytes in each batch's file, which change with every record."""
    found = {}
    for path in (run_folder / FOLDER).glob("*.steps"):
        with suppress(FileNotFoundError):
            found[path.name] = path.stat().st_size
    return found


def free_reserve(run_folder: Path) -> None:
    for path in (run_folder / FOLDER).glob("*.reserve"):
        path.unlink()


def remove(run_folder: Path) -> None:
    shutil.rmtree(run_folder / FOLDER, ignore_errors=True)


def read(run_folder: Path) -> tuple[Header, int, list[Record]]:
    """The header, the number of the first batch, and the records up to the first that is cut off or missing."""
    header = msgspec.convert(json.loads((run_folder / FOLDER / _HEADER).read_bytes()), Header)
    batches = {}
    for path in sorted((run_folder / FOLDER).glob("*.steps")):
        with suppress(FileNotFoundError):  # A run that is under way has just dropped it.
            batches[int(path.stem)] = path.read_bytes()
    records: list[Record] = []
    for record in (record for content in batches.values() for record in _records(content)):
        if records and record.steps != records[-1].steps + (record.count if record.values else 0):
            break
        records.append(record)
    if not records:
        raise ValueError("it has no record")
    return header, min(batches), records


def _records(content: bytes) -> Iterator[Record]:
    end = 0
    while (start := end + _FRAME.size) <= len(content):
        length, checksum = _FRAME.unpack_from(content, end)
        payload = content[start : (end := start + length)]
        if not payload or zlib.crc32(payload) != checksum:
            return
        yield _decoder.decode(payload)
