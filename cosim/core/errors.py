"""The errors of bad input, of a failed run and of a stopped study."""

import errno
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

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


def within(key: Key, problems: Iterable[Problem]) -> list[Problem]:
    """The problems with `key` put in front of each one's own key."""
    return [replace(problem, key=key + problem.key) for problem in problems]


def full_disk_advice(error: BaseException | None) -> str:
    """The cause and the remedy if the error is a full disk, a quota or a limit on file size. Else it is empty."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"{os.strerror(error.errno)}; free some space, or write to another disk"
    return ""


class InputError(Exception):
    """Bad input: exit code 2. Nothing was run or written."""

    def __init__(self, problems: str | Sequence[Problem]) -> None:
        self.problems = [Problem((), problems)] if isinstance(problems, str) else list(problems)
        super().__init__("\n".join(map(str, self.problems)))


class RunStopped(Exception):
    """Ends a run as failed, for a reason that its message gives in full."""


class SimulatorFailed(RunStopped):
    """Another mosaik simulator could not be started, failed or stayed silent. The message names it."""


class StudyStopped(Exception):
    """A study could not go on: exit code 1. Its finished runs are kept."""


class RunFailed(Exception):
    """The run stopped early: exit code 1. `result` is a `cosim.Result` with every step that finished."""

    def __init__(self, result: Any) -> None:
        super().__init__(result.summary["error"])
        self.result = result
