from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from agents.config.base import parse_seconds, show_seconds
from cosim.core.clock import HOUR_MS, local_ms, show


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Australia/Lord_Howe", "America/Sao_Paulo", "Asia/Kathmandu"])
@pytest.mark.parametrize("hours", [5, 200, 9000])
def test_local_times_are_those_of_pandas_also_across_clock_changes(zone, hours):
    times = pd.date_range("2016-01-01", periods=9000, freq="h", tz="UTC")
    expected = times.tz_convert(zone).tz_localize(None).as_unit("ms").asi8
    time_ms = times[0].value // 10**6 + HOUR_MS * np.arange(len(times))
    found = [local_ms(time_ms[first : first + hours], ZoneInfo(zone)) for first in range(0, len(times), hours)]
    np.testing.assert_array_equal(np.concatenate(found), expected)


@pytest.mark.parametrize(("after_ms", "text"), [(0, "02:00"), (10_000, "02:00:10"), (60_250, "02:01:00.250")])
def test_a_time_is_shown_with_the_digits_that_it_needs(after_ms, text):
    time_ms = pd.Timestamp("2016-08-08", tz="UTC").value // 10**6 + after_ms
    assert show(time_ms, ZoneInfo("Europe/Berlin")) == f"2016-08-08 {text}"


@pytest.mark.parametrize("text", ["0s", "20ms", "90s", "15min", "36h", "7d"])
def test_a_duration_is_shown_as_it_is_written(text):
    assert show_seconds(parse_seconds(text)) == text
