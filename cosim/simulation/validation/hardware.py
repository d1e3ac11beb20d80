"""Checks that each point of a scenario's `hardware:` names a quantity that its grid has."""

from collections.abc import Iterator

from agents.config.suggestions import suggest
from cosim.core.elements import missing_elements
from cosim.core.errors import Key, Problem
from cosim.core.ports import DYNAMIC_PORTS, STEADY_PORTS, Ports
from cosim.core.quantities import Quantity
from cosim.grids.context import GridContext
from cosim.scenario.model import Scenario
from cosim.scenario.simulators import unusable
from hil.drivers.point_list import PointListSettings
from hil.points import SIGNALS, Point

AT_BUS = ("sgen.vm_pu", "storage.vm_pu", "load.vm_pu")
"""The voltage at the element's bus."""


def _wired_keys(ports: Ports, role: str) -> tuple[str, ...]:
    return {"send": ports.readable + AT_BUS, "command": ports.setpoints, "measure": ports.givable}[role]


def quantity_of(point: Point, ports: Ports) -> Quantity | None:
    """The point's quantity among `ports` or those of any grid model. None for a signal. Raises ValueError."""
    if point.name in SIGNALS[point.role]:
        return None
    if "." not in point.name:
        remedy = suggest(point.name, SIGNALS[point.role])
        raise ValueError(f"{point.name!r:.60} is neither a quantity, such as bus.4.vm_pu, nor a signal; {remedy}")
    own, steady, dynamic = (_wired_keys(each, point.role) for each in (ports, STEADY_PORTS, DYNAMIC_PORTS))
    return Quantity.parse(point.name, own + steady + dynamic)


def check_hardware(scenario: Scenario, grid_context: GridContext) -> Iterator[Problem]:
    """The problems with the devices' names and points, such as a quantity that has two sources."""
    sources = {("measure", output.to): each.name for each in scenario.simulators for output in each.outputs}
    sources |= {("command", to): name for (_, to), name in sources.items()}
    for number, device in enumerate(scenario.hardware):
        here: Key = ("hardware", number)
        if device.name in (other.name for other in scenario.hardware[:number]):
            yield Problem((*here, "name"), f"{device.name} is taken; give each device its own name")
        if isinstance(device, PointListSettings) and not device.is_complete:
            continue  # Its own problems are reported.
        if not device.wired:
            has_tables = isinstance(device, PointListSettings) and device.serves
            yield Problem(here, f"has no points; add some{', or `publish: all`' if has_tables else ''}")
        if device.emulate:
            try:
                device.counterpart()
            except ValueError as error:
                yield Problem((*here, "emulate"), str(error))
        reported, places = set(), {} if device.simulated else {point: at for at, point in enumerate(device.points)}
        for point in device.wired:
            key = (*here, "points", places[point], point.role) if point in places else (*here, "element")
            if (message := point_problem(point, grid_context, sources, device.name)) and (
                key,
                message,
            ) not in reported:
                reported.add((key, message))
                yield Problem(key, message)


def point_problem(
    point: Point, grid_context: GridContext, sources: dict[tuple[str, str], str], device: str
) -> str | None:
    """Why the grid cannot have this point. `sources` has who gives each value so far; `device` is added."""
    try:
        if (quantity := quantity_of(point, grid_context.ports)) is None:
            return None
    except ValueError as error:
        return str(error)
    if quantity.key not in _wired_keys(grid_context.ports, point.role):
        remedy = "choose another quantity, or another grid"
        return f"{grid_context.model_title} has no {quantity.key} to {point.role}; {remedy}"
    for problem in missing_elements(quantity.table, grid_context.table(quantity.table).index, [quantity.element]):
        return problem.message
    if point.send:
        return None
    if (point.role, str(quantity)) in sources:
        return f"{quantity} is already given by {sources[point.role, str(quantity)]}; keep one"
    sources[point.role, str(quantity)] = device
    return unusable(quantity, grid_context) if point.command else None
