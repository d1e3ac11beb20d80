"""Parses dates and times of day in their many spellings, to milliseconds of local time."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

from agents.grid.arrays import Bools, Floats
from cosim.core.clock import DAY_MS, HOUR_MS
from cosim.timeseries.table import SAMPLE, CellTable
from cosim.timeseries.zones import UNCLEAR, offset_ms

_WORD, _NTH = r"[A-Za-zäéû]{3,10}\.?", r"\d\d?(?:st|nd|rd|th)?"
_DATE = (
    rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.] ?\d\d?[-/.] ?(?:\d{{4}}|\d\d)|(?:19|20)\d\d[01]\d[0-3]\d"
    rf"|{_NTH}[-./ ]*{_WORD}[-,/ ]*(?:\d{{4}}|\d\d)|{_WORD} {_NTH},? \d{{4}}|\d{{4}}[- ]{_WORD}[- ]\d\d?"
)
_AM_PM = r" ?[AaPp]\.?[Mm]\.?"
_CLOCK = rf"\d\d?[:.h]\d\d(?:[:.]\d\d(?:[.,]\d+)?)?(?:{_AM_PM})?|\d\d?{_AM_PM}"
_ZONE = r"(?:UTC|GMT)? ?[-+]\d\d?(?::?\d\d)?|Z|[A-Z]{3,4}"
_WEEKDAY = r"(?:[A-Za-z]{2,10}\.?,? )??"
_PARTS = (
    rf"^(?:{_WEEKDAY}(?P<date>{_DATE})(?:T|_|:|,? +(?:at |- )?)?)?"
    rf"(?:(?P<clock>{_CLOCK}|\d{{4}}|\d{{6}})(?: Uhr| ?h)?(?: ?\(?(?P<zone>{_ZONE})\)?)?)?"
    rf"(?:(?: ?[-–/] ?| to | bis )(?:(?P<end_date>{_DATE})(?:T|,? +)?)?"
    rf"(?:(?P<end_clock>{_CLOCK})(?: Uhr)?(?: ?\(?(?:{_ZONE})\)?)?)?)?$"
)
_PATTERN = re.compile(_PARTS)
_OCLOCK = r"(?i) klo?\.? ?(\d)"
_HOUR_RANGE = r"(?i)(^| )(\d\d?) ?h? ?[-–] ?(\d\d?)(?: ?h| Uhr)?$"
_DIGIT_RANGE = r"^([0-2]\d):?(00|15|30|45) ?[-–_ ] ?([0-2]\d):?(00|15|30|45)$"
_WHOLE_NUMBER = r"^((?:19|20)\d\d[01]\d[0-3]\d(?:[0-2]\d(?:[0-5]\d){0,2})?)[.,]0$"
_DATE_AND_HOUR = r"^((?:19|20)\d\d(?:[01]\d[0-3]\d|-\d\d-\d\d[ T])[0-2]\d)$"
_ORDERS = {"day_first": (2, 1, 0), "month_first": (2, 0, 1), "year_first": (0, 1, 2)}
_EPOCH = date(1970, 1, 1)
_EXCEL_EPOCH_DAYS = 25569
_CORRECT = "correct the row"
_STATED_ORDERS = {"day_first": r"(?i)(dd|tt)[-/.]mm[-/.](yy|jj)", "month_first": r"(?i)mm[-/.]dd[-/.]yy"}


class _Months(parser.parserinfo):
    MONTHS = [  # noqa: RUF012
        (*english, german, german[:3])
        for english, german in zip(
            parser.parserinfo.MONTHS,
            "Januar Februar März April Mai Juni Juli August September Oktober November Dezember".split(),  # noqa: SIM905
            strict=True,
        )
    ]


_NAMED = parser.parser(_Months(dayfirst=True))


@dataclass(frozen=True)
class Timestamps:
    """The parts of a column's times in milliseconds, one entry a row. A part that a cell lacks is NaN."""

    day: Floats
    clock: Floats
    offset: Floats
    end_day: Floats
    end_clock: Floats


