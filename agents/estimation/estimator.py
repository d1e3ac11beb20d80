"""The state and parameter estimator: an extended Kalman filter on the controllers' own AC power flow."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from agents.estimation.causes import Causes
from agents.estimation.device_states import present_states
from agents.estimation.estimate import Estimate
from agents.estimation.history import FORECASTS, History
from agents.estimation.kalman import AdaptiveKalmanFilter
from agents.estimation.memory import Memory
from agents.estimation.persistence import Persistence
from agents.estimation.powers import AVAILABLE, present_powers
from agents.estimation.snapshot import Snapshot, sensor_stds
from agents.grid.areas import Area
from agents.grid.arrays import Floats, Signals
from agents.grid.state import default_state
from agents.interface.controller import ControllerError, Observation, State, last_valid
from agents.powerflow.degradation import with_impedance
from agents.powerflow.interface import Flows
from agents.powerflow.models import flows_of

IMPEDANCE_DRIFT = 0.002
"""The share of its initial variance by which an impedance's variance grows in a day."""
IMPEDANCE_STEP, IMPEDANCE_RANGE = 0.02, 1.5
"""The grid model is rebuilt when the logarithm of an impedance has moved by the step. It stays within ± the range."""
SPARE_PERIODS = 4
"""A reading is used only if it is at most this many periods older than the metering's own delay."""


