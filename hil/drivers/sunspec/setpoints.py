"""One set-point of a real device, from arming it to handing it back. Powers are in W or var, positive into the grid."""

import math
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from hil.drivers.sunspec.controls import ControlFields, SetpointEncoding, StorageRateLimits, idle_value
from hil.drivers.sunspec.grid_charging import GridCharging
from hil.drivers.sunspec.models import ModelBlock
from hil.drivers.sunspec.outputs import OutputFields
from hil.drivers.sunspec.ratings import Ratings
from hil.drivers.sunspec.remote import RemoteDevice
from hil.drivers.sunspec.settings import SunSpecSettings

TOLERANCE = 0.05
"""How far an output may be from its set-point, as a share of the rated power."""
RENEWAL_S = 30.0
"""How often a set-point that cannot be read is written again, if no revert timer asks for it."""


@dataclass
class OutputCheck:
    """Judges a set-point that cannot be read back by the output that it controls."""

    output: OutputFields
    allowed: Callable[[float], tuple[float, float]]
    """The least and the greatest output that agree with a set-point."""
    tolerance: float
    settling_s: float
    blocks: list[ModelBlock]
    """The models that must be read for the check."""
    _power: float = math.nan
    """NaN stands for the unknown set-point before our first."""
    _earlier: deque[tuple[float, float]] = field(default_factory=deque)
    """Earlier set-points, each after the time until which the output may still follow it."""

    def expect(self, power: float) -> None:
        if power != self._power:
            self._earlier.append((time.monotonic() + self.settling_s, self._power))
        self._power = power

    def agrees(self, settled: bool = False) -> bool:
        """Whether the output agrees with the set-point or, unless it must have `settled`, is on its way there."""
        while self._earlier and self._earlier[0][0] < time.monotonic():
            self._earlier.popleft()
        powers = [self._power] if settled else [self._power, *(each for _, each in self._earlier)]
        ranges = [(-math.inf, math.inf) if math.isnan(each) else self.allowed(each) for each in powers]
        least, most = min(low for low, _ in ranges), max(high for _, high in ranges)
        return least - self.tolerance <= self.output.value <= most + self.tolerance


