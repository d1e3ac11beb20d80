"""`mpc`: model predictive control, the optimum over the forecast with a receding horizon."""

from collections.abc import Sequence

import numpy as np

from agents.estimation import StateEstimator
from agents.grid.areas import Area
from agents.grid.arrays import Floats, Signals
from agents.grid.objective import pays_tariff
from agents.grid.signals import TEMPERATURE
from agents.interface.controller import FORECASTS, Controller, Decision, Message, Observation, State, last_valid
from agents.optimal import dispatch, horizon
from agents.optimal.forecast_correction import corrected_forecast, no_history, with_measurement
from agents.optimal.planner import RESOLUTIONS, Planner
from agents.optimal.taps import with_taps
from agents.robust import PERIODS_AHEAD

DAY_S = 86400
WARM_RESOLUTIONS = (0.07, 0.02)
"""The resolutions of the iterations that start from the plan of the period before. Most periods need only the first."""
KEPT = ("sgen.q_mvar", "storage.p_mw", "storage.q_mvar", "charger.p_mw", "heat_pump.p_mw", "trafo.tap_pos")
SCHEDULED = (*KEPT, "sgen.p_mw", "sgen.p_available_mw", "load.p_mw", "load.q_mvar")


class Mpc(Controller):
    """Plans the whole horizon in each period, starting from its last plan, and carries out the first step."""

    def __init__(self, area: Area, groups: int = 8) -> None:
        super().__init__(area)
        self._planner, self._dispatches = Planner(area, groups), dispatch.has_dispatch(area)
        self._estimator, self._groups = StateEstimator(area), groups
        self._known = tuple(dispatch.default_state_with_prices(area))
        if len(area.grid.heat_pump):
            self.forecasts = (*FORECASTS, TEMPERATURE)

    def initial_state(self) -> dict[str, Floats]:
        history = no_history(self.area.forecast_step_s)
        return dispatch.default_state_with_prices(self.area) | history | self._estimator.initial_state()

    def step(self, state: State, observation: Observation, inbox: Sequence[Message]) -> Decision:
        present = self._estimator.update(state, observation)
        if present.area is not self._planner.area:
            self._planner = Planner(present.area, self._groups)
        area, planner, now_s, observation = self.area, self._planner, observation.time_s, present.observation
        estimate = last_valid({key: state[key] for key in self._known}, observation)
        passed, into_s = divmod(round(now_s - float(state.get("slot_s", now_s)), 3), area.forecast_step_s)
        measured = observation.valid("load.p_mw").any() or observation.valid("sgen.p_available_mw").any()
        day = (now_s + observation.utc_offset_s) // DAY_S
        history = with_measurement(state, int(passed), day, estimate if measured else None, observation.forecast)
        kept = history | {"slot_s": np.array(now_s - into_s)}
        steps, edges_s = self._predicted(estimate, observation, history, into_s)
        hours = np.diff(edges_s) / 3600
        plan = planner.initial_plan(steps, hours)
        if not self._dispatches or dispatch.couples_steps(area):
            plan = dispatch.with_voltages(planner, plan)
            if "plan.edges_s" in state:
                plan = self._continued(plan, state, edges_s)
            else:
                plan = planner.improve(plan, hours, RESOLUTIONS[:3])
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
        setpoints = dispatch.robust_setpoints(present, point, self._ahead(plan, edges_s) if area.lossy else ())
        return Decision(estimate | kept | present.state(setpoints), setpoints=setpoints)

    def _ahead(self, plan: Signals, edges_s: Floats) -> list[dict[str, Floats]]:
        """The expected powers and the planned set-points of the next control periods."""
        middles_s = edges_s[0] + self.area.period_s * (np.arange(PERIODS_AHEAD) + 1.5)
        return [{key: plan[key][step] for key in SCHEDULED} for step in np.searchsorted(edges_s[1:-1], middles_s)]

    def _predicted(
        self, estimate: Signals, observation: Observation, history: Signals, into_s: float
    ) -> tuple[dict[str, Floats], Floats]:
        """The signals of each step up to the horizon or the end of the run, and the times between the steps.

        `into_s` is how much of the forecast's first interval has passed.
        """
        area, now_s, forecast = self.area, observation.time_s, observation.forecast
        ends_s = now_s - into_s + area.forecast_step_s * np.arange(1, len(forecast["load.p_mw"]) + 1)
        ends_s += max(now_s + area.period_s - ends_s[0], 0)
        today_h = (DAY_S - (now_s + observation.utc_offset_s) % DAY_S) / 3600
        forecast = corrected_forecast(history, estimate, forecast, np.append(0, ends_s[:-1] - now_s) / 3600, today_h)
        end_s = max(area.end_s, now_s + area.period_s)
        edges_s = np.append(now_s, ends_s[: np.searchsorted(ends_s, end_s - 1e-3) + 1].clip(max=end_s))
        starts, hours = horizon.step_starts(edges_s), np.diff(edges_s) / 3600
        means = {key: horizon.step_means(values, hours, starts) for key, values in forecast.items()}
        edges_s = np.append(edges_s[starts], edges_s[-1])
        steps = horizon.predicted_steps(area, estimate, means, np.diff(edges_s) / 3600)
        ones = np.ones((len(starts), 1))
        if edges_s[-1] < end_s - 1e-3 and pays_tariff(area.grid):
            steps["price.stored_eur_per_kwh"] = ones * horizon.horizon_value_eur_per_kwh(forecast)
        share = horizon.peak_share(hours.sum(), (end_s - now_s) / 3600)
        return steps | {"price.peak_eur_per_kw": ones * share * area.objective.peak_eur_per_kw}, edges_s

    def _misses_a_limit(self, plan: Signals) -> bool:
        """Whether the first step, on the AC model, breaks a limit or passes the peak or a cap against the plan."""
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
