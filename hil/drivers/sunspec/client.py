"""We find a real device's models, read its output and write its set-points."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

from hil.driver import DeviceError, Driver, Nameplate, Readings
from hil.drivers.modbus.frames import Refused, words
from hil.drivers.modbus.link import MOST_READ, Link
from hil.drivers.modbus.registers import shown
from hil.drivers.modbus.settings import ADDRESSES
from hil.drivers.sunspec.controls import CONTROLS, Control, Form
from hil.drivers.sunspec.models import BASES, END, HEADER, MARKER, Block, family_of
from hil.drivers.sunspec.ratings import SOURCES, Ratings, ratings_of
from hil.drivers.sunspec.settings import SunSpecSettings, quantity_of
from hil.points import Point

MOST_MODELS = 200
_INVERTERS, _METERS = (103, 102, 101, 113, 112, 111), (203, 204, 202, 201, 213, 214, 212, 211)
_WATTS = [(model, "W") for model in (701, *_INVERTERS)]
OUTPUTS = {
    ("sgen", "p_mw"): _WATTS,
    ("sgen", "q_mvar"): [(701, "Var"), *((model, "VAr") for model in _INVERTERS)],
    ("storage", "p_mw"): _WATTS,
    ("storage", "soc_percent"): [(713, "SoC"), (124, "ChaState"), (802, "SoC")],
    ("load", "p_mw"): [(model, "W") for model in _METERS],
    ("load", "q_mvar"): [(model, "VAR") for model in _METERS],
}
"""Where each may be, the preferred first."""


@dataclass
class _Setpoint:
    control: Control
    block: Block
    form: Form
    ratings: Ratings
    sent: bytes | None = None
    raw: float = math.nan
    """What `sent` was rounded from."""
    enabled_s: float = -math.inf

    def stating(self, raw: float) -> dict[str, float]:
        return self.control.stating(self.block, self.ratings, self.form, raw)

    @property
    def held(self) -> bytes:
        return b"".join(map(self.block.bytes_of, self.stating(0)))


class SunSpecClient(Driver[SunSpecSettings]):
    _blocks: Mapping[int, Block] = {}
    _outputs: Mapping[Point, tuple[Block, str]] = {}
    _setpoints: Mapping[Point, _Setpoint] = {}

    @cached_property
    def _link(self) -> Link:
        return Link(self.settings)

    def open(self) -> None:
        self._outputs, self._setpoints = {}, {}
        self._found = self._discover(self._base())
        wanted = {model for sources in SOURCES.values() for model, _ in sources}
        wanted |= {model for point in self.incoming for model, _ in OUTPUTS[self._key(point)]}
        wanted |= {control.model for point in self.outgoing for control in CONTROLS[self._key(point)]}
        usable = [model for model in self._found if family_of(model) in self.settings.models or model in _METERS]
        self._blocks = {model: Block(model, self._found[model][0]) for model in usable if model in wanted}
        for block in self._blocks.values():
            self._refresh(block)
        self._outputs = {point: self._output(point) for point in self.incoming}
        self._setpoints = {point: self._setpoint(point) for point in self.outgoing}
        rated = ratings_of(self._blocks)
        watts = max(rated["charge"], rated["discharge"]) if self.settings.table == "storage" else rated["w"]
        self.nameplate = Nameplate(watts, max(rated["inject"], rated["absorb"]), rated["va"], rated["wh"], rated["v"])

    def read(self) -> Readings:
        blocks = [block for block, _ in self._outputs.values()] + [each.block for each in self._setpoints.values()]
        for block in dict.fromkeys(blocks):
            self._refresh(block)
        readings = {point: block.get(name) for point, (block, name) in self._outputs.items()}
        for point, each in self._setpoints.items():
            value = each.control.in_force(each.block, each.ratings)
            selected = self._holds(each.block, each.control.selecting(each.block, each.form))
            if value is not None:
                # Rounding to the device's resolution is no difference between what was written and what is read back.
                readings[point] = each.raw if selected and each.held == each.sent else value
            elif each.sent is not None:
                readings[point] = math.nan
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
            block, control, form = each.block, each.control, each.form
            each.sent, each.enabled_s = None, -math.inf
            self._refresh(block)
            if self.settings.revert and block.has(after := f"{form.field}Rvrt") and block.has(control.enable_after):
                self._set(block, {after: each.stating(safe[point])[form.field]})
                self._set(block, {control.enable_after: control.on})
            if block.has(control.timer):
                self._set(block, {control.timer: self.settings.revert})
            elif self.settings.revert:
                self.warn(f"it has no revert timer for {point.name}, so it keeps the last value if this run is killed")

    def write(self, values: Mapping[Point, float]) -> None:
        for point, each in self._setpoints.items():
            timed = self.settings.revert and each.block.has(each.control.timer)
            due = bool(timed) and time.monotonic() - each.enabled_s >= self.settings.revert / 2
            # What somebody else has changed is left until the renewal, so that the read-back shows it.
            if due or self._encoded(each.block, each.stating(values[point])) != each.sent:
                self._apply(each, values[point], renew=due)
            each.raw = values[point]

    def rest(self, safe: Mapping[Point, float]) -> None:
        refusals = []
        for point, each in self._setpoints.items():
            try:
                self._refresh(each.block)
                self._apply(each, safe[point])
                # The timer goes last, so that it still covers a kill in between.
                if each.block.has(each.control.timer) and self._set(each.block, {each.control.timer: 0}):
                    self._enable(each)
            except Refused as refusal:
                refusals.append(refusal)
        if refusals:
            raise refusals[0]

    def close(self) -> None:
        self._link.close()

    def inspect(self, point: Point, plausible: Callable[[float], bool]) -> tuple[str, str]:
        if each := self._setpoints.get(point):
            block, name = each.block, each.form.field
        elif point in self._outputs:
            block, name = self._outputs[point]
        else:
            return "", ""
        text = f"model {block.model} {name} = {shown(block.bytes_of(name))}"
        if (factor := block.fields[name].factor) and block.has(factor):
            text += f" × 10^{block.get(factor):.0f}"
        if each:
            return text + ", not enabled" * (each.control.in_force(block, each.ratings) is None), ""
        if not block.has(name):
            return text, f"the device does not implement it, or is asleep; {self._leave_out(point)}"
        reverse = not plausible(block.get(name)) and plausible(-block.get(name))
        return text, f"the sign may be the other way; try scale: {-point.scale:g}" * reverse

    def _key(self, point: Point) -> tuple[str, str]:
        return self.settings.table, quantity_of(point)

    def _read(self, address: int, count: int) -> bytes:
        return self._link.read(self.settings.unit, "holding", address, count)

    def _base(self) -> int:
        failures = []
        for base in BASES:
            self._link.open()
            try:
                if self._read(base, 2) == MARKER:
                    return base
            # Some devices meet an address that they lack with silence.
            except DeviceError as error:
                failures.append(error)
        if len(failures) == len(BASES) and not isinstance(failures[0], Refused):
            raise failures[0]
        raise DeviceError(
            f"unit {self.settings.unit} at {self._link.place} has no SunSpec marker at register 40000, 0 or 50000; "
            "check `unit`, and that SunSpec is switched on in the device"
        )

    def _discover(self, base: int) -> dict[int, tuple[int, int]]:
        """Each model's address and length. Of two of a kind, the first."""
        found: dict[int, tuple[int, int]] = {}
        address = base + len(MARKER) // 2
        for _ in range(MOST_MODELS):
            try:
                model, length = words(self._read(address, HEADER))
            # Some devices have no end model, or only its id.
            except Refused as refusal:
                if refusal.code > 3:
                    raise
                break
            if model in (0, END) or address + length + 2 * HEADER > ADDRESSES:
                break
            found.setdefault(model, (address, length))
            address += HEADER + length
        return found

    def _refresh(self, block: Block) -> None:
        """In one request, so that values and scale factors belong together. All that is used lies within it."""
        length = self._found[block.model][1]
        count = max(field.end for field in block.fields.values() if field.end <= min(HEADER + length, MOST_READ))
        data = self._read(block.address, count)
        if words(data)[:HEADER] != [block.model, length]:
            raise DeviceError(f"model {block.model} is no longer at register {block.address}; the device has changed")
        block.put(0, data)

    def _output(self, point: Point) -> tuple[Block, str]:
        sources = OUTPUTS[self._key(point)]
        present = [(self._blocks[model], name) for model, name in sources if model in self._blocks]
        if not present:
            raise self._lacking(point, [model for model, _ in sources])
        # An inverter that is asleep may implement nothing until it wakes.
        return next(((block, name) for block, name in present if block.has(name)), present[0])

    def _setpoint(self, point: Point) -> _Setpoint:
        controls = CONTROLS[self._key(point)]
        for control in controls:
            ratings = ratings_of(self._blocks, family_of(control.model))
            if (block := self._blocks.get(control.model)) and (form := control.form_of(block, ratings)):
                return _Setpoint(control, block, form, ratings)
        raise self._lacking(point, [control.model for control in controls])

    def _lacking(self, point: Point, models: list[int]) -> DeviceError:
        if present := [model for model in models if model in self._blocks]:
            why = f"its model {present[0]} does not implement that, or it gives no rating in 702, 120 or 121"
        else:
            has = ", ".join(map(str, self._found)) or "none"
            why = f"that needs model {' or '.join(map(str, models))}, and it has {has}"
            why += ", but `models` rules some out" * any(model in self._found for model in models)
        return DeviceError(f"cannot {point.role} {point.name} at {self._link.place}: {why}; {self._leave_out(point)}")

    def _leave_out(self, point: Point) -> str:
        others = [quantity_of(each) for each in self.settings.wired if each.role == point.role and each != point]
        return f"`{point.role}: [{', '.join(others)}]` leaves it out"

    def _apply(self, each: _Setpoint, raw: float, renew: bool = False) -> None:
        block, control = each.block, each.control
        changed = self._set(block, each.stating(raw), always=renew)
        changed |= self._set(block, control.selecting(block, each.form))
        # Some devices of the 100 series take up a new value only when the function is enabled again.
        if renew or block.get(control.enable) != control.on or (changed and family_of(block.model) == 100):
            self._enable(each)
        each.sent, each.raw = each.held, raw

    def _enable(self, each: _Setpoint) -> None:
        self._set(each.block, {each.control.enable: each.control.on}, always=True)
        each.enabled_s = time.monotonic()

    @staticmethod
    def _encoded(block: Block, values: Mapping[str, float]) -> bytes:
        return b"".join(block.encoded(name, value) for name, value in values.items())

    def _holds(self, block: Block, values: Mapping[str, float]) -> bool:
        return self._encoded(block, values) == b"".join(map(block.bytes_of, values))

    def _set(self, block: Block, values: Mapping[str, float], always: bool = False) -> bool:
        """Writes neighbouring fields in one request, unless the device holds them. Returns whether it wrote."""
        for name, value in values.items():
            if block.encoded(name, value) == block.fields[name].missing:
                raise DeviceError(f"model {block.model} has lost the scale factor or the rating for {name}")
        if self._holds(block, values) and not always:
            return False
        offset, data = block.fields[next(iter(values))].offset, self._encoded(block, values)
        try:
            self._link.write(self.settings.unit, "holding", block.address + offset, data)
        except Refused as refusal:
            raise Refused(refusal.code, f"model {block.model} {', '.join(values)}: {refusal}") from refusal
        block.put(offset, data)
        return True
