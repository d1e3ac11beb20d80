"""An expert's recorded runs, as pairs of state and action to clone."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from agents.grid.arrays import Floats
from agents.learning.methods.plant import State
from agents.learning.objectnet.conditions import tensor
from agents.learning.objectnet.feeder import Feeder
from agents.learning.objectnet.history import History, stretches
from agents.objectnet.constants import span_mw
from agents.objectnet.features import CAR_MWH, MEMORY
from cosim.core.errors import InputError
from cosim.running.runner import run
from cosim.scenario.model import ControllerSettings
from cosim.simulation.build import ResolvedScenario
from cosim.simulation.loading import load_resolved
from cosim.simulation.result import Result
from cosim.training.history import episode_of, history_of

Recorded = tuple[History, Callable[[Feeder], State]]
EPISODE_DAYS = 2


def scenario_of(folder: Path) -> ResolvedScenario:
    """A run's scenario, without its controller, which need not exist here."""
    return load_resolved(Result(folder).folder / "scenario.yaml", {"controller": {}})


def recorded(folder: Path, resolved: ResolvedScenario) -> Recorded:
    """A run's time series, and a function that gives its states with the expert's set-points.

    `resolved` is the run's scenario, from `scenario_of`.
    """
    result = Result(folder)
    steps, grid = result.summary["steps"], resolved.grid
    if steps < 2 or resolved.clock.step_ms != resolved.forecast_step_ms:
        raise InputError(f"{folder}: cloning needs a run of at least two steps, each of 15 minutes or more")

    def column(key: str) -> Floats:
        table, name = key.split(".")
        if not len(grid[table]):
            return np.zeros((steps, 0))
        return result.table(table)[name].to_numpy(float).reshape(steps, len(grid[table]))

    def branches(name: str) -> Floats:
        return np.nan_to_num(np.hstack([column(f"line.{name}"), column(f"trafo.{name}")]))

    # The state at the start of a step is the result of the step before.
    peak_mw = np.fmax.accumulate(column("ext_grid.p_mw").sum(-1, keepdims=True)).clip(min=0)
    x = [
        column("storage.soc_percent") / 100,
        column("charger.deferred_mwh") / CAR_MWH,
        column("heat_pump.temperature_c") - grid.heat_pump.setpoint_c,
        np.nan_to_num(peak_mw) / grid.supply_mva * bool(resolved.scenario.objective.peak_eur_per_kw),
        np.zeros((steps, MEMORY)),
    ]
    previous = {
        "x": np.hstack(x),
        "bus.vm_pu": np.nan_to_num(column("bus.vm_pu"), nan=1.0),
        "trafo.tap_pos": column("trafo.tap_pos"),
    }
    previous |= {f"wire.{name}": branches(name) for name in ("pl_mw", "loading_percent")}
    sizes = {
        "storage.p_mw": grid.storage.sn_mva / 3,
        "sgen.p_mw": grid.sgen.sn_mva,
        "sgen.q_mvar": grid.sgen.sn_mva,
        "charger.p_mw": np.full(len(grid.charger), CAR_MWH),
        "heat_pump.p_mw": grid.heat_pump.sn_mva,
        "gen.p_mw": np.where(span_mw(grid.gen) > 0, span_mw(grid.gen), np.inf),
    }
    setpoints = {f"expert.{key}": column(key) for key in sizes}
    solved = np.flatnonzero(~np.isnan(column("bus.vm_pu")[1:]).all(axis=1)) + 1

    def states(feeder: Feeder) -> State:
        given = {key: values[solved - 1] for key, values in previous.items()}
        state = feeder.start_at(solved, None, left=steps - solved, **given)
        state |= {key: tensor(values[solved]) for key, values in setpoints.items()}
        return state | {f"size.{key}": tensor(np.tile(size + 1e-9, (len(solved), 1))) for key, size in sizes.items()}

    return history_of(resolved, hold_out=False), states


def demonstrations(resolved: ResolvedScenario, history: History, days: int) -> Iterator[Recorded]:
    """Runs `mpc` for about this many days, in episodes spread over the training weeks."""
    starts, steps = stretches(history.training, round(min(EPISODE_DAYS, days) * 86400 / history.area.period_s))
    count = max(days // EPISODE_DAYS, 1)
    for start in starts[((np.arange(count) + 0.5) / count * len(starts)).astype(int)]:
        episode = episode_of(resolved, history, start, steps, ControllerSettings(kind="mpc"))
        with tempfile.TemporaryDirectory() as folder:
            result = run(episode, folder, report=False)
            yield recorded(result.folder, scenario_of(result.folder))
