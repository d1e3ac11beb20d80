"""Each disturbance keeps the promise of its parameters, at any step length."""

import json
import re

import numpy as np
import pytest
from scipy import stats
from support import LV, MV, ROOT, resolved

import cosim
from agents.interface.registry import load_class
from cosim.disturbances import KINDS, Disturbance, register
from cosim.simulation.environment import Environment

steps = pytest.mark.parametrize("step", ["15min", "5min"])


def course(disturbances, days=120, step="15min", grid=LV, **keys):
    """Each key's (steps, elements), and the events."""
    time = {"start": "2016-04-01", "duration": f"{days}d", "step": step}
    made = resolved(grid, time=time, disturbances=disturbances, **keys)
    environment, blocks, events = Environment(made), [], []
    for _ in range(0, made.clock.steps, environment.block_steps):
        values, new = environment.next_block()
        blocks.append(values)
        events += new
    return {key: np.vstack([block[key] for block in blocks])[: made.clock.steps] for key in blocks[0]}, events


def ratio(key, disturbance, **keys):
    """Disturbed over undisturbed; NaN where the latter is zero."""
    (disturbed, events), (calm, _) = course([disturbance], **keys), course([], **keys)
    return disturbed[key] / np.where(np.abs(calm[key]) > 1e-9, calm[key], np.nan), events


@steps
def test_load_noise_has_its_sigma_and_its_memory(step):
    factor, events = ratio("load.p_mw", {"kind": "load_noise", "sigma": 0.2, "tau": "2h"}, step=step)
    factor = factor[:, ~np.isnan(factor).any(axis=0)]
    lag = 120 // int(step[:-3])
    assert factor.mean() == pytest.approx(1, abs=0.01)
    assert factor.std() == pytest.approx(0.2, rel=0.03)
    assert np.corrcoef(np.log(factor[lag:]).ravel(), np.log(factor[:-lag]).ravel())[0, 1] == pytest.approx(
        1 / np.e, abs=0.03
    )
    assert abs(np.corrcoef(factor[:, 0], factor[:, 1])[0, 1]) < 0.1
    assert [event.kind for event in events] == ["load_noise"]


@steps
def test_clouds_have_their_rate_duration_and_depth(step):
    clouds = {"kind": "clouds", "rate": "6/d", "duration": {"uniform": ["15min", "1h"]}, "depth": 0.7}
    factor, events = ratio("sgen.p_available_mw", clouds, step=step)
    minutes = [json.loads(event.detail)["duration_s"] / 60 for event in events]
    assert len(events) == pytest.approx(720, abs=3.3 * 720**0.5)
    assert stats.kstest(minutes, "uniform", (15, 45)).pvalue > 0.001
    # Campbell's theorem gives the mean of a product over a Poisson process.
    assert np.nanmean(factor) == pytest.approx(np.exp(-0.7 * 6 * 37.5 / 1440), abs=0.02)


def test_a_cloud_shades_only_pv_and_only_while_it_lasts():
    cloud = {"kind": "clouds", "at": "12h", "duration": "20min", "depth": 0.6}
    factor, _ = ratio("sgen.p_available_mw", cloud, grid=MV, days=1)
    is_pv = resolved(MV).net.sgen.type.isin(["PV_MV", "lv_RES"]).to_numpy()
    assert 0 < is_pv.sum() < len(is_pv)
    np.testing.assert_allclose(np.nanmean(factor[47:51, is_pv], axis=1), [1, 0.4, 0.8, 1])
    assert np.nanmin(factor[:, ~is_pv]) == 1


def test_load_noise_has_its_correlation():
    factor, _ = ratio("load.p_mw", {"kind": "load_noise", "correlation": 0.6, "index": list(range(8))})
    between = np.corrcoef(factor[:, :8].T)[np.triu_indices(8, 1)]
    assert between.mean() == pytest.approx(0.6, abs=0.04)
    assert factor[:, :8].std() == pytest.approx(0.1, rel=0.05)
    assert np.nanstd(factor[:, 8:]) == 0


