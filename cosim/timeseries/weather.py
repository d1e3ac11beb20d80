"""Weather files: EnergyPlus's EPW and NREL's TMY3. Both give local standard time, at the end of each interval."""

import io
import re
import warnings
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa

from cosim.timeseries.layout import Rows, check_size, table_of
from cosim.timeseries.table import CellTable, input_error, normalised
from cosim.timeseries.zones import offset_name

_TMY3_DATE, _TMY3_TIME = "date (mm/dd/yyyy)", "time (hh:mm)"
_EPW_COLUMNS = {
    "ghi": ("GHI (W/m2)", "Global horizontal radiation", 9999),
    "dni": ("DNI (W/m2)", "Direct normal radiation", 9999),
    "dhi": ("DHI (W/m2)", "Diffuse horizontal radiation", 9999),
    "temp_air": ("Temperature (°C)", "Dry bulb temperature", 99.9),
    "wind_speed": ("Wind speed (m/s)", "Wind speed", 999),
}
"""By pvlib's name: the header, the format's own name, and the lowest value that means missing data."""


def epw_start(head: Sequence[Sequence[str]]) -> int | None:
    """The row at which an EPW file starts, if this is one."""
    firsts = [row[0].strip().upper() for row in head]
    return firsts.index("LOCATION") if "LOCATION" in firsts and "DATA PERIODS" in firsts else None


def tmy3_start(head: Sequence[Sequence[str]]) -> int | None:
    """The row with the station of a TMY3 file, if this is one."""
    top = next((at for at, row in enumerate(head) if {_TMY3_DATE, _TMY3_TIME} <= set(map(normalised, row[:100]))), 0)
    return next((at for at, row in enumerate(head[:top]) if len(row) >= 7 and row[0].strip().isdigit()), None)


def read_tmy3(name: str, numbered: Rows, start: int, separator: str) -> CellTable:
    """The table of a TMY3 file, which is a plain one below the row `start` that describes the station."""
    rows = islice(numbered, start, None)
    zone = _zone_note(name, *next(rows), 3)
    table = table_of(name, rows, separator)
    headers = [f"{header} end" if normalised(header) == _TMY3_TIME else header for header in table.headers]
    return replace(table, headers=headers, notes=[zone])


def read_epw(name: str, numbered: Rows, start: int, separator: str) -> CellTable:
    """The irradiance, temperature and wind speed of an EPW file that begins at the row `start`."""
    rows = islice(numbered, start, None)
    line, location = next(rows)
    zone = _zone_note(name, line, location, 8)
    if location[4].strip() == "ECMWF/ERA":
        # PVGIS writes the site's zone into the header, but leaves the rows in UTC.
        zone = ["Time zone: UTC"]
    periods = next(row for _, row in rows if row[0].strip().upper() == "DATA PERIODS")
    per_hour = int(periods[2]) if re.fullmatch(r"[1-9]\d?", "".join(periods[2:3]).strip()) else 1
    lines: list[int] = []
    texts = []
    for line, row in rows:
        # Old files end after the 32nd field.
        if len(row) < 32 or any(row[35:]):
            raise input_error(
                "file", f"{name}, line {line}: the row has {len(row)} cells, not the 35 of EPW; correct it"
            )
        check_size(name, line, 0, 35 * len(lines))
        lines.append(line)
        texts.append(",".join(re.sub(r'["\r\n]', "", cell).replace(",", ".") for cell in row[:35]))
    if not lines:
        raise input_error("file", f"{name} has no rows below its header; export it again")
    if (data := _parsed(texts)) is None:
        bad = bisect_left(range(len(texts)), True, key=lambda last: _parsed(texts[: last + 1]) is None)
        raise input_error(
            "file", f"{name}, line {lines[bad]}: the year, month, day and hour are not a valid time; correct the row"
        )

    # pvlib gives all rows of an hour the hour's start.
    starts, hours = data.index.tz_localize(None), data.groupby(level=0)
    if per_hour > 1:
        if (odd := hours["hour"].transform("size").to_numpy() != per_hour).any():
            message = f"the hour does not have the {per_hour} rows that DATA PERIODS states; complete it"
            raise input_error("file", f"{name}, line {lines[odd.argmax()]}: {message}")
        starts += pd.to_timedelta(hours.cumcount().to_numpy() * 3600 // per_hour, "s")
    ends = starts + pd.Timedelta(seconds=3600 // per_hour)
    labels = [["Start"], ["End"]]
    columns = [pa.array(times.strftime("%Y-%m-%d %H:%M:%S"), pa.string()) for times in (starts, ends)]
    for key, (header, title, missing) in _EPW_COLUMNS.items():
        labels.append([title, header])
        cells = data[key].mask(pd.to_numeric(data[key], errors="coerce") >= missing)
        # A column with a damaged cell stays text, and is refused with its line if an entry uses it.
        columns.append(pa.array(cells.fillna("").astype(str) if cells.dtype == object else cells.astype(float)))
    return CellTable(name, [names[-1] for names in labels], labels, columns, np.array(lines), [zone], ",")


def _parsed(rows: list[str]) -> pd.DataFrame | None:
    """pvlib's reading of these rows of data, or None if one has no valid time."""
    from pvlib.iotools import read_epw

    # A plain header, since a place name with a comma, or a longer comment, would mislead pvlib.
    header = ["LOCATION,,,,,,0,0,0,0", *["-"] * 6, "," * 34]
    try:
        with warnings.catch_warnings(action="ignore"):
            return read_epw(io.StringIO("\n".join(header + rows)))[0]
    except (ValueError, TypeError):
        return None


def _zone_note(name: str, line: int, row: Sequence[str], at: int) -> list[str]:
    """The file's zone, which `row[at]` gives in hours from UTC, as a row of a title."""
    text = "".join(row[at : at + 1]).strip().replace(",", ".")
    if not re.fullmatch(r"[-+]?\d\d?(\.\d*)?(e0)?", text) or abs(float(text)) > 14:
        message = f'"{text:.40}" in cell {at + 1} is not the time zone in hours from UTC; correct the row'
        raise input_error("file", f"{name}, line {line}: {message}")
    return [f"Time zone: {offset_name(round(float(text) * 60))}"]
