"""What the Gymnasium and the PettingZoo environment share: a scenario, its learners' agents, and its episodes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium
import numpy as np

from agents.config.suggestions import suggest
from agents.grid.signals import PRICES
from agents.policy.learner import LearnerAgent
from agents.policy.observations import OBSERVATION_BOUND
from agents.policy.safety import NEEDS_ONE_AREA
from cosim.communication.settings import NetworkSettings
from cosim.core.clock import to_datetime
from cosim.core.errors import InputError
from cosim.gym.dates import OPTIONS, EpisodeDates, RandomStart
from cosim.gym.episode import LearnerEpisode
from cosim.scenario.controller import AreaSettings, ControllerSettings
from cosim.scenario.loading import Source
from cosim.scenario.model import Scenario
from cosim.simulation.learner_encoding import encoding_for
from cosim.simulation.loading import load_resolved

MAX_MESSAGE_SIZE = 1024


class LearningTask:
    """The part of an environment that no step changes. The arguments are those of the environments."""

    def __init__(
        self,
        scenario: Source,
        *,
        distributed: bool,
        network: bool,
        random_start: RandomStart,
        safety: bool,
        observations: Sequence[str] | None,
        actions: Sequence[str] | None,
        message_size: int = 0,
    ) -> None:
        for name, value in {"safety": safety, "network": network}.items():
            if not isinstance(value, bool | np.bool_):
                raise InputError(f"{name}: must be True or False, not {value!r:.60}")
        if not isinstance(message_size, int) or not 0 <= message_size <= MAX_MESSAGE_SIZE:
            raise InputError(f"message_size: must be a whole number from 0 to {MAX_MESSAGE_SIZE}")
        self._uses_network, self.omits_network = network, False
        """`omits_network` says whether the scenario has losses, delays or crashes that the episodes leave out."""
        adapt = partial(self._for_learner, distributed)
        self.resolved = resolved = load_resolved(scenario, adapt=adapt)
        grid, ports = resolved.scenario.grid, resolved.model.ports
        # The reward is a cost in EUR, so the grid model must be one whose controllers see the prices.
        if not set(PRICES) <= set(ports.present):
            raise InputError(
                f"{grid} is {resolved.model.title}, for which there is no environment; use a steady-state one"
            )
        areas = resolved.areas()
        if safety and len(areas) > 1 and resolved.metering.partial:
            raise InputError(f"safety: {NEEDS_ONE_AREA}")
        encoding = encoding_for(
            areas[0], ports, resolved.forecast_intervals, observations=observations, actions=actions, delayed=network
        )
        self.encoding = replace(encoding, safety=bool(safety), message_size=message_size)
        self.agents = [LearnerAgent(area, self.encoding) for area in areas]
        acted_on = {key for agent in self.agents for key in agent.actions.index}
        if lacking := [key for key in encoding.actions if key not in acted_on and (actions or not acted_on)]:
            raise InputError(
                f"{grid} has nothing to control{f' by {lacking[0]}' if actions else ''}; add PV or a battery under "
                "`add`, or make a tap changer or a charger controllable under `devices`"
            )
        observed = {key for agent in self.agents for key in agent.observations.slices}
        if observations and (lacking := [key for key in encoding.observations if key not in observed]):
            raise InputError(f"observations: {grid} has no element with {lacking[0]}; leave it out")
        self._dates = EpisodeDates(resolved, random_start)

    def __deepcopy__(self, memo: dict[int, Any]) -> "LearningTask":
        return self

    def episode(self, seed: int, options: Mapping[str, Any] | None) -> tuple[LearnerEpisode, dict[str, Any]]:
        """A new episode, and the `info` of its start. Raises InputError for wrong `options`."""
        for problem in unknown_options(options):
            raise InputError(problem)
        resolved = self._dates.episode(seed, options or {})
        # What the agents know of the grid and of the prices can depend on the seed and on the date.
        agents = [LearnerAgent(area, self.encoding) for area in resolved.areas()]
        start = to_datetime(resolved.clock.start_ms, resolved.clock.zone).isoformat(" ")
        return LearnerEpisode(resolved, agents, self._uses_network), {"seed": seed, "start": start}

    def _for_learner(self, distributed: bool, scenario: Scenario) -> Scenario:
        """The scenario with a stand-in for its controller, which keeps the control period and the areas."""
        if scenario.simulators:
            raise InputError("an environment cannot step the scenario's `simulators`; use `profiles` in their place")
        given, kept = scenario.controller, dict[str, Any](period=scenario.controller.period)
        if distributed:
            areas = given.areas and [AreaSettings(buses=area.buses) for area in given.areas]
            kept |= {"kind": "consensus", "agents": given.agents, "areas": areas}
        changed: dict[str, Any] = {"controller": ControllerSettings().model_copy(update=kept)}
        if scenario.diagnosis and not scenario.diagnosis.replace:  # It would not change the readings.
            changed["diagnosis"] = None
        if not self._uses_network:
            changed["network"] = NetworkSettings()
            self.omits_network = not scenario.network.perfect or any(x.target == "agent" for x in scenario.disturbances)
        return scenario.model_copy(update=changed)


def unknown_options(options: Mapping[str, Any] | None) -> list[str]:
    """A message for each key of `reset`'s options that has no meaning."""
    return [f"options: there is no {k!r:.60}; {suggest(str(k), OPTIONS)}" for k in options or () if k not in OPTIONS]


def agent_name(area: int) -> str:
    """The name of an area's agent in the environment."""
    return f"area_{area}"


def draw_seed(random: np.random.Generator) -> int:
    """The seed of an episode for which none is given."""
    return int(random.integers(2**63))


def observation_box(size: int) -> gymnasium.spaces.Box:
    """The space of observation vectors of this length."""
    return gymnasium.spaces.Box(-OBSERVATION_BOUND, OBSERVATION_BOUND, (size,))


def running(episode: LearnerEpisode | None) -> LearnerEpisode:
    """The episode, if another step can be made in it. Raises ResetNeeded."""
    if episode is None or episode.over:
        raise gymnasium.error.ResetNeeded("no episode is running; call reset()")
    return episode
