"""Entries of `profiles:` on a grid: what they bind, how they resample, and what they refuse."""

from zoneinfo import ZoneInfo

import numpy as np
import pandapower as pp
import pandas as pd
import pytest
from pydantic import ValidationError

from cosim.core.clock import DAY_MS, HOUR_MS, Clock
from cosim.core.errors import InputError
from cosim.grids.tables import grid_of
from cosim.timeseries.binding import bind_all, read_profile
from cosim.timeseries.profiles import Profiles
from cosim.timeseries.settings import ProfileSettings

UTC = ZoneInfo("UTC")
START = pd.Timestamp("2024-01-13")
START_MS = START.value // 10**6


@pytest.fixture(scope="module")
def grid_context():
    net = pp.create_empty_network()
    bus = pp.create_bus(net, 20)
    far = pp.create_bus(net, 20)
    pp.create_ext_grid(net, bus)
    pp.create_line(net, bus, far, 1, "NA2XS2Y 1x95 RM/25 12/20 kV")
    for index, name in ((7, "Barn"), (3, "Mill"), (5, "Shed")):
        pp.create_load(net, far, 0.4, 0.1, name=name, index=index, in_service=name != "Shed")
    pp.create_sgen(net, far, 0.1, sn_mva=0.5)
    pp.create_gen(net, far, 0.1, max_p_mw=2.0)
    return net, grid_of(net, "grid")


@pytest.fixture
def entry(grid_context, tmp_path):
    """An entry for a new file with these columns of hourly values."""

    def make(columns, target="load", times=None, **keys):
        frame, path = pd.DataFrame(columns), tmp_path / f"{len(list(tmp_path.iterdir()))}.csv"
        frame.index = pd.date_range(START, periods=len(frame), freq="h") if times is None else pd.to_datetime(times)
        frame.to_csv(path, index_label="Time")
        return read_profile(ProfileSettings(target=target, file=str(path), **keys), *grid_context, UTC)

    return make


