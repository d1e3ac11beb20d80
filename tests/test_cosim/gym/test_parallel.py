"""The PettingZoo environment."""

import gymnasium
import numpy as np
import pytest
from learners import LOSSY, NOISE, cost_of
from pettingzoo.test import api_test, parallel_api_test, parallel_seed_test
from pettingzoo.utils import parallel_to_aec
from support import NOON, scenario

from cosim.gym import GridEnv, parallel_env


def zeros(env):
    return {name: np.zeros(env.action_space(name).shape) for name in env.possible_agents}


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_pettingzoos_own_tests_pass():
    def make():
        return parallel_env(scenario(controller={"period": "30min"}, **LOSSY), random_start=True, message_size=2)

    parallel_api_test(make(), num_cycles=20)
    parallel_seed_test(make, num_cycles=20)
    api_test(parallel_to_aec(make()), num_cycles=10)


def test_the_areas_share_out_the_central_actions_and_the_cost_is_the_same(simulate):
    keys = {"time": NOON, "disturbances": [NOISE], "devices": [{"target": "trafo", "controllable": True}]}
    keys["controller"] = {"areas": [{"buses": [0]}, {"buses": [1, 2, 3]}, {}]}
    env, central = parallel_env(scenario(**keys)), GridEnv(scenario(**keys))
    for key, index in central.action_index.items():
        assert sorted(k for own in env.action_index.values() for k in own.get(key, ())) == index.tolist()
    shares = {name: np.full(env.action_space(name).shape, -0.5) for name in env.possible_agents}
    assert cost_of(env, lambda _: shares) == cost_of(central, lambda _: np.full(central.action_space.shape, -0.5))
    assert env.state() in env.state_space


def test_a_delay_makes_measurements_and_messages_late():
    def seen(**network):
        env = parallel_env(scenario(time=NOON, network=network), message_size=1)
        observations = [env.reset(seed=0)[0]]
        for step in range(4):
            actions = zeros(env)
            actions["area_0"][-1] = (step + 1) / 10
            observations.append(env.step(actions)[0])
        name = f"area_{env.areas['area_0'].neighbours[0]}"
        return {key: np.array([x[name][at] for x in observations]) for key, at in env.observation_slices[name].items()}

    prompt, late = seen(), seen(delay="20min")
    assert prompt["message.0"].ravel() == pytest.approx([0, 0.1, 0.2, 0.3, 0.4])
    assert late["message.0"].ravel() == pytest.approx([0, 0, 0.1, 0.2, 0.3])
    assert late["missing.message.0"].ravel().tolist() == [1, 1, 0, 0, 0]
    assert np.array_equal(late["load.p_mw"][2:], prompt["load.p_mw"][:3])
    assert late["missing.load.p_mw"].all(axis=1).tolist() == [True, True, False, False, False]
    assert (prompt["measurement.age"].max(), late["measurement.age"][2:].ravel().tolist()) == (0, [2, 2, 2])


def test_without_any_link_the_devices_follow_their_local_rules(simulate):
    env = parallel_env(scenario(time=NOON, network={"loss": 1}))
    local = simulate(time=NOON, controller="local").summary["cost_eur"]["total"]
    assert cost_of(env, lambda _: zeros(env)) == pytest.approx(local, rel=1e-9)


def test_a_crashed_agent_is_told_and_needs_no_action():
    env = parallel_env(scenario(time=NOON, disturbances=[{"kind": "crash", "index": 1, "duration": "15min"}]))
    assert [info["crashed"] for info in env.reset()[1].values()] == [False, True, False]
    others = {name: action for name, action in zeros(env).items() if name != "area_1"}
    assert not env.step(others)[4]["area_1"]["crashed"]
    with pytest.raises(ValueError, match="area_1 has no action"):
        env.step(others)
    with pytest.raises(ValueError, match=r"area_1: the action has the shape \(1,\)"):
        env.step(others | {"area_1": [0]})
    with pytest.raises(ValueError, match="there is no agent 'area_7'"):
        env.step(zeros(env) | {"area_7": [0]})
    with pytest.raises(gymnasium.error.ResetNeeded):
        parallel_env(scenario(time=NOON)).step({})
