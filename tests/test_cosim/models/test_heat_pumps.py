"""Heat pumps and their buildings, against closed forms, a published range, and pandapower."""

import json
import re
import socket

import numpy as np
import pandapower as pp
import pandas as pd
import pytest
from scipy.integrate import solve_ivp
from support import LV, ROOT, assert_matches_runpp, commanding, resolved, wide

import cosim
from agents.devices import heat_pump
from agents.grid.objective import COSTS
from agents.grid.signals import TEMPERATURE
from cosim.cli import main
from cosim.results.compare import HEADLINES

START = "2016-01-18 00:00"
HOUSE = {"kind": "heat_pump", "buses": [1], "p_mw": 0.004, "loss_mw_per_k": 0.0002, "time_constant_h": 50}
HOUSE |= {"gains_mw": 0.0006, "setpoint_c": 21, "supply_temperature_c": 52}
# At 0 °C the supply has 40 °C, so the refrigerant goes from -5 °C to 45 °C.
COP = 0.45 * (273.15 + 45) / 50
HOLDING_MW = (0.0002 * 21 - 0.0006) / COP
FEEDER = {"time": {"start": START, "duration": "6h"}, "add": [{"kind": "heat_pump", "share": 1, "p_mw": 0.03}]}


@pytest.fixture
def house(simulate, tmp_path):
    """Runs one house at 0 °C, behind a short line with this rating."""

    def run(duration="12h", step="15min", line_kw=100.0, pv_mw=0.0, outdoor_c=0, house=None, **keys):
        net = pp.create_empty_network()
        pp.create_buses(net, 2, 0.4)
        pp.create_ext_grid(net, 0)
        pp.create_line_from_parameters(net, 0, 1, 0.001, 0.01, 0.01, 0, line_kw / 1000 / 0.4 / 3**0.5)
        pp.create_load(net, 0, 0.003)
        if pv_mw:
            pp.create_sgen(net, 1, pv_mw)
        pp.to_json(net, tmp_path / "house.json")
        times = pd.date_range(START, periods=100, freq="h")
        pd.DataFrame({"time": times, "temperature_c": outdoor_c}).to_csv(tmp_path / "weather.csv", index=False)
        return simulate(
            tmp_path / "house.json",
            time={"start": START, "duration": duration, "step": step},
            add=[HOUSE | (house or {})],
            profiles=[{"target": "weather", "quantity": "temperature", "file": str(tmp_path / "weather.csv")}],
            **{"controller": "local"} | keys,
        )

    return run


def course(result, column):
    return wide(result, f"heat_pump.{column}")[:, 0]


@pytest.mark.parametrize(("step", "steps", "hours"), [("1s", 360, 0.1), ("15min", 48, 12), ("1h", 12, 12)])
def test_constant_power_gives_the_closed_form_response_at_any_step(house, write, step, steps, hours):
    result = house(f"{hours}h", step, controller=commanding(write, {"heat_pump.p_mw": 0.0005}))
    settled_c = (COP * 0.0005 + 0.0006) / 0.0002
    expected = settled_c + (21 - settled_c) * np.exp(-np.linspace(0, hours, steps + 1)[1:] / 50)
    np.testing.assert_allclose(course(result, "temperature_c"), expected, atol=1e-9)
    np.testing.assert_allclose(course(result, "cop"), COP)
    np.testing.assert_array_equal(wide(result, "load.p_mw")[:, -1], course(result, "p_mw"))
    # The default price is 1 EUR for each kelvin and hour below 20 °C.
    assert result.summary["cost_eur"]["comfort"] == pytest.approx((20 - expected).clip(0).sum() * hours / steps)


