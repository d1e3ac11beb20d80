"""`mpc`: model predictive control, the optimum over the forecast with a receding horizon."""

from collections.abc import Sequence

import numpy as np

from agents.grid.areas import Area
from agents.grid.arrays import Floats
from agents.interface.controller import Controller, Decision, Message, Observation, State, last_valid
from agents.optimal import dispatch
from agents.optimal.horizon import predicted_steps
from agents.optimal.planner import RESOLUTIONS, Planner
from agents.optimal.taps import with_taps

WARM_RESOLUTIONS = (0.08, 0.02)
"""The resolutions of the iterations that start from the plan of the period before."""
KEPT = ("sgen.q_mvar", "storage.p_mw", "charger.p_mw", "trafo.tap_pos")


class Mpc(Controller):
    """Plans the whole horizon in each period, starting from its last plan, and carries out the first step."""

    def __init__(self, area: Area, groups: int = 8) -> None:
        super().__init__(area)
        self._planner, self._dispatches = Planner(area, groups), dispatch.has_dispatch(area)
        self._known = tuple(self.initial_state())

    def initial_state(self) -> dict[str, Floats]:
        return dispatch.default_state_with_prices(self.area)

    def step(self, state: State, observation: Observation, inbox: Sequence[Message]) -> Decision:
        area, planner = self.area, self._planner
        estimate = last_valid({key: state[key] for key in self._known}, observation)
        hours = np.full(len(observation.forecast["load.p_mw"]), area.forecast_step_s / 3600)
        began_s = float(state.get("slot_s", observation.time_s))
        passed, into_s = divmod(round(observation.time_s - began_s, 3), area.forecast_step_s)
        hours[0] = max(area.forecast_step_s - into_s, area.period_s) / 3600
        plan = planner.initial_plan(predicted_steps(estimate, observation.forecast, hours))
        kept: dict[str, Floats] = {}
        if not self._dispatches or dispatch.couples_steps(area):
            plan = dispatch.with_voltages(planner, plan)
            if "slot_s" in state:
                slots = np.minimum(np.arange(len(hours)) + int(passed), len(hours) - 1)
                plan |= {key: state[f"plan.{key}"][slots] for key in KEPT}
                plan["sgen.p_mw"] = plan["sgen.p_mw"] * state["plan.share"][slots]
                taps = np.where(area.grid.trafo.controllable, plan["trafo.tap_pos"], estimate["trafo.tap_pos"])
                plan["trafo.tap_pos"] = taps
            else:
                plan = planner.improve(plan, hours, RESOLUTIONS[:2])
            if area.grid.trafo.controllable.any():
                plan = planner.improve(plan, hours, WARM_RESOLUTIONS[:1])
                plan = with_taps(planner, plan, hours, estimate["trafo.tap_pos"])
            plan = planner.improve(plan, hours, WARM_RESOLUTIONS)
            available = plan["sgen.p_available_mw"]
            share = np.divide(plan["sgen.p_mw"], available, np.ones(available.shape), where=available > 0)
            kept = {f"plan.{key}": plan[key] for key in KEPT}
            kept |= {"plan.share": share, "slot_s": np.array(observation.time_s - into_s)}
        point = dispatch.row(plan, 0)
        point = dispatch.dispatched(planner, point) if self._dispatches else dispatch.corrected(planner, point)
        return Decision(estimate | kept, setpoints=dispatch.setpoints(area.grid, point))
