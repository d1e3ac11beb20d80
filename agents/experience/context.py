"""The coordinates of a context: the condition of the grid, its generation and its prices.

Each is a ratio, so that it means the same on any grid.
"""

from dataclasses import replace

import numpy as np

from agents.experience.plant import ContextPlant
from agents.grid.areas import Area, spanning_tree
from agents.grid.arrays import Floats, Signals
from agents.grid.signals import PRICES
from agents.grid.tables import Grid
from agents.interface.controller import TOTAL_FORECASTS

UNITS = {
    "capacity": 1.2,
    "efficiency": 0.4,
    "impedance": 1.2,
    "switching": 1.2,
    "generation": 1.5,
    "price": 1.0,
    "spread": 1.2,
    "export": 1.5,
}
"""For each coordinate, the difference that counts as a distance of 1. That of the impedance is logarithmic."""
FORECASTS = TOTAL_FORECASTS + PRICES
_TINY = 1e-12


def context_of(area: Area, plant: ContextPlant, switching: float, forecast: Signals) -> Floats:
    """The coordinates of a context, in the order of UNITS. `forecast` has the FORECASTS of the whole grid."""
    storage, line, objective = area.grid.storage, area.grid.line, area.objective
    load, generation = (np.abs(forecast[key]).sum() for key in TOTAL_FORECASTS)
    buy, sell = (forecast[key] for key in PRICES)
    level, size, ohms = np.abs(buy).mean(), storage.max_e_mwh, np.hypot(line.r_pu, line.x_pu)
    return np.array(
        [
            plant.capacity @ size / size.sum() if len(size) else 1.0,
            plant.efficiency @ size / size.sum() if len(size) else 0.95,
            plant.impedance @ ohms / ohms.sum() if len(ohms) else 1.0,
            switching,
            generation / (generation + load + _TINY),
            level / (level + abs(objective.stored_eur_per_kwh) + _TINY),
            np.tanh(max(np.ptp(buy) - 2 * objective.wear_eur_per_kwh, 0) / (level + _TINY)),
            np.clip(sell.mean() / (level + _TINY), -1, 1),
        ]
    )


def position(contexts: Floats) -> Floats:
    """Contexts of the shape (..., UNITS), scaled so that the Euclidean distance compares them. 1 is far."""
    points, impedance = np.array(contexts, float), list(UNITS).index("impedance")
    points[..., impedance] = np.log(points[..., impedance])
    return points / list(UNITS.values())


def switching_of(grid: Grid, states: Signals) -> float:
    """The share of the buses that are fed another way than in the grid's own switching state, or not at all."""
    on = np.concatenate([states["line.in_service"], states["trafo.in_service"]]) > 0
    circuit = replace(grid.circuit, in_service=np.append(on, grid.circuit.in_service[len(on) :]))
    now = replace(grid, circuit=circuit, switch=replace(grid.switch, closed=states["switch.closed"] > 0))
    (order, parent), before = spanning_tree(now), spanning_tree(grid)[1]
    moved = np.not_equal(parent, before)
    for bus in order:
        moved[bus] |= parent[bus] >= 0 and moved[parent[bus]]
    return float(moved.mean())
