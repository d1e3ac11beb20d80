"""Where a training will leave its model."""

from pathlib import Path

from cosim.core.errors import InputError


def check_writable(out: Path) -> None:
    """Tries the new file now, so that a long training does not end with nowhere to go. It makes the folder."""
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.touch(exist_ok=False)
        out.unlink()
    except OSError as error:
        raise InputError(f"{out}: cannot be written: {error.strerror}; choose another --out") from error
