"""The PettingZoo environment, in which each area has a learner of its own."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils import seeding
from numpy.typing import ArrayLike
from pettingzoo import ParallelEnv

from agents.policy.observations import Vector
from cosim.gym.dates import OPTIONS, RandomStart
from cosim.gym.episode import LearnerEpisode
from cosim.gym.task import LearningTask, agent_name, draw_seed, observation_box, running, unknown_options
from cosim.scenario.loading import Source

Infos = dict[str, dict[str, Any]]


class ParallelGridEnv(ParallelEnv):
    """A scenario as a PettingZoo parallel environment, with an agent `area_N` for each area that has something to set.

    An agent observes and controls its own area, over the scenario's simulated network. All get the same reward: minus
    the whole grid's cost in EUR. `observation_slices`, `action_slices` and `action_index` are as in `GridEnv`, by
    agent, and so are the arguments. With a `message_size`, each action ends with that many numbers, which the
    neighbouring areas observe in the next control period.
    """

    metadata = {"name": "gridloop_v0", "render_modes": []}  # noqa: RUF012
    render_mode = None

    def __init__(
        self,
        scenario: Source,
        *,
        random_start: RandomStart = False,
        safety: bool = False,
        observations: Sequence[str] | None = None,
        actions: Sequence[str] | None = None,
        message_size: int = 0,
    ) -> None:
        self.task = LearningTask(
            scenario,
            distributed=True,
            network=True,
            random_start=random_start,
            safety=safety,
            observations=observations,
            actions=actions,
            message_size=message_size,
        )
        agents = {agent_name(each.area.number): each for each in self.task.agents if each.actions.size}
        self.possible_agents, self.agents = list(agents), list[str]()
        self.areas = {name: agent.area for name, agent in agents.items()}
        self.observation_slices = {name: agent.observations.slices for name, agent in agents.items()}
        self.action_slices = {name: agent.actions.slices for name, agent in agents.items()}
        self.action_index = {name: agent.actions.index for name, agent in agents.items()}
        self.observation_spaces = {name: observation_box(agent.observations.size) for name, agent in agents.items()}
        self.action_spaces = {name: gymnasium.spaces.Box(-1, 1, (x.actions.size,)) for name, x in agents.items()}
        self.state_space = observation_box(sum(agent.observations.size for agent in self.task.agents))
        self._numbers = {name: agent.area.number for name, agent in agents.items()}
        self._random = seeding.np_random()[0]
        self._episode: LearnerEpisode | None = None

    def observation_space(self, agent: str) -> gymnasium.spaces.Box:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> gymnasium.spaces.Box:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[dict[str, Vector], Infos]:
        """Start an episode, as `GridEnv.reset` does."""
        # PettingZoo requires an environment to accept options that it does not know.
        for problem in unknown_options(options):
            warnings.warn(problem, stacklevel=2)
        if seed is not None:
            self._random = seeding.np_random(seed)[0]
        known = {key: value for key, value in (options or {}).items() if key in OPTIONS}
        self._episode, info = self.task.episode(draw_seed(self._random) if seed is None else seed, known)
        self.agents = list(self.possible_agents)
        return self._observations(self._episode), {name: info | self._status(name) for name in self.agents}

    def step(
        self, actions: Mapping[str, ArrayLike]
    ) -> tuple[dict[str, Vector], dict[str, float], dict[str, bool], dict[str, bool], Infos]:
        """Run one control period. The action of an agent that has crashed has no effect, and may be left out."""
        episode, names = running(self._episode), self.possible_agents
        if unknown := [name for name in actions if name not in names]:
            raise ValueError(f"there is no agent {unknown[0]!r:.60}; there are {', '.join(names)}")
        checked = {}
        for name, number in self._numbers.items():
            if number not in episode.running:
                continue
            if name not in actions:
                raise ValueError(f"{name} has no action; give one for each agent")
            try:
                checked[number] = self.task.agents[number].actions.checked(actions[name])
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None
        cost = episode.advance(checked)
        self.agents = [] if episode.over else self.agents
        rewards, terminated, truncated = (dict.fromkeys(names, each) for each in (cost.reward, False, episode.over))
        infos = {name: cost.info() | self._status(name) for name in names}
        return self._observations(episode), rewards, terminated, truncated, infos  # type: ignore[return-value]

    def state(self) -> Vector:
        """The observations of all areas in their order, for a central critic."""
        if self._episode is None:
            raise gymnasium.error.ResetNeeded("no episode is running; call reset()")
        return np.concatenate(self._episode.observations)

    def _observations(self, episode: LearnerEpisode) -> dict[str, Vector]:
        return {name: episode.observations[number].copy() for name, number in self._numbers.items()}

    def _status(self, name: str) -> dict[str, bool]:
        return {"crashed": self._episode is not None and self._numbers[name] not in self._episode.running}


def parallel_env(scenario: Source, **options: Any) -> ParallelGridEnv:
    """The scenario as a PettingZoo parallel environment. The `options` are the arguments of `ParallelGridEnv`."""
    return ParallelGridEnv(scenario, **options)
