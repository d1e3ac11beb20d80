"""What the profiles, the forecast and the calendar give to a batch of training trajectories."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from agents.grid.arrays import Bools, Floats
from agents.grid.signals import PRICES, TEMPERATURE
from agents.learning.methods.plant import State
from agents.learning.objectnet.history import History
from agents.learning.objectnet.tariffs import random_tariff
from agents.objectnet.actions import merit_order, near_mvar
from agents.objectnet.flexibility import car_bounds_mwh
from agents.objectnet.forecast_features import charging_hours
from agents.objectnet.look_ahead import Forecast
from agents.objectnet.schedule import slot_hours

TARIFFS = 200


def tensor(values: np.ndarray) -> Tensor:
    """An array as a tensor, with floats in single precision."""
    return torch.tensor(values, dtype=torch.float32 if values.dtype.kind == "f" else None)


def array(values: Tensor) -> np.ndarray:
    """A tensor as an array, without its gradient."""
    return values.detach().cpu().numpy()


class Conditions:
    """Reads a `History` at each trajectory's `step`, with its own `scale`, `tariff` and `forecast_offset`."""

    def __init__(self, history: History, supplied: Mapping[str, Bools], rng: np.random.Generator | None) -> None:
        """`supplied` is that of the `PowerFlow`. Without `rng` there are no random tariffs."""
        self._history, self._hours = history, history.area.period_s / 3600
        self.series = {key: tensor(values) for key, values in history.series.items()}
        self.supplied = {name: tensor(mask * 1.0) for name, mask in supplied.items()}
        self._near_mvar = near_mvar(history.area.grid)
        tariffs = [random_tariff(rng, self._hours) for _ in range(TARIFFS)] if rng else np.zeros((1, 2, 1))
        self._tariffs = np.array(tariffs)

    def present(self, state: State) -> State:
        """The signals of this step that no action changes."""
        grid, scale, prices = self._history.area.grid, state["scale"], self._prices(state)
        new = {key: values[state["step"].clip(max=len(values) - 1)] for key, values in self.series.items()}
        for key in ("load.p_mw", "load.q_mvar"):
            new[key] = new[key] * scale[:, :1] * self.supplied["load"]
        new["sgen.p_available_mw"] = new["sgen.p_available_mw"] * scale[:, 1:2] * self.supplied["sgen"]
        new["sgen.in_service"] = new["sgen.in_service"] * self.supplied["sgen"]
        new["storage.in_service"] = new["storage.in_service"] * state["working"] * self.supplied["storage"]
        demand = array(new["load.p_mw"].sum(-1) - new["sgen.p_available_mw"].sum(-1) + state["wire.pl_mw"].sum(-1))
        generators = array(new["gen.p_mw"]), array(new["gen.in_service"])
        more = {
            **{key: values[:, :1] for key, values in zip(PRICES, prices, strict=True)},
            "gen.merit_mw": merit_order(grid, demand[:, None], *generators, prices[0][:, :1]),
            "sgen.near_mvar": self._near_mvar(array(new["load.q_mvar"])),
            "over": ~self._history.training[self._slots(state)[:, 0]] | (array(state["left"]) <= 0),
        }
        if len(grid.charger):
            more |= charging_hours(array(new["charger.departure_h"]), prices[0], self._hours)
        return new | {key: tensor(values) for key, values in more.items()}

    def forecast(self, seen: State) -> Forecast:
        """The forecast that is issued in this step. `seen` is the state with the devices' signals."""
        history, slots = self._history, self._slots(seen)
        step = slots[:, :1]
        factor = history.forecast_factor[(step[:, 0] + array(seen["forecast_offset"])) % len(history.day)]
        factor = np.take_along_axis(factor, (history.day[slots] - history.day[step])[:, None], -1)
        powers_mw = history.undisturbed_mw[slots].transpose(0, 2, 1) * factor * array(seen["scale"])[:, :2, None]
        left_h, time_s = array(seen["left"])[:, None] * self._hours, history.time_s[step]
        hours = slot_hours(history.area, time_s, left_h, history.slots)
        cars = np.zeros(0)
        if len(history.area.grid.charger):
            cars = car_bounds_mwh({key: array(values) for key, values in seen.items() if "charger." in key}, hours)
        outdoor_c = history.series[TEMPERATURE][slots, 0] if TEMPERATURE in history.series else 0 * hours
        return Forecast(powers_mw, self._prices(seen), outdoor_c, cars, hours, left_h, time_s, history.day_s[step])

    def _slots(self, state: State) -> np.ndarray:
        return np.minimum(array(state["step"])[:, None] + np.arange(self._history.slots), len(self._history.day) - 1)

    def _prices(self, state: State) -> Floats:
        """(2, batch, slots): the import and the export price."""
        slots, tariff = self._slots(state), array(state["tariff"])[:, None]
        synthetic = self._tariffs[tariff, :, slots % self._tariffs.shape[-1]].transpose(2, 0, 1)
        return np.where(tariff < 0, [self._history.series[key][slots, 0] for key in PRICES], synthetic).astype(float)
