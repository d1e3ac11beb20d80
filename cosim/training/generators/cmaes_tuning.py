"""Tunes `pss` and `ctrnn` by CMA-ES. All candidates of a generation are simulated together, on the training faults."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from agents.generators import ctrnn
from agents.generators.agent import UNITS, readings
from agents.generators.pss import SECTIONS, stabilise
from agents.grid.arrays import Floats, Signals
from agents.learning.generators.evolution import evolve
from cosim.core.errors import InputError
from cosim.models.dynamic.linear import DiscreteStateSpace, damping_percent, linearise, modes
from cosim.models.dynamic.model import DynamicModel
from cosim.simulation.build import ResolvedScenario
from cosim.training.generators.ensemble import Control, Ensemble, FaultEpisode

POPULATION = 14
WELL_DAMPED_PERCENT = 10.0
USUAL_GAIN, USUAL_TIMES_S = 20.0, np.array([5.0, 0.3, 0.05, 0.3, 0.05])
TIME_RANGE_S = (0.01, 20.0)
OWN_SHARE = 0.5
"""A machine's own genes count this much beside those that all share, which lets the search move them together."""
VOLTAGE_WEIGHT = 0.1
LOST_SYNCHRONISM_COST = 100.0
DECAY_PER_S, SLOW_MODE_WEIGHT_S = 0.12, 3.0
"""`ctrnn` is penalised for each mode that decays more slowly. Episodes are too short to show a slow instability."""
LOOP_GAINS = (0.25, 1.0, 1.5)
"""The modes of `ctrnn` are checked at each gain. Saturation acts as a lower gain, and less inertia as a higher one."""
Watch = Callable[[float, str], None]
TrainedWeights = tuple[dict[str, Floats], dict[str, Any]]
"""The controller's weights, and the training's figures for the model file."""


def pss_of(genes: Floats) -> dict[str, Floats]:
    """Each stabiliser's gain and five time constants (s), from a CMA-ES parameter vector.

    `genes` are logarithms: the gain and time constants that all machines share, then each one's own gain and leads.
    """
    shared, own = genes[..., None, :6], OWN_SHARE * genes[..., 6:].reshape(*genes.shape[:-1], -1, 2)
    times_s = USUAL_TIMES_S * np.exp(shared[..., 1:] + own[..., 1:] * [0, 0.5, 0, 0.5, 0])
    return {"gain": USUAL_GAIN * np.exp(shared[..., 0] + own[..., 0]), "times_s": times_s.clip(*TIME_RANGE_S)}


def least_damping_percent(plants: Sequence[DiscreteStateSpace], weights: Signals) -> float:
    """The lowest damping ratio (%) of any closed-loop mode of the plants, with these discrete-time stabilisers."""
    units, period_s, parts = np.eye(SECTIONS + 1), plants[0].period_s, []
    for gain, times_s in zip(weights["gain"], weights["times_s"], strict=True):
        memory, signal = stabilise(units[:, :-1], units[:, -1], gain, times_s, period_s)
        parts.append(np.vstack([memory.T, signal]))
    return min(float(damping_percent(modes(plant.closed(parts, SECTIONS), period_s))[0]) for plant in plants)


def pss_control(weights: Signals, ensemble: Ensemble) -> Control:
    """The `pss` controller for an ensemble. It acts on the exciters only."""
    memory = np.zeros((*ensemble.machines.sn_mva.shape, SECTIONS))

    def control(measured: Signals) -> Floats:
        slip_pu = measured["gen.speed_pu"] - 1
        memory[:], signal = stabilise(memory, slip_pu, weights["gain"], weights["times_s"], ensemble.step_s)
        return np.stack([signal, 0 * signal], axis=-1)

    return control


def tune_pss(
    resolved: ResolvedScenario, episodes: Sequence[FaultEpisode], generations: int, seed: int, watch: Watch
) -> TrainedWeights:
    """Finds the stabiliser settings of least swing that damp every mode well, at the lowest and highest loading."""
    plants = _at_the_extremes(resolved, episodes)

    def damping(genes: Floats) -> float:
        return least_damping_percent(plants, pss_of(genes))

    def undamped(genes: Floats, generation: int) -> Floats:
        return np.array([0.3 * (each**2).sum() - min(damping(each), 1.5 * WELL_DAMPED_PERCENT) for each in genes])

    start = evolve(undamped, np.zeros(6 + 2 * len(resolved.grid.gen)), 0.5, POPULATION, 40, seed)[0]
    if damping(start) < WELL_DAMPED_PERCENT:
        raise InputError(
            f"{resolved.scenario.grid}: no stabiliser was found that gives every mode {WELL_DAMPED_PERCENT:g} % of "
            f"damping (the best gives {damping(start):.1f} %); check that it has exciters, or try another --seed"
        )

    def control_of(genes: Floats, ensemble: Ensemble) -> Control:
        return pss_control(pss_of(np.repeat(genes, len(episodes), axis=0)), ensemble)

    costs = _GenerationCosts(resolved, episodes, control_of, 0.0, generations, watch)
    best = evolve(costs, start, 0.5, POPULATION, generations, seed, lambda x: damping(x) >= WELL_DAMPED_PERCENT)[0]
    return pss_of(best), {"least_damping_percent": round(damping(best), 2), "curve": costs.curve}


def ctrnn_of(genes: Floats, governor: bool) -> dict[str, Floats]:
    """The network's weights from a CMA-ES parameter vector. Without `governor`, its governor output is 0."""
    cuts = np.cumsum([np.prod(shape) for shape in ctrnn.SHAPES.values()])[:-1]
    parts = zip(ctrnn.SHAPES.items(), np.split(genes, cuts, axis=-1), strict=True)
    raw = {name: part.reshape(*genes.shape[:-1], *shape) for (name, shape), part in parts}
    return raw | {
        "weights": 2 * raw["weights"],
        "tau_s": 0.02 + 0.05 * np.exp(raw["tau_s"]),
        "outputs": 4 * raw["outputs"] * [1, governor],
    }


