import subprocess
import sys
from zoneinfo import ZoneInfo

import numpy as np
import pandapower as pp
import pandas as pd
import pytest
from scipy.signal import lfilter
from support import LV, resolved, wide

import cosim
from cosim.cli import main
from cosim.core.errors import InputError
from cosim.disturbances.learned_days import Slots
from cosim.simulation.environment import whole_run
from cosim.simulation.forecast import Forecaster
from cosim.simulation.notes import notes
from cosim.training.disturbances import summary
from cosim.training.disturbances.training import BOOTSTRAP, HELD_OUT, LEARNED, NOISE, train

TIMES = pd.date_range("2023-04-03", periods=24 * 7 * 20, freq="h", name="Time")
"""Twenty weeks of summer time."""
SUMMER = {"start": "2023-05-01", "duration": "90d", "step": "1h"}
TOTAL = "load.total_p_mw"


def wandering(random, shape, memory):
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], random.normal(size=shape), axis=0)


def homes_kw(count=12):
    """Steady at night and uncertain in the evening. The logarithms of two homes have the correlation 0.4."""
    random, hour = np.random.default_rng(0), TIMES.hour.to_numpy()[:, None]
    z = 0.4**0.5 * wandering(random, (len(TIMES), 1), 0.8) + 0.6**0.5 * wandering(random, (len(TIMES), count), 0.8)
    mean, spread = 0.5 + 1.5 * np.exp(-(((hour - 19) / 2) ** 2)), np.where(hour < 6, 0.1, 0.7)
    return mean * np.exp(spread * z - spread**2 / 2)


def trained(folder, values, updates, **keys):
    pd.DataFrame(values, TIMES).add_prefix("Meter ").to_csv(folder / "data.csv", float_format="%.3f")
    return str(folder / "model.onnx"), train([str(folder / "data.csv")], folder / "model.onnx", keys, updates=updates)


@pytest.fixture(scope="module")
def homes(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("homes"), homes_kw(), 500, unit="kW")


@pytest.fixture(scope="module")
def sun(tmp_path_factory):
    """One site, whose noon is at 13:00 summer time."""
    clear = 900 * np.cos((TIMES.hour.to_numpy() - 12.5) / 14 * np.pi).clip(min=0)
    cloud = 1 / (1 + np.exp(-1 - 2 * wandering(np.random.default_rng(1), len(TIMES), 0.95)))
    return trained(tmp_path_factory.mktemp("sun"), clear * cloud, 300, target="sgen", unit="W/m2")


@pytest.fixture(scope="module")
def street(tmp_path_factory):
    """Thirty constant loads of 2 kW, one of 300 kW, and two inverters."""
    net = pp.create_empty_network()
    pp.create_buses(net, 2, 20.0)
    pp.create_ext_grid(net, 0)
    pp.create_line(net, 0, 1, 1.0, "NA2XS2Y 1x95 RM/25 12/20 kV")
    pp.create_loads(net, [1] * 31, [0.002] * 30 + [0.3], [0.001] * 31)
    pp.create_sgens(net, [1, 1], 0.005, sn_mva=0.01, type="PV")
    pp.to_json(net, str(path := tmp_path_factory.mktemp("grid") / "street.json"))
    return path


def course(grid, model, time=SUMMER, seed=0, **keys):
    return whole_run(resolved(grid, time=time, seed=seed, disturbances=[{"kind": "learned", "model": model, **keys}]))


def test_on_held_out_weeks_it_has_the_datas_peaks_and_ramps_and_beats_the_noise(homes):
    comparison = homes[1]
    real, learned, noise = (comparison.figures[name] for name in (HELD_OUT, LEARNED, NOISE))
    assert comparison.held_out.sum() == 35
    assert comparison.gain(NOISE)[0] > 0
    assert learned.distance(real, "daily_peaks") < 0.1
    assert learned.distance(real, "ramps") < min(0.1, noise.distance(real, "ramps"))
    assert learned.coincidence == pytest.approx(real.coincidence, abs=0.04)
    np.testing.assert_allclose(learned.autocorrelation[:7], real.autocorrelation[:7], atol=0.1)


