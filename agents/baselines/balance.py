"""`balance`: a central rule-based controller, and the baseline for the learned ones."""

from collections.abc import Sequence

import numpy as np

from agents.devices.battery import battery_room_mw
from agents.grid.areas import Area
from agents.grid.arrays import Floats
from agents.grid.state import default_state
from agents.interface.controller import Controller, Decision, Event, Message, Observation, State, last_valid
from agents.limits import make_safe
from agents.powerflow.flow import flows_by_topology

LOSS_PASSES = 3
"""The batteries change the losses that they cover, so the exchange is cancelled more than once."""


class Balance(Controller):
    """The batteries together cancel the feeder's exchange. The safety step then holds the limits."""

    forecasts = ()

    def __init__(self, area: Area) -> None:
        super().__init__(area)
        self._flows = flows_by_topology(area.grid)

    def initial_state(self) -> dict[str, Floats]:
        return default_state(self.area.grid)

    def step(self, state: State, observation: Observation, inbox: Sequence[Message]) -> Decision:
        grid = self.area.grid
        estimate = last_valid(state, observation)
        flow = self._flows(estimate)
        charge, discharge = np.array(battery_room_mw(grid, estimate, self.area.period_s / 3600))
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
            results = flow.results(plan, s, v)
            exchange = results["ext_grid.p_mw"].sum() + results["gen.p_mw"][grid.gen.slack].sum()
            wanted = plan["storage.p_mw"].sum() - exchange
            room = charge if wanted > 0 else discharge
            plan["storage.p_mw"] = room * np.clip(wanted / max(room.sum(), 1e-12), -1, 1)
        events: list[Event] = []
        return Decision(estimate, setpoints=make_safe(self.area, self._flows, plan, events), events=events)
