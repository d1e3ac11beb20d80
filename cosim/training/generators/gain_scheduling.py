"""Measures the gain schedule of a trained `dhp` on ANDES, at loadings below and above those of its training."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from agents.generators.gain_schedule import loading_pu
from agents.grid.arrays import Bools, Floats, Ints
from cosim.disturbances.short_circuit import ShortCircuit
from cosim.grids.errors import GridFileError
from cosim.models.dynamic.model import DynamicModel
from cosim.models.dynamic.system import LoadingPoint
from cosim.simulation.build import ResolvedScenario
from cosim.training.generators.ensemble import Control, Ensemble, FaultEpisode

GAINS = (1.0, 0.5, 0.25, 0.125)
OFFSETS = np.arange(0.05, 1.0, 0.1)
"""How far the measured loadings are from the nearest one of training, in the units of `dynamics.loading`."""
LENGTH = 3
"""The episodes are this many times as long as those of training, so that a slowly growing swing shows."""
WEAK_FAULT = {"kind": "short_circuit", "at": "0s", "duration": "20ms", "x_pu": 0.3}
"""A fault at any bus. It keeps the signals within their limits, which after a severe fault hide an unstable mode."""
AT_REST_SHARE = 0.003
"""Machines are at rest if the last quarter of an episode has less than this share of the swing with no control."""
RAMP_PU = 0.02
"""Over this much loading beyond a measured one, the gain falls to that of the next, or after the last to 0."""


def measure_schedule(
    resolved: ResolvedScenario,
    trained: Sequence[FaultEpisode],
    seeds: Sequence[int],
    control_of: Callable[[Ensemble], Control],
) -> Floats:
    """The schedule's rows. The gain is 1 at the loadings of the `trained` episodes, and never rises away from them.

    At each other loading it is the largest that is no worse than no control, with each seed, both after the
    scenario's disturbances and after a weak fault.
    """
    lightest, heaviest = (pick(episode.point for episode in trained) for pick in (min, max))
    below, above = (
        list(_feasible_points(resolved, lightest, -OFFSETS)),
        list(_feasible_points(resolved, heaviest, OFFSETS)),
    )
    points, middle = [*reversed(below), lightest, heaviest, *above], len(below) + 1
    trials = [
        _Trial(_lengthened(resolved, disturbances), points, seeds)
        for disturbances in ([ShortCircuit.model_validate(WEAK_FAULT)], resolved.scenario.disturbances)
    ]
    gains = np.zeros(len(points))
    gains[middle - 1 : middle + 1] = 1.0
    for gain in GAINS:
        # Where the machines fall out of step with no control, nothing can be compared, and the gain stays 0.
        rows = np.flatnonzero((gains == 0) & trials[0].synchronous & trials[1].synchronous)
        for trial in trials:
            rows = rows[trial.is_no_worse(rows, control_of, gain)] if len(rows) else rows
        gains[rows] = gain
    loadings_pu = trials[0].loadings_pu
    down = _outwards(loadings_pu[:middle][::-1], gains[:middle][::-1], -RAMP_PU)
    schedule = np.array([*reversed(list(down)), *_outwards(loadings_pu[middle:], gains[middle:], RAMP_PU)])
    return np.column_stack([np.maximum.accumulate(schedule[:, 0]), schedule[:, 1]])


class _Trial:
    """The disturbances of one scenario at each point, with the swing that they leave with no control."""

    def __init__(self, resolved: ResolvedScenario, points: Sequence[LoadingPoint], seeds: Sequence[int]) -> None:
        self._resolved, self._points, self._seeds = resolved, points, seeds
        ensemble = self._ensemble(range(len(points)))
        whole, late = self._swings(ensemble, None)
        self._most = np.stack([whole, np.maximum(late, AT_REST_SHARE * whole)])
        self.synchronous, self.loadings_pu = (
            np.isfinite(whole).all(axis=1),
            loading_pu(ensemble.machines)[:: len(seeds)],
        )

    def is_no_worse(self, rows: Ints, control_of: Callable[[Ensemble], Control], gain: float) -> Bools:
        """For each of these points, whether this gain leaves no more swing, in all and in the last quarter."""
        control = control_of(ensemble := self._ensemble(rows))
        swings = self._swings(ensemble, lambda measured: gain * control(measured))
        return np.asarray((swings <= self._most[:, rows]).all(axis=(0, 2)))

    def _ensemble(self, rows: Iterable[int]) -> Ensemble:
        return Ensemble(self._resolved, [FaultEpisode(seed, self._points[row]) for row in rows for seed in self._seeds])

    def _swings(self, ensemble: Ensemble, control: Control | None) -> Floats:
        """(2, points, seeds): the swing of each whole episode, and that of its last quarter."""
        record = ensemble.run(control)
        late = {key: values[:, -values.shape[1] // 4 :] for key, values in record.items()}
        return np.reshape([ensemble.scores(part)[0] for part in (record, late)], (2, -1, len(self._seeds)))


def _outwards(loadings_pu: Floats, gains: Floats, ramp_pu: float) -> Iterator[tuple[float, float]]:
    """The schedule's rows on one side of the training. Between two measured loadings the lower gain holds."""
    gains = np.minimum.accumulate([*gains, 0.0])
    for at_pu, gain, next_gain in zip(loadings_pu, gains, gains[1:], strict=False):
        if next_gain < gain:
            yield from ((at_pu, gain), (at_pu + ramp_pu, next_gain))


def _lengthened(resolved: ResolvedScenario, disturbances: Sequence[Any]) -> ResolvedScenario:
    """The scenario with these disturbances and longer episodes. To save time, the solver takes the run's own step."""
    assert resolved.scenario.dynamics is not None
    dynamics = resolved.scenario.dynamics.model_copy(update={"solver_step": resolved.clock.step_ms / 1000})
    scenario = resolved.scenario.model_copy(update={"dynamics": dynamics, "disturbances": disturbances})
    clock = replace(resolved.clock, steps=LENGTH * resolved.clock.steps)
    return replace(resolved, scenario=scenario, grid_context=replace(resolved.grid_context, clock=clock))


def _feasible_points(resolved: ResolvedScenario, start: LoadingPoint, offsets: Floats) -> Iterator[LoadingPoint]:
    """The points at these offsets from the loading of `start`, for as long as the case initialises."""
    assert isinstance(resolved.model, DynamicModel)
    for loading in start.loading + offsets[start.loading + offsets > 0]:
        point = start._replace(loading=float(loading))
        try:
            resolved.model.plant(resolved.scenario.dynamics, [point])
        except GridFileError:
            return
        yield point