@pytest.mark.parametrize("data", ["homes", "sun"])
def test_it_does_not_replay_training_days_and_the_check_finds_a_method_that_does(request, data):
    comparison = request.getfixturevalue(data)[1]
    real, learned, bootstrap = (comparison.figures[name] for name in (HELD_OUT, LEARNED, BOOTSTRAP))
    assert learned.copies < 0.01
    assert learned.nearest > 0.85 * real.nearest
    assert bootstrap.copies > 0.98
    assert bootstrap.nearest == 0
    assert "repeats days" not in " ".join(summary.verdict(comparison))
    replaying = type(comparison)(**vars(comparison) | {"figures": comparison.figures | {LEARNED: bootstrap}})
    assert "repeats days" in " ".join(summary.verdict(replaying))


def test_loads_keep_their_mean_and_power_factor_and_vary_as_the_data_do(homes, street):
    drawn = course(street, homes[0])
    np.testing.assert_allclose(drawn["load.q_mvar"][:, :30], drawn["load.p_mw"][:, :30] / 2)
    factor = (drawn["load.p_mw"][:, :30] / 0.002).reshape(90, 24, 30)
    log = np.log(factor)
    assert factor.mean() == pytest.approx(1, abs=0.05)
    assert log[:, 1:5].std() == pytest.approx(0.1, abs=0.04)
    assert log[:, 8:].std() == pytest.approx(0.7, abs=0.08)
    between = np.corrcoef(log[:, 8:].reshape(-1, 30).T)[np.triu_indices(30, 1)]
    assert between.mean() == pytest.approx(0.4, abs=0.1)
    assert np.corrcoef(log[:, 14].ravel(), log[:, 15].ravel())[0, 1] == pytest.approx(0.8, abs=0.08)
    assert np.corrcoef(log[:-1, 23].ravel(), log[1:, 0].ravel())[0, 1] > 0.5, "a day goes on from the one before"


def test_a_large_load_varies_only_by_what_its_customers_share(homes, street):
    p_mw = course(street, homes[0])["load.p_mw"]
    large, street_mean = p_mw[:, 30] / 0.3, p_mw[:, :30].mean(axis=1) / 0.002
    assert np.corrcoef(large, street_mean)[0, 1] > 0.9
    assert large.std() == pytest.approx(street_mean.std(), rel=0.15)
    assert course(street, homes[0], customers=1)["load.p_mw"][:, 30].std() / 0.3 > 1.4 * large.std()


@pytest.mark.parametrize("step", ["1h", "5min"])
def test_a_runs_start_and_length_change_no_draw(homes, street, step):
    def p_mw(start, duration, **keys):
        return course(street, homes[0], {"start": start, "duration": duration, "step": step}, **keys)["load.p_mw"]

    whole, an_hour = p_mw("2023-05-01", "9d"), 1 if step == "1h" else 12
    assert np.array_equal(p_mw("2023-05-01", "2d"), whole[: 48 * an_hour])
    np.testing.assert_allclose(p_mw("2023-05-04 07:00", "5d"), whole[79 * an_hour : 199 * an_hour], rtol=1e-9)
    assert not np.allclose(p_mw("2023-05-01", "2d", seed=1), whole[: 48 * an_hour], rtol=0.1)


def test_an_episode_changes_only_its_steps_and_elements(homes, street):
    p_mw = course(street, homes[0], SUMMER | {"duration": "1d"}, index=[3], at="10h", duration="2h")["load.p_mw"]
    assert np.argwhere(p_mw[:, :30] != 0.002).tolist() == [[10, 3], [11, 3]]


def test_replace_gives_loads_the_datas_day_and_the_forecast_knows_it(homes, street):
    entry = {"kind": "learned", "model": homes[0], "profile": "replace", "customers": 1}
    made = resolved(street, time=SUMMER, disturbances=[entry], forecast={"error": 0})
    day_kw, real_kw = (
        x.reshape(-1, 24, x.shape[1]).mean((0, 2)) for x in (1000 * whole_run(made)["load.p_mw"], homes_kw())
    )
    np.testing.assert_allclose(day_kw, real_kw, rtol=0.2)
    forecast = Forecaster(made, made.areas(), [[TOTAL]]).issue(made.clock.start_ms)[0][TOTAL]
    np.testing.assert_allclose(1000 * forecast / 31, real_kw, rtol=0.25)


