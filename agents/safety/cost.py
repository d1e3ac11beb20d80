"""What the safety step minimises. Every term is converted to an equivalent power loss: *MW of lost energy*.

Losses and curtailment count in full, and a move of a battery, a charger, a heat pump or a generator off its plan by a
tenth. Power that a building lacks for its comfort band also counts at the price of the discomfort. Where the slack has
a cost of its own, generators are dispatched by their costs instead: each priced source then adds what it costs above
the price of a lost MWh.
"""

import numpy as np

from agents.devices.heat_pump import shedding_eur_per_mwh
from agents.grid.areas import Area
from agents.grid.arrays import Bools, Complexes, Floats
from agents.grid.objective import (
    KWH_PER_MWH,
    OVERLOAD_EUR_PER_PU,
    at_tariff,
    cost_eur_per_h,
    marginal_eur_per_mwh,
    pays_tariff,
)
from agents.grid.tables import Inverters, Sources
from agents.safety.controls import ControlVariables

ENERGY_EUR_PER_MWH = 80.0
"""The price of a lost MWh on a grid that pays a tariff: the default export price."""
PENALTY_FACTOR = 2.0
"""On the objective's penalties, so that a limit is held wherever the cost optimum holds it."""
MAX_OVERLOAD_MW = 3e5
"""The penalty on an overload of 1 pu grows with the grid. Above this it only makes the programs ill-conditioned."""
DEVIATION = 0.1
"""The cost of moving a battery, a charger, a heat pump or a generator 1 MW from its plan, in MW of lost energy."""
BATTERY_DEVIATION = "storage.deviation"
"""Under this key a plan may give each battery its own such cost."""


class Cost:
    """The objective of the safety step for one plan, and the penalty weights of its limits."""

    def __init__(self, controls: ControlVariables, merit_price: float | None = None) -> None:
        """With `merit_price`, a lost MWh costs that many EUR, and generators are dispatched by their costs."""
        area, grid, flow = controls.area, controls.area.grid, controls.flow
        self.controls, self._grid = controls, grid
        self.by_merit = merit_price is not None or not pays_tariff(grid)
        """Whether generators are dispatched by their costs."""
        self._price = merit_price or (marginal_price(area) if self.by_merit else ENERGY_EUR_PER_MWH)
        mw_per_eur_h = min(PENALTY_FACTOR / self._price, MAX_OVERLOAD_MW / (OVERLOAD_EUR_PER_PU * grid.supply_mva))
        self.weight: Floats = flow.limits.eur_per_h * mw_per_eur_h
        """For each limit, the penalty on an excess of 1."""

        self._priced: Bools = np.zeros(len(controls.planned), bool)
        self._priced[controls.dispatch] = self.by_merit & grid.gen.dispatchable
        self._priced[controls.active] = self.by_merit & ~np.isnan(grid.sgen.cost[:, 0])
        slopes = np.full((2, len(controls.planned)), DEVIATION)
        slopes[0, controls.active] = 1
        slopes[:, controls.batteries] = controls.plan.get(BATTERY_DEVIATION, DEVIATION)
        if len(grid.heat_pump):
            discomfort = shedding_eur_per_mwh(grid.heat_pump, controls.plan["heat_pump.outdoor_c"])
            slopes[1, controls.shedding] += discomfort / self._price
        if self.by_merit:
            slopes[:, controls.batteries] += area.objective.wear_eur_per_kwh * KWH_PER_MWH / self._price
        slopes[:, controls.voltage] = slopes[:, self._priced] = 0
        slopes[:, controls.reactive] = slopes[:, controls.battery_reactive] = 0
        self.slopes: Floats = slopes
        """(2, controls): the cost of a unit below and above `ControlVariables.reference`."""
        running = flow.source_port < flow.ports - 1
        priced = np.concatenate([table.slack & ~at_tariff(table) for table in (grid.ext_grid, grid.gen)])
        self.slacks = np.flatnonzero(priced & running & self.by_merit)
        """The priced slacks, among external grids and then generators."""

    def of(self, x: Floats, s: Complexes, v: Complexes) -> float:
        """The cost of the controls `x` without penalties, in MW. `s` and `v` are their node injections and voltages."""
        controls, grid = self.controls, self._grid
        change = x - controls.reference
        cost = self.slopes[1] @ change.clip(min=0) - self.slopes[0] @ change.clip(max=0)
        cost += controls.flow.losses_mw(v)
        if self.by_merit:
            eur_per_h, p_mw = np.zeros(len(x)), controls.flow.source_power(s, v)[0]
            for table, part in ((grid.gen, controls.dispatch), (grid.sgen, controls.active)):
                eur_per_h[part] = cost_eur_per_h(table, x[part])
            outer, inner = np.split(p_mw, [len(grid.ext_grid)])
            of_slacks = np.append(cost_eur_per_h(grid.ext_grid, outer), cost_eur_per_h(grid.gen, inner))
            cost += (eur_per_h / self._price - x)[self._priced].sum() + (of_slacks / self._price - p_mw)[
                self.slacks
            ].sum()
        return float(cost)

    def control_derivatives(self, x: Floats) -> Floats:
        """(2, controls): the first and second derivative of the priced generators' and inverters' part."""
        derivatives = np.zeros((2, len(x)))
        if self.by_merit:
            for table, part in ((self._grid.gen, self.controls.dispatch), (self._grid.sgen, self.controls.active)):
                derivatives[:, part] = self._derivatives(table, x[part])
        return np.where(self._priced, derivatives, 0)

    def slack_derivatives(self, s: Complexes, v: Complexes) -> Floats:
        """(2, slacks): the first and second derivative of the priced slacks' part with respect to their MW."""
        outer, inner = np.split(self.controls.flow.source_power(s, v)[0], [len(self._grid.ext_grid)])
        both = self._derivatives(self._grid.ext_grid, outer), self._derivatives(self._grid.gen, inner)
        return np.hstack(both)[:, self.slacks]

    def _derivatives(self, table: Inverters | Sources, p_mw: Floats) -> Floats:
        curvature = 2 * np.nan_to_num(table.cost[:, 2]).clip(min=0)
        return np.array([marginal_eur_per_mwh(table, p_mw) - self._price, curvature]) / self._price


def marginal_price(area: Area) -> float:
    """EUR for a MWh on a grid with priced generators: the credit for stored energy, else their median marginal cost."""
    grid, stored_eur_per_mwh = area.grid, area.objective.stored_eur_per_kwh * KWH_PER_MWH
    if stored_eur_per_mwh > 0:
        return stored_eur_per_mwh
    marginal = np.concatenate([marginal_eur_per_mwh(table, table.p_mw) for table in (grid.ext_grid, grid.gen)])
    return float(np.median(marginal[marginal > 0])) if (marginal > 0).any() else ENERGY_EUR_PER_MWH
