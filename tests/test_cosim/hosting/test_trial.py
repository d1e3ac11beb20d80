"""A trial's single days, and the period that a hosting study takes."""

import msgspec
import pytest
from support import resolved

from cosim.hosting.question import checked_question
from cosim.hosting.trial import ANSWER, Answer, Trial, perform


def test_single_days_repeat_the_whole_run_with_its_disturbances(tmp_path):
    scenario = resolved(
        "simbench:1-LV-rural1--0-sw",
        time={"start": "2026-06-01", "duration": "5d", "step": "1h"},
        disturbances=[
            {"kind": "voltage_sag", "at": "3d 5h", "duration": "1h", "depth": 0.1},
            {"kind": "voltage_sag", "duration": "9h", "depth": 0.12},
            {"kind": "clouds", "rate": "6/d", "duration": "2h", "depth": 0.7},
        ],
    )
    whole, single = (
        msgspec.msgpack.decode(perform(scenario, tmp_path, msgspec.msgpack.encode(trial))[ANSWER], type=Answer).days
        for trial in (Trial("pv", 1, None), Trial("pv", 1, [1, 3, 4]))
    )
    assert [number for number, day in whole.items() if max(day.excess) > 0] == [0, 3]
    assert list(single) == [1, 3, 4]
    for number, day in single.items():
        assert day.excess == pytest.approx(whole[number].excess, abs=1e-6)
        assert (day.asked, day.nearest.time_ms) == (pytest.approx(whole[number].asked), whole[number].nearest.time_ms)


@pytest.mark.parametrize(
    ("add", "time", "steps"),
    [
        ("pv", {}, 366 * 96),
        ("pv", {"start": "2026-04-01"}, 365 * 96),
        ("heat_pump", {"start": "2026-01-01", "step": "1h"}, 365 * 24),
        ("charger", {"duration": "2d"}, 192),
        ({"kind": "pv", "profile": "none"}, {}, 1),
    ],
)
def test_the_period_is_a_year_unless_the_scenario_gives_one_or_nothing_changes(add, time, steps):
    question = checked_question({"grid": "pandapower:case33bw", "time": time}, add, [], 3, None, {})
    assert question.resolved.clock.steps == steps
    assert len({tuple(placement["buses"]) for placement in question.placements}) == 3
