"""Standard profiles and users' files at other dates than their own."""

import tracemalloc
from datetime import datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandapower as pp
import pandapower.networks as pn
import pandas as pd
import pytest
import simbench
from support import resolved

from cosim.core.clock import DAY_MS, HOUR_MS
from cosim.core.errors import InputError
from cosim.simulation.build import resolve_scenario
from cosim.simulation.forecast import Forecaster
from cosim.simulation.notes import notes
from cosim.timeseries.hemisphere import is_southern

GRID = "pandapower:simple_four_bus_system"
HOUSEHOLD = [{"target": "load", "index": 0, "profile": "H0-A"}]
BERLIN = "Europe/Berlin"


def course(run, key="load.p_mw"):
    """The first element's values, by local time."""
    edges = run.clock.edges_ms(0, run.clock.steps)
    return pd.Series(run.profiles.sample(key, edges)[:, 0], run.clock.local(edges[:-1]).tz_localize(None))


def household(start, duration="1d", zone=BERLIN, step="15min", **keys):
    return resolved(
        GRID, devices=HOUSEHOLD, time={"start": start, "duration": duration, "zone": zone, "step": step}, **keys
    )


@pytest.fixture(scope="module")
def recorded():
    """SimBench's own file, by its own labels, times the load's 30 kW."""
    table = pd.read_csv(
        Path(simbench.complete_data_path(2), "LoadProfile.csv"), sep=";", usecols=["time", "H0-A_pload"]
    )
    return pd.Series(table["H0-A_pload"].to_numpy() * 0.03, pd.to_datetime(table["time"], dayfirst=True))


@pytest.mark.parametrize(
    ("start", "zone", "source"),
    [
        ("2016-08-08", BERLIN, "2016-08-08"),
        ("2024-08-05", BERLIN, "2016-08-08"),
        ("2024-02-29", BERLIN, "2016-03-03"),
        ("1999-06-13", BERLIN, "2016-06-12"),
        ("2024-12-31", BERLIN, "2016-12-27"),
        ("2016-08-08", "America/Denver", "2016-08-08"),
        ("2025-08-04", "Asia/Kathmandu", "2016-08-01"),
        ("2025-02-03", "Australia/Sydney", "2016-08-01"),
    ],
)
def test_a_day_has_the_values_of_a_day_with_its_season_weekday_and_local_time(recorded, start, zone, source):
    assert pd.Timestamp(start).weekday() == pd.Timestamp(source).weekday()
    np.testing.assert_array_equal(course(household(start, zone=zone)), recorded[recorded.index.normalize() == source])


@pytest.mark.parametrize(("zone", "days_apart"), [(BERLIN, 0), ("America/New_York", 0), ("America/Santiago", 182)])
def test_ten_years_keep_weekday_time_of_day_and_season(zone, days_apart):
    run = household("2020-12-20", "3650d", zone, "1h")
    edges = run.clock.edges_ms(0, run.clock.steps)
    ours = run.clock.local(edges).tz_localize(None)
    source = run.profiles.bindings["load.p_mw"][0].series.times.data_times(edges)
    theirs = pd.to_datetime(source, unit="ms", utc=True).tz_convert(BERLIN).tz_localize(None)
    assert (theirs.year == 2016).all()
    assert (theirs.weekday == ours.weekday).all()
    assert set(theirs[theirs.hour != ours.hour]) <= {pd.Timestamp("2016-03-27 03:00")}
    assert np.abs((theirs.dayofyear - ours.dayofyear - days_apart + 183) % 366 - 183).max() <= 7


@pytest.mark.parametrize(
    ("start", "hours"), [("2024-03-31", 23), ("2024-10-27", 25), ("2021-10-31", 25), ("2019-03-31", 23)]
)
def test_a_day_on_which_the_clocks_change_has_each_hours_own_values(recorded, start, hours):
    ours = course(household(start, f"{hours}h"))
    assert ours.index[-1].strftime("%H:%M") == "23:45"
    ours, days = ours[ours.index.hour != 2], recorded[recorded.index.hour != 2].groupby(lambda time: time.date())
    assert [day.weekday() for day, values in days if np.array_equal(values, ours)] == [6]


