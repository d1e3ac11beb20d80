"""The scheduling rule, which the agents follow with `network: false`."""

import numpy as np
import pytest
from scipy.optimize import linprog
from support import ROOT, wide

from agents.objectnet import forecast_bias
from agents.objectnet.equivalent_storage import (
    Exchange,
    Store,
    best_power_mw,
    levels_mwh,
    planned_path_mw,
    present_powers_mw,
    taken_shares,
)

RULE = {"kind": "objectnet", "params": {"network": False}}
SLOTS, HOURS, ONE = 24, 0.5, np.ones(1)
CARS = {"kind": "charger", "share": 0.3, "p_mw": 0.011, "cars": True}
HEAT_PUMPS = {"kind": "heat_pump", "share": 0.4, "p_mw": 0.005, "seed": 1}
WINTER = {"start": "2016-01-11 12:00", "duration": "20h"}


def random_exchange(seed):
    rng = np.random.default_rng(seed)
    buy = np.repeat(rng.choice([0.2, 0.3, 0.45], SLOTS // 4), 4)
    return Exchange(rng.uniform(-1, 1, SLOTS), buy, np.full(SLOTS, 0.08), np.full(SLOTS, HOURS), 1.2 * ONE, 1.2, 100.0)


def least_cost(store, exchange, energy, fixed=()):
    """A linear program in charging, discharging, import and export. `fixed` are the first slots' powers."""
    eye, running, gain = np.eye(SLOTS), np.tril(np.ones((SLOTS, SLOTS))) * HOURS, store.gain[0]
    gained = np.hstack([running * gain, -running / gain, 0 * eye, 0 * eye])
    wear = np.full(SLOTS, store.wear_eur_per_kwh)
    cost = np.concatenate([wear, wear, exchange.buy, -exchange.sell]) * HOURS - store.end_eur_per_kwh * gained[-1]
    most = store.charge_mw[0], 0 if store.discharge_mw is None else store.discharge_mw[0], 1.2, 1.2
    bounds = [(0, limit) for limit in most for _ in range(SLOTS)]
    for slot, p_mw in enumerate(fixed):
        bounds[slot], bounds[SLOTS + slot] = (max(p_mw, 0),) * 2, (max(-p_mw, 0),) * 2
    room = np.append(store.most_mwh - energy + np.zeros(SLOTS), energy - store.least_mwh + np.zeros(SLOTS))
    balance = np.hstack([-eye, eye, eye, -eye])
    return linprog(cost, np.vstack([gained, -gained]), room + 1e-6, balance, exchange.net_mw, bounds).fun


@pytest.mark.parametrize("seed", range(20))
def test_a_batterys_present_power_is_that_of_a_linear_program(seed):
    exchange, energy = random_exchange(seed), np.random.default_rng(seed).uniform(0, 1.5, 1)
    store = Store(0.6 * ONE, 0.9 * ONE, 0 * ONE, 1.5 * ONE, 0.15 * ONE, 1.5 * ONE, 0.6 * ONE, 0.02)
    limits = -np.minimum(energy * 0.9 / HOURS, 0.6), np.minimum((1.5 - energy) / 0.9 / HOURS, 0.6)
    powers = present_powers_mw(np, exchange.net_mw[:1], *limits, 1.2 * ONE, 1.2)
    levels, _ = levels_mwh(store, exchange, *limits)
    p_mw = best_power_mw(powers, taken_shares(np, powers, levels, energy, 0.9 * ONE, HOURS * ONE))
    assert least_cost(store, exchange, energy, p_mw) == pytest.approx(least_cost(store, exchange, energy), abs=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_a_consumers_planned_path_meets_its_deadline_at_nearly_the_least_cost(seed):
    exchange, due = random_exchange(seed), np.append(np.zeros(SLOTS - 1), 4.0)
    store = Store(0.6 * ONE, ONE, due, np.full(SLOTS, 4.0), 0 * ONE, 4 * ONE)
    path = planned_path_mw(store, exchange, 0 * ONE)
    assert path.sum() * HOURS == pytest.approx(4)
    assert least_cost(store, exchange, 0, path) == pytest.approx(least_cost(store, exchange, 0), abs=2e-3)


def test_the_bias_holds_until_midnight_and_a_cloud_fades():
    issued, today, recent = np.ones((2, 40)), np.arange(40) < 30, np.zeros(forecast_bias.SIZE)
    for _ in range(40):
        recent = forecast_bias.with_measurement(recent, np.array([1.2, 0.8]), issued, 0.25, np.array([False]))
    bias = forecast_bias.bias(recent, issued)
    expected = forecast_bias.corrected_mw(bias, np.array([1.2, 0.1]), issued, today, 0.25)
    np.testing.assert_allclose(expected[:, [0, 29, 30]], [[1.2, 1.2, 1], [0.1, 0.8, 1]], atol=1e-3)


@pytest.fixture(scope="module")
def equipped(simulate):
    return simulate(time=WINTER, add=[CARS, HEAT_PUMPS], controller=RULE)


def test_it_nearly_matches_perfect_foresight_with_cars_and_heat_pumps(simulate, equipped):
    others = (simulate(time=WINTER, add=[CARS, HEAT_PUMPS], controller=kind) for kind in ("balance", "oracle"))
    balance, oracle, rule = (each.summary["cost_eur"]["total"] for each in (*others, equipped))
    assert balance - rule > 0.9 * (balance - oracle) > 10
    assert equipped.summary["cost_eur"]["comfort"] < 0.01


def test_cars_are_spread_over_the_cheap_hours(equipped):
    cars = wide(equipped, "charger.p_mw").sum(axis=1)
    night = cars[40:72]
    assert night.sum() > 0.95 * cars.sum()
    assert night.max() < CARS["p_mw"] < night.sum() / 4
    assert night[25:].sum() < 0.4 * night.sum()


def test_three_areas_share_each_fleet_as_one_does(simulate, equipped):
    several = simulate(time=WINTER, add=[CARS, HEAT_PUMPS], controller=RULE | {"agents": 3})
    for key in ("storage.p_mw", "storage.q_mvar", "charger.p_mw", "heat_pump.p_mw"):
        np.testing.assert_allclose(wide(several, key), wide(equipped, key), rtol=0, atol=1e-6)


@pytest.mark.parametrize("controller", [RULE, "objectnet"], ids=["rule", "shipped"])
def test_a_peak_charge_lowers_the_peak(simulate, equipped, controller):
    charged = simulate(time=WINTER, add=[CARS, HEAT_PUMPS], controller=controller, objective={"peak_eur_per_kw": 10})
    assert wide(charged, "ext_grid.p_mw").max() < 0.9 * wide(equipped, "ext_grid.p_mw").max()


@pytest.mark.parametrize("controller", [RULE, "objectnet"], ids=["rule", "shipped"])
def test_batteries_supply_a_sunny_night_and_are_full_only_when_the_run_ends(simulate, controller):
    # Stored energy is credited at more than it saves in these nights, but only the end of the run pays that.
    keys = {"time": {"start": "2016-08-12 12:00", "duration": "58h"}, "objective": {"stored_eur_per_kwh": 0.5}}
    soc = wide(simulate(controller=controller, **keys), "storage.soc_percent").mean(axis=1)
    assert soc[:96].min() < 50
    assert soc[-1] > 95


def test_a_model_of_release_0_3_0_acts_as_it_did(simulate):
    controller = {"kind": "objectnet", "agents": 3, "model": str(ROOT / "tests/stored/objectnet-1.onnx")}
    result = simulate(time=WINTER, add=[CARS], controller=controller)
    assert result.summary["cost_eur"]["total"] == pytest.approx(157.463, abs=0.01)
