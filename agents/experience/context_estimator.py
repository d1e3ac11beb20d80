"""The context estimator: a Kalman filter with learned noise terms. A cycle takes one reading of each element.

An element has coordinates c, and a model that predicts its reading from them. With the mismatch r and the
model's slope J = ∂(prediction)/∂c, both in units of the reading's noise, the correction is

    P ← P + diag(q²)        Δc = P·J·r / (Jᵀ·P·J + R)        P ← P − P·J·Jᵀ·P / (Jᵀ·P·J + R)

So it is zero when the mismatch is. A network gives the process noise q of each coordinate and the variance R of this
reading; recursive least squares has a fixed rule for them. `xp` is NumPy in a run and torch in training.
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
INITIAL_STD, MIN_PROCESS_STD, MAX_PROCESS_STD = 0.02, 1e-4, 1.5
"""The standard deviation of a coordinate at the start, and the range of q."""
MAX_CORRECTION, MAX_COORDINATE = 1.5, 5.0
_TINY = 1e-12


@dataclass(frozen=True)
class ContextEstimate:
    """The estimated (batch, n) coordinates `c` of a batch of elements, with their uncertainty."""

    c: Array
    covariance: Array
    """P, (batch, n, n)."""
    drift: Array
    """(batch, n): the mean direction of the recent mismatches."""
    mismatch_level: Array
    """(batch, 1): how large the mismatches have been for some time, from 0 to 1."""

    @classmethod
    def at(cls, c: Floats) -> Self:
        count, n = c.shape
        return cls(c, np.tile(INITIAL_STD**2 * np.eye(n), (count, 1, 1)), 0 * c, np.full((count, 1), 0.1))

    @classmethod
    def unpacked(cls, xp: ModuleType, x: Array, n: int) -> Self:
        factor, eye = x[:, n : n + n * n].reshape(-1, n, n), xp.eye(n, dtype=x.dtype)
        root = (xp.tril(factor, -1) + eye) * xp.exp((factor * eye).sum(-1))[:, None, :]
        return cls(x[:, :n], root @ root.swapaxes(1, 2), x[:, -n - 1 : -1], x[:, -1:])

    def packed(self, xp: ModuleType) -> Array:
        """One row per element, with P as the logarithms and ratios of its Cholesky factor, as a critic's input."""
        root, eye = xp.linalg.cholesky(self.covariance), xp.eye(self.c.shape[1], dtype=self.c.dtype)
        sizes = (root * eye).sum(-1)[:, None, :]
        factor = xp.tril(root / sizes, -1) + eye * xp.log(sizes)
        return xp.concatenate([self.c, factor.reshape(len(root), len(eye) ** 2), self.drift, self.mismatch_level], -1)


NoiseModel: TypeAlias = Callable[[ModuleType, ContextEstimate, Array, Array], tuple[Array, Array]]
"""A function from the estimate, r (batch, 1) and J (batch, n) to q (batch, n) and R (batch, 1)."""


def normalised_innovation(
    xp: ModuleType, estimate: ContextEstimate, r: Array, slope: Array
) -> tuple[Array, Array, Array]:
    """The mismatch in its expected standard deviations, and the slope's direction and magnitude."""
    expected = (slope[:, None, :] @ estimate.covariance @ slope[:, :, None])[:, 0] + 1
    size = xp.sqrt((slope**2).sum(-1)[:, None] + _TINY)
    return r / xp.sqrt(expected), slope / size, size


def cycle(
    xp: ModuleType, noise_model: NoiseModel, estimate: ContextEstimate, r: Array, slope: Array
) -> ContextEstimate:
    """The estimate after one reading with the (batch, 1) mismatch `r`.

    An element with a slope of zero stays as it is.
    """
    z, direction, size = normalised_innovation(xp, estimate, r, slope)
    q, reading_variance = noise_model(xp, estimate, r, slope)
    information = size**2 / (size**2 + 1)
    eye = xp.eye(q.shape[1], dtype=q.dtype)
    covariance = estimate.covariance + eye * (information * q**2 + _TINY)[:, None, :]
    cross_covariance = (covariance @ slope[:, :, None])[:, :, 0]
    gain = cross_covariance / ((cross_covariance * slope).sum(-1)[:, None] + reading_variance)
    # Joseph's form, in which rounding cannot make P negative.
    left = eye - gain[:, :, None] * slope[:, None, :]
    return ContextEstimate(
        c=(estimate.c + (gain * r).clip(-MAX_CORRECTION, MAX_CORRECTION)).clip(-MAX_COORDINATE, MAX_COORDINATE),
        covariance=left @ covariance @ left.swapaxes(1, 2) + gain[:, :, None] * (gain * reading_variance)[:, None, :],
        drift=estimate.drift + 0.4 * information * (direction * xp.tanh(z / 3) - estimate.drift),
        mismatch_level=estimate.mismatch_level
        + 0.1 * information * (xp.tanh(xp.sqrt(z**2 + _TINY) / 4) - estimate.mismatch_level),
    )


