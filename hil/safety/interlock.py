"""The checks on each incoming and outgoing value. Values are the real device's, and times are monotonic seconds."""

import math
from collections import deque
from dataclasses import dataclass

from hil.points import ESTOP, HEARTBEAT, Point

READ_BACK_SHARE = 0.02
"""How far a read-back may differ from the written value, as a share of the point's range."""
FLOAT32_ROUNDING = 2.0**-23


@dataclass(frozen=True)
class PointLimits:
    """A point's range and safe value, in its unit, and its greatest rate of change, in that unit per second."""

    min: float = -math.inf
    max: float = math.inf
    safe: float = math.nan
    rate: float = math.inf

    @classmethod
    def of(cls, point: Point, default: "PointLimits") -> "PointLimits":
        """The limits that the scenario gives for the point, with `default` for those that it leaves out."""
        return cls(
            **{name: getattr(default, name) if (own := getattr(point, name)) is None else own for name in vars(default)}
        )

    @property
    def complete(self) -> bool:
        """Whether `min`, `safe` and `max` are all known, as arming requires."""
        return math.isfinite(self.min + self.safe + self.max)

    def clip(self, value: float) -> float:
        """The value, held to the range."""
        return min(max(value, self.min), self.max)

    def refusal(self, value: float, offset: float) -> str:
        """Why an incoming value is not taken. Empty if it is in the range, but for the rounding of its raw number.

        A limit such as 0.1 is a little larger as a 32-bit float. `offset` is the point's.
        """
        if not math.isfinite(value):
            return "is not a number"
        if abs(value - self.clip(value)) > FLOAT32_ROUNDING * abs(value - offset):
            return f"is {value:.6g}, outside {self.min:.6g} to {self.max:.6g}"
        return ""

    def slewed(self, last: float, value: float, elapsed_s: float) -> float:
        """The value, held to what the rate allows in `elapsed_s` after the value `last`."""
        if self.rate == math.inf or math.isnan(last):
            return value
        return min(max(value, last - self.rate * elapsed_s), last + self.rate * elapsed_s)


class InputChannel:
    """An incoming point. A reading that fails a check is not taken, so the one before it goes on ageing."""

    def __init__(self, point: Point, limits: PointLimits, timeout_s: float) -> None:
        self.point, self.limits, self._timeout_s = point, limits, timeout_s
        self.reading = math.nan, -math.inf
        """The value and its time, as one object, as another thread reads it."""
        self.taken, self.fresh_since_s = 0, math.inf
        """How many readings were taken, and since when it has not been stale."""
        self._ramp, self._latched = (math.nan, 0.0), self.reading

    def receive(self, value: float | None, at_s: float) -> str:
        """Stores a reading if it passes the checks. Returns what is wrong with it, or an empty string."""
        (last, last_s), limits = self.reading, self.limits
        if value is None:
            if self.point.name != HEARTBEAT:
                self.reading = math.nan, at_s
        elif self.point.name == ESTOP:
            # A value that is not taken would leave the last 0 standing.
            self.reading = value, at_s
        elif why := limits.refusal(value, self.point.offset):
            return why
        elif self.point.measure and abs(value - last) > limits.rate * abs(at_s - last_s):
            return f"jumped from {last:.6g} to {value:.6g}, faster than its rate"
        elif (value := limits.clip(value)) != last or self.point.name != HEARTBEAT:
            if self.is_stale(at_s):
                self.fresh_since_s = at_s
            self.reading, self.taken = (value, at_s), self.taken + 1
        return ""

    def is_stale(self, now_s: float) -> bool:
        """Whether the last good reading is older than the device's timeout."""
        return now_s - self.reading[1] > self._timeout_s

    def latch(self, now_s: float) -> tuple[float, float]:
        """The value, which is NaN if it is stale, and its age. A command ramps at its `rate`.

        A relay may give its command to a breaker only once, so that reaches the next step however long the steps are.
        """
        earlier, self._latched = self._latched, self.reading
        value, at_s = self._latched
        is_due = self.point.command and self.point.is_switch and self._latched is not earlier
        if now_s - at_s > self._timeout_s and not is_due:
            value = math.nan
        if self.point.command and self.limits.rate < math.inf:
            last, last_s = self._ramp
            if math.isnan(last):
                last, last_s = self.limits.clip(0.0 if math.isnan(self.limits.safe) else self.limits.safe), now_s
            self._ramp = value if math.isnan(value) else self.limits.slewed(last, value, now_s - last_s), now_s
            value = self._ramp[0]
        return value, max(now_s - at_s, 0.0)


