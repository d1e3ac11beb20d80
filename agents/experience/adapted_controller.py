"""A controller on a plant model: it is built with that model's grid, and its observations are corrected by it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from agents.experience.plant import ContextPlant, forced_states, with_overrides
from agents.experience.prices import PriceLog
from agents.grid.areas import Area
from agents.grid.arrays import Floats
from agents.interface.controller import ESTIMATES, Controller, Decision, Message, Observation, State


class AdaptedController:
    """A controller of the class `kind`, built for the grid as `plant` models it."""

    def __init__(self, area: Area, kind: type[Controller], params: Mapping[str, Any], plant: ContextPlant) -> None:
        self.controller = kind(replace(area, grid=plant.grid(area.grid)), **params)
        forced = forced_states(area.grid, plant.switched) if plant.switched.any() else {}
        self._forced = {key: states[area.rows[key.partition(".")[0]]] for key, states in forced.items()}
        self._prices = PriceLog(area) if plant.own_prices[0] else None

    def initial_state(self) -> State:
        return _arrays(self.controller.initial_state())

    def adapted(self, observation: Observation, price_log: Floats) -> Observation:
        """The observation with the model's switching state and prices. `price_log` is an array of `PriceLog`."""
        forecast = observation.forecast
        if self._prices is not None:
            forecast = self._prices.corrected(price_log, observation.time_s, forecast)
        values = with_overrides(observation.values, self._forced) if self._forced else observation.values
        forecast = {key: forecast[key] for key in self.controller.forecasts}
        return replace(observation, values=values, forecast=forecast)

    def step(self, state: State, adapted: Observation, number: int, inbox: Sequence[Message] = ()) -> Decision:
        """Runs round `number` of the controller."""
        return self.controller.step(_arrays(state), replace(adapted, round=number), inbox)

    def period(self, state: State, observation: Observation, price_log: Floats) -> Decision:
        """Runs all rounds of a period as the only agent. Each set-point has a value for each element."""
        adapted, decisions = self.adapted(observation, price_log), [Decision(state)]
        for number in range(self.controller.rounds + 1):
            decisions.append(self.step(_arrays(decisions[-1].state), adapted, number))

        def by_element(key: str, values: Any) -> Floats:
            return np.full(
                (*np.shape(values)[:-1], len(self.controller.area.grid[key.partition(".")[0]])), values, float
            )

        setpoints = {key: by_element(key, x) for each in decisions for key, x in each.setpoints.items()}
        estimates = {key: x for each in decisions for key, x in each.estimates.items()}
        estimates |= {key: by_element(key, estimates[key]) for key in ESTIMATES if key in estimates}
        events = [event for each in decisions for event in each.events]
        return Decision(decisions[-1].state, {}, setpoints, events, estimates)


def _arrays(state: Mapping[str, Any]) -> State:
    return {key: np.asarray(values) for key, values in state.items()}
