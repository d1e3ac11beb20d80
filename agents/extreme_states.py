"""The grid and the limits on which `agents.robust` judges its two extreme states."""

import numpy as np

from agents.grid.areas import Area
from agents.grid.arrays import Floats, Signals
from agents.limits import ROUNDING, tightened
from agents.powerflow.interface import Flow, Flows
from agents.powerflow.limits import VOLTAGE
from agents.safety.controls import ControlVariables
from agents.safety.cost import Cost
from agents.safety.point import evaluated

PENALTY_LEFT = 0.25
"""On a grid with regulators, a change for little sun must leave less than this share of that state's penalty."""


class Extremes:
    """Judges the extreme states on the power flow `flow`, for a grid without regulators or switched capacitors."""

    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self.moves_reactive = True
        """Whether reactive power may leave the set-points of the expected state."""

    def to_correct(self, controls: ControlVariables) -> Flow | None:
        """None if the plan holds all limits, apart from voltages that sources hold. Else the flow to optimise on."""
        limits, excess = self.flow.limits, _excess(controls)
        return self.flow if excess is None or ((excess + limits.margin > ROUNDING) & ~limits.regulated).any() else None

    def needs_droop(self, controls: ControlVariables, x: Floats) -> bool:
        """Whether reactive power helps the caps in much sun. `x` has that state's loads, with the expected sun."""
        return True

    def helps(self, controls: ControlVariables, x: Floats) -> bool:
        """Whether the optimised set-points `x` are worth taking in place of the plan."""
        return True


class RegulatedExtremes(Extremes):
    """Regulators and switched capacitors answer an extreme state too, so set-points see only to what they leave.

    `flow` is the grid as they leave it in the expected state `point`, without the limits that are broken there.
    """

    def __init__(self, area: Area, flows: Flows, flow: Flow, point: Signals) -> None:
        expected = ControlVariables(area, flow, point)
        super().__init__(flow := expected.settled(expected.planned).flow)
        without_margins = flows(flow.topology)
        self._tap_margins = _tap_margins(flows, without_margins, point)
        excess = _excess(ControlVariables(area, without_margins, point))
        if excess is not None and (broken := excess > flow.limits.tolerance).any():
            # Reactive power already works on these limits. A reserve for others would deepen a certain violation.
            self.flow, self.moves_reactive = flow.with_limits(flow.limits.without(broken)), False

    def to_correct(self, controls: ControlVariables) -> Flow | None:
        limits, answered, fixed = self.flow.limits, _excess(controls.settled(controls.planned)), _excess(controls)
        if answered is None or fixed is None:
            return self.flow
        if not (broken := (answered > limits.tolerance) & ~limits.regulated).any():
            return None
        # The optimisation keeps the expected taps, at which it would also see the violations that regulators remove.
        removed = (fixed > 0) & (answered <= 0)
        return tightened(self.flow.with_limits(limits.without(removed)), self._tap_margins * broken)

    def needs_droop(self, controls: ControlVariables, x: Floats) -> bool:
        """Only if caps alone would curtail the expected power. Regulators work against a droop, and so move often."""
        if not self.moves_reactive:
            return False
        answered = controls.settled(x)
        s, v = answered.solve(x)
        return v is None or bool((answered.flow.excess(s, v) > self.flow.limits.tolerance).any())

    def helps(self, controls: ControlVariables, x: Floats) -> bool:
        """Only if most of the penalty is gone once the regulators have answered. They may undo all that was gained."""
        before, after = (evaluated(Cost(controls.settled(each)), each) for each in (controls.planned, x))
        return before is None or (after is not None and after.penalty < PENALTY_LEFT * before.penalty)


def _excess(controls: ControlVariables) -> Floats | None:
    """Each limit's excess under the plan, or None if the power flow has no solution."""
    s, v = controls.solve(controls.planned)
    return None if v is None else controls.flow.excess(s, v)


def _tap_margins(flows: Flows, flow: Flow, point: Signals) -> Floats:
    """One tap's step for each voltage limit behind a regulator, as that may rest anywhere in its deadband."""
    grid, limits = flow.grid, flow.limits
    lift_pu = grid.trafo.lift_pu * (grid.trafo.controllable & ~grid.commanded_taps)
    raised = flows({**flow.topology, "trafo.tap_pos": flow.topology["trafo.tap_pos"] + np.sign(lift_pu)})
    (s, v), (s_raised, v_raised) = flow.unloaded(point), raised.unloaded(point)
    step = np.abs(lift_pu).max(initial=0) / limits.unit * (limits.kind == VOLTAGE)
    if v is None or v_raised is None:
        return step
    return step * (np.abs(raised.excess(s_raised, v_raised) - flow.excess(s, v)) > step / 4)
