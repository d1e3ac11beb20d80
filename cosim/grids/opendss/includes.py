"""Finds and reads the files that a script names, as Windows would: in any letter case, and with either slash."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from agents.grid.arrays import Floats
from cosim.grids.errors import GridFileError, limit_size, shown
from cosim.grids.opendss.syntax import arguments, numbered_lines

MAX_READS = 50_000


def file_status(path: str | Path) -> object:
    """A file's identity, size and times, which change with it. None if there is no such file."""
    status = os.stat(path) if os.path.isfile(path) else None
    return status and (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


class FeederFiles:
    """All the files of one feeder, which share one limit of size."""

    def __init__(self) -> None:
        self.versions: dict[Path, object] = {}
        """The `file_status` of each file when it was read."""
        self._reads = self._bytes = 0

    def read(self, path: Path) -> bytes:
        """The content of a plain file."""
        self._reads += 1
        if self._reads > MAX_READS:
            raise GridFileError(f"the feeder reads files more than {MAX_READS:,} times; remove repeated includes")
        try:
            if not path.is_file():
                raise GridFileError(f"{'not a plain file' if path.exists() else 'no such file'}; check the path")
            size = path.stat().st_size
            self._bytes += size
            limit_size(self._bytes, "the feeder with all its files")
            self.versions[path] = file_status(path)
            with path.open("rb") as file:
                return file.read(size)
        except OSError as error:
            raise GridFileError(f"{path.name} cannot be read ({error.strerror}); check its permissions") from error

    def numbers(self, path: Path, form: str, columns: range, header: bool = False, is_alone: bool = False) -> Floats:
        """(rows, columns) of a file whose `form` begins with `sng`, `dbl`, or else is text.

        `is_alone` means that the script names no column, so a comma between digits could be a decimal comma.
        """
        content = self.read(path)
        if form[:3] in ("sng", "dbl"):
            kind = np.dtype("<f4" if form.startswith("sng") else "<f8")
            if len(content) % (kind.itemsize * len(columns)):
                raise GridFileError(f"{path.name} is not a whole number of {form[:3]} values; save it again")
            rows = np.frombuffer(content, kind).astype(float).reshape(-1, len(columns))
        else:
            rows = _text_rows(path.name, content, columns, header, is_alone)
        if not len(rows) or not np.isfinite(rows).all():
            raise GridFileError(f"{path.name} is empty, or has a value that is not a finite number; correct it")
        return rows


def _text_rows(name: str, content: bytes, columns: range, header: bool, is_alone: bool) -> Floats:
    if columns == range(1) and not re.search(rb"[^-+.\deE\r\n]", content):
        with suppress(ValueError):  # A plain column is the usual form, and a year of it has many lines.
            return np.array(content.split()[header:], float)[:, None]
    rows = []
    for number, line in list(numbered_lines(content))[header:]:
        if line.startswith(("!", "//")) or not line.strip(","):
            continue
        if ";" in line or ("\t" in line and re.search(r"\d,\d", line)):
            remedy = "save it with commas between the columns, and decimal points"
            raise GridFileError(f"{name}:{number}: {shown(line)} has a semicolon or a decimal comma; {remedy}")
        if is_alone and re.fullmatch(r"[-+]?[\d ]*\d,\d+", line):
            remedy = "write a decimal point, or name the column with `col=`"
            raise GridFileError(f"{name}:{number}: {shown(line)} may have a decimal comma; {remedy}")
        fields = [each.value for each in arguments(line)] if '"' in line else re.split(r"\s*,\s*|\s+", line)
        try:
            rows.append([float(fields[column]) for column in columns])
        except (ValueError, IndexError):
            remedy = "separate columns by commas, and skip a first line with `header=yes`"
            message = f"{name}:{number}: {shown(line)} has no number in column {columns[-1] + 1}; {remedy}"
            raise GridFileError(message) from None
    return np.array(rows)


def find(folder: Path, written: str, exists: Callable[[Path], bool] = Path.is_file, suffix: str = "") -> Path:
    """The file that a script in `folder` names, if need be with `suffix`.

    For an absolute path from another computer, the longest trailing part that exists in `folder` is used.
    """
    text = written.strip().replace("\\", "/")
    parts = [part for part in text.split("/") if part]
    places = [(folder, parts)]
    if re.match(r"/|[A-Za-z]:", text):
        # A path to a network share is never opened, as that would contact its server.
        here = Path(text).is_absolute() and not text.startswith("//")
        places = [(Path(Path(text).anchor), list(Path(text).parts[1:]))] if here else []
        places += [(folder, parts[first:]) for first in range(1, len(parts) + (exists is Path.is_dir))]
    for start, names in places:
        for ending in dict.fromkeys(("", suffix)):
            try:
                path = _walk(start, [*names[:-1], *(name + ending for name in names[-1:])])
                if exists(path):
                    return path
            except OSError:
                continue
    raise GridFileError(f"there is no {shown(written)} in {folder}; correct the path, or copy it there")


def _walk(path: Path, names: list[str]) -> Path:
    for name in names:
        if not (path / name).exists():
            alike = sorted(each for each in os.listdir(path) if each.casefold() == name.casefold())
            if len(alike) > 1:
                raise GridFileError(f"{shown(name)} may be {' or '.join(alike)}; write its exact letter case")
            name = alike[0] if alike else name
        path = path / name
    return path