@pytest.mark.parametrize(("direction", "sign"), [(270, 1), (90, -1)])
def test_a_moving_cloud_reaches_each_inverter_in_turn_and_shades_all_alike(direction, sign):
    cloud = {
        "kind": "clouds",
        "at": "9h",
        "duration": "30min",
        "depth": 1,
        "crossing": "3h",
        "direction_degree": direction,
    }
    factor, _ = ratio("sgen.p_available_mw", cloud, days=1, step="1min")
    net = resolved().net
    east = np.array([json.loads(point)["coordinates"][0] for point in net.bus.geo])
    along = (sign * east - (sign * east).min()) / np.ptp(east)
    shade = np.nan_to_num(1 - factor)
    np.testing.assert_allclose(shade.sum(axis=0), 30, atol=1e-3)
    middle = (np.arange(1440) + 0.5) @ shade / 30
    np.testing.assert_allclose(middle, 9 * 60 + 15 + 180 * along[net.bus.index.get_indexer(net.sgen.bus)], atol=0.05)


@steps
def test_wind_has_its_sigma_in_speed_and_keeps_to_the_rating(step):
    wind = {"kind": "wind", "sigma": 0.08, "correlation": 0.3}
    keys = {"grid": MV, "step": step, "days": 60}
    (windy, _), (calm, _) = (course(each, **keys) for each in ([wind], []))
    windy, calm, sgen = windy["sgen.p_available_mw"], calm["sgen.p_available_mw"], resolved(MV).net.sgen
    turbine, rating = (sgen.type == "Wind_MV").to_numpy(), sgen.sn_mva.to_numpy()
    assert np.array_equal(windy[:, ~turbine], calm[:, ~turbine])
    assert (windy <= rating)[:, turbine].all()
    speed = np.cbrt(windy / np.where(turbine & (calm > 0) & (calm < 0.3 * rating), calm, np.nan))
    assert np.nanmean(speed) == pytest.approx(1, abs=0.01)
    assert np.nanstd(speed) == pytest.approx(0.08, rel=0.06)


@steps
def test_outages_have_the_availability_that_failure_and_repair_give(step):
    outage = {"kind": "outage", "target": "line", "rate": "1/d", "duration": {"exponential": "6h"}}
    values, events = course([outage], step=step)
    out = values["line.in_service"] == 0
    assert out.mean() == pytest.approx(6 / (24 + 6), abs=0.02)
    assert len(events) == pytest.approx(13 * 120 * 24 / 30, rel=0.08)
    assert abs(np.corrcoef(out.T)[np.triu_indices(13, 1)].mean()) < 0.03
    assert {event.index for event in events} == set(range(13))


def test_an_elements_failures_do_not_depend_on_which_others_may_fail():
    outage = {"kind": "outage", "name": "wear", "target": "line", "rate": "1/d", "duration": "2h"}
    everywhere, one = (course([outage | keys], days=20)[0]["line.in_service"] for keys in ({}, {"index": 4}))
    assert np.array_equal(everywhere[:, 4], one[:, 4])
    assert one.sum() == one.size - (one[:, 4] == 0).sum() < one.size


def test_switches_change_at_their_rate_and_come_back():
    values, events = course([{"kind": "switch", "index": [0, 1, 2], "rate": "2/d", "duration": "1h"}])
    assert (values["switch.closed"][:, :3] == 0).mean() == pytest.approx(1 / 13, rel=0.12)
    assert values["switch.closed"][:, 3:].all()
    assert len(events) == pytest.approx(3 * 120 * 24 / 13, rel=0.12)


@steps
def test_steps_scale_and_add_the_same_energy_at_any_step_length(step):
    jump = {"kind": "step", "target": "load", "index": 2, "at": "10h 7min", "duration": "50min"}
    calm = course([], days=1, step=step)[0]["load.p_mw"]
    added = course([jump | {"p_mw": 0.012}], days=1, step=step)[0]["load.p_mw"] - calm
    assert added.sum(axis=0)[2] * int(step[:-3]) == pytest.approx(0.012 * 50)
    drawn = jump | {"at": None, "rate": "3/d", "duration": "1h", "scale": {"choice": [2, 4]}}
    factor, events = ratio("load.q_mvar", drawn, step=step)
    assert np.mean([json.loads(event.detail)["scale"] for event in events]) == pytest.approx(3, abs=0.2)
    assert np.nanmedian(factor[:, 2]) == 1
    assert {2, 4} <= set(factor[:, 2].round(9))


