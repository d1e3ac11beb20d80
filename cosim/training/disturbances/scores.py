"""How well drawn days match held-out ones, and whether they copy the days that were trained on."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist, pdist
from scipy.stats import wasserstein_distance

from agents.grid.arrays import Floats, Ints

COPY = 0.1
"""A day is a copy if it is nearer to a training day than this share of what is usual for a held-out day."""
_LEVELS = (np.arange(1000) + 0.5) / 1000


@dataclass(frozen=True)
class Figures:
    """Statistics of the days that a method draws, or of the held-out days themselves, in the data's unit."""

    daily_peaks: Floats
    ramps: Floats
    """Quantiles, at `_LEVELS`, of a series' daily peak, and of the size of its change from one slot to the next."""
    autocorrelation: Floats
    """The autocorrelation of the deviations from the profile, at each lag from 0 to half a day."""
    coincidence: float
    """The mean over days of the peak of the series' sum, over the sum of their peaks."""
    nearest: float
    """The median distance from a series' day to the nearest training day of that series."""
    copies: float
    """The share of the days that are copies."""
    energy_scores: Floats
    """(days, 2): the energy score of a series' day, and of the day of their sum. Lower is better."""

    def distance(self, other: "Figures", name: str) -> float:
        """The Wasserstein distance between `daily_peaks` or `ramps`, as a share of the other's mean size."""
        own, others = getattr(self, name), getattr(other, name)
        return wasserstein_distance(own, others) / np.abs(others).mean()


def energy_score(members: Floats, observed: Floats) -> float:
    """E‖X − y‖ − E‖X − X′‖ / 2, estimated without bias from (members, size) draws X of the (size,) vector y."""
    spread = pdist(members).mean() if len(members) > 1 else 0.0
    return np.linalg.norm(members - observed, axis=1).mean() - spread / 2


def figures(
    draw: Callable[[int], Floats], values: Floats, held_out: Ints, profile: Floats, usual: float | None = None
) -> Figures:
    """`draw` gives (members, series, slots) for each row `held_out` of the (days, series, slots) `values`.

    A series counts only on days without a gap. `usual` is the `nearest` of the held-out days.
    """
    whole, slots = ~np.isnan(values).any(axis=2), values.shape[2]
    trained = [np.delete(values[:, k], held_out, 0) for k in range(values.shape[1])]
    trained = [each[~np.isnan(each).any(axis=1)] for each in trained]
    peaks, ramps, products, coincidence, nearest, scores = [], [], [], [], [], []
    for day in held_out:
        series = np.flatnonzero(whole[day])
        drawn, observed = draw(day)[:, series], values[day, series]
        peaks.append(drawn.max(axis=2).ravel())
        ramps.append(np.abs(np.diff(drawn[:8])).ravel())
        spectrum = np.abs(np.fft.rfft(drawn - profile[day, series], 2 * slots)) ** 2
        products.append(np.fft.irfft(spectrum.sum(axis=(0, 1)))[: slots // 2 + 1])
        coincidence.append(drawn.sum(axis=1).max(axis=1).sum() / max(peaks[-1].sum(), 1e-12))
        nearest += [cdist(drawn[:8, at], trained[k]).min(axis=1) for at, k in enumerate(series) if len(trained[k])]
        each = np.mean([energy_score(drawn[:, at], observed[at]) for at in range(len(series))])
        scores.append([each, energy_score(drawn.sum(axis=1), observed.sum(axis=0))])
    covariance, distances = np.sum(products, axis=0) / (slots - np.arange(slots // 2 + 1)), np.concatenate(nearest)
    median = float(np.median(distances))
    return Figures(
        daily_peaks=np.quantile(np.concatenate(peaks), _LEVELS),
        ramps=np.quantile(np.concatenate(ramps), _LEVELS),
        autocorrelation=covariance / covariance[0],
        coincidence=float(np.mean(coincidence)),
        nearest=median,
        copies=float(np.mean(distances <= COPY * (median if usual is None else usual))),
        energy_scores=np.array(scores) / np.sqrt(slots),
    )
