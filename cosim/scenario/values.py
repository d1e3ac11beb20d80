"""The kinds of value that a scenario holds, read as people type them."""

import re
from datetime import date, datetime
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Annotated, Any
from zoneinfo import available_timezones

from dateutil import parser as dates
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)

from cosim.errors import suggest

_UNITS_S = {"d": 86400.0, "h": 3600.0, "min": 60.0, "s": 1.0, "ms": 0.001}
_SPELLINGS_S = {
    **_UNITS_S,
    **dict.fromkeys(("y", "a", "yr", "year", "years"), 365 * 86400.0),
    **dict.fromkeys(("w", "week", "weeks"), 7 * 86400.0),
    **dict.fromkeys(("day", "days"), 86400.0),
    **dict.fromkeys(("hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("m", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("sec", "secs", "second", "seconds"), 1.0),
}
_NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?"
_AMOUNT = re.compile(rf"({_NUMBER}) *([a-z]+) *")
LONGEST_S = 100 * 365 * 86400.0


class UnknownKey:
    """Stands in for the value of an unknown key, and carries the remedy to the error."""

    def __init__(self, remedy: str) -> None:
        self.remedy = remedy


class Settings(BaseModel):
    """A block of a scenario file."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        validate_default=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _mark_unknown_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        marked = {}
        for key, value in data.items():
            if key not in cls.model_fields:
                comma = value is None and str(key)[:1].isdigit()
                value = UnknownKey("write decimals with a point" if comma else suggest(key, cls.model_fields))
            elif value is None and not cls.model_fields[key].is_required():
                continue
            marked[key] = value
        return marked


def parse_seconds(value: Any) -> float:
    text = str(value).strip().lower()[:100]
    if text in ("0", "0.0"):
        return 0.0
    parts = _AMOUNT.findall(text)
    if not parts or _AMOUNT.sub("", text) or any(unit not in _SPELLINGS_S for _, unit in parts):
        raise ValueError(f"{value!r:.60} is not a duration; write a number and a unit, such as 15min, 2h or 7d")
    seconds = sum(float(number) * _SPELLINGS_S[unit] for number, unit in parts)
    if seconds > LONGEST_S:
        raise ValueError(f"{value} is longer than the limit of 100 years")
    if abs(seconds * 1000 - round(seconds * 1000)) > 1e-3:
        raise ValueError(f"{value} is not a whole number of milliseconds, the finest time there is")
    return round(seconds * 1000) / 1000


def show_seconds(seconds: float) -> str:
    ms = round(seconds * 1000)
    unit = next(unit for unit, size in _UNITS_S.items() if ms % round(size * 1000) == 0)
    return f"{ms // round(_UNITS_S[unit] * 1000)}{unit}"


def written(text: str) -> Any:
    """A default as a scenario file would give it. It is parsed like any other value."""
    return text


def _parse_rate(value: Any) -> float:
    count, _, span = str(value).lower().replace(" per ", "/").partition("/")
    try:
        seconds = parse_seconds(span if span.strip()[:1].isdigit() else f"1{span}")
        return float(count) * (86400 / seconds)
    except (ValueError, ZeroDivisionError):
        raise ValueError(f"{value!r:.60} is not a rate; write how often, such as 6/d or 2/y") from None


def parse_timestamp(value: Any) -> datetime:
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
    match = re.fullmatch(r"(\d\d?)(?::(\d\d))?(?::00)?", str(value).strip())
    if not match or int(match[1]) > 23 or int(match[2] or 0) > 59:
        raise ValueError(f'{value!r:.60} is not a time of day; write it like "06:00", and midnight as "00:00"')
    return f"{int(match[1]):02}:{int(match[2] or 0):02}"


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


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _distinct(values: list[int]) -> list[int]:
    if not values or len(set(values)) < len(values):
        raise ValueError("name at least one element, and each only once; leave the key out to mean all")
    return values


def lowered(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def resolve_path(value: str, info: ValidationInfo) -> str:
    folder = (info.context or {}).get("folder", Path.cwd())
    return str((folder / Path(value.replace("\\", "/")).expanduser()).resolve())


def resolve_class(value: str, info: ValidationInfo) -> str:
    """`file.py:Class` with its file made absolute. Anything else stays as it is."""
    where, _, name = value.rpartition(":")
    return f"{resolve_path(where, info)}:{name}" if where.endswith(".py") else value


def _text(title: str, example: str) -> WithJsonSchema:
    return WithJsonSchema({"type": "string", "x-kind": title, "examples": [example]})


Seconds = Annotated[float, BeforeValidator(parse_seconds), PlainSerializer(show_seconds), _text("duration", "15min")]
PerDay = Annotated[
    float, BeforeValidator(_parse_rate), PlainSerializer(lambda rate: f"{rate!r}/d"), _text("rate", "6/d")
]
Timestamp = Annotated[
    datetime,
    PlainValidator(parse_timestamp),
    PlainSerializer(show_timestamp),
    _text("time", "2016-08-08 00:00"),
]
Moment = Annotated[
    float | datetime,
    PlainValidator(_parse_moment),
    PlainSerializer(lambda at: show_timestamp(at) if isinstance(at, datetime) else show_seconds(at)),
    _text("offset or time", "30h"),
]
Zone = Annotated[str, AfterValidator(_parse_zone)]
FilePath = Annotated[str, AfterValidator(resolve_path)]
Index = Annotated[int, Field(ge=0, lt=2**62)]
Indices = Annotated[
    list[Index], BeforeValidator(_listed, json_schema_input_type=int | list[int]), AfterValidator(_distinct)
]
AnyCase = BeforeValidator(lowered)
