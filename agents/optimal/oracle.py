"""`oracle`: the best known schedule with the true future."""

from collections.abc import Sequence

import numpy as np

from agents.devices.battery import energy_after_mwh, power_limits_mw
from agents.devices.charger import deferred_after_mwh, uncharged_mwh
from agents.devices.heat_pump import temperature_after_c
from agents.grid.areas import Area
from agents.grid.arrays import Floats, Signals
from agents.grid.signals import PEAK, TEMPERATURE
from agents.interface.controller import Controller, Decision, Message, Observation, State
from agents.optimal import dispatch
from agents.optimal.horizon import peak_share, peak_so_far_mw
from agents.optimal.planner import RESOLUTIONS, Planner
from agents.optimal.storage_units import start_mwh
from agents.optimal.taps import with_taps

TAP_ROUNDS = 2
REPEATS = 8
CARS = ("early_mw", "deferrable_mwh", "deferred_mwh", "cap_mw")
SWITCHED_BY_RULE = ("trafo.tap_pos", "shunt.step")
WINDOW_STEPS, OVERLAP_STEPS = 672, 288
"""A long run is planned in windows, each of which looks this far into the next. Neither is shorter than a day."""


class Oracle(Controller):
    """Plans the whole run before it starts, and reads no sensor. `future` has a row for each control period."""

    knows_future = follows_schedule = True
    forecasts = ()

    def __init__(self, area: Area, future: Signals, groups: int = 12) -> None:
        super().__init__(area)
        self._planner, self._dispatches = Planner(area, groups), dispatch.has_dispatch(area)
        self._time_s, day = future["time_s"], round(86400 / area.period_s)
        self._window, overlap = max(WINDOW_STEPS, day), max(OVERLAP_STEPS, day)
        self._plans: list[dict[str, Floats]] = []
        start = dispatch.default_state_with_prices(area)
        start |= {f"charger.{name}": np.zeros(len(area.grid.charger)) for name in CARS}
        start |= dict.fromkeys(("heat_pump.max_p_mw", "heat_pump.cap_mw"), area.grid.heat_pump.sn_mva)
        for first in range(0, max(len(self._time_s) - overlap, 1), self._window):
            if self._plans:
                self._plans[-1] = {key: rows[: self._window].copy() for key, rows in self._plans[-1].items()}
                start |= self._state_after(self._plans[-1])
            steps = slice(first, first + self._window + overlap)
            signals = _true_signals(start, {key: rows[steps] for key, rows in future.items()})
            count, period_h = len(signals["load.p_mw"]), area.period_s / 3600
            share = peak_share(count * period_h, (len(self._time_s) - first) * period_h)
            signals["price.peak_eur_per_kw"] = np.full((count, 1), share * area.objective.peak_eur_per_kw)
            self._plans.append(self._planned(signals, np.full(count, period_h)))

    def _planned(self, estimate: Signals, hours: Floats) -> dict[str, Floats]:
        area, planner = self.area, self._planner
        plan = planner.initial_plan(estimate, hours)
        if self._dispatches and not dispatch.couples_steps(area):
            return plan
        plan, taps = dispatch.with_voltages(planner, plan), estimate["trafo.tap_pos"][0]
        for _ in range(TAP_ROUNDS if area.grid.commanded_taps.any() else 0):
            plan = with_taps(planner, planner.improve(plan, hours, RESOLUTIONS[:2]), hours, taps)
        plan = planner.improve(plan, hours, RESOLUTIONS, repeats=REPEATS)
        if not self._dispatches:
            self._correct(plan, hours)
        return plan

    def _state_after(self, plan: Signals) -> dict[str, Floats]:
        """What the devices and the peak charge carry from the end of a plan into the next."""
        storage, hours = self.area.grid.storage, self.area.period_s / 3600
        e_mwh = start_mwh(storage, plan) + energy_after_mwh(storage, 0.0, plan["storage.p_mw"], hours).sum(axis=0)
        deferred_mwh, temperature_c = plan["charger.deferred_mwh"][0], plan["heat_pump.temperature_c"][0]
        for step in range(len(plan["load.p_mw"])):
            at = dispatch.row(plan, step)
            deferred_mwh = deferred_after_mwh(deferred_mwh, at["charger.early_mw"], at["charger.p_mw"], hours)
            deferred_mwh = deferred_mwh - uncharged_mwh(deferred_mwh, at["charger.deferrable_mwh"])
            heating = at["heat_pump.outdoor_c"], at["heat_pump.p_mw"], hours
            temperature_c = temperature_after_c(self.area.grid.heat_pump, temperature_c, *heating)
        peak_mw = np.fmax.reduce(plan.get("expected.exchange_mw", np.zeros(0)), initial=peak_so_far_mw(plan))
        return {
            "storage.soc_percent": 100 * e_mwh / storage.max_e_mwh,
            "charger.deferred_mwh": deferred_mwh,
            "heat_pump.temperature_c": temperature_c,
            PEAK: np.array([peak_mw]),
            **{key: plan[key][-1] for key in SWITCHED_BY_RULE if key in plan},
        }

    def _correct(self, plan: dict[str, Floats], hours: Floats) -> None:
        storage = self.area.grid.storage
        e_mwh = start_mwh(storage, plan)
        flows = self._planner.flows(plan)
        missed = np.logical_or(*dispatch.deviations(self._planner, plan, flows)) | flows.breaks_source_limits(plan)
        switched = {key: plan[key][0] for key in SWITCHED_BY_RULE if key in plan}
        has_controls = self._planner.flow_of(dispatch.row(plan, 0)).has_controls
        commanded = self.area.grid.commanded_taps
        for step, h in enumerate(hours):
            if has_controls:
                # Where a regulator or a capacitor comes to rest depends on where it was in the step before.
                plan["shunt.step"][step] = switched["shunt.step"]
                plan["trafo.tap_pos"][step, ~commanded] = switched["trafo.tap_pos"][~commanded]
            # An earlier correction may have left a battery with less room than the plan counted on.
            planned, (charge, discharge) = plan["storage.p_mw"][step], power_limits_mw(storage, e_mwh, h)
            short = np.abs(planned - planned.clip(-discharge, charge)).sum()
            if missed[step] or has_controls or short > dispatch.TOLERANCE * self.area.grid.supply_mva:
                plan["storage.p_mw"][step] = planned.clip(-discharge, charge)
                point = dispatch.row(plan, step) | {"storage.soc_percent": 100 * e_mwh / storage.max_e_mwh}
                point = dispatch.corrected(self._planner, point)
                for key in ("sgen.p_mw", "sgen.q_mvar", "storage.p_mw", "storage.q_mvar", "heat_pump.p_mw"):
                    plan[key][step] = point[key]
            e_mwh = energy_after_mwh(storage, e_mwh, plan["storage.p_mw"][step], h)
            if has_controls:
                point = dispatch.row(plan, step)
                switched = dict(self._planner.flow_of(point).settled(point).topology)

    def step(self, state: State, observation: Observation, inbox: Sequence[Message]) -> Decision:
        step = int(np.searchsorted(self._time_s, observation.time_s + self.area.period_s / 2)) - 1
        window = min(step // self._window, len(self._plans) - 1)
        point = dispatch.row(self._plans[window], step - window * self._window)
        if self._dispatches:
            point = dispatch.dispatched(self._planner, point)
        return Decision(setpoints=dispatch.setpoints(self.area.grid, point))


def _true_signals(start: Signals, future: Signals) -> dict[str, Floats]:
    """The true values of some steps. What the future does not decide stays as it is at the `start`."""
    estimate = {key: future.get(key, np.tile(first, (len(future["time_s"]), 1))) for key, first in start.items()}
    estimate["heat_pump.outdoor_c"] = future[TEMPERATURE] + 0 * estimate["heat_pump.outdoor_c"]
    return estimate | {"sgen.p_available_mw": estimate["sgen.p_available_mw"] * estimate["sgen.in_service"]}
