"""A run's folder that is read repeatedly, perhaps while its run writes to it."""

import math
import os
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import takewhile
from pathlib import Path

import pyarrow as pa

from cosim.core.errors import InputError
from cosim.results import journal
from cosim.results.folder import NO_ROWS, RunFolder, part_number, part_span_ns, read_part
from cosim.simulation.recovery import JournalReader
from cosim.simulation.result import Result

ATTEMPTS = 5
"""How often reading the journal is tried. It can fail while the run moves a batch of steps into its tables."""


class GrowingFolder(RunFolder):
    """A run folder with the steps finished at the last `refresh`, including those that are only in the journal.

    The cost of a refresh, or of reading a short span of time, does not grow with the run. A shallow copy is not
    affected by later refreshes.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self.is_under_way = folder, True
        self._reader, self._journal_sizes = JournalReader(folder), dict[str, int]()
        self._span_ns = lru_cache(4096)(_span_ns)
        self._recovered = None
        self._stored: dict[str, list[Path]] = {}
        self.refresh()

    def refresh(self) -> None:
        """Reads the new steps. The folder of a run that was killed is completed, as by any other reader."""
        for _ in range(ATTEMPTS - 1):
            with suppress(InputError):
                return self._refresh()
        return self._refresh()

    @property
    def tables(self) -> list[str]:
        return sorted({*self._stored, *(self._recovered.tables if self._recovered else ())})

    def parts(
        self, name: str, columns: list[str] | None = None, span_ms: tuple[int, int] | None = None
    ) -> Iterator[pa.Table]:
        if name not in self.tables:
            raise InputError(f"{self.folder}: has no table {name!r}")
        paths, recovered = self._stored.get(name, []), self._recovered
        if span_ms is not None:
            start_ns, end_ns = (1_000_000 * int(edge) for edge in span_ms)
            later = paths[bisect_left(paths, True, key=lambda path: self._span_ns(path)[1] >= start_ns) :]
            paths = list(takewhile(lambda path: self._span_ns(path)[0] < end_ns, later))
        for path in paths:
            try:
                yield read_part(path, columns)
            except InputError:
                if path.exists():  # An endless run deletes its oldest parts.
                    raise
        if recovered is not None and (last := recovered.tables.get(name)) is not None:
            yield last if columns is None else last.select(columns)

    def _refresh(self) -> None:
        if not self.is_under_way:
            return
        if not journal.is_in_use(self.folder):
            ended = Result(self.folder)
            self.summary, self._recovered, self.is_under_way = ended.summary, ended._recovered, False
            self._stored = self._listed()
        elif (sizes := journal.sizes(self.folder)) != self._journal_sizes:
            before, now = self._recovered, self._reader.read(under_way=True)
            self.summary, self._recovered, self._journal_sizes = now.summary, now, sizes
            if before is None or before.batch != now.batch:
                self._stored = self._listed()

    def _listed(self) -> dict[str, list[Path]]:
        """The complete parts of each table that has any, in order of time."""
        end, stored = self._recovered.batch if self._recovered else math.inf, {}
        for table in (each for each in self.folder.iterdir() if each.is_dir()):
            names = sorted(name for name in os.listdir(table) if name.startswith("part-") and name.endswith(".parquet"))
            stored[table.name] = [path for name in names if part_number(path := table / name) < end]
        return {name: paths for name, paths in stored.items() if paths}


def _span_ns(path: Path) -> tuple[float, float]:
    """The time span of a part. An empty or deleted part sorts first, as only the oldest parts can be such."""
    try:
        return part_span_ns(path)
    except InputError:
        if path.exists():
            raise
        return NO_ROWS
