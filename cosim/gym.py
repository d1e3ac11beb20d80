"""Any scenario as a Gymnasium environment. This module needs the `gym` extra."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import ArrayLike, NDArray

from agents.grid.arrays import Floats, Ints, Signals
from agents.grid.objective import COSTS
from agents.grid.signals import PRICES
from agents.grid.state import default_state
from agents.grid.tables import Grid
from agents.interface.controller import TOTAL_FORECASTS
from cosim.communication.settings import NetworkSettings
from cosim.core.clock import to_datetime
from cosim.core.errors import InputError
from cosim.core.step import Commands, Outcome
from cosim.disturbances.sensor import QUANTITIES
from cosim.scenario.model import ControllerSettings, Scenario
from cosim.simulation.build import ResolvedScenario, resolve_scenario
from cosim.simulation.forecast import Forecaster
from cosim.simulation.loading import load_resolved
from cosim.simulation.sensors import CHARGERS
from cosim.simulation.stepper import Stepper

VM_SPAN_PU = 0.05
"""How far a full action moves a source's voltage from its schedule."""
FORECAST_WINDOWS = 24
OBSERVATION_BOUND = 1e9
"""Gymnasium wants finite bounds, and a faulty sensor has none."""
_ACTIONS = (
    *("sgen.p_mw", "sgen.q_mvar", "storage.p_mw", "charger.p_mw", "trafo.tap_pos"),
    *("gen.p_mw", "gen.vm_pu", "ext_grid.vm_pu"),
)
_OBSERVATIONS = (
    *("load.p_mw", "load.q_mvar", "sgen.p_available_mw", "sgen.in_service", "storage.in_service", "gen.in_service"),
    *("gen.p_mw", "gen.vm_pu", "ext_grid.vm_pu", "line.in_service", "trafo.in_service", "switch.closed", *PRICES),
    *("storage.soc_percent", "trafo.tap_pos", "bus.vm_pu", "line.loading_percent", "line.pl_mw"),
    *("trafo.loading_percent", "trafo.pl_mw", "sgen.p_mw", "sgen.q_mvar", "storage.p_mw", "gen.q_mvar"),
    *("ext_grid.p_mw", "ext_grid.q_mvar", *CHARGERS),
)
"""The order of the two vectors, on which trained learners depend. Other signals of the signal table come after."""
_SENSOR_FAULT_KEYS = {f"{table}.{column}" for table, columns in QUANTITIES.items() for column in columns}
_SENSOR_FAULT_KEYS -= {"switch.closed"}

Vector = NDArray[np.float32]


