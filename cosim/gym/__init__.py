"""Any scenario as an environment for reinforcement learning. This package needs the `gym` extra."""

import gymnasium

from cosim.gym.export import export_policy, load_policy
from cosim.gym.grid_env import GridEnv
from cosim.gym.parallel import ParallelGridEnv, parallel_env

__all__ = ["GridEnv", "ParallelGridEnv", "export_policy", "load_policy", "parallel_env"]

gymnasium.register("gridloop/Grid-v0", "cosim.gym:GridEnv")