@pytest.mark.parametrize("step_s", [1, 60, 3600])
def test_the_thermostat_follows_its_differential_equation_at_any_step(step_s):
    pumps, outdoor_c, hours = resolved(add=[HOUSE]).grid.heat_pump, np.zeros(1), step_s / 3600

    def warming(_, t):
        heat_mw = np.clip(0.0002 * t - 0.0006 + 0.01 * (21 - t) / 2, 0, COP * 0.004)
        return (heat_mw + 0.0006 - 0.0002 * t) / 0.01

    exact = solve_ivp(warming, (0, 3), [20.0], rtol=1e-10).y[0, -1]
    temperature_c = np.array([20.0])
    for _ in range(3 * 3600 // step_s):
        p_mw = heat_pump.power_range_mw(pumps, temperature_c, outdoor_c, pumps.sn_mva, hours)[1]
        temperature_c = heat_pump.temperature_after_c(pumps, temperature_c, outdoor_c, p_mw, hours)
    assert temperature_c[0] == pytest.approx(exact, abs=1e-6)


def test_seasonal_cops_lie_in_the_range_that_was_measured_in_the_field():
    """2.5 to 3.8, mean 3.1: 29 air-source heat pumps in Günther et al., WPsmart im Bestand, Fraunhofer ISE, 2020."""
    year = resolved(time={"start": "2016-01-01", "duration": "365d", "step": "1h"}, add=FEEDER["add"])
    pumps, outdoor_c = year.grid.heat_pump, year.profiles.sample(TEMPERATURE, year.clock.edges_ms(0, 8760))
    p_mw = heat_pump.holding_mw(pumps, outdoor_c)
    seasonal = (p_mw * heat_pump.cop(pumps.supply_temperature_c, pumps.carnot_share, outdoor_c)).sum(0) / p_mw.sum(0)
    assert 2.5 < seasonal.min() < seasonal.max() < 3.8


def test_buildings_differ_and_keep_their_draws_when_more_are_added():
    few, many = (resolved(add=[{"kind": "heat_pump", "share": x, "p_mw": 0.004}]).grid.heat_pump for x in (0.4, 1))
    for column in ("loss_mw_per_k", "time_constant_h", "setpoint_c", "supply_temperature_c"):
        assert len(set(getattr(many, column))) == len(many) > len(few)
        np.testing.assert_array_equal(getattr(many, column)[np.isin(many.bus, few.bus)], getattr(few, column))


def test_a_set_point_cannot_heat_above_the_band_and_one_that_is_not_controllable_ignores_it(house, write):
    full = commanding(write, {"heat_pump.p_mw": 1.0})
    result = house(controller=full)
    assert course(result, "p_mw").max() == 0.004
    assert course(result, "temperature_c").max() == pytest.approx(23)
    fixed = house(controller=full, devices=[{"target": "heat_pump", "controllable": False}])
    np.testing.assert_allclose(course(fixed, "p_mw"), HOLDING_MW)


@pytest.mark.parametrize("p_mw", [0.0, 0.004])
def test_no_gain_comes_from_the_heat_that_is_left_at_the_end(house, write, p_mw):
    prices = {"import_eur_per_kwh": 0.3, "export_eur_per_kwh": 0.08}
    steady = house("3h", objective=prices).summary["cost_eur"]
    result = house("3h", objective=prices, controller=commanding(write, {"heat_pump.p_mw": p_mw}, "n >= 8"))
    cost, below_k = result.summary["cost_eur"], 21 - course(result, "temperature_c")[-1]
    assert steady["stored"] == pytest.approx(0, abs=1e-9) and cost["comfort"] == 0
    assert cost["stored"] == pytest.approx(below_k * 10 / COP * (0.30 if below_k > 0 else 0.08))
    # All that is saved is the loss of a building that is cooler for an hour: 1 % of the deferred heat.
    assert cost["total"] > steady["total"] - 0.011 * abs(cost["energy"] - steady["energy"])


def test_in_an_outage_the_house_cools_at_a_cost_and_then_recovers(house):
    result = house("1d", disturbances=[{"kind": "outage", "target": "line", "at": "0h", "duration": "6h"}])
    temperature_c, p_mw = course(result, "temperature_c"), course(result, "p_mw")
    np.testing.assert_allclose(temperature_c[:24], 3 + 18 * np.exp(-np.arange(1, 25) / 200))
    assert not p_mw[:24].any() and p_mw[24] == 0.004 and temperature_c[-1] == pytest.approx(21, abs=0.01)
    assert result.summary["energy_kwh"]["unserved"] == pytest.approx(6 * 1000 * HOLDING_MW)
    assert result.summary["cost_eur"]["comfort"] == pytest.approx((20 - temperature_c).clip(0).sum() / 4)
    assert result.summary["cost_eur"]["comfort"] > 1


def test_the_safety_step_uses_the_band_first_and_then_weighs_discomfort(house):
    """The line carries 0.5 kW, and the house needs 1.26 kW."""
    assert house("1h", line_kw=0.5).summary["violation_share"] == 1
    cheap = house(line_kw=0.5, controller="balance")
    assert cheap.summary["violation_share"] == 0 and cheap.summary["cost_eur"]["comfort"] > 0
    np.testing.assert_allclose(course(cheap, "p_mw"), 0.0005, rtol=0.01)
    dear = house(line_kw=0.5, controller="balance", house={"discomfort_eur_per_k_h": 1000})
    np.testing.assert_allclose(course(dear, "p_mw")[:16], 0.0005, rtol=0.01)
    assert course(dear, "temperature_c").min() == pytest.approx(20) and dear.summary["violation_share"] > 0.5


def test_the_safety_step_heats_before_it_curtails(house):
    result = house("1h", line_kw=2, pv_mw=0.005, controller="balance")
    assert result.summary["violation_share"] == 0 and result.summary["energy_kwh"]["curtailed"] < 1e-3
    assert (course(result, "p_mw") > 0.00299).all()


def test_balance_stores_a_surplus_only_in_heating_weather(house):
    np.testing.assert_allclose(course(house("1h", pv_mw=0.006, controller="balance"), "p_mw"), 0.003, rtol=1e-3)
    assert not course(house("1h", pv_mw=0.006, controller="balance", outdoor_c=20), "p_mw").any()


def test_agents_hold_the_limits_with_heat_pumps_and_give_the_same_digest_on_nodes(simulate):
    keys = FEEDER | {"devices": [{"target": "storage", "controllable": False}]}
    keys["objective"] = {"max_loading_percent": 70}
    assert simulate(**keys, controller="local").summary["violation_share"] > 0.5
    result = simulate(**keys, controller="objectnet", report=True)
    assert result.summary["violation_share"] == 0
    assert_matches_runpp(result, 5)
    assert "Indoor temperature" in (result.folder / "report.html").read_text()
    on_nodes = simulate(**keys, controller={"kind": "objectnet", "transport": "zmq"})
    assert on_nodes.summary["digest"] == result.summary["digest"]
    lossy = simulate(**keys, controller="objectnet", network={"loss": 0.2})
    assert lossy.summary["violation_share"] < 0.5


def test_what_acts_on_all_loads_leaves_out_those_of_heat_pumps(simulate, write):
    meter = write("time,p_kw\n2016-01-18 00:00,1\n2016-01-18 06:00,1\n", "meter.csv")
    keys = {"disturbances": [{"kind": "step", "target": "load", "at": "1h", "p_mw": 0.001}]}
    keys["profiles"] = [{"target": "load", "file": str(meter), "column": "p_kw"}]
    result = simulate(**FEEDER, **keys, controller="local")
    heating_mw, load_mw = wide(result, "heat_pump.p_mw"), wide(result, "load.p_mw")
    np.testing.assert_array_equal(load_mw[:, -heating_mw.shape[1] :], heating_mw)
    assert load_mw[-1, 0] == pytest.approx(0.002)


@pytest.mark.parametrize("entry", [HOUSE | {"p_mw": 0}, {"kind": "charger", "buses": [1], "p_mw": 0.011, "cars": True}])
def test_a_meter_for_all_loads_is_not_also_given_to_a_heat_pump_of_no_power_or_a_car(simulate, write, entry):
    meter = write("time,p_kw\n2016-01-18 10:00,1\n2016-01-18 11:00,1\n", "meter.csv")
    keys = {"profiles": [{"target": "load", "file": str(meter), "column": "p_kw"}], "add": [entry]}
    result = simulate(time={"start": "2016-01-18 10:00", "duration": "15min"}, **keys)
    assert wide(result, "load.p_mw")[0, -2:].tolist() == pytest.approx([0.001, 0])


def test_diagnosis_does_not_take_heat_pumps_for_a_fault(simulate):
    keys = FEEDER | {"time": {"start": START, "duration": "2d"}, "add": [FEEDER["add"][0] | {"p_mw": 0.01}]}
    fault = {"kind": "sensor", "target": "bus", "index": 5, "fault": "bias", "value": 0.03, "at": "40h"}
    result = simulate(**keys, controller="local", diagnosis=True, disturbances=[fault])
    alarms = result.table("events").query("source == 'diagnosis' and target == target")
    assert set(zip(alarms.target, alarms["index"], strict=True)) == {("bus", 5)}


def test_a_real_heat_pump_takes_the_models_place_and_is_replayed(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*probe.getsockname())
    points = [
        {"send": "heat_pump.0.p_mw", "register": 0, "type": "float32", "min": 0, "safe": 0, "max": 0.004},
        {"measure": "heat_pump.0.p_mw", "register": 2, "type": "float32"},
    ]
    scenario = cosim.Scenario(
        grid=LV,
        time={"start": START, "duration": "20min", "step": "1min"},
        realtime={"speed": 1000, "deadline": "30s"},
        add=[HOUSE],
        controller="local",
        hardware=[{"name": "house", "protocol": "modbus", "connect": address, "emulate": True, "points": points}],
    )
    result = cosim.run_hardware(scenario, tmp_path / "run", arm=True, report=False)
    measured = course(result, "p_mw")
    # The measured power has passed through a 32-bit register.
    assert ((measured > 0) & (measured == measured.astype(np.float32).astype(float))).any()
    assert cosim.replay(result.folder, tmp_path / "again", report=False).summary["digest"] == result.summary["digest"]


def test_the_grid_in_a_run_folder_keeps_its_heat_pumps(house):
    again = resolved(house("1h").folder / "grid.json")
    assert again.grid.heat_pump.time_constant_h.tolist() == [50] and "heat_pump" not in " ".join(again.model.notes)


def test_dimming_caps_it_whatever_it_wants(house):
    result = house("2h", disturbances=[{"kind": "dimming", "max_p_mw": 0.001, "at": "0h", "duration": "1h"}])
    assert course(result, "p_mw")[:4].tolist() == [0.001] * 4 and (course(result, "p_mw")[4:] > HOLDING_MW).all()


def test_the_pages_scenario_has_its_settings(write):
    (text,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/heat-pumps.md").read_text("utf-8"), re.S)
    pumps = resolved(**cosim.load_scenario(write(text)).model_dump(include={"add", "devices"})).grid.heat_pump
    assert (pumps.min_temperature_c[0], pumps.temperature_c[0], pumps.time_constant_h[-1]) == (18, 21, 120)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"add": [HOUSE | {"min_temperature_c": 22}]}, "heat_pump 0 needs min_temperature_c <= setpoint_c"),
        ({"add": [HOUSE], "devices": [{"target": "heat_pump", "index": 1, "setpoint_c": 20}]}, "no heat_pump 1"),
        ({"add": [HOUSE | {"kind": "pv"}]}, "a pv has no `loss_mw_per_k`"),
        ({"add": [HOUSE | {"profile": "H0-A"}]}, "a heat_pump has no `profile`"),
        ({"devices": [{"target": "load", "setpoint_c": 20}]}, "a load has no `setpoint_c`"),
        ({"devices": [{"target": "heat_pump", "setpoint_c": 20}]}, "no heat_pump"),
        ({"add": [HOUSE], "controller": "experience"}, "experience has no model of a heat_pump"),
    ],
)
def test_a_mistake_is_refused_by_name(keys, words):
    with pytest.raises((cosim.InputError, ValueError), match=words):
        resolved(**keys)


