"""Splits OpenDSS's lines into names and values, and writes values so that OpenDSS reads each as exactly one."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from cosim.grids.errors import GridFileError, shown

_CLOSERS = {"(": ")", "[": "]", "{": "}", '"': '"', "'": "'"}
_TOKEN = re.compile(
    r"""[ \t]*(?:
        (?P<comment>!|//|$)
      | (?:(?P<quoted>\([^)]*|\[[^\]]*|\{[^}]*|"[^"]*|'[^']*).? | (?P<plain>(?:[^ \t,=!/]|/(?!/))*))
        [ \t]*(?P<delimiter>[,=]?)
    )""",
    re.VERBOSE,
)


class Argument(NamedTuple):
    """`name` is empty for a value that is given by its position. `quote` is its opening quote or bracket, if any."""

    name: str
    value: str
    quote: str = ""

    @property
    def text(self) -> str:
        """The value as OpenDSS gets it. Raises GridFileError if OpenDSS might take it for a file or a variable."""
        if "=" in self.value or re.search(r"(?<![\w.])@", self.value) or not self.value.replace("\t", "").isprintable():
            raise GridFileError(f"{shown(self.value)} is not a plain value; check its brackets, `=` and `@`")
        return f"{self.quote}{self.value}{_CLOSERS.get(self.quote, '')}"


def arguments(line: str) -> list[Argument]:
    """The arguments of a line up to its comment. Spaces and commas separate them."""
    found, name = [], None
    for token in _TOKEN.finditer(line):
        if token["comment"] is not None:
            break
        quoted = token["quoted"]
        value = quoted[1:] if quoted else token["plain"]
        if token["delimiter"] == "=" and name is None:
            name = value
        elif token["delimiter"] == "=":
            raise GridFileError(f"{shown(name)} has no value before {shown(value + '=')}; give it one, or remove it")
        else:
            found.append(Argument(name or "", value, quoted[0] if quoted else ""))
            name = None
    return found


def numbered_lines(content: bytes) -> Iterator[tuple[int, str]]:
    """A text file's lines outside block comments. A byte that is not UTF-8 becomes an escape, so names stay apart."""
    if b"\0" in content:
        raise GridFileError("it is not plain text; save it as UTF-8")
    in_comment = False
    for number, line in enumerate(re.split(r"\r\n?|\n", content.decode("utf-8-sig", "backslashreplace")), 1):
        line = line.strip(" \t\x1a")
        in_comment = in_comment or line.startswith("/*")
        if line and not in_comment:
            yield number, line
        in_comment = in_comment and "*/" not in line
