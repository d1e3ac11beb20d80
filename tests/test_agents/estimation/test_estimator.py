"""The state estimator in runs, against the simulated truth."""

import numpy as np
import pytest
from support import LV, MV, NOON, resolved, scenario, wide

import cosim
from agents.estimation import StateEstimator
from agents.estimation.zones import MAX_ZONES, load_and_line_zones
from agents.interface.controller import ControllerError
from agents.runtime.protocol.frames import Ready
from cosim.core.step import Commands
from cosim.simulation.control_links import ControlLinks
from cosim.simulation.stepper import Stepper

METERING = {"measured": "devices", "delay": "15min", "model_error": 0.15}
NOISE = {"kind": "load_noise", "sigma": 0.3, "tau": "1h"}
CLOUDS = {"kind": "clouds", "rate": "8/d", "duration": "45min", "depth": 0.7}
DAY = {"start": "2016-08-13 04:00", "duration": "16h"}
SOLAR = {
    "grid": "pandapower:case33bw",
    "add": [{"kind": "pv", "share": 0.5, "p_mw": 0.9, "seed": 1}, {"kind": "battery", "share": 0.2, "p_mw": 0.2}],
    "devices": [{"target": "load", "profile": "lv_semiurb4"}],
    "objective": {"vm_pu": [0.95, 1.05]},
}


def estimated(setpoints=None, **keys):
    """For each step: the estimate, the true conditions, and the true outcomes of the step before and of this one."""
    made = resolved(**{"time": DAY, "metering": METERING, "controller": "local"} | keys)
    (area,) = made.areas()
    estimator, stepper, outcome = StateEstimator(area), Stepper(made), made.initial_outcome()
    links, state, steps = (
        ControlLinks(made, [area], [Ready(0, estimator.forecasts)], 1, False),
        estimator.initial_state(),
        [],
    )
    for step in range(made.clock.steps):
        links.begin_step(conditions := stepper.conditions(step))
        links.begin_period(stepper.read(conditions, outcome).values)
        estimate = estimator.update(state, links.turns(0)[0].observation)
        given = setpoints(step) if setpoints else {}
        before, state, outcome = outcome, estimate.state(given), stepper.advance(conditions, Commands(given))
        steps.append((estimate, conditions.values, before.values, outcome.values))
    return made, steps


def errors_in_stds(steps):
    """Of each limit, with the devices at their true powers: the error over its standard deviation."""
    errors = []
    for estimate, _, _, outcome in steps:
        devices = ("sgen.p_mw", "sgen.q_mvar", "storage.p_mw", "storage.q_mvar")
        plan = estimate.observation.values | {key: outcome[key] for key in devices}
        limits = (flow := estimate.flows(plan)).limits
        upper = (limits.kind == 0) & (limits.sign > 0) & ~limits.regulated
        true = (outcome["bus.vm_pu"][limits.row[upper]] - limits.bound[upper]) / limits.unit[upper]
        errors.append((true - flow.excess(*flow.solve(plan))[upper]) / estimate.std(plan)[upper])
    return np.concatenate(errors)


@pytest.mark.parametrize("sigma", [0.05, 0.6])
def test_its_standard_deviations_fit_its_errors_whatever_the_true_noise(sigma):
    _, steps = estimated(**SOLAR, time=DAY | {"duration": "24h"}, disturbances=[NOISE | {"sigma": sigma}])
    errors = errors_in_stds(steps[40:])
    assert 0.6 < np.sqrt((errors**2).mean()) < 1.3


def test_it_learns_the_impedances_and_finds_a_line_that_is_worse_than_the_rest():
    worn = {"kind": "degrade", "target": "line", "index": 4, "impedance": 1.6}
    made, steps = estimated(**SOLAR, disturbances=[NOISE, CLOUDS, worn])
    first, last = (steps[at][0].area.grid.line.r_pu / made.grid.line.r_pu for at in (0, -1))
    np.testing.assert_allclose(first, 1 / 1.15)
    assert np.median(last[:17]) == pytest.approx(1, abs=0.05)
    assert last[:17].argmax() == 4 and last[4] > 1.25


def test_voltages_without_a_meter_are_estimated_through_noise_dropouts_and_an_outage():
    faults = [
        {"kind": "sensor", "target": "bus", "fault": "noise", "sigma": 0.002},
        {"kind": "sensor", "target": "sgen", "quantity": "p_mw", "fault": "dropout", "at": "6h", "duration": "1h"},
        {"kind": "outage", "target": "line", "index": 24, "at": "9h", "duration": "2h"},
    ]
    made, steps = estimated(**SOLAR, disturbances=[NOISE, *faults])
    unmetered = ~made.metering.measures("bus.vm_pu", made.grid.bus.index)
    ours = np.array([estimate.observation["bus.vm_pu"] for estimate, *_ in steps[12:]])[:, unmetered]
    true = np.array([before["bus.vm_pu"] for _, _, before, _ in steps[12:]])[:, unmetered]
    assert np.isnan(true).any() and np.array_equal(np.isnan(ours), np.isnan(true))
    assert np.sqrt(np.nanmean((ours - true) ** 2)) < 0.0015


def test_late_states_of_devices_are_carried_to_the_present():
    add = [{"kind": "heat_pump", "buses": [3], "p_mw": 0.004}]
    batteries = len(resolved().grid.storage)

    def setpoints(step):
        return {
            "storage.p_mw": np.full(batteries, 0.004 * np.sin(step)),
            "heat_pump.p_mw": np.array([0.001 * (step % 2)]),
        }

    time = {"start": "2016-01-20", "duration": "5h"}
    _, steps = estimated(setpoints, add=add, time=time, metering={"delay": "45min"})
    for key, tolerance in (("storage.soc_percent", 0.5), ("heat_pump.temperature_c", 0.03)):
        ours, true = np.array(
            [(estimate.observation[key], before[key]) for estimate, _, before, _ in steps[4:]]
        ).swapaxes(0, 1)
        assert np.abs(ours - true).max() < min(tolerance, 0.3 * np.abs(true[3:] - true[:-3]).max())


