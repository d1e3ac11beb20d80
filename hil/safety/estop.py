"""An emergency stop. It is clear (not pressed) only while its source keeps sending 0. Times are monotonic seconds."""

import math
from collections.abc import Sequence

from hil.points import DeviceSettings
from hil.safety.interlock import InputChannel


class EmergencyStop:
    """One `estop` point, judged by its last value, the age of that value, and its source's heartbeat."""

    def __init__(self, source: DeviceSettings, channel: InputChannel, heartbeats: Sequence[InputChannel]) -> None:
        """`heartbeats` are those of the device `source`, from which the stop comes."""
        self.name = f"the emergency stop of {source.name}"
        self._channel, self._heartbeats = channel, heartbeats
        self._timeout_s, self._is_written_to_us = source.timeout_s, source.serves
        self.was_cleared = False
        """Whether it has ever been clear. Until then nothing is driven. From then on, a `trip_cause` trips all."""

    def trip_cause(self, now_s: float) -> str:
        """Why the stop is not clear, as a sentence. Empty if it is clear."""
        value, received_s = self._channel.reading
        if received_s == -math.inf:
            return f"{self.name} has sent no value"
        if value != 0:
            return f"{self.name} {'has no valid value' if math.isnan(value) else 'is pressed'}"
        # One reading of a heartbeat may come from a program that has stopped.
        if any(beat.is_stale(now_s) or beat.taken < 2 for beat in self._heartbeats):
            return f"{self.name} is silent, as the device's heartbeat stands still"
        if self._channel.is_stale(now_s) and not self._is_confirmed_by_heartbeat(received_s):
            return f"{self.name} is silent, as it was not sent within the `timeout` of {self._timeout_s:g} s"
        self.was_cleared = True
        return ""

    def withdraw(self, now_s: float) -> None:
        """Discards a last value of 0, because the link to the stop's source is lost."""
        if self._channel.reading[0] == 0:
            self._channel.receive(None, now_s)

    def _is_confirmed_by_heartbeat(self, received_s: float) -> bool:
        """A client of our server may write the stop only when it changes, while its heartbeat goes on with no gap."""
        unbroken = (beat.fresh_since_s <= received_s + self._timeout_s for beat in self._heartbeats)
        return self._is_written_to_us and any(unbroken)
