"""A model's registers, laid out by pysunspec2's definition of it."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from sunspec2 import device, mb

from hil.drivers.codec import pack, span_of, unpack

MARKER, END = b"SunS", 0xFFFF
BASES = (40_000, 0, 50_000)
HEADER = 2
"""The registers of a model's id and length."""
INVERTERS, METERS = (103, 102, 101, 113, 112, 111), (203, 204, 202, 201, 213, 214, 212, 211)
REPEATING = {160: "module", 714: "Prt"}
"""The models with a group of fields for each DC input, and that group's name."""
_KINDS = {"sunssf": "int16", "enum16": "uint16", "bitfield16": "uint16", "bitfield32": "uint32", "acc32": "uint32"}


@dataclass(frozen=True)
class Field:
    """One value of a model, which SunSpec calls a point."""

    offset: int
    """In registers, from the model's id."""
    size: int
    kind: str
    factor: str | None
    """The name of its scale factor."""
    symbols: Mapping[str, int]
    missing: bytes
    """What stands for "not implemented"."""

    @property
    def end(self) -> int:
        return self.offset + self.size


def _points(group: dict[str, Any], repeats: int, prefix: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    yield from ((prefix + point["name"], point) for point in group["points"])
    for inner in group.get("groups", ()):
        for name in range(repeats) if inner["name"] in REPEATING.values() else [inner["name"]]:
            yield from _points(inner, repeats, f"{prefix}{name}.")


@cache
def fields_of(model: int, repeats: int = 0) -> Mapping[str, Field]:
    """A model's fields by name. Those of a repeating group are numbered from 0, as in `2.DCW`."""
    fields, offset = {}, 0
    for name, point in _points(device.get_model_def(model)["group"], repeats):
        size, kind = point["size"], "uint16" if point["type"] == "count" else point["type"]
        symbols = {symbol["name"]: symbol["value"] for symbol in point.get("symbols", ())}
        missing = bytes(mb.create_unimpl_value(kind, len=2 * size))
        fields[name] = Field(offset, size, _KINDS.get(kind, kind), point.get("sf"), symbols, missing)
        offset += size
    return fields


def _repeats(model: int, length: int) -> int:
    """How many repeating groups fit into a model of that length."""
    fixed, with_one = (sum(field.size for field in fields_of(model, repeats).values()) for repeats in (0, 1))
    return max(HEADER + length - fixed, 0) // (with_one - fixed) if model in REPEATING else 0


def family_of(model: int) -> int:
    """The series of a model: 700 for the DER models of IEEE 1547, and 100 for the older ones."""
    return 700 if model >= 700 else 100


class ModelBlock:
    """One model of one device. Values are in the model's units, with scale factors applied; NaN is not implemented."""

    def __init__(self, model: int, address: int = 0, length: int = 0) -> None:
        """Nothing is implemented yet. `length` is the device's own, in registers after the header."""
        self.model, self.address, self.length, self.repeats = model, address, length, _repeats(model, length)
        self.fields = fields_of(model, self.repeats)
        self.data = bytearray(b"".join(field.missing for field in self.fields.values()))
        self.update({"ID": model, "L": len(self.data) // 2 - HEADER})

    def bytes_of(self, name: str) -> bytes:
        field = self.fields[name]
        return bytes(self.data[2 * field.offset : 2 * field.end])

    def put(self, offset: int, data: bytes) -> None:
        """Stores register bytes at `offset` registers from the model's id."""
        self.data[2 * offset : 2 * offset + len(data)] = data

    def get(self, name: str) -> float:
        """A field's value, with its scale factor applied. NaN if it is not implemented."""
        if (field := self.fields.get(name)) is None or (data := self.bytes_of(name)) == field.missing:
            return math.nan
        number, exponent = unpack(field.kind, data), self._exponent(field)
        # Dividing by a power of ten is exact where multiplying by its inverse is not.
        value = number / 10**-exponent if exponent < 0 else number * 10**exponent
        return value if math.isfinite(value) else math.nan

    def has(self, name: str) -> bool:
        """Whether the field is implemented."""
        return not math.isnan(self.get(name))

    def text(self, name: str) -> str:
        return self.bytes_of(name).partition(b"\0")[0].decode(errors="replace").strip()

    def resolution(self, name: str) -> float:
        """The least step of a field's value. NaN if its scale factor is not implemented."""
        return 10 ** self._exponent(self.fields[name])

    def holds(self, values: Mapping[str, float]) -> bool:
        """Whether the fields have these values, after rounding."""
        return all(self.has(name) and self.encoded(name, each) == self.bytes_of(name) for name, each in values.items())

    def encoded(self, name: str, value: float) -> bytes:
        """The bytes of a value in a field. It saturates short of the number that means "not implemented" there."""
        field = self.fields[name]
        if math.isnan(number := value / 10 ** self._exponent(field)):
            return field.missing
        return pack(field.kind, min(number, span_of(field.kind)[1] - 1))

    def update(self, values: Mapping[str, float | str]) -> None:
        """Sets fields by name. A text is the content of a string field, or the name of a symbol."""
        for name, value in values.items():
            field = self.fields[name]
            if field.kind == "string":
                self.put(field.offset, str(value).encode()[: 2 * field.size].ljust(2 * field.size, b"\0"))
            else:
                self.put(field.offset, self.encoded(name, field.symbols[value] if isinstance(value, str) else value))

    def fit(self, name: str, largest: float) -> None:
        """Choose the finest scale factor with which that field holds `largest`, unless a coarser one is chosen."""
        field = self.fields[name]
        assert field.factor is not None
        exponent = max(math.ceil(math.log10(max(largest, 1e-9) / (span_of(field.kind)[1] - 1))), -2)
        self.update({field.factor: max(exponent, self.get(field.factor)) if self.has(field.factor) else exponent})

    def _exponent(self, field: Field) -> float:
        exponent = self.get(field.factor) if field.factor else 0.0
        return exponent if -10 <= exponent <= 10 else math.nan
