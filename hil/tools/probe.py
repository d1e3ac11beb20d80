"""Reads every point of a device once. It writes nothing."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from hil.driver import Driver, Nameplate, Readings
from hil.drivers import driver_class
from hil.points import Point
from hil.runtime.device import explain
from hil.runtime.device_state import DeviceState, DeviceWiring
from hil.runtime.journal import ExchangeLog

SPECK = 1e-9
"""A share of its range so small that a value which is not zero is more likely a float with its bytes mixed up."""


@dataclass(frozen=True)
class PointProbe:
    point: Point
    wire: str
    raw: float | None
    verdict: str
    """Empty if it is plausible, or if there was nothing to read."""


@dataclass
class DeviceProbe:
    name: str
    findings: list[PointProbe] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    nameplate: Nameplate | None = None

    @property
    def passed(self) -> bool:
        return not self.problems and not any(finding.verdict for finding in self.findings)


def probe(wiring: DeviceWiring, wait_s: float) -> DeviceProbe:
    """A device that sends by itself gets `wait_s` to do so."""
    settings, survey, got = wiring.settings, DeviceProbe(wiring.settings.name), dict[Point, float | None]()
    panel = DeviceState(wiring, ExchangeLog(), math.inf, lambda why: None)

    def hear(readings: Readings) -> None:
        got.update(readings)

    def warn(words: str) -> None:
        survey.problems += [words] * (words not in survey.problems and len(survey.problems) < 5)

    driver = driver_class(settings)(settings, hear, warn, wiring.simulated)
    try:
        driver.open()
        panel.learn(driver.nameplate, driver.limits)
        survey.nameplate, deadline_s = driver.nameplate, time.monotonic() + wait_s
        survey.problems += [panel.mismatch] * bool(panel.mismatch)
        try:
            hear(driver.read())
            while not got.keys() >= panel.inlets.keys() and time.monotonic() < deadline_s:
                time.sleep(0.02)
        except Exception as error:
            warn(explain(error))
        survey.findings = [_judge(driver, point, got, _plausibility(panel, point)) for point in settings.wired]
    except Exception as error:
        warn(explain(error))
    finally:
        with suppress(Exception):
            driver.close()
    return survey


def _plausibility(panel: DeviceState, point: Point) -> Callable[[float], bool]:
    limits = (panel.inlets.get(point) or panel.outlets[point]).limits
    low, high = panel.wiring.ranges.get(point.name, (-1e15, 1e15))
    low, high = (limits.min if limits.min > -math.inf else low), (limits.max if limits.max < math.inf else high)

    def plausible(raw: float) -> bool:
        if point.send and raw == 0:
            return True
        return low <= point.value_of(raw) <= high and not 0 < abs(raw * point.scale) < SPECK * min(high - low, 1)

    return plausible


def _judge(driver: Driver, point: Point, got: Readings, plausible: Callable[[float], bool]) -> PointProbe:
    wire, remedy = "", ""
    with suppress(Exception):
        wire, remedy = driver.inspect(point, plausible)
    if (raw := got.get(point)) is None:
        verdict = "" if point.send or point in got else "nothing came"
    else:
        verdict = "" if plausible(raw) else "not a number" if math.isnan(raw) else "implausible"
    return PointProbe(point, wire, raw, "; ".join(filter(None, [verdict, remedy])))
