"""A simulated element, served as a SunSpec device that a real controller reads and commands."""

import math
import time
from collections.abc import Callable, Mapping

from hil.drivers.modbus.frames import ILLEGAL_ADDRESS, ILLEGAL_VALUE, Refused, joined
from hil.drivers.modbus.service import Service, ServingDriver
from hil.drivers.modbus.settings import where
from hil.drivers.sunspec.controls import CONTROLS, Control, Window
from hil.drivers.sunspec.image import Image, adjustable
from hil.drivers.sunspec.models import BASES, END, MARKER, Block, family_of
from hil.drivers.sunspec.ratings import ratings_of
from hil.drivers.sunspec.settings import SunSpecSettings, quantity_of
from hil.points import Point

BASE = BASES[0]


class ServedSunSpec(ServingDriver[SunSpecSettings]):
    """Once it is open, only the service's thread changes the registers."""

    _shown: Mapping[Point, float] = {}
    _asked = False

    def open(self) -> None:
        settings = self.settings
        self._controls = {
            point: [c for c in CONTROLS[settings.table, quantity_of(point)] if family_of(c.model) in settings.models]
            for point in self.incoming
        }
        self._all = [control for controls in self._controls.values() for control in controls]
        self._image = Image(settings, self.simulated, self._all)
        self._blocks = self._image.blocks
        address = BASE + len(MARKER) // 2
        for block in self._blocks.values():
            block.address, address = address, address + len(block.data) // 2
        self._end = address + 2
        self._ratings = {model: ratings_of(self._blocks, family_of(model)) for model in self._blocks}
        self._owners = {(c.model, name): c for c in self._all for name in adjustable(c, self._blocks[c.model])}
        self._reverts_s: dict[Control, float] = {}
        self._values = self._shown = {}
        self._service = Service(settings, self, self.warn)

    def inspect(self, point: Point, plausible: Callable[[float], bool]) -> tuple[str, str]:
        if point.send or self._service is None:
            return "", ""
        if not self._asked:
            return "", f"no client has asked unit {self.settings.unit}"
        flags = " or ".join(f"{control.enable} of model {control.model}" for control in self._controls[point])
        return "", f"no client has set {flags}" * (self._command(point) is None)

    def fetch(self, unit: int, table: str, address: int, count: int) -> bytes:
        self._begin("a read", unit, table, address, count)
        if (values := self._values) is not self._shown:
            self._image.measure({quantity_of(point): raw for point, raw in values.items()})
            self._shown = values
        self._report()
        data = b"".join([MARKER, *(block.data for block in self._blocks.values()), joined([END, 0])])
        return data[2 * (address - BASE) :][: 2 * count]

    def store(self, unit: int, table: str, address: int, data: bytes) -> None:
        count = len(data) // 2
        self._begin("a write", unit, table, address, count)
        asked = f"a write of {where(unit, table, address, count)}"
        inside = (b for b in self._blocks.values() if 0 <= address - b.address <= len(b.data) // 2 - count)
        if (block := next(inside, None)) is None:
            raise Refused(ILLEGAL_ADDRESS, f"{asked}, which is not within one model")
        offset, trial = address - block.address, Block(block.model)
        trial.put(0, bytes(block.data))
        trial.put(offset, data)
        names = [name for name, field in block.fields.items() if field.offset < offset + count and offset < field.end]
        for name in names:
            if block.fields[name].offset < offset or block.fields[name].end > offset + count:
                raise Refused(ILLEGAL_ADDRESS, f"{asked}: it is only a part of {name} of model {block.model}")
            # Clients write whole ranges, with what they have read in the fields that they do not mean.
            if trial.bytes_of(name) != block.bytes_of(name):
                self._check(trial, name, f"{asked}: {name} of model {block.model}")
        block.put(offset, data)
        for control in {self._owners[key] for name in names if (key := (block.model, name)) in self._owners}:
            timed = block.get(control.enable) and block.get(control.timer)
            self._reverts_s[control] = time.monotonic() + timed if timed else math.inf
        self._report()

    def _begin(self, what: str, unit: int, table: str, address: int, count: int) -> None:
        """A revert shows only through a request, so it is carried out here."""
        if table != "holding" or not BASE <= address <= self._end - count:
            served = where(unit, "holding", BASE, self._end - BASE)
            raise Refused(ILLEGAL_ADDRESS, f"{what} of {where(unit, table, address, count)}, outside {served}")
        for control in self._all:
            block, left_s = self._blocks[control.model], self._reverts_s.get(control, math.inf) - time.monotonic()
            if left_s <= 0:
                del self._reverts_s[control]
                block.update({control.enable: 0})
                if control.enable_after in block.fields:
                    names = (control.enable, *(form.field for form in control.forms))
                    block.update({name: block.get(f"{name}Rvrt") for name in names})
            if (remaining := control.timer.replace("Tms", "Rem")) in block.fields:
                block.update({remaining: math.ceil(left_s) if 0 < left_s < math.inf else 0})

    def _check(self, trial: Block, name: str, asked: str) -> None:
        control, value, symbols = self._owners.get((trial.model, name)), trial.get(name), trial.fields[name].symbols
        if control is None and name not in ("ControllerHb", "ChaGriSet"):
            raise Refused(ILLEGAL_ADDRESS, f"{asked} cannot be changed")
        if control and name == control.mode:
            sound = value in [symbols[form.mode] for form in control.forms if form.mode]
        elif isinstance(control, Window) and name == control.enable:
            sound = value <= control.on
        elif control and any(form.of and name.removesuffix("Rvrt") == form.field for form in control.forms):
            sound = abs(value) <= 100
        else:
            sound = value in symbols.values() if symbols else trial.has(name)
        if not sound:
            raise Refused(ILLEGAL_VALUE, f"{asked} cannot be {value:g}")

    def _command(self, point: Point) -> float | None:
        values = (c.in_force(self._blocks[c.model], self._ratings[c.model]) for c in self._controls[point])
        return next((value for value in values if value is not None), None)

    def _report(self) -> None:
        """A client writes once and then only polls, so any request shows that its commands still stand."""
        self._asked = True
        self.heard({point: self._command(point) for point in self.incoming})
