"""Checks that a scenario's schedule at the substation can be scored."""

from collections.abc import Iterator

from agents.grid.signals import SCHEDULE
from cosim.core.errors import Problem
from cosim.grids.context import GridContext
from cosim.scenario.model import Scenario
from cosim.timeseries.schedule import NO_PRICE


def check_schedule(scenario: Scenario, grid_context: GridContext) -> Iterator[Problem]:
    """The problems of a schedule without a price, of two schedules, and of a grid that can have none."""
    objective, price = scenario.objective, ("objective", "deviation_eur_per_kwh")
    places: list[tuple[str | int, ...]] = [("objective", "schedule_mw")] if objective.schedule_mw else []
    places += [("profiles", number) for number, entry in enumerate(scenario.profiles) if entry.target == "schedule"]
    if objective.schedule_mw and len(places) > 1:
        yield Problem(places[1], "`objective.schedule_mw` already gives the schedule; keep one")
    if not objective.deviation_eur_per_kwh:
        yield from (Problem(place, NO_PRICE) for place in places[:1])
    elif SCHEDULE[0] not in grid_context.ports.present:
        yield Problem(price, f"{grid_context.model_title} has no schedule; remove it")
    elif not grid_context.grid.ext_grid.in_service.any():
        yield Problem(price, "the grid has no ext_grid whose power could follow a schedule; remove it")
