"""The ways to change the network's weights: Adam, RPROP, the decoupled extended Kalman filter and the error critic."""

import math
from collections.abc import Callable, Mapping
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from agents.grid.arrays import Floats, Ints
from agents.identification.derivatives import DifferentiableTlrn, gradients, joined
from agents.identification.error_critic import SMALL_ERROR_SQUARED, ErrorCritic
from agents.learning.identification.data import Data
from agents.learning.identification.dekf import DecoupledKalmanFilter
from agents.learning.identification.problem import Problem, Stage


class Optimiser(Protocol):
    def update(self, stage: Stage) -> None: ...

    def weights(self) -> dict[str, Tensor]:
        """The network's present weights, as a model file has them."""


class Adam:
    """Adam on the gradient from backpropagation through time."""

    RATE = 2e-3

    def __init__(self, problem: Problem) -> None:
        self._problem, self.weights = problem, problem.weights
        self._adam = torch.optim.Adam(problem.parameters.values(), self.RATE, betas=(0.9, 0.99), fused=True)

    def update(self, stage: Stage) -> None:
        self._adam.param_groups[0]["lr"] = self.RATE * min(stage.update / 50, stage.annealing)
        if self._problem.backpropagate(self._problem.windows(stage), stage):
            self._adam.step()


class Rprop:
    """RPROP on the same gradient: each weight's step grows while its gradient keeps its sign, and shrinks otherwise.

    The method is made for the gradient of all data. That of a batch changes its sign by chance, so a step shrinks
    by less than the usual half, and its bounds fall during the training.
    """

    FIRST_STEP, FACTORS, BOUNDS = 5e-4, (0.9, 1.2), (5e-4, 1e-2)

    def __init__(self, problem: Problem) -> None:
        self._problem, self.weights = problem, problem.weights
        self._rprop = torch.optim.Rprop(problem.parameters.values(), self.FIRST_STEP, self.FACTORS, foreach=True)

    def update(self, stage: Stage) -> None:
        self._rprop.param_groups[0]["step_sizes"] = tuple(bound * stage.annealing for bound in self.BOUNDS)
        if self._problem.backpropagate(self._problem.windows(stage), stage):
            self._rprop.step()


class _OnNumpy:
    """An optimiser that needs more than the mean gradient, and so uses the network's own derivatives."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._network = DifferentiableTlrn({name: each.detach().numpy() for name, each in problem.weights().items()})

    def weights(self) -> dict[str, Tensor]:
        return {name: torch.from_numpy(values) for name, values in self._network.plain_weights().items()}


class Dekf(_OnNumpy):
    """The multi-stream decoupled extended Kalman filter.

    The windows of an update form `STREAMS` groups. Each is one measurement: its root-mean-square error, which should
    be zero. So one pass backwards gives all derivatives, where a measurement for each output would need one for each.
    """

    STREAMS, VARIANCE, NOISE, DRIFT = 16, 1e-3, 1e-3, 1e-6
    """`NOISE` is relative to the mean squared error, and it rises as `DRIFT` falls."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._filter = DecoupledKalmanFilter(by_neuron(self._network.learned), self.VARIANCE)

    def update(self, stage: Stage) -> None:
        starts = self._problem.rng.permutation(self._problem.windows(stage))
        starts = starts[len(starts) % self.STREAMS :]
        sizes, gradient = window_errors(self._network, self._problem.data, starts, stage, self.STREAMS)
        derivatives = [layer.transpose(0, 1).contiguous() for layer in by_neuron(gradient)]
        noise, drift = self.NOISE * float(np.mean(sizes**2)) / stage.annealing, self.DRIFT * stage.annealing
        changes = self._filter.update(derivatives, torch.from_numpy(-sizes), noise, drift)
        for name, change in by_name(*(layer.numpy() for layer in changes)).items():
            self._network.learned[name] += change


