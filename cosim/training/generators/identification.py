"""What a learned plant learns from: probing episodes of a scenario, or the tables of run folders."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from agents.generators.agent import readings, share_of
from agents.grid.arrays import Bools, Floats, Signals
from agents.identification.columns import DYNAMIC, STATES, STEADY, Columns, recorded_keys, series_of
from agents.identification.tlrn import STILL
from agents.interface.controller import SIGNAL_LIMIT_PU, SIGNALS
from agents.learning.identification.data import Layout, ProbingRecord
from agents.learning.identification.training import TooManyInputs, by_updates, identify
from cosim.core.errors import InputError
from cosim.simulation.build import ResolvedScenario
from cosim.simulation.result import Result
from cosim.training.generators.ensemble import Control, Ensemble, FaultEpisode
from cosim.training.generators.recipe import GeneratorRecipe

AHEAD_S, STEADY_STEPS_AHEAD, AT_ONCE, MAX_COLUMNS = 2.0, 8, 128, 600
Watch = Callable[[float, str], None]


class TrainingSet(NamedTuple):
    """Recordings, ready to learn from. They have only the exogenous inputs for which `varies` is true."""

    recordings: list[ProbingRecord]
    layout: Layout
    horizon: int
    varies: Bools
    columns: Columns
    step_s: float
    u_keys: list[str]


def from_probing(resolved: ResolvedScenario, episodes: Sequence[FaultEpisode], seed: int, watch: Watch) -> TrainingSet:
    """Simulates the episodes with random probing signals."""
    runs: list[Signals] = []
    for first in range(0, len(episodes), AT_ONCE):
        watch(0.0, f"probing episode {first + 1} of {len(episodes)}")
        ensemble = Ensemble(resolved, episodes[first : first + AT_ONCE])
        record = ensemble.run(_probe(ensemble, np.random.default_rng([seed, first])))
        runs += [{key: values[number] for key, values in record.items()} for number in range(ensemble.count)]
    return _prepared(runs, DYNAMIC, resolved.clock.step_ms / 1000)


def from_folders(folders: Sequence[str | Path]) -> TrainingSet:
    """Reads the tables of finished runs."""
    results = [Result(folder) for folder in folders]
    kind = DYNAMIC if "dynamics" in results[0].summary else STEADY
    runs, shapes = [], set()
    for result in results:
        if ("dynamics" in result.summary) != (kind is DYNAMIC) or (steps := result.summary["steps"]) < 2:
            raise InputError(
                f"{result.folder}: has too few steps, or another kind of grid than the first; leave it out"
            )
        keys = [key.split(".") for key in recorded_keys(kind)]
        tables = {table: result.table(table) for table in {table for table, _ in keys}}
        runs.append({f"{t}.{c}": tables[t][c].to_numpy(float).reshape(steps, len(tables[t]) // steps) for t, c in keys})
        step_s = (tables["bus"].time.max() - tables["bus"].time.min()).total_seconds() / (steps - 1)
        shapes.add((round(step_s, 4), *(values.shape[1] for values in runs[-1].values())))
    if len(shapes) > 1:
        raise InputError("the runs differ in their grids or their steps; one model learns one plant")
    return _prepared(runs, kind, shapes.pop()[0])


def fit(given: TrainingSet, recipe: GeneratorRecipe, watch: Watch) -> tuple[dict[str, Floats], dict[str, Any]]:
    """Identifies the plant. Returns its weights and error figures."""
    # A steady-state grid has almost no dynamics of its own, and there the error critic is less accurate.
    optimiser = recipe.optimiser or (None if given.columns is DYNAMIC else "adam")
    try:
        schedule, how = by_updates(recipe.updates or 0), (recipe.seed, optimiser, recipe.one_step)
        weights, found = identify(given.recordings, given.layout, given.horizon, schedule, *how, watch)
    except TooManyInputs as error:
        raise InputError(f"--optimiser: {error}") from error
    idle = sorted({key for key, unit in zip(given.u_keys, weights["u_unit"], strict=True) if unit < STILL})
    about = {"step_s": given.step_s, "recordings": len(given.recordings), "columns": dict(given.columns)}
    return weights | {"varies": given.varies}, found | about | {"never_moved": idle}


def _prepared(runs: Sequence[Signals], kind: Columns, step_s: float) -> TrainingSet:
    horizon = round(AHEAD_S / step_s) if kind is DYNAMIC else STEADY_STEPS_AHEAD
    names = {part: [(key, row) for key in kind[part] for row in range(runs[0][key].shape[1])] for part in "yu"}
    recordings = []
    for run in runs:
        y, u, x = series_of(run, kind)
        # A run is used up to its first NaN.
        length = int(np.append(np.isnan(np.hstack([y, u, x])).any(axis=1), True).argmax())
        recordings.append(ProbingRecord(y[:length], u[:length], x[:length], y[0]))
    recordings = [each for each in recordings if len(each.y) >= horizon]
    if len(recordings) < 10:
        recordings = [each for each in recordings if len(each.y) >= 5 * horizon + 5]
    if not recordings:
        raise InputError(f"too little to learn from; give a run of {5 * horizon + 5} steps, or ten of {horizon}")
    if len(names["y"]) + len(names["u"]) > MAX_COLUMNS:
        raise InputError(f"the grid has more than {MAX_COLUMNS} values to learn; use a part of it")
    if not any(np.abs(each.y - each.rest).max() > 1e-5 for each in recordings):
        raise InputError("nothing moves, so there is nothing to learn; add a disturbance")
    varies = np.any([each.x.any(axis=0) for each in recordings], axis=0)
    both = names["y"] + names["u"]
    exciters = [row for key, row in both if key == SIGNALS[0]]
    errors = [[(name == (SIGNALS[0], row)) - (name == ("gen.vm_pu", row)) for row in exciters] for name in both]
    layout = Layout(np.array([key in STATES for key, _ in names["y"]]), np.reshape(errors, (len(both), len(exciters))))
    recordings = [each._replace(x=each.x[:, varies]) for each in recordings]
    return TrainingSet(recordings, layout, horizon, varies, kind, step_s, [key for key, _ in names["u"]])


def _probe(ensemble: Ensemble, rng: np.random.Generator) -> Control:
    """Random steps of random size and length, on top of a random damping feedback, as a good controller would mix."""
    shape = (*ensemble.machines.sn_mva.shape, 2)

    def each(low: float, high: float) -> Floats:
        return np.exp(rng.uniform(np.log(low), np.log(high), (ensemble.count, 1, 2)))

    size, chance = each(0.05, 1.2), share_of(ensemble.step_s, each(0.04, 0.6))
    gain = each(0.3, 8.0) * (rng.random((ensemble.count, 1, 2)) < 0.75)
    noise, usual = np.zeros(shape), np.zeros((*shape[:2], 4))
    waiting = [True]

    def control(measured: Signals) -> Floats:
        if waiting:  # The first row of a recording is the steady state.
            return noise * (not waiting.pop())
        noise[:] = np.where(rng.random(shape) < chance, size * rng.uniform(-1, 1, shape), noise)
        change = np.nan_to_num(readings(measured, ensemble.machines)) - usual
        usual[:] += share_of(ensemble.step_s, 1.5) * change
        ahead = change[..., 0] - change[..., 0].mean(axis=1, keepdims=True)
        feedback = np.stack([0.3 * ahead - 0.5 * change[..., 1], -ahead], axis=-1)
        return SIGNAL_LIMIT_PU * (gain * feedback + noise).clip(-1, 1)

    return control