class StateEstimator:
    """Estimates the present state of the whole grid, and its lines' impedances, from few and late measurements.

    It keeps nothing between calls: its state is a part of the controller's. Under complete metering it does nothing.
    """

    def __init__(self, area: Area, always: bool = False) -> None:
        """With `always` it also runs under complete metering, to allow for lost packets or unreported degradation."""
        self._area, self._flows, self.active = area, flows_of(area.grid), always or area.metering.partial
        self.forecasts: tuple[str, ...] = FORECASTS if self.active else ()
        """The forecasts that it reads. They must be among the controller's `forecasts`."""
        if self.active:
            self._causes = causes = Causes(area.grid)
            self._filter = AdaptiveKalmanFilter(
                causes.groups, causes.impedance_covariance, IMPEDANCE_DRIFT, sensor_stds(area.grid), area.period_s
            )
            self._model = lru_cache(2)(self._corrected_model)

    def initial_state(self) -> dict[str, Floats]:
        """Its part of the controller's initial state. The keys begin with `estimator.`."""
        return self._initial().arrays() if self.active else {}

    def update(self, state: State, observation: Observation) -> Estimate:
        """The estimate for this period. `observation` is of the whole grid, and may have NaN and old values."""
        if not self.active:
            return Estimate(observation, self._area, self._flows, lambda setpoints: {})
        self._check(state, observation)
        area, now_s, before = self._area, observation.time_s, Memory.of(state)
        oldest_s = area.metering.delay_s + SPARE_PERIODS * area.period_s
        finite = {
            key: np.where(np.isinf(values) | (observation.ages_s.get(key, 0.0) > oldest_s), np.nan, values)
            for key, values in observation.values.items()
        }
        observation = replace(observation, values=finite)
        memory = replace(
            before,
            history=before.history.with_period(now_s, observation.forecast, now_s - oldest_s),
            known=last_valid(before.known, observation),
        )
        memory = self._with_readings(memory, observation)
        memory, results = self._filtered(memory, Snapshot(area, self._causes, before, memory, observation))

        known = memory.known | present_states(area, memory.known, observation, memory.history)
        values = finite | last_valid({key: results[key] for key in results if key in finite}, observation)
        return self._estimate(
            replace(memory, known=known, read=_readings(observation)), replace(observation, values=values)
        )

    def recalled(self, state: State) -> Estimate:
        """The last estimate, rebuilt from `state`, such as in a later round. The estimator must be `active`.

        The estimate's observation has only the signals that a power flow needs.
        """
        memory = Memory.of(state)
        return self._estimate(memory, Observation(float(memory.history.time_s[-1]), 0, {}, {}, {}))

    def _estimate(self, memory: Memory, observation: Observation) -> Estimate:
        belief = self._filter.predicted(memory.belief, _since(memory.filtered_s, observation.time_s))
        powers, ceiling_mw, uncertainty = present_powers(self._area, self._causes, memory, belief)
        memory = replace(memory, known=memory.known | powers)

        def kept(setpoints: Signals) -> dict[str, Floats]:
            return replace(memory, history=memory.history.with_setpoints(setpoints)).arrays()

        ages_s = {key: age_s for key, age_s in observation.ages_s.items() if key not in memory.known}
        estimated = replace(observation, values=observation.values | memory.known, ages_s=ages_s)
        return Estimate(estimated, *self._model(memory.log_impedance.tobytes()), kept, ceiling_mw, uncertainty)

    def _initial(self) -> Memory:
        grid = self._area.grid
        known, never = default_state(grid), np.array(-np.inf)
        return Memory(
            belief=self._filter.initial(),
            filtered_s=never,
            log_impedance=np.zeros(self._causes.line_zones),
            history=History.initial(grid),
            trends={key: Persistence.initial(len(known[key])) for key in FORECASTS},
            known=known,
            read={"time_s": never, **{key: np.full(len(known[key]), np.nan) for key in FORECASTS}},
            source_vm_variance=np.array(0.0),
        )

    def _check(self, state: State, observation: Observation) -> None:
        if missing := [key for key in FORECASTS if key not in observation.forecast]:
            raise ControllerError(f"the estimator needs the forecast of {missing[0]}; add its `forecasts` to yours")
        if len(observation["bus.vm_pu"]) != len(self._area.grid.bus):
            raise ControllerError("the estimator needs the observation of the whole grid, not that of one area")
        if "estimator.filtered_s" not in state:
            raise ControllerError("the estimator's state is lost; keep its `initial_state()` and `estimate.state(...)`")

    def _corrected_model(self, log_impedance: bytes) -> tuple[Area, Flows]:
        grid = with_impedance(self._area.grid, np.exp(np.frombuffer(log_impedance))[self._causes.line_zone])
        return replace(self._area, grid=grid), flows_of(grid)

    def _with_readings(self, memory: Memory, observation: Observation) -> Memory:
        """The memory with the readings of loads, of available power and of the sources' voltages."""
        period_s, trends = self._area.period_s, dict(memory.trends)

        def add(key: str, timed_as: str, reading: Floats) -> None:
            time_s = observation.time_s - observation.ages_s.get(timed_as, 0.0)
            then = memory.history.at(time_s)
            scale, weight = self._causes.scales(then)[key], self._causes.weights(then)[key]
            trends[key] = trends[key].with_readings(time_s, period_s, (reading - then[key]) / scale, scale, weight)

        running = memory.known["sgen.in_service"] > 0
        for key in FORECASTS:
            add(key, key, np.where(running, observation[key], np.nan) if key == AVAILABLE else observation[key])
        # Below its cap, an inverter's output is its available power. At its cap, the output is a lower bound.
        time_s, output = observation.time_s - observation.ages_s.get("sgen.p_mw", 0.0), observation["sgen.p_mw"]
        then = memory.history.at(time_s)
        best = then[AVAILABLE] * (1 + trends[AVAILABLE].best)
        implied = np.where(output > 0.99 * then["sgen.p_mw"], np.maximum(output, best), output)
        add(AVAILABLE, "sgen.p_mw", np.where(running & ~observation.valid(AVAILABLE), implied, np.nan))
        return replace(memory, trends=trends)

    def _filtered(self, memory: Memory, snapshot: Snapshot) -> tuple[Memory, Signals]:
        """The memory after the filter's update, and the estimated voltages and flows at the time of the readings."""
        seconds, parameters = _since(memory.filtered_s, snapshot.time_s), self._filter.parameters
        memory = replace(memory, source_vm_variance=snapshot.source_vm_variance)
        prior = self._filter.predicted(memory.belief, seconds).mean
        offset = np.append(0 * prior[self._filter.states], prior[parameters] - memory.log_impedance)
        linear = snapshot.linearised(self._model(memory.log_impedance.tobytes())[1], prior)
        if linear is None:
            return memory, {}
        if snapshot.time_s > memory.filtered_s + 1e-4 and len(linear.sensors):
            innovation = linear.innovation - linear.jacobian @ offset
            belief = self._filter.updated(memory.belief, seconds, linear.sensors, innovation, linear.jacobian)
            offset += belief.mean - prior
            memory = replace(memory, belief=belief, filtered_s=np.array(snapshot.time_s))
            estimated = belief.mean[parameters].clip(-IMPEDANCE_RANGE, IMPEDANCE_RANGE)
            if np.abs(estimated - memory.log_impedance).max(initial=0) > IMPEDANCE_STEP:
                memory = replace(memory, log_impedance=estimated)
        return memory, linear.results(offset)


def _since(then_s: Floats, now_s: float) -> float:
    """The seconds that have passed, or 0 if there was no earlier time."""
    return max(now_s - float(then_s), 0.0) if np.isfinite(then_s) else 0.0


def _readings(observation: Observation) -> dict[str, Floats]:
    time_s = np.array(observation.time_s - observation.ages_s.get("load.p_mw", 0.0))
    return {"time_s": time_s, **{key: observation[key] for key in FORECASTS}}
