"""The example scenarios that ship with gridloop."""

from importlib.resources import files
from pathlib import Path


def examples() -> dict[str, Path]:
    """The file of each example, by its name."""
    return {path.stem: path for path in sorted(Path(str(files("cosim.examples"))).glob("*.yaml"))}
