"""Loads the user's own device kinds that a scenario's `add:` names, and gives each device its load."""

from collections.abc import Iterator, Sequence

import pandapower as pp
from pydantic import ValidationError

from agents.devices.custom import DeviceGroup, initial_states
from agents.devices.kind import DeviceKind
from agents.grid.signals import SIGNAL_TABLE
from agents.interface.registry import format_exception, load_class
from cosim.core.errors import Problem
from cosim.models.equipment import add
from cosim.results.columns import OTHER_TABLES
from cosim.scenario.equipment import Addition
from cosim.scenario.loading import explain

_KEY_PREFIXES = (
    *("actual", "target", "hidden", "forced", "commanded", "sensor", "actuator"),
    *("agent", "worn", "tariff", "forecast", "missing"),
)
_TAKEN_NAMES = {*(x.key.partition(".")[0] for x in SIGNAL_TABLE), *OTHER_TABLES, *_KEY_PREFIXES}
_TAKEN_NAMES |= {"time", "inputs", "journal"}


def add_custom(net: pp.pandapowerNet, entry: Addition, groups: list[DeviceGroup]) -> Iterator[Problem]:
    """Add the loads of an entry of a user's kind to `net`, and its devices to `groups`, or yield why not."""
    try:
        declared = _declared(entry.kind, groups)
    except ValueError as error:
        yield Problem(("kind",), str(error))
        return
    try:
        kind = declared.model_validate({**(entry.params or {}), "p_mw": entry.p_mw})
    except ValidationError as error:
        yield from (Problem(("params", *detail["loc"]), explain(detail)) for detail in error.errors())
        return
    earlier = net.load.index
    yield from add(net, entry.as_loads(), None)
    loads = net.load.index.difference(earlier)
    net.load.loc[loads, "name"] = [f"{kind.table} at bus {bus}" for bus in net.load.bus[loads]]
    group = DeviceGroup(kind, net.load.bus[loads].to_numpy(int), loads.to_numpy(int))
    try:
        initial_states([group] if len(loads) else [])
    except Exception as error:  # It is the user's code.
        yield Problem(("kind",), format_exception(error))
        return
    groups.append(group)


def _declared(reference: str, groups: Sequence[DeviceGroup]) -> type[DeviceKind]:
    """The class of `file.py:Class` or `module:Class`. Raises ValueError if it cannot be used beside `groups`."""
    declared = load_class(reference, DeviceKind)  # type: ignore[type-abstract]
    declared.check_declaration()
    others = {group.kind.table for group in groups if type(group.kind) is not declared}
    if declared.table in _TAKEN_NAMES | others:
        raise ValueError(f"{declared.__name__} has the table {declared.table}, but that name is taken; choose another")
    return declared
