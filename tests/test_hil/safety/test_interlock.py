"""The checks on values, and the pacer's arithmetic, with no device and no clock."""

import math
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hil.driver import Nameplate
from hil.points import DeviceSettings, Point
from hil.runtime import pacer
from hil.runtime.device_state import DeviceState, DeviceWiring
from hil.runtime.journal import ExchangeLog
from hil.safety.interlock import InputChannel, OutputChannel, PointLimits

LIMITS = PointLimits(-1, 2, 0, 0.5)


@given(
    st.lists(st.tuples(st.floats(allow_subnormal=False), st.integers(0, 3000).map(lambda ms: ms / 1000)), max_size=30)
)
def test_whatever_is_offered_what_goes_out_keeps_its_range_and_its_rate(offers):
    channel, last, now_s = OutputChannel(Point(send="sgen.0.p_mw"), LIMITS), 0.0, 0.0
    for value, elapsed_s in offers:
        channel.pass_on(value, now_s := now_s + elapsed_s)
        assert -1 <= channel.value <= 2
        assert channel.value == 0 if math.isnan(value) else abs(channel.value - last) <= 0.5 * elapsed_s + 1e-9
        last = channel.value


@pytest.mark.parametrize(("value", "words"), [(math.nan, "not a number"), (3, "outside -1 to 2"), (1.9, "its rate")])
def test_a_bad_reading_is_not_taken_and_does_not_keep_the_last_one_fresh(value, words):
    channel = InputChannel(Point(measure="sgen.0.p_mw"), LIMITS, 1.0)
    assert math.isnan(channel.latch(0)[0])
    assert not channel.receive(1.0, 0.0)
    assert words in channel.receive(value, 0.9)
    assert channel.latch(1.0) == (1.0, 1.0)
    assert math.isnan(channel.latch(1.1)[0])


def test_a_command_ramps_at_its_rate():
    channel = InputChannel(Point(command="sgen.0.q_mvar"), LIMITS, 10.0)
    channel.receive(1.2, 0.0)
    assert [channel.latch(now_s)[0] for now_s in range(5)] == [0, 0.5, 1, 1.2, 1.2]


def state_of(*points, simulated=None, **keys):
    settings = DeviceSettings(name="d", protocol="any", points=points, **keys)
    return DeviceState(DeviceWiring(settings, simulated), ExchangeLog(), 0.1)


def test_a_device_whose_heartbeat_stands_still_is_stale_whatever_it_answers():
    beat, power = Point(measure="heartbeat"), Point(measure="load.0.p_mw")
    made = state_of(beat, power)
    for now_s in (0, 0.6, 1.2):
        made.receive({beat: 7, power: 0.5}, now_s)
    assert math.isnan(made.latch(1.2)[1][0])
    made.receive({beat: 8, power: 0.5}, 1.3)
    assert made.latch(1.3)[1][0] == 0.5


def test_a_value_that_does_not_read_back_or_a_stalled_run_trips():
    point = Point(send="sgen.0.p_mw", min=0, safe=0, max=1, scale=0.001)
    for reported, now_s, why in ((500, 1.05, ""), (900, 1.05, "reads back as 0.9"), (500, 1.2, "has stalled")):
        made = state_of(point)
        made.offered = [0.5], 0.0
        assert made.outputs(0.0, False) == {point: 500}
        for at_s in (0.0, now_s):
            made.receive({point: reported}, at_s, driven=True)
        made.watch(now_s)
        assert why in made.tripped
        assert bool(why) == bool(made.tripped)


def test_the_file_narrows_a_nameplates_limits_and_power_scale_is_held_against_it():
    point = Point(send="sgen.0.p_mw", scale=1e-6, min=0.001, max=5)
    made = state_of(point, simulated=Nameplate(15_000), power_scale=4)
    assert made.points_without_limits == [point]
    made.apply_nameplate(Nameplate(10_000), lambda point: (0, 0, 10_000))
    assert made.output_channels[point].limits == PointLimits(0.001, 0.01, 0.001)
    assert "rated 60 kW" in made.rating_mismatch
    assert made.rating_mismatch.endswith("raise that to 6")


