"""`oracle`: the best known schedule with the true future."""

from collections.abc import Sequence

import numpy as np

from agents.areas import Area
from agents.arrays import Floats, Signals
from agents.controller import Controller, Decision, Message, Observation, State
from agents.optimal import execution
from agents.optimal.planner import RESOLUTIONS, Planner
from agents.optimal.taps import with_taps

TAP_ROUNDS = 2
REPEATS = 8


class Oracle(Controller):
    """Plans the whole run once, and reads no sensor. `future` has a row for each control period."""

    forecasts = ()

    def __init__(self, area: Area, future: Signals, groups: int = 12) -> None:
        super().__init__(area)
        self._planner = planner = Planner(area, groups)
        self._exact, self._time_s = execution.dispatcher(area), future["time_s"]
        hours = np.full(len(self._time_s), area.period_s / 3600)
        self._plan = planner.unplanned(_picture(area, future))
        if self._exact and not execution.has_memory(area):
            return
        plan = execution.with_voltages(planner, self._exact, self._plan)
        for _ in range(TAP_ROUNDS if area.grid.trafo.controllable.any() else 0):
            plan = with_taps(planner, planner.improve(plan, hours, RESOLUTIONS[:2]), hours, area.grid.trafo.tap_pos)
        self._plan = planner.improve(plan, hours, RESOLUTIONS, repeats=REPEATS)
        if not self._exact:
            self._correct(self._plan, hours)

    def _correct(self, plan: dict[str, Floats], hours: Floats) -> None:
        storage = self.area.grid.storage
        e_mwh = (storage.soc_percent / 100 * storage.max_e_mwh).clip(min=storage.min_e_mwh)
        missed = np.logical_or(*execution.misses(self._planner, plan, self._planner.flows(plan)))
        for step, h in enumerate(hours):
            # An earlier correction may have left a battery with less room than the plan counted on.
            planned, (charge, discharge) = plan["storage.p_mw"][step], storage.room_mw(e_mwh, h)
            short = np.abs(planned - planned.clip(-discharge, charge)).sum()
            if missed[step] or short > execution.TOLERANCE * self.area.grid.supply_mva:
                plan["storage.p_mw"][step] = planned.clip(-discharge, charge)
                point = execution.row(plan, step) | {"storage.soc_percent": 100 * e_mwh / storage.max_e_mwh}
                point = execution.corrected(self._planner, point)
                for key in ("sgen.p_mw", "sgen.q_mvar", "storage.p_mw"):
                    plan[key][step] = point[key]
            e_mwh = storage.stored_mwh(e_mwh, plan["storage.p_mw"][step], h)

    def step(self, state: State, observation: Observation, inbox: Sequence[Message]) -> Decision:
        step = int(np.searchsorted(self._time_s, observation.time_s + self.area.period_s / 2)) - 1
        point = execution.row(self._plan, step)
        if self._exact:
            point = execution.dispatched(self._planner, self._exact, point)
        return Decision(setpoints=execution.setpoints(point))


def _picture(area: Area, future: Signals) -> dict[str, Floats]:
    start = execution.first_priced_picture(area)
    start |= {
        f"charger.{name}": np.zeros(len(area.grid.charger)) for name in ("early_mw", "deferrable_mwh", "deferred_mwh")
    }
    picture = {key: future.get(key, np.tile(first, (len(future["time_s"]), 1))) for key, first in start.items()}
    return picture | {"sgen.p_available_mw": picture["sgen.p_available_mw"] * picture["sgen.in_service"]}
