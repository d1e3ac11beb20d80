"""Array operations for code that runs both with NumPy and in the compiled kernel, which has a loop for each of them.

The kernel applies a device's rule to one element at a time, and cannot allocate an array.
"""

import numpy as np

from agents.grid.arrays import Array, Complexes, Floats


def where(condition: Array, if_true: Array, if_false: Array) -> Array:
    """`np.where`. In the kernel it gives a number for numbers."""
    return np.where(condition, if_true, if_false)


def inner(x: Complexes, y: Complexes) -> float:
    """The inner product of two complex vectors, as real vectors of twice the length."""
    return np.vdot(x, y).real


def assign(out: Complexes, x: Complexes) -> None:
    """out ← x."""
    out[:] = x


def add_scaled(out: Complexes, x: Complexes, factor: float, y: Complexes) -> None:
    """out ← x + factor · y."""
    np.add(x, factor * y, out=out)


def multiply(out: Complexes, x: Complexes, weights: Floats) -> None:
    """out ← x · weights, element by element."""
    np.multiply(x, weights, out=out)


def fill(out: Array, value: float) -> None:
    """out ← value."""
    out[:] = value
