"""Domain randomisation: a feeder with errors in its parameters and sensors, and with delayed or lost packets."""

from typing import Any

import torch
from torch import Tensor

from agents.devices.battery import power_limits_mw
from agents.grid.areas import split
from agents.learning.methods.plant import State
from agents.learning.objectnet.feeder import Feeder

SENSORS = {"bus.vm_pu": 0.003, "load.p_mw": 0.02, "load.q_mvar": 0.02, "sgen.p_available_mw": 0.02}
"""The standard deviation of each reading, as a share of it."""
DELAYED = ("bus.vm_pu", "wire.loading_percent", "wire.pl_mw")
DELAY_CHANCE = 0.1
EFFICIENCY_SIGMA = 0.02
AREAS = 3
MAX_LOSS = 0.3
"""Each noisy trajectory has its own probability, up to this, of losing an area's readings or set-points in a step."""
MEASUREMENTS = ("load.p_mw", "load.q_mvar", "sgen.p_available_mw")
HELD = ("storage.p_mw", "sgen.q_mvar")


class RandomisedPlant:
    """A `Plant` that adds these errors to a feeder."""

    def __init__(self, feeder: Feeder, share: float = 0.25) -> None:
        """Only a `share` of the trajectories are noisy, so that the actor still learns to be exact."""
        self._feeder, self._share = feeder, share
        grid = feeder.area.grid
        owner = split(grid, min(AREAS, len(grid.bus)))
        self._owner = {
            key: torch.tensor(owner[grid.bus.rows(grid[key.split(".")[0]].bus)]) for key in MEASUREMENTS + HELD
        }

    def start(self, count: int) -> State:
        state = self._feeder.start(count)
        noisy = (torch.rand(count, 1) < self._share).float()
        efficiency = 1 + EFFICIENCY_SIGMA * noisy * torch.randn(count, 1)
        state |= {"noisy": noisy, "efficiency": efficiency, "loss": MAX_LOSS * noisy * torch.rand(count, 1)}
        state |= {f"held.{key}": torch.zeros(count, len(self._owner[key])) for key in HELD}
        state |= {f"received.{key}": state[key].clone() for key in MEASUREMENTS}
        return self._with_sensor_errors(state | {"setpoints_lost": torch.zeros(count, AREAS, dtype=torch.bool)})

    def step(self, state: State, action: Any) -> tuple[Tensor, State]:
        done = {
            key: torch.where(state["setpoints_lost"][:, self._owner[key]], old, action[key])
            for key, old in self._held(state).items()
        }
        cost, after = self._feeder.step(state, action | done)
        after |= {f"held.{key}": values.detach() for key, values in done.items()}
        late = torch.rand_like(state["noisy"]) < DELAY_CHANCE * state["noisy"]
        after |= {key: torch.where(late, state[key], after[key]) for key in DELAYED}
        # An area's measurement and its message about it are lost alike: the actor reads the last ones that came.
        silent, after["setpoints_lost"] = torch.rand(2, len(late), AREAS) < state["loss"]
        for key in MEASUREMENTS:
            after[f"received.{key}"] = torch.where(silent[:, self._owner[key]], state[f"received.{key}"], after[key])
        return cost, self._with_sensor_errors(after)

    def unit(self, state: State) -> Tensor:
        return self._feeder.unit(state)

    def _held(self, state: State) -> dict[str, Tensor]:
        """The set-points that devices hold when none arrives. A battery's is limited by its charge, which λ needs."""
        storage = self._feeder.elements(state).storage
        charge, discharge = power_limits_mw(
            storage, state["x"][:, : len(storage)] * storage.max_e_mwh, self._feeder.hours
        )
        return {
            "storage.p_mw": state["held.storage.p_mw"].clip(-discharge, charge),
            "sgen.q_mvar": state["held.sgen.q_mvar"],
        }

    def _with_sensor_errors(self, state: State) -> State:
        errors = {key: sigma * state["noisy"] * torch.randn_like(state[key]) for key, sigma in SENSORS.items()}
        return state | {f"error.{key}": 1 + error for key, error in errors.items()}
