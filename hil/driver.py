"""The interface that every protocol's driver implements, built in or the user's own."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeAlias, TypeVar

from hil.points import DeviceSettings, Point

S = TypeVar("S", bound=DeviceSettings)
SERVER_START_S = 120.0
"""How long the `open` of a driver that serves may take."""
Readings: TypeAlias = Mapping[Point, float | None]
"""Raw numbers by point, as on the wire. NaN is an invalid value that the device sent. None withdraws a command."""


class BadQuality(float):
    """A NaN that stands for a value with a protocol's quality flag. Compare it with `is`."""

    flag: str

    def __new__(cls, flag: str) -> "BadQuality":
        made = super().__new__(cls, math.nan)
        made.flag = flag
        return made


STALE, INVALID = BadQuality("stale"), BadQuality("invalid")
"""A driver reads these for a value that the device flags. A server is given STALE while the run has stalled."""


class DeviceError(Exception):
    """A fault of the device or its link, in words that a user can act on. OSError counts as one too.

    Any other exception of a driver is an error in the code: the device trips, and the run fails.
    """


class LinkLost(DeviceError):
    """The connection was closed, reset or refused, or the device has restarted or gone offline.

    A device that is being driven trips at once. After any other DeviceError it trips only when its `timeout` is over.
    """


class CannotListen(DeviceError):
    """Our own port or line cannot be opened, so the run does not start."""


@dataclass(frozen=True)
class Nameplate:
    """A device's ratings, as positive numbers in W, var, VA, Wh and V. A rating that is not known is NaN."""

    max_w: float = math.nan
    max_var: float = math.nan
    max_va: float = math.nan
    max_wh: float = math.nan
    voltage_v: float = math.nan
    """Line to line."""


class Driver(Generic[S]):
    """Moves raw numbers between gridloop and one device. Subclass it for a protocol of your own.

    All methods are called from one thread, which is the device's own, so they may block, but not for ever.

    After any exception, `recover` closes it, and a little later `open` is called. Numbers are raw, as on the wire:
    gridloop does the scaling, limits, timeouts and arming. A driver never connects again by itself: it raises LinkLost.
    """

    nameplate: Nameplate | None = None
    """The real device's ratings, if `open` can read them."""
    confirms: bool = True
    """False where the protocol cannot show that a value has arrived, as with plain UDP."""
    fetched: Mapping[Point, float] = {}
    """Of a driver that serves: the last value of each point that a client has read.

    Where several clients poll a point, it is the value of the one whose last read is the oldest.
    """
    lost: Callable[[str], None] = staticmethod(lambda why: None)
    """A driver that serves calls it, from any thread, when its client is gone. On a trip, it calls `write` at once."""
    stop_source_lost: Callable[[], None] = staticmethod(lambda: None)
    """A driver that serves calls it, from any thread, when the client that wrote its emergency stop is gone."""

    def __init__(
        self,
        settings: S,
        heard: Callable[[Readings], None],
        warn: Callable[[str], None],
        simulated: Nameplate | None = None,
    ) -> None:
        """Call `heard` with readings that the device sends by itself, and `warn` for each message that is dropped.

        Any thread may call both. `simulated` has the ratings of the element that the device stands for, with powers
        divided by `power_scale`.
        """
        self.settings, self.heard, self.warn, self.simulated = settings, heard, warn, simulated
        self.incoming = [point for point in settings.wired if point.role != "send"]
        self.outgoing = [point for point in settings.wired if point.role == "send"]

    def first_values(self) -> dict[Point, float]:
        """What a server gives before the first `write`: the safe values and the constants. The rest is invalid."""
        given = {point: point.value if point.safe is None else point.safe for point in self.outgoing}
        return {point: point.raw_of(value) for point, value in given.items() if value is not None}

    def open(self) -> None:
        """Connect, or begin to listen. It must write nothing."""

    def read(self) -> Readings:
        """Poll the device. An outgoing point in the result is its read-back. It must write nothing."""
        return {}

    def write(self, values: Mapping[Point, float]) -> None:
        """Write, or serve, all outgoing points but `startup` points. Only a served value can be NaN, or STALE.

        Where the settings say `sends_all`, `startup` points are among them.
        """

    def write_one(self, point: Point, raw: float) -> None:
        """Write a `startup` point, whatever the device is thought to hold."""
        self.write({point: raw})

    def check_arming(self, safe: Mapping[Point, float]) -> None:
        """Check, before an armed run starts, that the raw `safe` values get through. It may write them.

        If a driver has this method, the run starts only when `open` and it have both worked.
        """

    def arm(self, safe: Mapping[Point, float]) -> None:
        """Set the device's revert timer. It is called after each `open` or `rest`, before the next `write`.

        It is not called for a driver that serves.
        """

    def rest(self, safe: Mapping[Point, float]) -> None:
        """Put the device on these safe values. It is called each period during a trip, and at the end.

        It returns only when they are confirmed, as far as the protocol allows, and else raises DeviceError.
        """
        self.write(safe)

    def rest_one(self, point: Point, raw: float) -> None:
        """Leave a `startup` point on its safe value. It is called after each `rest`, and confirms as that does."""
        self.write_one(point, raw)

    def release(self) -> None:
        """Hand the device back to its own control: lift limits and restore modes.

        It is called after `open`, in a new process that knows only the scenario and the device.
        """

    def recover(self) -> None:
        """Get ready for the next `open`, after an exception. A driver that must go on listening overrides it."""
        self.close()

    def close(self) -> None:
        """Disconnect, or stop listening. It must also work twice, and after an `open` that failed."""

    def limits(self, point: Point) -> tuple[float, float, float] | None:
        """The raw least, safe and greatest value of an outgoing point, if `open` has learnt them."""
        return None

    def inspect(self, point: Point, plausible: Callable[[float], bool]) -> tuple[str, str]:
        """For the probe, after a `read`: the point as it is on the wire, and a hint if that is not plausible."""
        return "", ""
