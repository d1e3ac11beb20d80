"""Opens a scenario's grid with pandapower, and applies its `add:` and `devices:`. A cached grid skips this step."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandapower as pp

from agents.devices.custom import DeviceGroup, custom_tables
from agents.grid.arrays import Ints
from cosim.core.elements import spans
from cosim.core.errors import InputError, Problem, within
from cosim.grids.costs import cost_notes, unusable_costs
from cosim.grids.library import open_grid
from cosim.grids.matpower import UNRATED
from cosim.grids.standard_profiles import StandardProfiles
from cosim.grids.tables import fold_scaling, grid_of, plain_net, treat_as_simbench, without_reactive_limits
from cosim.grids.unused import unused_note
from cosim.models.equipment import add, adjust_net, complete_batteries, zero_scaled
from cosim.models.ratings import adjust_grid, check_comfort_bands
from cosim.models.steady_state.custom_kinds import add_custom
from cosim.models.steady_state.grid_arrays import GridArrays
from cosim.scenario.element_names import with_device_indices
from cosim.scenario.model import Scenario


class OpenedGrid(NamedTuple):
    """A scenario's pandapower network, with the arrays, profiles and user-defined devices that come from it."""

    net: pp.pandapowerNet
    arrays: GridArrays
    shapes: StandardProfiles | None
    custom: tuple[DeviceGroup, ...]


def open_with_pandapower(scenario: Scenario, problems: list[Problem]) -> OpenedGrid:
    """Append what is wrong with the grid to `problems`. Raises InputError if it is unusable."""
    try:
        net, shapes = open_grid(scenario.grid, scenario.phases or 1)
    except ValueError as error:
        raise InputError([Problem(("grid",), str(error))]) from error
    if shapes is not None:
        treat_as_simbench(net)
    notes = [*unused_note(net), *cost_notes(net)]
    if len(net.line) and (net.line.max_i_ka >= UNRATED).all():
        notes.append("The grid's lines have no rating, so their loading reads 0 % and no overload is found.")
    if shapes is not None and not scenario.grid.startswith("simbench:"):
        notes.append(
            "The grid has SimBench's profiles, so the default limits replace its own, and its batteries start "
            "idle and half full; see `devices`."
        )
    custom: list[DeviceGroup] = []
    cars: list[Ints] = []
    for number, entry in enumerate(scenario.add):
        loads_before = net.load.index
        entry_problems = add_custom(net, entry, custom) if entry.is_custom else add(net, entry, shapes)
        problems += within(("add", number), entry_problems)
        if entry.cars is not None:
            cars.append(net.load.index.difference(loads_before).to_numpy(np.int64))
    scenario = with_device_indices(scenario, net)
    for number, device in enumerate(scenario.devices):
        problems += within(("devices", number), adjust_net(net, device, shapes))
    scaled_to_zero = zero_scaled(net, scenario.devices)
    fold_scaling(net)
    notes += complete_batteries(net)
    plain = plain_net(net)
    try:
        grid = grid_of(net, scenario.objective.vm_pu, scenario.objective.max_loading_percent)
        chargers = np.isin(grid.load.index, [index for own in cars for index in own])
        grid = replace(grid, charger=grid.load.take(np.flatnonzero(chargers)))
        grid = adjust_grid(plain, grid if shapes is None else without_reactive_limits(grid), scenario.devices)
    except (ValueError, UserWarning, KeyError, IndexError, NotImplementedError) as error:
        message = f"pandapower cannot set it up ({error}); mend it until `runpp` solves it"
        raise InputError([Problem(("grid",), message)]) from error
    if (full := grid.storage.min_e_mwh > grid.storage.max_e_mwh).any():
        message = f"storage {spans(grid.storage.index[full])} has a min_e_mwh above its max_e_mwh; lower it"
        problems.append(Problem(("devices",), message))
    problems += check_comfort_bands(grid)
    grid = replace(grid, custom=custom_tables(custom))
    unusable = tuple(unusable_costs(net))
    arrays = GridArrays(plain, grid, shapes is not None, tuple(notes), scaled_to_zero, cars, unusable, float(net.f_hz))
    return OpenedGrid(net, arrays, shapes, tuple(custom))