@steps
def test_cars_arrive_at_their_rate_and_hours_and_take_their_energy(step):
    cars = {"kind": "ev_charging", "rate": "0.5/d", "between": ["17:00", "20:00"], "energy_kwh": {"normal": [20, 4]}}
    (values, events), (calm, _) = course([cars], days=60, step=step), course([], days=60, step=step)
    clock = resolved(time={"start": "2016-04-01", "duration": "60d"}).clock
    events = [event for event in events if event.time_ms < clock.end_ms]
    wanted = np.array([json.loads(event.detail)["energy_kwh"] for event in events])
    assert len(events) == pytest.approx(0.5 * 60 * 28, rel=0.11)
    assert set(clock.local(np.array([event.time_ms for event in events])).hour) == {17, 18, 19}
    assert stats.kstest(wanted, "norm", (20, 4)).pvalue > 0.001
    charged_kwh = (values["load.p_mw"] - calm["load.p_mw"]).sum() * 1000 * int(step[:-3]) / 60
    assert charged_kwh == pytest.approx(wanted.sum(), rel=1e-6)


def test_a_car_that_leaves_early_takes_less():
    car = {"kind": "ev_charging", "index": 0, "at": "1h", "duration": "30min", "power_kw": 22, "energy_kwh": 50}
    added = course([car], days=1)[0]["load.p_mw"] - course([], days=1)[0]["load.p_mw"]
    assert added.sum() * 250 == pytest.approx(11)


@steps
def test_price_spikes_raise_the_mean_as_promised_and_export_never_pays_more(step):
    spikes = {"kind": "price_spike", "rate": "4/d", "duration": "90min", "eur_per_kwh": {"lognormal": [0.5, 0.2]}}
    prices = course([spikes], step=step, objective={"import_eur_per_kwh": 0.3})[0]
    assert prices["price.import_eur_per_kwh"].mean() == pytest.approx(0.3 + 0.5 * 4 * 1.5 / 24, abs=0.02)
    assert (prices["price.export_eur_per_kwh"] == 0.08).all()
    prices = course([{"kind": "price_spike", "scale": -1}], days=1)[0]
    assert np.array_equal(prices["price.export_eur_per_kwh"], prices["price.import_eur_per_kwh"])


@steps
def test_voltage_sags_take_their_depth_for_their_time(step):
    factor, events = ratio(
        "ext_grid.vm_pu", {"kind": "voltage_sag", "rate": "2/d", "duration": "2min", "depth": 0.3}, step=step
    )
    assert len(events) == pytest.approx(240, rel=0.2)
    assert (1 - factor).sum() * int(step[:-3]) == pytest.approx(len(events) * 2 * 0.3, rel=0.01)


def test_a_normal_distribution_keeps_to_the_bounds_of_its_key():
    _, events = course([{"kind": "clouds", "rate": "9/d", "duration": "1min", "depth": {"normal": [0.9, 0.3]}}])
    depths = [json.loads(event.detail)["depth"] for event in events]
    assert stats.kstest(depths, stats.truncnorm(-3, 1 / 3, 0.9, 0.3).cdf).pvalue > 0.001


def test_a_users_own_kind_works_from_the_docs_by_file_and_by_name(write, simulate):
    (source,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/disturbances.md").read_text(), re.S)
    snow = {"kind": f"{write(source, 'snow.py')}:Snow", "at": "11h", "duration": "2h", "cover": {"uniform": [0.5, 0.6]}}
    factor, (event,) = ratio("sgen.p_available_mw", snow, days=1)
    assert (event.kind, np.nanmin(factor)) == ("Snow", pytest.approx(1 - json.loads(event.detail)["cover"]))
    first = simulate(disturbances=[snow])
    assert simulate(cosim.load_scenario(first.folder / "scenario.yaml")).summary["digest"] == first.summary["digest"]

    register("snow", load_class(snow["kind"], Disturbance))
    try:
        assert [event.kind for event in course([snow | {"kind": "snow"}], days=1)[1]] == ["snow"]
    finally:
        del KINDS["snow"]
