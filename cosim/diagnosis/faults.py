"""The faults that a scenario injected, when each could first be seen, and which alarm belongs to it."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from agents.diagnosis.channels import SCHEDULED, rating
from agents.grid.arrays import Ints, Signals
from cosim.core.events import RunEvent
from cosim.disturbances.sensor import QUANTITIES
from cosim.grids.context import GridContext

VISIBLE_PU, VISIBLE_SHARE, VISIBLE_RATING = 0.01, 0.1, 0.02
"""A sensor's fault is visible once a voltage is wrong by VISIBLE_PU, or another reading by both VISIBLE_SHARE of
its true value and VISIBLE_RATING of its element's rating."""
_CARRIES = {"line": "loading_percent", "trafo": "loading_percent", "storage": "p_mw"}


@dataclass
class Fault:
    """An injected fault and its detection. Times are steps; a reading counts in the step in which it arrives."""

    kind: str
    target: str
    index: int
    quantity: str | None
    start: int
    end: int
    counted: bool
    """False for one that began before the diagnoser was calibrated."""
    visible: int | None = None
    """The first step in which the readings show it."""
    placed: int | None = None
    """The step of the first alarm at its element, whatever cause that names."""
    found: int | None = None
    """The step of the first alarm that also names its cause."""
    cleared: int | None = None
    alarms: int = 0
    cause: str | None = None
    """The cause that the alarm of `found` names, or else that of `placed`."""
    before: tuple[bool, int] = field(default=(False, 0), repr=False)
    """Whether its element carried power, and how many buses had no supply, when it began."""


def injected_faults(event: RunEvent, grid_context: GridContext, calibrated: bool, previous: Signals) -> Iterator[Fault]:
    """The faults that a disturbance's event injects, one for each element. `previous` is the last step's outcome.

    A change that is reported to the controller is not a fault. Nor is noise or a dropout before the calibration.
    """
    clock, target = grid_context.clock, str(event.target)
    if event.source != "disturbance" or event.kind not in ("sensor", "outage", "switch", "actuator", "degrade"):
        return
    detail = json.loads(event.detail)
    if detail.get("reported") or (detail.get("fault") in ("noise", "dropout") and not calibrated):
        return
    end_ms = clock.end_ms if detail["duration_s"] is None else event.time_ms + round(1000 * detail["duration_s"])
    start, end = (
        min(-((clock.start_ms - time_ms) // clock.step_ms), clock.steps) for time_ms in (event.time_ms, end_ms)
    )
    kind = f"{event.kind} {detail['fault']}" if "fault" in detail else event.kind
    quantity = detail.get("quantity", QUANTITIES[target][0]) if event.kind == "sensor" else None
    table, dead = grid_context.grid[target], int(np.isnan(previous["bus.vm_pu"]).sum())
    for index in table.index.tolist() if event.index is None else [event.index]:
        carried = _carries(grid_context, target, table.rows(np.array(index)), previous)
        yield Fault(kind, target, index, quantity, start, end, calibrated, before=(carried, dead))


def _carries(grid_context: GridContext, target: str, row: Ints, outcome: Signals) -> bool:
    key = f"{target}.{_CARRIES.get(target)}"
    return target not in _CARRIES or bool(
        abs(outcome[key][row]) >= VISIBLE_RATING * rating(grid_context.grid, key)[row]
    )


def is_visible(
    fault: Fault,
    step: int,
    grid_context: GridContext,
    seen: Signals,
    present: Signals,
    before: Signals,
    previous: Signals,
) -> bool:
    """Whether this step's readings `seen` show the fault.

    `present` has this step's true conditions. `before` and `previous` are the last step's conditions and outcome.
    """
    row = grid_context.grid[fault.target].rows(np.array(fault.index))
    if fault.quantity is not None:
        key = f"{fault.target}.{fault.quantity}"
        reading, true = seen[key][row], (present if key in SCHEDULED else previous)[key][row]
        least = max(VISIBLE_SHARE * abs(true), VISIBLE_RATING * rating(grid_context.grid, key)[row])
        off = abs(reading - true) >= (VISIBLE_PU if key.endswith("vm_pu") else least)
        return fault.start <= step < fault.end and bool(off or np.isnan(reading) != np.isnan(true))
    if not fault.start < step <= fault.end:
        return False
    if fault.kind == "degrade":
        return _carries(grid_context, fault.target, row, previous)
    if fault.kind != "outage":
        return True
    if fault.target == "sgen":
        energised = not np.isnan(previous["bus.vm_pu"][grid_context.grid.bus.rows(grid_context.grid.sgen.bus[row])])
        return energised and before["sgen.p_available_mw"][row] >= VISIBLE_RATING * grid_context.grid.sgen.sn_mva[row]
    return fault.before[0] or np.isnan(previous["bus.vm_pu"]).sum() > fault.before[1]


def locates(alarm: RunEvent, fault: Fault, grid_context: GridContext) -> bool:
    """Whether the alarm is at the fault's element. An open switch and an outage of its branch count as one place."""
    places = {(alarm.target, alarm.index)}
    places |= {(key.split(".")[0], int(key.split(".")[1])) for key in json.loads(alarm.detail).get("found", ())}
    if fault.target == "switch":
        grid = grid_context.grid
        branch = grid.circuit.switch_branch[grid.switch.rows(np.array(fault.index))]
        branches = [(table, int(index)) for table in ("line", "trafo") for index in grid[table].index]
        if 0 <= branch < len(branches) and branches[branch] in places:
            return True
    return (fault.target, fault.index) in places


def names_cause(detail: Mapping[str, Any], fault: Fault) -> bool:
    """Whether the `detail` of an alarm at the fault's element has the fault's cause, and a sensor's quantity."""
    kind, cause = fault.kind.split()[0], detail["cause"]
    if kind == "sensor":
        return cause == kind and detail["quantity"] == fault.quantity
    if kind == "degrade":
        return cause == ("impedance" if fault.target == "line" else "capacity")
    if kind == "switch":
        return cause in ("switching", "outage")
    if kind == "outage" and cause == "switching":  # An outage, after which its buses got another supply.
        return detail["found"].get(f"{fault.target}.{fault.index}.in_service") == 0
    return cause == kind