class OutputChannel:
    """An outgoing point. It starts from its safe value, and goes back to that at once."""

    def __init__(self, point: Point, limits: PointLimits) -> None:
        self.point, self.limits = point, limits
        self.value, self._at_s = math.nan, math.nan
        self._differs_s, self._has_matched = math.inf, False
        self._given: deque[tuple[float, float]] = deque()
        """The times and values of the latest writes."""

    def pass_on(self, value: float, now_s: float) -> str:
        """Sets `value` to the given one, held to the limits. Returns what was wrong with it, or an empty string."""
        limits = self.limits
        if math.isnan(value):
            self.rest(now_s)
            return "" if math.isnan(limits.safe) else "has no value, so it gets its safe one"
        last, elapsed_s = (limits.safe, 0.0) if math.isnan(self._at_s) else (self.value, now_s - self._at_s)
        self.value, self._at_s = limits.slewed(last, clipped := limits.clip(value), elapsed_s), now_s
        return (
            ""
            if math.isclose(clipped, value, rel_tol=1e-4, abs_tol=1e-12)
            else f"is {value:.6g}, and is held to {clipped:.6g}"
        )

    def rest(self, now_s: float) -> None:
        """Sets `value` to the safe value at once, whatever the rate limit."""
        self.value, self._at_s, self._differs_s, self._has_matched = self.limits.safe, now_s, math.inf, False

    def note_write(self, now_s: float, timeout_s: float) -> None:
        """Keeps the values that a device which lags by up to `timeout_s` may still report."""
        self._given.append((now_s, self.value))
        while len(self._given) > 1 and self._given[1][0] < now_s - timeout_s:
            self._given.popleft()

    def read_back(self, value: float, now_s: float) -> float:
        """The seconds for which the device's read-back has differed from the written value. 0 if it agrees.

        Infinite if it had taken a value and has lost it, as in a restart: the next write would hide that.
        """
        if (tolerance := read_back_tolerance(self.point, self.limits)) == math.inf:
            return 0.0
        if abs(value - self.value) <= tolerance:
            self._differs_s, self._has_matched = math.inf, True
            return 0.0
        given = [self.value, *(each for _, each in self._given)]
        if self._has_matched and not min(given) - tolerance <= value <= max(given) + tolerance:
            return math.inf
        self._differs_s = min(self._differs_s, now_s)
        return max(now_s - self._differs_s, 0.0)


def read_back_tolerance(point: Point, limits: PointLimits) -> float:
    """How far a value may read back from the written one, in the point's unit. Infinite if it has no range."""
    if point.value is not None:
        return 1e-6 * (abs(point.value) + abs(point.offset))
    if not limits.complete:
        return math.inf
    span, step = limits.max - limits.min, abs(point.scale)
    # Where the type is not given, a range of less than one raw step shows that the numbers are not whole.
    is_whole = not (getattr(point, "type", None) or "").startswith("float") and step <= span
    return READ_BACK_SHARE * span + (0.51 * step if is_whole else 0.0)


def reads_back_as(point: Point, held: float, wanted: float) -> bool:
    """Whether the raw number that a device holds is the wanted one, but for its rounding."""
    limits = PointLimits.of(point, PointLimits(point.value_of(wanted), point.value_of(wanted)))
    return abs((held - wanted) * point.scale) <= read_back_tolerance(point, limits)
