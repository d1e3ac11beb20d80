"""The generator controllers' weights that come with gridloop."""

from importlib.resources import files

SHIPPED = ("pss", "dhp", "dhp-exciter", "ctrnn")
OPTIONAL = ("schedule",)
"""Weights that a model may lack."""


def shipped_model(name: str) -> bytes:
    """The content of the weights file of one of `SHIPPED`."""
    return files("agents.generators").joinpath(f"{name}.json").read_bytes()