def features(xp: ModuleType, estimate: ContextEstimate, r: Array, slope: Array) -> Array:
    """The network's (batch, 7 + 5 n) inputs. All are ratios, so one network serves elements of any size."""
    z, direction, size = normalised_innovation(xp, estimate, r, slope)
    variance = (estimate.covariance * xp.eye(direction.shape[1], dtype=direction.dtype)).sum(-1)
    bounded_z = xp.tanh(z / 3)
    columns = [
        xp.log1p(z**2) / 3,
        bounded_z**2,
        xp.log((r / size) ** 2 + 1e-4).clip(max=2) / 4,
        xp.log1p(size) / 2,
        xp.log1p(r**2) / 3,
        3 * bounded_z * (estimate.drift * direction).sum(-1)[:, None],
        xp.log(estimate.mismatch_level + 0.01) + 2,
        direction,
        direction * bounded_z,
        xp.log(variance) / 4 + 2,
        2 * estimate.c,
        3 * estimate.drift,
    ]
    return xp.concatenate(columns, -1)


def network(layers: list[tuple[Array, Array]]) -> NoiseModel:
    """The noise model of a network with these weights and biases."""

    def noise_model(xp: ModuleType, estimate: ContextEstimate, r: Array, slope: Array) -> tuple[Array, Array]:
        x = features(xp, estimate, r, slope)
        for weight, bias in layers[:-1]:
            x = xp.tanh(x @ weight.T + bias)
        x = xp.tanh(x @ layers[-1][0].T + layers[-1][1])
        return MIN_PROCESS_STD * (MAX_PROCESS_STD / MIN_PROCESS_STD) ** (0.5 + x[:, :-1] / 2), xp.exp(4 + 8 * x[:, -1:])

    return noise_model


def least_squares(memory: float, threshold: float, reset: float) -> NoiseModel:
    """Recursive least squares over about `memory` readings. A mismatch above `threshold` sigmas sets q to `reset`."""

    def noise_model(xp: ModuleType, estimate: ContextEstimate, r: Array, slope: Array) -> tuple[Array, Array]:
        variance = np.einsum("bii->bi", estimate.covariance).clip(max=reset**2)
        jumped = np.abs(normalised_innovation(xp, estimate, r, slope)[0]) > threshold
        return np.where(jumped, reset, np.sqrt(variance / memory)), np.ones_like(r)

    return noise_model


def shipped_discerner() -> bytes:
    """The content of the shipped model file."""
    return files("agents.experience").joinpath(f"{KIND}.json").read_bytes()


def noise_model_of(weights: Mapping[str, Floats], subject: str, method: str = METHODS[0]) -> NoiseModel:
    """The noise model of one subject ("battery", "line" or "switch"), by one of METHODS."""
    if method == "least_squares":
        return least_squares(*weights[f"{subject}.least_squares"].tolist())
    return network([(weights[f"{subject}.{k}.weight"], weights[f"{subject}.{k}.bias"]) for k in range(LAYERS)])


def weights_of(content: bytes | None = None) -> Mapping[str, Floats]:
    """The weights in a file from `gridloop experience train`, or the shipped ones. Raises ModelError."""
    shapes = {name: values.shape for name, values in open_weights(shipped_discerner(), KIND).weights.items()}
    try:
        return open_weights(content or shipped_discerner(), KIND).shaped(shapes)
    except ModelError as error:
        raise ModelError(f"{str(error).partition(';')[0]}; make one with `gridloop experience train`") from error