def _with_minutes(cell: str) -> str:
    """`Kl. 08-09` or `0800-0900` as `08:00 - 09:00`, and `2024020508` as `2024020508:00`."""
    # A table library may have saved 202402050800 as a number with a decimal place.
    cell = re.sub(_WHOLE_NUMBER, r"\1", re.sub(_OCLOCK, r" \1", f" {cell}").strip())
    if (hours := re.search(_HOUR_RANGE, cell)) and 0 < (int(hours[3]) - int(hours[2])) % 24 <= 6:
        return f"{cell[: hours.start(2)]}{hours[2]}:00 - {hours[3]}:00"
    return re.sub(_DATE_AND_HOUR, r"\1:00", re.sub(_DIGIT_RANGE, r"\1:\2 - \3:\4", cell))


def parts_of(cell: str) -> dict[str, str]:
    """The `date`, `clock` and further parts that a cell has. It is empty if the cell is no time."""
    match = _PATTERN.match(_with_minutes(" ".join(cell.split()))) if len(cell) < 100 else None
    parts = {name: text for name, text in match.groupdict().items() if text} if match else {}
    if "date" in parts:
        return parts if any(_day_ms(parts["date"], order) is not None for order in _ORDERS) else {}
    # On its own, 12.30 or 1230 is a number.
    return parts if re.search("[:hMm]", parts.get("clock", "")) else {}


def read_timestamps(table: CellTable, column: int, dates: str | None, zone_given: bool) -> Timestamps:
    """The times in a column. Every cell must be a date, a time of day, both, or an interval of them."""
    cells = pc.replace_substring_regex(table.text(column), r"[\s\pZ]{2,}|[\x{a0}\x{202f}]", " ")
    if any(_with_minutes(cell) != cell for cell in cells[:SAMPLE].to_pylist()):
        coded = cells.dictionary_encode()
        cells = pa.array(map(_with_minutes, coded.dictionary.to_pylist()), pa.string()).take(coded.indices)
    found = pc.extract_regex(cells, _PARTS)
    reject_invalid_times(table, column, found.is_null().to_numpy(zero_copy_only=False))
    day, clock, zone, end_day, end_clock = found.flatten()
    if sum(bool(re.fullmatch(r" ?-\d\d?:?\d\d", text)) for text in zone.unique().to_pylist()) > 2:
        # No zone has this many offsets: 00:00-00:15 is an interval.
        zone, end_clock = end_clock, pc.utf8_ltrim(zone, " -")
    order = dates or _order(table, column, day)

    def convert(texts: pa.Array, one: Callable[[str], float | None], remedy: str = _CORRECT) -> Floats:
        values = _parse_each(texts, one)
        reject_invalid_times(
            table, column, np.isnan(values) & pc.not_equal(texts, "").to_numpy(zero_copy_only=False), remedy
        )
        return values

    offset = _parse_each(zone, offset_ms)
    unclear = np.isnan(offset) & pc.not_equal(zone, "").to_numpy(zero_copy_only=False)
    if unclear.any() and not zone_given:
        row = int(unclear.argmax())
        raise table.error("zone", f'"{zone[row]}" {UNCLEAR}', row)
    remedy = f"check `dates: {dates}`, or {_CORRECT}" if dates else _CORRECT
    days = [convert(texts, lambda text: _day_ms(text, order), remedy) for texts in (day, end_day)]
    return Timestamps(days[0], convert(clock, _clock_ms), offset, days[1], convert(end_clock, _clock_ms))


def timestamps_from_counts(counts: Floats) -> Timestamps:
    """Times from Excel's days since 1900, or from Unix time in seconds or a fraction of them."""
    nothing, usual = np.full(len(counts), np.nan), np.median(np.nan_to_num(counts))
    if usual < 1e5:
        time, offset = np.round((counts - _EXCEL_EPOCH_DAYS) * 86400) * 1000, nothing
    else:
        time, offset = np.round(counts * 1000.0 ** (1 - np.floor(np.log10(usual / 1e8) / 3))), np.zeros(len(counts))
    time[(time < 0) | (time > 131 * 365 * DAY_MS)] = np.nan
    return Timestamps(time - time % DAY_MS, time % DAY_MS, offset, nothing, nothing)


