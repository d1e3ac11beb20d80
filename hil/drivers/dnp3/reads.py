"""Chooses the objects that answer a read, and packs them into fragments. It does no I/O."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from dnp3.application.fragment import ObjectBlock
from dnp3.core.flags import IIN
from dnp3.objects.layout import LAYOUTS, ValueCodec

from hil.drivers.dnp3 import objects
from hil.drivers.dnp3.database import Database, Entry, Value
from hil.drivers.dnp3.link import FRAGMENT_BYTES
from hil.drivers.dnp3.objects import ALL, CLASS_DATA, EVENT_GROUPS, STATIC_GROUPS, Encoded

EVENT_CLASSES = (1, 2, 3)
_STATIC = (*EVENT_GROUPS, objects.BINARY_OUTPUT, objects.ANALOG_OUTPUT)
_WITHOUT_POINTS = (11, 20, 21, 22, 23, 42)
"""The groups in which the outstation has no points: counters, and the events of outputs."""
_SUBSTITUTES = {(1, 1): 2, (3, 1): 2, (10, 1): 2, (30, 3): 1, (30, 4): 2, (2, 3): 2, (4, 3): 2}
"""A variation without flags, or with a relative time, is answered with the one that has flags or an absolute time."""
_RESPONSE_HEADER_BYTES, _OBJECT_HEADER_BYTES = 4, 7


class Refused(Exception):
    """A request that is answered with an error among the internal indications."""

    def __init__(self, indication: IIN, what: str) -> None:
        super().__init__(what)
        self.indication = indication


class Choice(NamedTuple):
    """A static value or an event, and the type of object that is to carry it."""

    value: Value
    group: int
    variation: int


class Part(NamedTuple):
    """The objects of one fragment."""

    body: bytes
    values: list[Value]
    has_events: bool


def as_events(values: Iterable[Value], variation: int = 0) -> Iterator[Choice]:
    return (_choice(value, EVENT_GROUPS[value.entry.group], variation) for value in values)


def chosen_by(blocks: Iterable[ObjectBlock], database: Database) -> list[Choice]:
    """What the headers of a read ask for, each once and the events first. Raises Refused."""
    events, static = dict[int, Choice](), dict[Entry, Choice]()
    # A repeated header asks for nothing new.
    for block in dict.fromkeys(blocks):
        group, variation = block.header.group, block.header.variation
        variation = _SUBSTITUTES.get((group, variation), variation)
        if group in _WITHOUT_POINTS and block.header.qualifier == ALL:
            continue
        if group not in (CLASS_DATA, *_STATIC, *STATIC_GROUPS) or (
            (group, variation) not in LAYOUTS and (variation or group == CLASS_DATA)
        ):
            raise Refused(IIN.OBJECT_UNKNOWN, f"a read of group {group}, variation {variation}, which we do not have")
        if group in _STATIC:
            static |= {each: _static(each, variation) for each in _entries(block, database)}
        elif (group, variation) == (CLASS_DATA, 1):
            static |= {each: _static(each, 0) for entries in database.groups.values() for each in entries.values()}
        else:
            events |= {id(each.value): each for each in _events(block, variation, database)}
    return [*sorted(events.values(), key=lambda each: each.value.time_ms), *static.values()]


def parts_of(choices: Iterable[Choice]) -> Iterator[Part]:
    """Fills one fragment after another. There is at least one."""
    runs, values, size = list[list[Encoded]](), list[Value](), _RESPONSE_HEADER_BYTES
    for value, group, variation in choices:
        data, is_event = objects.encode(group, variation, value.raw, value.flags, value.time_ms), group in STATIC_GROUPS
        if size + _OBJECT_HEADER_BYTES + 2 + len(data) > FRAGMENT_BYTES:
            yield _part(runs, values)
            runs, values, size = [], [], _RESPONSE_HEADER_BYTES
        last, address = runs[-1][-1] if runs else None, value.entry.address
        if last is None or last[:2] != (group, variation) or not (is_event or address == last.address + 1):
            runs.append([])
            size += _OBJECT_HEADER_BYTES
        runs[-1].append(Encoded(group, variation, address, data))
        values.append(value)
        size += len(data) + 2 * is_event
    yield _part(runs, values)


def _part(runs: list[list[Encoded]], values: list[Value]) -> Part:
    body = b"".join(objects.block_of(run, indexed=run[0].group in STATIC_GROUPS) for run in runs)
    return Part(body, values, any(run[0].group in STATIC_GROUPS for run in runs))


def _entries(block: ObjectBlock, database: Database) -> Iterable[Entry]:
    entries = database.groups.get(block.header.group, {})
    if block.header.qualifier == ALL:
        return entries.values()
    addresses = objects.addresses_in(block)
    # This also ends a range of four thousand million indices at its first gap.
    if (missing := next((address for address in addresses if address not in entries), None)) is not None:
        what = f"a read of {objects.NAMES[block.header.group]} {missing}, which we do not have"
        raise Refused(IIN.PARAMETER_ERROR, what)
    return map(entries.__getitem__, addresses)


def _events(block: ObjectBlock, variation: int, database: Database) -> Iterator[Choice]:
    if block.header.qualifier not in (ALL, *objects.COUNTS):
        raise Refused(IIN.PARAMETER_ERROR, "a read of events by their indices")
    most = None if block.header.qualifier == ALL else int.from_bytes(block.data, "little")
    if block.header.group == CLASS_DATA:
        return as_events(islice(database.events([variation - 1]), most))
    own = (each for each in database.events(EVENT_CLASSES) if each.entry.group == STATIC_GROUPS[block.header.group])
    return as_events(islice(own, most), variation)


def _static(entry: Entry, variation: int) -> Choice:
    return _choice(Value(entry, entry.raw, entry.flags), entry.group, variation)


def _choice(value: Value, group: int, variation: int) -> Choice:
    """The value in the variation that the master asks for. Variation 0 selects the point's own."""
    point = value.entry.point
    if variation and LAYOUTS[group, variation].codec is ValueCodec.INT and not point.is_whole:
        raise Refused(
            IIN.OBJECT_UNKNOWN,
            f"a read of {point.title} as a whole number, which would cut off its decimals; "
            "have the master read floating-point values, or give the point `type: int32` and a `scale`",
        )
    return Choice(value, group, variation or objects.variation_of(group, point.type))
