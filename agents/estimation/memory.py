"""All that the estimator remembers, and its form as arrays by name in a controller's state."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from agents.estimation.history import History
from agents.estimation.kalman import Belief
from agents.estimation.persistence import Persistence
from agents.grid.arrays import Floats
from agents.interface.controller import State

PREFIX = "estimator."


@dataclass(frozen=True)
class Memory:
    """The estimator's state between two periods."""

    belief: Belief
    filtered_s: Floats
    """The time of the readings that `belief` is for; -inf before the first."""
    log_impedance: Floats
    """For each zone of lines, the correction that the grid model has."""
    history: History
    trends: dict[str, Persistence]
    """For each forecast, how the measurements deviate from it."""
    known: dict[str, Floats]
    """The last state estimate."""
    read: dict[str, Floats]
    """The last readings of loads and of available power, and their `time_s`."""
    source_vm_variance: Floats
    """The variance of the change of the external grids' voltage from one period to the next, in pu²."""

    def arrays(self) -> dict[str, Floats]:
        """The memory as named arrays, for a controller's state."""
        return _flattened(PREFIX, self)

    @classmethod
    def of(cls, state: State) -> Self:
        """The memory from a controller's state, which contains the result of `arrays`."""
        tree: dict[str, Any] = {}
        for key, values in state.items():
            if key.startswith(PREFIX):
                *path, name = key.removeprefix(PREFIX).split("/")
                branch = tree
                for part in path:
                    branch = branch.setdefault(part, {})
                branch[name] = values
        tree["trends"] = {key: Persistence(**arrays) for key, arrays in tree["trends"].items()}
        tree["belief"], tree["history"] = Belief(**tree["belief"]), History(**tree["history"])
        return cls(**tree)


def _flattened(prefix: str, parts: Any) -> dict[str, Floats]:
    arrays: dict[str, Floats] = {}
    for name, part in (parts if isinstance(parts, dict) else vars(parts)).items():
        arrays |= {prefix + name: part} if isinstance(part, np.ndarray) else _flattened(f"{prefix}{name}/", part)
    return arrays
