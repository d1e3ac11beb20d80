"""`mpc`: model predictive control, the optimum over the forecast with a receding horizon."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from agents.estimation import Estimate, StateEstimator
from agents.grid.areas import Area
from agents.grid.arrays import Floats, Signals
from agents.grid.objective import pays_tariff
from agents.grid.signals import SCHEDULE, TEMPERATURE
from agents.interface.controller import FORECASTS, Controller, Decision, Message, Observation, State, last_valid
from agents.optimal import dispatch, horizon
from agents.optimal.forecast_correction import corrected_forecast, no_history, with_measurement
from agents.optimal.planner import RESOLUTIONS, STORED_PARTS, Planner
from agents.optimal.storage_value import StorageValue
from agents.optimal.taps import with_taps
from agents.robust import PERIODS_AHEAD

DAY_S = 86400
WARM_RESOLUTIONS = (0.07, 0.02)
"""The resolutions of the iterations that start from the plan of the period before. Most periods need only the first."""
KEPT = ("sgen.q_mvar", "storage.p_mw", "storage.q_mvar", "charger.p_mw", "heat_pump.p_mw", "trafo.tap_pos")
SCHEDULED = (*KEPT, "sgen.p_mw", "sgen.p_available_mw", "load.p_mw", "load.q_mvar")
HORIZON_VALUES = ("prices", "chain")


class Planned(NamedTuple):
    """A plan of the whole horizon."""

    plan: dict[str, Floats]
    edges_s: Floats
    """The times between its steps."""
    point: dict[str, Floats]
    """The operating point of its first step, checked on the AC model."""
    state: dict[str, Floats]
    """What the next plan starts from."""


class Mpc(Controller):
    """Plans the whole horizon in each period, starting from its last plan, and carries out the first step.

    `horizon_value` says what values the energy that is stored at the horizon: the `prices`, or a Markov `chain`.
    """

    follows_schedule = True

    def __init__(self, area: Area, groups: int = 8, horizon_value: str = "prices") -> None:
        super().__init__(area)
        self._planner, self._dispatches = Planner(area, groups), dispatch.has_dispatch(area)
        self._estimator, self._groups = StateEstimator(area), groups
        self._known = tuple(dispatch.default_state_with_prices(area))
        if len(area.grid.heat_pump):
            self.forecasts = (*FORECASTS, TEMPERATURE)
        self._has_schedule = area.objective.deviation_eur_per_kwh > 0
        self.forecasts += SCHEDULE if self._has_schedule else ()
        stores = area.grid.storage.controllable.any() and pays_tariff(area.grid)
        self._chain = StorageValue(area) if horizon_value == "chain" and stores else None

    @classmethod
    def invalid_params(cls, params: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
        if params.get("horizon_value", "prices") not in HORIZON_VALUES:
            yield "horizon_value", f"must be {' or '.join(HORIZON_VALUES)}, not {params['horizon_value']!r:.40}"

    def initial_state(self) -> dict[str, Floats]:
        history = no_history(self.area.forecast_step_s) | (self._chain.initial_state() if self._chain else {})
        return dispatch.default_state_with_prices(self.area) | history | self._estimator.initial_state()

    def step(self, state: State, observation: Observation, inbox: Sequence[Message]) -> Decision:
        present = self._estimator.update(state, observation)
        plan, edges_s, point, kept = self.planned(state, present)
        setpoints = dispatch.robust_setpoints(present, point, self._ahead(plan, edges_s) if self.area.lossy else ())
        return Decision(kept | present.state(setpoints), setpoints=setpoints)

    def planned(self, state: State, present: Estimate) -> Planned:
        """The plan from the `present` on."""
        if present.area is not self._planner.area:
            self._planner = Planner(present.area, self._groups)
        area, planner, observation = self.area, self._planner, present.observation
        now_s = observation.time_s
        estimate = last_valid({key: state[key] for key in self._known}, observation)
        passed, into_s = divmod(round(now_s - float(state.get("slot_s", now_s)), 3), area.forecast_step_s)
        measured = observation.valid("load.p_mw").any() or observation.valid("sgen.p_available_mw").any()
        day = (now_s + observation.utc_offset_s) // DAY_S
        history = with_measurement(state, int(passed), day, estimate if measured else None, observation.forecast)
        steps, edges_s, learned = self._predicted(estimate, observation, {**state, **history}, into_s)
        kept = history | learned | {"slot_s": np.array(now_s - into_s)}
        hours = np.diff(edges_s) / 3600
        plan = planner.initial_plan(steps, hours)
        if not self._dispatches or dispatch.couples_steps(area):
            plan = dispatch.with_voltages(planner, plan)
            if "plan.edges_s" in state:
                plan = self._continued(plan, state, edges_s)
            else:
                plan = planner.improve(plan, hours, RESOLUTIONS[:3])
            if self._has_schedule:
                # An order can turn the batteries from full charge to full discharge, which takes two iterations.
                plan = planner.improve(plan, hours, WARM_RESOLUTIONS[:1])
            if area.grid.commanded_taps.any():
                plan = planner.improve(plan, hours, WARM_RESOLUTIONS[:1])
                plan = with_taps(planner, plan, hours, estimate["trafo.tap_pos"])
            plan = planner.improve(plan, hours, WARM_RESOLUTIONS[:1])
            if self._misses_a_limit(plan):
                plan = planner.improve(plan, hours, WARM_RESOLUTIONS[1:])
            available = plan["sgen.p_available_mw"]
            share = np.divide(plan["sgen.p_mw"], available, np.ones(available.shape), where=available > 0)
            kept |= {f"plan.{key}": plan[key] for key in KEPT} | {"plan.share": share, "plan.edges_s": edges_s}
        point = dispatch.row(plan, 0)
        point = dispatch.dispatched(planner, point) if self._dispatches else dispatch.corrected(planner, point)
        return Planned(plan, edges_s, point, estimate | kept)

    def _ahead(self, plan: Signals, edges_s: Floats) -> list[dict[str, Floats]]:
        """The expected powers and the planned set-points of the next control periods."""
        middles_s = edges_s[0] + self.area.period_s * (np.arange(PERIODS_AHEAD) + 1.5)
        return [{key: plan[key][step] for key in SCHEDULED} for step in np.searchsorted(edges_s[1:-1], middles_s)]

    def _predicted(
        self, estimate: Signals, observation: Observation, history: Signals, into_s: float
    ) -> tuple[dict[str, Floats], Floats, dict[str, Floats]]:
        """The signals of each step up to the horizon or the run's end, the times between them, and the chain's state.

        `into_s` is how much of the forecast's first interval has passed.
        """
        area, now_s, forecast = self.area, observation.time_s, observation.forecast
        ends_s = now_s - into_s + area.forecast_step_s * np.arange(1, len(forecast["load.p_mw"]) + 1)
        ends_s += max(now_s + area.period_s - ends_s[0], 0)
        today_h = (DAY_S - (now_s + observation.utc_offset_s) % DAY_S) / 3600
        forecast = corrected_forecast(history, estimate, forecast, np.append(0, ends_s[:-1] - now_s) / 3600, today_h)
        local_s = np.append(now_s, ends_s) + observation.utc_offset_s
        learned = self._chain.updated(history, estimate, forecast, local_s, area.end_s - now_s) if self._chain else {}
        end_s = max(area.end_s, now_s + area.period_s)
        edges_s = np.append(now_s, ends_s[: np.searchsorted(ends_s, end_s - 1e-3) + 1].clip(max=end_s))
        starts, hours = horizon.step_starts(edges_s), np.diff(edges_s) / 3600
        starts = np.union1d(starts, horizon.schedule_changes(forecast, len(hours)))
        means = {key: horizon.step_means(values, hours, starts) for key, values in forecast.items()}
        edges_s = np.append(edges_s[starts], edges_s[-1])
        steps = horizon.predicted_steps(area, estimate, means, np.diff(edges_s) / 3600)
        ones = np.ones((len(starts), 1))
        if edges_s[-1] < end_s - 1e-3 and pays_tariff(area.grid):
            steps["price.stored_eur_per_kwh"] = ones * horizon.horizon_value_eur_per_kwh(forecast)
            if learned and not np.isnan(learned["chain.value"]).any():
                steps[STORED_PARTS] = ones * learned["chain.value"]
        share = horizon.peak_share(hours.sum(), (end_s - now_s) / 3600)
        return steps | {"price.peak_eur_per_kw": ones * share * area.objective.peak_eur_per_kw}, edges_s, learned

    def _misses_a_limit(self, plan: Signals) -> bool:
        """Whether the first step, on the AC model, breaks a limit or misses the peak, a cap or the schedule."""
        first = dispatch.as_plan(dispatch.row(plan, 0))
        (error_mw,), (violated,) = dispatch.deviations(self._planner, first, self._planner.flows(first))
        exchanges = abs(plan["expected.exchange_mw"][0]) >= dispatch.TOLERANCE * self.area.grid.supply_mva
        return bool(violated or (error_mw and exchanges))

    def _continued(self, plan: Signals, state: State, edges_s: Floats) -> dict[str, Floats]:
        """The initial `plan` with the set-points that the last plan had for the middle of each step."""
        steps = np.searchsorted(state["plan.edges_s"][1:-1], (edges_s[1:] + edges_s[:-1]) / 2, "right")
        last = {key: state[f"plan.{key}"][steps] for key in KEPT}
        grid = self.area.grid
        for key, commanded in (("trafo.tap_pos", grid.commanded_taps), ("heat_pump.p_mw", grid.heat_pump.controllable)):
            last[key] = np.where(commanded, last[key], plan[key])
        return {**plan, **last, "sgen.p_mw": plan["sgen.p_mw"] * state["plan.share"][steps]}
