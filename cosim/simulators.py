"""The step on mosaik. Three thin simulators wrap the stages, and pass whole arrays.

environment ──▶ control ──▶ grid ──▶ the next step's control and environment
     └───────────────────────▲
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import mosaik_api_v3
from mosaik.async_scenario import AsyncWorld
from mosaik.starters import PythonStarter

from cosim.control import Commands
from cosim.environment import Conditions
from cosim.physics import Outcome


class Stage(mosaik_api_v3.Simulator):
    """One entity, whose one output is a function of the step's number and of its inputs."""

    def __init__(self, function: Callable[..., Any], inputs: list[str], output: str) -> None:
        model: Any = {"public": True, "params": [], "attrs": [*inputs, output]}
        super().__init__({"type": "time-based", "models": {"Stage": model}})
        self._function, self._inputs, self._output = function, inputs, output

    def create(self, num: int, model: str, **params: Any) -> list[Any]:
        return [{"eid": "all", "type": model}]

    def step(self, time: int, inputs: Any, max_advance: int) -> int:
        given = inputs["all"]
        self._value = self._function(time, *[next(iter(given[name].values())) for name in self._inputs])
        return time + 1

    def get_data(self, outputs: Any) -> Any:
        return {"all": {self._output: self._value}}


def cosimulate(
    steps: int,
    step_s: float,
    environment: Callable[[int, Outcome], Conditions],
    control: Callable[[int, Conditions, Outcome], Commands],
    grid: Callable[[int, Conditions, Commands], Outcome],
    before: Outcome,
) -> None:
    """Run all steps. `before` stands in for the outcome of the step before the first."""

    async def run() -> None:
        # mosaik's cache and lazy stepping would add half to a step, and the loop below needs neither.
        world = AsyncWorld(time_resolution=step_s, cache=False, skip_greetings=True, configure_logging=False)

        async def start(name: str, *arguments: Any) -> Any:
            return await (await world.start(PythonStarter(Stage, args=arguments), name)).Stage()

        try:
            first = await start("environment", environment, ["outcome"], "conditions")
            second = await start("control", control, ["conditions", "outcome"], "commands")
            third = await start("grid", grid, ["conditions", "commands"], "outcome")
            world.connect(first, second, "conditions")
            world.connect(first, third, "conditions")
            world.connect(second, third, "commands")
            # Feeding the environment too keeps it from running ahead and filling the memory.
            for stage in (first, second):
                world.connect(third, stage, "outcome", time_shifted=True, initial_data={"outcome": before})
            await world.run(until=steps, print_progress=False, lazy_stepping=False)
        finally:
            await world.shutdown()

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        in_notebook = False
    else:
        in_notebook = True
    if not in_notebook:
        return asyncio.run(run())
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, run()).result()
