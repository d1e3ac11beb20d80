"""Writes a learner's network as the model file of the controller `policy`, and reads it back."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import ArrayLike

from agents.grid.arrays import Floats
from agents.interface.model_file import MAX_MODEL_BYTES, ModelError
from agents.policy.learner import LearnerAgent
from agents.policy.model import Normalisation, PolicyDescription, PolicyModel, TrainedArea
from cosim.core.atomic import write_whole
from cosim.core.errors import InputError
from cosim.gym.onnx_graphs import policy_file
from cosim.gym.task import LearningTask, agent_name
from cosim.simulation.controller_setup import read_model

_CHANGING_WRAPPERS = (
    gymnasium.ObservationWrapper,
    gymnasium.ActionWrapper,
    gymnasium.wrappers.FrameStackObservation,
    gymnasium.vector.VectorObservationWrapper,
    gymnasium.vector.VectorActionWrapper,
    gymnasium.wrappers.vector.VectorizeTransformObservation,
)
_UNCHANGING_WRAPPERS = (
    gymnasium.wrappers.ClipAction,
    gymnasium.wrappers.FlattenObservation,
    gymnasium.wrappers.vector.ClipAction,
)


def export_policy(env: Any, network: Any, path: str | Path, normalisation: Any = None) -> None:
    """Write a trained network as the `model` of the controller `policy`. Raises InputError if it does not fit.

    Args:
        env: The environment that it was trained in, with its wrappers. It may be vectorised. The statistics of a
            `VecNormalize` or a `NormalizeObservation` among them go into the file.
        network: A Stable-Baselines3 model, a torch module from observations to actions, or an ONNX file. For a parallel
            environment, a dict with one for each agent.
        path: The ONNX file to write.
        normalisation: Your own `(mean, deviation)` or `(mean, deviation, clip)`: the network's input is (observation -
            mean) / deviation, within ±clip. For a parallel environment, a dict by agent.
    """
    task, found = _unwrapped(env)
    if hasattr(network, "get_vec_normalize_env") and not found and (own := network.get_vec_normalize_env()):
        found = _unwrapped(own)[1]
    if found and normalisation is not None:
        raise InputError("normalisation: the environment's wrapper already normalises the observations; leave it out")
    agents = {agent_name(agent.area.number): agent for agent in task.agents if agent.actions.size}
    networks = _by_agent("network", network, agents)
    scalings = _by_agent("normalisation", found or normalisation, agents) if found or normalisation is not None else {}
    areas = []
    for agent in task.agents:
        given = scalings.get(agent_name(agent.area.number))
        areas.append(TrainedArea.of(agent, None if given is None else _normalisation(given, agent)))
    about = PolicyDescription(
        Path(task.resolved.scenario.grid).name, task.agents[0].area.period_s, task.encoding, areas
    )
    try:
        content = policy_file({x.area.number: _graph(networks[name], x) for name, x in agents.items()}, about)
        if len(content) > MAX_MODEL_BYTES:
            raise ModelError(f"it is larger than the limit of {MAX_MODEL_BYTES // 2**20} MiB")
        model = PolicyModel(content)
        for agent in agents.values():
            model.check_vectors(agent)
    except ModelError as error:
        raise InputError(f"network: {error}") from None
    try:
        write_whole(Path(path), content)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}") from None


def load_policy(path: str | Path) -> Callable[[Any], Any]:
    """An exported policy as a function from an environment's own observations to actions. Raises InputError.

    For a parallel environment, both are dicts by agent. The normalisation is inside, so use no wrapper for it.
    """
    try:
        model = PolicyModel(read_model(str(path)))
    except ModelError as error:
        raise InputError(f"{path}: {error}") from None
    numbers = {agent_name(number): number for number in range(model.areas)}

    def policy(observation: ArrayLike | Mapping[str, ArrayLike]) -> Floats | dict[str, Floats]:
        if isinstance(observation, Mapping):
            return {name: model.action(np.asarray(x, np.float32), numbers[name]) for name, x in observation.items()}
        return model.action(np.asarray(observation, np.float32))

    return policy


def _unwrapped(env: Any) -> tuple[LearningTask, tuple[Any, ...] | None]:
    """The task inside an environment's wrappers, and the normalisation that one of them applies."""
    found = None
    while "task" not in (own := getattr(env, "__dict__", {})):
        if "obs_rms" in own:
            if found:
                raise InputError("env: two of its wrappers normalise the observations; use one")
            if own.get("norm_obs", True):
                found = env.obs_rms.mean, np.sqrt(env.obs_rms.var + env.epsilon), own.get("clip_obs")
        elif "stacked_obs" in own or (
            isinstance(env, _CHANGING_WRAPPERS) and not isinstance(env, _UNCHANGING_WRAPPERS)
        ):
            raise InputError(
                f"env: its wrapper {type(env).__name__} changes the observations or the actions, which a run would not "
                "do; make that a part of the network, or choose with the arguments `observations` and `actions`"
            )
        if inner := [own[name] for name in ("venv", "env") if name in own] or own.get("envs"):
            env = inner[0]
        elif makers := own.get("env_fns"):  # Its environments are in other processes, which keep their statistics.
            task, inside = _unwrapped(makers[0]())
            if inside:
                raise InputError("env: each process normalises on its own; wrap the vector environment instead")
            return task, found
        elif "remotes" in own:
            if any(
                env.env_is_wrapped(gymnasium.ObservationWrapper, 0) + env.env_is_wrapped(gymnasium.ActionWrapper, 0)
            ):
                raise InputError("env: a wrapper in its processes changes observations or actions; use VecNormalize")
            return env.get_attr("task", 0)[0], found
        else:
            raise InputError(f"env: {type(env).__name__} is not an environment of `cosim.gym`, nor a wrapper of one")
    return env.task, found