def test_with_replace_a_loads_peak_is_about_its_power_in_the_grid(homes, street):
    peak_mw = course(street, homes[0], profile="replace")["load.p_mw"].max(axis=0)
    assert peak_mw[:30].mean() == pytest.approx(0.002, rel=0.2)
    assert peak_mw[30] == pytest.approx(0.3, rel=0.35)


def test_a_model_of_irradiance_is_dark_at_night_follows_the_sun_and_keeps_the_rating(sun, street):
    available = course(street, sun[0], profile="replace")["sgen.p_available_mw"]
    np.testing.assert_allclose(available[:, 0], available[:, 1], atol=1e-9)
    day = available[:, 0].reshape(90, 24) / 0.01
    assert day[:, [0, 1, 2, 3, 22, 23]].max() < 0.005
    assert np.average(np.arange(24), weights=day.mean(axis=0)) == pytest.approx(12.5, abs=0.3)
    assert day.mean() == pytest.approx(np.nanmean(sun[1].records.values), rel=0.15)
    assert day[:, 12].std() > 0.15
    assert course(street, sun[0])["sgen.p_available_mw"].max() <= 0.01


def test_a_model_of_the_temperature_adds_its_deviations(tmp_path, street):
    swing = 3 * wandering(np.random.default_rng(2), len(TIMES), 0.9)
    model, _ = trained(tmp_path, swing - 5, 200, target="weather", unit="°C", zone="UTC")
    far = resolved(street, time=SUMMER | {"zone": "Asia/Tokyo"}, disturbances=[{"kind": "learned", "model": model}])
    assert any("keeps to the clock of UTC, which is 9 h from" in note for note in notes(far))
    key, calm = "weather.temperature_c", whole_run(resolved(street, time=SUMMER))
    added, replaced = course(street, model)[key] - calm[key], course(street, model, profile="replace")[key]
    assert (added.mean(), added.std()) == pytest.approx((0, 3), abs=0.8)
    assert (replaced.mean(), replaced.std()) == pytest.approx((-5, 3), abs=1)


def test_forecast_errors_vary_within_a_day_are_unbiased_and_drift(homes, street):
    def errors(time, hours):
        made = resolved(street, time=time, forecast={"model": homes[0], "error": 0})
        forecaster = Forecaster(made, made.areas(), [[TOTAL, "sgen.p_available_mw"]])
        issued = [forecaster.issue(made.clock.start_ms + hour * 3_600_000)[0] for hour in hours]
        assert all((each["sgen.p_available_mw"] == 0.005).all() for each in issued)
        return np.array([each[TOTAL] / 0.36 - 1 for each in issued])

    daily, next_hour = errors(SUMMER, range(0, 60 * 24, 24)), errors(SUMMER, range(1, 60 * 24, 24))
    assert daily.mean() == pytest.approx(0, abs=0.08)
    assert daily[:, 8:].std(axis=1).mean() > 0.2
    assert daily[:, 1:5].std() < 0.15
    assert 0.95 < np.corrcoef(daily[:, 1:].ravel(), next_hour[:, :-1].ravel())[0, 1] < 0.9999
    np.testing.assert_allclose(errors(SUMMER | {"start": "2023-05-08"}, [0])[0], daily[7], atol=1e-9)


def test_a_run_outside_the_datas_season_says_so(homes):
    def noted(start):
        keys = {"disturbances": [{"kind": "learned", "model": homes[0]}], "forecast": {"model": homes[0]}}
        return [note for note in notes(resolved(time={"start": start, "duration": "2d"}, **keys)) if "year" in note]

    assert noted("2016-06-01") == []
    assert ["of 2 of the run's days: 01 February is drawn like 03 April" in x for x in noted("2016-02-01")] == [
        True
    ] * 2


