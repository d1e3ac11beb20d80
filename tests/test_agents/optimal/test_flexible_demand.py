"""Heat pumps, dimming, batteries' reactive power, caps and the peak charge, against optima that are known otherwise."""

import numpy as np
import pandapower as pp
import pytest
from scipy.optimize import linprog, minimize_scalar
from support import LV, resolved, wide

from agents.optimal import oracle

KINDS, PLANNERS = ("opf", "mpc", "oracle"), ("mpc", "oracle")
EXACT = {"error": 0}
FLAT = {"import_eur_per_kwh": 0.3, "wear_eur_per_kwh": 0, "stored_eur_per_kwh": 0.3}


def hours(count, start="00:00"):
    return {"start": f"2016-01-11 {start}", "step": "1h", "duration": f"{count}h"}


def total(result):
    return result.summary["cost_eur"]["total"]


def feeder(folder, load_mw=0.1, battery_mwh=0.0, ohm=0.001, buses=1, max_i_ka=1):
    """A load, and a battery of 100 kVA that is half full, behind a line that has next to no losses by default."""
    net = pp.create_empty_network()
    near, *far = pp.create_buses(net, 1 + buses, 20)
    pp.create_ext_grid(net, near)
    for bus in far:
        pp.create_line_from_parameters(net, near, bus, 1, ohm, ohm, 0, max_i_ka)
    pp.create_load(net, far[0], load_mw)
    if battery_mwh:
        pp.create_storage(net, far[0], 0, max_e_mwh=battery_mwh, sn_mva=0.1)
    pp.to_json(net, folder / "grid.json")
    return folder / "grid.json"


def cheapest_heating_eur(result, pumps, cap_kw):
    """A linear program of each building's powers, temperatures, discomfort, and final heat above and below."""
    outdoor, cop = (wide(result, f"heat_pump.{column}") for column in ("outdoor_c", "cop"))
    buy, sell = (wide(result, f"price.{side}_eur_per_kwh")[:, 0] for side in ("import", "export"))
    n, best = len(buy), 0.0
    for k in range(len(pumps)):
        loss_kw, tau, setpoint = 1000 * pumps.loss_mw_per_k[k], pumps.time_constant_h[k], pumps.setpoint_c[k]
        kept, kwh_per_k, eye, none = np.exp(-1 / tau), loss_kw * tau / cop[-1, k], np.eye(n), np.zeros((n, n))
        dynamics = np.hstack(
            [-np.diag((1 - kept) * cop[:, k] / loss_kw), eye - kept * np.eye(n, k=-1), none, none[:, :2]]
        )
        drift = (1 - kept) * (outdoor[:, k] + 1000 * pumps.gains_mw[k] / loss_kw) + eye[0] * kept * setpoint
        end = np.r_[none[0], eye[-1], none[0], -1, 1]
        found = linprog(
            np.r_[buy, none[0], [pumps.discomfort_eur_per_k_h[k]] * n, -sell[-1] * kwh_per_k, buy[-1] * kwh_per_k],
            A_ub=np.hstack([none, -eye, -eye, none[:, :2]]),
            b_ub=[-pumps.min_temperature_c[k]] * n,
            A_eq=np.vstack([dynamics, end]),
            b_eq=np.r_[drift, setpoint],
            bounds=[(0, cap) for cap in cap_kw] + [(None, pumps.max_temperature_c[k])] * n + [(0, None)] * (n + 2),
        )
        best += found.fun
    return best


def heat_pumps(buses=(1,), **building):
    return [{"kind": "heat_pump", "buses": list(buses), "p_mw": 0.004, **building}]


@pytest.mark.parametrize("kind", PLANNERS)
@pytest.mark.parametrize("building", [{}, {"discomfort_eur_per_k_h": 0.05}], ids=["comfort", "cheap discomfort"])
def test_heating_costs_what_an_independent_linear_program_finds(simulate, tmp_path, kind, building):
    keys = {"grid": feeder(tmp_path, 0), "time": hours(24), "add": heat_pumps(time_constant_h=20, **building)}
    result = simulate(controller=kind, **keys)
    assert total(result) == pytest.approx(cheapest_heating_eur(result, resolved(**keys).grid.heat_pump, [4] * 24), 1e-4)
    assert (result.summary["cost_eur"]["comfort"] > 1e-3) == bool(building)


def test_grouped_buildings_cost_little_more_than_each_on_its_own(simulate, tmp_path):
    keys = {"grid": feeder(tmp_path, 0, buses=12), "time": hours(24), "add": heat_pumps(range(1, 13))}
    result = simulate(controller={"kind": "oracle", "params": {"groups": 2}}, **keys)
    best = cheapest_heating_eur(result, resolved(**keys).grid.heat_pump, [4] * 24)
    saving = total(simulate(controller="local", **keys)) - best
    assert best - 1e-3 < total(result) < best + 0.1 * saving
    assert result.summary["cost_eur"]["comfort"] < 1e-6


