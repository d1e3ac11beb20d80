"""The arithmetic that both of the kernel's power flows share."""

from typing import Any

import numpy as np

from agents.grid.arrays import Complexes


def substitute(forward: Any, inverse: np.ndarray, backward: Any, x: np.ndarray) -> None:
    """x ← (L·D·U)⁻¹·x. `forward` and `backward` list the entries of L and of U in the order of their use."""
    for k in range(len(forward)):
        x[forward[k].to] -= forward[k].weight * x[forward[k].of]
    for k in range(len(x)):
        x[k] *= inverse[k]
    for k in range(len(backward)):
        x[backward[k].to] -= backward[k].weight * x[backward[k].of]


def squared(x: complex) -> float:
    """|x|², without the slow and here needless guard of `abs` against overflow."""
    return x.real * x.real + x.imag * x.imag


def multiply_by_z(arrays: Any, x: Complexes) -> None:
    """x ← Z·x. It takes currents by their rows of the factors, and gives voltages by their nodes."""
    substitute(arrays["zbus.forward"], arrays["zbus.inverse"], arrays["zbus.backward"], x)
