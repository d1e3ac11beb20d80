"""Reads a run folder's summary and tables, and reserves a new folder."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, ClassVar, NamedTuple
from weakref import WeakSet

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from agents.config.suggestions import suggest
from cosim.core.arguments import check_argument
from cosim.core.errors import InputError
from cosim.core.names import safe_name
from cosim.grids.names import stored_names

VERSION = 1
NO_ROWS = (-math.inf, -math.inf)


class Recovered(NamedTuple):
    """What the journal of a run that did not end adds to its folder."""

    summary: dict[str, Any]
    batch: int
    """The number of the first part that may be incomplete on the disk."""
    tables: dict[str, pa.Table]
    """The rows from that part on."""


class RunFolder:
    """Reads a run's summary and tables. `Result` also completes the folder of a run that was killed."""

    _opened: ClassVar[WeakSet["RunFolder"]] = WeakSet()

    def __init__(self, folder: str | Path, recovered: Recovered | None = None) -> None:
        self._opened.add(self)
        self.folder, self._recovered = Path(folder), recovered
        self.summary = self._recovered.summary if self._recovered else self.read_json("summary.json")
        if self.summary.get("version") != VERSION or "cost_eur" not in self.summary:
            raise InputError(f"{folder}: is not a run folder of version {VERSION}, which this release reads")

    @classmethod
    def move(cls, folder: Path, target: Path) -> None:
        """Rename a run's folder, given as a resolved path. The results that are open keep reading their own run."""
        inside = [each for each in cls._opened if each.folder.resolve().is_relative_to(folder)]
        places = [target / each.folder.resolve().relative_to(folder) for each in inside]
        folder.rename(target)
        for each, place in zip(inside, places, strict=True):
            each.folder = place

    def read_json(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads((self.folder / name).read_bytes()))
        except OSError as error:
            raise InputError(f"{self.folder}: has no {name}; name the folder of a run") from error
        except (ValueError, TypeError) as error:
            raise InputError(f"{self.folder / name}: is damaged ({error}); run the scenario again") from error

    @property
    def tables(self) -> list[str]:
        """The names of the recorded tables."""
        stored = {path.name for path in self.folder.iterdir() if any(path.glob("part-*.parquet"))}
        return sorted(stored.union(self._recovered.tables if self._recovered else ()))

    def table(self, name: str, names: bool = False) -> pd.DataFrame:
        """A recorded table, such as `bus`, with a row for each step and element.

        With `names`, the column `name` after `index` has each element's name in the grid, or is blank if it has none.
        """
        frame = pa.concat_tables(self.parts(name), promote_options="default").to_pandas()
        if names and "index" in frame and "name" not in frame:
            tables = frame["point"].str.partition(".").get(0) if "point" in frame else frame.get("target")
            targets = [(name, frame["index"])] if tables is None else frame["index"].groupby(tables)
            column = pd.Series(None, frame.index, dtype=object)
            for target, index in targets:
                column[index.index] = index.map(self.names(str(target)))
            frame.insert(list(frame).index("index") + 1, "name", column)
        return frame

    def names(self, table: str) -> dict[int, str]:
        """The name of each element of a grid's table that has one, by its index."""
        try:
            return stored_names(self.read_json("grid.json"), table)
        except (KeyError, TypeError, AttributeError, json.JSONDecodeError) as error:
            raise InputError(f"{self.folder / 'grid.json'}: is damaged ({error}); run the scenario again") from error

    def parts(
        self, name: str, columns: list[str] | None = None, span_ms: tuple[int, int] | None = None
    ) -> Iterator[pa.Table]:
        """A table piece by piece, in order of time, for runs too long to hold in memory.

        With `span_ms`, a start and an end in milliseconds since 1970, pieces outside that span may be left out.
        """
        check_argument("name", name, str, 'the name of a table, such as "bus"')
        if name not in (tables := self.tables):
            raise InputError(f"{self.folder}: has no table {name!r}; {suggest(name, tables)}")
        recovered = self._recovered
        for path in part_paths(self.folder, name):
            is_complete = recovered is None or part_number(path) < recovered.batch
            if is_complete and (span_ms is None or part_overlaps(path, span_ms)):
                yield read_part(path, columns)
        if recovered is not None and (last := recovered.tables.get(name)) is not None:
            yield last if columns is None else last.select(columns)

    @property
    def missed(self) -> list[str]:
        """The scenario's expectations that were not met, in words."""
        return self.summary["missed"]


def part_path(folder: Path, table: str, number: int) -> Path:
    """The Parquet file that holds batch `number` of a table."""
    return folder / table / f"part-{number:07}.parquet"


def part_paths(folder: Path, table: str) -> list[Path]:
    """The Parquet files of a table, in order of time. The table `*` stands for all."""
    return sorted(folder.glob(f"{table}/part-*.parquet"))


def part_number(path: Path) -> int:
    return int(path.stem.removeprefix("part-"))


def read_part(path: Path, columns: list[str] | None = None) -> pa.Table:
    with _opened_part(path) as file:
        return file.read(columns, use_threads=False)


def part_span_ns(path: Path) -> tuple[float, float]:
    """A part's earliest and latest time, by the statistics of its first column, `time`.

    It is `NO_ROWS` if it has no rows, and the span has no bounds if it has no statistics.
    """
    with _opened_part(path) as file:
        groups = (file.metadata.row_group(number) for number in range(file.num_row_groups))
        times = [group.column(0).statistics for group in groups if group.num_rows]
    if not all(each and each.has_min_max for each in times):
        return -math.inf, math.inf
    return (min(each.min_raw for each in times), max(each.max_raw for each in times)) if times else NO_ROWS


def part_overlaps(path: Path, span_ms: tuple[int, int]) -> bool:
    """Whether a part may have rows in that span."""
    earliest_ns, latest_ns = part_span_ns(path)
    return latest_ns >= 1_000_000 * int(span_ms[0]) and earliest_ns < 1_000_000 * int(span_ms[1])


@contextmanager
def _opened_part(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path) as file:
            yield file
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{path}: is damaged ({error}); run the scenario again") from error


def flatten(data: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested keys joined with dots, as in `cost_eur.total`."""
    flat: dict[str, Any] = {}
    for key, value in data.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat


def claim_folder(out: str | Path | None, name: str) -> Path:
    """Reserve a new or empty run folder: `out`, or by default runs/NAME-TIME. Raises InputError if it is in use."""
    if out is None:
        stem = f"{safe_name(name).strip('-.') or 'run'}-{datetime.now():%Y%m%d-%H%M%S}"
        taken = len(list(Path("runs").glob(f"{stem}*")))
        out = Path("runs", f"{stem}-{taken + 1}" if taken else stem)
    folder = Path(out)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise FileExistsError
        (folder / "scenario.yaml").touch(exist_ok=False)
    except FileExistsError as error:
        raise InputError(f"{folder}: is already in use, and is never overwritten; choose another --out") from error
    except OSError as error:
        raise InputError(f"{folder}: cannot be written: {error.strerror}; choose another --out") from error
    return folder
