"""Applies the scenario's `metering`: which elements have a meter, and the delay of their readings."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from agents.config.base import show_seconds
from agents.config.suggestions import suggest
from agents.grid.arrays import Bools, Floats, Signals
from agents.grid.metering import Metering
from agents.grid.signals import GRID_WIDE, columns_by_table
from agents.grid.tables import Grid
from cosim.core.elements import missing_elements
from cosim.core.errors import Problem
from cosim.core.ports import Ports
from cosim.grids.context import GridContext
from cosim.grids.names import NameIndex
from cosim.scenario.metering import ALL, DEVICES, MeteringSettings

MAX_DELAY_STEPS = 1000
TAP = "trafo.tap_pos"
_STATUS = ("in_service", "closed", "tap_pos", "closed_a", "closed_b", "closed_c", "step", "locked")
_DEVICES = ("sgen", "storage", "charger", "heat_pump", "gen", "ext_grid")


def metering_of(settings: MeteringSettings, grid_context: GridContext, problems: list[Problem]) -> Metering:
    """What the controllers are told of the scenario's `metering`. Adds its problems to `problems`."""
    grid, step_ms = grid_context.grid, grid_context.clock.step_ms
    steps, rest = divmod(round(settings.delay * 1000), step_ms)
    if rest or steps > MAX_DELAY_STEPS:
        message = f"must be a whole number of steps of {show_seconds(step_ms / 1000)}, and at most {MAX_DELAY_STEPS:,}"
        problems.append(Problem(("metering", "delay"), message))
    if settings.model_error and not len(grid.line):
        problems.append(Problem(("metering", "model_error"), "the grid has no lines for it to act on; remove it"))
    unmeasured = {}
    if settings.measured != ALL:
        has = {key: np.full(len(grid[key.split(".")[0]]), key.endswith(_STATUS)) for key in _keys(grid_context.ports)}
        for number, entry in enumerate([DEVICES] if settings.measured == DEVICES else settings.measured):
            try:
                for key, mask in _meters(entry.strip(), grid_context):
                    has[key] |= mask
            except ValueError as error:
                problems.append(Problem(("metering", "measured", number), str(error)))
        unmeasured = {key: grid[key.split(".")[0]].index[~mask] for key, mask in has.items() if not mask.all()}
    return Metering(unmeasured, settings.delay, not settings.model_error)


def _keys(ports: Ports) -> list[str]:
    return [key for key in ports.present + ports.carried + ports.previous if key not in GRID_WIDE]


def _meters(entry: str, grid_context: GridContext) -> Iterator[tuple[str, Bools]]:
    """The signals that an entry of `measured` names, each with the mask of its elements. Raises ValueError."""
    grid, columns = grid_context.grid, columns_by_table(_keys(grid_context.ports))
    table, _, rest = entry.partition(".")
    if (table := table.lower()) in (ALL, DEVICES) and not rest:
        masks = _of_devices(grid)
        for name in columns:
            mask = masks.get(name, np.zeros(len(grid[name]), bool)) | (table == ALL)
            yield from ((f"{name}.{column}", mask) for column in columns[name])
        return
    if table not in columns:
        raise ValueError(f"there is no meter of {table!r:.40}; {suggest(table, [DEVICES, *columns])}")
    element, _, column = rest.rpartition(".")
    names = NameIndex(grid_context.net, table)
    if column.lower() not in columns[table] and (not rest or rest.isdecimal() or rest in names):
        element, column = rest, "*"
    if (column := column.lower()) not in ("*", *columns[table]):
        raise ValueError(f"{table} has no measurement {column!r:.40}; {suggest(column, columns[table])}")
    index = None
    if element not in ("", "*"):
        index = [int(element) if element.isdecimal() else names.index_of(element)]
    for problem in missing_elements(table, grid[table].index, index):
        raise ValueError(problem.message.replace("choose another target", "remove this entry"))
    mask = np.isin(grid[table].index, grid[table].index if index is None else index)
    yield from ((f"{table}.{each}", mask) for each in columns[table] if column in ("*", each))


def _of_devices(grid: Grid) -> dict[str, Bools]:
    """For each table, the elements that `devices` measures."""
    tables = (*_DEVICES, *grid.custom, "trafo")
    terminals = np.concatenate([grid.trafo.to_bus, *(grid[name].bus for name in tables)])
    return {name: np.ones(len(grid[name]), bool) for name in tables} | {"bus": np.isin(grid.bus.index, terminals)}


def reading_ages_s(metering: Metering, ports: Ports, step_s: float) -> dict[str, float]:
    """The age in seconds of each reading that is not of the present, before any delay in the network."""
    late = dict.fromkeys(_keys(ports), metering.delay_s) if metering.delay_s else {}
    return late | dict.fromkeys(ports.previous, max(step_s, metering.delay_s))


class Meters:
    """Turns the sensors' readings into those that the metering passes on. Call `read` once in every step."""

    def __init__(self, metering: Metering, grid_context: GridContext) -> None:
        grid, ports = grid_context.grid, grid_context.ports
        self._measured = {key: metering.measures(key, grid[key.split(".")[0]].index) for key in metering.unmeasured}
        steps = round(metering.delay_s * 1000) // grid_context.clock.step_ms
        # A result is already one step old, and so is the position that a tap had in that step.
        self._late = {key: max(steps - (key in ports.previous or key == TAP), 0) for key in _keys(ports)}
        self._recent: deque[Signals] = deque(maxlen=steps + 1)

    def read(self, readings: Signals) -> dict[str, Floats]:
        """The readings that have arrived, with NaN where there is no meter and before the first arrives."""
        self._recent.appendleft(readings)
        passed = dict(readings)
        for key in self._late.keys() & readings.keys():
            steps = self._late[key]
            passed[key] = self._recent[steps][key] if steps < len(self._recent) else np.nan * readings[key]
            if key in self._measured:
                passed[key] = np.where(self._measured[key], passed[key], np.nan)
        return passed
