"""Gives each device of a scenario all its points, once the grid is known."""

from functools import cache, partial
from pathlib import Path

from pydantic import ValidationError

from cosim.core.errors import InputError, Problem, within
from cosim.grids.context import GridContext
from cosim.grids.names import element_names
from cosim.scenario.loading import explain
from cosim.scenario.model import Scenario
from cosim.simulation.point_lists.phasors import timing_of, with_phasors
from cosim.simulation.point_lists.tables import quantities_of
from hil.drivers.c37118.settings import C37118Settings
from hil.drivers.point_list import ListedPoint, PointListSettings


def with_all_points(scenario: Scenario, grid_context: GridContext, problems: list[Problem]) -> Scenario:
    """The scenario with each device's `point_list`, `publish` and `accept` turned into `points`, in that order."""
    devices = list(scenario.hardware)
    for number, device in enumerate(devices):
        if isinstance(device, PointListSettings):
            others = {p.name for other in devices if other is not device for p in other.wired if p.command}
            others |= {output.to for simulator in scenario.simulators for output in simulator.outputs}
            try:
                devices[number] = device = _completed(device, grid_context, others)
                if isinstance(device, C37118Settings):
                    devices[number] = device.timed(timing_of(scenario, grid_context))
            except InputError as error:
                problems += within(("hardware", number), error.problems)
    return scenario.model_copy(update={"hardware": devices})


def _completed(device: PointListSettings, grid_context: GridContext, commanded: set[str]) -> PointListSettings:
    """The device with all its points. `commanded` has the set-points that have another source. Raises InputError."""
    points, problems, kind = list(device.points), [], device.point_class()
    if device.point_list:
        from cosim.simulation.point_lists.files import read_point_list  # Its readers are slow to import.

        try:
            points += read_point_list(Path(device.point_list), kind, grid_context)
        except InputError as error:
            raise InputError([Problem(("point_list",), problem.message) for problem in error.problems]) from error
    for key, role, elsewhere in (("publish", "send", set[str]()), ("accept", "command", commanded)):
        taken = {point.name for point in points if point.role == role}
        for place, entry in enumerate(getattr(device, key)):
            try:
                if not (free := [name for name in quantities_of(entry, role, grid_context) if name not in elsewhere]):
                    raise ValueError(f"another device or a simulator already gives all of {entry!r}; keep one source")
                points += [kind.model_validate({role: name}) for name in free if name not in taken]
                taken.update(free)
            except ValidationError as error:
                problems.append(Problem((key, place), explain(error.errors()[0])))
            except ValueError as error:
                problems.append(Problem((key, place), str(error)))
    if problems:
        raise InputError(problems)
    if isinstance(device, C37118Settings):
        points = with_phasors(device, points, grid_context)
    try:
        return device.with_points(_with_element_names(points, grid_context))
    except ValidationError as error:
        raise InputError([Problem((), explain(each)) for each in error.errors()]) from error


def _with_element_names(points: list[ListedPoint], grid_context: GridContext) -> list[ListedPoint]:
    names_in = cache(partial(element_names, grid_context.net))

    def named(point: ListedPoint) -> ListedPoint:
        table, index, *_ = (*point.name.split("."), "")
        name = point.element_name or (names_in(table).get(int(index)) if index.isdecimal() else None)
        return point.model_copy(update={"element_name": name and name[:500]})

    return list(map(named, points))
