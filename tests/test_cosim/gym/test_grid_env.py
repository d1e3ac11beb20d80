"""The Gymnasium environment."""

import gymnasium
import numpy as np
import pandapower as pp
import pandapower.networks as pn
import pytest
from gymnasium.utils.env_checker import check_env
from support import NOON, commanding, details, resolved, scenario, wide

import cosim
from cosim.gym import GridEnv
from cosim.simulation import build

NOISE = {"kind": "load_noise", "sigma": 0.1}
CAR = {"kind": "ev_charging", "index": 0, "at": "20min", "duration": "6h", "energy_kwh": 22}
DEVICES = [{"target": "trafo", "controllable": True}, {"target": "load", "index": [0, 1], "controllable": True}]
CASES = {
    "feeder": {"time": NOON, "disturbances": [NOISE]},
    "meshed": {"grid": "pandapower:case9", "time": {"duration": "2h"}, "disturbances": [NOISE]},
    "taps and chargers": {"time": NOON, "devices": DEVICES, "disturbances": [NOISE, CAR]},
}
WATCHER = """
import json
from agents import Controller, Decision, Event
class Watcher(Controller):
    forecasts = ("load.total_p_mw",)
    def step(self, state, observation, inbox):
        seen = observation.values | {"forecast": observation.forecast["load.total_p_mw"]}
        event = Event("seen", detail=json.dumps({key: values.tolist() for key, values in seen.items()}))
        return Decision(setpoints={"storage.p_mw": 0, "sgen.p_mw": 1e9, "sgen.q_mvar": 0}, events=[event])
"""


def play(env, seed=0, **shares):
    """A whole episode under one action. Returns the observations by name, the rewards and the infos."""
    action = np.zeros(env.action_space.shape)
    for key, share in shares.items():
        action[env.action_slices[key]] = share
    observations, rewards, infos, truncated = [env.reset(seed=seed)[0]], [], [], False
    while not truncated:
        observation, reward, terminated, truncated, info = env.step(action)
        assert not terminated
        assert observation in env.observation_space
        observations.append(observation)
        rewards.append(reward)
        infos.append(info)
    return {key: np.array(observations)[:, at] for key, at in env.observation_slices.items()}, rewards, infos


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("case", CASES)
def test_gymnasiums_own_checker_has_no_complaint(case):
    check_env(gymnasium.make("gridloop/Grid-v0", scenario=scenario(**CASES[case])).unwrapped)


@pytest.mark.parametrize("case", CASES)
def test_all_zeros_cost_what_the_controller_none_does(simulate, case):
    _, rewards, _ = play(GridEnv(scenario(**CASES[case])), seed=5)
    assert -sum(rewards) == pytest.approx(simulate(seed=5, **CASES[case]).summary["cost_eur"]["total"], rel=1e-9)


def test_the_rewards_sum_to_minus_the_cost_of_a_run_with_the_same_setpoints(simulate, write):
    keys, grid = CASES["taps and chargers"] | {"disturbances": [NOISE, CAR | {"at": "0s"}]}, resolved().grid
    shares = {"storage.p_mw": 0.5, "sgen.p_mw": -0.75, "sgen.q_mvar": -1, "trafo.tap_pos": -1, "charger.p_mw": -0.5}
    setpoints = {
        "storage.p_mw": (grid.storage.max_p_mw / 2).tolist(),
        "sgen.p_mw": (grid.sgen.sn_mva / 4).tolist(),
        "sgen.q_mvar": (-0.44 * grid.sgen.sn_mva).tolist(),
        "trafo.tap_pos": -2,
        "charger.p_mw": 0.0055,
    }
    result = simulate(seed=9, controller={"kind": commanding(write, setpoints), "period": "45min"}, **keys)
    _, rewards, infos = play(GridEnv(scenario(controller={"period": "45min"}, **keys)), seed=9, **shares)
    costs = result.summary["cost_eur"]
    assert len(rewards) == 3
    assert -sum(rewards) == pytest.approx(costs.pop("total"), rel=1e-9)
    assert {part: sum(info["cost_eur"][part] for info in infos) for part in costs} == pytest.approx(costs)
    assert (costs["taps"], wide(result, "charger.p_mw")[0, 0]) == (1.5, 0.0055)


def test_generators_move_from_their_schedule_towards_their_limits(simulate, write):
    shares = {"gen.p_mw": [0.5, -7], "gen.vm_pu": [1, 0], "ext_grid.vm_pu": 0.4}
    seen, rewards, _ = play(GridEnv(scenario(**CASES["meshed"])), **shares)
    setpoints = {"gen.p_mw": [(163 + 300) / 2, 10], "gen.vm_pu": [1.05, 1], "ext_grid.vm_pu": 1.02}
    result = simulate(controller=commanding(write, setpoints), **CASES["meshed"])
    assert seen["bus.vm_pu"][1, :3] == pytest.approx([1.02, 1.05, 1])
    assert -sum(rewards) == pytest.approx(result.summary["cost_eur"]["total"], rel=1e-9)


def test_a_generator_without_limits_reaches_twice_its_schedule(tmp_path):
    net = pn.case9()
    net.gen = net.gen.drop(columns=["min_p_mw", "max_p_mw"])
    pp.to_json(net, str(tmp_path / "grid.json"))
    seen, _, _ = play(GridEnv(scenario(tmp_path / "grid.json")), **{"gen.p_mw": [-1, 1]})
    assert seen["ext_grid.p_mw"][1, 0] == pytest.approx(315 + seen["line.pl_mw"][1].sum() - 2 * 85, abs=1e-3)


