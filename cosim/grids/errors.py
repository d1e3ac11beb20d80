"""How the grid readers say no: in one line, with nothing else escaping from the libraries that they call."""

import logging
import reprlib
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

MAX_BYTES = 256 * 2**20


class GridFileError(ValueError):
    """The place, the cause and the remedy. `read_grid` puts the file's name in front."""

    def __init__(self, message: str) -> None:
        super().__init__("".join(c if c.isprintable() else " " for c in message))


def shown(value: object) -> str:
    """A value from a file, short enough for a message."""
    if isinstance(value, float):
        return f"{value:.12g}"
    return reprlib.repr(value.item() if hasattr(value, "item") and not hasattr(value, "__len__") else value)


def limit_size(size: int, what: str) -> None:
    if size > MAX_BYTES:
        raise GridFileError(
            f"{what} is over the limit of {MAX_BYTES // 2**20} MiB; save it without results and profiles"
        )


@contextmanager
def wrap_errors(cause: str, remedy: str) -> Iterator[None]:
    """Libraries meet a damaged file with any kind of exception, and a sound one with warnings."""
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
