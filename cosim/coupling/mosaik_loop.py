"""Runs the steps on mosaik. Three small simulators wrap the stages, and pass whole arrays around a ring:

    environment ──▶ control ──▶ grid ──▶ the next step's environment

Each hands on what the next needs, because every further connection would cost mosaik's scheduler more than
a power flow does. The ring also keeps the environment from running ahead and filling the memory.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import mosaik_api_v3
from mosaik.async_scenario import AsyncWorld
from mosaik.starters import PythonStarter

from cosim.coupling.wiring import CoupledWorld
from cosim.simulation.run import Simulation


class Stage(mosaik_api_v3.Simulator):
    """One entity, whose output is a function of the step's number and of its input."""

    def __init__(self, function: Callable[[int, Any], Any]) -> None:
        model: Any = {"public": True, "params": [], "attrs": ["input", "output"]}
        super().__init__({"type": "time-based", "models": {"Stage": model}})
        self._function = function

    def create(self, num: int, model: str, **params: Any) -> list[Any]:
        return [{"eid": "all", "type": model}]

    def step(self, time: int, inputs: Any, max_advance: int) -> int:
        (given,) = inputs["all"]["input"].values()
        self._value = self._function(time, given)
        return time + 1

    def get_data(self, outputs: Any) -> Any:
        return {"all": {"output": self._value}}


def cosimulate(simulation: Simulation) -> None:
    """Run all steps of an open simulation, with the scenario's other simulators if it has any."""
    steps, step_s = simulation.resolved.clock.steps, simulation.resolved.clock.step_ms / 1000

    async def run() -> None:
        # mosaik's cache and lazy stepping would add half to a step, and the loop below needs neither.
        world = AsyncWorld(time_resolution=step_s, cache=False, skip_greetings=True, configure_logging=False)

        async def start(name: str, function: Callable[[int, Any], Any]) -> Any:
            return await (await world.start(PythonStarter(Stage, args=(function,)), name)).Stage()

        try:
            first = await start("environment", lambda step, previous: (simulation.conditions(step), previous))
            second = await start("control", lambda step, given: (given[0], simulation.decide(*given)))
            third = await start("grid", lambda step, given: simulation.advance(*given))
            world.connect(first, second, ("output", "input"))
            world.connect(second, third, ("output", "input"))
            world.connect(
                third,
                first,
                ("output", "input"),
                time_shifted=True,
                initial_data={"output": simulation.resolved.initial_outcome()},
            )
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
