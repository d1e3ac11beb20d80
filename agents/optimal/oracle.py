"""`oracle`: the best known schedule with the true future."""

from collections.abc import Sequence

import numpy as np

from agents.areas import Area
from agents.arrays import Signals
from agents.controller import Controller, Decision, Message, Observation, State
from agents.optimal.execution import corrected, misses, row, setpoints
from agents.optimal.planner import Planner
from agents.picture import first_picture

RESOLUTIONS = (0.2, 0.1, 0.05, 0.02, 0.006, 0.002)


class Oracle(Controller):
    """Plans the whole run once, and reads no sensor. `future` has a row for each control period."""

    forecasts = ()

    def __init__(self, area: Area, future: Signals, groups: int = 12) -> None:
        super().__init__(area)
        grid, planner, self._time_s = area.grid, Planner(area, groups), future["time_s"]
        hours = np.full(len(self._time_s), area.period_s / 3600)
        none = dict.fromkeys(("charger.early_mw", "charger.deferrable_mwh", "charger.deferred_mwh"))
        start = first_picture(grid) | {key: np.zeros(len(grid.charger)) for key in none}
        picture = {key: np.tile(values, (len(hours), 1)) for key, values in start.items()}
        picture |= {key: future[key] for key in future if key in start or key.startswith("price.")}
        picture["sgen.p_available_mw"] = picture["sgen.p_available_mw"] * picture["sgen.in_service"]
        self._plan = plan = planner.improve(planner.unplanned(picture), hours, RESOLUTIONS)

        e_mwh = (grid.storage.soc_percent / 100 * grid.storage.max_e_mwh).clip(min=grid.storage.min_e_mwh)
        for step, missed in enumerate(np.logical_or(*misses(planner, plan, planner.flows(plan)))):
            if missed:
                point = row(plan, step) | {"storage.soc_percent": 100 * e_mwh / grid.storage.max_e_mwh}
                for key, values in corrected(planner, point).items():
                    if key in ("sgen.p_mw", "sgen.q_mvar", "storage.p_mw", "gen.p_mw"):
                        plan[key][step] = values
            e_mwh = grid.storage.stored_mwh(e_mwh, plan["storage.p_mw"][step], hours[step])

    def step(self, state: State, observation: Observation, inbox: Sequence[Message]) -> Decision:
        step = int(np.searchsorted(self._time_s, observation.time_s + self.area.period_s / 2)) - 1
        return Decision(setpoints=setpoints(row(self._plan, step)))
