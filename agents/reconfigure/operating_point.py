"""The operating point for which a switching state is chosen."""

import numpy as np

from agents.grid.arrays import Floats, Ints, Signals
from agents.grid.objective import KWH_PER_MWH, marginal_eur_per_mwh, pays_tariff
from agents.grid.signals import PRICES
from agents.grid.tables import Grid

MIN_EUR_PER_KWH = 0.01
"""Losses are never free, whatever the price of energy."""


def operating_point(known: Signals) -> dict[str, Floats]:
    """These signals, with the powers of inverters, chargers and heat pumps under their local rules."""
    running = known["sgen.in_service"]
    return {
        **known,
        "sgen.p_mw": known["sgen.p_available_mw"] * running,
        "sgen.q_mvar": known["sgen.q_mvar"] * running,
        "charger.p_mw": known["charger.max_p_mw"],
        "heat_pump.p_mw": known["heat_pump.thermostat_p_mw"],
    }


def slacks(grid: Grid, point: Signals) -> tuple[Ints, Floats]:
    """The bus rows and the voltages of the slacks that are in service."""
    running = np.append(grid.ext_grid.in_service, grid.gen.slack & (point["gen.in_service"] > 0))
    rows = grid.bus.rows(np.append(grid.ext_grid.bus, grid.gen.bus))
    running &= grid.circuit.live[rows]
    return rows[running], np.append(point["ext_grid.vm_pu"], point["gen.vm_pu"])[running]


def loss_eur_per_kwh(grid: Grid, point: Signals) -> float:
    """What a further kWh of losses costs the run: the price of import or of export, or the slacks' marginal cost."""
    import_mw = sum(point[f"{table}.p_mw"].sum() for table in ("load", "charger", "heat_pump", "storage"))
    import_mw -= point["sgen.p_mw"].sum() + point["gen.p_mw"] @ ~grid.gen.slack
    if pays_tariff(grid):
        return max(float(point[PRICES[int(import_mw < 0)]][0]), MIN_EUR_PER_KWH)
    costs = [
        marginal_eur_per_mwh(x, np.full(len(x), import_mw))[x.slack & x.in_service] for x in (grid.ext_grid, grid.gen)
    ]
    return max(float(np.concatenate(costs).mean()) / KWH_PER_MWH, MIN_EUR_PER_KWH)
