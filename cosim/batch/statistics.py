"""Means and probabilities with 95 % confidence intervals, and the conditional value at risk.

A study's cases are fixed, and its seeds are the sample. All cases of one seed share their random draws, so they count
as one observation; to count each run would make an interval too narrow.
"""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import betaincinv, stdtrit

LEVEL, TAIL = 0.95, 0.05
HIGH_IS_GOOD = (
    "vm_pu.min",
    "en50160.min_pu",
    "en50160.within_10_percent",
    "en50160.passed",
    "curtailment_fairness",
    "dynamics.nadir_hz",
    "dynamics.damping_percent",
    "diagnosis.detection_rate",
    "diagnosis.warned_rate",
)


@dataclass(frozen=True)
class Estimate:
    """A mean or a probability, with its 95 % confidence interval from `low` to `high`; NaN with too few runs.

    `runs` counts the runs that have a value, and `lacking` those that have none.
    """

    mean: float
    low: float
    high: float
    runs: int
    lacking: int


def by_case_and_seed(rows: pd.DataFrame, metric: str) -> pd.Series:
    """A metric for each setting and seed, NaN for a run that failed or is not done."""
    values = rows[metric] if metric in rows else pd.Series(np.nan, rows.index)
    index = pd.MultiIndex.from_frame(rows[["setting", "seed"]])
    return pd.Series(values.astype(float).where(rows.status == "ok").to_numpy(), index)


def without(lacking: int) -> str:
    """The words for the runs that a figure leaves out."""
    return f"without {lacking:,} run{'' if lacking == 1 else 's'}"


def differences(rows: pd.DataFrame, baseline: pd.DataFrame, metric: str) -> pd.Series:
    """A metric in `rows` less that in `baseline`, for the runs that have the same setting and seed."""
    ours, theirs = by_case_and_seed(rows, metric).align(by_case_and_seed(baseline, metric), join="inner")
    return ours - theirs


def _mean_and_error(values: pd.Series) -> tuple[float, float, int]:
    """The mean of the settings' means, its standard error, and the number of seeds."""
    known = values.dropna()
    settings = known.groupby(level=0)
    # Each run weighs what it does in the mean, so a setting that lacks some runs counts as much as the others.
    weights = 1 / settings.transform("size") / max(settings.ngroups, 1)
    shares = (weights * (known - settings.transform("mean"))).groupby(level=1).sum()
    seeds = len(shares) if (settings.size() > 1).any() else 1
    error = math.sqrt((shares**2).sum() * seeds / (seeds - 1)) if seeds > 1 else math.nan
    return float(settings.mean().mean()), error, seeds


def mean(values: pd.Series) -> Estimate:
    """The mean of values from `by_case_and_seed`, with Student's interval."""
    centre, error, seeds = _mean_and_error(values)
    half = error * stdtrit(seeds - 1, (1 + LEVEL) / 2) if seeds > 1 else math.nan
    return Estimate(centre, centre - half, centre + half, int(values.count()), int(values.isna().sum()))


def probability(values: pd.Series) -> Estimate:
    """The probability that a run's value is above 0, from 0 to 1.

    Its interval is Clopper and Pearson's, on Korn and Graubard's effective sample size.
    """
    share, error, seeds = _mean_and_error((values > 0).astype(float).where(values.notna()))
    runs, outside = int(values.count()), (1 - LEVEL) / 2
    size = float(runs if error == 0 and 0 < share < 1 else seeds)
    if error > 0:
        shrink = (stdtrit(runs - 1, outside) / stdtrit(seeds - 1, outside)) ** 2
        size = min(max(share * (1 - share) / error**2 * shrink, seeds), runs)
    hits = share * size
    low = betaincinv(hits, size - hits + 1, outside) if share != 0 else 0.0
    high = betaincinv(hits + 1, size - hits, 1 - outside) if share != 1 else 1.0
    return Estimate(share, float(low), float(high), runs, len(values) - runs)


def cvar(values: pd.Series, metric: str) -> float:
    """Conditional value at risk: the mean of the worst 5 % of the runs, or the worst one of fewer than 20."""
    sign = -1 if metric in HIGH_IS_GOOD else 1
    worst = -np.sort(-sign * values.dropna().to_numpy())
    weights = (TAIL * len(worst) - np.arange(len(worst))).clip(0, 1)
    return float(sign * worst @ weights / weights.sum()) if len(worst) else math.nan
