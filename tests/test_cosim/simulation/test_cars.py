"""Chargers' own cars, dimming, and the energy that cars lack at departure, against values worked out by hand."""

import numpy as np
import pandapower as pp
import pytest
import torch
from support import resolved, wide

import cosim
from agents.devices import charger
from cosim.core.step import Commands
from cosim.simulation.environment import whole_run
from cosim.simulation.notes import notes
from cosim.simulation.stepper import Stepper

TWO_DAYS = {"start": "2016-01-11 12:00", "duration": "2d"}
NIGHTLY = {"probability": 1, "arrival": "18:00", "departure": "22:00", "energy_kwh": 33}
"""At 11 kW it needs three of its four hours."""
DIMMING = {"kind": "dimming", "max_p_mw": 0.0042, "at": "6h", "duration": "2h"}
LACKING_KWH = 33 - 2 * 4.2 - 2 * 11


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    """Three buses in a row, with a house of 6 kW at each of the last two."""
    net = pp.create_empty_network()
    buses = pp.create_buses(net, 3, 0.4)
    pp.create_ext_grid(net, 0)
    pp.create_lines(net, buses[:-1], buses[1:], 0.05, "NAYY 4x150 SE")
    pp.create_loads(net, buses[1:], 0.006)
    pp.to_json(net, str(path := tmp_path_factory.mktemp("grid") / "row.json"))
    return path


def own_cars(cars=NIGHTLY, **keys):
    return [{"kind": "charger", "buses": [2], "p_mw": 0.011, "cars": cars} | keys]


@pytest.mark.parametrize("controllable", [True, False])
@pytest.mark.parametrize("kind", ["none", "balance"])
def test_a_dimmed_car_leaves_short_and_the_next_one_does_not_make_up_for_it(simulate, grid, kind, controllable):
    devices = [] if controllable else [{"target": "load", "controllable": False}]
    keys = {"time": TWO_DAYS, "add": own_cars(), "devices": devices, "controller": {"kind": kind}}
    result = simulate(grid, disturbances=[DIMMING], **keys)
    expected = np.zeros(192)
    expected[24:32], expected[32:40], expected[120:132] = 4.2, 11, 11
    np.testing.assert_allclose(1000 * wide(result, "load.p_mw"), np.c_[[6] * 192, [6] * 192, expected], atol=1e-9)
    assert 1000 * wide(result, "load.uncharged_mwh")[:40].sum(axis=0) == pytest.approx([0, 0, LACKING_KWH])
    assert 1000 * wide(result, "charger.uncharged_mwh").sum() == pytest.approx(LACKING_KWH * controllable)
    assert result.summary["energy_kwh"]["uncharged"] == pytest.approx(LACKING_KWH)
    price = resolved(grid).objective.unserved_eur_per_kwh
    assert result.summary["cost_eur"]["unserved"] == pytest.approx(LACKING_KWH * price)
    assert result.summary["violation_share"] == result.summary["energy_kwh"]["unserved"] == 0
    assert result.summary["cost_eur"]["total"] > simulate(grid, **keys).summary["cost_eur"]["total"]


@pytest.mark.parametrize("setpoint_mw", [0.0, 0.003, np.inf])
def test_no_setpoint_passes_the_cap_and_each_kwh_is_charged_or_reported(grid, setpoint_mw):
    dimming = DIMMING | {"max_p_mw": 0.002, "duration": "13h"}
    made = resolved(grid, time=TWO_DAYS, add=own_cars({"probability": 1, "energy_kwh": 60}), disturbances=[dimming])
    stepper, outcome, rows = Stepper(made), made.initial_outcome(), []
    for step in range(96):
        conditions = stepper.conditions(step)
        seen = stepper.read(conditions, outcome).values
        outcome = stepper.advance(conditions, Commands({"charger.p_mw": np.array([setpoint_mw])}))
        rows.append([seen["charger.max_p_mw"], *(outcome.values[f"charger.{c}"] for c in ("p_mw", "uncharged_mwh"))])
    most, p_mw, lacking = np.array(rows)[..., 0].T
    assert most[24:76].max() == 0.002 and (p_mw <= most).all() and lacking.sum() > 0.01
    assert p_mw.sum() / 4 + lacking.sum() == pytest.approx(0.06)
    assert outcome.values["charger.deferred_mwh"] == pytest.approx([0], abs=1e-12)


def test_a_car_that_arrives_within_a_step_is_capped_for_its_part_of_it(grid):
    cars = NIGHTLY | {"arrival": "18:10"}
    for controllable, key in ((True, "charger.cap_mw"), (False, "load.p_mw")):
        devices = [{"target": "load", "index": 2, "controllable": controllable}]
        run = whole_run(resolved(grid, time=TWO_DAYS, add=own_cars(cars), devices=devices, disturbances=[DIMMING]))
        assert run[key][24:26, -1] == pytest.approx([0.0014, 0.0042])


def test_energy_that_does_not_fit_the_stay_is_lacking(simulate, grid):
    result = simulate(grid, time=TWO_DAYS, add=own_cars(NIGHTLY | {"energy_kwh": 50}))
    assert 1000 * wide(result, "charger.uncharged_mwh")[[39, 135], 0] == pytest.approx([6, 6])
    assert result.summary["energy_kwh"]["uncharged"] == pytest.approx(12)


