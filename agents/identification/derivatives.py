"""The derivatives of one step of the time-lagged recurrent network, by backpropagation in NumPy."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from agents.grid.arrays import Floats
from agents.identification.tlrn import LARGEST_Y, LEARNED, Layers, Tlrn


class Drive(NamedTuple):
    """The inputs of one step, (streams, columns) each. A stream is one trajectory. `rest` is Y in the steady state."""

    u: Floats
    x: Floats
    rest: Floats


class Step(NamedTuple):
    """One step forwards. A `state` is Y and then R, as (streams, columns)."""

    state: Floats
    layers: Layers
    u: Floats
    point: Floats
    hidden_at_rest: Floats


class Deltas(NamedTuple):
    """The derivatives of a cost by each layer's summed inputs and by its bias, (streams, neurons) each.

    The two differ because a layer subtracts its output in the steady state.
    """

    first: Floats
    first_bias: Floats
    second: Floats
    second_bias: Floats
    last: Floats


class DifferentiableTlrn(Tlrn):
    """A network that learns. The lags are correlated, so its first layer's weights are those of whitened inputs."""

    def __init__(self, weights: Mapping[str, Floats]) -> None:
        """`weights` has `whitening`, and `first` for plain inputs, as a model file has. They are copied."""
        whitened = np.linalg.solve(np.asarray(weights["whitening"], float), weights["first"])
        super().__init__({k: np.array(v, weights["first"].dtype) for k, v in {**weights, "first": whitened}.items()})
        self.learned = {name: self.weights[name] for name in LEARNED}
        """The weights that training changes in place."""
        self.outputs = len(weights["y_unit"])

    def plain_weights(self, learned: Mapping[str, Floats] | None = None) -> dict[str, Floats]:
        """The weights as `Tlrn` and a model file have them, with `learned` in place of the network's own."""
        weights = {**self.weights, **(learned or {})}
        return weights | {"first": weights["whitening"] @ weights["first"]}

    def inputs(self, y: Floats, memory: Floats, u: Floats, x: Floats) -> Floats:
        return super().inputs(y, memory, u, x) @ self.weights["whitening"]

    def forward(self, state: Floats, drive: Drive) -> Step:
        (y, memory), bias = self.split(state), self.bias(drive.rest)
        layers = self.layers(y, memory, drive.u, drive.x, bias)
        y = layers.y.clip(-LARGEST_Y, LARGEST_Y)
        state = joined(y, self.lagged(memory, y, drive.u))
        return Step(state, layers, drive.u, self.operating_point(drive.rest), bias[1])

    def backward(self, step: Step, costate: Floats) -> tuple[Floats, Deltas]:
        """A cost's derivatives by the state before the step and by the layers. `costate` is that by the next state."""
        w, (by_y, by_memory), y = self.weights, self.split(costate), step.state[:, : self.outputs]
        by_kept, both = w["shares"][:, 0] @ by_memory, len(w["errors"])
        by_excess = by_kept[:, both:] * (self.remembered(y, step.u)[:, both:] > 0)
        by_y = (by_y + by_kept[:, : self.outputs] + by_excess @ w["errors"][: self.outputs].T) * (np.abs(y) < LARGEST_Y)
        last, deeper_at_rest = by_y * w["change_unit"], np.tanh(w["second_bias"])
        by_deeper = last @ w["last"].T
        second = by_deeper * (1 - (step.layers.deeper + deeper_at_rest) ** 2)
        by_hidden = by_deeper + second @ w["second"].T
        hidden = by_hidden * (1 - (step.layers.hidden + step.hidden_at_rest) ** 2)
        first, states = np.concatenate([hidden, last], 1), len(self._states)
        by_inputs = first @ w["first"].T @ w["whitening"][: states + by_memory[0].size].T
        before = joined(by_y * w["integrated"], by_memory * (1 - w["shares"]))
        before[:, self._states] += by_inputs[:, :states]
        before[:, self.outputs :] += by_inputs[:, states:]
        first_bias = hidden - by_hidden * (1 - step.hidden_at_rest**2)
        return before, Deltas(first, first_bias, second, second - by_deeper * (1 - deeper_at_rest**2), last)

    def split(self, state: Floats) -> tuple[Floats, Floats]:
        """Y and R of a state."""
        return state[:, : self.outputs], state[:, self.outputs :].reshape(len(state), len(self.weights["shares"]), -1)


def joined(y: Floats, memory: Floats) -> Floats:
    """Y and R joined into one state vector."""
    return np.concatenate([y, memory.reshape(len(y), -1)], 1)


def gradients(steps: Sequence[Step], deltas: Sequence[Deltas], groups: int = 1) -> dict[str, Floats]:
    """The derivative by each learned weight, (groups, ...), summed over the steps and over each group of streams."""

    def rows(each_step: Sequence[Floats]) -> Floats:
        return np.concatenate([each.reshape(groups, -1, each.shape[1]) for each in each_step], 1)

    inputs, hidden, deeper = (rows(part).mT for part in zip(*(step.layers[:3] for step in steps), strict=True))
    delta = Deltas(*(rows(part) for part in zip(*deltas, strict=True)))
    return {
        "first": inputs @ delta.first,
        "context": rows([step.point for step in steps]).mT @ delta.first_bias,
        "first_bias": delta.first_bias.sum(1),
        "second": hidden @ delta.second,
        "second_bias": delta.second_bias.sum(1),
        "last": (hidden + deeper) @ delta.last,
    }
