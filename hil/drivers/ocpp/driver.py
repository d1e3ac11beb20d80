"""The driver for one connector of an OCPP charger: limits go out as charging profiles, and meter values come in."""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime

from websockets.exceptions import ConnectionClosed

from hil.driver import INVALID, STALE, DeviceError, Driver, LinkLost, Readings
from hil.drivers.ocpp import messages
from hil.drivers.ocpp.central_system import CentralSystem, Connector
from hil.drivers.ocpp.connection import Refused
from hil.drivers.ocpp.messages import POWER, Payload, ProfileFormat, Variable
from hil.drivers.ocpp.settings import OcppSettings
from hil.drivers.ocpp.station import Station
from hil.drivers.passwords import read_password
from hil.points import Point

CLOCK_TOLERANCE_S = 5.0
"""A meter value is stale if its time stamp is older than the device's `timeout` plus this."""
MIN_WAIT_S = 1.0


class OcppDriver(Driver[OcppSettings]):
    """The driver for one connector of a charger.

    It listens as a server, but writes by the rules of a client: it sends no limit unless the run is armed, and the
    charger must confirm each limit.
    """

    _central: CentralSystem | None = None
    _station: Station | None = None
    """The connection that this driver has begun to use. A new connection or a restart counts as a lost link."""
    _was_connected = False
    _restarts, _safe_w = 0, 0.0
    _format: ProfileFormat | None = None
    _accepted: tuple[float, float] | None = None
    """The limit and the safe limit of the profile that the charger holds, in its unit."""
    _metered: Payload | None = None
    """The last message with meter values."""
    _metered_s, _clock_hint = -math.inf, ""

    def open(self) -> None:
        if self._central is None:
            password = read_password(self.settings.password_file)
            self._connector = Connector(self.settings, password, self._take_meter_values, self.warn)
            self._central = CentralSystem.join(self._connector)

    def read(self) -> Readings:
        assert self._central is not None
        self._central.loop.check()
        if not self._was_connected and self._ready_station() is None:
            return {}
        station = self._connected()
        if not self.incoming:
            return {}
        self._poll(station)
        # Many chargers send meter values only while they charge.
        idle_since_s = station.idle_since_s.get(self.settings.connector)
        if idle_since_s is not None and self._metered_s < max(idle_since_s, time.monotonic() - self._sample_s):
            return {self.incoming[0]: 0.0}
        return {}

    def limits(self, point: Point) -> tuple[float, float, float] | None:
        rated_w = self.simulated.max_w if self.simulated else math.nan
        most_w = rated_w if point.max is None else point.raw_of(point.max)
        return (0.0, 0.0, most_w) if most_w > 0 else None

    def check_arming(self, safe: Mapping[Point, float]) -> None:
        self.rest(safe)
        self._request_power_samples()

    def arm(self, safe: Mapping[Point, float]) -> None:
        (self._safe_w,) = safe.values()
        self._connected()
        self._request_power_samples()

    def write(self, values: Mapping[Point, float]) -> None:
        self._set_limit(self._connected(), values[self.outgoing[0]], self._safe_w)

    def rest(self, safe: Mapping[Point, float]) -> None:
        (self._safe_w,) = safe.values()
        self._set_limit(self._connected(wait=True), self._safe_w, self._safe_w)

    def release(self) -> None:
        self._call(*messages.clear_profile(self._connected(wait=True).version, self.settings.connector))
        self._accepted = None

    def inspect(self, point: Point, plausible: Callable[[float], bool]) -> tuple[str, str]:
        if (station := self._ready_station()) is None:
            return "", self._not_connected_message()
        if point.send:
            return f"OCPP {station.version} {station.model!r:.60}" if station.model else f"OCPP {station.version}", ""
        measurands = messages.measurands_in(self._metered or {})
        if POWER in measurands or self.settings.connector in station.idle_since_s:
            return POWER if POWER in measurands else "not charging", self._clock_hint
        if not measurands:
            return "", f"no meter values came for connector {self.settings.connector}"
        return f"{', '.join(measurands):.100}", f"its meter values lack {POWER}; an armed run asks for it"

    def recover(self) -> None:
        """Forgets the lost connection.

        The server keeps listening, as a charger may wait for minutes before it reconnects.
        """
        self._station = None

    def close(self) -> None:
        central, self._central, self._station, self._was_connected = self._central, None, None, False
        if central is not None:
            central.leave(self._connector)

    @property
    def _sample_s(self) -> float:
        """How often a meter value must come, so that one that is missed does not make the reading stale."""
        return self.settings.timeout_s / 3

    def _ready_station(self) -> Station | None:
        station = self._central.stations.get(self.settings.station) if self._central else None
        return station if station and station.is_ready else None

    def _not_connected_message(self) -> str:
        refusal = f"; gridloop {self._central.last_refusal}" if self._central and self._central.last_refusal else ""
        return f"no charger is connected to {self.settings.url}{refusal}"

    def _connected(self, wait: bool = False) -> Station:
        """The connected charger.

        Raises LinkLost if there is none. With `wait`, a charger has a third of `timeout` to connect, as three attempts
        are made.
        """
        if self._station is not None:
            if self._station is not self._ready_station():
                raise LinkLost("the charger's connection has ended")
            if self._station.restarts != self._restarts:
                raise LinkLost("the charger has restarted")
            return self._station
        deadline_s = time.monotonic() + (max(self.settings.timeout_s / 3, MIN_WAIT_S) if wait else 0.0)
        while (station := self._ready_station()) is None:
            if time.monotonic() >= deadline_s:
                raise LinkLost(self._not_connected_message())
            time.sleep(0.02)
        self._station, self._restarts, self._was_connected = station, station.restarts, True
        self._format = self._accepted = None
        self._accepted_s, self._can_trigger, self._has_requested_samples = -math.inf, True, False
        return station

    def _call(self, action: str, payload: Payload) -> Payload:
        assert self._central is not None and self._station is not None
        call = self._station.connection.call(action, payload)
        return self._central.loop.run(call, self.settings.timeout_s, f"asked for {action}, the charger")

    def _poll(self, station: Station) -> None:
        """Asks for a meter value. A charger that does not support that request is pinged instead."""
        assert self._central is not None
        if self._can_trigger:
            try:
                answer = self._call(*messages.trigger(station.version, self.settings.connector, "MeterValues"))
                self._can_trigger = answer["status"] != "NotImplemented"
            except Refused:
                self._can_trigger = False
            return

        async def ping() -> None:
            with suppress(ConnectionClosed):
                await (await station.connection.websocket.ping())

        self._central.loop.run(ping(), self.settings.timeout_s, "the charger")
        self._connected()

    def _take_meter_values(self, payload: Payload) -> None:
        """Passes on the newest power in a message.

        A charger that was offline sends all the values that it has queued.
        """
        self._metered, now = payload, datetime.now(UTC)
        if not self.incoming or not (powers := list(messages.powers_in(payload))):
            return
        aged = [(math.inf if at is None else (now - at).total_seconds(), watts) for at, watts in powers]
        age_s, watts = min(reversed(aged), key=lambda each: each[0])
        self._clock_hint = ""
        if age_s == math.inf or math.isnan(watts):
            watts = INVALID
        elif age_s > self.settings.timeout_s + CLOCK_TOLERANCE_S:
            watts, self._clock_hint = STALE, f"its time stamp is {age_s:.0f} s old; check the charger's clock"
        else:
            self._metered_s = time.monotonic()
        self.heard({self.incoming[0]: watts})

    def _variable(self, variable: Variable) -> str | None:
        assert self._station is not None
        with suppress(Refused):
            return messages.value_in(self._call(*messages.get_variable(self._station.version, variable)), variable)
        return None

    def _request_power_samples(self) -> None:
        """Configures the charger to report its power often enough.

        If it refuses, the reading goes stale, and the device trips.
        """
        if self._has_requested_samples or not self.incoming:
            return
        assert self._station is not None
        changes, wanted_s = {}, max(int(self._sample_s), 1)
        if (measurands := self._variable(messages.MEASURANDS)) is not None and POWER not in measurands:
            changes[messages.MEASURANDS] = ",".join(filter(None, [measurands, POWER]))
        interval = self._variable(messages.SAMPLE_INTERVAL)
        if interval is not None and not 0 < _whole_number(interval) <= wanted_s:
            changes[messages.SAMPLE_INTERVAL] = str(wanted_s)
        for variable, value in changes.items():
            with suppress(Refused):
                self._call(*messages.set_variable(self._station.version, variable, value))
        self._has_requested_samples = True

    def _profile_format(self, station: Station) -> ProfileFormat:
        """The format of this charger's profiles.

        They use the highest stack level, so that no profile that another system has left overrides them.
        """
        settings = self.settings
        takes_power = settings.unit == "w"
        if settings.unit is None:
            units = (self._variable(messages.RATE_UNITS) or "W").lower().replace(" ", "").split(",")
            takes_power = bool({"w", "power"}.intersection(units))
        level = _whole_number(self._variable(messages.HIGHEST_STACK_LEVEL) or "")
        watts_per_ampere = None if takes_power else settings.phases * settings.voltage_v
        return ProfileFormat(station.version, settings.connector, level, watts_per_ampere, settings.phases)

    def _set_limit(self, station: Station, watts: float, safe_w: float) -> None:
        """Sends a profile, but only if it has changed or must be renewed, as a charger may store it in flash memory."""
        self._format = form = self._format or self._profile_format(station)
        limits, now_s, revert_s = (form.limit(watts), form.limit(safe_w)), time.monotonic(), self.settings.revert
        if limits == self._accepted and (limits[0] == limits[1] or now_s - self._accepted_s < revert_s / 3):
            return
        self._accepted = None
        answer = self._call(*form.set_profile(watts, safe_w, revert_s, datetime.now(UTC)))
        if answer["status"] != "Accepted":
            unit = "W" if form.watts_per_ampere is None else "A"
            raise DeviceError(
                f"the charger answered a limit of {limits[0]:g} {unit} with {answer['status']}; "
                "check `unit` and `connector`, and that its smart charging is on"
            )
        self._accepted, self._accepted_s = limits, now_s


def _whole_number(text: str) -> int:
    """The integer in the text, or 0 if it holds none."""
    return int(text) if text.strip().isdecimal() and len(text) < 10 else 0
