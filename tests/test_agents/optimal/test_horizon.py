"""What `mpc` expects of its horizon: the corrected forecast, the steps, and the end of the run."""

import numpy as np
import pytest
from support import resolved

from agents.optimal.forecast_correction import corrected_forecast, no_history, with_measurement
from agents.optimal.horizon import step_means, step_starts
from agents.runtime.protocol.frames import Request, Setup, decode, encode

LEAD_H = np.arange(96) / 4
FORECAST = {key: np.ones((96, 2)) for key in ("load.p_mw", "load.q_mvar", "sgen.p_available_mw")}


def corrected_after(measurements, issues=None, days=None):
    """The corrected forecast of generation at noon, after these measurements in one interval after another."""
    history = no_history(900)
    for number, value in enumerate(measurements):
        forecast = {key: rows * (issues[number] if issues else 1) for key, rows in FORECAST.items()}
        estimate = dict.fromkeys(FORECAST, np.full(2, value)) | {"sgen.in_service": np.ones(2)}
        history = with_measurement(history, 1, days[number] if days else 0, estimate, forecast)
    return corrected_forecast(history, estimate, forecast, LEAD_H, 12)["sgen.p_available_mw"][:, 0]


def test_a_lasting_error_corrects_the_rest_of_the_day_but_not_the_next_day():
    corrected = corrected_after([1.2] * 12)
    assert corrected[:48] == pytest.approx(1.2)
    assert corrected[48:] == pytest.approx(1)


def test_an_error_that_the_forecast_has_since_revised_is_not_corrected_twice():
    assert corrected_after([1.2] * 12, issues=[1] * 10 + [1.1, 1.2]) == pytest.approx(1.2)


def test_the_errors_of_the_day_before_are_forgotten():
    assert corrected_after([1.2] * 10 + [0.9] * 2, days=[0] * 10 + [1] * 2)[:48] == pytest.approx(0.9)


def test_a_turbine_at_rest_that_will_draw_its_own_consumption_has_a_finite_forecast():
    forecast = FORECAST | {"sgen.p_available_mw": np.array([[0, 0]] + [[-0.01, 1]] * 95)}
    estimate = {key: rows[0] for key, rows in forecast.items()}
    corrected = corrected_forecast(no_history(900), estimate, forecast, LEAD_H, 12)
    assert corrected["sgen.p_available_mw"] == pytest.approx(forecast["sgen.p_available_mw"])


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
