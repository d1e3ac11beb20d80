"""Makes `pss` and `ctrnn` by CMA-ES. A whole generation meets the training faults in one ensemble."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from agents.arrays import Floats, Signals
from agents.dynamics import ctrnn
from agents.dynamics.agent import readings
from agents.dynamics.learning.evolution import evolve
from agents.dynamics.pss import SECTIONS, stabilise
from cosim.dynamics.ensemble import Control, Ensemble, Episode
from cosim.dynamics.linear import Sampled, damping_percent, linearise, modes
from cosim.dynamics.model import DynamicModel
from cosim.errors import InputError
from cosim.world import World

POPULATION = 14
WELL_DAMPED_PERCENT = 10.0
USUAL_GAIN, USUAL_TIMES_S = 20.0, np.array([5.0, 0.3, 0.05, 0.3, 0.05])
TIME_RANGE_S = (0.01, 20.0)
OWN_SHARE = 0.5
"""A machine's own genes count this much beside those that all share, which lets the search move them together."""
VOLTAGE_WEIGHT = 0.1
WORST = 100.0
Watch = Callable[[float, str], None]
Made = tuple[dict[str, Floats], dict[str, Any]]
"""The weights, and what was found."""


def pss_of(genes: Floats) -> dict[str, Floats]:
    """Logarithms: the gain and the five times that all machines share, then each one's own gain and leads."""
    shared, own = genes[..., None, :6], OWN_SHARE * genes[..., 6:].reshape(*genes.shape[:-1], -1, 2)
    times_s = USUAL_TIMES_S * np.exp(shared[..., 1:] + own[..., 1:] * [0, 0.5, 0, 0.5, 0])
    return {"gain": USUAL_GAIN * np.exp(shared[..., 0] + own[..., 0]), "times_s": times_s.clip(*TIME_RANGE_S)}


def least_damping_percent(plants: Sequence[Sampled], weights: Signals) -> float:
    """Over every mode of each plant with these stabilisers, as they are sampled."""
    units, period_s, parts = np.eye(SECTIONS + 1), plants[0].period_s, []
    for gain, times_s in zip(weights["gain"], weights["times_s"], strict=True):
        memory, signal = stabilise(units[:, :-1], units[:, -1], gain, times_s, period_s)
        parts.append((memory[:-1].T, memory[-1:].T, signal[None, :-1], signal[None, -1:]))
    stabilisers = [block_diag(*matrices) for matrices in zip(*parts, strict=True)]
    return min(float(damping_percent(modes(plant.closed(*stabilisers), period_s))[0]) for plant in plants)


def tune_pss(world: World, episodes: Sequence[Episode], generations: int, seed: int, watch: Watch) -> Made:
    """The least swing among the settings that damp every mode well, at the lightest and the heaviest point."""
    model = world.model
    assert isinstance(model, DynamicModel)
    step_s, points = world.clock.step_ms / 1000, sorted({episode.point for episode in episodes})
    plants = [
        linearise(model.plant(world.scenario.dynamics, [point]), step_s) for point in points[:1] + points[1:][-1:]
    ]

    def damping(genes: Floats) -> float:
        return least_damping_percent(plants, pss_of(genes))

    def undamped(genes: Floats, generation: int) -> Floats:
        return np.array([0.3 * (each**2).sum() - min(damping(each), 1.5 * WELL_DAMPED_PERCENT) for each in genes])

    start = evolve(undamped, np.zeros(6 + 2 * len(world.grid.gen)), 0.5, POPULATION, 40, seed)[0]
    if damping(start) < WELL_DAMPED_PERCENT:
        raise InputError(
            f"{world.scenario.grid}: no stabiliser was found that gives every mode {WELL_DAMPED_PERCENT:g} % of "
            f"damping (the best gives {damping(start):.1f} %); check that it has exciters, or try another --seed"
        )

    def control_of(genes: Floats, ensemble: Ensemble) -> Control:
        weights = pss_of(np.repeat(genes, len(episodes), axis=0))
        memory = np.zeros((*weights["gain"].shape, SECTIONS))

        def control(measured: Signals) -> Floats:
            slip_pu = measured["gen.speed_pu"] - 1
            memory[:], signal = stabilise(memory, slip_pu, weights["gain"], weights["times_s"], step_s)
            return np.stack([signal, 0 * signal], axis=-1)

        return control

    costs = _Trials(world, episodes, control_of, 0.0, generations, watch)
    best = evolve(costs, start, 0.5, POPULATION, generations, seed, lambda x: damping(x) >= WELL_DAMPED_PERCENT)[0]
    return pss_of(best), {"least_damping_percent": round(damping(best), 2), "curve": costs.curve}


