"""Files as they are exported give the right values at the right times, or an error with its line."""

import zipfile
from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import openpyxl
import pandas as pd
import pytest

from cosim.core.errors import InputError
from cosim.timeseries import files, layout
from cosim.timeseries.readings import read
from cosim.timeseries.settings import ProfileSettings
from cosim.timeseries.units import unit_in

NOON_UTC = datetime(2024, 1, 13, 12)
TIMES = pd.date_range("2024-01-13 13:00", periods=4, freq="15min")
KW = [1200.5, 0.25, -3.0, 40.0]


def readings(path, **keys):
    return read(ProfileSettings(**{"target": "load", "file": str(path), **keys}), ZoneInfo("Europe/Berlin"), ("",))


def assert_reads(path, values=KW, start=NOON_UTC, minutes=15, factor=1e-3, **keys):
    data = readings(path, **keys)
    expected = pd.date_range(start, periods=len(values) + 1, freq=f"{minutes}min")
    assert pd.to_datetime(data.edges_ms, unit="ms").tolist() == expected.tolist()
    np.testing.assert_allclose(data.values[:, 0], np.array(values) * factor)


def refused(path, **keys):
    with pytest.raises(InputError) as error:
        readings(path, **keys)
    return str(error.value)


def rows(form="{t:%Y-%m-%d %H:%M},{v}", times=TIMES, values=KW):
    step = timedelta(minutes=15)
    return "".join(form.format(t=t, e=t + step, v=v) + "\n" for t, v in zip(times, values, strict=True))


@pytest.fixture
def csv(write):
    return lambda text: write(text, "meter.csv")


@pytest.fixture
def workbook(tmp_path):
    def save(number_format="General", **sheets):
        book = openpyxl.Workbook()
        for title, content in sheets.items():
            sheet = book.create_sheet(title)
            for row in content:
                sheet.append(row)
            for cell in sheet["B"] if number_format != "General" else ():
                cell.number_format = number_format
        book.save(tmp_path / "meter.xlsx")
        return tmp_path / "meter.xlsx"

    return save


PLAIN = "Time,Power (kW)\n" + rows()
LAYOUTS = {
    "plain": PLAIN,
    "tabs": PLAIN.replace(",", "\t"),
    "bars and spaces": PLAIN.replace(",", " | "),
    "old line ends": PLAIN.replace("\n", "\r"),
    "decimal commas": "sep=;\nTime;Power (kW)\n" + rows("{t:%Y-%m-%d %H:%M};{v}").replace(".", ","),
    "title and footer": "Barn, east; 2024\nFrom,2024-01-13\n\n" + PLAIN + "\nTotal,1237.75\n4 rows\n",
    "unit row": "Time,Power\n,kW\n" + rows(),
    "unit row that names the time": "Time,Power\nlocal,[kW]\n" + rows(),
    "unit in a note": "Unit: kW\nTime,Power\n" + rows(),
    "unit in the footer": "Time,P\n" + rows() + "\nP: power at the barn (kW)\n",
    "unit in the cells": "Time,Power\n" + rows("{t},{v} kW"),
    "unit column": "Time,Power,Unit\n" + rows("{t},{v},kW"),
    "wide brackets": "Time,Power （kW）\n" + rows(),
    "header with a spare name": "Time,Power (kW),Area\n" + rows(),
    "remarks left out": "Time,Power (kW),Note\n" + rows("{t},{v},ok").replace("25,ok", "25"),
    "time last": "Power (kW),Time\n" + rows("{v},{t}"),
    "reversed": "Time,Power (kW)\n" + rows(times=TIMES[::-1], values=KW[::-1]),
    "two overlapping exports": PLAIN + "\n# second export\n" + PLAIN,
    "date and time": "Date,Time,p_kw\n" + rows("{t:%d/%m/%Y},{t:%H:%M},{v}"),
    "fields": "Year,Month,Day,Hour,Minute,p_kw\n" + rows("{t:%Y,%m,%d,%H,%M},{v}"),
    "interval": "Period,p_kw\n" + rows("{t:%d.%m.%Y %H:%M} - {e:%d.%m.%Y %H:%M},{v}"),
    "interval of clock times": "Date,Period,p_kw\n" + rows("{t:%d.%m.%Y},{t:%H:%M}-{e:%H:%M},{v}"),
    "end before start": "To,From,p_kw\n" + rows("{e},{t},{v}"),
    "only the end": "Interval end,p_kw\n" + rows("{e},{v}"),
    "a header with `to`": "Time (rounded to minutes),p_kw\n" + rows(),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_layout_gives_the_same_series(csv, name):
    assert_reads(csv(LAYOUTS[name]))


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%dT%H:%M:%S.000+01:00",
        "%Y-%m-%d %H:%M:%S +0100",
        "%Y/%m/%d %H:%M CET",
        "%d.%m.%y %H:%M Uhr",
        "%m/%d/%Y %I:%M %p",
        "%d-%b-%Y %H:%M",
        "%d. Januar %Y %H:%M",
        '"%a, %B %d, %Y %H:%M"',
        "%Y%m%d:%H%M",
        "%Y%m%d%H%M%S",
    ],
)
def test_dates_are_read_in_every_spelling(csv, form):
    assert_reads(csv("Time,p_kw\n" + rows("{t:" + form + "},{v}")))


