"""Writes a device's point list for the other side of its link."""

from collections.abc import Sequence
from pathlib import Path

from agents.config.suggestions import suggest
from cosim.core.errors import InputError
from cosim.scenario.model import Scenario
from cosim.simulation.point_lists.files import point_list_text
from hil.points import Point


def points_of(scenario: Scenario, name: str | None) -> Sequence[Point]:
    """The points of a resolved scenario's device, whose name may be left out if it is the only one."""
    devices = {device.name: device for device in scenario.hardware}
    if not devices:
        raise InputError("the scenario has no `hardware`; add a device")
    if name is None and len(devices) > 1:
        raise InputError(f"the scenario has several devices; give --device with one of {', '.join(devices)}")
    if name is not None and name not in devices:
        raise InputError(f"--device: the scenario has no device {name!r:.60}; {suggest(name, devices)}")
    return devices[name or next(iter(devices))].wired


def export_points(points: Sequence[Point], path: Path) -> None:
    """Writes a new CSV file. It has a byte order mark, without which Excel misreads the elements' names."""
    if path.suffix.lower() in (".xlsx", ".xls"):
        raise InputError(f"--out: the point list is written as CSV, which Excel opens; use {path.with_suffix('.csv')}")
    try:
        with path.open("x", encoding="utf-8-sig") as file:
            file.write(point_list_text(points))
    except FileExistsError as error:
        raise InputError(f"--out: {path} exists, and is not overwritten; choose another name") from error
    except OSError as error:
        raise InputError(f"--out: {path} cannot be written: {error.strerror}") from error
