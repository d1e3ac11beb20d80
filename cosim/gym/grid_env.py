"""The Gymnasium environment, in which one learner controls the whole grid."""

import warnings
from collections.abc import Sequence
from typing import Any

import gymnasium
from numpy.typing import ArrayLike

from agents.policy.observations import Vector
from cosim.gym.dates import RandomStart
from cosim.gym.episode import LearnerEpisode
from cosim.gym.task import LearningTask, draw_seed, observation_box, running
from cosim.scenario.loading import Source


class GridEnv(gymnasium.Env[Vector, Vector]):
    """A scenario as a Gymnasium environment.

    A step is a control period, and its reward is minus its cost in EUR. The learner replaces the controller.

    `observation_slices` and `action_slices` name the parts of the two vectors, and `action_index` has the
    pandapower index of each element that is acted on. Raises InputError if the scenario does not fit.

    Args:
        scenario: A file, an example's name, a dict, or what `cosim.load_scenario` returns.
        random_start: True to start each episode on a random day, or the first and the last day to draw from.
        safety: Whether the safety step corrects each action.
        network: Whether measurements and set-points pass the scenario's simulated network. By default they do not.
        observations: The keys of the observation, in place of the default ones.
        actions: The set-points that the learner gives, in place of the default ones.
    """

    def __init__(
        self,
        scenario: Source,
        *,
        random_start: RandomStart = False,
        safety: bool = False,
        network: bool | None = None,
        observations: Sequence[str] | None = None,
        actions: Sequence[str] | None = None,
    ) -> None:
        self.task = LearningTask(
            scenario,
            distributed=False,
            network=False if network is None else network,
            random_start=random_start,
            safety=safety,
            observations=observations,
            actions=actions,
        )
        if network is None and self.task.omits_network:
            message = "the scenario's losses, delays and crashes are left out, so a run will cost differently; "
            warnings.warn(message + "pass network=True to simulate them, or network=False", stacklevel=2)
        (agent,) = self.task.agents
        self.action_index, self.action_slices = agent.actions.index, agent.actions.slices
        self.action_space = gymnasium.spaces.Box(-1, 1, (agent.actions.size,))
        self.observation_slices = agent.observations.slices
        self.observation_space = observation_box(agent.observations.size)  # type: ignore[assignment]
        self._episode: LearnerEpisode | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Vector, dict[str, Any]]:
        """Start an episode with `seed` as the scenario's seed. Without one, it is drawn and given in `info["seed"]`.

        `options` may have the `start` and the `duration` of this episode, written as in a scenario.
        """
        super().reset(seed=seed)
        self._episode, info = self.task.episode(draw_seed(self.np_random) if seed is None else seed, options)
        return self._episode.observations[0].copy(), info

    def step(self, action: ArrayLike) -> tuple[Vector, float, bool, bool, dict[str, Any]]:
        """Run one control period. `action` has a value from -1 to 1 for each set-point; see `action_slices`."""
        episode = running(self._episode)
        cost = episode.advance({0: self.task.agents[0].actions.checked(action)})
        return episode.observations[0].copy(), cost.reward, False, episode.over, cost.info()
