"""The live view's content, fitted to the terminal: what is in trouble comes first, and what is hidden is counted."""

import math
import time
from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from rich.console import Console
from rich.text import Text

from cosim.hardware.deadlines import Misses
from hil.points import ESTOP, Point
from hil.runtime.device import Device

RECENT_PERIODS = 20
"""An agent is shown as in trouble for this many control periods after a missed deadline."""
MAX_STATE_LINES = 3
POINT_WIDTH = 30


class Row(NamedTuple):
    """One line of the live view, and whether it shows a fault."""

    text: Text
    trouble: bool


class Section(NamedTuple):
    """A device with its points, or an agent."""

    kind: str
    head: Row
    points: Sequence[Row] = ()


class _ScreenItem(NamedTuple):
    fine: bool
    line: int
    """Within its section, whose head is 0."""
    section: int
    kind: str
    lines: list[Text]


def _columns(point: str, wanted: str, actual: str, status: str, style: str) -> Text:
    name = Text(point)
    name.truncate(POINT_WIDTH, overflow="ellipsis", pad=True)
    return Text.assemble(name, f"{wanted:>13}{actual:>14}  ", (status, style))


HEADER = _columns("", "to send", "at the device", "state", "")


def _number(value: float) -> str:
    return "–" if math.isnan(value) else f"{value:.6g}"


def device_section(device: Device) -> Section:
    """A device's state and a row for each of its points, with the faulty ones first."""
    delivered = device.delivered
    points = [
        _sent_row(device, point, delivered) if point.send else _received_row(device, point)
        for point in device.state.settings.wired
    ]
    status, style = _device_state(device, any(row.trouble for row in points))
    head = Text.assemble((device.name, "bold"), "  ", (" ".join(status.split()), style))
    return Section(
        "device", Row(head, style in ("bold red", "yellow")), sorted(points, key=lambda row: not row.trouble)
    )


def _device_state(device: Device, points_in_trouble: bool) -> tuple[str, str]:
    state = device.state
    if state.tripped:
        also = f"; {device.last_error}" if device.last_error not in state.tripped else ""
        return f"TRIPPED: {state.tripped}{also}", "bold red"
    if device.last_error:
        return device.last_error, "yellow"
    if state.waiting:
        return f"waiting until {state.waiting} reports that it is not pressed", "yellow"
    if points_in_trouble:
        return "some points are not up to date", "yellow"
    if state.output_channels and (why := _why_unconfirmed(device)):
        return why, "cyan"
    round_trip_ms = device.round_trip_ms.summary()["p50"]
    return "ok" if round_trip_ms is None else f"ok, round trip {round_trip_ms:g} ms", "green"


def _why_unconfirmed(device: Device) -> str:
    """Why a sent value is not known to have reached the device. Empty if the device confirms it."""
    if not device.driver.confirms:
        return "the protocol cannot confirm what is sent"
    return "only the broker confirms what is sent" if device.state.settings.protocol == "mqtt" else ""


def _sent_row(device: Device, point: Point, delivered: Mapping[Point, float]) -> Row:
    state, actual, trouble = device.state, delivered.get(point, math.nan), False
    wanted, safe = state.output_channels[point].value, state.output_channels[point].limits.safe
    on_safe_value = bool(state.tripped) and math.isfinite(safe)
    if state.settings.serves:
        unfetched = on_safe_value and not math.isclose(actual, safe, abs_tol=1e-12)
        status = "not fetched" if unfetched or point not in delivered else "last fetched"
        trouble = unfetched or not delivered
    elif not device.writes:
        status = "would be written"
    elif device.last_error or (state.tripped and not device.rested):
        status, trouble, actual = "NOT DELIVERED", True, math.nan
    elif point not in delivered:
        status = "not written yet"
    elif _why_unconfirmed(device):
        status, actual = "at the broker" if device.driver.confirms else "sent, unconfirmed", math.nan
    else:
        status = "written"
    wanted = safe if on_safe_value else wanted
    text = _columns(f"  send {point.title}", _number(wanted), _number(actual), status, "yellow" if trouble else "dim")
    return Row(text, trouble)


def _received_row(device: Device, point: Point) -> Row:
    channel, now_s = device.state.input_channels[point], time.monotonic()
    (value, at_s), trouble = channel.reading, device.state.is_stale(channel, now_s)
    status = f"{'stale' if trouble else 'fresh'}, {now_s - at_s:.2f} s" if at_s > -math.inf else "never received"
    if point.name == ESTOP and abs(value) > 0:
        status, trouble = "PRESSED", True
    return Row(
        _columns(f"  {point.role} {point.title}", "", _number(value), status, "yellow" if trouble else "dim"), trouble
    )


def agent_section(number: int, misses: Misses, period: int) -> Section:
    """An agent's missed deadlines. `period` is the present control period, from 1; the first has no deadline."""
    trouble = misses.periods > 0 and period - misses.last_period < RECENT_PERIODS
    count = f"{misses.periods:,} of {period:,} control periods"
    if trouble:
        status, style = f"LATE: missed its deadline in {count}", "yellow"
    elif misses.periods:
        status, style = f"on time again, after missing {count}", "cyan"
    else:
        status, style = ("ok", "green") if period > 2 else ("starting", "cyan")
    return Section("agent", Row(Text.assemble((f"agent {number}", "bold"), "  ", (status, style)), trouble))


def fitted(sections: Sequence[Section], console: Console, room: int) -> list[Text]:
    """The sections in at most `room` lines, but at least one. If not all fit, the last line says what is hidden."""
    sections = sorted(sections, key=lambda section: not section.head.trouble)
    entries = []
    for place, (kind, head, points) in enumerate(sections):
        lines = list(head.text.wrap(console, console.width))[:MAX_STATE_LINES]
        entries.append(_ScreenItem(not head.trouble, 0, place, kind, lines))
        entries += [
            _ScreenItem(not row.trouble, line, place, "point", [row.text]) for line, row in enumerate(points, 1)
        ]
    entries.sort(key=lambda entry: (entry.fine, entry.line, entry.section))
    ends = list(accumulate(len(entry.lines) for entry in entries))
    count = len(entries) if not ends or ends[-1] <= room else bisect_right(ends, room - 1)
    shown, hidden = sorted(entries[:count], key=lambda entry: (entry.section, entry.line)), entries[count:]
    lines = [line for entry in shown for line in entry.lines]
    if hidden:
        kinds, troubled = Counter(entry.kind for entry in hidden), sum(not entry.fine for entry in hidden)
        counts = ", ".join(f"{number:,} {kind}{'s' if number > 1 else ''}" for kind, number in kinds.items())
        lines.append(Text(f"Hidden: {counts}; {troubled or 'none'} in trouble.", "yellow" if troubled else "dim"))
    return lines
