"""The points that the `buses` of a phasor source stand for, and the factors that convert them to volts and radians."""

import math

from cosim.core.elements import missing_elements
from cosim.core.errors import InputError, Problem
from cosim.core.quantities import columns_of
from cosim.grids.context import GridContext
from cosim.grids.names import NameIndex
from cosim.scenario.model import Scenario
from hil.drivers.c37118.settings import CLOCK, FREQUENCY, C37118Settings, Timing, blocks_of, phasors_among
from hil.drivers.point_list import ListedPoint
from hil.points import Point


def timing_of(scenario: Scenario, grid_context: GridContext) -> Timing:
    """The run's timing for a phasor source. Raises InputError unless the rated frequency is 50 or 60 Hz."""
    if grid_context.f_hz not in (50, 60):
        raise InputError([Problem((), f"C37.118 knows grids of 50 and 60 Hz, and this has {grid_context.f_hz:g} Hz")])
    step_s, is_dynamic = grid_context.clock.step_ms / 1000, scenario.dynamics is not None
    return Timing(round(grid_context.f_hz), step_s, scenario.realtime.speed, is_dynamic)


def with_phasors(device: C37118Settings, points: list[ListedPoint], grid_context: GridContext) -> list[ListedPoint]:
    """The points of the device's `buses`, and then the other `points`. Raises InputError."""
    pairs = phasors_among(columns_of("bus", grid_context.ports.readable)).values()
    columns, given = [*(column for pair in pairs for column in pair), FREQUENCY], {point.title for point in points}
    names = (f"bus.{index}.{column}" for index in _indices(device, grid_context) for column in columns)
    # An exported point list has the clock, which the device adds by itself.
    points = [*(ListedPoint(send=name) for name in names if name not in given), *(p for p in points if p != CLOCK)]

    buses, scales = grid_context.grid.bus, dict[Point, float]()
    volts = {f"bus.{index}": 1000 * kv / math.sqrt(3) for index, kv in zip(buses.index, buses.vn_kv, strict=True)}
    try:
        for block in blocks_of(points):
            for magnitude, angle in block.phasors.values() if block.station in volts else ():
                scales |= {magnitude: 1 / float(volts[block.station]), angle: math.degrees(1)}
    except ValueError as error:
        raise InputError([Problem(("points",), str(error))]) from error
    return [each.model_copy(update={"scale": scales.get(each, 1.0)}) if each.scale == 1 else each for each in points]


def _indices(device: C37118Settings, grid_context: GridContext) -> list[int]:
    known = grid_context.grid.bus.index
    if device.buses == "all":
        return known.tolist()
    try:
        indices = NameIndex(grid_context.net, "bus").indices(device.buses)
    except ValueError as error:
        raise InputError([Problem(("buses",), str(error))]) from error
    if problems := [Problem(("buses",), each.message) for each in missing_elements("bus", known, indices)]:
        raise InputError(problems)
    return indices
