"""A scenario's `hardware:` laid on its grid: what each point means there, and what does not fit."""

import math
from collections.abc import Iterator

from agents.config.suggestions import suggest
from agents.interface.controller import SETPOINTS
from agents.interface.controller import SIGNALS as MACHINE_SIGNALS
from cosim.core.errors import Key, Problem
from cosim.core.quantities import ACTUAL, OF_MACHINES, PRICES, PROFILED, READABLE, Quantity
from cosim.coupling.settings import unusable
from cosim.scenario.model import Scenario
from cosim.simulation.context import GridContext, missing_elements
from hil.driver import Nameplate
from hil.points import SIGNALS, DeviceSettings, Point
from hil.runtime.device_state import DeviceWiring

AT_BUS = ("sgen.vm_pu", "storage.vm_pu", "load.vm_pu")
"""The voltage at the element's bus."""
ALLOWED = {
    "send": READABLE + OF_MACHINES + AT_BUS,
    "command": SETPOINTS + MACHINE_SIGNALS,
    "measure": ACTUAL + PROFILED,
}
OVERLOAD = 1.5
"""A measured power past this many times the rating is taken for garbage."""


def quantity_of(point: Point) -> Quantity | None:
    """None for a signal. Raises ValueError."""
    if point.name in SIGNALS[point.role]:
        return None
    if "." not in point.name:
        remedy = suggest(point.name, SIGNALS[point.role])
        raise ValueError(f"{point.name!r:.60} is neither a quantity, such as bus.4.vm_pu, nor a signal; {remedy}")
    return Quantity.parse(point.name, ALLOWED[point.role])


def check_hardware(scenario: Scenario, site: GridContext) -> Iterator[Problem]:
    givers = {("measure", output.to): each.name for each in scenario.simulators for output in each.outputs}
    givers |= {("command", to): name for (_, to), name in givers.items()}
    for number, device in enumerate(scenario.hardware):
        here: Key = ("hardware", number)
        if device.name in (other.name for other in scenario.hardware[:number]):
            yield Problem((*here, "name"), f"{device.name} is taken; give each device its own name")
        if not device.wired:
            yield Problem(here, "has no points; add some")
        if device.emulate:
            try:
                device.counterpart()
            except ValueError as error:
                yield Problem((*here, "emulate"), str(error))
        said = set()
        for point in device.wired:
            listed = not device.simulated and point in device.points
            key = (*here, "points", device.points.index(point), point.role) if listed else (*here, "element")
            if (message := _misfit(point, site, givers, device.name)) and (key, message) not in said:
                said.add((key, message))
                yield Problem(key, message)


def _misfit(point: Point, site: GridContext, givers: dict[tuple[str, str], str], device: str) -> str | None:
    try:
        if (quantity := quantity_of(point)) is None:
            return None
    except ValueError as error:
        return str(error)
    ports = site.model.ports
    if (
        quantity.key
        not in {"send": ports.readable + AT_BUS, "command": ports.setpoints, "measure": ports.givable}[point.role]
    ):
        return f"{site.model.title} has no {quantity.key} to {point.role}; choose another quantity, or another grid"
    for problem in missing_elements(quantity.table, site.table(quantity.table).index, [quantity.element]):
        return problem.message
    if point.send:
        return None
    if (point.role, str(quantity)) in givers:
        return f"{quantity} is already given by {givers[point.role, str(quantity)]}; keep one"
    givers[point.role, str(quantity)] = device
    return unusable(quantity, site) if point.command else None


def row_of(quantity: Quantity, site: GridContext) -> int:
    return site.table(quantity.table).index.tolist().index(quantity.element)


def wiring_of(device: DeviceSettings, site: GridContext) -> DeviceWiring:
    ranges = {}
    for point in device.wired:
        if quantity := quantity_of(point):
            low, high = _plausible(quantity, site)
            scale = device.power_scale if point.is_power else 1.0
            ranges[point.name] = low / scale, high / scale
    return DeviceWiring(device, _nameplate(device, site), ranges)


def _plausible(quantity: Quantity, site: GridContext) -> tuple[float, float]:
    grid, row, column = site.grid, row_of(quantity, site), quantity.column
    if column.endswith(("_mw", "_mvar")):
        rating = {"sgen": grid.sgen.sn_mva, "storage": grid.storage.sn_mva}.get(quantity.table)
        most = float(OVERLOAD * rating[row] if rating is not None else 10 * grid.supply_mva)
        return -most, most
    if quantity.key in PRICES:
        return -100.0, 100.0
    return {"vm_pu": (0.5, 1.5), "soc_percent": (0.0, 100.0), "tap_pos": (-100.0, 100.0)}.get(column, (-1e4, 1e4))


def _nameplate(device: DeviceSettings, site: GridContext) -> Nameplate | None:
    if device.simulated is None:
        return None
    grid, element = site.grid, Quantity.parse(f"{device.simulated}.p_mw")
    row, per_mega = row_of(element, site), 1e6 / device.power_scale
    volts = 1000 * float(grid.bus.vn_kv[grid.bus.rows(site.table(element.table).bus[row])])
    if element.table == "sgen":
        most_mvar = max(grid.sgen.max_q_mvar[row], -grid.sgen.min_q_mvar[row])
        va, var = per_mega * float(grid.sgen.sn_mva[row]), per_mega * float(most_mvar)
        return Nameplate(va, var, va, math.nan, volts)
    if element.table == "storage":
        watts = per_mega * float(grid.storage.sn_mva[row])
        return Nameplate(watts, 0.0, watts, per_mega * float(grid.storage.max_e_mwh[row]), volts)
    return Nameplate(voltage_v=volts)
