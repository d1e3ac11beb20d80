"""The stages of a three-phase step: those of the main kernel, with this power flow in place of its own."""

from typing import Any

from cosim.kernel import stages
from cosim.kernel.phases import controls, factor_arrays, network_arrays, power_flow, results
from cosim.kernel.stages import run_stages as run_main_stages

TITLE = "three-phase power flow"
TYPES = stages.TYPES | factor_arrays.TYPES | network_arrays.TYPES


def run_stages(arrays: Any, stage: int) -> int:
    """As `cosim.kernel.stages.run_stages`. It returns `NEWTON` where its own iteration does not converge."""
    while stage >= 0 and stage != stages.DONE and stage != stages.DIVERGED:
        if stage == stages.OTHER_PREPARE:
            if power_flow.has_switched(arrays):
                return stages.NEW_NETWORK
            stage = stages.INJECT
        elif stage == stages.INJECT:
            power_flow.inject(arrays)
            stage = stages.SEARCH
        elif stage == stages.OTHER_SOLVE:
            if not power_flow.solve(arrays):
                return stages.NEWTON
            stage = stages.SOLVED
        elif stage == stages.SOLVED:
            power_flow.inverter_voltages(arrays)
            stage = stages.RESPOND
        elif stage == stages.OTHER_RESULTS:
            power_flow.complete(arrays)
            if controls.regulate(arrays):
                stage = stages.OTHER_PREPARE
            else:
                results.write_results(arrays)
                stage = stages.SETTLE
        else:
            stage = run_main_stages(arrays, stage)
    return stage
