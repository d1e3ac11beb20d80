"""What the interlock must do with every driver, as the device at the other end sees it."""

import math
import threading
import time
from collections import defaultdict
from contextlib import ExitStack

import pytest
from devices import driver_of
from lab import Processes, until
from links import CLIENTS, IN, OUT, PLATE, SERVERS, STREAMS, WITH_POINTS, both_ends

from hil.driver import DeviceError
from hil.runtime.bench import Bench
from hil.runtime.device_state import DeviceWiring

LIVE, SAFE, CYCLE_S = 1200, 50, 0.02
STOP, MODE = {"command": "estop"}, {"send": "startup", "value": 7, "safe": 2, "release": 1}


class Peer:
    """Plays the device. It keeps the raw numbers that it gets in `got`, and sends `says` again and again."""

    def __init__(self, made):
        self.driver, self.got, self.order, self.says = driver_of(made, PLATE), defaultdict(list), [], {}
        self.driver.heard = self._hear
        self._stop, self._thread = threading.Event(), None

    def start(self):
        self._stop.clear()
        self._thread = threading.Thread(target=self._run, args=(self._cycle(is_open=False),), daemon=True)
        self._thread.start()

    def stop(self):
        self._stop.set()
        self._thread.join(10)
        self.driver.close()

    def holds(self, raw, name=OUT):
        """Waits for it."""
        return until(lambda: self.got[name][-1:] == [raw], 10, f"{raw} for {name}")

    def gets_only(self, raw):
        """From when it first holds that, for some more periods."""
        self.holds(raw)
        self.got[OUT][:] = [raw]
        time.sleep(5 * CYCLE_S)
        return set(self.got[OUT]) == {raw}

    def _hear(self, readings):
        for point, raw in readings.items():
            if not point.send and raw is not None and not math.isnan(raw):
                self.got[point.name].append(round(raw))
                self.order += [] if (point.name, round(raw)) in self.order else [(point.name, round(raw))]

    def _run(self, is_open):
        while not self._stop.wait(CYCLE_S):
            is_open = self._cycle(is_open)

    def _cycle(self, is_open):
        try:
            if not is_open:
                self.driver.open()
            if says := self.says:
                self.driver.write({point: says[point.name] for point in self.driver.outgoing})
            self._hear(self.driver.read())
        except DeviceError:
            self.driver.close()
            return False
        return True


class Rig(ExitStack):
    """A bench whose run offers `LIVE` at every step, and the peers of its devices."""

    def __init__(self, request):
        super().__init__()
        self._request, self._wirings, self._running = request, [], threading.Event()

    def add(self, case, *points, sends=True, **says):
        scale = 1e-6 if "sunspec" in case or case == "ocpp" else 1
        limited = {"send": OUT, "min": 0, "safe": SAFE * scale, "max": 4000 * scale}
        keys = {"name": f"device{len(self._wirings)}", "timeout": "800ms", "period": f"{CYCLE_S}s"}
        ours, theirs = both_ends(case, self._request, [*[limited] * sends, *points], **keys)
        self._wirings.append(DeviceWiring(ours, PLATE))
        (peer := Peer(theirs)).says = says
        peer.start()
        self.callback(peer.stop)
        return peer

    def new_bench(self, armed=True):
        return Bench(self._wirings, 1.0, armed)

    def open(self, armed=True):
        self.bench = self.new_bench(armed)
        self.callback(self.end)
        self.bench.open()
        return self.bench

    def run(self, armed=True):
        self.open(armed)
        self.step()
        return self.bench

    def step(self):
        def steps():
            while self._running.is_set():
                self.bench.latch(time.monotonic())
                self.bench.offer([point.value_of(LIVE) for _, point in self.bench.outgoing], time.monotonic())
                time.sleep(CYCLE_S)

        self._running.set()
        threading.Thread(target=steps, daemon=True).start()

    def end(self):
        self._running.clear()
        return self.bench.close()

    def trip(self):
        """Waits for it, and returns its cause."""
        return until(lambda: self.bench.states[0].tripped, 10, "a trip")

    def reset(self):
        until(lambda: not self.bench.reset(), 10, "a reset")


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with Processes(tmp_path_factory.mktemp("broker")) as processes:
        yield processes.mosquitto()


@pytest.fixture
def rig(request, processes):
    with Rig(request) as made:
        yield made


@pytest.mark.parametrize("case", WITH_POINTS)
def test_a_stop_must_report_clear_and_trips_when_it_is_pressed_or_silent(rig, case, monkeypatch):
    monkeypatch.setattr("hil.runtime.bench.CONNECT_S", 0.0)
    device = rig.add("udp")
    source = rig.add(case, STOP, sends=False)
    source.stop()
    bench = rig.run()
    assert "has sent no value" in bench.notes[-1]
    assert device.gets_only(SAFE) and bench.waiting and not bench.tripped

    source.says = {"estop": 0}
    if source.driver.settings.serves:  # From its first answer.
        source.driver.first_values = lambda: {source.driver.outgoing[0]: 0}
    source.start()
    device.holds(LIVE)

    source.says = {"estop": 1}
    assert "device1 is pressed" in rig.trip()
    assert "no reset" in bench.reset() and device.gets_only(SAFE)
    source.says = {"estop": 0}
    rig.reset()
    device.holds(LIVE)

    source.stop()
    if case == "own":
        source.driver.path(source.driver.outgoing[0]).unlink()
    assert "the emergency stop of device1" in rig.trip()
    assert "no reset" in bench.reset() and device.gets_only(SAFE)