def test_available_power_is_inferred_from_the_output_where_only_that_is_measured():
    metering = {"measured": ["ext_grid", "sgen.p_mw", "sgen.q_mvar", "storage"]}
    dull = {"kind": "clouds", "at": "0h", "duration": "1d", "depth": 0.6}
    _, steps = estimated(metering=metering, disturbances=[dull], time=DAY | {"duration": "9h"})
    estimate, conditions, *_ = steps[-1]
    key = "sgen.p_available_mw"
    assert estimate.observation[key].sum() == pytest.approx(conditions[key].sum(), rel=0.15)


def test_a_large_grid_has_a_limited_number_of_zones_of_neighbours():
    grid = resolved(MV).grid
    loads, lines = load_and_line_zones(grid)
    assert len(grid.line) > MAX_ZONES == len(set(loads)) == len(set(lines))
    ends = np.column_stack([grid.line.bus, grid.line.to_bus])
    pairs = [ends[lines == zone] for zone in np.flatnonzero(np.bincount(lines) == 2)]
    assert np.mean([len(np.unique(pair)) == 3 for pair in pairs]) > 0.5


def test_under_complete_metering_it_passes_the_observation_on():
    (area,) = resolved().areas()
    estimator, observation = StateEstimator(area), object()
    estimate = estimator.update(estimator.initial_state(), observation)
    assert estimate.observation is observation and estimate.area is area
    assert not estimator.forecasts and not estimate.state({}) and estimate.margins({}) is None


@pytest.mark.parametrize("kind", ["balance", "opf"])
def test_controllers_that_use_it_are_pure(kind):
    time = {"start": "2016-05-05 11:00", "duration": "5h" if kind == "balance" else "1h"}
    cosim.check_controller(kind, scenario(LV, time=time, metering=METERING, disturbances=[NOISE]))


def test_a_controller_that_drops_its_state_is_told_so(write):
    code = """
from agents import Controller, Decision
from agents.estimation import StateEstimator
class Forgetful(Controller):
    def step(self, state, observation, inbox):
        StateEstimator(self.area).update(state, observation)
        return Decision()
"""
    with pytest.raises(ControllerError, match="the estimator's state is lost"):
        cosim.check_controller(f"{write(code, 'mine.py')}:Forgetful", scenario(metering=METERING))


@pytest.mark.parametrize(("kind", "hours"), [("balance", 16), ("mpc", 8)])
def test_limits_are_held_with_few_late_meters_and_a_wrong_model(simulate, kind, hours):
    keys = SOLAR | {
        "time": DAY | {"duration": f"{hours}h"},
        "disturbances": [NOISE, CLOUDS],
        "forecast": {"horizon": "2h"},
    }
    uncontrolled, informed, metered = (
        simulate(**keys, controller=controller, metering=metering).summary
        for controller, metering in (("none", {}), (kind, {}), (kind, METERING))
    )
    assert uncontrolled["violation_share"] > 0.1
    assert metered["violation_share"] <= 1 / metered["steps"] and metered["violation"]["depth_pu"] < 0.002
    lost = [sum(run["energy_kwh"][part] for part in ("curtailed", "losses")) for run in (informed, metered)]
    assert lost[1] - lost[0] < 0.03 * uncontrolled["energy_kwh"]["export"]


def test_an_inverter_that_returns_after_an_outage_waits_until_that_is_reported(simulate):
    outage = {"kind": "outage", "target": "trafo", "index": 0, "at": "30min", "duration": "30min"}
    keys = {"time": NOON, "add": [{"kind": "pv", "share": 1, "p_mw": 0.02}], "disturbances": [outage]}
    result = simulate(**keys, controller="balance", metering=METERING)
    assert result.summary["loading_percent"]["max"] < 100
    assert wide(result, "sgen.p_mw").sum(axis=1)[-1] > 0.15


def test_the_set_points_of_generators_are_not_mistaken_for_wrong_impedances():
    def setpoints(step):
        return {"gen.p_mw": np.array([120.0 + 5 * step, 110.0]), "gen.vm_pu": np.array([1.03, 0.99])}

    made, steps = estimated(setpoints, grid="pandapower:case9", time={"duration": "3h"})
    np.testing.assert_allclose(steps[-1][0].area.grid.line.x_pu, made.grid.line.x_pu, rtol=0.12)
    np.testing.assert_allclose(steps[-1][0].observation["bus.vm_pu"], steps[-1][2]["bus.vm_pu"], atol=0.01)


def test_wild_readings_and_a_long_silence_leave_no_lasting_error(simulate):
    wild = {"kind": "sensor", "fault": "stuck", "index": 0, "duration": "30min"}
    faults = [
        wild | {"target": "ext_grid", "value": 1e6, "at": "1h"},
        wild | {"target": "bus", "value": 0, "at": "2h"},
        {"kind": "partition", "index": 0, "at": "3h", "duration": "2h"},
    ]
    keys = SOLAR | {"time": DAY, "controller": "balance", "metering": METERING}
    healthy, faulty = (simulate(**keys, disturbances=[NOISE, *each]).summary for each in ([], faults))
    assert faulty["violation_share"] == 0
    lost = [sum(run["energy_kwh"][part] for part in ("curtailed", "losses")) for run in (healthy, faulty)]
    assert lost[1] == pytest.approx(lost[0], rel=0.1)
