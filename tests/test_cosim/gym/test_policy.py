"""The controller `policy`, and the export of a learner's network."""

import runpy
import subprocess
import sys

import gymnasium
import numpy as np
import onnx
import pytest
from learners import DIAGNOSED, LOSSY, NOISE, cost_of, dense, networks_for
from support import LV, NOON, ROOT, resolved, scenario

import cosim
from cosim.gym import GridEnv, export_policy, load_policy, parallel_env

PLAIN = {"time": NOON, "disturbances": [NOISE]}
FLEXIBLE = {
    "add": [{"kind": "heat_pump", "buses": [3, 5], "p_mw": 0.006}, {"kind": "charger", "buses": 2, "p_mw": 0.011}],
    "devices": [{"target": "trafo", "controllable": True}],
    "objective": {"peak_eur_per_kw": 10},
}


@pytest.fixture(scope="module")
def central(tmp_path_factory):
    env, path = GridEnv(scenario(**PLAIN)), tmp_path_factory.mktemp("policy") / "central.onnx"
    export_policy(env, networks_for(env), path)
    return path


def policy(path, **keys):
    return {"kind": "policy", "model": str(path), **keys}


@pytest.mark.parametrize(
    ("make", "options", "keys", "transport"),
    [
        (GridEnv, {"network": True, "safety": True}, LOSSY | FLEXIBLE, "inproc"),
        (GridEnv, {}, DIAGNOSED, "inproc"),
        (GridEnv, {}, {"grid": "pandapower:case9", "time": {"duration": "2h", "zone": "Asia/Kolkata"}}, "inproc"),
        (parallel_env, {"message_size": 2}, LOSSY | FLEXIBLE, "zmq"),
        (parallel_env, {"message_size": 1, "safety": True}, LOSSY | FLEXIBLE, "inproc"),
    ],
)
def test_a_run_costs_what_the_episode_did(simulate, tmp_path, make, options, keys, transport):
    env, path = make(scenario(controller={"period": "15min"}, **keys), **options), tmp_path / "policy.onnx"
    scaling = (0.5, 0.1, 20.0)
    export_policy(env, networks_for(env), path, scaling if make is GridEnv else dict.fromkeys(env.areas, scaling))
    run = simulate(seed=4, controller=policy(path, period="15min", transport=transport), **keys)
    assert cost_of(env, load_policy(path), seed=4) == pytest.approx(run.summary["cost_eur"]["total"], rel=1e-12)


def test_each_area_gets_its_own_network(tmp_path):
    env = parallel_env(scenario(**PLAIN))
    export_policy(env, networks := networks_for(env), tmp_path / "areas.onnx")
    observations, _ = env.reset()
    for name, action in load_policy(tmp_path / "areas.onnx")(observations).items():
        weights = onnx.numpy_helper.to_array(networks[name].graph.initializer[0])
        assert action == pytest.approx(np.tanh(observations[name] @ weights), abs=1e-5)


@pytest.mark.parametrize("vectorised", [False, True])
def test_the_statistics_of_a_normalising_wrapper_go_into_the_file(tmp_path, vectorised):
    if vectorised:
        env = gymnasium.make_vec("gridloop/Grid-v0", 2, "sync", scenario=scenario(**PLAIN))
        env = gymnasium.wrappers.vector.NormalizeObservation(env)
    else:
        env = gymnasium.wrappers.NormalizeObservation(gymnasium.make("gridloop/Grid-v0", scenario=scenario(**PLAIN)))
    raw = GridEnv(scenario(**PLAIN))
    for seed in range(3):
        env.reset(seed=seed)
    env.update_running_mean = False
    export_policy(env, network := networks_for(raw), tmp_path / "scaled.onnx")
    scaled = np.atleast_2d(env.reset(seed=5)[0])[0]
    expected = np.tanh(scaled @ onnx.numpy_helper.to_array(network.graph.initializer[0]))
    assert load_policy(tmp_path / "scaled.onnx")(raw.reset(seed=5)[0]) == pytest.approx(expected, abs=1e-5)


def test_a_plain_onnx_file_runs_on_the_default_vectors(simulate, central, tmp_path):
    onnx.save(networks_for(env := GridEnv(scenario(**PLAIN))), plain := tmp_path / "plain.onnx")
    cost = cost_of(env, load_policy(central))
    assert simulate(controller=policy(plain, agents=3), **PLAIN).summary["cost_eur"]["total"] == pytest.approx(cost)


