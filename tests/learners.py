"""Networks and episodes for the tests of the environments and of the controller `policy`."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from support import NOON

NOISE = {"kind": "load_noise", "sigma": 0.1}
CLOUDS = {"kind": "clouds", "rate": "40/d", "duration": "20min", "depth": 0.7}
LOSSY = {
    "time": NOON | {"duration": "4h", "step": "5min"},
    "network": {"loss": 0.3, "delay": "0.7s", "jitter": "0.6s", "duplicate": 0.1},
    "disturbances": [
        NOISE,
        CLOUDS,
        {"kind": "crash", "index": 1, "at": "1h", "duration": "45min"},
        {"kind": "outage", "target": "line", "index": 3, "at": "2h", "duration": "20min"},
        {"kind": "sensor", "fault": "dropout", "target": "storage", "at": "30min", "duration": "30min"},
    ],
}
DIAGNOSED = {
    "time": NOON | {"duration": "6h", "step": "5min"},
    "disturbances": [{"kind": "sensor", "fault": "bias", "target": "bus", "index": 5, "value": 0.05, "at": "270min"}],
    "diagnosis": {"replace": True, "calibration": "4h"},
}


def dense(inputs, outputs, seed=0, last="Tanh"):
    """One layer with random weights, so that every observation bears on every action."""
    weights = np.random.default_rng(seed).normal(size=(inputs, outputs)).astype(np.float32) / np.float32(inputs)
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["sum"]), helper.make_node(last, ["sum"], ["y"])],
        "dense",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, inputs])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [1, outputs])],
        [numpy_helper.from_array(weights, "w")],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)


def networks_for(env):
    """A network for a `GridEnv`, or one for each agent of a parallel environment."""
    if not hasattr(env, "possible_agents"):
        return dense(*env.observation_space.shape, *env.action_space.shape)
    return {
        name: dense(*env.observation_space(name).shape, *env.action_space(name).shape, seed)
        for seed, name in enumerate(env.possible_agents)
    }


def finish(env, observation, policy):
    """The rewards from here to the end of the episode, in either kind of environment."""
    rewards, truncated = [], False
    while not truncated:
        observation, reward, _, truncated, _ = env.step(policy(observation))
        if isinstance(reward, dict):
            (reward,), truncated = set(reward.values()), all(truncated.values())
        rewards.append(reward)
    return rewards


def cost_of(env, policy, seed=0, options=None):
    return -sum(finish(env, env.reset(seed=seed, options=options)[0], policy))
