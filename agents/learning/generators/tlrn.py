"""Neuro-identification: a time-lagged recurrent network, Y(t), R(t) = N(Y(t−1), u(t), X(t), R(t−1)).

Y is what is measured, u the control and X the exogenous inputs. The memory R is Y and u through a bank of
first-order lags. N is linear plus two tanh layers, and gives exactly zero deviation for zero inputs.

*Pure robust* training feeds the network its own predictions, and descends the error of the whole trajectory.
*One-step* training feeds it the measurements.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.signal import lfilter
from torch import Tensor

from agents.grid.arrays import Bools, Floats, Ints

LAG_STEPS = np.array([4.0, 15.0, 60.0, 250.0])
CEILINGS_PU = (0.15, 0.25)
"""Voltage errors near which an exciter reaches its ceiling. The memory also holds the excess over each."""
HIDDEN, RATE, WHITENING_FLOOR = 96, 2e-3, 3e-3
HORIZONS_AN_UPDATE = 32
"""Every update of either training sees this much data, so the shorter its windows are, the more it has."""
ONE_STEP_FIRST = 0.15
"""The share of the updates, at the start, that use one-step training."""
STILL = 1e-9
"""A column whose root mean square is below this is constant."""
Weights = Mapping[str, Tensor]


class ProbingRecord(NamedTuple):
    """A plant's outputs Y, controls u and exogenous inputs X, (steps, columns) each, in their own units.

    `rest` is Y in the steady state.
    """

    y: Floats
    u: Floats
    x: Floats
    rest: Floats


@dataclass(frozen=True)
class Layout:
    """What the columns of a learned plant's Y and u are."""

    integrated: Bools
    """The columns of Y that are states, whose change is predicted."""
    errors: Floats
    """(columns of Y and u, exciters): the linear map from Y and u to each exciter's voltage error."""


class Tlrn:
    """A time-lagged recurrent network as a plant model. Y and u are deviations from rest, scaled by their spread."""

    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self._states = weights["integrated"].nonzero()[:, 0]
        self._hidden = len(weights["second"])

    def bias(self, rest: Tensor) -> tuple[Tensor, Tensor]:
        """What an operating point adds to the first layer, and what that layer gives at rest."""
        w = self.weights
        bias = ((rest - w["usual"]) / w["y_unit"]) @ w["context"] + w["first_bias"]
        return bias, bias.tanh()

    def predict(self, y: Tensor, memory: Tensor, u: Tensor, x: Tensor, bias: tuple[Tensor, Tensor]) -> Tensor:
        w = self.weights
        first = torch.cat([y[..., self._states], memory.flatten(-2), u, x], -1) @ w["first"]
        hidden = (first[..., : self._hidden] + bias[0]).tanh() - bias[1]
        deeper = (hidden @ w["second"] + w["second_bias"]).tanh() - w["second_bias"].tanh()
        return y * w["integrated"] + (first[..., self._hidden :] + (hidden + deeper) @ w["last"]) * w["change_unit"]

    def remembered(self, y: Tensor, u: Tensor) -> Tensor:
        both = torch.cat([y, u], -1)
        return torch.cat([both, (both @ self.weights["errors"] - self.weights["ceilings"]).relu()], -1)

    def step(
        self, y: Tensor, memory: Tensor, u: Tensor, x: Tensor, bias: tuple[Tensor, Tensor]
    ) -> tuple[Tensor, Tensor]:
        y = self.predict(y, memory, u, x, bias).clamp(-50, 50)
        return y, torch.lerp(memory, self.remembered(y, u)[..., None, :], self.weights["shares"])


