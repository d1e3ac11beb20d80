"""The co-simulation: scenarios, grid models, runs, studies and their results.

Names are imported when first used, so that `gridloop --help` is instant and a node needs no simulator.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cosim.batch.driver import run_study
    from cosim.batch.results import StudyResult
    from cosim.batch.study import load_study
    from cosim.core.errors import InputError, RunFailed, StudyStopped
    from cosim.hardware.realtime import run_hardware
    from cosim.hardware.replay import replay
    from cosim.hosting.driver import hosting_capacity
    from cosim.hosting.results import HostingResult
    from cosim.running.controller_checker import check_controller
    from cosim.running.offline_diagnosis import diagnose
    from cosim.running.runner import run
    from cosim.scenario.model import Scenario
    from cosim.simulation.loading import load_scenario
    from cosim.simulation.result import Result

_MODULE_OF = {
    "HostingResult": "hosting.results",
    "hosting_capacity": "hosting.driver",
    "InputError": "core.errors",
    "Result": "simulation.result",
    "RunFailed": "core.errors",
    "Scenario": "scenario.model",
    "StudyResult": "batch.results",
    "StudyStopped": "core.errors",
    "load_study": "batch.study",
    "run_study": "batch.driver",
    "check_controller": "running.controller_checker",
    "diagnose": "running.offline_diagnosis",
    "load_scenario": "simulation.loading",
    "replay": "hardware.replay",
    "run": "running.runner",
    "run_hardware": "hardware.realtime",
}
__all__ = [
    "HostingResult",
    "InputError",
    "Result",
    "RunFailed",
    "Scenario",
    "StudyResult",
    "StudyStopped",
    "check_controller",
    "diagnose",
    "hosting_capacity",
    "load_scenario",
    "load_study",
    "replay",
    "run",
    "run_hardware",
    "run_study",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'cosim' has no attribute {name!r}")
    return getattr(import_module(f"cosim.{_MODULE_OF[name]}"), name)