def _by_agent(argument: str, given: Any, agents: Mapping[str, LearnerAgent]) -> Mapping[str, Any]:
    if not isinstance(given, Mapping) and len(agents) == 1:
        return dict.fromkeys(agents, given)
    if not isinstance(given, Mapping) or given.keys() != agents.keys():
        raise InputError(f"{argument}: must be a dict with an entry for each of {', '.join(agents)}")
    return given


def _normalisation(given: Any, agent: LearnerAgent) -> Normalisation:
    size = agent.observations.size
    try:
        mean, deviation, clip = given if len(given) == 3 else (*given, None)
        mean, deviation = (np.broadcast_to(np.asarray(each, float), size) for each in (mean, deviation))
        clip = None if clip is None or np.isposinf(clip) else float(clip)
    except (TypeError, ValueError):
        raise InputError(f"normalisation: must be a mean and a deviation of {size} values each, and a clip") from None
    if not (np.isfinite([mean, deviation]).all() and (deviation > 0).all() and (clip is None or clip > 0)):
        raise InputError("normalisation: all values must be finite, and each deviation and the clip above 0")
    return Normalisation(mean.tolist(), deviation.tolist(), clip)


def _graph(network: Any, agent: LearnerAgent) -> onnx.ModelProto:
    """The network as ONNX, checked against the agent's vectors. Raises ModelError."""
    if isinstance(network, str | os.PathLike):
        try:
            network = onnx.load(network, "protobuf")
        except (OSError, DecodeError, onnx.checker.ValidationError) as error:
            raise ModelError(f"{network} cannot be read as an ONNX file: {error}") from error
    if not isinstance(network, onnx.ModelProto):
        if not hasattr(getattr(network, "policy", network), "parameters"):
            raise ModelError(f"a {type(network).__name__} is no Stable-Baselines3 model, torch module or ONNX file")
        from agents.learning.policy_export import to_onnx

        network = to_onnx(network, agent.observations.size)
    PolicyModel(network.SerializeToString()).check_vectors(agent)
    return network
