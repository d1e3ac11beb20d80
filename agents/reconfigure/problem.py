"""One choice of a switching state: the graph, the operating point and the prices, with each state's cost by AC flow."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from agents.grid.arrays import Bools, Signals
from agents.grid.objective import KWH_PER_MWH
from agents.powerflow.interface import Flows
from agents.reconfigure.graph import SwitchingGraph


@dataclass(frozen=True)
class Prices:
    """What a switching state costs, beside the run's own penalties on the limits."""

    loss_eur_per_kwh: float
    unserved_eur_per_kwh: float
    operation_eur_per_h: float
    """The price of an operation, spread over the time in which it must pay."""


class Solved(NamedTuple):
    """The AC power flow of a switching state. The costs are infinite if it has no solution."""

    running_eur_per_h: float
    """The cost of the losses, the broken limits and the unserved load."""
    penalty_eur_per_h: float
    unserved_mw: float
    results: Signals | None
    """The voltages and the flows, by `table.column`."""


def solve(flows: Flows, point: Signals, prices: Prices) -> Solved:
    """The power flow of an operating point, which includes its switching state."""
    flow = flows(point)
    s, v = flow.solve(point)
    unserved_mw = float(point["load.p_mw"].clip(min=0) @ ~flow.supplied["load"])
    if v is None:
        return Solved(np.inf, np.inf, unserved_mw, None)
    penalty = float(flow.limits.eur_per_h @ np.fmax(flow.excess(s, v), 0))
    energy = flow.losses_mw(v) * prices.loss_eur_per_kwh + unserved_mw * prices.unserved_eur_per_kwh
    return Solved(KWH_PER_MWH * energy + penalty, penalty, unserved_mw, flow.results(point, s, v))


class Problem:
    """Gives the cost of each state of `graph` at the operating point `point`, and counts the power flows."""

    def __init__(self, graph: SwitchingGraph, flows: Flows, point: Signals, prices: Prices) -> None:
        self.graph, self.flows, self.point, self.prices = graph, flows, point, prices
        self._solved: dict[bytes, Solved] = {}

    @property
    def power_flows(self) -> int:
        """How many states have been solved. None is solved twice."""
        return len(self._solved)

    def solved(self, state: Bools) -> Solved:
        """The state's power flow."""
        if (key := state.tobytes()) not in self._solved:
            switched = self.graph.elements.signals(self.graph.positions(state))
            self._solved[key] = solve(self.flows, {**self.point, **switched}, self.prices)
        return self._solved[key]

    def operations(self, state: Bools) -> int:
        """How many positions must move to reach the state."""
        return int((self.graph.positions(state) != self.graph.present).sum())

    def cost(self, state: Bools) -> float:
        """What is minimised, in EUR an hour."""
        return self.solved(state).running_eur_per_h + self.prices.operation_eur_per_h * self.operations(state)
