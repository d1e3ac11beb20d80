"""What a learned plant learns from: probing episodes of a scenario, or the tables of run folders."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from agents.generators.agent import readings, share_of
from agents.grid.arrays import Floats, Signals
from agents.interface.controller import SIGNAL_LIMIT_PU, SIGNALS
from agents.learning.generators.tlrn import STILL, Layout, ProbingRecord, identify
from cosim.core.errors import InputError
from cosim.simulation.build import ResolvedScenario
from cosim.simulation.result import Result
from cosim.training.generators.ensemble import Control, Ensemble, FaultEpisode
from cosim.training.generators.recipe import GeneratorRecipe

MEASURED = ("gen.speed_pu", "gen.delta_degree", "gen.vm_pu", "gen.p_mw", "gen.q_mvar")
EXOGENOUS = ("bus.short_circuit_share", "bus.faulted", "line.in_service", "trafo.in_service", "load.p_demand_mw")
_STEADY = {
    "y": ("bus.vm_pu", "storage.soc_percent"),
    "u": ("sgen.p_mw", "sgen.q_mvar", "storage.p_mw"),
    "x": ("load.p_mw", "load.q_mvar", "gen.p_mw", "gen.vm_pu", "ext_grid.vm_pu", "trafo.tap_pos", *EXOGENOUS[2:4]),
}
_DYNAMIC = {"y": MEASURED, "u": SIGNALS, "x": EXOGENOUS}
_STATES = ("gen.speed_pu", "gen.delta_degree", "storage.soc_percent")
AHEAD_S, STEADY_STEPS_AHEAD, AT_ONCE, MOST_COLUMNS = 2.0, 8, 128, 600
Watch = Callable[[float, str], None]


def from_probing(
    resolved: ResolvedScenario, episodes: Sequence[FaultEpisode], recipe: GeneratorRecipe, watch: Watch
) -> Any:
    """Identifies a plant from episodes with random probing signals. Returns its weights and error figures."""
    runs: list[Signals] = []
    for first in range(0, len(episodes), AT_ONCE):
        watch(0.0, f"probing episode {first + 1} of {len(episodes)}")
        ensemble = Ensemble(resolved, episodes[first : first + AT_ONCE])
        record = ensemble.run(_probe(ensemble, np.random.default_rng([recipe.seed, first])))
        runs += [{key: values[number] for key, values in record.items()} for number in range(ensemble.count)]
    return _learn(runs, _DYNAMIC, resolved.clock.step_ms / 1000, recipe, watch)


def from_folders(folders: Sequence[str | Path], recipe: GeneratorRecipe, watch: Watch) -> Any:
    """Identifies a plant from the tables of finished runs. Returns its weights and error figures."""
    results = [Result(folder) for folder in folders]
    kind = _DYNAMIC if "dynamics" in results[0].summary else _STEADY
    runs, shapes = [], set()
    for result in results:
        if ("dynamics" in result.summary) != (kind is _DYNAMIC) or (steps := result.summary["steps"]) < 2:
            raise InputError(
                f"{result.folder}: has too few steps, or another kind of grid than the first; leave it out"
            )
        keys = [key.split(".") for keys in kind.values() for key in keys if key != "bus.faulted"]
        tables = {table: result.table(table) for table in {table for table, _ in keys}}
        runs.append({f"{t}.{c}": tables[t][c].to_numpy(float).reshape(steps, len(tables[t]) // steps) for t, c in keys})
        step_s = (tables["bus"].time.max() - tables["bus"].time.min()).total_seconds() / (steps - 1)
        shapes.add((round(step_s, 4), *(values.shape[1] for values in runs[-1].values())))
    if len(shapes) > 1:
        raise InputError("the runs differ in their grids or their steps; one model learns one plant")
    return _learn(runs, kind, shapes.pop()[0], recipe, watch)


def exogenous_inputs(record: Signals, keys: Sequence[str] = EXOGENOUS) -> Floats:
    """The exogenous inputs (faults, outages, demand), (..., steps, columns), as deviations from the first step."""
    values = dict(record)
    if (share := values.get("bus.short_circuit_share")) is not None:
        goes_on = np.concatenate([share[..., 1:, :], 0 * share[..., :1, :]], axis=-2) > 0
        values["bus.faulted"] = 1.0 * ((share == 1) | ((share > 0) & goes_on))
    parts = [values[key] - values[key][..., :1, :] * (not key.startswith("bus.")) for key in keys if key in values]
    return np.concatenate(parts, axis=-1)


def _learn(
    runs: Sequence[Signals], kind: Mapping[str, Sequence[str]], step_s: float, recipe: GeneratorRecipe, watch: Watch
) -> Any:
    """Fits the plant. `kind` names its outputs "y", its control inputs "u" and its exogenous inputs "x"."""
    horizon = round(AHEAD_S / step_s) if kind is _DYNAMIC else STEADY_STEPS_AHEAD
    names = {part: [(key, row) for key in kind[part] for row in range(runs[0][key].shape[1])] for part in "yu"}
    recordings = []
    for run in runs:
        y, u = (np.hstack([run[key] for key in kind[part]]) for part in "yu")
        x, u = exogenous_inputs(run, kind["x"]), u if kind is _DYNAMIC else u - u[0]
        # A run is used up to its first NaN. An output that is NaN from the start counts as constant.
        y[:, np.isnan(y[0])] = 0.0
        length = int(np.append(np.isnan(np.hstack([y, u, x])).any(axis=1), True).argmax())
        recordings.append(ProbingRecord(y[:length], u[:length], x[:length], y[0]))
    recordings = [each for each in recordings if len(each.y) >= horizon]
    if len(recordings) < 10:
        recordings = [each for each in recordings if len(each.y) >= 5 * horizon + 5]
    if not recordings:
        raise InputError(f"too little to learn from; give a run of {5 * horizon + 5} steps, or ten of {horizon}")
    if len(names["y"]) + len(names["u"]) > MOST_COLUMNS:
        raise InputError(f"the grid has more than {MOST_COLUMNS} values to learn; use a part of it")
    if not any(np.abs(each.y - each.rest).max() > 1e-5 for each in recordings):
        raise InputError("nothing moves, so there is nothing to learn; add a disturbance")
    varies = np.any([each.x.any(axis=0) for each in recordings], axis=0)
    both = names["y"] + names["u"]
    exciters = [row for key, row in both if key == SIGNALS[0]]
    errors = [[(name == (SIGNALS[0], row)) - (name == ("gen.vm_pu", row)) for row in exciters] for name in both]
    layout = Layout(np.array([key in _STATES for key, _ in names["y"]]), np.reshape(errors, (len(both), len(exciters))))
    recordings = [each._replace(x=each.x[:, varies]) for each in recordings]
    weights, found = identify(recordings, layout, horizon, recipe.updates or 0, recipe.seed, recipe.one_step, watch)
    idle = sorted({key for (key, _), unit in zip(names["u"], weights["u_unit"], strict=True) if unit < STILL})
    about = {"step_s": step_s, "recordings": len(recordings), "columns": dict(kind), "never_moved": idle}
    return weights | {"varies": varies}, found | about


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
