"""All that is known of one device, and what follows from it. It does no I/O, and is told the time."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from hil.driver import Nameplate, Readings
from hil.interlock import Inlet, Limits, Outlet
from hil.journal import Journal
from hil.numbers import span_of
from hil.points import ESTOP, HEARTBEAT, RESET, SIGNALS, TRIPPED, DeviceSettings, Point

SMALLER = 1.05
"""How far the simulated rating may pass the scaled nameplate."""


@dataclass(frozen=True)
class Wiring:
    """A device, and what the simulated grid says of it. Powers are the real device's."""

    settings: DeviceSettings
    simulated: Nameplate | None = None
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """What is plausible for each quantity."""


class Panel:
    def __init__(self, wiring: Wiring, journal: Journal, step_s: float, alarm: Callable[[str | None], None]) -> None:
        """`alarm` is told of an emergency stop, and with None of a reset."""
        self.wiring, self._journal, self._step_s, self._alarm = wiring, journal, step_s, alarm
        self.settings = settings = wiring.settings
        self.name, self.timeout_s = settings.name, settings.timeout_s
        self.inlets = {p: Inlet(p, self._incoming(p, 1.0), self.timeout_s) for p in settings.wired if not p.send}
        self.outlets = {p: Outlet(p, Limits.of(p, Limits())) for p in settings.wired if p.send}
        self._heartbeats = [inlet for inlet in self.inlets.values() if inlet.point.name == HEARTBEAT]
        self.watched: list[tuple[Panel, Inlet]] = []
        """The readings that it must not be without."""
        self.guarded = bool(self.outlets) and (not settings.serves or any(p.safe is not None for p in self.outlets))
        self.tripped, self.trips, self.mismatch = "", 0, ""
        self.offered: tuple[Sequence[float], float] | None = None
        self.failing_s = math.inf
        """Since when its link has not worked."""
        self._beats = 0

    def learn(self, nameplate: Nameplate | None, limits: Callable[[Point], tuple[float, float, float] | None]) -> None:
        """What the device says of itself. The file can narrow its limits, but not widen them."""
        for point, outlet in self.outlets.items():
            if (raws := limits(point)) is not None:
                low, safe, high = sorted(map(point.value_of, raws))
                plate = Limits(low, high, safe)
                given = Limits.of(point, plate)
                bounds = Limits(plate.clip(given.min), plate.clip(given.max))
                outlet.limits = Limits(bounds.min, bounds.max, bounds.clip(given.safe), given.rate)
        simulated, scale = self.wiring.simulated, self.settings.power_scale
        if nameplate is not None and simulated is not None and nameplate.max_w > 0:
            ratio = simulated.max_w / nameplate.max_w
            self.mismatch = (
                f"{self.settings.simulated} is rated {scale * simulated.max_w / 1000:.4g} kW, but the nameplate's "
                f"{nameplate.max_w / 1000:.4g} kW make only {scale * nameplate.max_w / 1000:.4g} kW at a power_scale "
                f"of {scale:g}; raise that to {scale * ratio:.3g}"
            ) * (ratio > SMALLER)
            for point, inlet in self.inlets.items():
                inlet.limits = self._incoming(point, 1 / ratio if point.is_power and 0 < ratio < 1 else 1.0)

    @property
    def unlimited(self) -> list[Point]:
        """The points that keep it from being armed."""
        written = () if self.settings.serves else self.outlets.values()
        return [each.point for each in written if each.point.name not in SIGNALS["send"] and not each.limits.complete]

    def take(self, readings: Readings, at_s: float, armed: bool = False) -> None:
        for point, raw in readings.items():
            value = None if raw is None else point.value_of(float(raw))
            if (inlet := self.inlets.get(point)) is None:
                compare = armed and self.offered and not self.tripped and value is not None
                if compare and self.outlets[point].read_back(value or 0.0, at_s) > self.timeout_s:
                    self.trip(f"{point.name} reads back as {value:.6g}, not as it was written")
                continue
            before = inlet.reading[0]
            if wrong := inlet.take(value, at_s):
                self._journal.note("rejected", self.name, f"{point.name} {wrong}", point.name)
            if point.name == ESTOP and value not in (0.0, None):
                self._alarm(f"the emergency stop of {self.name}")
            elif point.name == RESET and value and not wrong and before == 0:
                self._alarm(None)

    def is_stale(self, inlet: Inlet, now_s: float) -> bool:
        """A device whose heartbeat stands still is frozen, whatever it answers."""
        return inlet.is_stale(now_s) or any(beat.is_stale(now_s) for beat in self._heartbeats)

    def latch(self, now_s: float) -> list[tuple[float, float]]:
        latched = [inlet.latch(now_s) for inlet in self.inlets.values()]
        if self._heartbeats and any(beat.is_stale(now_s) for beat in self._heartbeats):
            return [(math.nan, age_s) for _, age_s in latched]
        return latched

    def watch(self, now_s: float) -> None:
        if self.offered is None or self.tripped or not self.guarded:
            return
        if self._stalled(now_s):
            self.trip("the run has stalled")
        elif now_s - self.failing_s > self.timeout_s:
            self.trip("its link is lost")
        for panel, inlet in self.watched:
            if panel.is_stale(inlet, now_s):
                self.trip(f"{inlet.point.name} from {panel.name} is stale")
            elif inlet.point.name == ESTOP and inlet.reading[0]:
                self.trip(f"the emergency stop of {panel.name}")

    def trip(self, why: str) -> None:
        if self.guarded and not self.tripped:
            self.tripped, self.trips = why, self.trips + 1
            self._journal.note("tripped", self.name, why)

    def reset(self) -> None:
        if self.tripped:
            self.tripped = ""
            self._journal.note("reset", self.name, "it follows the run again")

    def outputs(self, now_s: float, resting: bool) -> dict[Point, float]:
        """The raw numbers to send now. At rest, a point with no safe value goes on as long as the run does."""
        assert self.offered is not None
        stalled = self._stalled(now_s)
        self._beats += not stalled
        for outlet, value in zip(self.outlets.values(), self.offered[0], strict=True):
            if (name := outlet.point.name) in (HEARTBEAT, TRIPPED):
                outlet.value = self._beats % _wraps_at(outlet.point) if name == HEARTBEAT else float(value or resting)
            elif (resting and not math.isnan(outlet.limits.safe)) or (stalled and self.settings.serves):
                outlet.rest(now_s)
            elif wrong := outlet.pass_on(value, now_s):
                self._journal.note("limited", self.name, f"{name} {wrong}", name)
        return {point: point.raw_of(outlet.value) for point, outlet in self.outlets.items()}

    def _stalled(self, now_s: float) -> bool:
        return self.offered is not None and now_s - self.offered[1] > self._step_s + self.timeout_s

    def _incoming(self, point: Point, wider: float) -> Limits:
        """A command needs no range of ours, as the simulated device clips it."""
        low, high = self.wiring.ranges.get(point.name if point.measure else "", (-math.inf, math.inf))
        return Limits.of(point, Limits(low * wider, high * wider))


def _wraps_at(point: Point) -> int:
    if getattr(point, "table", "") in ("coil", "discrete"):
        return 2
    return int(min(2**15 - 1, span_of(getattr(point, "type", None) or "int16")[1], point.max or math.inf)) + 1