def test_dimming_caps_the_cars_of_ev_charging_and_not_the_house(grid):
    car = {"kind": "ev_charging", "index": 1, "at": "6h", "duration": "4h", "energy_kwh": 33}
    doubled = {"kind": "step", "target": "load", "scale": 2}
    run = whole_run(resolved(grid, time=TWO_DAYS, disturbances=[DIMMING, car, doubled]))
    assert 1000 * run["load.p_mw"][[23, 24, 31, 32, 39, 40], 1] == pytest.approx([12, 16.2, 16.2, 23, 23, 12])
    assert 1000 * run["load.uncharged_mwh"].sum() == pytest.approx(LACKING_KWH)


def test_a_profile_is_capped_and_catches_up_within_its_rating(grid):
    keys = {"time": TWO_DAYS | {"duration": "30d"}, "add": [{"kind": "charger", "buses": [2], "p_mw": 0.011}]}
    dimming = {"kind": "dimming", "max_p_mw": 0.001, "duration": "20d"}
    free, dimmed = (whole_run(resolved(grid, disturbances=each, **keys))["load.p_mw"] for each in ([], [dimming]))
    assert free[:1920, 2].max() > 0.005 and dimmed[:1920, 2].max() == pytest.approx(0.001)
    assert dimmed[:, 2].max() <= max(0.011, free[:, 2].max()) + 1e-12
    np.testing.assert_array_equal(dimmed[:, :2], free[:, :2])
    assert dimmed[:, 2].sum() == pytest.approx(free[:, 2].sum())


def test_dimming_caps_heat_pumps_and_only_the_loads_that_it_names(simulate, grid):
    add = [{"kind": "heat_pump", "buses": [1, 2], "p_mw": 0.01}]
    result = simulate(grid, time=TWO_DAYS, add=add, disturbances=[DIMMING | {"max_p_mw": 0.001, "index": [3]}])
    p_mw = wide(result, "heat_pump.p_mw")
    assert (p_mw[24:32, 1] == 0.001).all() and p_mw[24:32, 0].min() > 0.001 and p_mw[32, 1] > p_mw[23, 1]


def test_dimming_with_nothing_to_cap_has_a_note(grid):
    def noted(**keys):
        return any("dimming" in note for note in notes(resolved(grid, time=TWO_DAYS, disturbances=[DIMMING], **keys)))

    assert noted() and not noted(add=own_cars())


def test_default_cars_have_their_stated_habits_through_a_year_with_clock_changes(grid):
    made = resolved(grid, time={"start": "2016-01-01 12:00", "duration": "366d"}, add=own_cars(True, buses=[1, 2]))
    run = whole_run(made)
    local = made.clock.local(made.clock.edges_ms(0, made.clock.steps)[:-1])
    hour, plugged = (local.hour + local.minute / 60).to_numpy(), run["charger.plug_mw"] > 0
    change = np.diff(plugged.astype(int), axis=0, prepend=0)
    arrivals, departures = (hour[np.nonzero(change == sign)[0]] for sign in (1, -1))
    assert (arrivals.min(), arrivals.max(), departures.min(), departures.max()) == (16, 20.75, 6.25, 8)
    assert len(arrivals) / 732 == pytest.approx(0.5, abs=0.05) and run["charger.plug_mw"].max() == 0.011
    assert 250 * run["charger.early_mw"].sum() / len(arrivals) == pytest.approx(15, abs=1)
    assert (plugged[:, 0] != plugged[:, 1]).mean() > 0.1


def test_a_stay_depends_only_on_the_seed_the_bus_and_the_date(grid):
    def early_mw(buses, start="2016-01-11 12:00", step="15min", seed=0):
        time = {"start": start, "duration": "12d", "step": step}
        add = own_cars({"probability": 0.9}, buses=buses)
        return whole_run(resolved(grid, time=time, seed=seed, add=add))["charger.early_mw"][:, -1]

    alone = early_mw([2])
    np.testing.assert_array_equal(early_mw([1, 2]), alone)
    np.testing.assert_allclose(early_mw([2], step="5min").reshape(-1, 3).mean(axis=1), alone, atol=1e-12)
    first = int(np.flatnonzero(alone)[0]) + 1
    later = np.datetime64("2016-01-11T12:00") + np.timedelta64(15 * first, "m")
    np.testing.assert_array_equal(early_mw([2], start=str(later))[:-first], alone[first:])
    assert (early_mw([2], seed=1) != alone).any()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"kind": "pv"}, "a pv has no `cars`"),
        ({"profile": "HLS_A_11.0"}, "both `cars` and a `profile`"),
        ({"cars": {"departure": ["20:00", "08:00"]}}, "overlap"),
        ({"cars": {"arrival": "25:00"}}, "is not a time of day"),
        ({"cars": {"energy_kwh": [20, 10]}}, "the least and then the most"),
    ],
)
def test_wrong_cars_are_refused(grid, write, keys, message):
    with pytest.raises(cosim.InputError, match=message):
        cosim.load_scenario(write(f"grid: {grid}\nadd: {own_cars(**keys)}"))


def test_the_chargers_rules_give_the_same_in_torch():
    arrays = np.random.default_rng(0).uniform(0, 0.011, (5, 50))

    def step(early, plug, deferrable, cap, deferred):
        least, most = charger.power_range_mw(early, plug, deferrable / 9, cap, deferred / 9, 0.25)
        return (
            least,
            most,
            charger.uncharged_mwh(charger.deferred_after_mwh(deferred / 9, early, most, 0.25), deferrable / 9),
        )

    for ours, theirs in zip(step(*arrays), step(*torch.tensor(arrays)), strict=True):
        assert ours.any()
        np.testing.assert_allclose(ours, theirs.numpy(), atol=1e-15)