def window_errors(
    network: DifferentiableTlrn, data: Data, starts: Ints, stage: Stage, groups: int
) -> tuple[Floats, dict[str, Floats]]:
    """The mean over each group of windows of their root-mean-square error, and its derivative by each weight."""
    rows = starts[:, None] + np.arange(stage.steps)
    # Steps that are fed the measurements do not depend on each other, so they are made at once.
    times, unit = (rows.T, 1.0) if stage.free else (rows.reshape(1, -1), network.weights["change_unit"])
    state, steps = data.state_before(times[0]), []
    for now in times:
        steps.append(network.forward(state, data.drive(now)))
        state = steps[-1].state
    errors = (np.array([step.state[:, : network.outputs] for step in steps]) - data.after.numpy()[times]) / unit
    errors = errors.reshape(len(times), len(starts), -1)
    sizes = np.sqrt(np.mean(errors**2, axis=(0, 2)) + SMALL_ERROR_SQUARED)
    errors *= groups / errors.size / sizes[:, None]
    costate, deltas = np.zeros_like(state), []
    for step, error in zip(steps[::-1], errors[::-1], strict=True):
        costate[:, : network.outputs] += error.reshape(len(state), -1) / unit
        costate, delta = network.backward(step, costate)
        deltas.append(delta)
    return sizes.reshape(groups, -1).mean(axis=1), gradients(steps[::-1], deltas, groups)


def by_neuron(weights: Mapping[str, Floats]) -> list[Tensor]:
    """The two hidden layers and the outputs, each as (..., neurons, all weights that lead to a neuron)."""
    hidden = weights["second"].shape[-1]
    layers = (
        (weights["first"][..., :hidden], weights["context"], weights["first_bias"][..., None, :]),
        (weights["second"], weights["second_bias"][..., None, :]),
        (weights["first"][..., hidden:], weights["last"]),
    )
    return [torch.from_numpy(np.concatenate(parts, -2)).mT for parts in layers]


def by_name(first: Floats, second: Floats, outputs: Floats) -> dict[str, Floats]:
    """The inverse of `by_neuron`."""
    inputs = outputs.shape[1] - len(second)
    return {
        "first": np.concatenate([first[:, :inputs], outputs[:, :inputs]]).T,
        "context": first[:, inputs:-1].T,
        "first_bias": first[:, -1],
        "second": second[:, :-1].T,
        "second_bias": second[:, -1],
        "last": outputs[:, inputs:].T,
    }


class ByErrorCritic(_OnNumpy):
    """The error critic on `STREAMS` windows at once. The weights change in every step, and no window is stored."""

    STREAMS, RATE, HORIZONS_AN_UPDATE = 128, 1e-3, 20
    """With `HORIZONS_AN_UPDATE` horizons of data, an update takes about as long as one of Adam."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._rows = problem.split.draw(self.STREAMS, problem.rng)
        self._steps_left = problem.rng.integers(1, problem.horizon + 1, self.STREAMS)
        self._critic = ErrorCritic(self._network, problem.data.state_before(self._rows))

    def update(self, stage: Stage) -> None:
        problem, data, network = self._problem, self._problem.data, self._network
        share, unit = (1 / stage.steps, 1.0) if stage.free else (1.0, network.weights["change_unit"])
        rate = self.RATE * min(stage.update / 5, stage.annealing)
        for _ in range(math.ceil(self.HORIZONS_AN_UPDATE * problem.horizon / self.STREAMS)):
            drive, y = data.drive(self._rows), data.after.numpy()[self._rows]
            measured = joined(y, network.lagged(data.memory.numpy()[self._rows], y, drive.u))
            self._critic.step(drive, measured, share, rate, unit)
            self._rows, self._steps_left = self._rows + 1, self._steps_left - 1
            if len(ended := np.flatnonzero(self._steps_left == 0)):
                self._rows[ended] = problem.rng.choice(problem.split.draw(self.STREAMS, problem.rng), len(ended))
                self._steps_left[ended] = problem.horizon
                self._critic.restart(ended, data.state_before(self._rows[ended]))


OPTIMISERS: dict[str, Callable[[Problem], Optimiser]] = {
    "adam": Adam,
    "rprop": Rprop,
    "dekf": Dekf,
    "error-critic": ByErrorCritic,
}
