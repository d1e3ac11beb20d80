"""One area's part of the optimal power flow of a control period: its controls, its costs and its limits."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from agents.admm.boundary import BoundaryModel, V
from agents.grid.arrays import Complexes, Floats, Ints, Signals
from agents.grid.objective import at_tariff
from agents.safety.columns import Columns
from agents.safety.controls import ControlVariables
from agents.safety.cost import Cost


class Tariff(NamedTuple):
    """A convex cost of the import P, in MW of lost energy: slope·P + Σ rises·max(P − kinks_mw, 0)."""

    slope: float = 0.0
    kinks_mw: Floats = np.zeros(0)
    rises: Floats = np.zeros(0)

    def of(self, import_mw: Floats) -> Floats:
        return self.slope * import_mw + (import_mw[..., None] - self.kinks_mw).clip(min=0) @ self.rises


Objective: TypeAlias = Callable[[ControlVariables], tuple[Cost, Tariff]]
"""From an area's control variables to the costs of its devices and losses, and that of the feeder's import."""


class Solution(NamedTuple):
    """The area's power flow at some controls and boundary values."""

    s: Complexes
    v: Complexes | None
    boundary: Floats


class AreaProblem:
    """An area's data that stay the same while ADMM iterates. The costs are computed only when they are needed."""

    def __init__(
        self, model: BoundaryModel, plan: Signals, objective: Objective, energised: bool, is_root: bool
    ) -> None:
        """`energised` says whether the parent feeds the area's tie, and `is_root` whether the area acts as the root."""
        self.model, self._objective, self._is_root = model, objective, is_root
        self.closed = model.closed_ties(plan)
        """For each row of the boundary values, whether this area has its tie closed."""
        point = model.extended(plan, energised)
        self.flow = flow = model.flows(point)
        self.controls = ControlVariables(model.area, flow, point)
        self.closed &= model.nodes(flow) < flow.network.size
        self.coupled = np.append(model.has_tie[0] and energised and not is_root, self.closed[1:])
        """The rows of the boundary values on which the area must agree with a neighbour."""

    @cached_property
    def costs(self) -> tuple[Cost, Tariff]:
        return self._objective(self.controls)

    @cached_property
    def columns(self) -> Columns:
        return Columns(self.costs[0])

    @cached_property
    def importers(self) -> Ints:
        """The sources whose power the `Tariff` prices. An area that has lost its parent prices its tie's."""
        grid, network = self.model.area.grid, self.flow.network
        priced = np.append(at_tariff(grid.ext_grid), at_tariff(grid.gen)) & (network.source_node < network.size)
        if self.model.source is not None:
            priced[self.model.source] = self._is_root
        return np.flatnonzero(priced)

    @cached_property
    def movable_limits(self) -> np.ndarray:
        """False for the limits on a voltage that a source holds at a set-point which no agent may change."""
        low, high = self.controls.bounds
        return ~self.flow.limits.regulated | (high > low)[self.controls.voltage].any()

    def solve(self, x: Floats, given: Floats, start: Complexes | None = None) -> Solution:
        """The power flow at the controls `x` and the boundary values `given`."""
        point = {**self.controls.plan, **self.controls.setpoints(x)}
        given = given * np.append(True, self.closed[1:])[:, None]
        return Solution(*self.model.solve(self.flow, point, given, start))

    def sent_down(self, boundary: Floats) -> Floats:
        """The voltages that the children are told, (children, ...), from boundary values (..., ties, 3)."""
        return np.where(self.closed[1:], boundary[..., 1:, V], np.nan).T

    def import_mw(self, s: Complexes, v: Complexes) -> float:
        return float(self.flow.source_power(s, v)[0][self.importers].sum()) if len(self.importers) else 0.0
