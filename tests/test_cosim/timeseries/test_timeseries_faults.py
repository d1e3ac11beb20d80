"""Faults in measured data give the right values or a refusal, and the remedy that a refusal names gives them too."""

import re

import numpy as np
import pandas as pd
import pytest
from ruamel.yaml import YAML
from series_files import profile, refusal, series, table

START = "2024-06-03"


@pytest.fixture
def csv(write):
    return lambda text: write(text, "meter.csv")


def remedies(message):
    """The keys with values that a message suggests."""
    return [YAML(typ="safe").load(text) for text in re.findall(r"`(\w+: [^`]+)`", message)]


LIFETIME = [5200, 5202, 5205, 5206, 5210, 5212, 5214, 5216, 5220]
YIELD = [0] * 6 + [1, 2, 4, 6, 8, 9, 8, 6, 4, 2, 1] + [0] * 7


def daily(*days):
    """Readings on the hour of a counter that restarts just before midnight."""
    return [value for energies in days for value in np.cumsum([0, *energies[:-1]])] + [0]


@pytest.mark.parametrize("fault", [[0], [0, 0], [12], [5209], [65000], [70000, 70000], [-999], ["unavailable"], [None]])
def test_a_counter_that_leaves_its_course_and_returns_has_a_gap(csv, fault):
    path = csv(table("kWh", START, LIFETIME[:5] + fault + LIFETIME[5 + len(fault) :]))
    assert remedies(refusal(path, START, 3)) == [{"counter": True}, {"counter": False}]
    assert series(path, START, 3, counter=True) == [2, 3, 1]
    (remedy,) = remedies(refusal(path, START, 8, counter=True))
    assert series(path, START, 2, 240, counter=True, **remedy) == [10 / 4, 10 / 4]


@pytest.mark.parametrize("readings", [[0, 0, *LIFETIME[2:]], [*LIFETIME[:-2], 0, 0]])
def test_zeros_at_either_end_of_a_counter_are_no_readings(csv, readings):
    path = csv(table("kWh", START, readings))
    assert "gap" in refusal(path, START, 8, counter=True)
    assert series(path, START + " 02:00", 4, counter=True) == [1, 4, 2, 2]


@pytest.mark.parametrize("first_day", [1, 0.01])
@pytest.mark.parametrize("last_day", [0.01, 1, 1.5])
def test_a_daily_counter_restarts(csv, first_day, last_day):
    days = [np.multiply(YIELD, share) for share in (first_day, 1, last_day)]
    path = csv(table("kWh", START, np.round(daily(*days), 2)))
    assert "counter" in refusal(path, START, 72, decimal="point")
    assert series(path, START, 72, counter=True) == pytest.approx(np.concatenate(days))
    assert "the counter restarts" in profile(path, counter=True).notes[0]


def test_a_daily_counter_may_show_its_total_at_midnight(csv):
    energies = [2 + n % 3 for n in range(24)]
    readings = [0, *np.cumsum(energies), *np.cumsum(energies)]
    assert series(csv(table("kWh", START, readings)), START, 48, counter=True) == energies * 2


def test_the_energy_that_a_restart_hides_is_a_gap(csv):
    path = csv(table("kWh", START, daily([2] * 24, [2] * 24)))
    assert "gap from 2024-06-03 23:00 to 2024-06-04 00:00" in refusal(path, START, 30, counter=True)
    assert series(path, START, 30, counter=True, fill="interpolate") == [2] * 30


def test_a_lifetime_counter_that_reads_zero_at_night_keeps_its_energy(csv):
    totals = 5000 + np.cumsum([0, *YIELD * 2])
    path = csv(table("kWh", START, [total if 5 <= n % 24 <= 18 else 0 for n, total in enumerate(totals)]))
    assert series(path, START, 48, counter=True, fill="zero") == YIELD * 2


@pytest.mark.parametrize("daily_restart", [False, True])
@pytest.mark.parametrize("shape", [YIELD, [2] * 24], ids=["yield", "load"])
@pytest.mark.parametrize("seed", range(4))
def test_what_is_read_of_a_counter_with_random_dropouts_is_the_true_energy(csv, seed, shape, daily_restart):
    rng = np.random.default_rng(seed)
    energies = np.round(np.outer(rng.uniform(0.1, 1, 10), shape) * rng.uniform(0.5, 1, (10, 24)), 2)
    readings = np.array(daily(*energies) if daily_restart else 3000 + np.cumsum([0, *energies.flat])).round(2)
    # A dropout next to a daily restart cannot be told from a time without power.
    for first in 24 * rng.choice(10, 6, replace=False) + rng.integers(8, 19, 6):
        readings[first : first + rng.integers(1, 4)] = rng.choice([0, np.nan])
    data = profile(csv(table("kWh", START, readings)), counter=True).readings
    kwh = 1000 * data.values[:, 0]
    known = ~np.isnan(kwh)
    assert known.mean() > 0.8
    np.testing.assert_allclose(kwh[known], energies.ravel()[known], atol=1e-6)


