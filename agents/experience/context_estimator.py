"""The context-discerning network, and least squares beside it. One cycle takes one reading of each of many elements.

An element has coordinates c, and a model that predicts its reading from them. With the mismatch r and the
model's slope J = ∂(prediction)/∂c, both in units of the reading's noise, the correction is

    P ← P + diag(q²)        Δc = P·J·r / (Jᵀ·P·J + R)        P ← P − P·J·Jᵀ·P / (Jᵀ·P·J + R)

So it is zero when the mismatch is. The network gives q, how far each coordinate may have jumped, and R, how far
this reading is to be doubted. Least squares has a rule for them. `xp` is NumPy in a run and torch in training.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.resources import files
from types import ModuleType
from typing import Self, TypeAlias

import numpy as np

from agents.grid.arrays import Array, Floats
from agents.interface.model_file import ModelError, open_weights

KIND = "discerner"
METHODS = ("network", "least_squares")
LAYERS = 3
FIRST_DOUBT, LEAST_DOUBT, MOST_DOUBT = 0.02, 1e-4, 1.5
"""Of a coordinate: at the start, and the range of q."""
MOST_CORRECTION, FURTHEST = 1.5, 5.0
_TINY = 1e-12


@dataclass(frozen=True)
class ContextEstimate:
    """Of a batch of elements with n coordinates each."""

    c: Array
    covariance: Array
    """P, (batch, n, n)."""
    drift: Array
    """The way in which the last mismatches pointed."""
    unrest: Array
    """(batch, 1): how large the mismatches have been for some time, from 0 to 1."""

    @classmethod
    def at(cls, c: Floats) -> Self:
        count, n = c.shape
        return cls(c, np.tile(FIRST_DOUBT**2 * np.eye(n), (count, 1, 1)), 0 * c, np.full((count, 1), 0.1))

    @classmethod
    def unpacked(cls, xp: ModuleType, x: Array, n: int) -> Self:
        spread, eye = x[:, n : n + n * n].reshape(-1, n, n), xp.eye(n, dtype=x.dtype)
        root = (xp.tril(spread, -1) + eye) * xp.exp((spread * eye).sum(-1))[:, None, :]
        return cls(x[:, :n], root @ root.swapaxes(1, 2), x[:, -n - 1 : -1], x[:, -1:])

    def packed(self, xp: ModuleType) -> Array:
        """A row an element, with P as the logarithms and ratios of its Cholesky factor, which a critic can learn on."""
        root, eye = xp.linalg.cholesky(self.covariance), xp.eye(self.c.shape[1], dtype=self.c.dtype)
        sizes = (root * eye).sum(-1)[:, None, :]
        spread = xp.tril(root / sizes, -1) + eye * xp.log(sizes)
        return xp.concatenate([self.c, spread.reshape(len(root), len(eye) ** 2), self.drift, self.unrest], -1)


Judge: TypeAlias = Callable[[ModuleType, ContextEstimate, Array, Array], tuple[Array, Array]]
"""From the belief, r (batch, 1) and J (batch, n) to q (batch, n) and R (batch, 1)."""


def surprise(xp: ModuleType, belief: ContextEstimate, r: Array, slope: Array) -> tuple[Array, Array, Array]:
    """The mismatch in standard deviations of what was expected, and the slope's direction and size."""
    expected = (slope[:, None, :] @ belief.covariance @ slope[:, :, None])[:, 0] + 1
    size = xp.sqrt((slope**2).sum(-1)[:, None] + _TINY)
    return r / xp.sqrt(expected), slope / size, size


