"""Layouts other than a row for each time: wide sheets, numbered intervals, NEM12, EPW, TMY3 and typical years."""

import io
import zipfile
from pathlib import Path

import nemreader
import numpy as np
import openpyxl
import pandas as pd
import pvlib
import pytest
from series_files import profile, refusal, series, table

from cosim.timeseries.units import unit_in


@pytest.fixture
def csv(write):
    return lambda text: write(text, "meter.csv")


def lines(*rows):
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


def as_workbook(path):
    book = openpyxl.Workbook()
    sheet = book.create_sheet("Data")
    for line in path.read_text().splitlines():
        sheet.append(
            [float(cell) if cell.replace(".", "", 1).isdigit() and "." in cell else cell for cell in line.split(",")]
        )
    book.save(path.with_suffix(".xlsx"))
    return path.with_suffix(".xlsx")


SAVED = {
    "as it is": lambda text: text,
    "with a title": lambda text: "Export of the barn\n\n" + text,
    "with semicolons": lambda text: text.replace(",", ";").replace(".5", ",5"),
    "with padded rows": lambda text: "".join(row + "," * (60 - row.count(",")) + "\r\n" for row in text.splitlines()),
}


@pytest.fixture(params=[*SAVED, "in Excel"])
def saved(request, csv):
    """Writes a file in each way that a spreadsheet or its user saves it."""
    return lambda text: csv(SAVED[request.param](text)) if request.param in SAVED else as_workbook(csv(text))


@pytest.mark.parametrize(
    "form",
    [
        "2024-02-05 Kl. {0:02}-{1:02}",
        "05.02.2024 {0}-{1} Uhr",
        "2024-02-05 {0:02}h - {1:02}h",
        "2024-02-05;{0:02}\u00a0-\u00a0{1:02}",
        "2024-02-05;{0:02}00-{1:02}00",
        "2024-02-05 kl. {0:02}:00",
        "20240205{0:02}",
        "20240205{0:02}00.0",
        "2024-02-05T{0:02}",
    ],
)
@pytest.mark.parametrize("midnight", [0, 24])
def test_hours_may_be_written_without_minutes(csv, form, midnight):
    rows = "".join(f"{form.format(hour, hour + 1 if hour < 23 else midnight)};{hour},5\n" for hour in range(24))
    path = csv("Date;" + "Hours;" * (";" in form) + "kW\n" + rows)
    assert series(path, "2024-02-05", 24) == [hour + 0.5 for hour in range(24)]


HOURS = {
    "starts": [f"{hour:02}:00" for hour in range(24)],
    "ends": [f"{hour}:00" for hour in range(1, 25)],
    "ends up to 0:00": [f"{hour % 24}:00" for hour in range(1, 25)],
    "ranges": [f"{hour:02}:00-{hour + 1:02}:00" for hour in range(24)],
    "ranges of hours": [f"{hour}-{hour + 1}" for hour in range(24)],
    "twelve hours": [f"{(hour - 1) % 12 + 1}:00 {'AP'[hour // 12]}M" for hour in range(24)],
    "numbers from 1": [f"H{hour}" for hour in range(1, 25)],
    "numbers from 0": list(range(24)),
}
DAY = [(7 * hour) % 11 + 0.5 for hour in range(24)]


@pytest.mark.parametrize("header", HOURS)
def test_a_row_for_each_day_has_its_times_in_the_header(csv, header):
    days = [[4711, f"2024-04-{day}", *np.add(DAY, day), 999.5, "kWh"] for day in (16, 15)]
    path = csv(lines(["Meter", "Day", *HOURS[header], "Total", "Unit"], *days))
    assert series(path, "2024-04-15", 48) == [*np.add(DAY, 15), *np.add(DAY, 16)]


def test_a_row_for_each_day_may_have_its_date_in_three_columns(csv):
    path = csv(lines(["Year", "Month", "Day", *HOURS["numbers from 1"]], [2024, 4, 15, *DAY]))
    assert series(path, "2024-04-15", 24, unit="kW") == DAY


