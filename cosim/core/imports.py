"""Loads the large libraries at the start of a process."""

import gc
from importlib import import_module
from types import ModuleType


def import_without_gc(name: str) -> ModuleType:
    """The collector would go through the libraries' objects again and again: as they load, in the run and at exit."""
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()
