"""What `mpc` expects of its horizon: the corrected forecast, the steps, and the end of the run."""

import numpy as np
import pytest
from support import resolved

from agents.optimal.forecast_correction import corrected_forecast, no_ratios, with_new_ratios
from agents.optimal.horizon import step_means, step_starts
from agents.runtime.protocol.frames import Request, Setup, decode, encode

LEAD_H = np.arange(96) / 4
FORECAST = {key: np.ones((96, 2)) for key in ("load.p_mw", "load.q_mvar", "sgen.p_available_mw")}


def corrected_after(measurements):
    """The corrected forecast of generation, after it was measured at these values in one interval after another."""
    ratios = no_ratios(900)
    for value in measurements:
        estimate = dict.fromkeys(FORECAST, np.full(2, value)) | {"sgen.in_service": np.ones(2)}
        ratios = with_new_ratios(ratios, 1, estimate, FORECAST)
    return corrected_forecast(ratios, estimate, FORECAST, LEAD_H)["sgen.p_available_mw"][:, 0]


def test_a_lasting_error_corrects_the_next_hours_but_not_the_next_day():
    corrected = corrected_after([1.2] * 12)
    assert corrected[:32] == pytest.approx(1.2)
    assert corrected[60:] == pytest.approx(1)


def test_a_cloud_is_expected_to_pass():
    corrected = corrected_after([1.2] * 12 + [0.3] * 3)
    assert corrected[0] == pytest.approx(0.3)
    assert corrected[16:32] == pytest.approx(1.2, abs=0.01)


def test_later_steps_are_whole_hours_and_keep_the_energy():
    edges_s = 900.0 * np.arange(3, 100)
    starts, power = step_starts(edges_s), np.random.default_rng(0).uniform(size=96)
    lengths_s = np.diff(edges_s[starts], append=edges_s[-1])
    assert list(lengths_s[:3]) == [900] * 3
    assert not (edges_s[starts[-18:]] % 3600).any()
    assert len(starts) < 33
    assert step_means(power, np.full(96, 0.25), starts)[:, 0] @ lengths_s == pytest.approx(power.sum() * 900)


def test_the_end_of_the_run_reaches_a_node():
    area = resolved(time={"start": "2016-05-02 00:00+00:00", "duration": "2h"}).areas()[0]
    assert decode(encode(Request("run", "session", 0, Setup("mpc", area, {})))).order.area.end_s == 1462147200 + 7200