def test_the_oracle_heats_ahead_of_a_dimming(simulate, tmp_path):
    dimming = {"kind": "dimming", "max_p_mw": 0.0005, "at": "12h", "duration": "8h"}
    keys = {"grid": feeder(tmp_path, 0), "time": hours(24), "add": heat_pumps(time_constant_h=20)}
    keys |= {"disturbances": [dimming], "objective": FLAT}
    knowing, surprised = (simulate(controller=kind, **keys) for kind in ("oracle", "mpc"))
    best = cheapest_heating_eur(knowing, resolved(**keys).grid.heat_pump, [4] * 12 + [0.5] * 8 + [4] * 4)
    assert total(knowing) == pytest.approx(best, 1e-4)
    assert knowing.summary["cost_eur"]["comfort"] < surprised.summary["cost_eur"]["comfort"] / 2


def test_opf_heats_just_enough_to_hold_the_band_whatever_the_peak_costs(simulate, tmp_path):
    add, objective = heat_pumps(setpoint_c=21, temperature_c=20), {"peak_eur_per_kw": 100}
    result = simulate(feeder(tmp_path), time=hours(3), add=add, objective=objective, controller="opf")
    assert wide(result, "heat_pump.temperature_c") == pytest.approx(20, abs=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_a_heat_pump_that_is_not_controllable_follows_its_thermostat(simulate, tmp_path, kind):
    devices = [{"target": "heat_pump", "index": 0, "controllable": False}]
    keys = {"grid": feeder(tmp_path, 0, 0.1, buses=2), "time": hours(3, "06:00"), "add": heat_pumps([1, 2])}
    result, local = (simulate(controller=each, devices=devices, **keys) for each in (kind, "local"))
    assert wide(result, "heat_pump.p_mw")[:, 0] == pytest.approx(wide(local, "heat_pump.p_mw")[:, 0])
    assert wide(result, "ext_grid.p_mw") == pytest.approx(0, abs=1e-6)


def car(energy_kwh):
    cars = {"probability": 1, "arrival": "18:00", "departure": "02:00", "energy_kwh": energy_kwh}
    return [{"kind": "charger", "buses": [1], "p_mw": 0.011, "cars": cars}]


@pytest.mark.parametrize(
    ("energy_kwh", "best_eur", "lacking_kwh"),
    [(30, 8 * 0.2 + 11 * 0.3 + 11 * 0.4, 0), (60, 8 * 0.2 + 11 * 0.3 + 33 * 0.4 + 8 * 10, 8)],
)
def test_the_oracle_charges_a_car_ahead_of_a_dimming(simulate, tmp_path, energy_kwh, best_eur, lacking_kwh):
    # Power costs 0.40 until 21:00, 0.30 until 22:00, and then 0.20 at no more than 2 kW.
    dimming = {"kind": "dimming", "max_p_mw": 0.002, "at": "4h", "duration": "4h"}
    keys = {"time": hours(8, "18:00"), "add": car(energy_kwh), "disturbances": [dimming]}
    result = simulate(feeder(tmp_path, 0), controller="oracle", **keys)
    assert total(result) == pytest.approx(best_eur, abs=1e-3)
    assert result.summary["energy_kwh"]["uncharged"] == pytest.approx(lacking_kwh, abs=1e-4)


@pytest.mark.parametrize("kind", PLANNERS)
def test_a_car_charges_evenly_under_a_peak_charge(simulate, tmp_path, kind):
    keys = {"time": hours(8, "18:00"), "add": car(24), "objective": {"peak_eur_per_kw": 10}}
    result = simulate(feeder(tmp_path, 0), controller=kind, **keys)
    assert wide(result, "charger.p_mw") == pytest.approx(0.003, abs=1e-7)


@pytest.mark.parametrize("kind", PLANNERS)
def test_a_battery_spreads_its_energy_to_lower_the_peak(simulate, tmp_path, kind):
    keys = {"time": hours(4), "objective": FLAT | {"peak_eur_per_kw": 10}, "forecast": EXACT}
    result = simulate(feeder(tmp_path, battery_mwh=0.1), controller=kind, **keys)
    peak_kw = 100 - 50 * 0.95 / 4
    assert total(result) == pytest.approx(10 * peak_kw + 0.3 * 4 * peak_kw + 0.3 * 50, abs=1e-2)


def test_opf_discharges_for_the_peak_only_down_to_the_peak_so_far(simulate, tmp_path):
    # The first hour needs 250 kW, of which the battery can give 100. The second needs 200 kW.
    first = {"kind": "step", "target": "load", "scale": 1.25, "at": "0h", "duration": "1h"}
    keys = {"time": hours(2), "objective": FLAT | {"peak_eur_per_kw": 10}, "disturbances": [first]}
    result = simulate(feeder(tmp_path, 0.2, battery_mwh=1), controller="opf", **keys)
    assert wide(result, "storage.p_mw")[:, 0] == pytest.approx([-0.1, -0.05], abs=1e-5)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("load_mw", "cap", "battery_mw"), [(0.1, {"max_p_mw": 0.08}, -0.02), (-0.1, {"min_p_mw": -0.07}, 0.03)]
)
def test_a_battery_takes_only_what_is_beyond_a_cap(simulate, tmp_path, kind, load_mw, cap, battery_mw):
    objective = FLAT | {"export_eur_per_kwh": 0.3}
    keys = {"time": hours(2), "objective": objective, "devices": [{"target": "ext_grid", **cap}], "forecast": EXACT}
    result = simulate(feeder(tmp_path, load_mw, battery_mwh=1), controller=kind, **keys)
    assert wide(result, "storage.p_mw") == pytest.approx(battery_mw, abs=1e-5)
    assert result.summary["violation_share"] == 0


