"""Full simulations of a model on the validation episodes, with the effects that the training's plant model omits."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from agents.grid.arrays import Floats
from agents.learning.objectnet.history import History
from agents.learning.objectnet.training import validation_episodes
from cosim.running.runner import run
from cosim.scenario.model import ControllerSettings
from cosim.simulation.build import ResolvedScenario
from cosim.training.history import episode_of


def validation_eur(model: bytes, scenarios: Sequence[ResolvedScenario], histories: Sequence[History]) -> Floats:
    """For each scenario, the cost of all its `validation_episodes` under agents with this model."""
    costs = np.zeros(len(scenarios))
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "model.onnx")).write_bytes(model)
        controller = ControllerSettings(kind="objectnet", model=str(file))
        for number, (resolved, history) in enumerate(zip(scenarios, histories, strict=True)):
            starts, steps = validation_episodes(history)
            for start in starts:
                episode = episode_of(resolved, history, start, steps, controller)
                result = run(episode, Path(folder, f"{number}-{start}"), report=False)
                costs[number] += result.summary["cost_eur"]["total"]
    return costs
