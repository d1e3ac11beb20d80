"""A controller on a plant model: it is made with that model's grid, and its reports are put right by it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from agents.experience.plant import ContextPlant, forced_states, with_overrides
from agents.experience.prices import PriceLog
from agents.grid.areas import Area
from agents.grid.arrays import Floats
from agents.interface.controller import Controller, Decision, Message, Observation, State


class AdaptedController:
    def __init__(self, area: Area, kind: type[Controller], params: Mapping[str, Any], plant: ContextPlant) -> None:
        self.controller = kind(replace(area, grid=plant.grid(area.grid)), **params)
        forced = forced_states(area.grid, plant.switched) if plant.switched.any() else {}
        self._forced = {key: states[area.rows[key.partition(".")[0]]] for key, states in forced.items()}
        self._prices = PriceLog(area) if plant.own_prices[0] else None

    def initial_state(self) -> State:
        return _arrays(self.controller.initial_state())

    def shown(self, observation: Observation, log: Floats) -> Observation:
        """What the controller is to see. `log` is that of the prices."""
        forecast = observation.forecast
        if self._prices is not None:
            forecast = self._prices.corrected(log, observation.time_s, forecast)
        values = with_overrides(observation.values, self._forced) if self._forced else observation.values
        forecast = {key: forecast[key] for key in self.controller.forecasts}
        return Observation(observation.time_s, observation.round, values, observation.ages_s, forecast)

    def step(self, state: State, shown: Observation, number: int, inbox: Sequence[Message] = ()) -> Decision:
        """Round `number` of the controller's own."""
        observation = Observation(shown.time_s, number, shown.values, shown.ages_s, shown.forecast)
        return self.controller.step(_arrays(state), observation, inbox)

    def period(self, state: State, observation: Observation, log: Floats) -> Decision:
        """All rounds, as the only agent. Each set-point has a value for each element."""
        shown, decisions = self.shown(observation, log), [Decision(state)]
        for number in range(self.controller.rounds + 1):
            decisions.append(self.step(_arrays(decisions[-1].state), shown, number))

        def merged(part: str) -> dict[str, Floats]:
            given, grid = (
                {key: x for each in decisions for key, x in getattr(each, part).items()},
                self.controller.area.grid,
            )
            return {key: np.full(len(grid[key.partition(".")[0]]), values, float) for key, values in given.items()}

        events = [event for each in decisions for event in each.events]
        return Decision(decisions[-1].state, {}, merged("setpoints"), events, merged("estimates"))


def _arrays(state: Mapping[str, Any]) -> State:
    return {key: np.asarray(values) for key, values in state.items()}