@pytest.mark.parametrize("counts", [1705147200 + 900 * np.arange(4), 1705147200_000 + 900_000 * np.arange(4)])
def test_unix_times_are_in_utc(csv, counts):
    assert_reads(csv("timestamp,p_kw\n" + "".join(f"{t},{v}\n" for t, v in zip(counts, KW, strict=True))))


def test_excel_day_numbers_are_local(csv):
    assert_reads(csv("Time,p_kw\n" + "".join(f"{45304 + (52 + n) / 96:.6f},{v}\n" for n, v in enumerate(KW))))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_headers_survive_every_usual_encoding(csv, encoding):
    path = csv(("Zeit;Börse [€/kWh];Größe\n" + rows("{t};{v};1")).encode(encoding))
    assert_reads(path, factor=1, target="price", column="börse")


@pytest.mark.parametrize(
    "cells",
    [
        ["1.200,5", "0,25", "-3", "40"],
        ["1,200.50", ".25", "(3)", "+40"],
        ["1\u00a0200,5", "0,25", "−3", "40,"],
        ["1'200.5", "2.5e-1", "3-", "4E1"],
    ],
)
def test_numbers_are_read_in_every_spelling(csv, cells):
    assert_reads(csv("Time;p_kw\n" + rows("{t};{v}", values=cells)))


@pytest.mark.parametrize("form", ["{t};{v}", "{t},{v}"])
def test_a_mark_before_three_digits_needs_the_decimal_key(csv, form):
    path = csv(form.format(t="Time", v="p_kw\n") + rows(form, values=["980", "1.234", "2.000", "7"]))
    assert refused(path).startswith('decimal: meter.csv, line 3: "1.234"')
    assert_reads(path, [980, 1234, 2000, 7], decimal=",")
    assert_reads(path, [980, 1.234, 2, 7], decimal="point")


def test_a_date_that_reads_two_ways_needs_the_dates_key(csv):
    path = csv("Time,p_kw\n" + rows("01/02/2024 {t:%H:%M},{v}"))
    assert refused(path).startswith("dates: meter.csv, line 2")
    assert_reads(path, start="2024-02-01 12:00", dates="day_first")
    assert_reads(path, start="2024-01-02 12:00", dates="month_first")


@pytest.mark.parametrize(
    ("text", "keys", "hour"),
    [
        ("Time (UTC),p_kw\n", {}, 13),
        ("utc_timestamp,p_kw\n", {}, 13),
        ("Time (EET/EEST),p_kw\n", {}, 11),
        ("# Time zone: America/Denver\nTime,p_kw\n", {}, 20),
        ("Site,Time Zone,Height\nBarn,-7,20\nTime,p_kw\n", {}, 20),
        ("Database: PVGIS\n\nTime,p_kw\n", {}, 13),
        ("Time (UTC),p_kw\n", {"zone": "UTC-7"}, 20),
    ],
)
def test_the_zone_is_the_entrys_else_the_files(csv, text, keys, hour):
    assert_reads(csv(text + rows()), start=NOON_UTC.replace(hour=hour), **keys)


@pytest.mark.parametrize("text", ["Time (CST),p_kw\n", "Time zone: Pacific\nTime,p_kw\n"])
def test_an_unclear_zone_needs_the_zone_key(csv, text):
    assert refused(csv(text + rows())).startswith("zone:")


def clock_rows(day, clocks, values):
    return "Time,p_kw\n" + "".join(f"{day} {c},{v}\n" for c, v in zip(clocks.split(), values, strict=True))


