"""Each sensor's noise and offset, learned from healthy readings."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import nnls

from agents.diagnosis.channels import CHARGE, JUDGED, Channels
from agents.grid.arrays import Bools, Floats

LEAST_STEPS = 48
OUTLIER = 5.0
"""In standard deviations. A fault that lasts a few hours does not spoil the day."""
MOST_RELATIVE, MOST_VM_PU = 0.3, 0.015
"""Noise beyond this is taken for a fault, or for the wrong grid."""
MOST_OFFSET_PU, MOST_OFFSET_SHARE = 0.008, 0.01
LIKELY_RELATIVE = 0.03
_TELLING = ("line.loading_percent", "ext_grid.p_mw", "sgen.p_mw", "storage.p_mw")
"""A quantity that was idle has shown nothing of its noise, and gets the most that these have shown."""


class CalibrationSample(NamedTuple):
    """One step, of all channels. A residual is NaN where there is none."""

    residual: Floats
    size: Floats
    known: Floats


class Unhealthy(Exception):
    """The readings cannot be those of a healthy grid. The message says why."""


@dataclass(frozen=True)
class Calibration:
    """A channel's variance is `scale`² · (`absolute` + `relative` · size + known).

    Past the sizes that were `seen`, it also grows by `beyond`: a dull day shows little of the noise of a bright one.
    """

    absolute: Floats
    relative: Floats
    seen: Floats
    beyond: Floats
    scale: Floats
    offset: Floats
    correlation: Floats
    """Of a residual with the one before."""
    noisy: Bools

    @classmethod
    def exact(cls, channels: Channels) -> Self:
        zeros = np.zeros(channels.size)
        return cls(channels.floor**2, zeros + 1e-5, zeros + 0, zeros + 0, zeros + 1, zeros, zeros, zeros > 0)

    def spread(self, size: Floats, known: Floats) -> Floats:
        unseen = self.beyond * np.maximum(size - self.seen, 0)
        return self.scale * np.sqrt(self.absolute + self.relative * size + unseen + known)


def calibrate(channels: Channels, samples: Sequence[CalibrationSample], offset: Floats | None = None) -> Calibration:
    """Raises Unhealthy. With `offset`, the offsets stay as they are, so that a drift is never learned."""
    residual, size, known = (np.array(part) for part in zip(*samples, strict=True))
    fit = Calibration.exact(channels)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Of sensors that never gave a reading.
        offset = _offsets(channels, residual) if offset is None else offset
        residual = residual - offset
        kinds = {key: at for key in JUDGED if np.isfinite(residual[:, (at := channels.at[key])]).any()}
        noise = {key: _noise(residual[:, at], size[:, at], known[:, at], fit.absolute[at]) for key, at in kinds.items()}
        usual = max((noise[key][1] for key in _TELLING if key in noise), default=0.0)
        if usual > MOST_RELATIVE**2:
            raise Unhealthy(f"the powers disagree with each other by {100 * usual**0.5:.0f} %")
        if (vm_pu := noise.get("bus.vm_pu", (0.0, 0.0))[0] ** 0.5) > MOST_VM_PU:
            raise Unhealthy(f"the voltages disagree with the powers by {vm_pu:.3f} pu")
        for key, at in kinds.items():
            absolute, relative = noise[key]
            # A source's reading is steadied, but not just after it has jumped.
            absolute = max(absolute, vm_pu**2 * (key == "ext_grid.vm_pu"))
            fit.noisy[at] = absolute + relative * np.nanmean(size[:, at], 0) > fit.absolute[at]
            fit.absolute[at] += absolute
            fit.relative[at] += relative
            fit.seen[at] = seen = np.quantile(size[:, at], 0.9)
            if not key.endswith("vm_pu"):
                fit.beyond[at] = max(
                    usual * (key != CHARGE) - relative, min(absolute / max(seen, 1e-30), LIKELY_RELATIVE**2)
                )
        z = residual / fit.spread(size, known)
        # Differences from step to step show a sensor's own noise, whatever bias it had for a while.
        own = np.nan_to_num(_quantile(np.abs(np.diff(z, axis=0)), 0.9)) / 1.645 / np.sqrt(2)
        fit.scale[own > 1.4] = 1.15 * own[own > 1.4]
        fit.noisy[own > 1.4] = True
        z /= fit.scale
        z[np.abs(z) > OUTLIER] = np.nan
        for at in kinds.values():
            fit.scale[at] *= np.fmax(1, np.nanquantile(np.abs(z[:, at]), 0.99) / 2.58)
            fit.correlation[at] = np.nanmean(z[1:, at] * z[:-1, at]) / np.fmax(np.nanmean(z[:, at] ** 2), 1)
    return replace(fit, offset=offset, correlation=np.nan_to_num(fit.correlation).clip(0, 1))


def _quantile(values: Floats, share: float) -> Floats:
    """Of each column, without its NaN. `np.nanquantile` would loop over the columns in Python."""
    place = ((np.isfinite(values).sum(axis=0) - 1).clip(min=0) * share).round().astype(int)
    return np.take_along_axis(np.sort(values, axis=0), place[None], axis=0)[0]


def _offsets(channels: Channels, residual: Floats) -> Floats:
    """A small offset is the sensor's class of accuracy. A large one is a fault, and is left to raise its alarm."""
    median = np.nan_to_num(_quantile(residual, 0.5))
    error = 1.86 * _quantile(np.abs(residual - median), 0.5) / np.sqrt(np.isfinite(residual).sum(0))
    most = np.where(
        channels.among(["bus.vm_pu", "ext_grid.vm_pu"]), MOST_OFFSET_PU, MOST_OFFSET_SHARE * channels.rating
    )
    return np.where((np.abs(median) > 4 * error) & (np.abs(median) < most), median, 0.0)


def _noise(residual: Floats, size: Floats, known: Floats, floor: Floats) -> tuple[float, float]:
    """The a and r that make a + r · size most likely as the variance, by reweighted least squares.

    `known` and `floor` are generous bounds, so they only set the weights. Taken off, they would hide real noise.
    """
    valid = np.isfinite(residual)
    square, size, known = residual[valid] ** 2, size[valid], (known + floor)[valid]
    large = size >= np.median(size)
    absolute = float(np.median(square[size <= np.median(size)])) / 0.455
    relative = float(np.median(square[large] / np.maximum(size[large], 1e-30))) / 0.455 if size.any() else 0.0
    for _ in range(6):
        variance = absolute + relative * size + known
        weight = (square < OUTLIER**2 * variance) / variance
        columns = np.column_stack([weight, weight * size])
        norms = np.linalg.norm(columns, axis=0).clip(min=1e-300)
        absolute, relative = nnls(columns / norms, weight * square)[0] / norms
    return absolute, relative
