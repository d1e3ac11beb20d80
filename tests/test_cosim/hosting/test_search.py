"""The search, on made-up grids whose capacity has a closed form."""

import numpy as np
import pytest

from cosim.hosting.search import MORE, Screening, Search, level_of, shortfall_percent
from cosim.hosting.trial import Day, Limit

LEVELS = range(level_of(1e-6), level_of(10))
YEAR = range(365)


def days_of(p_mw, days, limits_mw, lost=lambda day, p_mw: 0.0):
    """Each day is overloaded above its own rating."""
    return {
        day: Day([-1, -1, p_mw / limits_mw[day] - 1, -np.inf], Limit("loading", index=day), lost(day, p_mw), p_mw, 0)
        for day in days
    }


def searched(whole, single=None, probe=None, bound=3.0):
    """`whole` and `single` give the days of a whole run and of a part, and `probe` those of the screening."""
    before, requests = whole(0.0, YEAR), []
    steps = Search(before, Screening.of(before, (probe or whole)(0.01, YEAR), 0.01), bound, LEVELS).run()
    try:
        request = next(steps)
        while len(requests) < 300:
            requests.append(request)
            run = whole if request.days is None else single or whole
            request = steps.send(run(request.p_mw, request.days or YEAR))
    except StopIteration as end:
        return end.value, requests
    raise AssertionError("the search does not end")


def test_one_whole_run_confirms_a_capacity_whose_critical_day_was_known():
    limits_mw = np.random.default_rng(0).uniform(0.03, 0.3, 365)
    found, requests = searched(lambda p_mw, days: days_of(p_mw, days, limits_mw))
    assert 0.995 * limits_mw.min() <= found.p_mw <= limits_mw.min()
    assert found.binding.index == limits_mw.argmin()
    assert found.whole_runs == 1
    assert sum(len(request.days or ()) for request in requests) < 30


def test_the_confirmation_adds_a_day_that_the_screening_missed():
    screened_mw = np.linspace(0.03, 0.3, 365)
    limits_mw = np.where(np.arange(365) == 200, 0.02, screened_mw)
    found, _ = searched(
        lambda p_mw, days: days_of(p_mw, days, limits_mw), probe=lambda p_mw, days: days_of(p_mw, days, screened_mw)
    )
    assert 0.995 * 0.02 <= found.p_mw <= 0.02
    assert (found.binding.index, found.whole_runs) == (200, 2)
    assert 200 in found.critical


@pytest.mark.parametrize("error", [0.01, 0.5, 0.97, 1.03, 2, 100])
def test_the_whole_period_decides_where_single_days_mislead(error):
    limits_mw = np.random.default_rng(1).uniform(0.03, 0.3, 365)
    found, _ = searched(
        lambda p_mw, days: days_of(p_mw, days, limits_mw), lambda p_mw, days: days_of(p_mw, days, error * limits_mw)
    )
    assert found.p_mw <= limits_mw.min() < MORE * found.p_mw
    assert found.whole_runs <= 20


@pytest.mark.parametrize("bound", [0.0, 0.05, 3.0, 20.0])
def test_the_shortfall_bounds_a_controller_that_always_keeps_the_limits(bound):
    free_mw = np.random.default_rng(2).uniform(0.03, 0.3, 365)

    def curtailing(p_mw, days):
        return days_of(p_mw, days, np.full(365, np.inf), lambda day, p_mw: max(p_mw - free_mw[day], 0))

    found, _ = searched(curtailing, probe=lambda p_mw, days: days_of(p_mw, days, free_mw), bound=bound)
    at, above = (100 * (1 - free_mw / p_mw).clip(min=0).mean() for p_mw in (found.p_mw, MORE * found.p_mw))
    assert at <= bound + 1e-6 < above
    assert (found.binding.quantity, found.binding.limit) == ("shortfall_percent", bound)
    assert shortfall_percent(found.days, curtailing(0.0, YEAR)) == pytest.approx(at)
    assert found.whole_runs <= 8


def test_the_search_ends_at_both_ends_of_its_range():
    unbounded, _ = searched(lambda p_mw, days: days_of(p_mw, days, np.full(365, 1e9)))
    assert unbounded.binding.quantity == "none"
    assert unbounded.p_mw > 9
    full, _ = searched(lambda p_mw, days: days_of(p_mw, days, np.full(365, 1e-9)))
    assert (full.p_mw, full.binding.quantity) == (0, "loading")
