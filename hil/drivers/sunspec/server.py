"""A simulated element, served as a SunSpec device that a real controller reads and commands."""

import math
import time
from collections.abc import Callable, Mapping

from hil.driver import Readings
from hil.drivers.modbus.frames import ILLEGAL_ADDRESS, ILLEGAL_VALUE, Refused, to_bytes
from hil.drivers.modbus.listener import ModbusListener, ServingDriver
from hil.drivers.modbus.settings import describe_address
from hil.drivers.sunspec.controls import CONTROLS, ControlFields, StorageRateLimits
from hil.drivers.sunspec.models import BASES, END, MARKER, ModelBlock, family_of
from hil.drivers.sunspec.ratings import ratings_of
from hil.drivers.sunspec.register_map import RegisterMap, adjustable
from hil.drivers.sunspec.settings import SunSpecSettings, quantity_of
from hil.points import Point

BASE = BASES[0]
_SELF_CHANGING = ("RvrtRem", "ChaState")
"""The name endings of the read-only fields among the controls that change by themselves. A write skips them."""
_OPTIONAL = ("Tms", "Rvrt")
"""The name endings of the times and revert values, which a write of "not implemented" leaves as they are."""
_CONTROL_MODELS = (123, 124, 704)
_FIXED = ("ID", "L", "Conn", "WChaMax", "VAChaMax", "MinRsvPct", "WRmp", "VarRmp")
"""Fields of those models that would act without an enable point."""


def _has_no_effect(block: ModelBlock, name: str) -> bool:
    """Whether a field that no command uses may take its new value. A function that is not served stays disabled."""
    if name == "ControllerHb":
        return True
    if block.model not in _CONTROL_MODELS or name in _FIXED or name.endswith("_SF"):
        return False
    return not name.endswith(("Ena", "EnaRvrt", "StorCtl_Mod")) or not block.get(name) > 0