def test_rows_for_each_day_and_register_need_the_where_key(saved):
    rows = [["2024-04-15", "Import", *DAY], ["2024-04-15", "Export", *[1] * 24]]
    path = saved(lines(["Day", "Register", *(f"{time} [kW]" for time in HOURS["starts"])], *rows))
    assert '`where: {"Register": ["Import"]}`' in refusal(path, "2024-04-15", 24)
    assert series(path, "2024-04-15", 24, where={"Register": "Import"}) == DAY


def test_a_column_for_each_day_has_its_times_in_the_rows(saved):
    rows = [[time, value, value + 1, 2] for time, value in zip(HOURS["starts"], DAY, strict=True)]
    path = saved(lines(["Time", "2024-04-15", "2024-04-16", "2024-04-17"], *rows))
    assert series(path, "2024-04-15", 49, unit="kW") == [*DAY, *np.add(DAY, 1), 2]


def test_times_may_run_along_the_header(saved):
    times = [f"2024-02-05T{hour:02}:00:00Z" for hour in range(8, 12)]
    text = lines(
        ["Name", "Unit", *times, "Sum"], ["Barn", "kWh", 3, 4.5, 5, 2, 14.5], ["Roof", "W", 0, 100, 200, 0, 300]
    )
    path = saved(text)
    assert series(path, "2024-02-05 09:00", 4, ignore="Roof") == [3, 4.5, 5, 2]
    assert series(path, "2024-02-05 09:00", 4, column="roof") == [0, 0.1, 0.2, 0]


def test_damage_in_a_wide_sheet_is_refused_with_its_place(csv):
    header = ["Name", *(f"2024-02-05 {hour}:00" for hour in range(10, 15))]
    assert "column 6" in refusal(csv(lines(header, ["kW", 1, 2, 3, 4, "x5"])), "2024-02-05 10:00", 2)
    assert "column 3" in refusal(csv(lines(header, ["kW", 1, "x5", 3, 4, 5])), "2024-02-05 10:00", 2)
    assert "line 2" in refusal(csv(lines(header, ["kW", 1, 2, 3, 4])), "2024-02-05 10:00", 2)