def reject_invalid_times(table: CellTable, column: int, bad: Bools, remedy: str = _CORRECT) -> None:
    """Raises InputError for the first row that is `bad`, and quotes its cell."""
    if bad.any():
        row = int(bad.argmax())
        cell = table.cell(column, row)
        raise table.error("file", f'"{cell:.60}" is not a valid time; {remedy}', row)


def _parse_each(texts: pa.Array, one: Callable[[str], float | None]) -> Floats:
    """The function `one` applied to each text, with NaN for None. Each distinct text is parsed only once."""
    coded = texts.dictionary_encode()
    values = np.array([one(text) if text else None for text in coded.dictionary.to_pylist()], float)
    return values[coded.indices.to_numpy()]


def _order(table: CellTable, column: int, days: pa.Array) -> str:
    """The order of day, month and year that fits the most rows."""
    short = pc.match_substring_regex(days, r"^\d\d?[-/.] ?\d\d?[-/.]")
    if not pc.any(short).as_py():
        return "day_first"
    row = pc.index(short, True).as_py()
    example = days[row].as_py()
    orders = list(_ORDERS)[: 3 if re.fullmatch(r"\d\d-\d\d-\d\d", example) else 2]
    readings = {order: _parse_each(days, lambda text, order=order: _day_ms(text, order)) for order in orders}  # type: ignore[misc]
    fewest = min(np.isnan(reading).sum() for reading in readings.values())
    best = [order for order in orders if np.isnan(readings[order]).sum() == fewest]
    same = all(np.array_equal(readings[best[0]], readings[order], equal_nan=True) for order in best)
    stated = [order for order, form in _STATED_ORDERS.items() if re.search(form, " ".join(table.labels[column]))]
    if len(stated) == 1 and stated[0] in best:
        return stated[0]
    # Nobody writes the month first with dots.
    if same or fewest or "." in example:
        return best[0]
    row = int(np.any([readings[order] != readings[best[0]] for order in best], axis=0).argmax())
    remedy = " or ".join(f"`dates: {order}`" for order in best)
    raise table.error("dates", f'"{table.cell(column, row)}" can be read as more than one date; add {remedy}', row)


def _day_ms(text: str, order: str) -> float | None:
    with suppress(ValueError, OverflowError):
        if re.search("[A-Za-z]", text):
            spaced = re.sub(r"[-./]", " ", text)
            day, again = (_NAMED.parse(spaced, default=datetime(2000 + n, n, n)).date() for n in (1, 3))
            if day != again:
                return None
        else:
            fields = re.findall(r"\d+", text) if not text.isdigit() else [text[:4], text[4:6], text[6:]]
            year, month, number = (fields[at] for at in _ORDERS["year_first" if len(fields[0]) == 4 else order])
            century = 0 if len(year) == 4 else 2000 if int(year) < 70 else 1900
            day = date(century + int(year), int(month), int(number))
        if 1900 <= day.year <= 2100:
            return (day - _EPOCH).days * DAY_MS
    return None


def _clock_ms(text: str) -> float | None:
    """A time of day in milliseconds after midnight, up to 24:00. None if it is not valid."""
    match = re.match(r"(\d\d?)[:.h]?(\d\d)?[:.]?(\d\d(?:[.,]\d+)?)? ?([ap])?", text.lower())
    assert match
    hour, minute, second = int(match[1]), int(match[2] or 0), float((match[3] or "0").replace(",", "."))
    if match[4]:
        hour = hour % 12 + 12 * (match[4] == "p") if hour <= 12 else 99
    time = hour * HOUR_MS + minute * 60_000 + round(second * 1000)
    return time if minute < 60 and second < 60 and time <= DAY_MS else None
