"""`opf`: the optimum of this step alone."""

from collections.abc import Sequence

import numpy as np

from agents.estimation import StateEstimator
from agents.grid.areas import Area
from agents.grid.arrays import Floats
from agents.interface.controller import Controller, Decision, Message, Observation, State, last_valid
from agents.optimal import dispatch
from agents.optimal.ac_opf import AcOpf
from agents.optimal.horizon import predicted_steps
from agents.optimal.planner import RESOLUTIONS, Planner
from agents.optimal.taps import with_taps

REPEATS = 4


class Opf(Controller):
    """The AC optimal power flow, with the credit for stored energy. `branch_limit` is current or power.

    IPOPT solves it on a balanced grid, and successive linear programs do on a three-phase one.
    """

    follows_schedule = True

    def __init__(self, area: Area, branch_limit: str = "current", groups: int = 24) -> None:
        super().__init__(area)
        self._groups, self._branch_limit = groups, branch_limit
        self._planner, self._ac_opf = Planner(area, groups), AcOpf(area, branch_limit)
        self._estimator, self._known = StateEstimator(area), tuple(dispatch.default_state_with_prices(area))
        self.forecasts = self._estimator.forecasts

    def initial_state(self) -> dict[str, Floats]:
        return dispatch.default_state_with_prices(self.area) | self._estimator.initial_state()

    def step(self, state: State, observation: Observation, inbox: Sequence[Message]) -> Decision:
        present = self._estimator.update(state, observation)
        if present.area is not self._planner.area:
            self._planner, self._ac_opf = Planner(present.area, self._groups), AcOpf(present.area, self._branch_limit)
        planner, estimate = self._planner, last_valid({key: state[key] for key in self._known}, present.observation)
        hours = np.array([self.area.period_s / 3600])
        plan = planner.initial_plan(predicted_steps(self.area, estimate, {}, hours), hours)
        if self.area.grid.commanded_taps.any():
            plan = with_taps(planner, planner.improve(plan, hours, RESOLUTIONS[:3]), hours, estimate["trafo.tap_pos"])
        point = dispatch.row(plan, 0)
        if self.area.grid.phases:
            best = dispatch.corrected(
                planner, dispatch.row(planner.improve(plan, hours, RESOLUTIONS, repeats=REPEATS), 0)
            )
        else:
            optimum = self._ac_opf.solve(planner.flow_of(point), point)
            best = optimum or dispatch.row(planner.improve(plan, hours, RESOLUTIONS), 0)
        setpoints = dispatch.robust_setpoints(present, best)
        return Decision(estimate | present.state(setpoints), setpoints=setpoints)
