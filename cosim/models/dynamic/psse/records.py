"""The free format of PSS/E files: values separated by commas or blanks, quoted texts, and `/` before a comment."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from cosim.grids.errors import GridFileError, shown

_VALUE = re.compile(r"""\s*(?:(?P<value>'[^']*'|"[^"]*"|[^\s,'"/]+)\s*,?|,|(?P<end>/|$))""")


@dataclass(frozen=True)
class Line:
    """A line of a file. It is split into values only on demand, as a title may hold any text."""

    place: str
    """The file's name and the line's number, for messages."""
    text: str

    def split(self) -> tuple[list[str], bool]:
        """The values without their quotes, and whether a `/` follows them. A value that is left out is ""."""
        values, position = list[str](), 0
        while found := _VALUE.match(self.text, position):
            if found["end"] is not None:
                return values, bool(found["end"])
            values.append((found["value"] or "").strip("'\"").strip())
            position = found.end()
        raise GridFileError(f"{self.place}: a quotation mark is not closed; close it")


def lines_of(path: Path) -> Iterator[Line]:
    """The lines of a PSS/E file, without the column headings, which begin with `@!`."""
    for number, text in enumerate(path.read_text("utf-8-sig", errors="replace").split("\n"), 1):
        if not text.lstrip().startswith("@!"):
            yield Line(f"{path.name}:{number}", text)


class PsseRecord:
    """Values under the field names of the PSS/E manual.

    `layout` lists the fields in order, as `NAME` or `NAME=default`.
    """

    def __init__(self, place: str, values: list[str], layout: str) -> None:
        self.place = place
        self._values = _defaults(layout) | {k: x for k, x in zip(_defaults(layout), values, strict=False) if x}

    def __getitem__(self, field: str) -> float:
        """The field's number."""
        if not (text := self._values[field]):
            raise self.error(f"{field} is missing", "give it")
        try:
            if math.isfinite(number := float(text)):
                return number
        except ValueError:
            pass
        raise self.error(f"{field} is {shown(text)}", "give a number")

    def text(self, field: str) -> str:
        return self._values[field]

    def code(self, field: str, *allowed: int) -> int:
        """The value of a field that holds an integer code. Raises GridFileError if it is not one of `allowed`."""
        if self[field] not in allowed:
            raise self.error(f"{field} is {self[field]:g}", f"give one of {', '.join(map(str, allowed))}")
        return int(self[field])

    def error(self, cause: str, remedy: str) -> GridFileError:
        """An error that names this record's file and line, for the caller to raise."""
        return GridFileError(f"{self.place}: {cause}; {remedy}")


@cache
def _defaults(layout: str) -> dict[str, str]:
    return {name: default for name, _, default in (field.partition("=") for field in layout.split())}
