"""Suggests the byte order or the address that would make an implausible Modbus value plausible."""

from collections.abc import Callable, Iterator

from hil.drivers.modbus.registers import ORDERS, decode
from hil.drivers.modbus.settings import ADDRESSES, ModbusPoint

_NOTATIONS = ((40_001, "holding"), (30_001, "input"), (10_001, "discrete"))
"""The number that manuals give to each table's first address."""
_IMPLAUSIBLY_SMALL = 1e-20
"""A float with its bytes out of order is often this close to 0, which most ranges would let pass."""


def _orders(point: ModbusPoint, data: bytes, plausible: Callable[[float], bool]) -> list[str]:
    """The byte orders that give a plausible value, one for each distinct value. The point's own comes first."""
    values: dict[float, str] = {}
    for order in (point.order, *ORDERS):
        values.setdefault(decode(point, data, order), order)
    return [
        order
        for raw, order in values.items()
        if not 0 < abs(raw) < _IMPLAUSIBLY_SMALL and raw == raw and plausible(raw)
    ]


def _advice(point: ModbusPoint, data: bytes, order: str, keys: list[str]) -> str:
    keys = keys if order == point.order else [*keys, f"order: {order}"]
    return f"{', '.join(keys)} (gives {point.value_of(decode(point, data, order)):.6g})"


def other_order(point: ModbusPoint, data: bytes, plausible: Callable[[float], bool]) -> str:
    """A hint that names the other byte orders in which `data` is plausible. Empty if there is none."""
    fitting = [_advice(point, data, order, []) for order in _orders(point, data, plausible) if order != point.order]
    return f"try {' or '.join(fitting)}" if fitting else ""


def _likely_addresses(point: ModbusPoint) -> Iterator[tuple[str, int]]:
    """The tables and registers that the user may have meant: by a manual's numbering, off by one, the other table."""
    for first, table in _NOTATIONS:
        if 0 <= point.register - first < 9_999 and (table == "discrete") == (point.kind == "bit"):
            yield table, point.register - first
    for register in (point.register - 1, point.register + 1):
        if 0 <= register <= ADDRESSES - point.count:
            yield point.table, register
    if point.kind != "bit" and not point.send:
        yield "input" if point.table == "holding" else "holding", point.register


def suggest_fix(
    point: ModbusPoint, data: bytes | None, plausible: Callable[[float], bool], read: Callable[[str, int], bytes | None]
) -> str:
    """A hint that names the byte orders, registers or tables that give a plausible value. Empty if none does.

    `data` is what is at the point's address, and `read` gives what is at another. Both are None if refused.
    """
    one_mistake = [_advice(point, data, order, []) for order in _orders(point, data, plausible)] if data else []
    two_mistakes: list[str] = []
    for table, register in _likely_addresses(point):
        if (there := read(table, register)) and (orders := _orders(point, there, plausible)):
            keys = [f"register: {register}"] if register != point.register else []
            keys += [f"table: {table}"] if table != point.table else []
            # Empty registers read as 0 in any order, so they say little.
            likely = orders[0] == point.order and any(there)
            (one_mistake if likely else two_mistakes).append(_advice(point, there, orders[0], keys))
    fitting = one_mistake or two_mistakes
    return f"try {' or '.join(fitting)}" if fitting else ""