def ctrnn_of(genes: Floats, governor: bool) -> dict[str, Floats]:
    cuts = np.cumsum([np.prod(shape) for shape in ctrnn.SHAPES.values()])[:-1]
    parts = zip(ctrnn.SHAPES.items(), np.split(genes, cuts, axis=-1), strict=True)
    raw = {name: part.reshape(*genes.shape[:-1], *shape) for (name, shape), part in parts}
    return raw | {
        "weights": 2 * raw["weights"],
        "tau_s": 0.02 + 0.05 * np.exp(raw["tau_s"]),
        "outputs": 4 * raw["outputs"] * [1, governor],
    }


def evolve_ctrnn(
    world: World, episodes: Sequence[Episode], generations: int, seed: int, watch: Watch, governor: bool
) -> Made:
    def control_of(genes: Floats, ensemble: Ensemble) -> Control:
        weights, shape = ctrnn_of(genes, governor), (len(genes), len(episodes) * len(world.grid.gen))
        state = ctrnn.at_rest(*shape)

        def control(measured: Signals) -> Floats:
            reading = readings(measured, ensemble.machines).reshape(*shape, -1)
            after, signals = ctrnn.respond(weights, state, reading, ensemble.step_s)
            state.update(after)
            return signals.reshape(ensemble.count, -1, 2)

        return control

    costs = _Trials(world, episodes, control_of, VOLTAGE_WEIGHT, generations, watch)
    start = np.zeros(sum(np.prod(shape) for shape in ctrnn.SHAPES.values()))
    return ctrnn_of(evolve(costs, start, 0.5, POPULATION, generations, seed)[0], governor), {"curve": costs.curve}


class _Trials:
    """A generation's costs: swing and weighted voltage error, as shares of those with no signal."""

    def __init__(
        self,
        world: World,
        episodes: Sequence[Episode],
        control_of: Callable[[Floats, Ensemble], Control],
        voltage_weight: float,
        generations: int,
        watch: Watch,
    ) -> None:
        self._ensemble, self._control_of = Ensemble(world, [*episodes] * POPULATION), control_of
        self._weights = np.array([1.0, voltage_weight]) / untouched(Ensemble(world, episodes))
        self._generations, self._watch = generations, watch
        self.curve: list[float] = []

    def __call__(self, genes: Floats, generation: int) -> Floats:
        scores = np.array(self._ensemble.scores(self._ensemble.run(self._control_of(genes, self._ensemble))))
        each = np.where(np.isfinite(scores[0]), self._weights @ np.nan_to_num(scores, posinf=0), WORST)
        costs = each.reshape(len(genes), -1).mean(axis=1)
        self.curve.append(round(min([float(costs.min()), *self.curve]), 5))
        self._watch((generation + 1) / self._generations, f"cost {self.curve[-1]:.4f}")
        return costs


def untouched(ensemble: Ensemble, record: Signals | None = None) -> Floats:
    """The mean swing and voltage error with no signal, of the episodes that stay in step."""
    scores = np.array(ensemble.scores(record or ensemble.run()))
    kept = scores[:, np.isfinite(scores[0])]
    if not kept.size:
        raise InputError("with no control, every episode loses synchronism; shorten the faults, or lower the loading")
    if kept[0].mean() < 1e-9:
        raise InputError("nothing disturbs the machines, so there is nothing to learn; add a short_circuit")
    return kept.mean(axis=1)
