"""Degraded equipment: batteries of lower capacity and efficiency, and lines of higher impedance."""

from dataclasses import replace

import numpy as np

from agents.grid.arrays import Floats
from agents.grid.tables import Batteries, Grid

_SERIES = np.array([[1, -1], [-1, 1]])


def degraded(storage: Batteries, capacity: Floats, efficiency: Floats) -> Batteries:
    """The batteries with the share `capacity` of their rated energy and a new one-way `efficiency`, both 0 to 1."""
    return replace(
        storage, min_e_mwh=storage.min_e_mwh * capacity, max_e_mwh=storage.max_e_mwh * capacity, efficiency=efficiency
    )


def with_impedance(grid: Grid, factor: Floats) -> Grid:
    """The grid with each line's series impedance times its `factor`. Capacitances and ratings do not change."""
    if (factor == 1).all():
        return grid
    circuit, line, count = grid.circuit, grid.line, len(grid.line)
    y, susceptance = circuit.y.copy(), circuit.dc_susceptance.copy()
    y[:count] += (y[:count, 0, 1] * (1 - 1 / factor))[:, None, None] * _SERIES
    susceptance[:count] /= factor
    if phases := grid.phases:
        entries, by_element = phases.admittances, np.append(factor, np.ones(len(phases.element_row) - count))
        scaled = entries.y / by_element[phases.conductors.element[entries.to]] ** entries.power
        phases = replace(phases, admittances=replace(entries, y=scaled))
    return replace(
        grid,
        phases=phases,
        line=replace(line, r_pu=line.r_pu * factor, x_pu=line.x_pu * factor),
        circuit=replace(circuit, y=y, dc_susceptance=susceptance),
    )