def ctrnn_control(weights: Signals, ensemble: Ensemble) -> Control:
    """The `ctrnn` controller for an ensemble. Weights of many networks each take an equal share of the episodes."""
    networks = weights["weights"].shape[:-2]
    shape = (*networks, ensemble.machines.sn_mva.size // int(np.prod(networks)))
    state = ctrnn.at_rest(*shape)

    def control(measured: Signals) -> Floats:
        reading = readings(measured, ensemble.machines).reshape(*shape, -1)
        after, signals = ctrnn.respond(weights, state, reading, ensemble.step_s)
        state.update(after)
        return signals.reshape(ensemble.count, -1, 2)

    return control


def decays_per_s(plants: Sequence[DiscreteStateSpace], weights: Signals, gains: Sequence[float] = (1.0,)) -> Floats:
    """Decay rate (1/s) of each linearised closed-loop mode with this `ctrnn`, at each gain. Negative if unstable."""
    order, period_s, small = ctrnn.NODES + ctrnn.INPUTS, plants[0].period_s, 1e-6
    y, usual, inputs = np.split(small * np.eye(order + ctrnn.INPUTS), [ctrnn.NODES, order], axis=1)
    after, signals = ctrnn.respond(weights, {"y": y, "usual": usual}, inputs / UNITS[: ctrnn.INPUTS], period_s)
    networks = [np.hstack([after["y"], after["usual"], gain * signals]).T / small for gain in gains]
    loops = (plant.closed([network] * len(plant.c), order) for plant in plants for network in networks)
    return -np.concatenate([modes(loop, period_s).real for loop in loops])


def evolve_ctrnn(
    resolved: ResolvedScenario,
    episodes: Sequence[FaultEpisode],
    generations: int,
    seed: int,
    watch: Watch,
    governor: bool,
) -> TrainedWeights:
    """Finds the `ctrnn` weights of least swing and voltage error, with a penalty on slowly decaying modes."""
    plants = _at_the_extremes(resolved, episodes)

    def control_of(genes: Floats, ensemble: Ensemble) -> Control:
        return ctrnn_control(ctrnn_of(genes, governor), ensemble)

    def unstable(genes: Floats) -> float:
        short = (DECAY_PER_S - decays_per_s(plants, ctrnn_of(genes, governor), LOOP_GAINS)).clip(min=0)
        return SLOW_MODE_WEIGHT_S * float(np.log1p(short.sum() / len(plants) / len(LOOP_GAINS)))

    costs = _GenerationCosts(resolved, episodes, control_of, VOLTAGE_WEIGHT, generations, watch, unstable)
    start = np.zeros(sum(np.prod(shape) for shape in ctrnn.SHAPES.values()))
    best = ctrnn_of(evolve(costs, start, 0.5, POPULATION, generations, seed)[0], governor)
    return best, {"slowest_decay_per_s": round(float(decays_per_s(plants, best).min()), 3), "curve": costs.curve}


class _GenerationCosts:
    """A generation's costs: swing and weighted voltage error, as shares of those with no signal, and any penalty."""

    def __init__(
        self,
        resolved: ResolvedScenario,
        episodes: Sequence[FaultEpisode],
        control_of: Callable[[Floats, Ensemble], Control],
        voltage_weight: float,
        generations: int,
        watch: Watch,
        penalty: Callable[[Floats], float] = lambda genes: 0.0,
    ) -> None:
        self._ensemble, self._control_of = Ensemble(resolved, [*episodes] * POPULATION), control_of
        self._weights = np.array([1.0, voltage_weight]) / uncontrolled_cost(Ensemble(resolved, episodes))
        self._generations, self._watch, self._penalty = generations, watch, penalty
        self.curve: list[float] = []

    def __call__(self, genes: Floats, generation: int) -> Floats:
        scores = np.array(self._ensemble.scores(self._ensemble.run(self._control_of(genes, self._ensemble))))
        each = np.where(np.isfinite(scores[0]), self._weights @ np.nan_to_num(scores, posinf=0), LOST_SYNCHRONISM_COST)
        costs = each.reshape(len(genes), -1).mean(axis=1) + [self._penalty(one) for one in genes]
        self.curve.append(round(min([float(costs.min()), *self.curve]), 5))
        self._watch((generation + 1) / self._generations, f"cost {self.curve[-1]:.4f}")
        return costs


def _at_the_extremes(resolved: ResolvedScenario, episodes: Sequence[FaultEpisode]) -> list[DiscreteStateSpace]:
    """The linearised plant at the episodes' lowest and highest loading."""
    model, points = resolved.model, sorted({episode.point for episode in episodes})
    assert isinstance(model, DynamicModel)
    plants = (model.plant(resolved.scenario.dynamics, [point]) for point in points[:1] + points[1:][-1:])
    return [linearise(plant, resolved.clock.step_ms / 1000) for plant in plants]


def uncontrolled_cost(ensemble: Ensemble, record: Signals | None = None) -> Floats:
    """The mean swing (Hz²·s) and voltage error (pu²·s) with no control, over the episodes that keep synchronism."""
    scores = np.array(ensemble.scores(record or ensemble.run()))
    kept = scores[:, np.isfinite(scores[0])]
    if not kept.size:
        raise InputError("with no control, every episode loses synchronism; shorten the faults, or lower the loading")
    if kept[0].mean() < 1e-9:
        raise InputError("nothing disturbs the machines, so there is nothing to learn; add a short_circuit")
    return kept.mean(axis=1)