@pytest.mark.parametrize(
    ("first", "changed", "hours"), [("2024-03-30", "2024-03-31", 23), ("2024-10-26", "2024-10-27", 25)]
)
@pytest.mark.parametrize("layout", ["Hour", "Settlement Period", "wide"])
def test_numbered_intervals_count_through_a_change_of_the_clocks(csv, first, changed, hours, layout):
    per_hour = 1 if layout == "Hour" else 2
    days = {first: range(1, 24 * per_hour + 1), changed: range(1, hours * per_hour + 1)}
    if layout == "wide":
        text = lines(["Date", *range(1, 51)], *([day, *ns, *[""] * (50 - len(ns))] for day, ns in days.items()))
    else:
        text = lines(["Date", layout, "Power"], *([day, n, n] for day, ns in days.items() for n in ns))
    expected = [n for ns in days.values() for n in ns]
    assert series(csv(text), first, len(expected), 60 // per_hour, unit="kW") == expected


@pytest.mark.parametrize(
    ("header", "unit"),
    [
        ("Import T1 kWh", "kWh"),
        ("Register 1.8.0 kWh", "kWh"),
        ("L1 W", "W"),
        ("Battery 9.8 kWh", None),
        ("Energy kW h", "kWh"),
        ("Energy [K Wh]", "kWh"),
        ("Energy [kilowatt-hours]", "kWh"),
        ("Power (Watts)", "W"),
        ("Load [MWh/h]", "MW"),
        ("ssrd (J m**-2)", "J/m2"),
        ("G [W m-2]", "W/m2"),
    ],
)
def test_units_are_found_in_other_spellings(header, unit):
    assert getattr(unit_in(header), "name", None) == unit


def test_irradiation_in_joules_becomes_irradiance(csv):
    path = csv(table("G [J/cm²]", "2024-06-03", [42, 21, 42], "10min"))
    assert series(path, "2024-06-03", 2, 10, target="sgen") == [700, 350]
    assert "peak 700 W/m2" in profile(path, target="sgen").description


HALF_HOURS = [n % 7 + 0.5 for n in range(48)]


def channel(suffix, unit="kWh", minutes=30):
    return [200, "NMI0000001", "E1E2B1", suffix, suffix, "", "M1", unit, minutes, ""]


def day(date, values=HALF_HOURS, quality="A", updated="20240201030000"):
    return [300, date, *values, quality, "", "", updated, ""]


def nem12(*records):
    return lines([100, "NEM12", "202402010300", "SENDER", "RECEIVER"], *records, [900])


def test_nem12_agrees_with_nemreader_and_keeps_market_time_in_summer(saved):
    text = nem12(channel("E1"), day(20240115), day(20240116, HALF_HOURS[::-1]), [500, "O", "S1", "20240116050505", 12])
    readings = nemreader.NEMFile("").parse_nem_file(io.StringIO(text)).readings["NMI0000001"]["E1"]
    # Sydney's clocks are an hour ahead of the market's in January.
    assert series(saved(text), "2024-01-15 01:00", 96, 30, "Australia/Sydney") == [2 * r.read_value for r in readings]


def test_nem12_channels_are_columns_with_their_own_units_and_intervals(csv):
    e2, b1 = [channel("E2", "Wh", 15), day(20240115, [250] * 96)], [channel("B1"), day(20240115, [3] * 48)]
    path, run = csv(nem12(channel("E1"), day(20240115), *e2, *b1)), ("2024-01-15 00:00+10:00", 48, 30)
    assert "B1 feed-in" in refusal(path, *run)
    assert series(path, *run, column=["E1", "E2"]) == [2 * value + 1 for value in HALF_HOURS]
    assert series(path, *run, column="B1", target="sgen") == [6] * 48


def test_nem12_null_data_is_a_gap_and_a_later_update_wins(csv):
    events = [400, 1, 2, "A", "", ""], [400, 3, 4, "N", "", ""], [400, 5, 48, "A", "", ""]
    revised = day(20240115, [2, 2, 0, 0, *[2] * 44], "V", "20240301000000")
    path = csv(nem12(channel("E1"), revised, *events, day(20240115), day(20240116, [0] * 48, "N")))
    assert series(path, "2024-01-15 00:00+10:00", 96, 30, fill="hold") == [4] * 96
    assert "gap from 2024-01-15 01:00 to 2024-01-15 02:00" in refusal(path, "2024-01-15", 8, 30, "Australia/Brisbane")


@pytest.mark.parametrize(
    "record",
    [
        day(20240116, HALF_HOURS[1:]),
        day(20240116, HALF_HOURS * 2),
        day(20240116, ["x", *HALF_HOURS[1:]]),
        day(20240116)[:20],
        day(20240132),
        day(20240115, [1] * 48),
        channel("E2", minutes=0),
        [400, 1, 49, "A", "", ""],
        [301, *day(20240116)[1:]],
    ],
)
def test_a_damaged_nem12_record_is_refused_with_its_line(csv, record):
    path = csv(nem12(channel("E1"), day(20240115), record))
    assert "meter.csv, line 4:" in refusal(path, "2024-01-15", 1, fill="zero")


def test_nem13_and_archives_are_refused_by_name(csv, tmp_path):
    assert "NEM13" in refusal(csv(nem12([250, "NMI", 11, 20240115]).replace("NEM12", "NEM13")), "2024-01-15", 1)
    with zipfile.ZipFile(tmp_path / "meter.zip", "w") as archive:
        archive.writestr("meter.csv", nem12(channel("E1"), day(20240115)))
    assert "unpack it" in refusal(tmp_path / "meter.zip", "2024-01-15", 1)


def epw(days, ghi=DAY, hours_east="5.5", source="Invented"):
    per_hour = len(ghi) // 24
    rows = [
        [*date, 1 + n // per_hour, 60 * (1 + n % per_hour) // per_hour, "?9", *[1] * 7, value, *[0] * 21]
        for date in days
        for n, value in enumerate(ghi)
    ]
    titles = ["DESIGN CONDITIONS", "TYPICAL/EXTREME PERIODS", "GROUND TEMPERATURES", "HOLIDAYS/DAYLIGHT SAVINGS"]
    return lines(
        ["LOCATION", "Nowhere", "-", "XXX", source, 1, 20, 80, hours_east, 100],
        *([title, 0] for title in [*titles, "COMMENTS 1", "COMMENTS 2"]),
        ["DATA PERIODS", 1, per_hour, "Data", "Sunday", "1/1", "12/31"],
        *rows,
    )


SUN = {"target": "sgen", "column": "GHI"}


def test_epw_hours_end_at_their_number_in_the_files_standard_time(saved):
    assert series(saved(epw([(1999, 6, 15)])), "1999-06-15 00:00+05:30", 24, **SUN) == DAY


def test_epw_may_have_several_rows_an_hour(csv):
    assert series(csv(epw([(1999, 6, 15)], DAY * 4)), "1999-06-15 00:00+05:30", 96, 15, **SUN) == DAY * 4


def test_epw_from_pvgis_is_in_utc(csv):
    assert series(csv(epw([(1999, 6, 15)], source="ECMWF/ERA")), "1999-06-15 00:00Z", 24, **SUN) == DAY


def test_epw_marks_a_missing_value_with_9999(csv):
    path = csv(epw([(1999, 6, 15)], [100, 9999, 300, *DAY[3:]]))
    assert "line 10" in refusal(path, "1999-06-15 00:00+05:30", 3, **SUN)
    assert series(path, "1999-06-15 00:00+05:30", 3, fill="interpolate", **SUN) == [100, 200, 300]


@pytest.mark.parametrize(("old", "new"), [("6,15,3,", "6,31,3,"), ("6,15,3,", "6,15,x,"), ("3,60,?9,1,1,1,1,", "3,")])
def test_a_damaged_epw_row_is_refused_with_its_line(csv, old, new):
    assert "line 11:" in refusal(csv(epw([(1999, 6, 15)]).replace(old, new, 1)), "1999-06-15", 1, **SUN)


def test_a_whole_tmy3_year_agrees_with_pvlib():
    path = Path(pvlib.__file__).parent / "data" / "723170TYA.CSV"
    data, station = pvlib.iotools.read_tmy3(path)
    assert station["TZ"] == -5
    assert data.index.year.nunique() > 5
    assert series(path, "2023-01-01 00:00-05:00", 8760, region="America/New_York", **SUN) == data["ghi"].tolist()


def test_a_short_tmy3_file_is_month_first_and_stamped_at_the_ends(saved):
    header = [1, "SITE", "AK", -9.5, 55, -160, 7], ["Date (MM/DD/YYYY)", "Time (HH:MM)", "GHI (W/m^2)", "GHI source"]
    path = saved(lines(*header, *(["06/02/1997", f"{hour}:00", hour, 1] for hour in (11, 12, 13))))
    assert series(path, "1997-06-02 10:00-09:30", 3, **SUN) == [11, 12, 13]


@pytest.fixture
def typical(csv):
    """Each day's value is its month times 100 plus its number."""
    days = pd.date_range("2001-01-01", "2001-12-31 18:00", freq="6h")
    years = [2012, 2008, 2015, 2015, 2007, 2011, 2009, 2016, 2005, 2010, 2006, 2013]
    return csv(lines(["time(UTC)", "kW"], *([f"{years[t.month - 1]}{t:%m%d:%H%M}", f"{t:%m%d}"] for t in days)))


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("2012-06-30", [630, 701, 702]),
        ("2009-07-01", [701, 702, 703]),
        ("2023-02-28", [228, 301, 302]),
        ("2024-02-28", [228, 228, 301]),
        ("2024-12-31", [1231, 101, 102]),
    ],
)
def test_a_typical_year_holds_for_the_year_of_the_run(typical, start, expected):
    assert series(typical, start, 3, 1440, "UTC") == expected


def test_a_typical_epw_year_joins_its_months(csv):
    assert series(csv(epw([(1999, 6, 30), (1985, 7, 1)])), "2024-06-30 00:00+05:30", 48, **SUN) == DAY * 2


def test_measured_months_of_different_years_stay_in_their_years(csv):
    path = csv(table("kW", "2024-01-15", [1] * 48) + table("kW", "2023-10-15", [2] * 48))
    assert series(path, "2023-10-15", 1) == [2]
    assert refusal(path, "2024-10-15", 1, fill="zero").endswith(
        "change `time`, or add `align: season` to move the data"
    )
    assert refusal(path, "2023-12-15", 1, fill="zero").endswith("change `time`")
