import numpy as np
import pytest
from support import LV, MV, NOON, assert_matches_runpp, commanding, net_of, simbench_feeder, wide

NOISE = [{"kind": "load_noise"}, {"kind": "clouds", "rate": "12/d", "duration": "40min"}]


@pytest.fixture(scope="module", params=[(LV, "local"), (LV, "objectnet"), (MV, "local"), (MV, "balance")], ids=str)
def day(request, simulate):
    grid, kind = request.param
    return simulate(grid, time={"start": "2016-08-13", "duration": "1d"}, disturbances=NOISE, controller=kind)


@pytest.mark.parametrize("step", [0, 50, 80])
def test_a_recorded_step_is_what_runpp_gives(day, step):
    assert_matches_runpp(day, step)


def test_energy_balances(day):
    def total(key):
        return wide(day, key).sum(axis=1)

    given = total("ext_grid.p_mw") + total("sgen.p_mw")
    taken = total("load.p_mw") + total("storage.p_mw") + total("line.pl_mw") + total("trafo.pl_mw")
    np.testing.assert_allclose(given, taken, rtol=0, atol=1e-7)
    energy = day.summary["energy_kwh"]
    used = 250 * (total("load.p_mw") + total("storage.p_mw") - total("sgen.p_mw")).sum() + energy["losses"]
    assert energy["import"] - energy["export"] == pytest.approx(used, abs=1e-3)


def test_the_cost_follows_from_the_tables(day):
    net, hours = net_of(day), 0.25
    local_hour = day.table("price").time.dt.tz_convert("Europe/Berlin").dt.hour
    buy = np.select([local_hour < 6, local_hour < 17, local_hour < 21, local_hour < 22], [0.2, 0.3, 0.4, 0.3], 0.2)
    kwh = wide(day, "ext_grid.p_mw").sum(axis=1) * 1000 * hours
    vm = wide(day, "bus.vm_pu")
    excess = np.maximum(vm - net.bus.max_vm_pu.to_numpy(), net.bus.min_vm_pu.to_numpy() - vm).clip(min=0).sum()
    overload = sum((wide(day, f"{t}.loading_percent") / 100 - 1).clip(min=0).sum() for t in ("line", "trafo"))
    expected = {
        "energy": np.where(kwh > 0, buy * kwh, 0.08 * kwh).sum(),
        "generation": 0,
        "taps": 0,
        "peak": 0,
        "deviation": 0,
        "switching": 0,
        "comfort": 0,
        "wear": 0.02 * 1000 * hours * np.abs(wide(day, "storage.p_mw")).sum(),
        "stored": -200 * (wide(day, "storage.soc_percent")[-1] / 100 - 0.5) @ net.storage.max_e_mwh,
        "unserved": 0,
        "penalty": (12_500 * excess + 1_250 * overload) * net.trafo.sn_mva.sum() * hours,
    }
    assert day.summary["cost_eur"] == pytest.approx(expected | {"total": sum(expected.values())}, abs=1e-6)


def test_the_33_bus_feeder_gives_baran_and_wus_figures(simulate):
    result = simulate("pandapower:case33bw")
    assert result.summary["steps"] == 1
    assert 1000 * result.table("line").pl_mw.sum() == pytest.approx(202.677, abs=5e-4)
    assert result.summary["vm_pu"]["min"] == pytest.approx(0.91309, abs=5e-6)


def test_simbench_taps_are_applied_and_profiles_are_simbenchs_own(simulate):
    import simbench

    net = simbench_feeder()
    theirs = simbench.get_absolute_values(net, profiles_instead_of_study_cases=True)
    first = net.profiles["load"].index[net.profiles["load"].time == "30.10.2016 00:00"][0]
    result = simulate(time={"start": "2016-10-30", "duration": "25h"})
    for key, ours in {
        ("load", "p_mw"): "load.p_mw",
        ("load", "q_mvar"): "load.q_mvar",
        ("sgen", "p_mw"): "sgen.p_mw",
    }.items():
        np.testing.assert_allclose(wide(result, ours), theirs[key].iloc[first : first + 100], atol=1e-12)
    assert str(result.table("price").time.iloc[-1]) == "2016-10-30 22:45:00+00:00"
    assert wide(result, "bus.vm_pu")[0, 1:].max() < 1.005


@pytest.mark.parametrize(("wanted", "end", "factor"), [(-9.0, 0, 0.95), (9.0, 100, 1 / 0.95)])
def test_a_battery_keeps_to_its_rating_and_its_energy(simulate, write, wanted, end, factor):
    result = simulate(time=NOON, controller=commanding(write, {"storage.p_mw": wanted}))
    power = np.abs(wide(result, "storage.p_mw"))
    assert power[0] == pytest.approx([0.0734, 0.0335, 0.0306, 0.0183, 0.0502])
    assert power[-2:].max() < 1e-15
    assert wide(result, "storage.soc_percent")[-1] == pytest.approx(end, abs=1e-12)
    assert power.sum(axis=0)[0] * 0.25 == pytest.approx(0.1467 / 2 * factor)


def test_an_inverter_keeps_to_the_sun_and_its_rating(simulate, write):
    result = simulate(time=NOON, controller=commanding(write, {"sgen.p_mw": 9.0, "sgen.q_mvar": -9.0}))
    assert wide(result, "sgen.q_mvar")[:, 0] == pytest.approx(-0.44 * 0.04)
    assert np.array_equal(wide(result, "sgen.p_mw"), wide(result, "sgen.p_available_mw"))
    result = simulate(time=NOON, controller=commanding(write, {"sgen.p_mw": -1.0}))
    assert not wide(result, "sgen.p_mw").any()


def test_a_setpoint_expires_after_two_periods(simulate, write):
    controller = {"kind": commanding(write, {"sgen.p_mw": 0.0}, when="n == 0"), "period": "30min"}
    stopped = wide(simulate(time=NOON, controller=controller), "sgen.p_mw").sum(axis=1) == 0
    assert stopped.tolist() == [True] * 4 + [False] * 4


def test_local_curves_are_in_equilibrium_with_the_same_steps_voltage(simulate):
    result = simulate(MV, time={"start": "2016-12-24", "duration": "2d"}, controller="local")
    net = net_of(result)
    vm = wide(result, "bus.vm_pu")[:, net.bus.index.get_indexer(net.sgen.bus)]
    share = wide(result, "sgen.q_mvar") / net.sgen.sn_mva.to_numpy()
    assert share.min() < -0.1
    np.testing.assert_allclose(share, np.interp(vm, [0.92, 0.98, 1.02, 1.08], [0.44, 0, 0, -0.44]), atol=2e-5)


def test_under_local_a_battery_covers_its_own_bus(simulate):
    result = simulate(time={"duration": "1h"}, controller="local")
    net = net_of(result)
    own_load = wide(result, "load.p_mw") @ (net.load.bus.to_numpy()[:, None] == net.storage.bus.to_numpy())
    np.testing.assert_allclose(wide(result, "storage.p_mw"), -own_load)