def clock(hours, first_h=0, minutes=60):
    return Clock(START_MS + first_h * HOUR_MS, minutes * 60_000, hours * 60 // minutes, UTC)


def bound(entries, run):
    own = {"load.p_mw": np.array([0.4, 0.4, 0.0]), "load.q_mvar": np.array([0.1, 0.1, 0.0])}
    profiles = Profiles({profile.settings.signal: np.zeros(1) for profile in entries} | own)
    assert bind_all(entries, profiles, run) == []
    return profiles


def sampled(entries, run, key=None):
    return bound(entries, run).sample(key or entries[0].settings.signal, run.edges_ms(0, run.steps))


@pytest.mark.parametrize(
    ("target", "header", "value", "expected"),
    [
        ("load", "P [kW]", 250, 0.25),
        ("load", "E [Wh]", 250, 0.00025),
        ("load", "P [%]", 50, 0.2),
        ("sgen", "G [W/m2]", 1000, 0.5),
        ("sgen", "P [pu]", 0.5, 0.25),
        ("gen", "P [%]", 25, 0.5),
        ("ext_grid", "U [kV]", 20.4, 1.02),
        ("ext_grid", "U [V]", 19600, 0.98),
        ("ext_grid", "U [pu]", 1.01, 1.01),
        ("price", "Spot [EUR/MWh]", -20, -0.02),
        ("price", "Spot [ct/kWh]", 31, 0.31),
    ],
)
def test_each_unit_becomes_the_signals_own(entry, target, header, value, expected):
    profile = entry({header: [value] * 2}, target, column=header)
    assert sampled([profile], clock(2))[:, 0] == pytest.approx([expected] * 2)


def test_scale_and_offset_are_in_the_files_unit(entry):
    profile = entry({"Spot": [100, 200]}, "price", unit="€/MWh", scale=1.5, offset=50)
    assert sampled([profile], clock(2))[:, 0] == pytest.approx([0.2, 0.35])


@pytest.mark.parametrize("minutes", [1, 15, 90, 360])
def test_resampling_keeps_energy(entry, minutes):
    kwh = np.random.default_rng(1).uniform(0, 9, 24)
    run = clock(24, minutes=minutes)
    assert sampled([entry({"kWh": kwh}, index=7)], run)[:, 0].sum() * run.step_h * 1000 == pytest.approx(kwh.sum())


def test_fine_steps_get_no_staircase_but_prices_jump(entry):
    values, run = [0, 100, 300, 400, 200, 100], clock(6, minutes=1)
    p_kw = sampled([entry({"kW": values}, index=7)], run)[:, 0] * 1000
    assert np.abs(np.diff(p_kw)).max() < 15
    assert p_kw.min() >= 0
    assert sampled([entry({"EUR/kWh": values}, "price")], run)[:, 0].tolist() == np.repeat(values, 60).tolist()


def test_one_column_serves_all_elements_but_those_out_of_service(entry):
    assert sampled([entry({"P": [1, 1]}, column="p", unit="MW")], clock(2))[0].tolist() == [1, 1, 0]


def test_columns_go_to_the_elements_of_their_names(entry):
    profile = entry({"mill [kW]": [300] * 2, "Barn [MW]": [2] * 2, "Sum": [9] * 2, "State": ["ok"] * 2}, ignore="Sum")
    assert sampled([profile], clock(2))[0] == pytest.approx([2, 0.3, 0])


@pytest.mark.parametrize(
    ("columns", "keys", "key", "words"),
    [
        (["Barn", "Mil"], {}, "ignore", '"Mil"'),
        (["Bran"], {}, "column", "no column has the name of a load"),
        (["Barn", "Shed"], {"index": [7, 3]}, "index", '"Mill"'),
        (["Barn"], {"index": 4}, "index", "no load 4"),
        (["Barn"], {"unit": None}, "unit", "states no known unit"),
        (["Barn [kvar]"], {"unit": None}, "unit", "does not fit"),
        (["U"], {"target": "ext_grid", "unit": "V"}, "unit", "no upstream voltage"),
        (["P"], {"target": "sgen", "scale": -1}, "scale", "mostly negative"),
    ],
)
def test_what_does_not_fit_the_grid_is_refused(entry, columns, keys, key, words):
    with pytest.raises(InputError, match=words) as error:
        entry({name: [1, 2] for name in columns}, **{"unit": "kW", **keys})
    assert error.value.problems[0].key == (key,)


@pytest.mark.parametrize("order", [1, -1])
def test_reactive_power_follows_the_power_factor_unless_it_has_a_profile(entry, order):
    entries = [entry({"MW": [2, 2]}, index=[7, 3]), entry({"kvar": [30, 30]}, index=3, quantity="q_mvar")]
    assert sampled(entries[::order], clock(2), "load.q_mvar")[0] == pytest.approx([0.5, 0.03, 0])


def test_two_entries_for_one_quantity_are_a_problem(entry):
    entries = [entry({"MW": [2, 2]}, index=[7, 3]), entry({"MW": [1, 1]}, index=3)]
    (problem,) = bind_all(entries, Profiles({}), clock(2))
    assert problem.key == (1, "index")
    assert "profiles[0]" in problem.message


def test_a_gap_is_a_problem_only_inside_the_run_and_never_reaches_a_forecast(entry):
    profile = entry({"MW": [1, 2, None, None, 5, 6]}, index=7)
    (problem,) = profile.check(clock(6))
    assert "line 4" in problem.message
    assert "2024-01-13 02:00 to 2024-01-13 04:00" in problem.message
    ahead = bound([profile], clock(2)).sample("load.p_mw", clock(26, minutes=15).edges_ms(0, 104))
    assert np.isfinite(ahead).all()


@pytest.mark.parametrize("fill", [None, "interpolate"])
@pytest.mark.parametrize("first_h", [-1, 1])
def test_a_series_must_cover_the_run(entry, fill, first_h):
    (problem,) = entry({"MW": [1, 2]}, index=7, fill=fill).check(clock(2, first_h))
    assert "covers 2024-01-13 00:00 to 2024-01-13 02:00" in problem.message


def test_no_fill_rule_hides_a_run_that_misses_the_data(entry):
    (problem,) = entry({"MW": [1, 2]}, index=7, fill="zero").check(clock(2, 48))
    assert problem.message.endswith("change `time`, or add `align: season` to move the data")


@pytest.mark.parametrize(
    ("fill", "run", "expected"),
    [
        ("zero", clock(8, -1), [0, 1, 2, 0, 0, 5, 6, 0]),
        ("hold", clock(8, -1), [1, 1, 2, 2, 2, 5, 6, 6]),
        ("interpolate", clock(6), [1, 2, 3, 4, 5, 6]),
    ],
)
def test_missing_rows_are_filled_by_the_entrys_rule(entry, fill, run, expected):
    times = START + pd.to_timedelta([0, 1, 4, 5], "h")
    assert sampled([entry({"MW": [1, 2, 5, 6]}, times=times, index=7, fill=fill)], run)[:, 0] == pytest.approx(expected)


@pytest.mark.parametrize("fill", [None, "hold"])
def test_a_last_row_decades_away_costs_nothing(entry, fill):
    times = [*pd.date_range(START, periods=120, freq="min"), pd.Timestamp("2094-01-13")]
    profiles = bound([entry({"MW": [1] * 121}, times=times, index=7, fill=fill)], clock(2, minutes=1))
    assert len(profiles.bindings["load.p_mw"][0].series.values) < 500
    assert profiles.sample("load.p_mw", np.array([START_MS, START_MS + DAY_MS]))[0, 0] == pytest.approx(1)


def test_the_description_says_what_was_understood(entry):
    assert entry({"Yield (kWh)": [100, 900]}, "sgen").description == (
        'sgen.p_available_mw of 0 from 0.csv, "Yield (kWh)" in kWh, times in UTC, every 1h, '
        "2024-01-13 00:00 to 2024-01-13 02:00 (UTC), lowest 100 and peak 900 kW"
    )


def test_an_entry_loads_again_from_its_dump():
    keys = {"column": "P", "unit": "kwh", "zone": "utc-7", "step": "15min", "where": {"Meter": 1}, "decimal": ","}
    settings = ProfileSettings(target="Load", index=3, file="meter.csv", **keys)
    assert ProfileSettings(**settings.model_dump(mode="json", exclude_none=True)) == settings


@pytest.mark.parametrize(
    "keys",
    [{"quantity": "vm_pu"}, {"unit": "EUR/MWh"}, {"unit": "mW"}, {"zone": "Mars"}, {"target": "price", "index": 0}],
)
def test_an_entry_that_contradicts_itself_is_refused(keys):
    with pytest.raises(ValidationError):
        ProfileSettings(**{"target": "load", "file": "meter.csv", **keys})