class GridEnv(gymnasium.Env[Vector, Vector]):
    """A scenario as a Gymnasium environment.

    A step is a control period, and its reward is minus its cost in EUR. The learner replaces the controller.

    `observation_slices` and `action_slices` name the parts of the two vectors, and `action_index` has the
    pandapower index of each element that is acted on. Raises InputError if the scenario does not fit.
    """

    def __init__(self, scenario: Scenario | str | Path) -> None:
        if isinstance(scenario, Scenario):
            resolved = resolve_scenario(_for_learner(scenario))
        else:
            resolved = load_resolved(scenario, adapt=_for_learner)
        self._resolved, scenario = resolved, resolved.scenario
        # The reward is a cost in EUR, so the grid model must be one whose controllers see the prices.
        if not set(PRICES) <= set(resolved.model.ports.present):
            raise InputError(
                f"{scenario.grid} is {resolved.model.title}, for which there is no environment; use a steady-state one"
            )
        self._rows = _controllable(resolved.grid, resolved.model.ports.setpoints)
        if not self._rows:
            raise InputError(
                f"{scenario.grid} has nothing to control; add PV or a battery under `add`, "
                "or make a tap changer or a charger controllable under `devices`"
            )
        self.action_index = {key: resolved.grid[key.split(".")[0]].index[rows] for key, rows in self._rows.items()}
        self.action_slices = _slices(self._rows)
        self.action_space = gymnasium.spaces.Box(-1, 1, (sum(map(len, self._rows.values())),))
        parts = _GymEpisode(resolved).observe()
        self.observation_slices = _slices(parts)
        self.observation_space = gymnasium.spaces.Box(-OBSERVATION_BOUND, OBSERVATION_BOUND, _vector(parts).shape)
        self._episode: _GymEpisode | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Vector, dict[str, Any]]:
        """Start an episode with `seed` as the scenario's seed. Without one, it is drawn and given in `info["seed"]`."""
        super().reset(seed=seed)
        seed = int(self.np_random.integers(2**63)) if seed is None else seed
        self._episode = _GymEpisode(
            replace(self._resolved, scenario=self._resolved.scenario.model_copy(update={"seed": seed}))
        )
        return _vector(self._episode.observe()), {"seed": seed}

    def step(self, action: ArrayLike) -> tuple[Vector, float, bool, bool, dict[str, Any]]:
        """Run one control period. `action` has a value from -1 to 1 for each set-point; see `action_slices`."""
        episode = self._episode
        if episode is None or episode.over:
            raise gymnasium.error.ResetNeeded("no episode is running; call reset()")
        setpoints = self._setpoints(action, episode.conditions.values)
        step_costs = episode.advance(setpoints)
        costs = {part: float(step_costs[f"{part}_eur"].sum()) for part in COSTS}
        info = {"cost_eur": costs, "violation": bool(step_costs["violation"].any())}
        return _vector(episode.observe()), -sum(costs.values()), False, episode.over, info

    def _setpoints(self, action: ArrayLike, conditions: Signals) -> dict[str, Floats]:
        shares = np.asarray(action, float)
        if shares.shape != self.action_space.shape:
            raise ValueError(f"the action has the shape {shares.shape}, but needs {self.action_space.shape}")
        if np.isnan(shares).any():
            raise ValueError(f"the action is NaN at {np.flatnonzero(np.isnan(shares)).tolist()}; give -1 to 1")
        ranges, setpoints = _ranges(self._resolved.grid, conditions), {}
        for key, rows in self._rows.items():
            share, (low, default, high) = shares[self.action_slices[key]].clip(-1, 1), np.array(ranges[key])[:, rows]
            setpoints[key] = np.full(len(ranges[key][0]), np.nan)
            setpoints[key][rows] = default + np.abs(share) * (np.where(share < 0, low, high) - default)
            if key == "charger.p_mw":  # A car may arrive later in the period.
                setpoints[key][rows[share >= 0]] = np.inf
        return setpoints


class _GymEpisode:
    """A run that pauses before each decision. The learner's action takes the place of `Stepper.decide`."""

    def __init__(self, resolved: ResolvedScenario) -> None:
        self._resolved, self._stepper, grid = resolved, Stepper(resolved), resolved.grid
        self._forecaster = Forecaster(resolved, resolved.areas(), [TOTAL_FORECASTS + PRICES])
        self._metrics = resolved.metrics()
        ports, recorded = resolved.model.ports, resolved.recorded_columns()
        self._recorded_keys = [*(f"{table}.{name}" for table, names in recorded.items() for name in names), *PRICES]
        self._observed = _in_order(ports.present + ports.carried + ports.previous, _OBSERVATIONS)
        self._may_be_missing = [key for key in self._observed if key in _SENSOR_FAULT_KEYS or key in ports.previous]
        self._last_valid = default_state(grid) | {"bus.vm_pu": np.ones(len(grid.bus))}
        self._begin(0, resolved.initial_outcome())

    @property
    def over(self) -> bool:
        return self.conditions.step == self._resolved.clock.steps

    def advance(self, setpoints: dict[str, Floats]) -> dict[str, Floats]:
        """Run a control period. Returns the costs of each of its steps."""
        outcomes: list[Signals] = []
        while len(outcomes) < self._resolved.period_steps and not self.over:
            outcome = self._stepper.advance(self.conditions, Commands({} if outcomes else setpoints))
            outcomes.append(outcome.values)
            self._begin(self.conditions.step + 1, outcome)
        return self._metrics.book(
            {key: np.array([outcome[key] for outcome in outcomes]) for key in self._recorded_keys}
        )

    def observe(self) -> dict[str, Floats]:
        """The parts of the observation vector, by name."""
        clock, readings = self._resolved.clock, {key: self._readings[key] for key in self._observed}
        time_ms = clock.start_ms + self.conditions.step * clock.step_ms
        # A gap repeats the last reading, as a zero among voltages near 1 would ruin a learner's scaling.
        self._last_valid = {
            key: np.where(np.isnan(new), self._last_valid.get(key, 0.0), new) for key, new in readings.items()
        }
        parts = self._last_valid | {
            f"missing.{key}": np.isnan(readings[key]).astype(float) for key in self._may_be_missing
        }
        for key, slots in self._forecaster.issue(time_ms)[0].items():
            windows = np.array_split(slots, min(FORECAST_WINDOWS, len(slots)))
            parts[f"forecast.{key}"] = np.array([window.mean() for window in windows])
        now = to_datetime(time_ms, clock.zone)
        day = (now.hour * 3600 + now.minute * 60 + now.second) / 86400
        for key, fraction in {"time.day": day, "time.week": (now.weekday() + day) / 7}.items():
            parts[key] = np.array([np.sin(2 * np.pi * fraction), np.cos(2 * np.pi * fraction)])
        return {key: values for key, values in parts.items() if len(values)}

    def _begin(self, step: int, previous: Outcome) -> None:
        self.conditions = self._stepper.conditions(step)
        self._readings = self._stepper.read(self.conditions, previous).values


