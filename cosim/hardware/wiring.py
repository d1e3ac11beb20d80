"""Finds, in a scenario's grid, the ratings of each device's element and the plausible range of each point."""

import math

from agents.grid.signals import SWITCHING
from agents.grid.tables import Batteries, CustomTable, HeatPumps, Inverters
from cosim.core.quantities import PRICES, Quantity
from cosim.grids.context import GridContext
from cosim.simulation.validation.hardware import quantity_of
from hil.driver import Nameplate
from hil.points import DeviceSettings
from hil.runtime.device_state import DeviceWiring

OVERLOAD = 1.5
"""A measured power past this many times the rating is rejected as implausible."""
LARGEST_CUSTOM_STATE = 1e12
PLAUSIBLE_TEMPERATURE_C = (-60.0, 60.0)


def row_of(quantity: Quantity, grid_context: GridContext) -> int:
    """The position of the quantity's element in the arrays of its table."""
    return grid_context.table(quantity.table).index.tolist().index(quantity.element)


def wiring_of(device: DeviceSettings, grid_context: GridContext) -> DeviceWiring:
    """The device with its element's ratings and its points' plausible ranges, with powers divided by `power_scale`."""
    ranges = {}
    for point in device.wired:
        if quantity := quantity_of(point, grid_context.ports):
            low, high = _plausible_range(quantity, grid_context)
            scale = device.power_scale if point.is_power else 1.0
            ranges[point.name] = low / scale, high / scale
    return DeviceWiring(device, _nameplate(device, grid_context), ranges)


def _plausible_range(quantity: Quantity, grid_context: GridContext) -> tuple[float, float]:
    grid, row, column = grid_context.grid, row_of(quantity, grid_context), quantity.column
    if column.endswith(("_mw", "_mvar")):
        rated: dict[str, Inverters | Batteries | HeatPumps | CustomTable] = {
            "sgen": grid.sgen,
            "storage": grid.storage,
            "heat_pump": grid.heat_pump,
            **grid.custom,
        }
        table = rated.get(quantity.table)
        most = float(10 * grid.supply_mva if table is None else OVERLOAD * table.sn_mva[row])
        if quantity.key == "storage.q_mvar":
            most = float(OVERLOAD * grid.storage.rating_mva[row])
        return -most, most
    if quantity.table in grid.custom:  # The range of a state of a user's kind is unknown.
        return -LARGEST_CUSTOM_STATE, LARGEST_CUSTOM_STATE
    if column.endswith("_c"):
        return PLAUSIBLE_TEMPERATURE_C
    if quantity.key in SWITCHING:
        return 0.0, 1.0
    if quantity.key in PRICES:
        return -100.0, 100.0
    return {"vm_pu": (0.5, 1.5), "soc_percent": (0.0, 100.0), "tap_pos": (-100.0, 100.0)}.get(column, (-1e4, 1e4))


def _nameplate(device: DeviceSettings, grid_context: GridContext) -> Nameplate | None:
    if device.simulated is None:
        return None
    grid, element = grid_context.grid, Quantity.parse(f"{device.simulated}.p_mw")
    row, per_mega = row_of(element, grid_context), 1e6 / device.power_scale
    volts = 1000 * float(grid.bus.vn_kv[grid.bus.rows(grid_context.table(element.table).bus[row])])
    if element.table == "sgen":
        most_mvar = max(grid.sgen.max_q_mvar[row], -grid.sgen.min_q_mvar[row])
        va, var = per_mega * float(grid.sgen.sn_mva[row]), per_mega * float(most_mvar)
        return Nameplate(va, var, va, math.nan, volts)
    if element.table == "storage":
        watts = per_mega * float(grid.storage.sn_mva[row])
        var, va = 0.0, watts
        if any(point.name == f"{device.simulated}.q_mvar" for point in device.wired):
            most_mvar = max(grid.storage.max_q_mvar[row], -grid.storage.min_q_mvar[row])
            var, va = per_mega * float(most_mvar), per_mega * float(grid.storage.rating_mva[row])
        return Nameplate(watts, var, va, per_mega * float(grid.storage.max_e_mwh[row]), volts)
    if element.table == "charger":
        return Nameplate(per_mega * float(grid.charger.sn_mva[row]), voltage_v=volts)
    return Nameplate(voltage_v=volts)