def test_energy_across_new_year_is_the_same_at_any_step():
    means = [course(household("2025-12-29", "7d", step=step)).mean() for step in ("1min", "15min", "7h")]
    np.testing.assert_allclose(means, means[1], rtol=1e-9)


def test_a_century_needs_no_more_memory_than_a_day():
    def peak(duration):
        tracemalloc.start()
        run = household("2000-01-01", duration)
        run.profiles.sample("load.p_mw", run.clock.edges_ms(run.clock.steps - 96, 96))
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    household("2000-01-01")
    assert peak("36500d") < peak("1d") + 5e6


def test_a_run_with_no_duration_lasts_a_day_in_any_year():
    assert resolved(GRID, devices=HOUSEHOLD, time={"start": "2031-05-05"}).clock.steps == 96


def test_hemispheres():
    assert all(is_southern(ZoneInfo(name)) for name in ("Australia/Canberra", "NZ", "America/Sao_Paulo"))
    assert not any(is_southern(ZoneInfo(name)) for name in ("UTC", "Etc/GMT-10", "US/Eastern", "Asia/Singapore"))


def test_the_note_on_training_dates_follows_the_profile_days():
    def overlap(start):
        return [note for note in notes(household(start, controller="objectnet")) if "training" in note]

    assert overlap("2024-08-05") == []
    assert overlap("2024-08-12") == [
        "The run's profile days overlap the model's training (2016-W33); for a fair test, use other weeks."
    ]


@pytest.fixture
def meter(tmp_path):
    """An entry for a file whose value in MW is the number of hours since its start."""

    def make(start="2021-01-01", hours=8760, zone=BERLIN, without=(), **keys):
        times = pd.date_range(start, periods=hours, freq="h", tz=BERLIN).tz_convert(zone)
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.csv"
        pd.DataFrame({"Time": times, "P [MW]": np.arange(hours)}).drop(index=list(without)).to_csv(path, index=False)
        return {"target": "load", "index": 0, "file": str(path), "align": "season", **keys}

    return make


def hours_until(time, start="2021-01-01"):
    return (pd.Timestamp(time, tz=BERLIN) - pd.Timestamp(start, tz=BERLIN)) // timedelta(hours=1)


def hourly(entry, start, duration="1d", **keys):
    return resolved(GRID, profiles=[entry], time={"start": start, "duration": duration, "step": "1h"}, **keys)


@pytest.mark.parametrize("zone", [BERLIN, "UTC"])
def test_a_meter_keeps_its_local_time_where_only_one_year_has_summer_time(meter, zone):
    ours = course(hourly(meter(zone=zone), "2025-03-29"))
    np.testing.assert_array_equal(ours, hours_until("2021-03-27") + np.arange(24))
    ours = course(hourly(meter(zone=zone), "2024-10-28"))
    np.testing.assert_array_equal(ours, hours_until("2021-10-25") + np.arange(24))


def test_any_twelve_months_cover_any_year_and_of_several_years_the_nearest_is_used(meter):
    assert len(course(hourly(meter("2021-07-14 13:00"), "2023-12-01", "800d"))) == 19200
    three_years = meter(hours=3 * 8760)
    assert course(hourly(three_years, "2022-05-02")).iloc[0] == hours_until("2022-05-02")
    assert course(hourly(three_years, "2025-05-05")).iloc[0] == hours_until("2023-05-08")


def test_a_meter_and_prices_of_another_year_start_with_the_prices(meter):
    prices = meter("2024-06-03", 48, target="price", index=None, unit="EUR/MWh", align=None)
    run = resolved(GRID, profiles=[meter(), prices], time={"step": "1h"})
    assert course(run).index[0] == pd.Timestamp("2024-06-03")
    assert course(run).iloc[5] == hours_until("2021-05-31 05:00")
    assert course(run, "price.import_eur_per_kwh").iloc[5] == 0.005