class ServedSunSpec(ServingDriver[SunSpecSettings]):
    """The driver that serves a simulated element as a SunSpec device.

    The listener's thread answers requests, and the device's own thread also lets revert timers run out.
    """

    _shown: Mapping[Point, float] = {}

    def open(self) -> None:
        settings = self.settings
        self._controls = {
            point: [c for c in CONTROLS[settings.table, quantity_of(point)] if family_of(c.model) in settings.models]
            for point in self.incoming
        }
        self._all = [control for controls in self._controls.values() for control in controls]
        self._register_map = RegisterMap(settings, self.simulated, self._all)
        self._blocks = self._register_map.blocks
        address = BASE + len(MARKER) // 2
        for block in self._blocks.values():
            block.address, address = address, address + len(block.data) // 2
        self._end = address + 2
        self._addresses = {point: self._register_map.addresses_of(quantity_of(point)) for point in self.outgoing}
        self._ratings = {model: ratings_of(self._blocks, family_of(model)) for model in self._blocks}
        self._owners = {(c.model, name): c for c in self._all for name in adjustable(c, self._blocks[c.model])}
        self._reverts_s: dict[ControlFields, float] = {}
        self._asked_s = -math.inf
        self._values = self._shown = {}
        self._service = ModbusListener(settings, self, self.warn)

    def read(self) -> Readings:
        super().read()
        with self.lock:
            reverted = self._run_timers()
            # A revert value is a command only as long as the client counts as present.
            present = time.monotonic() - self._asked_s <= self.settings.timeout_s
            points = [point for point, controls in self._controls.items() if reverted.intersection(controls)]
            if points and present:
                self.heard({point: self._command(point) for point in points})
        return {}

    def inspect(self, point: Point, plausible: Callable[[float], bool]) -> tuple[str, str]:
        if point.send or self._service is None:
            return "", ""
        if self._asked_s == -math.inf:
            return "", f"no client has asked unit {self.settings.unit}"
        flags = " or ".join(f"{control.enable} of model {control.model}" for control in self._controls[point])
        return "", f"no client has set {flags}" if self._command(point) is None else ""

    def sent_in(self, unit: int, table: str, address: int, count: int) -> list[Point]:
        return [point for point, places in self._addresses.items() if any(0 <= at - address < count for at in places)]

    def fetch(self, unit: int, table: str, address: int, count: int) -> bytes:
        self._begin("a read", unit, table, address, count)
        if (values := self._values) is not self._shown:
            self._register_map.measure({quantity_of(point): raw for point, raw in values.items()})
            self._shown = values
        self._report()
        data = b"".join([MARKER, *(block.data for block in self._blocks.values()), to_bytes([END, 0])])
        return data[2 * (address - BASE) :][: 2 * count]

    def store(self, unit: int, table: str, address: int, data: bytes) -> None:
        """All is checked on a copy, so that a refused write changes nothing."""
        count = len(data) // 2
        self._begin("a write", unit, table, address, count)
        asked = f"a write of {describe_address(unit, table, address, count)}"
        inside = (b for b in self._blocks.values() if 0 <= address - b.address <= len(b.data) // 2 - count)
        if (block := next(inside, None)) is None:
            raise Refused(ILLEGAL_ADDRESS, f"{asked}, which is not within one model")
        offset, trial = address - block.address, ModelBlock(block.model)
        trial.put(0, bytes(block.data))
        trial.put(offset, data)
        names = [name for name, field in block.fields.items() if field.offset < offset + count and offset < field.end]
        for name in names:
            field = block.fields[name]
            if field.offset < offset or field.end > offset + count:
                raise Refused(ILLEGAL_ADDRESS, f"{asked}: it is only a part of {name} of model {block.model}")
            # Clients write whole ranges, with what they read earlier or "not implemented" in the fields between.
            if name.endswith(_SELF_CHANGING) or (name.endswith(_OPTIONAL) and trial.bytes_of(name) == field.missing):
                trial.put(field.offset, block.bytes_of(name))
            elif trial.bytes_of(name) != block.bytes_of(name):
                self._check(trial, name, f"{asked}: {name} of model {block.model}")
        for control in self._all:
            if control.model == block.model and control.mode and math.isnan(self._in_force(control, trial) or 0):
                raise Refused(ILLEGAL_VALUE, f"{asked}: {control.enable} needs a {control.mode} that is served")
        block.put(0, bytes(trial.data))
        for control in {self._owners[key] for name in names if (key := (block.model, name)) in self._owners}:
            timed = block.get(control.enable) and block.get(control.timer)
            self._reverts_s[control] = time.monotonic() + timed if timed else math.inf
        self._report()

    def _begin(self, what: str, unit: int, table: str, address: int, count: int) -> None:
        if table != "holding" or not BASE <= address <= self._end - count:
            served = describe_address(unit, "holding", BASE, self._end - BASE)
            raise Refused(
                ILLEGAL_ADDRESS, f"{what} of {describe_address(unit, table, address, count)}, outside {served}"
            )
        self._run_timers()

    def _run_timers(self) -> set[ControlFields]:
        """Returns the functions that have reverted just now."""
        reverted = set()
        for control in self._all:
            block, left_s = self._blocks[control.model], self._reverts_s.get(control, math.inf) - time.monotonic()
            if left_s <= 0:
                del self._reverts_s[control]
                reverted.add(control)
                block.update({control.enable: 0})
                if control.enable_after in block.fields:
                    names = (control.enable, *(encoding.field for encoding in control.encodings))
                    block.update({name: block.get(f"{name}Rvrt") for name in names})
            if control.remaining in block.fields:
                block.update({control.remaining: math.ceil(left_s) if 0 < left_s < math.inf else 0})
        return reverted

    def _check(self, trial: ModelBlock, name: str, asked: str) -> None:
        control, value, symbols = self._owners.get((trial.model, name)), trial.get(name), trial.fields[name].symbols
        if control is None and not _has_no_effect(trial, name):
            raise Refused(ILLEGAL_ADDRESS, f"{asked} cannot be changed")
        if control is None:
            valid = not symbols or not trial.has(name) or value in symbols.values()
        elif name == control.mode:
            valid = value in [
                symbols.get("NONE"),
                *(symbols[encoding.mode] for encoding in control.encodings if encoding.mode),
            ]
        elif isinstance(control, StorageRateLimits) and name == control.enable:
            valid = value <= control.on
        elif any(encoding.of and name.removesuffix("Rvrt") == encoding.field for encoding in control.encodings):
            valid = abs(value) <= 100
        else:
            valid = value in symbols.values() if symbols else trial.has(name)
        if not valid:
            raise Refused(ILLEGAL_VALUE, f"{asked} cannot be {value:g}")

    def _in_force(self, control: ControlFields, block: ModelBlock) -> float | None:
        return control.in_force(block, self._ratings[control.model])

    def _command(self, point: Point) -> float | None:
        values = (self._in_force(c, self._blocks[c.model]) for c in self._controls[point])
        return next((value for value in values if value is not None), None)

    def _report(self) -> None:
        """A client writes once and then only polls, so any request shows that its commands still stand."""
        self._asked_s = time.monotonic()
        self.heard({point: self._command(point) for point in self.incoming})
