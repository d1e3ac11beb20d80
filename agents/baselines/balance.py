"""`balance`: a central rule-based controller, and the baseline for the learned ones."""

from collections.abc import Sequence

import numpy as np

from agents.baselines.peak_shaving import shaving_power_mw
from agents.devices.battery import battery_room_mw
from agents.devices.heat_pump import holding_mw, planning_range_mw
from agents.estimation import StateEstimator
from agents.grid.areas import Area
from agents.grid.arrays import Complexes, Floats, Signals
from agents.grid.signals import PEAK
from agents.grid.state import default_state
from agents.interface.controller import Controller, Decision, Event, Message, Observation, State, last_valid
from agents.powerflow.interface import Flow

LOSS_PASSES = 3
"""The batteries change the losses that they cover, so the exchange is cancelled more than once."""


class Balance(Controller):
    """The batteries together cancel the feeder's exchange, and heat pumps take the surplus that is left.

    The safety step then holds the limits.
    """

    def __init__(self, area: Area) -> None:
        super().__init__(area)
        self._estimator = StateEstimator(area)
        self.forecasts = self._estimator.forecasts
        self._unmeasured = default_state(area.grid)
        if area.objective.peak_eur_per_kw:
            self._unmeasured[PEAK] = np.zeros(len(area.grid.ext_grid))

    def initial_state(self) -> dict[str, Floats]:
        return self._unmeasured | self._estimator.initial_state()

    def step(self, state: State, observation: Observation, inbox: Sequence[Message]) -> Decision:
        grid, hours = self.area.grid, self.area.period_s / 3600
        present = self._estimator.update(state, observation)
        estimate = last_valid({key: state[key] for key in self._unmeasured}, present.observation)
        flow = present.flows(estimate)
        charge, discharge = np.array(battery_room_mw(grid, estimate, hours))
        charge, discharge = charge * flow.supplied["storage"], discharge * flow.supplied["storage"]
        plan = {
            **estimate,
            "sgen.p_mw": estimate["sgen.p_available_mw"],
            "sgen.q_mvar": grid.sgen.q_mvar * estimate["sgen.in_service"],
            "charger.p_mw": estimate["charger.max_p_mw"],
            "storage.p_mw": np.zeros(len(grid.storage)),
        }
        v = None
        for _ in range(LOSS_PASSES if len(grid.storage) else 0):
            s, v = flow.solve(plan, v)
            if v is None:
                break
            wanted = plan["storage.p_mw"].sum() - _exchange_mw(flow, s, v)
            if PEAK in estimate:
                usable, peak_mw = (charge > 0) | (discharge > 0), estimate[PEAK].max()
                wanted = shaving_power_mw(
                    grid.storage, estimate["storage.soc_percent"], usable, -wanted, peak_mw, hours
                )
            room = charge if wanted > 0 else discharge
            plan["storage.p_mw"] = room * np.clip(wanted / max(room.sum(), 1e-12), -1, 1)
        if len(grid.heat_pump):
            plan["heat_pump.p_mw"] = self._heating_mw(flow, plan, v)
        events: list[Event] = []
        setpoints = present.safe_setpoints(plan, events, current=self.area.lossy and present.is_current)
        return Decision(estimate | present.state(setpoints), setpoints=setpoints, events=events)

    def _heating_mw(self, flow: Flow, plan: Signals, start: Complexes | None) -> Floats:
        """The thermostats' power, plus what would be exported. Only buildings that need heating store it."""
        pumps = self.area.grid.heat_pump
        _, thermostat, most = planning_range_mw(pumps, plan, self.area.period_s / 3600)
        s, v = flow.solve(plan, start)
        if v is None:
            return thermostat
        room = (most - thermostat) * flow.supplied["heat_pump"] * (holding_mw(pumps, plan["heat_pump.outdoor_c"]) > 0)
        return thermostat + room * np.clip(-_exchange_mw(flow, s, v) / max(room.sum(), 1e-12), 0, 1)


def _exchange_mw(flow: Flow, s: Complexes, v: Complexes) -> float:
    """What all slacks together feed in."""
    outer, inner = np.split(flow.source_power(s, v)[0], [len(flow.grid.ext_grid)])
    return outer.sum() + inner[flow.grid.gen.slack].sum()
