"""The state of one device: its readings, its set-points, and when it must trip. It does no I/O and reads no clock."""

import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from hil.driver import STALE, BadQuality, Nameplate, Readings
from hil.drivers.codec import span_of
from hil.drivers.commands import SingleShot
from hil.points import ESTOP, HEARTBEAT, RESET, SIGNALS, STARTUP, TRIPPED, DeviceSettings, Point
from hil.runtime.journal import ExchangeLog
from hil.safety.estop import EmergencyStop
from hil.safety.interlock import InputChannel, OutputChannel, PointLimits

MAX_SINGLE_SHOTS = 100
"""Of one point. If more commands wait, the oldest are left out."""
RATING_TOLERANCE = 1.05
"""The greatest ratio of the simulated rated power to the real device's, after `power_scale`."""


@dataclass(frozen=True)
class DeviceWiring:
    """A device's settings, with the ratings and ranges of its simulated element. Powers are the real device's."""

    settings: DeviceSettings
    simulated: Nameplate | None = None
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """The least and the greatest plausible value of each quantity, in its unit at the real device."""


class DeviceState:
    """The channels, emergency stops and trip of one device. Times are monotonic seconds."""

    def __init__(
        self,
        wiring: DeviceWiring,
        journal: ExchangeLog,
        step_s: float,
        trip_all: Callable[[str], object] = lambda why: None,
        reset_all: Callable[[], object] = lambda: None,
    ) -> None:
        """`trip_all` is called on an emergency stop, with its cause, and `reset_all` on a `reset` point."""
        self.wiring, self._journal, self._step_s = wiring, journal, step_s
        self._trip_all, self._reset_all = trip_all, reset_all
        self.settings = settings = wiring.settings
        self.name, self.timeout_s = settings.name, settings.timeout_s
        self.input_channels = {
            p: InputChannel(p, self._incoming(p, 1.0), self.timeout_s) for p in settings.wired if not p.send
        }
        self.output_channels = {p: OutputChannel(p, PointLimits.of(p, PointLimits())) for p in settings.wired if p.send}
        self._heartbeats = [channel for channel in self.input_channels.values() if channel.point.name == HEARTBEAT]
        self.watched: list[tuple[DeviceState, InputChannel]] = []
        """The readings, of any device, that trip this device when they go stale."""
        self.own_stops = {
            p: EmergencyStop(settings, i, self._heartbeats) for p, i in self.input_channels.items() if p.name == ESTOP
        }
        self.stops = list(self.own_stops.values())
        """The emergency stops of all devices."""
        self.can_trip = bool(self.output_channels) and (
            not settings.serves or any(p.safe is not None for p in self.output_channels)
        )
        """Whether the device is written to, or is served a point with a safe value."""
        self.tripped = ""
        """The cause of its trip. Empty while it is not tripped."""
        self.trips = 0
        self.rating_mismatch = ""
        """Why the real device is too small for the simulated element. Empty if it is not."""
        self.offered: tuple[Sequence[float], float] | None = None
        """The last step's values for the outgoing points, and their time. None before the first step."""
        self.failing_s = math.inf
        """Since when its link has not worked. Infinite while it works."""
        self.fault = ""
        """The first error in the code of its driver or of gridloop. Its trip cannot be reset."""
        self._beats = 0
        self._single_shots: dict[Point, deque[float]] = {}
        """The commands that no step has got yet, by point."""

    def apply_nameplate(
        self, nameplate: Nameplate | None, limits: Callable[[Point], tuple[float, float, float] | None]
    ) -> None:
        """Takes the ratings and limits that the device reports. The scenario can narrow them, but not widen them."""
        for point, channel in self.output_channels.items():
            if (raws := limits(point)) is not None:
                low, safe, high = sorted(map(point.value_of, raws))
                plate = PointLimits(low, high, safe)
                given = PointLimits.of(point, plate)
                bounds = PointLimits(plate.clip(given.min), plate.clip(given.max))
                channel.limits = PointLimits(bounds.min, bounds.max, bounds.clip(given.safe), given.rate)
        simulated, scale = self.wiring.simulated, self.settings.power_scale
        if nameplate is not None and simulated is not None and nameplate.max_w > 0:
            ratio = simulated.max_w / nameplate.max_w
            if ratio > RATING_TOLERANCE:
                self.rating_mismatch = (
                    f"{self.settings.simulated} is rated {scale * simulated.max_w / 1000:.4g} kW, but the nameplate's "
                    f"{nameplate.max_w / 1000:.4g} kW make only {scale * nameplate.max_w / 1000:.4g} kW at a "
                    f"power_scale of {scale:g}; raise that to {scale * ratio:.3g}"
                )
            else:
                self.rating_mismatch = ""
            for point, incoming in self.input_channels.items():
                incoming.limits = self._incoming(point, 1 / ratio if point.is_power and 0 < ratio < 1 else 1.0)

    @property
    def points_without_limits(self) -> list[Point]:
        """The written points that lack `min`, `safe` or `max`, and so keep the device from being armed."""
        written = () if self.settings.serves else self.output_channels.values()
        return [each.point for each in written if each.point.name not in SIGNALS["send"] and not each.limits.complete]

    @property
    def waiting(self) -> str:
        """The name of an emergency stop that has never been clear, if any. Until then, safe values go out."""
        return next((stop.name for stop in self.stops if self.can_trip and not stop.was_cleared), "")

    def receive(self, readings: Readings, at_s: float, driven: bool = False) -> None:
        """Checks and stores raw readings, and acts on an emergency stop or a reset among them.

        `driven` says whether the device holds live set-points, with which its read-backs must agree.
        """
        wants_reset = False
        for point, raw in readings.items():
            value = None if raw is None or isinstance(raw, SingleShot) else point.value_of(float(raw))
            if (channel := self.input_channels.get(point)) is None:
                compare = driven and not self.tripped and value is not None
                if compare and self.output_channels[point].read_back(value or 0.0, at_s) > self.timeout_s:
                    self.trip(f"{point.title} reads back as {value:.6g}, not as it was written")
                continue
            before, before_s = channel.reading
            # A message may arrive while the device is polled, and is newer than the answer to that poll.
            if at_s < before_s and point.name != ESTOP:
                continue
            if wrong := channel.receive(value, at_s):
                wrong = f"is flagged as {raw.flag} by the device" if isinstance(raw, BadQuality) else wrong
                self._journal.note("rejected", self.name, f"{point.title} {wrong}", point.name)
            elif isinstance(raw, SingleShot):
                self._single_shots.setdefault(point, deque(maxlen=MAX_SINGLE_SHOTS)).append(point.value_of(raw))
            if point.name == ESTOP and value != 0:
                self._trip_all(self.own_stops[point].trip_cause(at_s) or self.own_stops[point].name)
            elif point.name == RESET and value and not wrong and before == 0:
                wants_reset = True
        # Last, as the same message may press the emergency stop.
        if wants_reset:
            self._reset_all()

    def is_stale(self, channel: InputChannel, now_s: float) -> bool:
        """Whether a reading is too old. All readings are while the device's heartbeat stands still."""
        return channel.is_stale(now_s) or any(beat.is_stale(now_s) for beat in self._heartbeats)

    def latch(self, now_s: float) -> list[tuple[float, float]]:
        """For each incoming point, its value (NaN if stale) and its age in seconds."""
        latched = [channel.latch(now_s) for channel in self.input_channels.values()]
        if any(self._single_shots.copy().values()):
            shots = map(self._single_shots.get, self.input_channels)
            latched = [(due.popleft(), own[1]) if due else own for own, due in zip(latched, shots, strict=True)]
        if self._heartbeats and any(beat.is_stale(now_s) for beat in self._heartbeats):
            return [(math.nan, age_s) for _, age_s in latched]
        return latched

    def watch(self, now_s: float) -> None:
        """Trips the device if it must, and all devices if an emergency stop is no longer clear."""
        for stop in self.stops:
            if (why := stop.trip_cause(now_s)) and stop.was_cleared and self.offered is not None:
                self._trip_all(why)
        if not self.tripped and (why := self._cause_to_trip(now_s, self.timeout_s)):
            self.trip(why)

    def lose_link(self, why: str) -> None:
        """Trips the device for a lost link. Before the first step it holds no live value, and does not trip."""
        if self.offered is not None:
            self.trip(f"its link is lost: {why}")

    def withdraw_stops(self, now_s: float) -> None:
        """The source of its emergency stops is lost, so their last values count no longer."""
        for stop in self.own_stops.values():
            stop.withdraw(now_s)
        self.watch(now_s)

    def trip(self, why: str) -> None:
        """Latches a trip with the cause `why`, if the device can trip and is not tripped yet."""
        if self.can_trip and not self.tripped:
            self.tripped, self.trips = why, self.trips + 1
            self._journal.note("tripped", self.name, why)

    def reset(self, now_s: float) -> str:
        """Clears the trip. Returns why the device stays tripped, or an empty string."""
        if not self.tripped:
            return ""
        if not (why := self.fault or self._cause_to_trip(now_s, 0.0)):
            self.tripped = ""
            self._journal.note("reset", self.name, "it follows the run again")
        return why

    def outputs(self, now_s: float, use_safe: bool) -> dict[Point, float]:
        """The raw numbers to send now. With `use_safe`, each point that has a safe value gets that."""
        assert self.offered is not None
        stalled = self._stalled(now_s)
        self._beats += not stalled
        for (point, channel), value in zip(self.output_channels.items(), self.offered[0], strict=True):
            if point.name == TRIPPED:
                channel.value = float(value or use_safe)
            elif use_safe and (point.name == STARTUP or not math.isnan(channel.limits.safe)):
                channel.rest(now_s)
            elif point.name == HEARTBEAT:
                channel.value = self._beats % _wraps_at(point)
            elif point.value is not None:
                channel.value = point.value
            elif stalled and self.settings.serves:
                channel.rest(now_s)
            elif wrong := channel.pass_on(value, now_s):
                self._journal.note("limited", self.name, f"{point.title} {wrong}", point.name)
        raws = {point: point.raw_of(channel.value) for point, channel in self.output_channels.items()}
        return {point: STALE if math.isnan(raw) else raw for point, raw in raws.items()} if stalled else raws

    def safe_raws(self) -> dict[Point, float]:
        """The raw safe value of each point that has one."""
        safe = {point: channel.limits.safe for point, channel in self.output_channels.items()}
        return {point: point.raw_of(value) for point, value in safe.items() if not math.isnan(value)}

    def idle_raws(self) -> dict[Point, float]:
        """The raw numbers to send when there is no step: safe values and constants, and else 0, or NaN if served."""
        unknown = math.nan if self.settings.serves else 0.0
        idle = {p: 1.0 if p.name == TRIPPED else unknown if p.value is None else p.value for p in self.output_channels}
        return {point: point.raw_of(value) for point, value in idle.items()} | self.safe_raws()

    def _cause_to_trip(self, now_s: float, link_grace_s: float) -> str:
        if self.offered is None or not self.can_trip:
            return ""
        if self._stalled(now_s):
            return "the run has stalled"
        if now_s - self.failing_s > link_grace_s:
            return "its link is lost"
        stale = ((state, channel) for state, channel in self.watched if state.is_stale(channel, now_s))
        return next((f"{channel.point.title} from {state.name} is stale" for state, channel in stale), "")

    def _stalled(self, now_s: float) -> bool:
        return self.offered is not None and now_s - self.offered[1] > self._step_s + self.timeout_s

    def _incoming(self, point: Point, wider: float) -> PointLimits:
        """The limits of an incoming point. A command gets no default range, as the simulated device clips it."""
        low, high = self.wiring.ranges.get(point.name if point.measure else "", (-math.inf, math.inf))
        return PointLimits.of(point, PointLimits(low * wider, high * wider))


def _wraps_at(point: Point) -> int:
    if getattr(point, "table", "") in ("coil", "discrete"):
        return 2
    return int(min(2**15 - 1, span_of(getattr(point, "type", None) or "int16")[1], point.max or math.inf)) + 1
