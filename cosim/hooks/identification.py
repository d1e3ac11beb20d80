"""A learned plant that follows the run and learns from it. It has no influence on the run."""

from dataclasses import replace
from typing import Any

import numpy as np

from agents.grid.arrays import Floats
from agents.identification.columns import recorded_keys, series_of
from agents.identification.online import OnlineLearner
from agents.identification.tlrn import STILL
from cosim.core.atomic import write_whole
from cosim.core.step import Commands, Conditions, Outcome
from cosim.scenario.identification import IdentificationSettings
from cosim.simulation.build import ResolvedScenario
from cosim.simulation.hooks import RunHook
from cosim.simulation.validation.identification import column_keys, columns_of, plant_of

FILE = "plant.json"
_MIN_MOVE = 1e-6


class IdentificationHook(RunHook):
    """Gives each recorded step to the model and to a copy that does not learn, and saves the model at the end."""

    def __init__(self, resolved: ResolvedScenario, settings: IdentificationSettings) -> None:
        self._plant, self._rate, self._columns = plant_of(settings), settings.rate, columns_of(resolved.model)
        weights = self._plant.weights
        self._keys = np.array(
            [key for part in "yux" for key in column_keys(self._columns, part, resolved.grid_context)]
        )
        self._unknown = np.concatenate([weights["y_unit"] < STILL, weights["u_unit"] < STILL, weights["varies"] == 0])
        self._moved = np.zeros_like(self._unknown)
        self._rows: list[dict[str, Floats]] = []
        """The first step, and the latest one, which is learned from once it is known whether its fault goes on."""
        self._learners: list[OnlineLearner] = []

    def recorded(self, conditions: Conditions, commands: Commands, outcome: Outcome) -> None:
        row = {key: np.array(outcome.values[key], float) for key in recorded_keys(self._columns)}
        if len(self._rows) == 2:
            self._learn([*self._rows, row])
        self._rows[1:] = [row]

    def running_figures(self, steps: int) -> dict[str, Any]:
        learning, fixed = [learner.error for learner in self._learners] or (None, None)
        learned = self._learners[0].steps if self._learners else 0
        return {"identification": {"steps": learned, "error": learning, "error_without_learning": fixed}}

    def finish(self, figures: dict[str, Any]) -> None:
        if len(self._rows) == 2:
            self._learn(self._rows)
        figures |= self.running_figures(self.run.finished_steps)
        found = figures["identification"]
        if moved := ", ".join(sorted(set(self._keys[self._moved & self._unknown]))):
            self.run.notes.append(
                f"The learned plant cannot follow {moved}: some of these changed here, but never in its training."
            )
        if (lost := self.run.finished_steps - 1 - found["steps"]) > 0:
            self.run.notes.append(f"The learned plant left out {lost:,} steps that lack a value, as at a dead bus.")
        if self.run.tables and self._learners:
            runs = [*self._plant.recipe.get("online", ()), {"scenario": self.run.resolved.scenario.name} | found]
            weights = self._learners[0].weights()
            model = replace(self._plant, weights=weights, recipe=self._plant.recipe | {"online": runs})
            write_whole(self.run.folder / FILE, model.encode())

    def _learn(self, rows: list[dict[str, Floats]]) -> None:
        """Learns from the second of these steps."""
        y, u, x = series_of({key: np.array([row[key] for row in rows]) for key in rows[0]}, self._columns)
        if not self._learners:
            horizon = self._plant.recipe["found"]["steps_ahead"]
            self._learners = [OnlineLearner(self._plant.weights, y[0], horizon, rate) for rate in (self._rate, 0.0)]
        self._moved |= np.abs(np.concatenate([y[1] - y[0], u[1], x[1]])) > _MIN_MOVE
        for learner in self._learners:
            learner.step(y[1], u[1], x[1])
