"""The areas of a scenario's controller, and what each agent is told of the grid."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from agents.grid.area_only import area_only
from agents.grid.areas import Area, split
from agents.grid.arrays import Ints
from agents.grid.radial import area_tree, radial_split
from agents.grid.tables import Grid
from agents.interface.controller import ControllerError
from agents.interface.registry import format_exception
from agents.runtime.host import plain_arrays
from cosim.scenario.controller import ControllerSettings
from cosim.simulation.controller_setup import declared_class


def is_area_only(settings: ControllerSettings) -> bool:
    """Whether each agent is given only its own area's model."""
    return declared_class(settings).area_only(settings.params)


def owners(settings: ControllerSettings, grid: Grid) -> Ints:
    """For each row of the bus table, the number of its area."""
    area_buses = [area.buses for area in settings.areas or ()]
    if not any(area_buses):
        return (radial_split if is_area_only(settings) else split)(grid, settings.agents or 1)
    owner = np.full(len(grid.bus), area_buses.index(None) if None in area_buses else -1, np.int64)
    for number, buses in enumerate(area_buses):
        owner[grid.bus.rows(np.array(buses or [], np.int64))] = number
    return owner


def feeder_constants(settings: ControllerSettings, area: Area, params: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """What the controller's class computes from the whole grid of `area`. Raises ControllerError if that fails."""
    try:
        constants = declared_class(settings).feeder_constants(replace(area, owner=np.zeros_like(area.owner)), params)
    except ControllerError:
        raise
    except Exception as error:
        raise ControllerError(f"its feeder_constants failed: {format_exception(error)}") from error
    return plain_arrays(constants, "feeder constant")


def as_given(settings: ControllerSettings, areas: Sequence[Area], params: Mapping[str, Any]) -> Sequence[Area]:
    """The areas as they are sent to their agents: with the whole grid, or with an area-only model."""
    if not is_area_only(settings):
        return areas
    first = areas[0]
    tree, arrays = area_tree(first.grid, first.owner), feeder_constants(settings, first, params)
    return [area_only(area, tree, arrays) for area in areas]
