"""Which hemisphere a time zone lies in, from the coordinates in the IANA time zone database."""

from functools import cache
from importlib.resources import files
from zoneinfo import ZoneInfo

SOUTHERN_SHIFT_DAYS = 182
"""26 weeks. Northern data are moved by this much for a southern zone, which keeps the season and the weekday."""


@cache
def is_southern(zone: ZoneInfo) -> bool:
    """Whether the zone's principal city is south of the equator. A zone with no place, such as UTC, is not."""
    database = files("tzdata.zoneinfo")
    rows = (line.split("\t") for line in database.joinpath("zone.tab").read_text("utf-8").splitlines())
    southern = {row[2]: row[1].startswith("-") for row in rows if not row[0].startswith("#")}
    if zone.key in southern:
        return southern[zone.key]
    # The table leaves out a zone's other names, such as Australia/Canberra. Their files are copies of the zone's.
    own = database.joinpath(zone.key)
    rules = own.read_bytes() if own.is_file() else b""
    return any(south and database.joinpath(name).read_bytes() == rules for name, south in southern.items())