class Data:
    """The recordings end to end. Row t has Y and R before step t, and that step's inputs and outcome."""

    def __init__(self, recordings: Sequence[ProbingRecord], layout: Layout) -> None:
        y, u = np.vstack([each.y - each.rest for each in recordings]), np.vstack([each.u for each in recordings])
        units = [np.sqrt((values**2).mean(axis=0)) + 1e-12 for values in (y, u)]
        ceiling = np.repeat(CEILINGS_PU, layout.errors.shape[1])
        self.fixed = {
            "y_unit": _tensor(units[0]),
            "u_unit": _tensor(units[1]),
            "x_unit": _tensor(np.abs(np.vstack([each.x for each in recordings])).max(axis=0) + 1e-12),
            "usual": _tensor(np.mean([each.rest for each in recordings], axis=0)),
            "integrated": _tensor(layout.integrated),
            "errors": _tensor(np.tile(layout.errors * np.concatenate(units)[:, None], len(CEILINGS_PU)) / 0.05),
            "ceilings": _tensor(ceiling / 0.05),
            "shares": _tensor(-np.expm1(-1 / LAG_STEPS[:, None])),
        }
        self.lengths = np.array([len(each.y) for each in recordings])
        self.firsts = np.cumsum(self.lengths) - self.lengths
        self.after, self.u = _tensor(y / units[0]), _tensor(u / units[1])
        self.x = _tensor(np.vstack([each.x for each in recordings])) / self.fixed["x_unit"]
        self.rest = _tensor(np.repeat([each.rest for each in recordings], self.lengths, axis=0))
        self.before = self.after.roll(1, 0)
        self.before[self.firsts] = 0.0
        kept = Tlrn(self.fixed | {"second": torch.zeros(0)}).remembered(self.after, self.u).numpy()
        self.memory = torch.zeros(len(y), len(LAG_STEPS), kept.shape[1])
        for first, length in zip(self.firsts, self.lengths, strict=True):
            for number, share in enumerate(self.fixed["shares"][:, 0].tolist()):
                lagged = lfilter([0, share], [1, share - 1], kept[first : first + length], axis=0)
                self.memory[first : first + length, number] = _tensor(lagged)
        change = self.after - self.before * self.fixed["integrated"]
        self.fixed["change_unit"] = change.square().mean(0).sqrt() + 1e-12
        self.target = change / self.fixed["change_unit"]

    def inputs(self, rows: Ints) -> Tensor:
        states = self.before[rows][:, self.fixed["integrated"] > 0]
        return torch.cat([states, self.memory[rows].flatten(1), self.u[rows], self.x[rows]], -1)

    def errors(self, network: Tlrn, starts: Ints, steps: int, free: bool) -> Tensor:
        """(steps, starts, columns). These are the prediction errors. A `free` run is fed its own predictions."""
        rows, bias = torch.as_tensor(starts + np.arange(steps)[:, None]), network.bias(self.rest[starts])
        u, x = self.u[rows], self.x[rows]
        if not free:
            before = self.before[rows]
            errors = network.predict(before, self.memory[rows], u, x, bias) - self.after[rows]
            return errors / self.fixed["change_unit"]
        y, memory, predicted = self.before[starts], self.memory[starts], []
        for step in range(steps):
            y, memory = network.step(y, memory, u[step], x[step], bias)
            predicted.append(y)
        return torch.stack(predicted) - self.after[rows]


