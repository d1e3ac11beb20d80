"""The safety step for a learner's set-points. With several areas, each agent solves it for the whole grid."""

from collections.abc import Sequence

import numpy as np

from agents.devices.tap_changer import commanded_position
from agents.estimation import StateEstimator
from agents.grid.areas import Area
from agents.grid.arrays import Floats, Signals
from agents.grid.signals import SWITCHING
from agents.grid.state import default_state
from agents.interface.controller import Event, Message, Observation, State
from agents.limits import make_safe
from agents.policy.actions import RANGES, obeying_rows
from agents.powerflow.models import flows_of

_PLAN = "plan."
NEEDS_ONE_AREA = "the safety step of a learner works under `metering` only with one area; use one, or no `safety`"


class SafetyStep:
    """Corrects one area's set-points. A *plan* is a state estimate together with a value for every set-point."""

    def __init__(self, area: Area) -> None:
        self._area, self._flows = area, flows_of(area.grid)
        self.estimator = StateEstimator(area)
        self._rows = [area.rows_of(number) for number in range(area.count)]
        self._measured = tuple(default_state(area.own))
        self._obeys = {key: obeying_rows(area, key) for key in RANGES}

    def initial_state(self) -> dict[str, Floats]:
        """The plan of the whole grid that is assumed until the other areas have sent theirs."""
        grid = self._area.grid
        plan = default_state(grid)
        plan |= {key: at_action(grid, plan)[1] for key, at_action in RANGES.items()}
        return {_PLAN + key: values.astype(float) for key, values in plan.items()} | self.estimator.initial_state()

    def observed(self, state: State, observation: Observation) -> State:
        """The state after the estimator has seen this period's observation."""
        return {**state, **self.estimator.update(state, observation).state({})} if self.estimator.active else state

    def own_plan(self, estimate: Signals, setpoints: Signals) -> dict[str, Floats]:
        """The area's plan, as it is sent to the others. A device without a set-point is planned at the action 0."""
        own, plan = self._area.own, {key: estimate[key] for key in self._measured}
        for key, at_action in RANGES.items():
            given = setpoints.get(key, np.full(len(own[key.partition(".")[0]]), np.nan))
            if key == "trafo.tap_pos":
                plan[key] = commanded_position(own.trafo, estimate[key], given)
            else:
                plan[key] = np.where(np.isnan(given), plan.get(key, at_action(own, estimate)[1]), given)
        for key in setpoints.keys() & SWITCHING:
            plan[key] = np.where(np.isnan(setpoints[key]), plan[key], setpoints[key])
        return {_PLAN + key: values for key, values in plan.items()}

    def merged(self, state: State, plans: Sequence[Message]) -> State:
        """The state, with the areas' plans from these messages copied into its plan of the whole grid, newest last."""
        merged, area = dict(state), self._area
        for message in sorted(plans, key=lambda message: -message.age_s):
            for key, values in message.data.items():
                if key.startswith(_PLAN):
                    table = key.split(".")[1]
                    rows = self._rows[message.sender][table]
                    owned = area.owner_of(area.grid[table].bus[rows]) == message.sender
                    merged[key] = merged[key].copy()
                    merged[key][rows[owned]] = values[owned]
        return merged

    def corrected(self, state: State, events: list[Event]) -> tuple[State, dict[str, Floats]]:
        """The next state, and the area's set-points that hold the limits. `events` gets those that cannot be held."""
        area = self._area
        plan = {key.removeprefix(_PLAN): values for key, values in state.items() if key.startswith(_PLAN)}
        if self.estimator.active:
            estimate = self.estimator.recalled(state)
            planned = (*RANGES, *SWITCHING)
            plan |= {key: values for key, values in estimate.observation.values.items() if key not in planned}
            safe = estimate.safe_setpoints(plan, events)
            return {**state, **estimate.state(safe)}, safe
        safe = make_safe(area, self._flows, plan, events if area.number == 0 else None)
        # A cap above the present available power still holds if that rises during the period.
        idle_cap = np.isinf(safe["sgen.p_mw"]) & (plan["sgen.p_mw"] >= plan["sgen.p_available_mw"])
        safe["sgen.p_mw"] = np.where(idle_cap & ~area.grid.sgen.firm, plan["sgen.p_mw"], safe["sgen.p_mw"])
        setpoints = {}
        for key, obeying in self._obeys.items():
            if len(obeying):
                rows = area.rows[key.partition(".")[0]]
                # The safety step gives no set-point to a source without a cost, and so leaves it as planned.
                values = np.where(np.isnan(given := safe.get(key, plan[key])), plan[key], given)
                setpoints[key] = np.full(len(rows), np.nan)
                setpoints[key][obeying] = values[rows[obeying]]
        return state, setpoints
