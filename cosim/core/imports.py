"""Loads the large libraries at the start of a process."""

import gc
from importlib import import_module
from types import ModuleType


def import_without_gc(name: str) -> ModuleType:
    """Import a module with the garbage collector paused, and exclude the loaded objects from later collections.

    Otherwise the collector scans them many times: as they load, in the run and at exit.
    """
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()
