"""The noise wrapper: a plant whose parameters, sensors and delays are not quite what its actor is told."""

from typing import Any

import torch
from torch import Tensor

from agents.learning.plant import Plant, State

SENSORS = {"bus.vm_pu": 0.003, "load.p_mw": 0.02, "load.q_mvar": 0.02, "sgen.p_available_mw": 0.02}
"""The standard deviation of each reading, as a share of it."""
DELAYED = ("bus.vm_pu", "wire.loading_percent", "wire.pl_mw")
DELAY_CHANCE = 0.1
EFFICIENCY_SIGMA = 0.02


class Noisy:
    def __init__(self, plant: Plant, share: float = 0.25) -> None:
        """Only a `share` of the trajectories are noisy, so that the actor still learns to be exact."""
        self._plant, self._share = plant, share

    def start(self, count: int) -> State:
        state = self._plant.start(count)
        noisy = (torch.rand(count, 1) < self._share).float()
        efficiency = 1 + EFFICIENCY_SIGMA * noisy * torch.randn(count, 1)
        return self._misread(state | {"noisy": noisy, "efficiency": efficiency})

    def step(self, state: State, action: Any) -> tuple[Tensor, State]:
        cost, after = self._plant.step(state, action)
        late = torch.rand_like(state["noisy"]) < DELAY_CHANCE * state["noisy"]
        return cost, self._misread(after | {key: torch.where(late, state[key], after[key]) for key in DELAYED})

    def unit(self, state: State) -> Tensor:
        return self._plant.unit(state)

    def _misread(self, state: State) -> State:
        errors = {key: sigma * state["noisy"] * torch.randn_like(state[key]) for key, sigma in SENSORS.items()}
        return state | {f"error.{key}": 1 + error for key, error in errors.items()}