@pytest.mark.parametrize(
    ("clocks", "values", "keys"),
    [
        ("01:30 02:00 02:30 02:00 02:30 03:00", [1, 2, 3, 4, 5, 6], {}),
        ("01:30 02:00 02:00 02:30 02:30 03:00", [1, 2, 4, 3, 5, 6], {}),
        ("03:00 02:30 02:00 02:30 02:00 01:30", [6, 5, 4, 3, 2, 1], {}),
        ("02:00 02:30 02:00 02:30 03:00 03:30", [1, 2, 3, 4, 5, 6], {"stamp": "end"}),
        ("02:00 02:30 03:00 02:30 03:00 03:30", [1, 2, 3, 4, 5, 6], {"stamp": "end"}),
    ],
)
def test_the_repeated_hour_is_two_hours(csv, clocks, values, keys):
    assert_reads(csv(clock_rows("2023-10-29", clocks, values)), [1, 2, 3, 4, 5, 6], "2023-10-28 23:30", 30, **keys)


def test_the_skipped_hour_may_have_an_empty_row(csv):
    assert_reads(csv(clock_rows("2023-03-26", "01:00 02:00 03:00", [1, "", 2])), [1, 2], "2023-03-26 00:00", 60)


@pytest.mark.parametrize("midnight", ["24:00", "00:00"])
def test_a_day_that_ends_with_its_own_midnight_is_stamped_at_the_ends(csv, midnight):
    path = csv(clock_rows("2024-01-13", f"06:00 12:00 18:00 {midnight}", KW))
    assert_reads(path, start="2024-01-12 23:00", minutes=360)


def test_times_from_after_midnight_to_midnight_need_the_stamp_key(csv):
    path = csv("Time,p_kw\n" + rows(times=pd.date_range("2024-01-13 06:00", periods=4, freq="6h")))
    assert refused(path).startswith("stamp:")
    assert_reads(path, start="2024-01-12 23:00", minutes=360, stamp="end")


def test_a_wrong_end_does_not_move_a_row(csv):
    assert_reads(csv("From,To,p_kw\n" + rows("{t},{e},{v}").replace(",2024-01-13 13:30", ",2024-01-12 13:30")))


def test_energy_is_divided_by_its_own_interval_where_the_step_changes(csv):
    times = pd.date_range("2024-01-13", periods=10, freq="h").union(
        pd.date_range("2024-01-13 10:00", None, 20, "15min")
    )
    data = readings(csv("Time,kWh\n" + rows(times=times, values=[4] * 10 + [1] * 20)))
    np.testing.assert_allclose(data.values, np.full((30, 1), 0.004))


def test_import_and_export_rows_need_the_where_key(csv):
    both = "{t};Draw day;{v};kWh\n{t};Feed day;7;kWh"
    path = csv("Time;Register;Volume;Unit\n" + rows(both).replace("13:45:00;Draw day", "13:45:00;Draw night"))
    assert refused(path).startswith("where: meter.csv, line 3")
    assert_reads(path, factor=4e-3, where={"register": "draw"})
    assert_reads(path, np.add(KW, 7), factor=4e-3, combine="sum")
    assert '"Feed day"' in refused(path, where={"Register": "Export"})


def test_two_values_for_one_time_need_the_combine_key(csv):
    path = csv(PLAIN + rows(values=[0, 0, 0, 0]))
    assert refused(path).startswith("combine: meter.csv, line 6")
    assert_reads(path, factor=0.5e-3, combine="mean")


def test_meter_readings_need_the_counter_key(csv):
    path = csv("Time,Total (kWh)\n" + rows(values=[5000, 5001, 5001, 5004]))
    assert refused(path).startswith("counter:")
    assert_reads(path, [4, 0, 12], counter=True)
    assert "line 4" in refused(csv("Time,kWh\n" + rows(values=[50, 51, 49, 47])), counter=True)


def test_a_column_is_found_by_a_unique_part_and_a_list_is_added_up(csv):
    path = csv("Time,Roof 12 (kW),Roof south (W)\n" + rows("{t},{v},500"))
    assert_reads(path, column="roof 12")
    assert_reads(path, np.add(KW, 0.5), column=["12", "SOUTH"])
    assert "write more" in refused(path, column="Roof")
    assert "no column" in refused(path, column="Roof 1")


