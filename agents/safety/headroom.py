"""The control variables and the cost with which `agents.robust` runs the safety step in its two extreme states."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from agents.grid.areas import Area
from agents.grid.arrays import Complexes, Floats, Signals
from agents.powerflow.interface import Flow
from agents.safety.controls import ControlVariables
from agents.safety.cost import Cost

MIN_WORTH = 0.1
"""The worth of an inverter's last MW below its ceiling. A MW that it is expected to have is worth 1."""


class SomeControls(ControlVariables):
    """Control variables of which only the slices named in `free`, such as `reactive`, may leave the plan."""

    def __init__(self, area: Area, flow: Flow, plan: Signals, free: Sequence[str]) -> None:
        super().__init__(area, flow, plan)
        self._free = np.zeros(len(self.planned), bool)
        for name in free:
            self._free[getattr(self, name)] = True
        self._free[self.active] &= ~area.grid.sgen.firm

    @cached_property
    def bounds(self) -> tuple[Floats, Floats]:
        low, high = np.where(self._free, super().bounds, self.planned)
        return low, high


class HeadroomCost(Cost):
    """The cost of a plan with each inverter at its ceiling: the most power that it may have available.

    The power above `expected_mw` may never be available, so curtailing it costs less.

    The worth of a MW falls linearly from 1 at the expected power to `MIN_WORTH` at the ceiling, as its probability
    does. So all inverters get a share of the headroom, and not only those with the least effect on the limits.
    """

    def __init__(self, controls: ControlVariables, expected_mw: Floats) -> None:
        super().__init__(controls)
        headroom_mw = controls.reference[controls.active] - expected_mw
        uncertain = headroom_mw > 1e-3 * controls.area.grid.sgen.sn_mva
        self._expected_mw = expected_mw
        self._curvature = np.divide(1 - MIN_WORTH, headroom_mw, out=np.zeros(len(expected_mw)), where=uncertain)

    def of(self, x: Floats, s: Complexes, v: Complexes) -> float:
        above_mw = (x[self.controls.active] - self._expected_mw).clip(min=0)
        return super().of(x, s, v) + float(self._curvature @ above_mw**2) / 2

    def control_derivatives(self, x: Floats) -> Floats:
        derivatives, above_mw = super().control_derivatives(x), x[self.controls.active] - self._expected_mw
        derivatives[:, self.controls.active] += self._curvature * np.array([above_mw.clip(min=0), above_mw >= 0])
        return derivatives
