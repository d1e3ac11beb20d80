import numpy as np
import pytest
from scipy import stats
from support import resolved, wide

from cosim.core.random_streams import Stream, arrivals
from cosim.simulation.forecast import Forecaster

NOISE = {"kind": "load_noise", "sigma": 0.2}
CLOUDS = {"kind": "clouds", "rate": "12/d", "duration": {"uniform": ["15min", "1h"]}}
DAY = {"start": "2016-06-01", "duration": "1d"}


def test_draws_are_uniform_and_independent_along_every_part_of_the_address():
    u = Stream(0, "a").uniform(np.arange(300)[:, None], np.arange(300) * 900_000)
    assert stats.kstest(u.ravel(), "uniform").pvalue > 0.001
    others = [Stream(*key).uniform(np.arange(300)[:, None], np.arange(300) * 900_000) for key in ((1, "a"), (0, "b"))]
    for other in (np.roll(u, 1, 0), np.roll(u, 1, 1), *others):
        assert abs(np.corrcoef(u.ravel(), other.ravel())[0, 1]) < 0.012


def test_arrivals_are_a_poisson_process_in_absolute_time():
    times = arrivals(Stream(0, "a"), 0, 0.01, 0, 10**9)
    assert stats.kstest(np.diff(times) / 1e5, "expon").pvalue > 0.001
    part = arrivals(Stream(0, "a"), 0, 0.01, 12_345_678, 10**8)
    assert np.array_equal(part, times[(times >= 12_345_678) & (times < 10**8)])


def test_nothing_else_changes_a_disturbances_draws(simulate):
    both = simulate(time=DAY, disturbances=[NOISE, CLOUDS])
    longer = simulate(time={**DAY, "duration": "2d"}, disturbances=[CLOUDS, NOISE], controller="balance")
    alone = simulate(time=DAY, disturbances=[CLOUDS])
    for key in ("load.p_mw", "sgen.p_available_mw"):
        assert np.array_equal(wide(longer, key)[:96], wide(both, key))
    assert np.array_equal(wide(alone, "sgen.p_available_mw"), wide(both, "sgen.p_available_mw"))
    assert not np.array_equal(wide(alone, "load.p_mw"), wide(both, "load.p_mw"))


def test_the_forecast_misses_a_days_energy_by_its_stated_error_and_knows_no_disturbance():
    def forecasts(error, **keys):
        made = resolved(time={"duration": "360d"}, forecast={"error": error}, **keys)
        forecaster = Forecaster(made, made.areas(), [["load.total_p_mw", "sgen.p_available_mw"]])
        times = made.clock.start_ms + np.arange(0, 360 * 24, 12) * 3_600_000
        return np.array([forecaster.issue(int(t))[0]["load.total_p_mw"] for t in times])

    exact, erring = forecasts(0), forecasts(0.15)
    assert np.array_equal(exact, forecasts(0, disturbances=[NOISE]))
    at_midnight = erring[::2].sum(axis=1) / exact[::2].sum(axis=1)
    assert at_midnight.mean() == pytest.approx(1, abs=0.025)
    assert at_midnight.std() == pytest.approx(0.15, abs=0.02)
    same_hour = erring[:-1, 60] / exact[:-1, 60], erring[1:, 12] / exact[1:, 12]
    assert 0.5 < np.corrcoef(*same_hour)[0, 1] < 0.9
