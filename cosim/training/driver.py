"""What every training does, whatever it trains: check the libraries and the output file, use one thread, and save."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from threadpoolctl import threadpool_limits

from agents.config.extras import how_to_install
from cosim.core.atomic import write_whole
from cosim.core.errors import InputError


def require(*libraries: str) -> None:
    """Raises InputError, with the command that installs them, if any of these optional libraries is missing."""
    if missing := [name for name in libraries if find_spec(name) is None]:
        extra = "dynamics" if missing == ["cmaes"] else "train"
        raise InputError(f"training needs {', '.join(missing)}; {how_to_install(extra)}")


@contextmanager
def training_into(out: Path, library: str = "torch", suffix: str = "") -> Iterator[Callable[[bytes], None]]:
    """The context of one training with `library`. Yields the function that saves the model's content as `out`.

    `out` must be a new file, with `suffix` if one is given. It is tried first, so that a long training does not end
    with nowhere to save. Inside, the numerical libraries use one thread, so that a seed always gives the same model.
    """
    require(library)
    if suffix and out.suffix != suffix:
        raise InputError(f"--out: {out} must be a new {suffix} file")
    if out.exists():
        raise InputError(f"{out}: exists already, and is never overwritten; choose another --out")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.touch(exist_ok=False)
        out.unlink()
    except OSError as error:
        raise InputError(f"{out}: cannot be written: {error.strerror}; choose another --out") from error
    if library == "torch":
        import_module("torch").set_num_threads(1)
    with threadpool_limits(1):
        yield lambda content: write_whole(out, content)
