"""What the optimisers of a plant model share: the data, the initial weights, and the stage of the training."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from agents.grid.arrays import Ints
from agents.identification.error_critic import SMALL_ERROR_SQUARED
from agents.learning.identification.data import Data, Split
from agents.learning.identification.torch_tlrn import TorchTlrn

HORIZONS_AN_UPDATE = 32
"""The data of one update, in horizons. With shorter windows, an update has more of them."""


class Stage(NamedTuple):
    """A training's stage. Its windows have `steps` steps, and if `free`, the network is fed its own predictions."""

    update: int
    progress: float
    free: bool
    steps: int

    @property
    def annealing(self) -> float:
        """Falls from 1 at the start to 0 at the end."""
        return 0.5 + 0.5 * math.cos(math.pi * self.progress)


@dataclass(frozen=True)
class Problem:
    """What every optimiser is given. `parameters` are the initial weights, for whitened inputs."""

    data: Data
    split: Split
    horizon: int
    rng: np.random.Generator
    whitening: Tensor
    parameters: dict[str, Tensor]

    def weights(self) -> dict[str, Tensor]:
        first = self.whitening @ self.parameters["first"]
        return self.data.fixed | self.parameters | {"first": first, "whitening": self.whitening}

    def windows(self, stage: Stage) -> Ints:
        """The starts of one update's windows."""
        return self.split.draw(HORIZONS_AN_UPDATE * self.horizon // stage.steps, self.rng)

    def backpropagate(self, starts: Ints, stage: Stage) -> bool:
        """Gives `parameters` the gradient of the windows' mean error. False if it is not finite."""
        errors = self.data.errors(TorchTlrn(self.weights()), starts, stage.steps, stage.free)
        for values in self.parameters.values():
            values.grad = None
        (errors.square().mean((0, 2)) + SMALL_ERROR_SQUARED).sqrt().mean().backward()
        return bool(torch.nn.utils.clip_grad_norm_(self.parameters.values(), 1.0, foreach=True).isfinite())
