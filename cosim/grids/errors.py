"""The error of the grid readers, and the conversion of other libraries' exceptions to it."""

import logging
import reprlib
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

MAX_BYTES = 256 * 2**20


class GridFileError(ValueError):
    """An error in a grid file, as one line with place, cause and remedy. `read_grid` adds the file's name."""

    def __init__(self, message: str) -> None:
        super().__init__("".join(c if c.isprintable() else " " for c in message))


def shown(value: object) -> str:
    """A value from a file, short enough for a message."""
    if isinstance(value, float):
        return f"{value:.12g}"
    return reprlib.repr(value.item() if hasattr(value, "item") and not hasattr(value, "__len__") else value)


def limit_size(size: int, what: str) -> None:
    """Raises GridFileError if `size`, in bytes, is over the limit. `what` is the subject of the message."""
    if size > MAX_BYTES:
        raise GridFileError(
            f"{what} is over the limit of {MAX_BYTES // 2**20} MiB; save it without results and profiles"
        )


@contextmanager
def wrap_errors(cause: str, remedy: str) -> Iterator[None]:
    """Turns any exception into a GridFileError, and silences warnings and logging meanwhile.

    Libraries raise any kind of exception for a damaged file, and often warn about a valid one.
    """
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except GridFileError:
        raise
    except Exception as error:
        raise GridFileError(f"{cause} ({type(error).__name__}: {str(error)[:120]}); {remedy}") from error
    finally:
        logging.disable(before)
