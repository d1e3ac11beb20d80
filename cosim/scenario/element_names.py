"""Turns the names of elements in a scenario into their indices, once its grid is known."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any, TypeVar

from agents.config.base import Settings
from cosim.core.errors import InputError, Key, Problem
from cosim.disturbances.base import Disturbance
from cosim.grids.names import NameIndex
from cosim.scenario.model import Scenario
from hil.points import DeviceSettings, Point

Entry = TypeVar("Entry", bound=Settings)
AnyPoint = TypeVar("AnyPoint", bound=Point)
MISSPELT = 0.85
"""A disturbance's `name` that is at least this similar to an element's, from 0 to 1, is taken for a misspelling."""


class _Resolver:
    """Replaces names by indices, and collects the problems."""

    def __init__(self, net: Mapping[str, object]) -> None:
        self._of = cache(partial(NameIndex, net))
        self._indexed = point_indexer(net)
        self.problems: list[Problem] = []

    def entries(self, entries: Sequence[Entry], *key: str) -> list[Entry]:
        """Entries with `target`, `index` and `name`, such as those of `devices`."""
        return [self._entry(entry, (*key, number, "name")) for number, entry in enumerate(entries)]

    def _entry(self, entry: Any, key: Key) -> Any:
        if entry.name is None or (isinstance(entry, Disturbance) and self._is_label(entry)):
            return entry
        try:
            if entry.index is not None:
                raise ValueError("the elements are given by both `index` and `name`; keep one")
            index = self._of(entry.target).indices([entry.name] if isinstance(entry.name, str) else entry.name)
        except ValueError as error:
            self.problems.append(Problem(key, str(error)))
            return entry
        return entry.model_copy(update={"index": index, "name": None})

    def _is_label(self, entry: Disturbance) -> bool:
        """Whether a disturbance's `name` is its own, and not that of an element."""
        if not isinstance(entry.name, str):
            return False
        names = self._of(entry.target)
        return entry.index is not None or not (entry.name in names or names.similar(entry.name, MISSPELT))

    def device(self, device: DeviceSettings, number: int) -> DeviceSettings:
        """The points of a device that stands for one element keep that element's index."""
        if device.simulated or not any(_element_name(point) for point in device.points):
            return device
        points = [self._point(point, ("hardware", number, "points", at)) for at, point in enumerate(device.points)]
        return device.model_copy(update={"points": points})

    def _point(self, point: Point, key: Key) -> Point:
        try:
            return self._indexed(point)
        except ValueError as error:
            self.problems.append(Problem((*key, point.role), str(error)))
            return point


def point_indexer(net: Mapping[str, object]) -> Callable[[AnyPoint], AnyPoint]:
    """A function that gives a point its element's index in place of its name. That raises ValueError."""
    names_in = cache(partial(NameIndex, net))

    def indexed(point: AnyPoint) -> AnyPoint:
        if not (name := _element_name(point)):
            return point
        table, *_, column = point.name.split(".")
        return point.model_copy(update={point.role: f"{table}.{names_in(table).index_of(name)}.{column}"})

    return indexed


def _element_name(point: Point) -> str:
    """The NAME of `TABLE.NAME.COLUMN`, which may contain dots. Empty if the point has an index or no element."""
    middle = point.name.partition(".")[2].rpartition(".")[0]
    return "" if middle.isdecimal() else middle


def with_device_indices(scenario: Scenario, net: Mapping[str, object]) -> Scenario:
    """The scenario with an `index` in place of each `name` under `devices`. Raises InputError."""
    resolver = _Resolver(net)
    devices = resolver.entries(scenario.devices, "devices")
    if resolver.problems:
        raise InputError(resolver.problems)
    return scenario.model_copy(update={"devices": devices})


def with_indices(scenario: Scenario, net: Mapping[str, object]) -> Scenario:
    """The same for `devices`, profiles, disturbances and the points of hardware."""
    resolver, forecast = _Resolver(net), scenario.forecast
    changes: dict[str, Any] = {
        key: resolver.entries(getattr(scenario, key), key) for key in ("devices", "profiles", "disturbances")
    }
    profiles = resolver.entries(forecast.profiles, "forecast", "profiles")
    changes["forecast"] = forecast.model_copy(update={"profiles": profiles})
    changes["hardware"] = [resolver.device(device, number) for number, device in enumerate(scenario.hardware)]
    if resolver.problems:
        raise InputError(resolver.problems)
    return scenario.model_copy(update=changes)


def label_notes(scenario: Scenario) -> Iterator[str]:
    """For a resolved scenario: a note on each disturbance whose `name` may have been meant to pick one element."""
    for each in scenario.disturbances:
        if each.name and each.index is None and each.each_element and each.rate is None and each.target != "agent":
            yield (
                f'No {each.target} is named "{each.name}", so that is the name of the disturbance, '
                f"which hits every {each.target}."
            )