@pytest.mark.parametrize("case", CLIENTS + SERVERS + STREAMS)
def test_a_device_whose_link_was_lost_gets_its_safe_value_until_a_reset(rig, case, tmp_path):
    # Through a broker, only a device's own messages show that it is there.
    device = rig.add(case, {"measure": IN}, **{IN: 1}) if case == "mqtt" else rig.add(case)
    rig.run()
    device.holds(LIVE)
    until(lambda: case not in SERVERS or len(device.got[OUT]) > 5)
    device.stop()
    (unplugged := tmp_path / "unplugged").touch()
    assert ("stale" if case == "mqtt" else "link is lost") in rig.trip()
    if case == "own":  # Without its file, the device reads only what is written after the trip.
        device.driver.path(device.driver.incoming[0]).unlink()
    unplugged.unlink()
    device.got.clear()
    device.start()
    device.holds(SAFE)
    got = list(device.got[OUT])
    if case == "rtu client":  # The one request that was on the serial line at the trip may still arrive.
        assert got[0] in (LIVE, SAFE) and set(got[1:]) <= {SAFE}
    else:
        assert set(got) == {SAFE}
    assert device.gets_only(SAFE)
    rig.reset()
    device.holds(LIVE)
    assert rig.end() == [] and device.holds(SAFE)
    assert [point.raw_of(value) for point, value in rig.bench.devices[0].delivered.items()] == pytest.approx([SAFE])


@pytest.mark.parametrize("case", CLIENTS + SERVERS + STREAMS)
def test_an_error_in_a_driver_trips_for_good_and_is_no_lost_link(rig, case):
    device = rig.add(case)
    bench = rig.run()
    device.holds(LIVE)
    errors, read = [AttributeError("a slip")], (driver := bench.devices[0].driver).read

    def slip():
        if errors:
            raise errors.pop()
        return read()

    driver.read = slip
    assert "AttributeError: a slip" in rig.trip()
    assert device.holds(SAFE) and "a slip" in bench.reset() and "device0" in bench.fault
    assert "disconnected" not in [notice.kind for notice in bench.journal.notices]


@pytest.mark.parametrize("case", SERVERS + STREAMS)
def test_an_unarmed_server_serves_the_safe_value_from_its_first_answer(rig, case):
    device = rig.add(case)
    bench = rig.open(armed=False)
    device.holds(SAFE)
    rig.step()
    until(lambda: bench.devices[0].withheld)
    assert device.gets_only(SAFE) and device.order == [(OUT, SAFE)]
    assert bench.outgoing[0][1].raw_of(bench.devices[0].withheld[OUT][-1]) == pytest.approx(LIVE)


@pytest.mark.parametrize("case", WITH_POINTS)
def test_every_point_works_with_only_its_required_keys(rig, case):
    signals = [{"send": name} for name in ("heartbeat", "tripped", "time_s")] + [{"send": "constant", "value": 9}]
    incoming = [{"measure": IN}, {"command": "sgen.2.q_mvar"}, STOP, {"command": "reset"}]
    device = rig.add(case, *signals, *incoming, **{IN: 3, "sgen.2.q_mvar": 4, "estop": 0, "reset": 0})
    bench = rig.run()
    assert device.holds(LIVE) and device.holds(9, "constant") and device.holds(LIVE, "time_s")
    until(lambda: len(set(device.got["heartbeat"])) > 3)
    assert [value for value, _ in bench.latch(time.monotonic())] == [3, 4, 0, 0]
    assert not bench.tripped and not bench.fault and bench.devices[0].errors == 0


@pytest.mark.parametrize("case", WITH_POINTS + STREAMS)
def test_a_start_up_point_follows_arming_trips_the_end_and_the_release(rig, case):
    device = rig.add(case, MODE)
    bench = rig.run()
    assert device.holds(LIVE) and device.holds(7, "startup")
    if case not in (*SERVERS, *STREAMS, "own"):  # These read when they like.
        order = [each for each in device.order if each != ("startup", 2)]
        assert order == [(OUT, SAFE), ("startup", 7), (OUT, LIVE)]
    if case not in (*SERVERS, *STREAMS, "own", "udp"):
        until(lambda: sum(each.kind == "written" for each in list(bench.journal.exchanges)) > 5)
        assert device.got["startup"] == [7]
    bench.trip_all("a test")
    assert device.holds(SAFE) and device.holds(2, "startup")
    rig.reset()
    assert device.holds(LIVE) and device.holds(7, "startup")
    assert rig.end() == [] and device.holds(SAFE) and device.holds(2, "startup")
    assert rig.new_bench().release() == [] and device.holds(1, "startup")


@pytest.mark.parametrize("case", CLIENTS + SERVERS + STREAMS)
def test_a_device_is_made_safe_without_a_run(rig, case):
    device = rig.add(case)
    assert rig.new_bench().make_safe() == [] and device.holds(SAFE)


def test_making_safe_names_what_failed_and_nothing_is_released_past_a_stop(rig, monkeypatch):
    for module in ("bench", "device"):
        monkeypatch.setattr(f"hil.runtime.{module}.CONNECT_S", 0.0)
    there = rig.add("tcp client", MODE)
    rig.add("tcp client").stop()
    rig.add("tcp server", STOP).stop()
    first, second = rig.new_bench().make_safe()
    assert "device1 could not be put on its safe values (cannot connect" in first
    assert f"device2 could not be put on its safe values (no client has read {OUT})" in second
    assert rig.new_bench().release() == ["nothing was released: the emergency stop of device2 has sent no value"]
    assert there.order == [(OUT, SAFE), ("startup", 2)]
