"""Brings a controller that calls `breakpoint()` into the run's own process, where the debugger has the terminal."""

import ast
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from agents.config.user_modules import source_files
from agents.interface.registry import BUILT_IN
from agents.runtime.transports import Transport
from cosim.scenario.controller import OWN, ControllerSettings
from cosim.simulation.build import ResolvedScenario
from cosim.simulation.run import connect_agents


def breakpoint_in(settings: ControllerSettings) -> str:
    """The file and line at which the user's code of a controller starts a debugger. Empty if it has none."""
    starters = {"set_trace"} | (set() if os.environ.get("PYTHONBREAKPOINT") == "0" else {"breakpoint"})
    for name, path in ({} if settings.kind in BUILT_IN else source_files(settings.kind)).items():
        if {"site-packages", "dist-packages"}.isdisjoint(path.parts):
            with suppress(SyntaxError, ValueError, OSError):
                for call in (node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.Call)):
                    if ast.unparse(call.func).rpartition(".")[2] in starters:
                        return f"{name}:{call.lineno}"
    return ""


def debugging_notes(settings: ControllerSettings) -> list[str]:
    """A note if the agents have to run in process, although the scenario gives each a process of its own."""
    if settings.transport == "inproc" or set(settings.placement) != {OWN} or not (place := breakpoint_in(settings)):
        return []
    return [
        f"{place} starts a debugger, so the agents ran in the run's own process, and not over {settings.transport}."
    ]


@contextmanager
def working_breakpoints() -> Iterator[None]:
    """A context in which `breakpoint()` stops in a notebook too.

    Jupyter's kernel gives that call to debugpy, which ignores it unless the editor's own debugger is attached.
    """
    hook = sys.breakpointhook
    if str(getattr(hook, "__module__", "")).startswith("debugpy") and not sys.modules["debugpy"].is_client_connected():
        sys.breakpointhook = sys.__breakpointhook__
    try:
        yield
    finally:
        sys.breakpointhook = hook


def connect_in_process(resolved: ResolvedScenario) -> Transport:
    """The scenario's agents in this process, whatever its transport is. They decide the same."""
    controller = resolved.scenario.controller.model_copy(update={"transport": "inproc"})
    return connect_agents(replace(resolved, scenario=resolved.scenario.model_copy(update={"controller": controller})))
