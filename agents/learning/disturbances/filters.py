"""Fits the random processes that drive the decoder, as filters of white noise over a finite window.

Each process has a part that all series share and a part of each series' own. With a finite window, a day can be drawn
without drawing the days before it.
"""

import numpy as np

from agents.grid.arrays import Floats

MEMORY_DAYS = 21
MAX_PERSISTENCE = 0.88
"""The largest correlation of a code with that of the next day. `MEMORY_DAYS` then hold 99.5 % of its variance."""


def covariances(values: Floats, lag: int, alone_shared: bool) -> tuple[Floats, Floats]:
    """The covariance of `values[t + lag]` with `values[t]` that two series share, and the rest of a series' own.

    `values` is (times, series, size), has the mean 0, and is NaN where it is unknown. Where no two series overlap, all
    is shared if `alone_shared`, and otherwise nothing.
    """
    known, values = ~np.isnan(values[..., 0]), np.nan_to_num(values)
    late, early, size = slice(lag, None), slice(len(values) - lag), values.shape[-1]
    same = values[late].reshape(-1, size).T @ values[early].reshape(-1, size)
    count = np.count_nonzero(known[late] & known[early])
    pairs = known[late].sum(1) @ known[early].sum(1) - count
    whole = same / max(count, 1)
    shared = (values[late].sum(1).T @ values[early].sum(1) - same) / pairs if pairs else whole * alone_shared
    return shared, whole - shared


def code_filter(codes: Floats, alone_shared: bool) -> Floats:
    """The matrix from the shared and the own noise of `MEMORY_DAYS` + 2 days to the codes of the last three days.

    The predictor of a code from that of the day before is linear, and fitted by the Yule-Walker equations.
    """
    size, parts = codes.shape[-1], []
    for variance, lagged in zip(*(covariances(codes, lag, alone_shared) for lag in (0, 1)), strict=True):
        spread, axes = np.linalg.eigh(variance)
        spread = spread.clip(min=0)
        # The floor keeps directions with hardly any variance from getting a predictor that is all sampling error.
        whiten = axes / np.sqrt(spread.clip(min=0.02))
        left, persistence, right = np.linalg.svd(whiten.T @ lagged @ whiten)
        persistence = persistence.clip(max=MAX_PERSISTENCE)
        predictor, response = left * persistence @ right, left * np.sqrt(1 - persistence**2)
        part = np.zeros((MEMORY_DAYS + 2, size, 3, size))
        for age in range(MEMORY_DAYS):
            for day in range(3):
                part[MEMORY_DAYS - 1 + day - age, :, day] = (axes * np.sqrt(spread) @ response).T
            response = predictor @ response
        parts.append(part.reshape(-1, 3 * size))
    return np.vstack(parts)


def residual_filter(residuals: Floats, alone_shared: bool) -> Floats:
    """The matrix from the shared and the own noise of 48 hours to the residuals of the day in their middle.

    `residuals` is (days, series, slots). The filter is the square root of their spectrum.
    """
    slots = residuals.shape[-1]
    values, reach = residuals.transpose(0, 2, 1).reshape(-1, residuals.shape[1], 1), slots // 2
    by_lag = np.array([covariances(values, lag, alone_shared) for lag in range(reach + 1)])[..., 0, 0]
    by_lag *= np.cos(np.linspace(0, np.pi / 2, reach + 1) ** 2 / (np.pi / 2))[:, None]
    taps = np.fft.irfft(np.sqrt(np.fft.hfft(by_lag, axis=0)[: reach + 1].clip(min=0)), axis=0)
    distance = np.abs(np.arange(2 * slots)[:, None] - reach - np.arange(slots))
    return np.vstack([np.where(distance < reach, part[distance.clip(max=reach)], 0.0) for part in taps.T])
