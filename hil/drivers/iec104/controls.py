"""An outstation's rules for commands: their types, select before operate, and tap steps. It does no I/O."""

import math
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from hil.drivers.commands import HeldCommands
from hil.drivers.iec104.asdu import COMMANDED, TYPE_NAMES, Asdu, Cause, unpack_command
from hil.drivers.iec104.settings import Iec104Point, Iec104Settings
from hil.points import Point

SELECTION_S = 30.0
"""How long a selection waits for its execution."""
WRITES_TO_MOVE = 2
"""A command does not affect the step in progress, so its effect first shows in the second write after it."""


class Refused(Exception):
    """A request that gets a negative answer, with this cause of transmission."""

    def __init__(self, why: str, cause: Cause = Cause.ACTIVATION_CONFIRMATION) -> None:
        super().__init__(why)
        self.cause = cause


class _Selection(NamedTuple):
    master: Hashable
    command: tuple[str, float]
    until_s: float


class _TapStep(NamedTuple):
    position: float
    direction: float
    writes: int


class Controls:
    """Decides on each command, and hands those that are executed to `held`."""

    def __init__(self, settings: Iec104Settings, held: HeldCommands) -> None:
        self._settings, self._held = settings, held
        self._points = {point.address: point for point in settings.points if not point.send}
        self._positions = {point.name: point for point in settings.points if point.send}
        self._selections: dict[Iec104Point, _Selection] = {}
        self._steps: dict[Iec104Point, _TapStep] = {}
        self._served: Mapping[Point, float] = {}
        self._writes = 0
        self.last: dict[Point, Asdu] = {}
        """The last command that was executed, by point."""

    def note_write(self, values: Mapping[Point, float]) -> None:
        """Records the values that the outstation serves from now on."""
        self._served, self._writes = values, self._writes + 1

    def answer(self, request: Asdu, master: Hashable, now_s: float) -> list[Cause]:
        """Selects, executes or cancels a command, and returns the causes of its answers. Raises Refused."""
        ((address, data),), kind = request.objects, COMMANDED[request.type]
        if (point := self._points.get(address)) is None:
            raise Refused(f"a command for address {address}, which is no command point", Cause.UNKNOWN_OBJECT_ADDRESS)
        if kind not in _kinds_for(point):
            code = TYPE_NAMES[request.type][0]
            raise Refused(f"{code} for {point.title}, which has the type {point.kind}", Cause.UNKNOWN_TYPE)
        selection = self._selections.get(point)
        selection = selection if selection and now_s < selection.until_s else None
        if request.cause == Cause.DEACTIVATION:
            if selection is None or selection.master != master:
                raise Refused(f"to cancel {point.title}, which is not selected", Cause.DEACTIVATION_CONFIRMATION)
            del self._selections[point]
            return [Cause.DEACTIVATION_CONFIRMATION]
        if selection and selection.master != master:
            raise Refused(f"a command for {point.title}, which another master has selected")
        self._selections.pop(point, None)
        given, only_selects = unpack_command(kind, data)
        raw = self._after_step(point, given) if kind == "step" else given
        if why := self._held.refusal(point, raw):
            raise Refused(f"a command: {why}")
        if only_selects:
            if not request.test:
                self._selections[point] = _Selection(master, (kind, given), now_s + SELECTION_S)
            return [Cause.ACTIVATION_CONFIRMATION]
        if (selection.command != (kind, given)) if selection else self._settings.selects(point):
            raise Refused(f"a command for {point.title}, which was not selected with that value")
        if not request.test:
            if kind == "step":
                self._steps[point] = _TapStep(self._position(point), given, self._writes)
            self.last[point] = request
            self._held.take(point, raw, master)
        return [Cause.ACTIVATION_CONFIRMATION, Cause.ACTIVATION_TERMINATION]

    def master_lost(self, master: Hashable) -> None:
        self._selections = {point: each for point, each in self._selections.items() if each.master != master}
        self._held.source_lost(master)

    def _position(self, point: Iec104Point) -> float:
        sent = self._positions.get(point.name)
        return math.nan if sent is None else sent.value_of(self._served.get(sent, math.nan))

    def _after_step(self, point: Iec104Point, direction: float) -> float:
        if math.isnan(position := self._position(point)):
            raise Refused(f"a step of {point.title}, whose position is not known")
        last = self._steps.get(point)
        if last and last.position == position:
            if last.direction == direction or self._writes < last.writes + WRITES_TO_MOVE:
                raise Refused(f"a step of {point.title}, which is still moving or is at its end position")
        else:
            self._steps.pop(point, None)
        return point.raw_of(position + direction)


def _kinds_for(point: Iec104Point) -> tuple[str, ...]:
    """The command formats that a point accepts: its own, and those in which the number means the same."""
    if point.kind in ("single", "double"):
        return "single", "double"
    return ("step", "scaled", "float") if point.kind == "step" else (point.kind,)