class Setpoint:
    """One set-point of a real device. Only its value is written repeatedly.

    All other fields go through `RemoteDevice.store`, as the device may keep them in flash memory.
    """

    def __init__(
        self,
        remote: RemoteDevice,
        settings: SunSpecSettings,
        control: ControlFields,
        encoding: SetpointEncoding,
        ratings: Ratings,
    ) -> None:
        self._remote, self._revert_s, self.block = remote, settings.revert, remote.blocks[control.model]
        self.control, self.encoding, self.ratings = control, encoding, ratings
        self.check: OutputCheck | None = None
        """Set if the set-point cannot be read back."""
        self.power = math.nan
        """The last requested set-point, in W or var."""
        self._offset = 0.0
        self._sent: Mapping[str, float] = {}
        self._awaited: dict[str, float] = {}
        """The parameters that a run needs and that the device has not shown yet."""
        self._sent_s, self._restarted_s, self._starting = -math.inf, -math.inf, True
        by_maker = remote.is_fronius and control.model == 123
        self._rewrites_enable = by_maker if settings.rewrite_enable is None else settings.rewrite_enable
        self._grid_charging = (
            GridCharging(remote, self.block, settings) if isinstance(control, StorageRateLimits) else None
        )

    @property
    def blocks(self) -> list[ModelBlock]:
        return [self.block, *(self.check.blocks if self.check else ())]

    @property
    def has_timer(self) -> bool:
        return self.block.has(self.control.timer)

    @property
    def active_settings(self) -> set[str]:
        """Those of the enable point, the mode and the timer that the device shows as a run sets them."""
        wanted = self._enable_fields() | self._timer_fields(self._revert_s)
        return {name for name, value in wanted.items() if self.block.holds({name: value})}

    def read_back(self) -> float | None:
        """The power that is in force. NaN if ours is not, and None if there is nothing to tell."""
        if self._sent and not self._shows(self._enable_fields()):
            return math.nan
        if self.check is not None:
            return None if not self._sent else self.power if self.check.agrees() else self.check.output.value
        # Rounding to the device's resolution is no difference between what was written and what is read back.
        if self._sent and self.block.holds(self._sent):
            return self.power
        value = self.control.in_force(self.block, self.ratings)
        return None if value is None else value - self._offset

    def arm(self, safe: float) -> None:
        """Sets the revert timer, and in the 700 series the value that follows it."""
        block, control, name = self.block, self.control, self.encoding.field
        values = self._timer_fields(self._revert_s)
        if self._revert_s and block.has(f"{name}Rvrt") and block.has(control.enable_after):
            values = {f"{name}Rvrt": self._setpoint_fields(safe)[name], control.enable_after: control.on, **values}
        self._remote.store(block, values)
        self._starting, self._awaited = True, values

    def write(self, power: float, offset: float = 0.0) -> None:
        """The device is sent `power` + `offset`, on change and to restart its timer."""
        values = self._setpoint_fields(power + offset)
        timed = bool(self._revert_s) and self.has_timer
        if self._grid_charging and power < 0:
            self._grid_charging.allow()
        # What somebody else has changed is left until the renewal, so that the read-back shows it.
        if self._starting or self._is_due(timed) or self._differs(values):
            self._send(values)
        if self._starting:
            self._awaited |= self._enable_fields()
        self._remote.store(self.block, self._awaited)
        self._awaited = {name: each for name, each in self._awaited.items() if not self._shows({name: each})}
        if timed and (now_s := time.monotonic()) - self._restarted_s >= self._revert_s / 2:
            expected_s = self._revert_s - (now_s - self._sent_s)
            self._check_timer(lambda left_s: 0 < left_s <= min(self._revert_s / 3, expected_s - 1))
        self._starting = False
        self._note(power, offset)

    def rest(self, safe: float) -> None:
        """Writes what is missing for the device to stay on `safe`, with its revert timer off."""
        block, values = self.block, self._setpoint_fields(safe)
        self._note(safe)
        output_disagrees = self.check is not None and not self.check.agrees(settled=True)
        lacking = (
            output_disagrees or self._differs(values) or self._is_due(False) if self.check else not block.holds(values)
        )
        if lacking:
            self._send(values)
        self._sent, self._starting, self._awaited = values, True, {}
        self._remote.store(block, self._enable_fields(), output_disagrees)
        # The timer goes after the value, so that it still covers a kill in between.
        if self._remote.store(block, self._timer_fields(0)):
            self._remote.refresh(block)
            self._send(values)
            self._check_timer(lambda left_s: left_s > 0)
        if self._grid_charging and safe < 0:
            self._grid_charging.allow()
        self._remote.store(block, self._restore_fields(safe))

    def confirm_rest(self) -> bool:
        """Whether the device, as last read, shows what `rest` has written."""
        follows = self.check.agrees(settled=True) if self.check else self.block.holds(self._sent)
        restoring = self._restore_fields(self.power)
        if self._grid_charging and restoring and self.block.holds(restoring):
            self._grid_charging.forget()
        return follows and self._shows(self._enable_fields() | self._timer_fields(0) | restoring)

    def release(self) -> None:
        """Lifts the set-point, and disables the function and its revert values."""
        idle = {name: idle_value(name) for name in self._setpoint_fields(0)}
        # A limit is lifted before it is disabled, as some devices keep their last limit.
        if self.check is not None or not self.block.holds(idle):
            self._remote.write(self.block, idle)
        self._remote.store(self.block, self._release_fields())
        self._sent, self._starting = {}, True

    def confirm_release(self) -> bool:
        """Whether the device, as last read, shows what `release` has written."""
        if (released := self._shows(self._release_fields())) and self._grid_charging:
            self._grid_charging.forget()
        return released

    def _release_fields(self) -> dict[str, float]:
        after = (self.control.enable_after, f"{self.encoding.field}Rvrt")
        idle = {name: idle_value(name) for name in after if self.block.has(name)}
        return {self.control.enable: 0, **self._timer_fields(0), **idle, **self._restore_fields(0)}

    def _setpoint_fields(self, power: float) -> dict[str, float]:
        return self.control.setpoint_fields(self.block, self.ratings, self.encoding, power)

    def _enable_fields(self) -> dict[str, float]:
        return {**self.control.mode_fields(self.block, self.encoding), self.control.enable: self.control.on}

    def _timer_fields(self, seconds: float) -> dict[str, float]:
        return {self.control.timer: seconds} if self.has_timer else {}

    def _restore_fields(self, power: float) -> dict[str, float]:
        return self._grid_charging.original() if self._grid_charging and power >= 0 else {}

    def _shows(self, values: Mapping[str, float]) -> bool:
        """Whether those of the fields that can be read hold these values."""
        return self.block.holds({name: value for name, value in values.items() if self.block.has(name)})

    def _differs(self, values: Mapping[str, float]) -> bool:
        encoded = self.block.encoded
        return any(
            encoded(name, each) != encoded(name, self._sent.get(name, math.nan)) for name, each in values.items()
        )

    def _is_due(self, timed: bool) -> bool:
        pause_s = self._revert_s / 2 if timed else RENEWAL_S if self.check else math.inf
        return bool(self._sent) and time.monotonic() - self._sent_s >= pause_s

    def _note(self, power: float, offset: float = 0.0) -> None:
        if self.check is not None:
            self.check.expect(power + offset)
        self.power, self._offset = power, offset

    def _send(self, values: Mapping[str, float]) -> None:
        """Writes the set-point, which restarts the revert timer."""
        self._remote.write(self.block, values)
        self._sent, self._sent_s = values, time.monotonic()
        if self._rewrites_enable and self._shows(enable := {self.control.enable: self.control.on}):
            self._remote.write(self.block, enable)

    def _check_timer(self, wrong: Callable[[float], bool]) -> None:
        """Enables the function again if the remaining time is `wrong`: the set-point has not restarted the timer."""
        block, name = self.block, self.control.remaining
        if wrong(block.get(name)):
            self._remote.refresh(block)
            if wrong(block.get(name)) and self._shows(self._enable_fields()):
                self._remote.write(block, {self.control.enable: self.control.on})
                self._restarted_s = time.monotonic()
