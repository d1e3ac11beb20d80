"""Checks that the scenario's `controller.areas` give each bus to one area, and suit an area-only controller."""

from collections.abc import Callable, Iterator

from agents.grid.areas import Area
from agents.grid.radial import NotRadial, area_tree, check_radial
from agents.grid.tables import Grid
from agents.interface.controller import ControllerError
from cosim.core.elements import missing_elements, spans
from cosim.core.errors import Problem
from cosim.scenario.controller import ControllerSettings
from cosim.simulation.areas import feeder_constants, is_area_only
from cosim.simulation.controller_setup import params_of


def check_areas(settings: ControllerSettings, grid: Grid) -> Iterator[Problem]:
    """The problems with `controller.areas`: buses that are unknown, in two areas or in none."""
    areas, key = settings.areas or [], ("controller", "areas")
    if areas and settings.agents not in (None, len(areas)):
        yield Problem(("controller", "agents"), f"is {settings.agents}, but there are {len(areas)} areas; remove it")
    if not any(area.buses for area in areas):
        return
    taken: set[int] = set()
    for number, area in enumerate(areas):
        for problem in missing_elements("bus", grid.bus.index, area.buses, "buses"):
            yield Problem((*key, number, *problem.key), problem.message)
        if twice := taken.intersection(area.buses or ()):
            yield Problem((*key, number, "buses"), f"an earlier area has bus {spans(list(twice))}; give each bus once")
        taken.update(area.buses or ())
    rest, open_areas = list(set(grid.bus.index.tolist()) - taken), [area for area in areas if not area.buses]
    if len(open_areas) > 1:
        yield Problem(key, f"{len(open_areas)} areas have no `buses`, but only one can take the rest; draw the others")
    elif rest and not open_areas:
        yield Problem(key, f"no area has bus {spans(rest)}; add it to one, or leave out one area's `buses`")
    elif open_areas and not rest:
        yield Problem(key, "no bus is left for the area without `buses`; remove it")


def check_area_only(
    settings: ControllerSettings, grid: Grid, dynamic: bool, areas: Callable[[], list[Area]]
) -> Iterator[Problem]:
    """The problem, if each agent is to get only its own area's model and the grid or the areas are no tree."""
    if not is_area_only(settings):
        return
    gives = f"{settings.kind.rpartition(':')[2]} gives each agent only its own area here"
    if dynamic:
        yield Problem(("controller",), f"{gives}, which needs a steady-state grid; use another controller")
        return
    try:
        check_radial(grid)
    except NotRadial as error:
        yield Problem(("controller",), f"{gives}, which needs a radial grid, but {error}, or use another controller")
        return
    try:
        first = areas()[0]
        area_tree(grid, first.owner)
        feeder_constants(settings, first, params_of(settings))
    except ControllerError as error:
        yield Problem(("controller",), f"{gives}, and {error}")
    except NotRadial as error:
        drawn = any(area.buses for area in settings.areas or ())
        yield Problem(("controller", "areas" if drawn else "agents"), f"{gives}, and {error}")
