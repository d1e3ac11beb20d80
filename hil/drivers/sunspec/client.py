"""The SunSpec client, which finds a real device's models, reads its output and writes its set-points."""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

from hil.driver import DeviceError, Driver, LinkLost, Nameplate, Readings
from hil.drivers.modbus.frames import Refused
from hil.drivers.modbus.registers import to_hex
from hil.drivers.sunspec.controls import CONTROLS, StorageRateLimits
from hil.drivers.sunspec.models import METERS, ModelBlock, family_of
from hil.drivers.sunspec.outputs import HYBRID_MODELS, OUTPUTS, OutputFields, hybrid_powers, output_of
from hil.drivers.sunspec.ratings import SOURCES, Ratings, ratings_of
from hil.drivers.sunspec.remote import AllZeros, RemoteDevice
from hil.drivers.sunspec.setpoints import TOLERANCE, OutputCheck, Setpoint
from hil.drivers.sunspec.settings import SunSpecSettings, quantity_of
from hil.points import Point

CONFIRM_POLL_S = 0.1
MIN_POWER_SHARE_FOR_VARS = 0.2
"""Below this share of its rated power, IEEE 1547 lets an inverter give less reactive power than it is asked for."""


class SunSpecClient(Driver[SunSpecSettings]):
    """The driver for a real SunSpec inverter, battery or meter. Raw powers are in W and var."""

    _outputs: Mapping[Point, OutputFields] = {}
    _setpoints: Mapping[Point, Setpoint] = {}
    _confirmed_settings: Mapping[Point, set[str]] = {}
    """The settings of each set-point that the device has shown since its last safe values, over any connection."""
    _driving = False

    @cached_property
    def _remote(self) -> RemoteDevice:
        return RemoteDevice(self.settings)

    def open(self) -> None:
        self._outputs, self._setpoints = {}, {}
        wanted = {model for sources in SOURCES.values() for model, _ in sources}
        wanted |= {model for point in self.settings.wired for model, _ in OUTPUTS[self._key(point)]}
        wanted |= {control.model for point in self.outgoing for control in CONTROLS[self._key(point)]}
        usable = {model for model in wanted if family_of(model) in self.settings.models or model in METERS}
        self._remote.open(usable.union(HYBRID_MODELS))
        self._blocks = {model: block for model, block in self._remote.blocks.items() if model in usable}
        is_meter = self.settings.table == "load"
        self._hybrid = None if is_meter else hybrid_powers(self._remote.blocks, self._remote.is_fronius)
        for point in self.settings.wired if self._hybrid is not None else ():
            if self._key(point) == ("storage", "q_mvar"):
                raise self._unsupported_error(point, "a hybrid inverter has one reactive power, which its sgen takes")
        self._pv: OutputFields | None = None
        """What is added to a battery's set-point, where the device takes only one for its total power."""
        self._outputs = {point: self._output(point) for point in self.incoming}
        self._setpoints = {point: self._setpoint(point) for point in self.outgoing}
        rated = ratings_of(self._blocks)
        watts = max(rated["charge"], rated["discharge"]) if self.settings.table == "storage" else rated["w"]
        self.nameplate = Nameplate(watts, max(rated["inject"], rated["absorb"]), rated["va"], rated["wh"], rated["v"])

    def read(self) -> Readings:
        # Zeros in place of a read-back would look like a restart, so they are an error.
        controls = dict.fromkeys(block for each in self._setpoints.values() for block in each.blocks)
        for block in controls:
            self._remote.refresh(block)
        outputs = [*self._outputs.values(), *filter(None, [self._pv])]
        zeros = self._refresh(block for each in outputs for block in each.blocks if block not in controls)
        readings = {p: each.value if zeros.isdisjoint(each.blocks) else math.nan for p, each in self._outputs.items()}
        for point, each in self._setpoints.items():
            self._check_settings_kept(point, each)
            if (value := each.read_back()) is not None:
                readings[point] = value
        return readings

    def limits(self, point: Point) -> tuple[float, float, float] | None:
        if point not in self._setpoints:
            return None
        rated = self._setpoints[point].ratings
        if quantity_of(point) == "q_mvar":
            least, most = -rated["absorb"], rated["inject"]
        else:
            least, most = (0.0, rated["w"]) if self.settings.table == "sgen" else (-rated["charge"], rated["discharge"])
        return None if math.isnan(least + most) else (least, 0.0, most)

    def arm(self, safe: Mapping[Point, float]) -> None:
        for point, each in self._setpoints.items():
            self._remote.refresh(each.block)
            self._check_settings_kept(point, each)
            each.arm(safe[point])
            if self.settings.revert and not each.has_timer:
                self.warn(f"it has no revert timer for {point.name}, so it keeps the last value if this run is killed")

    def write(self, values: Mapping[Point, float]) -> None:
        self._driving = True
        for point, each in self._setpoints.items():
            offset = 0.0
            if self._pv is not None:
                if math.isnan(pv_w := self._pv.value):
                    raise DeviceError("the PV power, which is part of the set-point, is not implemented")
                offset = min(pv_w, each.ratings["w"] - values[point])
            each.write(values[point], offset)

    def rest(self, safe: Mapping[Point, float]) -> None:
        self._finish("its safe value", lambda point, each: each.rest(safe[point]), Setpoint.confirm_rest)

    def release(self) -> None:
        self._finish("that it is released", lambda _, each: each.release(), Setpoint.confirm_release)

    def close(self) -> None:
        self._remote.link.close()

    def inspect(self, point: Point, plausible: Callable[[float], bool]) -> tuple[str, str]:
        if each := self._setpoints.get(point):
            text = _described(each.block, each.encoding.field)
            if each.check is not None:
                return f"{text}, checked by its output", ""
            return text + (", not enabled" if each.control.in_force(each.block, each.ratings) is None else ""), ""
        if (output := self._outputs.get(point)) is None:
            return "", ""
        text = ", ".join(_described(block, name) for block, name in output.fields)
        if math.isnan(output.value):
            return text, f"the device does not implement it, or is asleep; {self._how_to_leave_out(point)}"
        reverse = not plausible(output.value) and plausible(-output.value)
        return text, f"the sign may be the other way; try scale: {-point.scale:g}" if reverse else ""

    def _key(self, point: Point) -> tuple[str, str]:
        return self.settings.table, quantity_of(point)

    def _refresh(self, blocks: Iterable[ModelBlock]) -> set[ModelBlock]:
        """Reads each once. Returns those that came as all zeros, which keep their earlier values."""
        zeros = set()
        for block in dict.fromkeys(blocks):
            try:
                self._remote.refresh(block)
            except AllZeros:
                zeros.add(block)
        return zeros

    def _check_settings_kept(self, point: Point, each: Setpoint) -> None:
        """Behind a gateway or on a serial line, a restart shows only in that the device has lost its settings."""
        if lost := self._confirmed_settings.get(point, set()) - each.active_settings:
            self._confirmed_settings, self._driving = {}, False
            raise LinkLost(
                f"model {each.block.model} has lost its {' and '.join(sorted(lost))}: the device has restarted, "
                "its revert timer has run out, or another client has written it"
            )
        if self._driving:
            self._confirmed_settings = {**self._confirmed_settings, point: each.active_settings}

    def _finish(self, what: str, act: Callable[[Point, Setpoint], None], confirm: Callable[[Setpoint], bool]) -> None:
        """Acts on every set-point, even if one is refused, and waits up to `timeout` for the device to show it."""
        self._confirmed_settings, self._driving = {}, False
        waiting, errors = {}, []
        for point, each in self._setpoints.items():
            try:
                self._refresh(each.blocks)
                act(point, each)
                waiting[point] = each
            except Refused as error:
                errors.append(error)
        deadline_s = time.monotonic() + self.settings.timeout_s
        while True:
            zeros = self._refresh(block for each in waiting.values() for block in each.blocks)
            waiting = {p: each for p, each in waiting.items() if zeros.intersection(each.blocks) or not confirm(each)}
            if errors:
                raise errors[0]
            if not waiting:
                return
            if time.monotonic() > deadline_s:
                shown_by = (f"{p.name}{' in its output' if each.check else ''}" for p, each in waiting.items())
                raise DeviceError(f"{self._remote.link.place} does not show {what} for {', '.join(shown_by)}")
            time.sleep(CONFIRM_POLL_S)

    def _output(self, point: Point) -> OutputFields:
        if self._hybrid is not None and quantity_of(point) == "p_mw":
            return self._hybrid_output(point, self.settings.table)
        return self._device_output(point, quantity_of(point))

    def _device_output(self, point: Point, quantity: str) -> OutputFields:
        """A quantity of the whole device, which `point` needs."""
        if output := output_of(self._blocks, self.settings.table, quantity):
            return output
        raise self._missing_model_error(point, [model for model, _ in OUTPUTS[self.settings.table, quantity]])

    def _hybrid_output(self, point: Point, table: str) -> OutputFields:
        """The power of a hybrid inverter's PV or battery, which `point` needs."""
        if self._hybrid:
            return self._hybrid[table]
        why = "it has both PV and a battery, and none of its models 160, 714 and 802 shows their powers apart"
        raise self._unsupported_error(point, why)

    def _setpoint(self, point: Point) -> Setpoint:
        controls = CONTROLS[self._key(point)]
        hybrid_battery = self._hybrid is not None and self.settings.table == "storage"
        # Model 124 controls the battery alone, and model 704 the total power.
        present = [c for c in (reversed(controls) if hybrid_battery else controls) if c.model in self._blocks]
        for readable, control in ((readable, control) for readable in (True, False) for control in present):
            block, ratings = self._blocks[control.model], ratings_of(self._blocks, family_of(control.model))
            if isinstance(control, StorageRateLimits) and self._remote.is_fronius:
                # Fronius refers both rates to WChaMax.
                ratings = {**ratings, "discharge": ratings["charge"]}
            if encoding := control.choose_encoding(block, ratings, readable):
                each = Setpoint(self._remote, self.settings, control, encoding, ratings)
                if hybrid_battery and not isinstance(control, StorageRateLimits):
                    self._pv = self._hybrid_output(point, "sgen")
                if not (readable and block.has(control.enable) and self.settings.read_back):
                    each.check = self._output_check(point, ratings, isinstance(control, StorageRateLimits))
                return each
        raise self._missing_model_error(point, [control.model for control in controls])

    def _output_check(self, point: Point, ratings: Ratings, battery_only: bool) -> OutputCheck:
        output = self._output(point) if battery_only else self._device_output(point, quantity_of(point))
        active = output_of(self._blocks, "sgen", "p_mw") if quantity_of(point) == "q_mvar" else None

        def allowed(power: float) -> tuple[float, float]:
            if self._key(point) == ("sgen", "p_mw"):
                return -math.inf, power
            running = active is not None and active.value >= MIN_POWER_SHARE_FOR_VARS * ratings["w"]
            if active and running and math.hypot(active.value, power) <= max(ratings["w"], ratings["va"]):
                return power, power
            # A battery may be full or empty, and an inverter asleep or at its rating.
            return min(power, 0.0), max(power, 0.0)

        rated_w = ratings["charge" if self.settings.table == "storage" else "w"]
        tolerance = TOLERANCE * (ratings["inject"] if math.isnan(rated_w) else rated_w)
        blocks = output.blocks + (active.blocks if active else [])
        return OutputCheck(output, allowed, tolerance, self.settings.timeout_s, blocks)

    def _missing_model_error(self, point: Point, models: list[int]) -> DeviceError:
        if present := [model for model in models if model in self._blocks]:
            why = f"its model {present[0]} does not implement that, or it gives no rating in 702, 120 or 121"
        else:
            has = ", ".join(map(str, self._remote.found)) or "none"
            why = f"that needs model {' or '.join(map(str, models))}, and it has {has}"
            why += ", but `models` rules some out" if any(model in self._remote.found for model in models) else ""
        return self._unsupported_error(point, why)

    def _unsupported_error(self, point: Point, why: str) -> DeviceError:
        place = self._remote.link.place
        return DeviceError(f"cannot {point.role} {point.name} at {place}: {why}; {self._how_to_leave_out(point)}")

    def _how_to_leave_out(self, point: Point) -> str:
        others = [quantity_of(each) for each in self.settings.wired if each.role == point.role and each != point]
        return f"`{point.role}: [{', '.join(others)}]` leaves it out"


def _described(block: ModelBlock, name: str) -> str:
    """A field as it is on the wire."""
    text = f"model {block.model} {name} = {to_hex(block.bytes_of(name))}"
    factor = block.fields[name].factor
    return f"{text} × 10^{block.get(factor):.0f}" if factor and block.has(factor) else text