def cycle(xp: ModuleType, judge: Judge, belief: ContextEstimate, r: Array, slope: Array) -> ContextEstimate:
    """`r` is (batch, 1). An element without a reading has a slope of zero, and stays as it is."""
    z, way, size = surprise(xp, belief, r, slope)
    q, doubt = judge(xp, belief, r, slope)
    heard = size**2 / (size**2 + 1)
    eye = xp.eye(q.shape[1], dtype=q.dtype)
    covariance = belief.covariance + eye * (heard * q**2 + _TINY)[:, None, :]
    pull = (covariance @ slope[:, :, None])[:, :, 0]
    gain = pull / ((pull * slope).sum(-1)[:, None] + doubt)
    # Joseph's form, in which rounding cannot make P negative.
    left = eye - gain[:, :, None] * slope[:, None, :]
    return ContextEstimate(
        c=(belief.c + (gain * r).clip(-MOST_CORRECTION, MOST_CORRECTION)).clip(-FURTHEST, FURTHEST),
        covariance=left @ covariance @ left.swapaxes(1, 2) + gain[:, :, None] * (gain * doubt)[:, None, :],
        drift=belief.drift + 0.4 * heard * (way * xp.tanh(z / 3) - belief.drift),
        unrest=belief.unrest + 0.1 * heard * (xp.tanh(xp.sqrt(z**2 + _TINY) / 4) - belief.unrest),
    )


def features(xp: ModuleType, belief: ContextEstimate, r: Array, slope: Array) -> Array:
    """(batch, 7 + 5 n). All are ratios, so one network serves elements of any size."""
    z, way, size = surprise(xp, belief, r, slope)
    variance, sure = (belief.covariance * xp.eye(way.shape[1], dtype=way.dtype)).sum(-1), xp.tanh(z / 3)
    columns = [
        xp.log1p(z**2) / 3,
        sure**2,
        xp.log((r / size) ** 2 + 1e-4).clip(max=2) / 4,
        xp.log1p(size) / 2,
        xp.log1p(r**2) / 3,
        3 * sure * (belief.drift * way).sum(-1)[:, None],
        xp.log(belief.unrest + 0.01) + 2,
        way,
        way * sure,
        xp.log(variance) / 4 + 2,
        2 * belief.c,
        3 * belief.drift,
    ]
    return xp.concatenate(columns, -1)


def network(layers: list[tuple[Array, Array]]) -> Judge:
    def judge(xp: ModuleType, belief: ContextEstimate, r: Array, slope: Array) -> tuple[Array, Array]:
        x = features(xp, belief, r, slope)
        for weight, bias in layers[:-1]:
            x = xp.tanh(x @ weight.T + bias)
        x = xp.tanh(x @ layers[-1][0].T + layers[-1][1])
        return LEAST_DOUBT * (MOST_DOUBT / LEAST_DOUBT) ** (0.5 + x[:, :-1] / 2), xp.exp(4 + 8 * x[:, -1:])

    return judge


def least_squares(memory: float, threshold: float, reset: float) -> Judge:
    """Recursive, over about `memory` readings. A mismatch of over `threshold` deviations resets the doubt."""

    def judge(xp: ModuleType, belief: ContextEstimate, r: Array, slope: Array) -> tuple[Array, Array]:
        variance = np.einsum("bii->bi", belief.covariance).clip(max=reset**2)
        jumped = np.abs(surprise(xp, belief, r, slope)[0]) > threshold
        return np.where(jumped, reset, np.sqrt(variance / memory)), np.ones_like(r)

    return judge


def shipped_discerner() -> bytes:
    return files("agents.experience").joinpath(f"{KIND}.json").read_bytes()


def judge_of(weights: Mapping[str, Floats], subject: str, method: str = METHODS[0]) -> Judge:
    if method == "least_squares":
        return least_squares(*weights[f"{subject}.least_squares"].tolist())
    return network([(weights[f"{subject}.{k}.weight"], weights[f"{subject}.{k}.bias"]) for k in range(LAYERS)])


def weights_of(content: bytes | None = None) -> Mapping[str, Floats]:
    """Of a file from `gridloop experience train`, or the shipped ones. Raises ModelError."""
    shapes = {name: values.shape for name, values in open_weights(shipped_discerner(), KIND).weights.items()}
    try:
        return open_weights(content or shipped_discerner(), KIND).shaped(shapes)
    except ModelError as error:
        raise ModelError(f"{str(error).partition(';')[0]}; make one with `gridloop experience train`") from error
