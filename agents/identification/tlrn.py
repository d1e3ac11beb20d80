"""A time-lagged recurrent network as a plant model, Y(t), R(t) = N(Y(t−1), u(t), X(t), R(t−1)).

Y is what is measured, u the control and X the exogenous inputs. The memory R is Y and u through a bank of
first-order lags. N is linear plus two tanh layers, and gives exactly zero deviation for zero inputs.
"""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from agents.grid.arrays import Array

LEARNED = ("first", "context", "first_bias", "second", "second_bias", "last")
"""The weights that training changes. The others are units and constants."""
LARGEST_Y = 50
MAX_INPUTS = 512
"""The most inputs for the error critic and the Kalman filter, whose work grows with the square of their number."""
STILL = 1e-9
"""A column whose root mean square is below this is constant."""


class Layers(NamedTuple):
    """What one prediction computes, (..., columns) each. The hidden layers are given as their change from rest."""

    inputs: Array
    hidden: Array
    deeper: Array
    y: Array


class Tlrn:
    """The network's equations. Y and u are deviations from *rest*, the steady state, divided by their RMS value.

    R is (..., lags, columns). The same equations run on NumPy and, in a subclass, on torch.
    """

    xp: ClassVar[Any] = np

    def __init__(self, weights: Mapping[str, Array]) -> None:
        self.weights = weights
        self._states = self.xp.where(weights["integrated"] > 0)[0]
        self._hidden = len(weights["second"])

    def operating_point(self, rest: Array) -> Array:
        """The network's input for `rest`, which is Y in the steady state in its own units."""
        return (rest - self.weights["usual"]) / self.weights["y_unit"]

    def bias(self, rest: Array) -> tuple[Array, Array]:
        """What an operating point adds to the first layer, and what that layer gives at rest."""
        bias = self.operating_point(rest) @ self.weights["context"] + self.weights["first_bias"]
        return bias, self.xp.tanh(bias)

    def inputs(self, y: Array, memory: Array, u: Array, x: Array) -> Array:
        return self.xp.concatenate([y[..., self._states], memory.reshape(*y.shape[:-1], -1), u, x], -1)

    def layers(self, y: Array, memory: Array, u: Array, x: Array, bias: tuple[Array, Array]) -> Layers:
        w, tanh = self.weights, self.xp.tanh
        inputs = self.inputs(y, memory, u, x)
        first = inputs @ w["first"]
        hidden = tanh(first[..., : self._hidden] + bias[0]) - bias[1]
        deeper = tanh(hidden @ w["second"] + w["second_bias"]) - tanh(w["second_bias"])
        y = y * w["integrated"] + (first[..., self._hidden :] + (hidden + deeper) @ w["last"]) * w["change_unit"]
        return Layers(inputs, hidden, deeper, y)

    def remembered(self, y: Array, u: Array) -> Array:
        """What enters the memory: Y, u, and the excess of each exciter's voltage error over each ceiling."""
        both = self.xp.concatenate([y, u], -1)
        return self.xp.concatenate([both, (both @ self.weights["errors"] - self.weights["ceilings"]).clip(0)], -1)

    def lagged(self, memory: Array, y: Array, u: Array) -> Array:
        """The memory after a step with this outcome and control."""
        return memory + self.weights["shares"] * (self.remembered(y, u)[..., None, :] - memory)

    def step(self, y: Array, memory: Array, u: Array, x: Array, bias: tuple[Array, Array]) -> tuple[Array, Array]:
        y = self.layers(y, memory, u, x, bias).y.clip(-LARGEST_Y, LARGEST_Y)
        return y, self.lagged(memory, y, u)
