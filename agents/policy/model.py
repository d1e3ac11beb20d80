"""A learner's exported network: an ONNX file, with a description of the environment that it was trained in."""

import json
from dataclasses import dataclass
from functools import lru_cache

import msgspec
import numpy as np

from agents.grid.areas import Area
from agents.grid.arrays import Floats
from agents.grid.tables import TABLES
from agents.interface.model_file import FORMAT, ModelError, checksum
from agents.interface.onnx_file import description, open_session
from agents.policy.encoding import Encoding
from agents.policy.learner import LearnerAgent
from agents.policy.observations import Vector

METADATA_KEY = "gridloop.policy"
AREA_INPUT = "area"
"""The second input of a file for several areas: the number of the area whose network is to be run."""
EXPORT_AGAIN = "export it with `cosim.gym.export_policy`"
_INPUT_TYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64}


@dataclass(frozen=True)
class Normalisation:
    """The network's input is (observation - mean) / deviation, within ±clip if that is given."""

    mean: list[float]
    deviation: list[float]
    clip: float | None = None


@dataclass(frozen=True)
class TrainedArea:
    """One area as the learner knew it."""

    elements: dict[str, tuple[int, str]]
    """For each table that has elements here, their number, and a checksum of their indices and buses."""
    acted_on: dict[str, list[int]]
    """For each set-point, the indices of the elements that obey it."""
    normalisation: Normalisation | None = None

    @classmethod
    def of(cls, agent: LearnerAgent, normalisation: Normalisation | None = None) -> "TrainedArea":
        """The description of an agent's area."""
        acted_on = {key: index.tolist() for key, index in agent.actions.index.items()}
        return cls(elements_of(agent.area), acted_on, normalisation)


@dataclass(frozen=True)
class PolicyDescription:
    """What `export_policy` stores beside the network."""

    grid: str
    """The name of the grid that it was trained on, for messages."""
    period_s: float
    encoding: Encoding
    areas: list[TrainedArea]
    format: int = FORMAT


def elements_of(area: Area) -> dict[str, tuple[int, str]]:
    """The area's `TrainedArea.elements`."""
    tables = {name: area.own[name] for name in (*TABLES, *area.grid.custom)}
    return {
        name: (len(table), checksum(json.dumps([table.index.tolist(), table.bus.tolist()]).encode())[:16])
        for name, table in tables.items()
        if len(table)
    }


class PolicyModel:
    """A learner's network, run by ONNX Runtime. Raises ModelError for content that is not one.

    `about` is None for a plain ONNX file, whose input is the observation and whose first output is the action.
    """

    def __init__(self, content: bytes) -> None:
        self._session = session = open_session(content, EXPORT_AGAIN)
        self.about: PolicyDescription | None = None
        try:
            if METADATA_KEY in session.get_modelmeta().custom_metadata_map:
                self.about = msgspec.convert(description(session, content, METADATA_KEY), PolicyDescription)
        except ModelError:
            raise
        except (KeyError, TypeError, ValueError, msgspec.ValidationError) as error:
            raise ModelError(f"its description is damaged; {EXPORT_AGAIN}") from error
        areas = self.about.areas if self.about else []
        self.areas, inputs = max(len(areas), 1), session.get_inputs()
        if len(inputs) != 1 + (self.areas > 1) or inputs[0].type not in _INPUT_TYPES:
            names = ", ".join(each.name for each in inputs) or "none"
            raise ModelError(
                f"a policy has one input, the observation as floating-point numbers, but this has {names:.100}; "
                f"{EXPORT_AGAIN}"
            )
        self._input, self._output = inputs[0], session.get_outputs()[0].name
        self._name, self._type = self._input.name, _INPUT_TYPES[self._input.type]
        self._shape = (-1,) if len(self._input.shape) == 1 else (1, -1)
        self._scaling = {
            number: (np.array(given.mean), np.array(given.deviation), given.clip or np.inf)
            for number, area in enumerate(areas)
            if (given := area.normalisation)
        }

    def action(self, observation: Vector, area: int = 0) -> Floats:
        """The network's action for an area's observation vector, which is normalised here. It is not yet clipped."""
        if area in self._scaling:
            mean, deviation, clip = self._scaling[area]
            observation = ((observation - mean) / deviation).clip(-clip, clip)
        inputs = {self._name: observation.astype(self._type).reshape(self._shape)}
        if self.areas > 1:
            inputs[AREA_INPUT] = np.array(area, np.int64)
        return np.asarray(self._session.run([self._output], inputs)[0], float).ravel()

    def check_vectors(self, agent: LearnerAgent) -> None:
        """Raises ModelError unless the network takes the agent's observations and gives its actions, repeatably."""
        takes, observations, actions = self._input.shape[-1:], agent.observations.size, agent.actions.size
        remedy = "train it on this scenario, and export it with `cosim.gym.export_policy`"
        if takes and isinstance(takes[0], int) and takes[0] != observations:
            raise ModelError(f"it takes {takes[0]} observations, but this scenario has {observations}; {remedy}")
        try:
            first, second = (self.action(np.ones(observations, np.float32), agent.area.number) for _ in range(2))
        except Exception as error:
            raise ModelError(f"it cannot be run on this scenario's {observations} observations; {remedy}") from error
        if len(first) != actions:
            raise ModelError(f"it gives {len(first)} actions, but this scenario has {actions}; {remedy}")
        if np.isnan(first).any():
            raise ModelError("its action is NaN, so its training has diverged; train it again")
        if not np.array_equal(first, second):
            raise ModelError("it draws its actions at random, so no run could be repeated; export the mean action")


@lru_cache(4)
def open_policy(content: bytes) -> PolicyModel:
    """The policy in a file's content. The agents of one process share it. Raises ModelError."""
    return PolicyModel(content)
