"""Gives an opened grid its phase network, and an OpenDSS feeder its load shapes and its inverters' own rules."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from agents.grid.arrays import Bools
from agents.grid.phases import DEVICE_TABLES, NEUTRAL
from agents.grid.tables import Grid
from agents.powerflow.phase_topology import phases_of
from cosim.core.elements import spans
from cosim.core.errors import InputError, Problem
from cosim.grids.names import element_names
from cosim.grids.three_phase.feeder import feeder_of
from cosim.grids.three_phase.network import with_phases
from cosim.models.steady_state.opening import OpenedGrid
from cosim.scenario.element_names import with_device_indices
from cosim.scenario.equipment import ElementSettings
from cosim.scenario.model import Scenario


def add_phases(opened: OpenedGrid, scenario: Scenario) -> OpenedGrid:
    """Raises InputError if the grid cannot be solved phase by phase."""
    try:
        grid, notes = with_phases(opened.arrays.grid, opened.net, scenario.phase_seed)
    except ValueError as error:
        raise InputError([Problem(("grid",), str(error))]) from error
    shapes = []
    if feeder := feeder_of(opened.net):
        entries = with_device_indices(scenario, opened.net).devices
        grid = _with_own_rules(grid, len(feeder.inverters), entries)
        notes += [*_sensing_notes(grid), *_index_notes(scenario, element_names(opened.net, "bus"))]
        for shape in feeder.shapes:
            replaced = _set_by(entries, grid, shape.key.partition(".")[0], "profile")[shape.index]
            shapes += [] if replaced.all() else [replace(shape, index=shape.index[~replaced])]
    arrays = replace(opened.arrays, grid=grid, notes=(*opened.arrays.notes, *notes), load_shapes=tuple(shapes))
    return opened._replace(arrays=arrays)


def _index_notes(scenario: Scenario, names: dict[int, str]) -> list[str]:
    """A note if `add` has the index of a bus which is also the name of another bus."""
    given, taken = [bus for entry in scenario.add for bus in entry.buses or () if bus in names], set(names.values())
    return [
        f'In `add`, {bus} is an index, and that bus is named {names[bus]!r:.60}; for the bus named so, write "{bus}".'
        for bus in given
        if str(bus) in taken and names[bus] != str(bus)
    ][:1]


def _sensing_notes(grid: Grid) -> list[str]:
    """A note on the single-phase inverters between two phases, whose InvControl sees far too low a voltage."""
    phases = phases_of(grid)
    links, phase = phases.connections, np.append(phases.node_phase, NEUTRAL)
    between = (links.table == DEVICE_TABLES.index("sgen")) & (links.share == 1) & (phase[links.to_node] != NEUTRAL)
    rows = np.intersect1d(links.row[between], np.flatnonzero(phases.inverters.senses_to_ground))
    if not len(rows):
        return []
    return [
        f"As in OpenDSS, the InvControl of sgen {spans(grid.sgen.index[rows])} compares one phase's voltage to ground "
        "with the rating between two phases, and so sees about half; give its curve as `volt_var` under `devices`."
    ]


def _set_by(entries: Sequence[ElementSettings], grid: Grid, table: str, key: str) -> Bools:
    """For each element of a table, whether an entry of `devices` sets its `key`."""
    index = grid[table].index
    return np.isin(index, [i for x in entries if x.target == table and key in x.given for i in x.index or index])


def _with_own_rules(grid: Grid, count: int, entries: Sequence[ElementSettings]) -> Grid:
    """The grid in which the local rule of the feeder's own inverters, the first `count`, is what its file says.

    One with an InvControl, a power factor or a reactive power gets no default curve. The scenario's curves win.
    """
    sgen, phases = grid.sgen, phases_of(grid)
    modes, has_factor = phases.inverters, np.nan_to_num(phases.inverters.mvar_per_mw) != 0
    has_rule = (modes.volt_var | modes.volt_watt | has_factor | (sgen.q_mvar != 0)) & (np.arange(len(sgen)) < count)
    new_var, new_watt = (_set_by(entries, grid, "sgen", key) for key in ("volt_var", "volt_watt"))
    volt_var, volt_watt = sgen.volt_var.copy(), sgen.volt_watt.copy()
    fixed = has_rule & ~modes.volt_var & ~new_var
    volt_var[fixed, 1] = (sgen.q_mvar / sgen.sn_mva.clip(min=1e-12) * np.isnan(modes.mvar_per_mw))[fixed, None]
    volt_watt[has_rule & ~modes.volt_watt & ~new_watt, 1] = 1.0
    modes = replace(
        modes,
        volt_var=has_rule,
        senses_to_ground=(modes.volt_var | modes.volt_watt)
        & ~(new_var | new_watt | _set_by(entries, grid, "sgen", "phase")),
        mvar_per_mw=np.where(new_var, np.nan, modes.mvar_per_mw),
        var_of_headroom=modes.var_of_headroom & ~new_var,
        watt_of_available=modes.watt_of_available & ~new_watt,
    )
    sgen = replace(sgen, volt_var=volt_var, volt_watt=volt_watt)
    return replace(grid, sgen=sgen, phases=replace(phases, inverters=modes))
