"""Many episodes of a scenario at once, on copies of its case in one ANDES system. Training is done on these."""

from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from typing import NamedTuple

import numpy as np

from agents.grid.arrays import Floats, Signals
from cosim.core.errors import InputError
from cosim.disturbances.short_circuit import KEYS as FAULT
from cosim.grids.errors import GridFileError
from cosim.models.dynamic.metrics import frequency_deviation_hz
from cosim.models.dynamic.model import DynamicModel
from cosim.models.dynamic.stepper import InputApplier, scheduled_of
from cosim.models.dynamic.system import LoadingPoint
from cosim.models.dynamic.tables import machines_of
from cosim.simulation.build import ResolvedScenario
from cosim.simulation.environment import Environment

Control = Callable[[Signals], Floats]
"""From the last step's measurements, each (episodes, elements), to the (episodes, machines, 2) signals."""
_GIVEN = ("load.p_mw", "load.q_mvar", "gen.p_mw", "line.in_service", "trafo.in_service", "gen.in_service", *FAULT)


class FaultEpisode(NamedTuple):
    """One training episode: the seed of its disturbances, and the grid's loading and inertia."""

    seed: int
    point: LoadingPoint


class Ensemble:
    """Many episodes of a dynamic scenario, simulated together as one system. Raises InputError."""

    def __init__(self, resolved: ResolvedScenario, episodes: Sequence[FaultEpisode]) -> None:
        model, self.count = resolved.model, len(episodes)
        assert isinstance(model, DynamicModel)
        self.step_s, self._steps = resolved.clock.step_ms / 1000, resolved.clock.steps
        try:
            self._plant = plant = model.plant(resolved.scenario.dynamics, [episode.point for episode in episodes])
        except GridFileError as error:
            raise InputError(f"{resolved.scenario.grid}, at one of the loadings: {error}") from error
        scheduled = scheduled_of(resolved.grid, resolved.net.load)
        self._drive = InputApplier(plant, {key: np.tile(values, self.count) for key, values in scheduled.items()})
        flat = machines_of(plant, np.tile(resolved.grid.bus.index, self.count))
        self.machines = replace(flat, **{f.name: getattr(flat, f.name).reshape(self.count, -1) for f in fields(flat)})
        by_seed = {seed: _conditions(resolved, seed) for seed in {episode.seed for episode in episodes}}
        self._given = {key: np.hstack([by_seed[episode.seed][key] for episode in episodes]) for key in _GIVEN}

    def run(self, control: Control | None = None) -> dict[str, Floats]:
        """Simulates from steady state. Returns a run's recorded signals, each (episodes, steps, elements)."""
        self._plant.reset()
        measured, rows = self._plant.measure(), []
        signals = np.zeros((*self.machines.sn_mva.shape, 2))
        for step in range(self._steps):
            if control is not None:
                signals = np.nan_to_num(control({key: x.reshape(self.count, -1) for key, x in measured.items()}))
            given = {key: values[step] for key, values in self._given.items()}
            measured = self._drive.step(given, signals[..., 0].ravel(), signals[..., 1].ravel(), self.step_s)
            rows.append({"load.p_demand_mw": given["load.p_mw"]} | given | measured)
        shape = self._steps, self.count, -1
        return {
            key: np.array([row[key] for row in rows]).reshape(shape).swapaxes(0, 1)
            for key in rows[0]
            if rows[0][key].size
        }

    def scores(self, record: Signals) -> tuple[Floats, Floats]:
        """Each episode's swing (Hz²·s) and voltage error (pu²·s). Infinite if its simulation stopped early."""
        swing = (frequency_deviation_hz(record["gen.speed_pu"], self._plant.f_hz) ** 2).sum(axis=(1, 2))
        counted = record["gen.in_service"] * ~record["bus.short_circuit_share"].any(axis=2, keepdims=True)
        voltage = np.nansum(((record["gen.vm_pu"] - self.machines.vm_pu[:, None]) * counted) ** 2, axis=(1, 2))
        ended = np.where(np.isnan(record["bus.vm_pu"][:, -1]).all(axis=1), np.inf, 0.0)
        return swing * self.step_s + ended, voltage * self.step_s + ended


def _conditions(resolved: ResolvedScenario, seed: int) -> dict[str, Floats]:
    environment = Environment(replace(resolved, scenario=resolved.scenario.model_copy(update={"seed": seed})))
    blocks = [environment.next_block()[0] for _ in range(0, resolved.clock.steps, environment.block_steps)]
    unfaulted = np.zeros((environment.block_steps, len(resolved.grid.bus)))
    return {key: np.vstack([block.get(key, unfaulted) for block in blocks])[: resolved.clock.steps] for key in _GIVEN}
