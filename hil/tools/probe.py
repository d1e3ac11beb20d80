"""Reads every point of a device once. It writes nothing."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from hil.driver import BadQuality, DeviceError, Driver, Nameplate, Readings
from hil.drivers import driver_class
from hil.points import Point
from hil.runtime.device import describe_error
from hil.runtime.device_state import DeviceState, DeviceWiring
from hil.runtime.journal import ExchangeLog

IMPLAUSIBLY_SMALL = 1e-9
"""A value that is not zero, but below this share of its range, is probably a float in the wrong byte order."""


@dataclass(frozen=True)
class PointProbe:
    """What the probe found for one point: its bytes or text on the wire, its raw number, and any problem."""

    point: Point
    wire: str
    raw: float | None
    verdict: str
    """The problem, with a hint. Empty if the value is plausible, or if there was nothing to read."""


@dataclass
class DeviceProbe:
    """What the probe found for one device. `problems` are those of the link or the device as a whole."""

    name: str
    findings: list[PointProbe] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    nameplate: Nameplate | None = None

    @property
    def passed(self) -> bool:
        """Whether neither the device nor any of its points has a problem."""
        return not self.problems and not any(finding.verdict for finding in self.findings)


def probe(wiring: DeviceWiring, wait_s: float) -> DeviceProbe:
    """Reads each point of a device once. A device that sends by itself gets `wait_s` seconds to do so."""
    settings, result, received = wiring.settings, DeviceProbe(wiring.settings.name), dict[Point, float | None]()
    state = DeviceState(wiring, ExchangeLog(), math.inf)

    def receive(readings: Readings) -> None:
        received.update(readings)

    def warn(message: str) -> None:
        if message not in result.problems and len(result.problems) < 5:
            result.problems.append(message)

    try:
        driver = driver_class(settings)(settings, receive, warn, wiring.simulated)
    except DeviceError as error:
        return DeviceProbe(settings.name, problems=[str(error)])
    try:
        driver.open()
        state.apply_nameplate(driver.nameplate, driver.limits)
        result.nameplate, deadline_s = driver.nameplate, time.monotonic() + wait_s
        if state.rating_mismatch:
            result.problems.append(state.rating_mismatch)
        try:
            receive(driver.read())
            while not received.keys() >= state.input_channels.keys() and time.monotonic() < deadline_s:
                time.sleep(0.02)
        except Exception as error:
            warn(describe_error(error))
        result.findings = [
            _check_point(driver, point, received, _plausibility_check(state, point)) for point in settings.wired
        ]
    except Exception as error:
        warn(describe_error(error))
    finally:
        with suppress(Exception):
            driver.close()
    return result


def _plausibility_check(state: DeviceState, point: Point) -> Callable[[float], bool]:
    limits = (state.input_channels.get(point) or state.output_channels[point]).limits
    low, high = state.wiring.ranges.get(point.name, (-1e15, 1e15))
    low, high = (limits.min if limits.min > -math.inf else low), (limits.max if limits.max < math.inf else high)

    def plausible(raw: float) -> bool:
        if point.send and raw == 0:
            return True
        return low <= point.value_of(raw) <= high and not 0 < abs(raw * point.scale) < IMPLAUSIBLY_SMALL * min(
            high - low, 1
        )

    return plausible


def _check_point(driver: Driver, point: Point, received: Readings, plausible: Callable[[float], bool]) -> PointProbe:
    wire, hint = "", ""
    with suppress(Exception):
        wire, hint = driver.inspect(point, plausible)
    if (raw := received.get(point)) is None:
        verdict = "" if point.send or point in received else "nothing came"
    elif isinstance(raw, BadQuality):
        verdict = f"flagged as {raw.flag}"
    else:
        verdict = "" if plausible(raw) else "not a number" if math.isnan(raw) else "implausible"
    return PointProbe(point, wire, raw, "; ".join(filter(None, [verdict, hint])))
