"""The outdoor temperature, from a file or by default."""

from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from support import resolved

from agents.grid.signals import TEMPERATURE
from cosim.core.clock import HOUR_MS
from cosim.core.errors import InputError
from cosim.simulation.environment import whole_run
from cosim.simulation.forecast import Forecaster
from cosim.timeseries.climate import MONTHLY_MEAN_C, DefaultTemperature
from cosim.timeseries.units import unit_in

GRID = "pandapower:simple_four_bus_system"
TIME = {"start": "2024-01-15", "duration": "3h", "step": "1h"}


def with_file(tmp_path, header, rows, **keys):
    path = tmp_path / "weather.csv"
    path.write_text(
        "\n".join([f"Time,{header}", *(f"2024-01-15 0{h}:00,{row}" for h, row in enumerate(rows))]), "utf-8"
    )
    return resolved(GRID, time=TIME, profiles=[{"target": "weather", "file": str(path), **keys}])


@pytest.mark.parametrize(
    ("header", "rows", "keys"),
    [
        ("Temperature (°C)", (-10, 0, 5), {}),
        ("T [degC]", (-10, 0, 5), {"quantity": "temperature"}),
        ("temp_c", (-10, 0, 5), {}),
        ("Air temp (deg F)", (14, 32, 41), {}),
        ("t2m [K]", (263.15, 273.15, 278.15), {}),
        ("TT_TU", (-10, 0, 5), {"unit": "C"}),
        ("Dew point temperature (°C),Temperature (°C),GHI (W/m2)", ("-12,-10,0", "-3,0,0", "1,5,0"), {}),
    ],
)
def test_temperatures_are_read_in_any_unit(tmp_path, header, rows, keys):
    run = with_file(tmp_path, header, rows, **keys)
    np.testing.assert_allclose(whole_run(run)[TEMPERATURE][:, 0], [-10, 0, 5], atol=1e-12)
    forecast = Forecaster(run, run.areas(), [[TEMPERATURE]]).issue(run.clock.start_ms)[0]
    np.testing.assert_allclose(forecast[TEMPERATURE][:3], [-10, 0, 5], atol=1e-12)


@pytest.mark.parametrize(
    ("header", "keys", "message"),
    [("T", {"unit": "°C"}, "line 2: 263 °C is no outdoor temperature"), ("T", {}, "states no known unit")],
)
def test_a_wrong_or_missing_unit_is_refused(tmp_path, header, keys, message):
    with pytest.raises(InputError, match=message):
        with_file(tmp_path, header, (263, 273, 278), **keys)


def test_a_phase_is_no_unit_of_temperature():
    assert unit_in("Phase C") is None
    assert unit_in("kW phase C").name == "kW"


def test_an_epw_file_needs_no_column(tmp_path):
    rows = [f"2024,1,15,{hour},0,?,{hour - 5},-20" + ",0" * 27 for hour in range(1, 25)]
    head = ["LOCATION,Town,-,DEU,-,1,52,13,1,80", *["COMMENTS"] * 6, "DATA PERIODS,1,1,Data,Monday,1/15,1/15"]
    (tmp_path / "site.epw").write_text("\n".join(head + rows))
    run = resolved(GRID, time=TIME, profiles=[{"target": "weather", "file": str(tmp_path / "site.epw")}])
    assert whole_run(run)[TEMPERATURE][:, 0].tolist() == [-4, -3, -2]


def default_year(zone):
    hours = pd.date_range("2025-01-01", periods=8761, freq="h", tz=zone)
    return pd.Series(DefaultTemperature(ZoneInfo(zone)).means(hours.as_unit("ms").asi8)[:, 0], hours[:-1])


def test_the_default_has_potsdams_means_degree_days_and_coldest_day():
    year = default_year("Europe/Berlin")
    days = year.resample("D").mean()
    np.testing.assert_allclose(year.resample("MS").mean()[1:], MONTHLY_MEAN_C[1:], atol=0.7)
    # The test reference year has 3,667 Kd, counted to 20 °C on the days below 15 °C.
    assert (20 - days[days < 15]).sum() == pytest.approx(3667, rel=0.05)
    assert (days.idxmin().dayofyear, days.min()) == (20, pytest.approx(-9.4, abs=0.2))
    assert year["2025-07-01"].idxmax().hour in (14, 15)


def test_the_default_has_its_winter_in_july_in_the_south():
    assert default_year("Pacific/Auckland").idxmin().month == 7


def test_the_default_has_the_same_mean_at_any_step():
    fine, coarse = (
        DefaultTemperature(ZoneInfo("UTC")).means(np.linspace(0, 48 * HOUR_MS, n, dtype=int)) for n in (193, 3)
    )
    np.testing.assert_allclose(fine.reshape(2, -1).mean(axis=1), coarse[:, 0])
