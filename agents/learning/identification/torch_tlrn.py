"""The time-lagged recurrent network on torch, for training it and for training through it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import torch
from torch import Tensor

from agents.identification.tlrn import Tlrn


class TorchTlrn(Tlrn):
    """`Tlrn` with tensors for its weights and its inputs."""

    xp: ClassVar[Any] = torch

    def lagged(self, memory: Tensor, y: Tensor, u: Tensor) -> Tensor:
        return torch.lerp(memory, self.remembered(y, u)[..., None, :], self.weights["shares"])


@contextmanager
def without_subnormals() -> Iterator[None]:
    """Flushes subnormal floats to zero, as they are slow. It holds for the whole thread, until the context ends."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
