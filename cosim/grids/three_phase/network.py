"""Gives a grid its phase network."""

from dataclasses import replace

import numpy as np
import pandapower as pp

from agents.grid.phases import PhaseNetwork
from agents.grid.tables import Grid
from cosim.grids.three_phase.assembly import connection_arrays, inverter_modes
from cosim.grids.three_phase.connections import connections_of
from cosim.grids.three_phase.feeder import feeder_of
from cosim.grids.three_phase.sequences import network_of


def with_phases(grid: Grid, net: pp.pandapowerNet, seed: int = 0) -> tuple[Grid, list[str]]:
    """The `grid_of` a network with its `phases`, and notes on what was assumed. Raises ValueError with the remedy.

    `seed` decides the phase of each device whose `phase` is `random`, and of each small one that has none.
    """
    if feeder := feeder_of(net):
        network, notes = _at_own_taps(feeder.network, grid), list(feeder.notes)
    else:
        network, notes = network_of(net, grid)
    connections, drawn = connections_of(net, grid, network, seed)
    modes = inverter_modes(len(grid.sgen), feeder.inverters if feeder else ())
    return replace(
        grid, phases=replace(network, connections=connection_arrays(connections), inverters=modes)
    ), notes + drawn


def _at_own_taps(network: PhaseNetwork, grid: Grid) -> PhaseNetwork:
    """The network at the taps of `grid`, from that at the neutral ones."""
    turns, entries = np.ones(len(network.element_row)), network.admittances
    turns[len(grid.line) :][: len(grid.trafo)] += grid.trafo.tap_pos * grid.trafo.tap_step_percent / 100
    y = entries.y / turns[network.conductors.element[entries.to]] ** entries.power
    return replace(network, admittances=replace(entries, y=y))
