"""Tables and progress bars. Nothing printed here is read as markup."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

PLAIN_PROGRESS_S = 10.0


@cache
def console(stderr: bool = False) -> Console:
    """The console on standard output, or on standard error."""
    from rich.console import Console

    return Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=stderr)


def say(text: str) -> None:
    """Prints a result on standard output."""
    console().print(text)


def warn(text: str) -> None:
    """Prints a failure or a status on standard error."""
    console(stderr=True).print(text)


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Prints a table on standard output, with all columns but the first aligned to the right."""
    from rich import box
    from rich.table import Column, Table

    columns = [Column(name, justify="right" if k else "left", overflow="fold") for k, name in enumerate(header)]
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    out = console()
    out.width = out.width if out.is_terminal else 200
    out.print(table, soft_wrap=False, crop=False)


@contextmanager
def progress_bar(label: str, quiet_s: float = 0.0) -> Iterator[Callable[..., None]]:
    """Yields `show(done, total, note="")`. Off a terminal, it prints a line now and then.

    Nothing shows for the first `quiet_s`.
    """
    from rich import progress

    err = console(stderr=True)
    columns = (
        progress.TextColumn("{task.description:<12}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        progress.TextColumn("{task.fields[note]}", markup=False),
    )
    with progress.Progress(
        *columns, console=err, auto_refresh=False, speed_estimate_period=600, disable=not err.is_terminal
    ) as bar:
        task, due, began = bar.add_task(label, total=None, note="", visible=not quiet_s), 0.0, time.monotonic()

        def show(done: float, total: float, note: str = "") -> None:
            nonlocal due
            if (time.monotonic() < due and done < total) or time.monotonic() < began + quiet_s:
                return
            due = time.monotonic() + (0.1 if err.is_terminal else PLAIN_PROGRESS_S)
            bar.update(task, completed=done, total=total, note=note, visible=True, refresh=True)
            if not err.is_terminal:
                left_s = bar.tasks[0].time_remaining
                left = f"{timedelta(seconds=round(left_s))} left" if left_s else ""
                err.print("  ".join(filter(None, [f"{label}: {done / total:4.0%}", note, left])))

        yield show
