"""The recordings that a plant model learns from, in the network's units, and its errors on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.signal import lfilter
from torch import Tensor

from agents.grid.arrays import Bools, Floats, Ints
from agents.identification.derivatives import Drive, joined
from agents.learning.identification.torch_tlrn import TorchTlrn

LAG_STEPS = np.array([4.0, 15.0, 60.0, 250.0])
CEILINGS_PU = (0.15, 0.25)
"""Voltage errors near which an exciter reaches its ceiling. The memory also holds the excess over each."""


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
        kept = TorchTlrn(self.fixed | {"second": torch.zeros(0)}).remembered(self.after, self.u).numpy()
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

    def errors(self, network: TorchTlrn, starts: Ints, steps: int, free: bool) -> Tensor:
        """The prediction errors, as (steps, starts, columns). A `free` run is fed its own predictions."""
        rows, bias = torch.as_tensor(starts + np.arange(steps)[:, None]), network.bias(self.rest[starts])
        u, x = self.u[rows], self.x[rows]
        if not free:
            before = self.before[rows]
            errors = network.layers(before, self.memory[rows], u, x, bias).y - self.after[rows]
            return errors / self.fixed["change_unit"]
        y, memory, predicted = self.before[starts], self.memory[starts], []
        for step in range(steps):
            y, memory = network.step(y, memory, u[step], x[step], bias)
            predicted.append(y)
        return torch.stack(predicted) - self.after[rows]

    def state_before(self, rows: Ints) -> Floats:
        """Y and R before these steps, as measured."""
        return joined(self.before.numpy()[rows], self.memory.numpy()[rows])

    def drive(self, rows: Ints) -> Drive:
        return Drive(self.u.numpy()[rows], self.x.numpy()[rows], self.rest.numpy()[rows])


@dataclass(frozen=True)
class Split:
    """The rows to learn from, the starts of their windows, those near a recording's start, and the held-out starts."""

    learned: Ints
    starts: Ints
    early: Ints
    held_out: Ints

    def draw(self, count: int, rng: np.random.Generator) -> Ints:
        """The starts of some windows. A third are near a recording's start, where a probing episode has its fault."""
        return np.concatenate([rng.choice(self.starts, count - count // 3), rng.choice(self.early, count // 3)])


def split_rows(data: Data, horizon: int) -> Split:
    """Holds out every fifth recording if there are at least ten, and otherwise the last fifth of each."""
    parts: tuple[list[Ints], ...] = [], [], [], []
    for number, (first, length) in enumerate(zip(data.firsts, data.lengths, strict=True)):
        cut = first + (length * (number % 5 != 4) if len(data.firsts) >= 10 else int(0.8 * length))
        starts = np.arange(first, cut - horizon + 1)
        found = np.arange(first, cut), starts, starts[:8], np.arange(cut, first + length - horizon + 1)
        for part, rows in zip(parts, found, strict=True):
            part.append(rows)
    return Split(*(np.concatenate(part) for part in parts))


def _tensor(values: Any) -> Tensor:
    return torch.tensor(np.asarray(values), dtype=torch.float32)
