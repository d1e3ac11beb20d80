"""Each sensor's noise and offset, learned from healthy readings."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import nnls

from agents.diagnosis.channels import CHARGE, JUDGED, Channels
from agents.grid.arrays import Bools, Floats

MIN_STEPS = 48
OUTLIER_SIGMAS = 5.0
"""Larger residuals are left out, so that a fault of a few hours does not spoil the calibration."""
MAX_RELATIVE_STD, MAX_VM_STD_PU = 0.3, 0.015
"""Larger noise indicates a fault, or a wrong grid model."""
MAX_OFFSET_PU, MAX_OFFSET_SHARE = 0.008, 0.01
TYPICAL_RELATIVE_STD = 0.03
_REFERENCE_KEYS = ("line.loading_percent", "ext_grid.p_mw", "sgen.p_mw", "storage.p_mw")
"""The noise of a quantity that stayed at zero is unknown. It gets the largest relative noise of these."""


class CalibrationSample(NamedTuple):
    """One healthy step. Each array is (channels,), and `residual` is NaN where there is none.

    `size` and `known` are the variance terms of `ExpectedReadings`.
    """

    residual: Floats
    size: Floats
    known: Floats


class Unhealthy(Exception):
    """The readings cannot be those of a healthy grid. The message says why."""


@dataclass(frozen=True)
class Calibration:
    """The noise model and the offset of each sensor. Arrays are (channels,), in each sensor's own unit.

    The variance is `scale`² · (`absolute` + `relative` · size + known). Above `max_size`, the largest size in the
    calibration data, it also grows by `beyond`, because a day with little generation shows little of the noise at high
    generation.
    """

    absolute: Floats
    relative: Floats
    max_size: Floats
    beyond: Floats
    scale: Floats
    offset: Floats
    correlation: Floats
    """The autocorrelation of a residual at a lag of one step, from 0 to 1."""
    noisy: Bools

    @classmethod
    def exact(cls, channels: Channels) -> Self:
        """The calibration of sensors without noise or offset."""
        zeros = np.zeros(channels.size)
        return cls(channels.floor**2, zeros + 1e-5, zeros + 0, zeros + 0, zeros + 1, zeros, zeros, zeros > 0)

    def std(self, size: Floats, known: Floats) -> Floats:
        """The standard deviation of each channel's residual."""
        extrapolated = self.beyond * np.maximum(size - self.max_size, 0)
        return self.scale * np.sqrt(self.absolute + self.relative * size + extrapolated + known)


def calibrate(channels: Channels, samples: Sequence[CalibrationSample], offset: Floats | None = None) -> Calibration:
    """Estimates noise and offsets from healthy steps, or raises Unhealthy.

    If `offset` is given it is kept, so that a drifting sensor is never learned as healthy.
    """
    residual, size, known = (np.array(part) for part in zip(*samples, strict=True))
    fit = Calibration.exact(channels)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Of sensors that never gave a reading.
        offset = _offsets(channels, residual) if offset is None else offset
        residual = residual - offset
        kinds = {key: at for key in JUDGED if np.isfinite(residual[:, (at := channels.at[key])]).any()}
        noise = {key: _noise(residual[:, at], size[:, at], known[:, at], fit.absolute[at]) for key, at in kinds.items()}
        usual = max((noise[key][1] for key in _REFERENCE_KEYS if key in noise), default=0.0)
        if usual > MAX_RELATIVE_STD**2:
            raise Unhealthy(f"the powers disagree with each other by {100 * usual**0.5:.0f} %")
        if (vm_pu := noise.get("bus.vm_pu", (0.0, 0.0))[0] ** 0.5) > MAX_VM_STD_PU:
            raise Unhealthy(f"the voltages disagree with the powers by {vm_pu:.3f} pu")
        for key, at in kinds.items():
            absolute, relative = noise[key]
            # A source's voltage reading is filtered, but has its full noise just after a step change.
            absolute = max(absolute, vm_pu**2 * (key == "ext_grid.vm_pu"))
            fit.noisy[at] = absolute + relative * np.nanmean(size[:, at], 0) > fit.absolute[at]
            fit.absolute[at] += absolute
            fit.relative[at] += relative
            fit.max_size[at] = max_size = np.quantile(size[:, at], 0.9)
            if not key.endswith("vm_pu"):
                fit.beyond[at] = max(
                    usual * (key != CHARGE) - relative, min(absolute / max(max_size, 1e-30), TYPICAL_RELATIVE_STD**2)
                )
        z = residual / fit.std(size, known)
        # Differences from step to step show a sensor's own noise, whatever bias it had for a while.
        own = np.nan_to_num(_quantile(np.abs(np.diff(z, axis=0)), 0.9)) / 1.645 / np.sqrt(2)
        fit.scale[own > 1.4] = 1.15 * own[own > 1.4]
        fit.noisy[own > 1.4] = True
        z /= fit.scale
        z[np.abs(z) > OUTLIER_SIGMAS] = np.nan
        for at in kinds.values():
            fit.scale[at] *= np.fmax(1, np.nanquantile(np.abs(z[:, at]), 0.99) / 2.58)
            fit.correlation[at] = np.nanmean(z[1:, at] * z[:-1, at]) / np.fmax(np.nanmean(z[:, at] ** 2), 1)
    return replace(fit, offset=offset, correlation=np.nan_to_num(fit.correlation).clip(0, 1))


def _quantile(values: Floats, share: float) -> Floats:
    """The quantile of each column, ignoring NaN. `np.nanquantile` would loop over the columns in Python."""
    place = ((np.isfinite(values).sum(axis=0) - 1).clip(min=0) * share).round().astype(int)
    return np.take_along_axis(np.sort(values, axis=0), place[None], axis=0)[0]


def _offsets(channels: Channels, residual: Floats) -> Floats:
    """Each sensor's offset. A small one is within its accuracy class; a large one is a fault, and is not removed."""
    median = np.nan_to_num(_quantile(residual, 0.5))
    error = 1.86 * _quantile(np.abs(residual - median), 0.5) / np.sqrt(np.isfinite(residual).sum(0))
    most = np.where(channels.among(["bus.vm_pu", "ext_grid.vm_pu"]), MAX_OFFSET_PU, MAX_OFFSET_SHARE * channels.rating)
    return np.where((np.abs(median) > 4 * error) & (np.abs(median) < most), median, 0.0)


def _noise(residual: Floats, size: Floats, known: Floats, floor: Floats) -> tuple[float, float]:
    """The absolute and relative variances a and r of the noise model a + r · size, by reweighted least squares.

    `known` and `floor` are upper bounds, so they only set the weights. Subtracting them would hide real noise.
    """
    valid = np.isfinite(residual)
    square, size, known = residual[valid] ** 2, size[valid], (known + floor)[valid]
    large = size >= np.median(size)
    absolute = float(np.median(square[size <= np.median(size)])) / 0.455
    relative = float(np.median(square[large] / np.maximum(size[large], 1e-30))) / 0.455 if size.any() else 0.0
    for _ in range(6):
        variance = absolute + relative * size + known
        weight = (square < OUTLIER_SIGMAS**2 * variance) / variance
        columns = np.column_stack([weight, weight * size])
        norms = np.linalg.norm(columns, axis=0).clip(min=1e-300)
        absolute, relative = nnls(columns / norms, weight * square)[0] / norms
    return absolute, relative