def test_a_counter_that_overflows_or_is_exchanged_gives_no_false_peak(csv):
    path = csv(table("kWh", START, [99994, 99996, 99998, 2, 4, 6]))
    assert series(path, START, 5, counter=True) == [2] * 5
    path = csv(table("kWh", START, [5200, 5202, 5204, 730, 732, 734]))
    assert "gap" in refusal(path, START, 5, counter=True)
    assert series(path, START, 5, counter=True, fill="interpolate") == [2] * 5


@pytest.mark.parametrize("seed", range(5))
def test_energies_of_single_intervals_are_not_taken_for_a_counter(csv, seed):
    noise = np.random.default_rng(seed).uniform(0.5, 1, 72).round(2)
    for energies in (noise * (YIELD * 3), noise, 1000 + noise, 11 * (noise > 0.9) * noise, YIELD * 3):
        assert series(csv(table("kWh", START, np.round(energies, 2))), START, 72) == pytest.approx(energies, abs=0.01)
    assert "remove `counter`" in refusal(csv(table("kWh", START, YIELD)), START, 3, counter=True)


@pytest.mark.parametrize(
    "mark", [-999, "-999.0", -9999, -99.9, -9900, 9999, 65535, -32768, "Unavailable", "unknown", "k.A."]
)
def test_a_mark_for_no_value_is_a_gap(csv, mark):
    path = csv(table("kW", START, [10, mark, 30, 40]))
    assert series(path, START, 4, **remedies(refusal(path, START, 4))[0]) == [10, 20, 30, 40]


@pytest.mark.parametrize(
    ("header", "values", "keys"),
    [
        ("kW", [-1200, -999, 300], {}),
        ("kW", [8000, 9999, 7000], {}),
        ("kW", [10, 999, 30], {}),
        ("kW", [10, -999, 30], {"missing": []}),
        ("EUR/MWh", [10, -99.99, 9999], {"target": "price"}),
    ],
)
def test_a_real_value_that_resembles_a_mark_is_kept(csv, header, values, keys):
    assert series(csv(table(header, START, values)), START, 3, **keys) == values


def test_a_guessed_mark_is_noted_and_other_marks_can_be_listed(csv):
    assert 'line 3: -999 in "kW"' in profile(csv(table("kW", START, [10, -999, 30]))).notes[0]
    path = csv(table("kW", START, [10, "Err", "-1.0", 40]))
    assert "`missing`" in refusal(path, START, 4)
    assert series(path, START, 4, missing=["ERR", -1], fill="interpolate") == [10, 20, 30, 40]


def test_a_log_of_changes_is_held_and_not_interpolated(csv):
    changes = {"09:58": 4, "10:00": 1, "10:20": 3, "10:22": "unavailable", "10:23": 2, "10:53": 8, "11:40": 7}
    path = csv("time,kW\n" + "".join(f"{START} {time},{value}\n" for time, value in changes.items()))
    (remedy,) = remedies(refusal(path, START + " 10:00", 1))
    assert series(path, START + " 10:00", 1, **remedy) == pytest.approx([(20 * 1 + 3 * 3 + 30 * 2 + 7 * 8) / 60])


@pytest.mark.parametrize(
    ("first", "form"), [("2024-02-05 06:00", "%Y-%m-%dT%H:%M+01:00"), ("2024-02-05 05:00", "%Y-%m-%dT%H:%MZ")]
)
def test_end_stamps_with_offsets_need_the_stamp_key(csv, first, form):
    path = csv(table("kW", first, [4, 1, 3, 2], "6h", form))
    assert series(path, "2024-02-05", 4, 360, **remedies(refusal(path, "2024-02-05 06:00", 1))[0]) == [4, 1, 3, 2]


def test_a_whole_day_in_utc_is_not_taken_for_end_stamps(csv):
    assert series(csv(table("kW", "2024-02-05", YIELD, form="%FT%H:%MZ")), "2024-02-05 01:00", 24) == YIELD


def test_a_file_that_starts_one_step_late_suggests_end_stamps(csv):
    path = csv(table("kW", START + " 01:00", [4, 1, 3]))
    (remedy,) = remedies(refusal(path, START, 3))
    assert series(path, START, 3, **remedy) == [4, 1, 3]


def test_a_value_in_the_skipped_hour_is_refused_only_inside_the_run(csv):
    path = csv(table("kW", "2024-03-31", [5, 1, 7, 3, 4]))
    assert series(path, "2024-03-31 03:00", 2) == [3, 4]
    assert "line 4" in profile(path).notes[0]
    (remedy,) = remedies(refusal(path, "2024-03-31", 4))
    assert series(path, "2024-03-31", 5, **remedy) == [5, 1, 7, 3, 4]


def test_a_zero_in_the_skipped_hour_of_the_entrys_own_zone_is_left_out(csv):
    assert series(csv(table("kW", "2024-03-31", [5, 1, 0, 3])), "2024-03-31", 3, zone="Europe/Berlin") == [5, 1, 3]


