"""A real device's models: finding them, reading them, and writing their fields without wearing out its flash memory."""

import math
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass

from hil.driver import DeviceError, LinkLost
from hil.drivers.modbus.frames import Refused, to_registers
from hil.drivers.modbus.link import MAX_READ_REGISTERS, ModbusLink
from hil.drivers.modbus.settings import ADDRESSES
from hil.drivers.sunspec.models import BASES, END, HEADER, INVERTERS, MARKER, REPEATING, ModelBlock
from hil.drivers.sunspec.settings import SunSpecSettings

MAX_MODELS = 200
COMMON = 1
LONGEST_RETRY_S = 3600.0
_STATES = {701: ("InvSt", 6)} | dict.fromkeys(INVERTERS, ("St", 7))
"""An inverter's operating state, and its value for a fault."""
_NOT_MEASURED = ("St", "Evt", "InvSt", "ConnSt", "ACType", "Alrm", "DERMode")
"""How the names of an inverter's states and alarms begin."""


class AllZeros(DeviceError):
    """The device answered with zeros in place of a model's values."""


@dataclass
class _Write:
    """A write of a stored parameter that the device has not shown yet."""

    data: bytes
    at_s: float
    tries: int


def _is_all_zeros(block: ModelBlock, data: bytes) -> bool:
    """Whether an answer holds no values. An inverter's zeros are real if its state is valid and not a fault."""
    if block.model not in _STATES or not any(data):
        return not any(data[2 * HEADER :])
    answer, (state, fault) = ModelBlock(block.model), _STATES[block.model]
    answer.put(0, data)
    return answer.get(state) in (0, fault) and not any(
        any(answer.bytes_of(name))
        for name, field in answer.fields.items()
        if HEADER < field.end <= len(data) // 2 and not name.startswith(_NOT_MEASURED) and not name.endswith("_SF")
    )


class RemoteDevice:
    """The device at the other end of a client's link. What was written to it is remembered across connections."""

    def __init__(self, settings: SunSpecSettings) -> None:
        self._settings, self.link = settings, ModbusLink(settings)
        self.found: dict[int, tuple[int, int]] = {}
        """Each model's address and length. Of two of a kind, the first."""
        self.blocks: dict[int, ModelBlock] = {}
        self._unconfirmed: dict[tuple[int, str], _Write] = {}

    def open(self, wanted: Collection[int]) -> None:
        """Finds the models and reads the wanted ones. One that is all zeros twice counts as not implemented."""
        self.found = self._discover(self._base())
        self.blocks = {model: ModelBlock(model, *at) for model, at in self.found.items() if model in (COMMON, *wanted)}
        for block in self.blocks.values():
            try:
                self.refresh(block)
            except AllZeros:
                with suppress(AllZeros):
                    self.refresh(block)

    def identity(self, name: str) -> str:
        """A text of the common model, such as `SN`."""
        return self.blocks[COMMON].text(name) if COMMON in self.blocks else ""

    @property
    def is_fronius(self) -> bool:
        return self.identity("Mn").lower().startswith("fronius")

    def refresh(self, block: ModelBlock) -> None:
        """Reads a model, in one request where it fits, so that values and scale factors belong together."""
        # Past one request, only the models with repeating groups have fields that are used.
        most = HEADER + block.length if block.model in REPEATING else min(HEADER + block.length, MAX_READ_REGISTERS)
        ends, data = [field.end for field in block.fields.values() if field.end <= most], b""
        while (start := len(data) // 2) < ends[-1]:
            data += self._read(
                block.address + start, max(end for end in ends if end <= start + MAX_READ_REGISTERS) - start
            )
        if any(data) and to_registers(data)[:HEADER] != [block.model, block.length]:
            raise LinkLost(f"model {block.model} is no longer at register {block.address}; the device has restarted")
        if _is_all_zeros(block, data):
            raise AllZeros(f"{self.link.place} answered with all zeros for model {block.model}")
        block.put(0, data)
        for (model, name), write in list(self._unconfirmed.items()):
            if model == block.model and block.bytes_of(name) == write.data:
                del self._unconfirmed[model, name]

    def write(self, block: ModelBlock, values: Mapping[str, float]) -> None:
        """Writes neighbouring fields in one request. The block shows them only after the next `refresh`."""
        for name, value in values.items():
            if block.encoded(name, value) == block.fields[name].missing:
                raise DeviceError(f"model {block.model} has lost the scale factor or the rating for {name}")
        data = b"".join(block.encoded(name, value) for name, value in values.items())
        address = block.address + block.fields[next(iter(values))].offset
        try:
            self.link.write(self._settings.unit, "holding", address, data)
        except Refused as error:
            raise Refused(error.code, f"model {block.model} {', '.join(values)}: {error}") from error

    def store(self, block: ModelBlock, values: Mapping[str, float], output_disagrees: bool = False) -> bool:
        """Writes those parameters that must change, as the device may keep them in flash. Returns whether any did.

        A value that the device does not take is tried again after `timeout`, and then half as often each time.
        One that cannot be read is written once, and again only if `output_disagrees` with the set-point.
        """
        changed = False
        for name, value in values.items():
            key, data, tries = (block.model, name), block.encoded(name, value), 0
            if (last := self._unconfirmed.get(key)) is None:
                if block.holds({name: value}):
                    continue
            elif last.data == data:
                wait_s = min(math.ldexp(self._settings.timeout_s, min(last.tries - 1, 32)), LONGEST_RETRY_S)
                if time.monotonic() - last.at_s < wait_s or not (block.has(name) or output_disagrees):
                    continue
                tries = last.tries
            self.write(block, {name: value})
            self._unconfirmed[key], changed = _Write(data, time.monotonic(), tries + 1), True
        return changed

    def _read(self, address: int, count: int) -> bytes:
        return self.link.read(self._settings.unit, "holding", address, count)

    def _base(self) -> int:
        failures = []
        for base in BASES:
            self.link.open()
            try:
                if self._read(base, 2) == MARKER:
                    return base
            # Some devices do not answer at all for an address that they lack.
            except DeviceError as error:
                failures.append(error)
        if len(failures) == len(BASES) and not isinstance(failures[0], Refused):
            raise failures[0]
        raise DeviceError(
            f"unit {self._settings.unit} at {self.link.place} has no SunSpec marker at register 40000, 0 or 50000; "
            "check `unit`, and that SunSpec is switched on in the device"
        )

    def _discover(self, base: int) -> dict[int, tuple[int, int]]:
        found: dict[int, tuple[int, int]] = {}
        address = base + len(MARKER) // 2
        for _ in range(MAX_MODELS):
            try:
                # Zeros end the list only if they come twice.
                header = self._read(address, HEADER)
                model, length = to_registers(header if any(header) else self._read(address, HEADER))
            # Some devices have no end model, or only its id.
            except Refused as error:
                if error.code > 3:
                    raise
                break
            if model in (0, END) or address + length + 2 * HEADER > ADDRESSES:
                break
            found.setdefault(model, (address, length))
            address += HEADER + length
        return found