@pytest.mark.parametrize(
    ("header", "unit"),
    [
        ("Price [€/MWh] hourly", "EUR/MWh"),
        ("price_eur_per_kwh", "EUR/kWh"),
        ("Preis in Cent/kWh", "ct/kWh"),
        ("GHI (W/m²)", "W/m2"),
        ("vm_pu", "pu"),
        ("PV 10 kW [W]", "W"),
        ("PV 10 kW", None),
        ("Price [PLN/MWh]", None),
        ("Power (mW)", None),
        ("Power", None),
    ],
)
def test_a_unit_is_taken_only_where_the_header_states_it(header, unit):
    assert getattr(unit_in(header), "name", None) == unit


@pytest.mark.parametrize(
    "row",
    [
        "2024-01-13 13:1x,5,1",
        "2024-01-32 13:15,5,1",
        "2042-01-13 13:15,5,1",
        ",5,1",
        "logger restarted",
        "2024-01-13 13:15,abc,1",
        "2024-01-13 13:15,inf,1",
        "2024-01-13 13:15,1.2.3,1",
        "2024-01-13 13:15,5 MW,1",
        "2024-01-13 13:15,0,25,1",
        "2024-01-13 13:15,1",
        '2024-01-13 13:15,"5,1',
    ],
)
def test_a_damaged_row_is_an_error_with_its_line_even_with_a_fill_rule(csv, row):
    lines = ("Time,p_kw,other\n" + rows("{t},{v},1")).splitlines()
    lines[2] = row
    assert "meter.csv, line 3:" in refused(csv("\n".join(lines)), column="p_kw", fill="zero")


@pytest.mark.parametrize(("old", "line"), [("13:00", 2), ("13:45", 5)])
def test_a_damaged_first_or_last_row_is_not_taken_for_a_title_or_footer(csv, old, line):
    assert f"line {line}:" in refused(csv(PLAIN.replace(old, "1x:00")))


@pytest.mark.parametrize("content", ["", "Time,p_kw\n", "1\n2\n", b"\x81\x00\x8d" * 9, b"PK\x03\x04cut", b"PAR1cut"])
def test_a_file_with_no_series_is_refused_by_name(csv, content):
    assert refused(csv(content)).startswith("file: meter.csv")


def test_a_missing_file_or_a_folder_is_refused(tmp_path):
    assert "cannot be read" in refused(tmp_path / "none.csv")
    assert "not a file" in refused(tmp_path)


def test_excel_cells_keep_their_types(workbook):
    day = datetime(2024, 1, 13)
    data = [(day, time(13, 15 * n), 1.234 + n) for n in range(4)]
    path = workbook(About=[("Made", day)], Data=[("Barn",), (), ("Date", "Time", "Power (kW)"), *data])
    assert_reads(path, 1.234 + np.arange(4))


def test_excel_percentages_are_what_the_sheet_shows(workbook):
    path = workbook("0%", Data=[("Time", "Output"), *((t, 0.255) for t in TIMES)])
    assert_reads(path, [0.255] * 4, factor=1, unit="%")


def test_several_sheets_with_times_need_the_sheet_key(workbook):
    data = [("Time", "p_kw"), *zip(TIMES, KW, strict=True)]
    path = workbook(Barn=data, House=data[:3])
    assert refused(path).startswith("sheet:")
    assert_reads(path, sheet="barn")


@pytest.mark.parametrize("times", [TIMES, TIMES.tz_localize("Europe/Berlin").tz_convert("Asia/Tokyo")])
def test_parquet_gives_its_index_as_the_time(tmp_path, times):
    pd.DataFrame({"p_kw": np.float32(KW)}, times).to_parquet(tmp_path / "meter.parquet")
    assert_reads(tmp_path / "meter.parquet")


def test_files_past_the_limits_are_refused(csv, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 2**20)
    monkeypatch.setattr(layout, "MAX_ROWS", 5000)
    assert "limit of 1 MiB" in refused(csv(PLAIN + " " * 2**20))
    assert "limit of 5,000 rows" in refused(csv(PLAIN + "\n" * 5000))
    with zipfile.ZipFile(tmp_path / "big.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", " " * 2**21)
    pd.DataFrame({"note": ["x" * 1000] * 2000}).to_parquet(tmp_path / "big.parquet")
    for name in ("big.xlsx", "big.parquet"):
        assert "unpacks to more than" in refused(tmp_path / name)


def test_a_file_is_parsed_again_only_when_it_changes(csv):
    first = readings(csv(PLAIN))
    path = csv(PLAIN.replace("40.0", "400.0"))
    assert readings(path) is readings(path)
    assert readings(path).values[-1] == pytest.approx(10 * first.values[-1])