def test_a_heat_pump_has_its_own_name_and_one_of_no_power_keeps_its_index(simulate):
    add = [HOUSE | {"p_mw": 0}, HOUSE | {"buses": [2, 3]}]
    devices = [{"target": "heat_pump", "index": 0, "setpoint_c": 22}]
    devices += [{"target": "heat_pump", "name": "heat_pump at bus 3", "setpoint_c": 18}]
    result = simulate(time=FEEDER["time"], add=add, devices=devices, controller="local")
    last = result.table("heat_pump", names=True).tail(2)
    assert (last["index"].tolist(), last.name.tolist()) == ([1, 2], ["heat_pump at bus 2", "heat_pump at bus 3"])
    np.testing.assert_allclose(last.temperature_c, [21, 18])
    assert simulate(time=FEEDER["time"], add=add[:1], devices=devices[:1]).table("heat_pump").empty


def test_every_part_of_the_cost_has_a_headline():
    assert {f"cost_eur.{part}" for part in COSTS} <= set(HEADLINES)


def test_check_does_not_call_heat_pumps_and_cars_constant(write, capsys):
    cars = {"kind": "charger", "buses": [1], "p_mw": 0.011, "cars": True}
    assert main(["check", str(write(json.dumps({"grid": "pandapower:case33bw", "add": [HOUSE, cars]})))]) == 0
    assert "no profile    load 0 to 31: constant" in capsys.readouterr().out
