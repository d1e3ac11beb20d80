from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from cosim.core.clock import HOUR_MS, local_ms


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Australia/Lord_Howe", "America/Sao_Paulo", "Asia/Kathmandu"])
@pytest.mark.parametrize("hours", [5, 200, 9000])
def test_local_times_are_those_of_pandas_also_across_clock_changes(zone, hours):
    times = pd.date_range("2016-01-01", periods=9000, freq="h", tz="UTC")
    expected = times.tz_convert(zone).tz_localize(None).as_unit("ms").asi8
    time_ms = times[0].value // 10**6 + HOUR_MS * np.arange(len(times))
    found = [local_ms(time_ms[first : first + hours], ZoneInfo(zone)) for first in range(0, len(times), hours)]
    np.testing.assert_array_equal(np.concatenate(found), expected)
