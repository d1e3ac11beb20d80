import time

import pytest
from lab import until
from operating import operated
from support import NOON

from cosim.operation.timing import Timing


@pytest.mark.parametrize(("last_action", "steps"), [("resume", 8), ("stop", 2)])
def test_pacing_and_pauses_are_no_part_of_the_wall_time_of_a_step(tmp_path, monkeypatch, last_action, steps):
    # Each wait moves the clock on by an hour, which no load on the machine can match.
    paced, held, clock = [], [], time.perf_counter
    monkeypatch.setattr(time, "perf_counter", lambda: clock() + 3600 * (len(paced) + len(held)))
    monkeypatch.setattr(Timing, "wait", lambda self, step: paced.append(step))
    monkeypatch.setattr(Timing, "hold", lambda self, step: held.append(step))

    def script(desk):
        until(lambda: 0 in held)
        desk.step_to(2)
        until(lambda: 2 in held)
        desk.do(last_action)

    summary = operated(tmp_path, script, {"time": NOON}).summary
    assert summary["steps"] == steps
    assert 0 < summary["timing"]["step_ms"] < 60_000 and 0 < summary["timing"]["setup_s"] < 600
