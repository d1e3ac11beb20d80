"""An emulated device, as a process of its own at the other end of the link.

Each `measure` point follows the `send` point of the same name, with a first-order lag. A reactive power `command`
comes from a volt-var droop on the highest voltage that is sent. No breaker is opened.
"""

import math
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from agents.runtime.processes import ChildProcess, end_with_parent, stop
from hil.driver import CannotListen, DeviceError, Readings
from hil.drivers import driver_class
from hil.drivers.point_list import ListedPoint
from hil.points import HEARTBEAT
from hil.runtime.device_state import DeviceWiring
from hil.runtime.packing import pack_wiring, unpack_wiring

CYCLE_S, LAG_S, START_S = 0.05, 0.3, 60.0
DROOP_PU = (1.0, 1.04)
"""The voltages at which the droop begins to absorb reactive power, and at which it absorbs the most."""
Q_OF_RANGE = 0.44 / 1.5
"""The most reactive power as a share of the plausible range: 0.44 of the rating, where the range is 1.5 times that."""


@contextmanager
def emulating(wirings: Sequence[DeviceWiring]) -> Iterator[None]:
    """Runs one emulator process for each device, during the `with` block. Raises DeviceError if one fails."""
    children: list[ChildProcess] = []
    with tempfile.TemporaryDirectory() as folder:
        try:
            for number, wiring in enumerate(wirings):
                # A point list can be too long for a command line or the environment. Only we can read the folder.
                Path(folder, f"{number}.wiring").write_text(pack_wiring(wiring), "ascii")
                children.append(ChildProcess.python(__name__, str(Path(folder, str(number)))))
            deadline_s = time.monotonic() + START_S
            for number, (wiring, child) in enumerate(zip(wirings, children, strict=True)):
                status_file = Path(folder, str(number))
                while not status_file.exists() and not child.ended() and time.monotonic() < deadline_s:
                    time.sleep(0.02)
                if failure := status_file.read_text("utf-8") if status_file.exists() else "it did not start":
                    raise DeviceError(f"the emulator of {wiring.settings.name}: {failure}")
            yield
        finally:
            stop(children)


class EmulatedDevice:
    """The device's end of a link, with a first-order lag on its outputs and a volt-var droop as its commands."""

    def __init__(self, wiring: DeviceWiring) -> None:
        self._wiring, self._received = wiring, dict[str, float]()
        self._vm_pu = 0.0
        """The highest voltage that it is sent."""
        self._commanded = {point.name for point in wiring.settings.wired if point.command}
        settings = wiring.settings.counterpart().model_copy(update={"period": CYCLE_S})
        self.driver = driver_class(settings)(settings, self.receive, lambda message: None, wiring.simulated)
        # A control centre leaves the switches as they are.
        self._sent = [
            point
            for point in self.driver.outgoing
            if not (isinstance(point, ListedPoint) and point.is_switch and point.name in self._commanded)
        ]
        self._values = {point.name: self._target(point.name) for point in self._sent}

    def receive(self, readings: Readings) -> None:
        for point, raw in readings.items():
            if not point.send:
                self._received[point.name] = 0.0 if raw is None or math.isnan(raw) else point.value_of(raw)

    def cycle(self) -> None:
        self.receive(self.driver.read())
        self._vm_pu = max((pu for name, pu in self._received.copy().items() if name.endswith(".vm_pu")), default=0.0)
        values, plate = self._values, self._wiring.simulated
        for name, value in values.items():
            if name == HEARTBEAT:
                values[name] = (value + 1) % 100
            elif name.endswith(".soc_percent"):
                charged_wh = 1e6 * values.get(name.replace("soc_percent", "p_mw"), 0.0) * CYCLE_S / 3600
                values[name] = min(max(value + 100 * charged_wh / plate.max_wh, 0), 100) if plate else value
            else:
                values[name] += (self._target(name) - value) * CYCLE_S / LAG_S
        if values:
            self.driver.write({point: point.raw_of(values[point.name]) for point in self._sent})

    def _target(self, name: str) -> float:
        (table, column), highest = (
            (name.partition(".")[0], name.rpartition(".")[2]),
            self._wiring.ranges.get(name, (0, 0))[1],
        )
        if name not in self._commanded:
            return self._received.get(name, {"soc_percent": 50.0, "vm_pu": 1.0}.get(column, 0.0))
        if column == "q_mvar":
            return -Q_OF_RANGE * highest * min(max((self._vm_pu - DROOP_PU[0]) / (DROOP_PU[1] - DROOP_PU[0]), 0), 1)
        return 1.0 if column in ("vm_pu", "in_service", "closed") else highest / 1.5 if table == "sgen" else 0.0


def main() -> None:
    end_with_parent()
    status_file = Path(sys.argv[1])
    device = EmulatedDevice(unpack_wiring((wiring_file := status_file.with_suffix(".wiring")).read_text("ascii")))
    wiring_file.unlink()
    while True:
        failure = ""
        try:
            device.driver.open()
            while True:
                device.cycle()
                _report_start(status_file, "")
                time.sleep(CYCLE_S)
        except (DeviceError, OSError) as error:
            # As a client it starts before there is a server.
            failure = str(error) if isinstance(error, CannotListen) else ""
        _report_start(status_file, failure)
        with suppress(Exception):
            device.driver.close()
        time.sleep(4 * CYCLE_S)


def _report_start(status_file: Path, failure: str) -> None:
    """Tells the waiting run, once, that the emulator has started. `failure` is empty if that has worked."""
    if not status_file.exists():
        status_file.with_suffix(".new").write_text(failure, "utf-8")
        status_file.with_suffix(".new").replace(status_file)


if __name__ == "__main__":
    main()
