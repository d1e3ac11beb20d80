"""`opf`: the optimum of this step alone."""

from collections.abc import Sequence

import numpy as np

from agents.grid.areas import Area
from agents.grid.arrays import Floats
from agents.interface.controller import Controller, Decision, Message, Observation, State, last_valid
from agents.optimal import dispatch
from agents.optimal.ac_opf import AcOpf
from agents.optimal.horizon import predicted_steps
from agents.optimal.planner import RESOLUTIONS, Planner
from agents.optimal.taps import with_taps


class Opf(Controller):
    """The AC optimal power flow, with the credit for stored energy. `branch_limit` is current or power."""

    forecasts = ()

    def __init__(self, area: Area, branch_limit: str = "current", groups: int = 24) -> None:
        super().__init__(area)
        self._planner, self._ac_opf = Planner(area, groups), AcOpf(area, branch_limit)

    def initial_state(self) -> dict[str, Floats]:
        return dispatch.default_state_with_prices(self.area)

    def step(self, state: State, observation: Observation, inbox: Sequence[Message]) -> Decision:
        planner, estimate = self._planner, last_valid(state, observation)
        hours = np.array([self.area.period_s / 3600])
        plan = planner.initial_plan(predicted_steps(self.area, estimate, {}, hours), hours)
        if self.area.grid.trafo.controllable.any():
            plan = with_taps(planner, planner.improve(plan, hours, RESOLUTIONS[:3]), hours, estimate["trafo.tap_pos"])
        point = dispatch.row(plan, 0)
        best = self._ac_opf.solve(planner.flow_of(point), point)
        best = best or dispatch.row(planner.improve(plan, hours, RESOLUTIONS), 0)
        return Decision(estimate, setpoints=dispatch.setpoints(self.area.grid, best))