def test_the_learner_sees_what_a_controller_sees_and_is_told_what_is_missing(simulate, write):
    faults = [
        NOISE,
        {"kind": "sensor", "fault": "noise", "target": "bus", "sigma": 0.01},
        {"kind": "sensor", "fault": "dropout", "target": "load", "index": 3, "at": "30min", "duration": "30min"},
    ]
    keys = {"time": NOON, "disturbances": faults}
    told = details(simulate(seed=4, controller=f"{write(WATCHER, 'watcher.py')}:Watcher", **keys), "seen")
    told = {key: np.array([step[key] for step in told]) for key in told[0]}
    seen, _, _ = play(GridEnv(scenario(**keys)), seed=4)
    on_request = [key for key, values in told.items() if values.size and key not in (*seen, "forecast")]
    assert on_request == ["storage.q_mvar"]
    seen, _, _ = play(GridEnv(scenario(**keys), observations=[*seen, *on_request, "missing.storage.q_mvar"]), seed=4)
    hourly = told.pop("forecast").reshape(8, 24, 4).mean(axis=2)
    np.testing.assert_allclose(seen["forecast.load.total_p_mw"][:8], hourly, rtol=1e-6)
    for key, values in told.items():
        if values.size:
            valid = ~np.isnan(values)
            np.testing.assert_allclose(seen[key][:8][valid], values[valid], rtol=1e-6, atol=1e-9, err_msg=key)
            assert np.array_equal(seen.get(f"missing.{key}", 0 * values)[:8], ~valid)
    assert np.argwhere(seen["missing.load.p_mw"]).tolist() == [[2, 3], [3, 3]]
    assert len(set(seen["load.p_mw"][1:4, 3])) == 1
    assert seen["time.day"][4] == pytest.approx([0, -1], abs=1e-6)


def test_a_step_that_diverges_gives_finite_values_and_is_charged(simulate):
    collapse = {"kind": "step", "target": "load", "p_mw": 5, "index": 0, "at": "30min", "duration": "15min"}
    keys = {"time": NOON, "disturbances": [collapse]}
    seen, rewards, infos = play(GridEnv(scenario(**keys)))
    assert all(np.isfinite(values).all() for values in seen.values())
    assert np.flatnonzero(seen["missing.bus.vm_pu"].all(axis=1)).tolist() == [0, 3]
    assert infos[2]["violation"]
    assert infos[2]["cost_eur"]["unserved"] == pytest.approx(10 * 250 * seen["load.p_mw"][2].sum())
    assert rewards[2] < -infos[2]["cost_eur"]["unserved"]
    assert -sum(rewards) == pytest.approx(simulate(**keys).summary["cost_eur"]["total"], rel=1e-9)


def test_an_unseeded_reset_draws_new_luck_that_its_seed_repeats():
    env = GridEnv(scenario(**CASES["feeder"]))
    draws = [env.reset(seed=1), env.reset(), env.reset()]
    assert len({observation.tobytes() for observation, _ in draws}) == 3
    assert np.array_equal(env.reset(seed=draws[2][1]["seed"])[0], draws[2][0])


def test_an_example_and_a_file_are_opened_by_name(write):
    example = gymnasium.make("gridloop/Grid-v0", scenario="rural-feeder").unwrapped
    assert list(example.action_slices) == ["sgen.p_mw", "sgen.q_mvar", "storage.p_mw"]
    path = write("grid: pandapower:case9\ndevices: [{target: gen, index: 0, controllable: false}]")
    acted_on = {key: index.tolist() for key, index in GridEnv(path).action_index.items()}
    assert acted_on == {"gen.p_mw": [1], "gen.vm_pu": [1], "ext_grid.vm_pu": [0]}


def test_a_grid_with_nothing_to_control_is_refused():
    with pytest.raises(cosim.InputError, match="case33bw has nothing to control; add PV"):
        GridEnv(scenario("pandapower:case33bw"))


def test_a_malformed_action_and_a_step_outside_an_episode_are_refused():
    env = GridEnv(scenario("pandapower:case9"))
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(np.zeros(5))
    env.reset()
    with pytest.raises(ValueError, match=r"shape \(4,\), but needs \(5,\)"):
        env.step(np.zeros(4))
    with pytest.raises(ValueError, match=r"NaN at \[1\]"):
        env.step([0, np.nan, 0, 0, 0])
    assert env.step(np.zeros(5))[3]
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(np.zeros(5))


def test_a_scenario_file_is_resolved_once(tmp_path, monkeypatch):
    (path := tmp_path / "case9.yaml").write_text("grid: pandapower:case9\n")
    built, original = [], build._build
    monkeypatch.setattr(build, "_build", lambda *arguments: built.append(1) or original(*arguments))
    assert GridEnv(path).action_space.shape == (5,)
    assert len(built) == 1


def test_a_problem_in_a_scenario_file_is_reported_with_its_line(tmp_path):
    (path := tmp_path / "case9.yaml").write_text("grid: pandapower:case9\nadd: [{kind: pv, buses: 99, p_mw: 1}]\n")
    with pytest.raises(cosim.InputError, match=r"case9.yaml:2 .*no bus 99"):
        GridEnv(path)


def test_a_dynamic_grid_is_refused():
    with pytest.raises(cosim.InputError, match="andes:kundur is a dynamic grid, for which there is no environment"):
        GridEnv(scenario("andes:kundur"))
