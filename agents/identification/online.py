"""A learned plant that goes on learning from one run, step by step, by the error critic."""

from collections.abc import Mapping

import numpy as np

from agents.grid.arrays import Floats
from agents.identification.derivatives import DifferentiableTlrn, Drive, joined
from agents.identification.error_critic import ErrorCritic
from agents.identification.tlrn import STILL

RATE, SMALL_GRADIENT = 3e-5, 1e-3
"""Near the steady state the gradient is below `SMALL_GRADIENT`, so noise does not make the weights drift."""
AVERAGED_HORIZONS = 5


class OnlineLearner:
    """Follows a plant that starts in the steady state `rest`, which is Y in its own units.

    The model runs freely, and is drawn to the measurements with a time constant of `horizon` steps. `rate` is a factor
    on the usual learning rate. With 0 the model only predicts.
    """

    def __init__(self, weights: Mapping[str, Floats], rest: Floats, horizon: int, rate: float = 1.0) -> None:
        self._network = network = DifferentiableTlrn(weights)
        self._share, self._rate, self._rest, w = 1 / horizon, RATE * rate, rest, network.weights
        # A column that never moved in training has no unit, and stays at zero.
        self._per_y, self._per_u = ((w[unit] >= STILL) / w[unit] for unit in ("y_unit", "u_unit"))
        self._point = np.where(self._per_y > 0, rest, w["usual"])[None]
        self._memory = np.zeros((1, len(w["shares"]), sum(w["errors"].shape)))
        # With one stream, the delay that momentum adds makes the weights oscillate.
        self._critic = ErrorCritic(network, joined(0 * self._point, self._memory), 0.0, SMALL_GRADIENT)
        self._critic.linearise(self._point, self._share)
        self._mean = {name: values.copy() for name, values in network.learned.items()}
        self._interrupted, self._squares = False, 0.0
        self.steps = 0
        """How many steps it has predicted."""

    @property
    def error(self) -> float | None:
        """The root-mean-square error of all predictions so far, relative to the RMS of the training data."""
        return float(np.sqrt(self._squares / self.steps)) if self.steps else None

    def weights(self) -> dict[str, Floats]:
        """The weights for a model file: a moving average, as the present ones fit the last moments too closely."""
        return self._network.plain_weights(self._mean)

    def step(self, y: Floats, u: Floats, x: Floats) -> None:
        """Predicts a step's outcome `y` from its `u` and `x`, in their own units, and then learns from it.

        A step with NaN is left out. After it, the model starts again from the measurements.
        """
        w = self._network.weights
        y, u, x = (y - self._rest)[None] * self._per_y, u[None] * self._per_u, x[None, w["varies"] > 0] / w["x_unit"]
        if not np.isfinite(np.hstack([y, u, x])).all():
            self._interrupted = True
            return
        self._memory = self._network.lagged(self._memory, y, u)
        if self._interrupted:
            self._critic.restart(slice(None), joined(y, self._memory))
            self._interrupted = False
            return
        errors = self._critic.step(Drive(u, x, self._point), joined(y, self._memory), self._share, self._rate)
        self.steps, self._squares = self.steps + 1, self._squares + float(np.mean(errors**2))
        for name, mean in self._mean.items() if self._rate else ():
            mean += max(self._share / AVERAGED_HORIZONS, 1 / self.steps) * (self._network.learned[name] - mean)
