"""The disturbances that change a context: wear, and a new tariff."""

import numpy as np
import pandapower as pp
import pytest
from support import LV, NOON, commanding, resolved, scenario, solved_again, wide

import cosim
from agents.grid.signals import PRICES
from cosim.gym import GridEnv
from cosim.simulation.environment import Environment
from cosim.simulation.forecast import Forecaster
from cosim.simulation.notes import notes

LINES = {"kind": "degrade", "target": "line", "index": [2, 9, 10], "impedance": 4, "duration": "15min"}
FADE = {"kind": "degrade", "target": "storage", "capacity": 0.5, "efficiency": 0.8, "at": "30min", "duration": "1h"}


@pytest.mark.parametrize("solver", ["fast", "runpp"])
def test_a_degraded_line_is_what_pandapower_makes_of_its_impedance(simulate, tmp_path, solver):
    grid = LV
    if solver == "runpp":
        net = resolved().net
        pp.set_user_pf_options(net, enforce_q_lims=True)
        pp.to_json(net, grid := str(tmp_path / "grid.json"))
    result = simulate(grid, time=NOON | {"duration": "30min"}, disturbances=[LINES])
    assert any("runpp" in note for note in result.summary["notes"]) == (solver == "runpp")
    for step, factor in ((0, 4), (1, 1)):
        net = solved_again(result, step)
        as_new = net.res_bus.vm_pu.to_numpy()
        net.line.loc[LINES["index"], ["r_ohm_per_km", "x_ohm_per_km"]] *= factor
        pp.runpp(net, numba=False, lightsim2grid=False)
        assert (np.abs(net.res_bus.vm_pu - as_new).max() > 1e-3) == (factor > 1)
        np.testing.assert_allclose(wide(result, "bus.vm_pu")[step], net.res_bus.vm_pu, rtol=0, atol=1e-6)
        np.testing.assert_allclose(wide(result, "line.pl_mw")[step], net.res_line.pl_mw, rtol=1e-4, atol=1e-9)


def test_a_faded_battery_loses_energy_with_its_capacity_and_gains_none_by_a_repair(simulate, write):
    result = simulate(time=NOON, disturbances=[FADE], controller=commanding(write, {"storage.p_mw": 0.002}))
    size, energy = resolved().grid.storage.max_e_mwh, wide(result, "storage.e_mwh")
    worn = np.isin(np.arange(8), range(2, 6))[:, None]
    before = np.vstack([size / 2, energy[:-1]]) * np.where(np.arange(8) == 2, 0.5, 1)[:, None]
    np.testing.assert_allclose(energy - before, np.where(worn, 0.8, 0.95) * 0.002 / 4 + 0 * energy)
    np.testing.assert_allclose(wide(result, "storage.soc_percent"), 100 * energy / (size * np.where(worn, 0.5, 1)))
    assert result.summary["cost_eur"]["stored"] == pytest.approx(-200 * (energy[-1] - size / 2).sum())


def test_a_learner_is_charged_for_the_energy_that_a_fade_takes():
    env = GridEnv(scenario(time=NOON, disturbances=[FADE | {"at": "0s"}]))
    env.reset(seed=0)
    stored = env.step(np.zeros(env.action_space.shape))[-1]["cost_eur"]["stored"]
    assert stored == pytest.approx(200 * resolved().grid.storage.max_e_mwh.sum() / 4)


def test_wear_ramps_and_adds_up_and_is_known_only_if_reported():
    fade = {"kind": "degrade", "target": "storage", "capacity": 0.5}
    made = resolved(time=NOON, disturbances=[fade | {"reported": True}, fade | {"ramp": "1h"}], controller="oracle")
    capacity = Environment(made).next_block()[0]["worn.storage.capacity"]
    np.testing.assert_allclose(capacity[:6, 0], 0.5 * np.array([1, 0.875, 0.75, 0.625, 0.5, 0.5]))
    np.testing.assert_allclose(made.areas()[0].grid.storage.max_e_mwh, made.grid.storage.max_e_mwh / 2)
    assert any("no bound" in note for note in notes(made))


@pytest.mark.parametrize("reported", [True, False])
def test_forecasts_have_a_new_tariff_only_once_it_is_in_force_and_reported(reported):
    spike = {"kind": "price_spike", "scale": 2, "at": "90min", "duration": "15min"}
    later = {"kind": "tariff", "import_eur_per_kwh": 0.05, "at": "1h", "duration": "1h", "reported": reported}
    earlier = {
        "kind": "tariff",
        "import_eur_per_kwh": {"00:00": 0.5, "13:15": 0.6},
        "at": "30min",
        "reported": reported,
    }
    made = resolved(time=NOON, disturbances=[spike, later, earlier])
    buy, sell = (Environment(made).next_block()[0][key][:10, 0] for key in PRICES)
    np.testing.assert_allclose(buy, [0.3, 0.3, 0.5, 0.5, 0.05, 0.05, 0.1, 0.05, 0.5, 0.6])
    assert sell[4] == 0.05
    forecaster = Forecaster(made, made.areas(), [PRICES])
    ahead = [forecaster.issue(int(ms))[0][PRICES[0]][:6] for ms in made.clock.edges_ms(0, 4)]
    np.testing.assert_allclose(ahead[1], 0.3)
    np.testing.assert_allclose(ahead[2], 0.5 if reported else 0.3)
    np.testing.assert_allclose(ahead[4], [0.05] * 4 + [0.5, 0.6] if reported else 0.3)


def test_wrong_wear_and_tariffs_are_refused_with_their_remedies(write):
    text = f"""grid: {LV}
disturbances:
  - {{kind: degrade, target: line, capacity: 0.5}}
  - {{kind: degrade, target: storage}}
  - {{kind: degrade, target: storage, capacity: 50}}
  - {{kind: degrade, target: line, impedance: 2, at: 1h, reported: true}}
  - {{kind: tariff, at: 1h}}
  - {{kind: tariff, import_eur_per_kwh: {{"25:00": 0.3}}}}
"""
    with pytest.raises(cosim.InputError) as error:
        cosim.load_scenario(write(text))
    words = "takes impedance", "has no size", "equal to 1", "before the run", "has no prices", "not a time of day"
    for line, (problem, expected) in enumerate(zip(error.value.problems, words, strict=True), 3):
        assert problem.place.endswith(f":{line}") and expected in problem.message
