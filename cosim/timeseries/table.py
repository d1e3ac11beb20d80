"""A file's data rows under their headers, before any cell is interpreted."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from unicodedata import normalize

import pyarrow as pa
import pyarrow.compute as pc

from agents.grid.arrays import Ints
from cosim.core.errors import InputError, Problem
from cosim.timeseries.units import without_unit

SAMPLE = 300
"""How many rows are looked at to tell what a column holds, or where the data starts."""


def input_error(key: str, message: str) -> InputError:
    """An InputError about the key `key` of an entry of `profiles:`."""
    return InputError([Problem((key,), message)])


def normalised(text: str) -> str:
    """The text in the form in which names are compared: lower case, single spaces and Unicode NFKC."""
    return " ".join(normalize("NFKC", text).casefold().split())


def quoted(texts: Sequence[str], most: int = 12) -> str:
    """The first `most` texts, in quotes, for a message."""
    return ", ".join(f'"{text:.80}"' for text in texts[:most]) + (", …" if len(texts) > most else "")


@dataclass(frozen=True, eq=False)
class CellTable:
    """A file's table, as columns of cells. `lines` has each row's number in the file, for messages."""

    name: str
    headers: list[str]
    labels: list[list[str]]
    """For each column, its cells in all header rows."""
    columns: list[pa.Array]
    """Trimmed text with no nulls, or numbers."""
    lines: Ints
    notes: list[list[str]]
    """The rows of the title and the footer."""
    separator: str = ""
    place: str = "line"
    """What the numbers in `lines` count: a file's lines, or a sheet's rows or columns."""
    descriptive: frozenset[int] = frozenset()
    """The columns that describe a row, and hold no values of the series even if they are numbers."""

    @property
    def places(self) -> str:
        """The start of a message about a row, such as `meter.csv, line `."""
        return f"{self.name}, {self.place} "

    def error(self, key: str, message: str, row: int | None = None) -> InputError:
        return input_error(key, f"{self.name if row is None else self.places + str(self.lines[row])}: {message}")

    def text(self, column: int, rows: int | None = None) -> pa.Array:
        return pc.fill_null(self.columns[column][:rows].cast(pa.string()), "")

    def cell(self, column: int, row: int) -> str:
        return self.columns[column][row].cast(pa.string()).as_py() or ""

    def sample(self, column: int) -> list[str]:
        return [cell for cell in self.text(column, SAMPLE).to_pylist() if cell]

    def take(self, rows: Ints) -> "CellTable":
        return replace(self, columns=[column.take(rows) for column in self.columns], lines=self.lines[rows])

    def names(self, column: int) -> set[str]:
        """A column's full names, normalised: its header and its header cells, each with and without the unit."""
        texts = [self.headers[column], *self.labels[column]]
        return {normalised(name) for text in texts for name in (text, without_unit(text))} - {""}

    def find(self, wanted: str, key: str) -> int:
        """The column with this header, else the only one with this part in its header."""
        part, every = normalised(wanted), range(len(self.headers))
        found = (
            [at for at in every if self.headers[at] == wanted]
            or [at for at in every if part in self.names(at)]
            or [at for at in every if part in normalised(" ".join(self.labels[at]))]
        )
        if len(found) == 1 and not self._cuts_number(part, found[0]):
            return found[0]
        if len(found) < 2:
            raise self.error(key, f'no column is called "{wanted}"; use one of {quoted(self.headers, 40)}')
        raise self.error(key, f'"{wanted}" fits {quoted([self.headers[at] for at in found])}; write more of one')

    def _cuts_number(self, part: str, column: int) -> bool:
        """Whether `part` ends inside a number of the column's header, as `Load 1` does in `Load 12`."""
        text = normalised(" ".join([self.headers[column], *self.labels[column]]))
        return part[-1].isdigit() and not re.search(re.escape(part) + r"(?!\d)", text)