@contextmanager
def without_subnormals() -> Iterator[None]:
    """Flushes subnormal floats to zero, as they are slow. It holds for the whole thread, until the context ends."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


@without_subnormals()
def identify(
    recordings: Sequence[ProbingRecord],
    layout: Layout,
    horizon: int,
    updates: int,
    seed: int,
    one_step: bool = False,
    watch: Callable[[float, str], None] = lambda progress, words: None,
) -> tuple[dict[str, Floats], dict[str, Any]]:
    """Returns the weights, and the error `horizon` steps ahead on a fifth of the data that it did not learn from."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    rng, data = np.random.default_rng(seed), Data(recordings, layout)
    learned, starts, early, held_out = _split(data, horizon)
    held_out = rng.permutation(held_out)[:400]
    whitening, parameters = _first_guess(data, rng.permutation(learned)[:40_000])

    def network() -> Tlrn:
        return Tlrn(data.fixed | parameters | {"first": whitening @ parameters["first"]})

    @torch.no_grad()
    def ahead() -> Tensor:
        return data.errors(network(), held_out, horizon, free=True)

    optimiser = torch.optim.Adam(parameters.values(), RATE, betas=(0.9, 0.99), fused=True)
    for update in range(updates):
        progress = update / updates
        optimiser.param_groups[0]["lr"] = RATE * min(update / 50, 0.5 + 0.5 * math.cos(math.pi * progress))
        free = not one_step and progress >= ONE_STEP_FIRST
        # The free runs grow longer as the network becomes more accurate.
        steps = max(round(horizon * min(0.05 + 1.2 * progress**2, 1.0)), 1) if free else max(horizon // 2, 1)
        count = HORIZONS_AN_UPDATE * horizon // steps
        batch = np.concatenate([rng.choice(starts, count - count // 3), rng.choice(early, count // 3)])
        errors = data.errors(network(), batch, steps, free)
        optimiser.zero_grad()
        (errors.square().mean((0, 2)) + 1e-5).sqrt().mean().backward()
        if torch.nn.utils.clip_grad_norm_(parameters.values(), 1.0, foreach=True).isfinite():
            optimiser.step()
        if not (update + 1) % max(updates // 10, 1):
            watch((update + 1) / updates, f"error {float(ahead()[-1].square().mean().sqrt()):.3f}")
    errors, still = ahead(), data.before[held_out] - data.after[held_out + horizon - 1]
    found = {"error_ahead": errors[-1], "error_on_the_way": errors, "error_of_no_change": still}
    weights = {name: values.detach().numpy() for name, values in network().weights.items()}
    return weights, {"steps_ahead": horizon} | {k: round(float(e.square().mean().sqrt()), 4) for k, e in found.items()}


def _split(data: Data, horizon: int) -> tuple[Ints, Ints, Ints, Ints]:
    """The rows to learn from, the starts of their windows, those near a recording's start, and the held-out starts.

    Of many recordings, every fifth is held out. Of a few, the last fifth of each.
    """
    parts: tuple[list[Ints], ...] = [], [], [], []
    for number, (first, length) in enumerate(zip(data.firsts, data.lengths, strict=True)):
        cut = first + (length * (number % 5 != 4) if len(data.firsts) >= 10 else int(0.8 * length))
        starts = np.arange(first, cut - horizon + 1)
        found = np.arange(first, cut), starts, starts[:8], np.arange(cut, first + length - horizon + 1)
        for part, rows in zip(parts, found, strict=True):
            part.append(rows)
    return tuple(np.concatenate(part) for part in parts)  # type: ignore[return-value]


def _first_guess(data: Data, rows: Ints) -> tuple[Tensor, dict[str, Tensor]]:
    """The lags are correlated, so weights are learned on whitened inputs. The linear part starts as least squares."""
    inputs, outputs = data.inputs(rows).double(), data.after.shape[1]
    sizes, directions = torch.linalg.eigh(inputs.T @ inputs / len(inputs))
    whitening = directions / (sizes.clamp(min=0) + WHITENING_FLOOR).sqrt()
    linear = (inputs @ whitening).T @ data.target[rows].double() / len(inputs)
    parameters = {
        "first": torch.cat([0.5 * torch.randn(len(linear), HIDDEN) / len(linear) ** 0.5, linear.float()], 1),
        "context": 0.1 * torch.randn(outputs, HIDDEN),
        "first_bias": 0.5 * torch.randn(HIDDEN),
        "second": torch.randn(HIDDEN, HIDDEN) / HIDDEN**0.5,
        "second_bias": 0.3 * torch.randn(HIDDEN),
        "last": torch.zeros(HIDDEN, outputs),
    }
    return whitening.float(), {name: values.requires_grad_() for name, values in parameters.items()}


def _tensor(values: Any) -> Tensor:
    return torch.tensor(np.asarray(values), dtype=torch.float32)
