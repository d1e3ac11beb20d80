"""A folder that is read again and again while its run writes it."""

import pandas as pd
import pyarrow as pa
import pytest
from support import LV, resolved

import cosim
from cosim.console.growing_folder import GrowingFolder
from cosim.report.findings import findings
from cosim.report.run_data import RunData
from cosim.results import writer
from cosim.running.runner import run_resolved

HOUR_MS = 3_600_000


@pytest.mark.parametrize("controller", ["balance", "none"], ids=["step by step", "in blocks"])
def test_each_refresh_gives_what_a_new_reader_finds(tmp_path, monkeypatch, controller):
    monkeypatch.setattr(writer, "FLUSH_STEPS", 16)
    days = 2 if controller == "balance" else 21
    outage = {"kind": "outage", "target": "line", "index": 2, "at": "3h", "duration": "9h"}
    scenario = resolved(
        LV, time={"start": "2016-08-08 00:00", "duration": f"{days}d"}, controller=controller, disturbances=[outage]
    )
    growing, known, checked = [], {}, []

    def compare():
        growing[0].refresh()
        read, fresh = growing[0], cosim.Result(tmp_path)
        assert read.summary == fresh.summary and read.tables == fresh.tables
        for name in ("bus", "violations", "events", "cost", "bill"):
            pd.testing.assert_frame_equal(read.table(name), fresh.table(name))
        assert findings(RunData(read), known) == findings(RunData(fresh))
        checked.append(read.summary["steps"])

    def progress(done, total):
        if controller == "none" or done in (5, 14, 15, 17, 30, 100):
            growing[:] = growing or [GrowingFolder(tmp_path)]
            compare()
            assert growing[0].is_under_way and checked[-1] == done

    run_resolved(scenario, tmp_path, report=False, progress=progress)
    compare()
    assert not growing[0].is_under_way and len(set(checked)) > 2 and known

    start_ms = scenario.clock.start_ms + 30 * HOUR_MS
    times = pa.concat_tables(growing[0].parts("price", span_ms=(start_ms, start_ms + HOUR_MS)))["time"].to_pandas()
    assert times.min().timestamp() <= start_ms / 1000 <= times.max().timestamp() - 2700
    assert len(times) < checked[-1] / 2