@pytest.mark.parametrize("kind", KINDS)
def test_the_limit_of_one_line_bounds_a_battery(simulate, tmp_path, kind):
    # Charging pays, and 40 % of 10 A at 20 kV is 138.6 kVA.
    keys = {"time": hours(1), "objective": FLAT | {"stored_eur_per_kwh": 0.35}}
    keys["devices"] = [{"target": "line", "index": 0, "max_loading_percent": 40}]
    result = simulate(feeder(tmp_path, battery_mwh=1, max_i_ka=0.01), controller=kind, **keys)
    assert wide(result, "storage.p_mw") == pytest.approx(0.004 * 20 * np.sqrt(3) - 0.1, abs=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_a_battery_holds_one_bus_voltage_with_as_little_energy_as_its_circle_allows(simulate, tmp_path, kind):
    # Energy is worth keeping, but reactive power alone cannot lift the voltage far enough.
    grid, least_pu = feeder(tmp_path, 0.3, battery_mwh=1, ohm=40), 0.9815
    keys = {"time": hours(1), "objective": FLAT | {"stored_eur_per_kwh": 0.33, "wear_eur_per_kwh": 0.1}}
    keys["devices"] = [{"target": "bus", "index": 1, "min_vm_pu": least_pu}, {"target": "storage", "q_share": 1}]
    result = simulate(grid, controller=kind, **keys)

    def voltage_error(angle):
        s, z = 0.3 - 0.1 * np.exp(1j * angle), (40 + 40j) / 20**2
        half = 0.5 - (z * s.conjugate()).real
        return abs(np.sqrt(half + np.sqrt(half**2 - abs(z * s) ** 2)) - least_pu)

    angle = minimize_scalar(voltage_error, bounds=(np.pi / 4, np.pi / 2), options={"xatol": 1e-9}).x
    assert 1 < angle < 1.5
    assert wide(result, "storage.p_mw") == pytest.approx(-0.1 * np.cos(angle), abs=3e-4)
    assert wide(result, "storage.q_mvar") == pytest.approx(-0.1 * np.sin(angle), abs=3e-4)
    assert result.summary["violation_share"] == 0


def test_windows_of_a_long_run_pass_on_temperatures_cars_and_the_peak(simulate, tmp_path, monkeypatch):
    dimming = {"kind": "dimming", "max_p_mw": 0.002, "at": "20h", "duration": "6h"}
    keys = {"grid": feeder(tmp_path, 0), "time": hours(96), "add": heat_pumps() + car(40), "disturbances": [dimming]}
    keys |= {"objective": {"peak_eur_per_kw": 10}, "controller": "oracle"}
    whole = simulate(**keys)
    monkeypatch.setattr(oracle, "WINDOW_STEPS", 24)
    monkeypatch.setattr(oracle, "OVERLAP_STEPS", 24)
    windows = simulate(**keys)
    assert total(whole) - 1e-3 < total(windows) < 1.005 * total(whole)


def test_on_a_feeder_with_every_device_foresight_beats_the_forecast_which_beats_the_rules(simulate):
    add = [
        {"kind": "heat_pump", "share": 1, "p_mw": 0.005},
        {"kind": "charger", "share": 0.6, "p_mw": 0.011, "cars": True},
    ]
    keys = {"time": hours(36, "12:00"), "add": add, "objective": {"peak_eur_per_kw": 1, "max_loading_percent": 60}}
    keys["disturbances"] = [{"kind": "dimming", "at": "5h", "duration": "2h"}]
    results = [simulate(LV, controller=kind, **keys) for kind in ("oracle", "mpc", "balance", "local")]
    best, forecast, *rules = map(total, results)
    assert best < forecast < min(rules)
    assert [result.summary["violation_share"] for result in results[:2]] == [0, 0]
