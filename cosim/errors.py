"""Errors, sorted by whose fault they are."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from cosim.results.folder import Result

Key: TypeAlias = tuple[str | int, ...]


@dataclass(frozen=True)
class Problem:
    """One thing wrong with the user's input. `message` gives the cause and the remedy."""

    key: Key
    message: str
    place: str = ""
    """The file and line, or the option, that it came from."""

    def __str__(self) -> str:
        key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in self.key).lstrip(".")
        return "  ".join(filter(None, [self.place, f"{key}: {self.message}" if key else self.message]))


class InputError(Exception):
    """Bad input: exit code 2. Nothing was run or written."""

    def __init__(self, problems: str | Sequence[Problem]) -> None:
        self.problems = [Problem((), problems)] if isinstance(problems, str) else list(problems)
        super().__init__("\n".join(map(str, self.problems)))


class SimulatorFailed(Exception):
    """Another mosaik simulator could not be started, failed or stayed silent. The message names it."""


class RunFailed(Exception):
    """The run stopped early: exit code 1. `result` has every step that finished."""

    def __init__(self, result: "Result") -> None:
        super().__init__(result.summary["error"])
        self.result = result


def suggest(word: object, options: Iterable[str], most: int = 20) -> str:
    """The remedy for a word that is not among `options`."""
    lowered = {option.lower(): option for option in options}
    if close := difflib.get_close_matches(str(word).lower()[:200], lowered, 1):
        return f'did you mean "{lowered[close[0]]}"?'
    names = list(lowered.values())
    return f"use one of {', '.join(names[:most])}{', …' if len(names) > most else ''}"
