"""Runs the steps on mosaik. Two small simulators wrap the stages, and pass whole arrays around a ring:

    control ──▶ grid ──▶ the next step's control

`control` also fetches the step's conditions and hands them on, because every further simulator would cost mosaik's
scheduler more than a power flow does. Where no controller has to answer, both advance by a block of steps at a time.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import mosaik_api_v3
from mosaik.async_scenario import AsyncWorld
from mosaik.starters import PythonStarter

from cosim.core.step import Outcome
from cosim.coupling.wiring import CoupledWorld
from cosim.simulation.run import Simulation

StageFunction = Callable[[int, Any], tuple[int, Any]]


class Stage(mosaik_api_v3.Simulator):
    """One entity, whose output is a function of the step's number and of its input.

    The function returns the number of steps that it has covered, and its output.
    """

    def __init__(self, function: StageFunction) -> None:
        model: Any = {"public": True, "params": [], "attrs": ["input", "output"]}
        super().__init__({"type": "time-based", "models": {"Stage": model}})
        self._function = function

    def create(self, num: int, model: str, **params: Any) -> list[Any]:
        return [{"eid": "all", "type": model}]

    def step(self, time: int, inputs: Any, max_advance: int) -> int:
        (given,) = inputs["all"]["input"].values()
        steps, self._value = self._function(time, given)
        return time + steps

    def get_data(self, outputs: Any) -> Any:
        return {"all": {"output": self._value}}


def _stages(simulation: Simulation) -> tuple[StageFunction, StageFunction]:
    """The functions of `control` and of `grid`."""

    def decide(step: int, previous: Outcome) -> tuple[int, Any]:
        conditions = simulation.conditions(step)
        return 1, (conditions, simulation.decide(conditions, previous))

    def decide_block(step: int, previous: Outcome) -> tuple[int, Any]:
        conditions = simulation.conditions_block(step)
        return conditions.count, (conditions, simulation.decide_block(conditions, previous))

    if simulation.takes_blocks:
        return decide_block, lambda step, given: (given[0].count, simulation.advance_block(*given))
    return decide, lambda step, given: (1, simulation.advance(*given))


def cosimulate(simulation: Simulation) -> None:
    """Run all steps of an open simulation, with the scenario's other simulators if it has any."""
    steps, step_s = simulation.resolved.clock.steps, simulation.resolved.clock.step_ms / 1000

    async def run() -> None:
        # mosaik's cache and lazy stepping would add half to a step, and the loop below needs neither.
        world = AsyncWorld(time_resolution=step_s, cache=False, skip_greetings=True, configure_logging=False)

        async def start(name: str, function: StageFunction) -> Any:
            return await (await world.start(PythonStarter(Stage, args=(function,)), name)).Stage()

        try:
            decide, advance = _stages(simulation)
            control, grid = await start("control", decide), await start("grid", advance)
            before = {"output": simulation.resolved.initial_outcome()}
            world.connect(control, grid, ("output", "input"))
            world.connect(grid, control, ("output", "input"), time_shifted=True, initial_data=before)
            await world.run(until=steps, print_progress=False, lazy_stepping=False)
        finally:
            await world.shutdown()

    whole = CoupledWorld(simulation).run if simulation.resolved.scenario.simulators else run
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        in_notebook = False
    else:
        in_notebook = True
    if not in_notebook:
        return asyncio.run(whole())
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, whole()).result()
