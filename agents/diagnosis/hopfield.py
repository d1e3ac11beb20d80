"""A Hopfield memory of switching states, stored by Hebb's rule."""

import numpy as np

from agents.grid.arrays import Bools, Floats

MAX_STATES = 32
MAX_SWEEPS = 20


class Hopfield:
    """An associative memory of (switches,) states. Only switches that differ among the stored states are neurons.

    Switching states share most of their positions, so Hebb's rule is applied to each state's departure from the mean.
    """

    def __init__(self, first: Floats) -> None:
        self.states: list[Bools] = []
        self.store(first)

    def store(self, closed: Floats) -> None:
        """Stores a state. When the memory is full, the oldest state other than the first is dropped."""
        if any(np.array_equal(closed > 0, state) for state in self.states):
            return
        self.states = [*self.states[:1], *self.states[1:][2 - MAX_STATES :], closed > 0]
        states = np.array(self.states)
        self._neurons = np.flatnonzero((states != states[0]).any(axis=0))
        patterns = states[:, self._neurons].astype(float)
        self._mean = patterns.mean(axis=0)
        self._weights = (patterns - self._mean).T @ (patterns - self._mean)
        np.fill_diagonal(self._weights, 0)
        # Each neuron's threshold lies midway between the fields that it has when closed and when open.
        fields = (patterns - self._mean) @ self._weights
        closed_at, open_at = np.where(patterns > 0, fields, np.inf), np.where(patterns > 0, -np.inf, fields)
        self._threshold = (closed_at.min(axis=0) + open_at.max(axis=0)) / 2

    def recall(self, cue: Floats, clamped: Bools) -> Floats:
        """The state that the network settles in.

        `cue` is 1 for closed, 0 for open and NaN for unknown. The `clamped` switches keep their position.
        """
        recalled = np.where(clamped, cue, self.states[0]).astype(float)
        missing = np.isnan(cue[self._neurons])
        y = np.where(missing, self._mean, cue[self._neurons])
        free = np.flatnonzero(~clamped[self._neurons])
        for _ in range(MAX_SWEEPS * len(free)):
            field = (self._weights @ (y - self._mean) - self._threshold)[free]
            # The neuron that disagrees most with its field flips first, which lowers the energy most.
            disagreement = np.where(field > 0, 1 - y[free], -y[free]) * field
            if disagreement.max() <= 1e-12:
                break
            y[free[disagreement.argmax()]] = field[disagreement.argmax()] > 0
        recalled[self._neurons] = y > 0.5
        return recalled