def test_a_file_that_shows_neither_change_of_the_clocks_needs_the_zone_key(csv):
    path = csv(table("kW", "2024-03-01", list(range(24)) * 250))
    fixed, region = remedies(refusal(path, START + " 12:00", 1))
    assert series(path, START + " 12:00", 1, **fixed) == [11]
    assert series(path, START + " 12:00", 1, **region) == [12]


def test_a_clock_without_summer_time_is_not_taken_for_a_gap_in_autumn(csv):
    path = csv(table("kW", "2024-10-26 22:00", [5, 1, 7, 3, 4, 2, 8]))
    assert series(path, "2024-10-26 23:00", 7, **remedies(refusal(path, "2024-10-26 23:00", 6))[0]) == [
        5,
        1,
        7,
        3,
        4,
        2,
        8,
    ]


@pytest.mark.parametrize("day", ["2024-03-31", "2024-10-27"])
def test_local_times_read_as_utc_point_to_the_zone(csv, day):
    times = pd.date_range(day, periods=8, freq="h", tz="Europe/Berlin")
    path = csv("Time,kW\n" + "".join(f"{time:%F %H:%M},{n}\n" for n, time in enumerate(times)))
    message = refusal(path, day, 5, region="UTC")
    assert "`zone` with the file's region" in message
    assert "combine" not in message
    assert series(path, times[0].isoformat(), 8, region="UTC", zone="Europe/Berlin") == list(range(8))


def test_the_suggested_rows_are_one_whole_series(csv):
    rows = [
        f"{START} {hour}:00,{way}: {'day' if hour > 11 else 'night'},{value}\n"
        for hour in range(10, 14)
        for way, value in (("Draw", hour), ("Feed", 1))
    ]
    path = csv("Time,Register,kW\n" + "".join(rows))
    (remedy,) = remedies(refusal(path, START + " 10:00", 4))
    assert series(path, START + " 10:00", 4, **remedy) == [10, 11, 12, 13]


def test_the_suggested_unit_of_the_rows_fits_the_target(csv):
    path = csv("Time,Value,Unit\n" + "".join(f"{START} 0{n}:00,9,kvarh\n{START} 0{n}:00,{n},kWh\n" for n in range(2)))
    assert series(path, START, 2, **remedies(refusal(path, START, 2))[0]) == [0, 1]


def test_prices_are_never_to_be_added_up_or_filled_with_zero(csv):
    twice = table("EUR/MWh", START, [1, 2]) + table("EUR/MWh", START, [3, 4])
    assert remedies(refusal(csv(twice), START, 2, target="price")) == [{"combine": "mean"}]
    for values in ([1, "", 3], [1, 2], ["", "", ""]):
        assert "zero" not in refusal(csv(table("EUR/MWh", START, values)), START, 3, target="price")


def test_a_night_without_values_is_not_to_be_interpolated(csv):
    path = csv(table("kW", START, [value or "" for value in YIELD * 2]))
    (remedy,) = remedies(refusal(path, START, 48, target="sgen"))
    assert series(path, START, 48, target="sgen", **remedy) == YIELD * 2


def test_rows_with_no_time_of_day_are_not_to_be_combined(csv):
    path = csv("Date,Slot,kW\n" + "".join(f"{START},{n},{n}\n" for n in range(5)))
    assert refusal(path, START, 1, column="kW").startswith("time:")


def test_a_unit_that_does_not_fit_is_not_to_be_overruled(csv):
    path = csv(table("Q [kvar]", START, [1, 2]))
    assert remedies(refusal(path, START, 2)) == [{"quantity": "q_mvar"}]
    assert "`scale` to convert" in refusal(csv(table("Price [PLN/MWh]", START, [1, 2])), START, 2, target="price")


@pytest.mark.parametrize(("volts", "keys"), [([231, 231, 231], {}), ([400, 0, 400], {"fill": "hold"})])
def test_the_remedy_for_a_voltage_fits_its_values(csv, volts, keys):
    path, keys = csv(table("U [V]", START, volts)), {"target": "ext_grid", **keys}
    (remedy,) = remedies(refusal(path, START, 3, **keys))
    assert series(path, START, 3, **keys, **remedy) == pytest.approx([1000] * 3, rel=1e-3)


def test_the_suggested_sign_keeps_the_entrys_scale(csv):
    path = csv(table("kW", START, [-1, -2]))
    (remedy,) = remedies(refusal(path, START, 2, target="sgen", scale=3))
    assert series(path, START, 2, target="sgen", **remedy) == [3, 6]


def test_a_key_that_contradicts_the_file_is_named(csv):
    assert "`dates: day_first`" in refusal(
        csv(table("kW", "2024-06-13", [1, 2], form="%m/%d/%Y %H:%M")), START, 1, dates="day_first"
    )
    assert "`decimal`" in refusal(csv(table("kW", START, [1.5, 2.25])), START, 1, decimal="comma")
