"""Checks the arguments of the public Python functions, so that a wrong one raises InputError."""

import os
from collections.abc import Mapping
from typing import Any

from cosim.core.errors import InputError


def check_argument(name: str, value: Any, kinds: Any, expected: str) -> None:
    """Raises InputError unless `value` is an instance of `kinds`. `expected` describes them in words."""
    if not isinstance(value, kinds):
        got = "None" if value is None else f"a value of type {type(value).__name__}"
        raise InputError(f"{name}: got {got}, but expected {expected}")


def check_folder(name: str, value: Any, optional: bool = False) -> None:
    """Raises InputError unless `value` is a path."""
    if value is not None or not optional:
        check_argument(name, value, str | os.PathLike, "the path of a folder")


def check_overrides(overrides: Any) -> None:
    """Raises InputError unless `overrides` is None or has values by dotted key."""
    check_argument("overrides", overrides, Mapping | None, 'values by dotted key, such as {"time.duration": "2d"}')
    for key in overrides or ():
        check_argument("a key of overrides", key, str, 'a dotted key, such as "time.duration"')


def check_progress(progress: Any) -> None:
    """Raises InputError unless `progress` is None or can be called."""
    if not callable(progress):
        check_argument("progress", progress, type(None), "a function of the finished and the total steps")