def test_a_run_needs_no_torch_and_repeats_from_its_folder_without_the_model(homes, sun, tmp_path):
    (tmp_path / "homes.onnx").write_bytes(open(homes[0], "rb").read())  # noqa: SIM115
    (tmp_path / "a.yaml").write_text(
        f"grid: {LV}\ntime: {{start: 2016-06-01, duration: 1d}}\nforecast: {{model: [homes.onnx, '{sun[0]}']}}\n"
        f"disturbances: [{{kind: learned, model: homes.onnx}}, {{kind: learned, model: '{sun[0]}'}}]\n"
    )
    script = "import sys; sys.modules.update(onnx=None); import cosim; cosim.run('a.yaml', 'first', report=False)"
    subprocess.run([sys.executable, "-c", f"{script}; assert 'torch' not in sys.modules"], cwd=tmp_path, check=True)
    (tmp_path / "homes.onnx").unlink()
    again = cosim.run(tmp_path / "first" / "scenario.yaml", tmp_path / "again", report=False)
    assert np.array_equal(wide(again, "load.p_mw"), wide(cosim.Result(tmp_path / "first"), "load.p_mw"))
    assert set(again.table("events").query("kind == 'learned'").target) == {"load", "sgen"}


def test_wrong_entries_are_refused_with_their_cause(homes, sun, tmp_path):
    content = open(homes[0], "rb").read()  # noqa: SIM115
    (tmp_path / "changed.onnx").write_bytes(content.replace(b'"series": 12', b'"series": 13'))
    (tmp_path / "text.onnx").write_text("Time,Meter")
    other = cosim.__path__[0] + "/../agents/objectnet/objectnet.onnx"
    for keys, cause in [
        ({"model": str(tmp_path / "none.onnx")}, "model: .*none.onnx cannot be read"),
        ({"model": str(tmp_path / "changed.onnx")}, "does not match its checksum"),
        ({"model": str(tmp_path / "text.onnx")}, "not an ONNX file"),
        ({"model": other}, "not one of disturbances"),
        ({"target": "sgen"}, "target: the model was trained for load"),
        ({"model": sun[0], "customers": 3}, "customers: is only for a model of loads"),
        ({"profile": "replace", "at": "1h"}, "holds for the whole run"),
    ]:
        with pytest.raises(InputError, match=cause):
            resolved(disturbances=[{"kind": "learned", "model": homes[0]} | keys])
    for models, cause in [([homes[0], homes[0]], "two models for load"), (other, "not one of disturbances")]:
        with pytest.raises(InputError, match=f"forecast.model: .*{cause}"):
            resolved(forecast={"model": models})


def test_the_command_prints_the_comparison_and_its_model_owes_nothing_to_held_out_days(tmp_path, capsys):
    values = homes_kw(4)[: 24 * 28]
    for name in ("a", "b"):
        pd.DataFrame(values, TIMES[: len(values)]).add_prefix("kW of ").to_csv(tmp_path / f"{name}.csv")
        options = ["--method", "disturbances", "--updates", "20", "--out", str(tmp_path / f"{name}.onnx")]
        assert main(["train", str(tmp_path / f"{name}.csv"), *options]) == 0
        values[24 * 14 : 24 * 21] *= 3
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()
    printed = capsys.readouterr().out
    for part in ("4 series", "7 were held out", "Coincidence factor", "than the fitted noise's", "{kind: load_noise"):
        assert part in printed
    assert main(["train", str(tmp_path / "a.csv"), *options, "--minutes", "1"]) == 2


def test_people_follow_a_clock_change_and_the_sun_does_not():
    start_ms = pd.Timestamp("2023-10-29", tz="Europe/Berlin").value // 10**6
    for summer_time, hours in ((True, [0, 1, 2, 2, 3]), (False, [23, 0, 1, 2, 3])):
        numbers = Slots(3_600_000, ZoneInfo("Europe/Berlin"), summer_time).covering(start_ms, start_ms + 18_000_000)[1]
        assert (numbers % 24).tolist() == hours
