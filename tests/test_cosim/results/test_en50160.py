import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cosim.results.en50160 import VoltageQuality


def judged(vm_pu, step_min=10, vn_kv=0.4, parts=1):
    quality = VoltageQuality(np.array([vn_kv]), step_min * 60_000)
    for part in np.array_split(np.asarray(vm_pu, float)[:, None], parts):
        quality.add(part)
    return quality.summary()


@given(st.sampled_from([1, 3, 10, 15, 60]), st.integers(1, 9))
def test_the_figures_are_those_of_ten_minute_rms_values_however_steps_are_grouped(step_min, parts):
    vm = np.random.default_rng(parts).uniform(0.8, 1.2, 100)
    minutes = pd.Series(np.repeat(vm, step_min) ** 2)
    rms = np.sqrt(minutes.groupby(minutes.index // 10).mean())
    figures = judged(vm, step_min, parts=parts)
    assert (figures["min_pu"], figures["max_pu"]) == pytest.approx((rms.min(), rms.max()))
    assert figures["within_10_percent"] == pytest.approx(rms.between(0.9, 1.1).mean())


@pytest.mark.parametrize(
    ("vn_kv", "value", "windows", "passed"),
    [
        (0.4, 0.88, 50, True),
        (0.4, 0.88, 51, False),
        (0.4, 0.84, 1, False),
        (0.4, 1.11, 1, False),
        (0.4, np.nan, 500, True),
        (20, 1.11, 10, True),
        (20, 1.11, 11, False),
        (110, 1.2, 500, None),
    ],
)
def test_each_week_is_held_to_the_limits_of_its_voltage_level(vn_kv, value, windows, passed):
    weeks = np.ones(3 * 1008)
    weeks[1100 : 1100 + windows] = value
    assert judged(weeks, vn_kv=vn_kv, parts=7)["passed"] is passed