def test_a_time_in_align_is_the_runs_start_and_moves_with_it(meter):
    run = hourly(meter(align="2021-02-01 06:00"), "2024-03-30", "2d")
    np.testing.assert_array_equal(course(run), hours_until("2021-02-01 06:00") + np.arange(48))
    time = run.given.time.model_copy(update={"start": datetime(2024, 3, 31)})
    later = resolve_scenario(
        run.given.model_copy(update={"time": time, **run.profiles_from(run.clock.start_ms + DAY_MS)})
    )
    np.testing.assert_array_equal(course(later)[:24], course(run)[24:])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"hours": 1000}, "nothing in the season and on the weekday of 2024-06-03 00:00"),
        ({"without": [hours_until("2021-05-31 12:00")]}, "has a gap from 2021-05-31 12:00 to 2021-05-31 13:00"),
        ({"align": "2021-12-31 12:00"}, "with `align` the run needs it from 2021-12-31 12:00 to 2022-01-01 12:00"),
        ({"align": "2021-03-28 02:30"}, "skipped or repeated by a clock change"),
        ({"align": None}, "add `align: season`"),
    ],
)
def test_data_that_an_aligned_run_lacks_is_refused(meter, keys, message):
    with pytest.raises(InputError, match=message):
        hourly(meter(**keys), "2024-06-03")


def test_a_forecast_from_a_file_has_no_error_and_leaves_the_rest_alone(meter):
    keys = ["load.p_mw", "load.total_p_mw", "price.import_eur_per_kwh"]
    given = [meter(scale=1e-6), meter(target="price", index=None, unit="EUR/MWh")]
    runs = [household("2024-06-03", step="1h", forecast={"profiles": entries}) for entries in ([], given)]
    plain, own = (Forecaster(run, run.areas(), [keys]).issue(run.clock.start_ms + HOUR_MS)[0] for run in runs)
    hours = hours_until("2021-05-31 01:00") + np.arange(24)
    np.testing.assert_allclose(own["load.p_mw"][:, 0], hours * 1e-6)
    np.testing.assert_allclose(own["price.import_eur_per_kwh"], hours * 1e-3)
    np.testing.assert_array_equal(own["load.p_mw"][:, 1], plain["load.p_mw"][:, 1])
    np.testing.assert_allclose(own["load.total_p_mw"], own["load.p_mw"].sum(axis=1))
    assert course(runs[0]).equals(course(runs[1]))
    with pytest.raises(InputError, match=r"forecast\.profiles\[0\]\.file"):
        household("2024-06-03", forecast={"profiles": [meter(align=None)]})


def test_late_disturbances_and_additions_of_zero_power_change_nothing(simulate):
    time = {"start": "2024-06-03 12:00", "duration": "30min"}
    kinds = [{"kind": kind} for kind in ("pv", "wind", "load", "charger", "heat_pump")]
    kinds += [{"kind": "battery", "e_mwh": 0.01}, {"kind": "charger", "cars": True}]
    late = [{"kind": "outage", "target": "line", "index": 0, "at": "2d", "duration": "1h"}]
    add = [{**kind, "buses": [3], "p_mw": 0} for kind in kinds]
    plain = simulate(GRID, time=time, controller="balance").summary
    changed = simulate(GRID, time=time, controller="balance", add=add, disturbances=late).summary
    assert changed["cost_eur"] == pytest.approx(plain["cost_eur"])
    assert any("acts on no step of the run" in note for note in changed["notes"])


@pytest.mark.parametrize("kind", ["load", "charger"])
def test_an_addition_of_zero_power_takes_any_profile(meter, tmp_path, kind):
    def added(grid=GRID, **keys):
        time = {"start": "2021-01-01", "duration": "3h", "step": "1h"}
        run = resolved(grid, add=[{"kind": kind, "buses": 3, "p_mw": 0}], time=time, **keys)
        return run.profiles.sample("load.p_mw", run.clock.edges_ms(0, 3))[:, 2].tolist()

    shares = meter(hours=3, index=2, align=None, unit="pu")
    assert added(profiles=[shares]) == [0, 0, 0]
    assert added(devices=[{"target": "load", "index": 2, "profile": "H0-A"}]) == [0, 0, 0]
    assert added(profiles=[meter(hours=3, index=2, align=None)]) == pytest.approx([0, 1, 2])
    net = pn.simple_four_bus_system()
    net.load.loc[0, "p_mw"] = 0.0
    pp.to_json(net, tmp_path / "net.json")
    with pytest.raises(InputError, match="load 0 has no rating to take a share of"):
        added(tmp_path / "net.json", profiles=[shares | {"index": 0}])