def test_lateness_never_adds_up(monkeypatch):
    now = [0.0]

    def spend(seconds):
        now[0] += seconds
        return now[0]

    clock = SimpleNamespace(perf_counter=lambda: spend(1e-5), sleep=lambda s: spend(s + 3e-4), time_ns=int)
    monkeypatch.setattr(pacer, "time", clock)
    made, late_ms = pacer.Pacer(0.01), []
    for step in range(1001):
        late_ms.append(made.wait(step))
        spend(0.025 if step == 500 else 0.002)
        made.done(step, late_ms[-1])
    assert late_ms[500:504] == pytest.approx([0, 15, 7, 0], abs=0.15)
    assert made.missed == 2
    assert now[0] == pytest.approx(0.002 + 10 + 0.002, abs=1e-4)
    assert made.late_ms.summary()["max"] == pytest.approx(15, abs=0.15)
    assert made.late_ms.summary()["p99"] < 0.02


STOP, BEAT = Point(command="estop", max=1), Point(command="heartbeat")


class Served(DeviceSettings):
    serves = property(lambda self: True)


def stop_of(*points, kind=Served):
    made = DeviceState(DeviceWiring(kind(name="d", protocol="any", points=points)), ExchangeLog(), 0.1)
    return made, made.stops[0]


@pytest.mark.parametrize("raw", [math.nan, None, math.inf, 2, -1])
def test_only_0_is_a_release_and_no_other_value_leaves_the_last_release_standing(raw):
    made, stop = stop_of(STOP)
    made.receive({STOP: 0}, 0.0)
    assert not stop.trip_cause(0.1)
    made.receive({STOP: raw}, 0.2)
    assert stop.trip_cause(0.3)


def test_a_stop_that_is_written_once_holds_only_while_the_heartbeat_has_no_gap():
    made, stop = stop_of(STOP, BEAT)
    made.receive({STOP: 0, BEAT: 0}, 0.0)
    assert "stands still" in stop.trip_cause(0.0) and not stop.was_cleared
    for count in range(1, 9):
        made.receive({BEAT: count}, count / 2)
        assert not stop.trip_cause(count / 2)
    made.receive({BEAT: 8}, 4.9)
    assert "stands still" in stop.trip_cause(5.1)
    made.receive({BEAT: 9}, 5.2)
    assert "was not sent" in stop.trip_cause(5.2)
    made.receive({STOP: 0}, 5.3)
    assert not stop.trip_cause(5.3)


def test_a_heartbeat_does_not_vouch_for_a_stop_that_comes_by_another_way():
    made, stop = stop_of(STOP, BEAT, kind=DeviceSettings)
    made.receive({STOP: 0}, 0.0)
    for count in range(4):
        made.receive({BEAT: count}, count / 2)
    assert "was not sent" in stop.trip_cause(1.5)


def test_a_small_range_with_no_type_is_read_back_too():
    channel = OutputChannel(Point(send="sgen.0.p_mw"), PointLimits(-0.02, 0.02, 0))
    channel.pass_on(0.01, 0.0)
    assert [channel.read_back(0.0, now_s) for now_s in (1.0, 3.0)] == [0, 2]


def test_a_read_back_may_lag_but_not_fall_back():
    channel = OutputChannel(Point(send="sgen.0.p_mw"), PointLimits(0, 100, 0))
    for now_s, (value, reported) in enumerate([(50, 50), (80, 50), (20, 80), (60, 40)]):
        channel.pass_on(value, now_s)
        channel.note_write(now_s, 3.0)
        assert channel.read_back(reported, now_s) <= 2
    assert channel.read_back(0, 3.5) == math.inf


@pytest.mark.parametrize(
    ("point", "words"),
    [
        ({"send": "constant"}, "needs the `value`"),
        ({"send": "startup", "value": 1, "max": 2}, "remove `min`"),
        ({"send": "sgen.0.p_mw", "value": 1}, "take a `value`"),
        ({"command": "estop", "release": 0}, "only a `send` point"),
        ({"send": "startup", "value": 1}, "the `safe` value before it"),
    ],
)
def test_a_fixed_point_that_cannot_work_is_refused(point, words):
    with pytest.raises(ValueError, match=words):
        Served(name="d", protocol="any", points=[point])
