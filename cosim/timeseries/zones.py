"""Time zones, as entries and files name them."""

import re
from datetime import datetime, timedelta, timezone, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

import pandas as pd

from agents.grid.arrays import Floats

_OFFSET = re.compile(r"(?:UTC|GMT)? ?([-+]?)(\d\d?)(?::?([0-5]\d)|\.0)?", re.IGNORECASE)
_REGIONS = {"CET": "Europe/Brussels", "MEZ": "Europe/Berlin", "EET": "Europe/Athens", "WET": "Europe/Lisbon"}
_HOURS = {
    "Z": 0,
    "UTC": 0,
    "GMT": 0,
    "WET": 0,
    "WEST": 1,
    "CET": 1,
    "MEZ": 1,
    "CEST": 2,
    "MESZ": 2,
    "EET": 2,
    "EEST": 3,
}
UNCLEAR = (
    "is not one clear zone; add `zone` with the file's region (Area/City) if its clock has summer time, "
    "or else with its offset (UTC+hours)"
)
MENTION = re.compile(
    r"(?<![A-Za-z])((?i:UTC|GMT)(?: ?[-+−]\d\d?(?::?\d\d)?)?|(?i:CES?T|MES?Z|EES?T)|WES?T|(?!DST)[A-Z]{1,2}[SD]T"
    r"|(?:Africa|America|Asia|Atlantic|Australia|Europe|Pacific|Etc|US)/[-+\w/]+)(?![A-Za-z])"
)
"""The pattern of a time zone's name in a longer text, ambiguous names included."""


@cache
def _names() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}


def offset_ms(text: str) -> int | None:
    """How far ahead of UTC a suffix such as `+01:00`, `UTC-7` or `CEST` is."""
    text = text.replace("−", "-").strip("() ").upper()
    if text in _HOURS:
        return _HOURS[text] * 3_600_000
    if not (match := _OFFSET.fullmatch(text)) or int(match[2]) > 14:
        return None
    return (-1 if match[1] == "-" else 1) * (int(match[2]) * 60 + int(match[3] or 0)) * 60_000


def zone_named(text: str) -> tzinfo | None:
    """A region or a fixed offset. `CET` and `CET/CEST` are the region, with its summer time."""
    text = text.strip()
    if name := _REGIONS.get(text.upper().partition("/")[0]) or _names().get(text.lower()):
        return ZoneInfo(name)
    offset = offset_ms(text)
    return None if offset is None else timezone(timedelta(milliseconds=offset))


def offset_name(minutes: int) -> str:
    """The name of an offset in minutes ahead of UTC, such as UTC-6 or UTC+5:30."""
    hours, rest = divmod(abs(minutes), 60)
    return f"UTC{'-' if minutes < 0 else '+'}{hours}" + (f":{rest:02}" if rest else "")


def standard_time(zone: tzinfo, time_ms: int) -> str:
    """The name of the zone's offset outside summer time, in the year of this time."""
    year = pd.Timestamp(time_ms, unit="ms").year
    offset = min(zone.utcoffset(datetime(year, month, 15)) or timedelta() for month in (1, 7))
    return offset_name(offset // timedelta(minutes=1))


def clocks_may_change(wall_ms: Floats) -> bool:
    """Whether all these times are early on a Sunday in spring or autumn, when most regions change their clocks."""
    times = pd.to_datetime(wall_ms, unit="ms")
    return bool(((times.dayofweek == 6) & (times.hour <= 4) & times.month.isin([3, 4, 9, 10, 11])).all())
