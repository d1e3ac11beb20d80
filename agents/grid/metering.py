"""What the controllers are told about their measurements: which there are, and how late they arrive."""

from dataclasses import dataclass, field

import numpy as np

from agents.grid.arrays import Bools, Ints


@dataclass(frozen=True)
class Metering:
    """The scenario's `metering`, without the size of the model's error. The default is complete and timely."""

    unmeasured: dict[str, Ints] = field(default_factory=dict)
    """By `table.column`, the indices of the elements that have no meter for it. Their value is always NaN."""
    delay_s: float = 0.0
    """No measurement is younger than this."""
    exact_model: bool = True
    """False if the impedances in the controllers' grid are known to be inexact."""

    @property
    def partial(self) -> bool:
        """Whether controllers know less than the present state of the whole grid, and so must estimate it."""
        return bool(self.unmeasured or self.delay_s or not self.exact_model)

    def measures(self, key: str, index: Ints) -> Bools:
        """For each of the elements with these indices, whether it has a meter for `key`."""
        return ~np.isin(index, self.unmeasured.get(key, ()))
