"""The sequence of stages in a steady-state step, repeated for as many steps as are asked for.

`run_stages` is a state machine. It returns at a stage that needs Python, and is then called with the next stage.
"""

from typing import Any

import numpy as np

from agents.grid.portable import fill
from agents.powerflow.equilibrium import FOUND, TRY_AGAIN, begin_search, continue_search, search_arrays
from cosim.kernel import cost, cost_arrays, device_arrays, devices, network_arrays, power_flow, simplified_newton
from cosim.kernel.workspace import TABLE, next_step, record_type

TITLE = "simulation kernel"
ACT, PREPARE, INJECT, SEARCH, SOLVE, SOLVED, RESPOND, FAILED, REGULATE, SETTLE, SETTLE_DIVERGED = range(11)
DONE, NEW_NETWORK, NEWTON, DIVERGED, OTHER_PREPARE, OTHER_SOLVE, OTHER_RESULTS = range(11, 18)
"""The stages at which `run_stages` returns. The last three call an external power flow, such as `runpp`."""
BOOK = 18
"""The stage that adds up the cost of solved steps. It is a separate call, which may come much later."""

RUN = record_type(floats="hours", ints="step end valid_steps", bools="is_instant cars_can_lack other_solver")
TYPES = {
    **TABLE,
    "run": RUN,
    **{name: array.dtype for name, array in search_arrays(np.zeros(0), 0.0).items()},
    **device_arrays.TYPES,
    **network_arrays.TYPES,
    **simplified_newton.TYPES,
    **cost_arrays.TYPES,
}
"""The element type of each array of the workspace."""


def run_stages(arrays: Any, stage: int) -> int:
    """Go on from `stage` until the step `run.end` is reached, or a stage needs Python. Returns that stage."""
    run = arrays["run"][0]
    if stage == BOOK:
        while run.step < run.end:
            cost.book(arrays)
            next_step(arrays)
            run.step += 1
        return DONE
    while stage < DONE:
        if stage == ACT:
            devices.act(arrays)
            stage = PREPARE
        elif stage == PREPARE:
            stage = OTHER_PREPARE if run.other_solver else NEW_NETWORK if power_flow.has_switched(arrays) else INJECT
        elif stage == INJECT:
            power_flow.inject(arrays)
            stage = SEARCH
        elif stage == SEARCH:
            devices.respond(arrays)
            begin_search(arrays)
            stage = SOLVE
        elif stage == SOLVE:
            stage = OTHER_SOLVE if run.other_solver else SOLVED if power_flow.solve(arrays) else NEWTON
        elif stage == SOLVED:
            power_flow.inverter_voltages(arrays)
            stage = RESPOND
        elif stage == REGULATE:
            stage = PREPARE if devices.regulate(arrays) else SETTLE
        elif stage >= SETTLE:
            devices.settle(arrays, stage == SETTLE_DIVERGED)
            next_step(arrays)
            run.step += 1
            stage = ACT if run.step < run.end else DONE
        else:
            stage = _after_a_power_flow(arrays, stage == RESPOND)
    return stage


def _after_a_power_flow(arrays: Any, solved: bool) -> int:
    if solved:
        devices.respond(arrays)
    answer = continue_search(arrays, solved)
    if answer == TRY_AGAIN:
        return SOLVE
    if answer != FOUND:
        fill(arrays["sgen.vm_pu"], 1.0)
        return DIVERGED
    if arrays["run"][0].other_solver:
        return OTHER_RESULTS
    power_flow.results(arrays)
    return REGULATE