def test_each_run_of_a_study_costs_what_the_episode_with_its_seed_did(central, tmp_path):
    study = {"scenario": {"grid": LV, "controller": policy(central), **PLAIN}, "seeds": 2}
    rows = cosim.run_study(study, tmp_path, workers=1).table()
    env = GridEnv(scenario(**PLAIN))
    expected = [cost_of(env, load_policy(central), int(seed)) for seed in rows["seed"]]
    assert rows["cost_eur.total"].tolist() == pytest.approx(expected, rel=1e-12)
    assert len(set(expected)) == 2


def test_the_safety_step_can_be_added_in_a_run(simulate, central):
    shares = [
        simulate(controller=policy(central, params={"safety": safety}), **PLAIN).summary["violation_share"]
        for safety in (False, True)
    ]
    assert shares[0] > shares[1] == 0


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"grid": "pandapower:case9"}, rf"another grid or other devices \({LV}\).*`bus` of the grid had 15 rows.* 9"),
        ({"add": [{"kind": "pv", "buses": 3, "p_mw": 0.01}]}, "`sgen` of the grid had 8 rows, and here it has 9"),
        ({"devices": [{"target": "storage", "index": 0, "controllable": False}]}, "set storage.p_mw of 0 to 4, but"),
        ({"time": NOON | {"step": "5min"}}, "controller.period.*control period of 15min, not 5min"),
        ({"forecast": {"horizon": "6h"}}, "forecast.horizon.*trained with a horizon of 1d"),
    ],
)
def test_a_network_for_another_scenario_is_refused(central, keys, words):
    with pytest.raises(cosim.InputError, match=words):
        resolved(controller=policy(central), **PLAIN | keys)


def test_a_file_that_is_no_usable_policy_is_refused(central, tmp_path):
    (size,), content = GridEnv(scenario(**PLAIN)).observation_space.shape, central.read_bytes()
    onnx.save(dense(size, 21), tmp_path / "split.onnx", save_as_external_data=True)
    files = {
        "damaged, or not an ONNX file": b"PK\x03\x04",
        "does not match its checksum": content[:5000] + bytes([content[5000] ^ 1]) + content[5001:],
        f"takes 7 observations, but this scenario has {size}": dense(7, 21).SerializeToString(),
        "gives 3 actions, but this scenario has 21": dense(size, 3).SerializeToString(),
        "draws its actions at random": dense(size, 21, last="RandomNormalLike").SerializeToString(),
        "its action is NaN": dense(size, 21, last="Sqrt").SerializeToString(),
        "weights are in a second file": (tmp_path / "split.onnx").read_bytes(),
        "a policy has one input": (ROOT / "agents/objectnet/objectnet.onnx").read_bytes(),
    }
    for words, bad in files.items():
        (path := tmp_path / "bad.onnx").write_bytes(bad)
        with pytest.raises(cosim.InputError, match=f"controller.model.*{words}"):
            resolved(controller=policy(path), **PLAIN)
    with pytest.raises(cosim.InputError, match="policy needs a network"):
        resolved(controller="policy")


def test_an_export_that_a_run_could_not_repeat_is_refused(tmp_path):
    env, areas = GridEnv(scenario(**PLAIN)), parallel_env(scenario(**PLAIN))
    wrong = {
        "wrapper RescaleAction changes": (gymnasium.wrappers.RescaleAction(env, 0, 1), networks_for(env)),
        "wrapper FrameStackObservation changes": (gymnasium.wrappers.FrameStackObservation(env, 2), networks_for(env)),
        "takes 7 observations": (env, dense(7, 21)),
        "function is no Stable-Baselines3 model": (env, lambda observation: 0),
        "an entry for each of area_0, area_1, area_2": (areas, dense(7, 21)),
    }
    for words, arguments in wrong.items():
        with pytest.raises(cosim.InputError, match=words):
            export_policy(*arguments, tmp_path / "policy.onnx")
    assert not list(tmp_path.iterdir())


def test_the_controller_needs_only_what_a_light_node_has():
    code = "import sys, agents.policy.controller; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True, timeout=60)
    assert not {"gymnasium", "onnx", "torch", "scipy", "pandas", "pydantic", "cosim"} & set(loaded.stdout.split())


def test_a_stable_baselines3_learner_costs_the_same_in_a_run(tmp_path):
    example = runpy.run_path(str(ROOT / "examples/learners/ppo.py"))
    example["TEST_WEEK"]["time.duration"] = "1d"
    costs = example["main"](tmp_path, steps=192, seed=0)
    assert costs["policy"] == pytest.approx(costs["environment"], rel=1e-5)
    assert str(ROOT).encode() not in (tmp_path / "ppo.onnx").read_bytes()
