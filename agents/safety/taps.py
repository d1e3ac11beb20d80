"""The safety step's search over tap positions. Transformers that feed one connected network move as a group."""

import numpy as np

from agents.grid.areas import Area
from agents.grid.arrays import Floats
from agents.grid.circuit import components
from agents.powerflow.flow import PowerFlow
from agents.powerflow.interface import Flows
from agents.powerflow.limits import VOLTAGE
from agents.powerflow.topology import assemble
from agents.safety.controls import ControlVariables
from agents.safety.cost import Cost
from agents.safety.point import OperatingPoint, evaluated
from agents.safety.sqp import optimised

REFINED_GROUPS = 4
"""How many groups are tried with a full optimisation at each position."""
TAP_ENERGY_EUR_PER_MWH = 300.0
"""The price of a lost MWh when it is compared with the wear of a tap changer: the default import price by day.

It is above the price in `Cost`, as a tap that has moved goes on helping in later steps.
"""


class TapSearch:
    """A local search over the tap positions from `start`, with the other controls optimised at each position."""

    def __init__(self, area: Area, flows: Flows, start: OperatingPoint) -> None:
        self._area, self._flows, self._start = area, flows, start
        trafo, flow = area.grid.trafo, start.controls.flow
        network = flow.network if isinstance(flow, PowerFlow) else assemble(area.grid, start.controls.plan)
        lines = network.ends[: len(area.grid.line)]
        self._level = components(network.size + 1, lines[network.on[: len(lines)]])[network.bus_node]
        """For each bus, the part of the grid that lines alone connect it to."""
        self._levels, self._fed = network.size + 1, self._level[area.grid.bus.rows(trafo.to_bus)]
        self._groups = list(dict.fromkeys(self._fed[area.grid.commanded_taps].tolist()))
        self._move_mw = area.objective.tap_eur_per_move / (TAP_ENERGY_EUR_PER_MWH * area.period_s / 3600)

    def best(self) -> OperatingPoint:
        """The operating point with the best tap positions that the search finds.

        Taps first move for as long as that alone lowers the penalty. The other controls are then optimised, and again
        with each group one step higher or lower, for as long as that is cheaper.
        """
        point = self._start
        for group in self._groups:
            # Its own voltage level decides the direction; without a violation there, the other levels do.
            violation = self._voltage_violation(point)
            sign = -np.sign(violation[group] or violation.sum())
            while sign and (moved := self._moved(point, group, sign)) and moved.penalty < point.penalty - self._move_mw:
                point = moved
        first, point = _taps(point), optimised(point)

        def total(each: OperatingPoint) -> float:
            return each.total + self._move_mw * float(np.abs(_taps(each) - first).sum())

        violation = np.abs(self._voltage_violation(self._start))
        for group in sorted(self._groups, key=lambda group: -violation[group])[:REFINED_GROUPS]:
            for sign in (1, -1):
                before = point
                while (moved := self._moved(point, group, sign)) and total(moved := optimised(moved)) < total(point):
                    point = moved
                if point is not before:
                    break
        return point

    def _voltage_violation(self, point: OperatingPoint) -> Floats:
        """For each level, the sum of its overvoltages less that of its undervoltages."""
        limits = point.controls.flow.limits
        rows = limits.kind == VOLTAGE
        signed = limits.sign[rows] * (point.excess + limits.margin)[rows].clip(min=0)
        return np.bincount(self._level[limits.row[rows]], signed, self._levels)

    def _moved(self, point: OperatingPoint, group: int, sign: float) -> OperatingPoint | None:
        """The same set-points with a group's voltage a step higher (`sign` 1) or lower. None if it cannot move."""
        trafo, taps = self._area.grid.trafo, _taps(point)
        move = sign * np.sign(trafo.lift_pu) * (self._area.grid.commanded_taps & (self._fed == group))
        moved = np.where(move, (taps + move).clip(trafo.tap_min, trafo.tap_max), taps)
        if np.array_equal(moved, taps):
            return None
        plan = {**point.controls.plan, "trafo.tap_pos": moved}
        return evaluated(Cost(ControlVariables(self._area, self._flows(plan), plan).settled(point.x)), point.x)


def _taps(point: OperatingPoint) -> Floats:
    return point.controls.plan["trafo.tap_pos"]
