"""Which branches are connected, by the switching state whose power flow best explains the measured loadings."""

import itertools
from collections.abc import Callable

import numpy as np

from agents.experience.plant import connected, forced_states, with_overrides
from agents.grid.arrays import Bools, Floats, Signals
from agents.grid.tables import Grid
from agents.powerflow.flow import PowerFlow

MAX_SUSPECTS = 5
IDLE_MARGIN, IDLE_PERCENT = 1.3, 0.02
CHANGE_COST = 1.0
"""A branch is taken to have switched only if that lowers the mismatch by this much."""
LOADINGS = ("line.loading_percent", "trafo.loading_percent")


class SwitchingRule:
    """Estimates which lines and transformers are connected. Masks list the lines, then the transformers."""

    def __init__(self, grid: Grid) -> None:
        self._grid, count = grid, len(grid.line) + len(grid.trafo)
        y, percent = grid.circuit.y[:count], grid.circuit.percent[:count]
        open_ended = np.abs(y[:, 0, 0] - y[:, 0, 1] * y[:, 1, 0] / y[:, 1, 1])
        self.idle_percent = open_ended * percent.max(axis=1)
        """Each branch's loading when it is open at one end."""
        self._ends = grid.circuit.ends[:count].clip(max=len(grid.bus) - 1)

    def solved(self, flows: Callable[[Signals], PowerFlow], point: Signals, on: Bools) -> dict[str, Floats]:
        """The results with just these branches connected. They are empty if there is no solution."""
        switched = on * 1.0 - connected(self._grid, point)
        point = with_overrides(point, forced_states(self._grid, switched)) if switched.any() else point
        s, v = (flow := flows(point)).solve(point)
        return {} if v is None else flow.results(point, s, v)

    def explained(
        self, flows: Callable[[Signals], PowerFlow], point: Signals, read: Signals, on: Bools
    ) -> tuple[Bools, dict[str, Floats]]:
        """The branches that are connected, and the power flow with them. `on` are those that were believed to be."""
        if not (results := self.solved(flows, point, on)):
            return on, results
        suspects, best = self._suspects(results, read, on), (self._mismatch(results, read), on, results)
        for count in range(1, len(suspects) + 1):
            for some in itertools.combinations(suspects, count):
                other = on ^ np.isin(np.arange(len(on)), some)
                if results := self.solved(flows, point, other):
                    tried = self._mismatch(results, read) + CHANGE_COST * count, other, results
                    best = min(best, tried, key=lambda each: each[0])
        return best[1:]

    def _suspects(self, results: Signals, read: Signals, on: Bools) -> list[int]:
        """The branches whose current contradicts their assumed state, and those at the edge of the supplied part."""
        expected, measured = (np.concatenate([values[key] for key in LOADINGS]) for values in (results, read))
        idle = IDLE_MARGIN * self.idle_percent + IDLE_PERCENT
        energised, expected_energised = (~np.isnan(values["bus.vm_pu"])[self._ends] for values in (read, results))
        stopped = (measured <= idle) | (np.isnan(measured) & (energised.sum(axis=1) == 1))
        opened = on & stopped & (expected > 2 * idle)
        closed = ~on & ((measured > idle) | (energised & ~expected_energised).any(axis=1))
        size = np.where(opened, expected, np.where(closed, 100 + np.nan_to_num(measured), 0))
        return [row for row in np.argsort(-size, kind="stable")[:MAX_SUSPECTS].tolist() if size[row]]

    def _mismatch(self, results: Signals, read: Signals) -> float:
        """A robust sum of squared loading errors. Missing readings are left out, as their sensors may have failed."""
        expected, measured = (np.concatenate([values[key] for key in LOADINGS]) for values in (results, read))
        expected = np.nan_to_num(expected)
        errors = (expected - measured) / (0.03 * (expected + measured) + self.idle_percent + 0.1)
        unexpected_voltage = np.isnan(results["bus.vm_pu"]) & ~np.isnan(read["bus.vm_pu"])
        return float(np.nansum(np.log1p(errors**2)) + 10 * CHANGE_COST * unexpected_voltage.sum())