def _for_learner(scenario: Scenario) -> Scenario:
    """The scenario without its controller and its communication network. The control period is kept."""
    if scenario.simulators:
        raise InputError("an environment cannot step the scenario's `simulators`; use `profiles` in their place")
    central = ControllerSettings().model_copy(update={"period": scenario.controller.period})
    return scenario.model_copy(update={"controller": central, "network": NetworkSettings()})


def _in_order(keys: tuple[str, ...], first: tuple[str, ...]) -> list[str]:
    return sorted(keys, key=(*first, *keys).index)


def _controllable(grid: Grid, setpoints: tuple[str, ...]) -> dict[str, Ints]:
    """For each set-point that has any, the rows of the elements that obey it."""
    rows = {}
    for key in _in_order(setpoints, _ACTIONS):
        table = grid[key.split(".")[0]]
        controllable = table.in_service & getattr(table, "controllable", True)
        rows[key] = np.flatnonzero(controllable & ~grid.gen.slack if key == "gen.p_mw" else controllable)
    return {key: at for key, at in rows.items() if len(at)}


def _ranges(grid: Grid, conditions: Signals) -> dict[str, tuple[Floats, Floats, Floats]]:
    """Each set-point at the actions -1, 0 and 1. At 0 a built-in device does as under the controller `none`."""
    sgen, trafo, gen = grid.sgen, grid.trafo, grid.gen
    storage, plug_mw, planned_mw = grid.storage, conditions["charger.plug_mw"], conditions["gen.p_mw"]
    least_mw = np.where(np.isfinite(gen.min_p_mw), gen.min_p_mw, planned_mw - np.abs(planned_mw))
    most_mw = np.where(np.isfinite(gen.max_p_mw), gen.max_p_mw, planned_mw + np.abs(planned_mw))
    rated_mw = np.minimum(sgen.sn_mva, sgen.max_p_mw)
    voltages = {key: conditions[key] for key in ("gen.vm_pu", "ext_grid.vm_pu")}
    return {
        "sgen.p_mw": (sgen.min_p_mw, np.where(sgen.firm, conditions["sgen.p_available_mw"], rated_mw), rated_mw),
        "sgen.q_mvar": (sgen.min_q_mvar, sgen.q_mvar, sgen.max_q_mvar),
        "storage.p_mw": (storage.min_p_mw, storage.p_mw, storage.max_p_mw),
        "charger.p_mw": (0 * plug_mw, plug_mw, plug_mw),
        "trafo.tap_pos": (trafo.tap_min, trafo.tap_pos, trafo.tap_max),
        "gen.p_mw": (least_mw, planned_mw, most_mw),
        **{key: (vm_pu - VM_SPAN_PU, vm_pu, vm_pu + VM_SPAN_PU) for key, vm_pu in voltages.items()},
        **{f"{name}.p_mw": (-own.sn_mva, 0 * own.sn_mva, own.sn_mva) for name, own in grid.custom.items()},
    }


def _slices(parts: Mapping[str, np.ndarray]) -> dict[str, slice]:
    ends = accumulate(map(len, parts.values()))
    return {key: slice(end - len(part), end) for (key, part), end in zip(parts.items(), ends, strict=True)}


def _vector(parts: Signals) -> Vector:
    return np.concatenate(list(parts.values())).clip(-OBSERVATION_BOUND, OBSERVATION_BOUND).astype(np.float32)


gymnasium.register("gridloop/Grid-v0", "cosim.gym:GridEnv")
