"""The kinds of value that a scenario holds, read as people type them."""

import math
import re
from collections.abc import Callable
from datetime import date, datetime
from difflib import get_close_matches
from functools import cache
from typing import Annotated, Any, Literal
from zoneinfo import available_timezones

from dateutil import parser as dates
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    StringConstraints,
    WrapValidator,
)

from agents.config.base import as_text, lowered, parse_seconds, show_seconds

NOW, FOREVER = "now", "forever"


def _parse_rate(value: Any) -> float:
    count, _, span = str(value).lower().replace(" per ", "/").partition("/")
    try:
        seconds = parse_seconds(span if span.strip()[:1].isdigit() else f"1{span}")
        return float(count) * (86400 / seconds)
    except (ValueError, ZeroDivisionError):
        raise ValueError(f"{value!r:.60} is not a rate; write how often, such as 6/d or 2/y") from None


def parse_timestamp(value: Any) -> datetime:
    """A date and time as people type it. Raises ValueError if it is incomplete or ambiguous."""
    if isinstance(value, date):
        return value if isinstance(value, datetime) else datetime(value.year, value.month, value.day)
    text = str(value).strip()[:100]
    year_first, dotted = re.match(r"\d{4}", text), re.match(r"\d\d?\.\d\d?\.", text)
    orders = (False,) if year_first else (True,) if dotted else (False, True)
    try:
        # Two defaults show whether the text has a whole date of its own.
        defaults = datetime(2000, 1, 1), datetime(2004, 3, 3)
        readings = {dates.parse(text, default=d, dayfirst=order) for order in orders for d in defaults}
    except (ValueError, OverflowError):
        readings = set()
    if len(readings) != 1 or not 1900 <= next(iter(readings)).year <= 2100:
        raise ValueError(f"{value!r:.60} is not one clear date and time; write it like 2016-08-08 00:00")
    return readings.pop()


def show_timestamp(moment: datetime) -> str:
    return moment.isoformat(" ", "auto" if moment.second or moment.microsecond else "minutes")


def time_of_day(value: Any) -> str:
    """A time of day as `HH:MM`. Raises ValueError."""
    match = re.fullmatch(r"(\d\d?)(?::(\d\d))?(?::00)?", str(value).strip())
    if not match or int(match[1]) > 23 or int(match[2] or 0) > 59:
        raise ValueError(f'{value!r:.60} is not a time of day; write it like "06:00", and midnight as "00:00"')
    return f"{int(match[1]):02}:{int(match[2] or 0):02}"


def _parse_duration(value: Any) -> float:
    if not (seconds := math.inf if lowered(value) == FOREVER else parse_seconds(value)):
        raise ValueError(f"got {value!r:.60}, but it should be greater than 0")
    return seconds


def _parse_moment(value: Any) -> float | datetime:
    try:
        return parse_seconds(value)
    except ValueError:
        try:
            return parse_timestamp(value)
        except ValueError:
            raise ValueError(
                f"{value!r:.60} is not a moment; write an offset such as 30h, or a time such as 2016-08-09 06:00"
            ) from None


@cache
def _zones() -> dict[str, str]:
    return {zone.lower(): zone for zone in sorted(available_timezones())}


def _parse_zone(value: str) -> str:
    if value.lower() not in _zones():
        close = get_close_matches(value, _zones().values(), 1)
        raise ValueError(f"{value!r:.60} is not a time zone; name one like {[*close, 'Europe/Berlin'][0]} or UTC")
    return _zones()[value.lower()]


def as_list(value: Any) -> Any:
    """A single value as a list of one. A list or a tuple is returned as it is."""
    return value if isinstance(value, list | tuple) else [value]


def _distinct(values: list[int]) -> list[int]:
    if not values or len(set(values)) < len(values):
        raise ValueError("name at least one element, and each only once; leave the key out to mean all")
    return values


PerDay = Annotated[
    float, BeforeValidator(_parse_rate), PlainSerializer(lambda rate: f"{rate!r}/d"), as_text("rate", "6/d")
]
Timestamp = Annotated[
    datetime,
    PlainValidator(parse_timestamp),
    PlainSerializer(show_timestamp),
    as_text("time", "2016-08-08 00:00"),
]
Start = Annotated[
    datetime | Literal["now"],
    PlainValidator(lambda value: NOW if lowered(value) == NOW else parse_timestamp(value)),
    PlainSerializer(lambda start: start if start == NOW else show_timestamp(start)),
    as_text("time, or now", "2016-08-08 00:00"),
]
Duration = Annotated[
    float,
    PlainValidator(_parse_duration),
    PlainSerializer(lambda seconds: FOREVER if math.isinf(seconds) else show_seconds(seconds)),
    as_text("duration, or forever", "7d"),
]
"""In seconds, and infinite for `forever`."""
Moment = Annotated[
    float | datetime,
    PlainValidator(_parse_moment),
    PlainSerializer(lambda at: show_timestamp(at) if isinstance(at, datetime) else show_seconds(at)),
    as_text("offset or time", "30h"),
]
Zone = Annotated[str, AfterValidator(_parse_zone)]
Index = Annotated[int, Field(ge=0, lt=2**62)]
Indices = Annotated[
    list[Index], BeforeValidator(as_list, json_schema_input_type=int | list[int]), AfterValidator(_distinct)
]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500)]
Names = Annotated[list[Name], Field(min_length=1), BeforeValidator(as_list, json_schema_input_type=str | list[str])]


def _index_or_name(value: Any, read: Callable[[Any], Any]) -> Any:
    """Text that is no number is a name. Digits stay text too, as the buses of many OpenDSS feeders are named so."""
    is_name = isinstance(value, str) and re.search(r"[^\d\s.+-]|^\s*[0-9]{1,18}\s*$", value)
    return value.strip() if is_name else read(value)


IndexOrName = Annotated[
    Index, WrapValidator(_index_or_name, json_schema_input_type=int | str), PlainSerializer(lambda value: value)
]
IndicesOrNames = Annotated[
    list[IndexOrName],
    BeforeValidator(as_list, json_schema_input_type=int | str | list[int | str]),
    AfterValidator(_distinct),
]
"""Its entries are declared as indices, and are all indices once `NameIndex.indices` has replaced the names."""


def _parse_tariff(value: Any) -> dict[str, float]:
    tariff = {}
    for hour, price in (value if isinstance(value, dict) else {"00:00": value}).items():
        if isinstance(price, bool) or not isinstance(price, int | float) or not abs(price) < 1e6:
            raise ValueError(f"{price!r:.60} is not a price; write a number with a decimal point, such as 0.30")
        if (key := time_of_day(hour)) in tariff:
            raise ValueError(f"{key} is given twice; keep one")
        tariff[key] = float(price)
    if not tariff:
        raise ValueError("give a price, or a price for each time of day")
    return dict(sorted(tariff.items()))


Tariff = Annotated[dict[str, float], PlainValidator(_parse_tariff, json_schema_input_type=float | dict[str, float])]
