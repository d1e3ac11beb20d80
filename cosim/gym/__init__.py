"""Any scenario as an environment for reinforcement learning. This package needs the `gym` extra."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import gymnasium

from cosim.gym.grid_env import GridEnv

if TYPE_CHECKING:
    from cosim.gym.export import export_policy, load_policy
    from cosim.gym.parallel import ParallelGridEnv, parallel_env

__all__ = ["GridEnv", "ParallelGridEnv", "export_policy", "load_policy", "parallel_env"]

_LAZY = {"export_policy": "export", "load_policy": "export", "ParallelGridEnv": "parallel", "parallel_env": "parallel"}
"""The module of each name that is imported on first use, so that `GridEnv` needs neither ONNX nor PettingZoo."""


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)


gymnasium.register("gridloop/Grid-v0", "cosim.gym:GridEnv")
