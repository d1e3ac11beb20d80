"""A study's intervals, on data whose truth is known."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from cosim.batch import statistics

TRIALS = 400
"""A coverage of 95 % then comes out between 92 and 98 % all but once in 200 times."""


def series(values):
    """From (settings, seeds)."""
    return pd.Series(np.ravel(values), pd.MultiIndex.from_product(map(range, np.shape(values))))


def covers(estimates, truth):
    return np.mean([each.low <= truth <= each.high for each in estimates])


@pytest.mark.parametrize(("settings", "seeds", "lost"), [(1, 5, 0), (6, 12, 0.1)])
def test_intervals_cover_a_known_mean_at_their_rate_although_cases_share_their_seeds_luck(settings, seeds, lost):
    chance, means, estimates = np.random.default_rng(1), 100.0 * np.arange(settings)[:, None], []
    for _ in range(TRIALS):
        values = means + chance.normal(0, 3, seeds) + chance.normal(0, 1, (settings, seeds))
        # The dear settings fail more often, which must not pull the mean down.
        values[chance.random(values.shape) < lost * means / 250] = np.nan
        estimates.append(statistics.mean(series(values)))
    assert 0.92 <= covers(estimates, means.mean()) <= 0.98


def test_the_chance_of_a_violation_is_covered_at_least_at_its_rate():
    chance = np.random.default_rng(2)
    draws = (chance.normal(0, 0.8, 15) + chance.normal(0, 0.6, (4, 15)) - 1 for _ in range(TRIALS))
    assert 0.93 <= covers([statistics.probability(series(values)) for values in draws], stats.norm.cdf(-1)) <= 0.995


def test_one_setting_gives_the_textbook_intervals():
    values = np.random.default_rng(3).normal(size=20)
    mean, chance = statistics.mean(series([values])), statistics.probability(series([values]))
    assert (mean.low, mean.high) == pytest.approx(tuple(stats.ttest_1samp(values, 0).confidence_interval()))
    exact = stats.binomtest(int((values > 0).sum()), 20).proportion_ci()
    assert (chance.low, chance.high) == pytest.approx(tuple(exact))


def test_one_seed_gives_no_interval_and_lacking_runs_are_counted():
    estimate = statistics.mean(series([[1.0], [3.0], [np.nan]]))
    assert (estimate.mean, estimate.runs, estimate.lacking) == (2, 2, 1)
    assert np.isnan([estimate.low, estimate.high, statistics.mean(series([[np.nan]])).mean]).all()


def test_the_tail_is_the_mean_of_the_worst_twentieth():
    values = series([np.arange(1.0, 51)])
    assert statistics.cvar(values, "cost_eur.total") == pytest.approx((50 + 49 + 48 / 2) / 2.5)
    assert statistics.cvar(values, "vm_pu.min") == pytest.approx((1 + 2 + 3 / 2) / 2.5)
