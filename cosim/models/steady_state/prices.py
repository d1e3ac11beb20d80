"""The price of energy on a grid whose slack has a cost of its own, so that no tariff applies."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from agents.grid.arrays import Floats, Ints
from agents.grid.merit import MeritOrder
from agents.grid.objective import KWH_PER_MWH, pays_tariff
from agents.grid.tables import Grid
from cosim.core.clock import Clock
from cosim.core.errors import Problem
from cosim.core.quantities import PRICES
from cosim.grids.context import GridContext
from cosim.scenario.model import STORED_EUR_PER_KWH, ObjectiveSettings, Scenario
from cosim.timeseries.profiles import Profiles


@dataclass(kw_only=True)
class MarginalPrices(Profiles):
    """Both prices are the marginal cost of the undisturbed net load, by the merit order without losses."""

    grid: Grid
    merit_order: MeritOrder

    def prices(self, edges_ms: Ints) -> dict[str, Floats]:
        gen, sgen = self.grid.gen, self.grid.sgen
        demand_mw = self.sample("load.p_mw", edges_ms).sum(axis=1) - self.grid.circuit.fixed_mva.real.sum()
        demand_mw -= np.minimum(self.sample("sgen.p_available_mw", edges_ms), sgen.sn_mva) @ ~sgen.firm
        demand_mw -= self.sample("gen.p_mw", edges_ms) @ ~(gen.dispatchable | gen.slack)
        price = self.merit_order.eur_per_mwh(demand_mw[:, None]) / KWH_PER_MWH
        return {key: price.copy() for key in PRICES}


def _merit_order(grid: Grid) -> MeritOrder:
    gen, ext_grid, sgen = grid.gen, grid.ext_grid, grid.sgen
    units = (ext_grid, ext_grid.slack), (gen, gen.dispatchable | gen.slack), (sgen, sgen.firm)
    return MeritOrder([(table, marked & table.in_service) for table, marked in units], grid.supply_mva)


def with_prices(
    profiles: Profiles, grid: Grid, clock: Clock, given: ObjectiveSettings
) -> tuple[Profiles, ObjectiveSettings]:
    """The profiles with the prices that hold on this grid, and the objective with its credit for stored energy."""
    credit = STORED_EUR_PER_KWH
    if not pays_tariff(grid):
        profiles = MarginalPrices(profiles.constant, profiles.bindings, grid=grid, merit_order=_merit_order(grid))
        credit = float(f"{profiles.prices(np.array([clock.start_ms, clock.surveyed.end_ms]))[PRICES[0]].item():.6g}")
    if given.stored_eur_per_kwh is None:
        given = given.model_copy(update={"stored_eur_per_kwh": credit})
    return profiles, given


def check_prices(scenario: Scenario, grid_context: GridContext) -> Iterator[Problem]:
    """The scenario's prices that cannot act.

    A tariff that equals the default passes, as the scenario in a run's folder has all defaults written out.
    """
    if pays_tariff(grid_context.grid):
        return
    message = "cannot act, as the slack has its own cost in the grid file; remove this, or that cost"
    for key in ("import_eur_per_kwh", "export_eur_per_kwh"):
        if getattr(scenario.objective, key) != getattr(ObjectiveSettings(), key):
            yield Problem(("objective", key), message)
    for key in ("profiles", "disturbances"):
        for number, entry in enumerate(getattr(scenario, key)):
            if entry.target == "price":
                yield Problem((key, number), f"a price {message}")
    for number, entry in enumerate(scenario.forecast.profiles):
        if entry.target == "price":
            yield Problem(("forecast", "profiles", number), f"a price {message}")
    for number, simulator in enumerate(scenario.simulators):
        for place, output in enumerate(simulator.outputs):
            if output.to in PRICES:
                yield Problem(("simulators", number, "outputs", place, "to"), f"a price {message}")
