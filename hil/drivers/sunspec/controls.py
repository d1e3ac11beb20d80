"""The fields by which each model takes a set-point, for client and server. Powers are positive into the grid."""

import math
from dataclasses import dataclass

from hil.drivers.sunspec.models import ModelBlock
from hil.drivers.sunspec.ratings import Ratings


@dataclass(frozen=True)
class SetpointEncoding:
    """One way in which a model states a set-point: in W or var, or as a percentage of a rating."""

    field: str
    of: str | None = None
    """The key in `Ratings` of the rating of which the field is a percentage. None if it is in W or var."""
    mode: str | None = None
    """The symbol of the control's mode field that selects this encoding."""
    assumed: bool = False
    """Whether it is the one to write if none can be read and none is selected."""

    def step(self, ratings: Ratings, sign: float) -> float:
        """The power, in W or var, of one unit of the field, for a set-point of the given sign."""
        if self.of is None:
            return 1.0
        return ratings["absorb" if self.of == "inject" and sign < 0 else self.of] / 100


@dataclass(frozen=True)
class ControlFields:
    """The names of the fields of one control function, such as the active power limit."""

    model: int
    enable: str
    timer: str
    encodings: tuple[SetpointEncoding, ...]
    """The encodings of the set-point, the preferred first."""
    mode: str | None = None
    mandatory: bool = False
    """Whether every device with the model has the function, even one whose enable point cannot be read."""

    on = 1

    @property
    def enable_after(self) -> str:
        """The field that says whether the function stays enabled after a revert. Only the 700 series has it."""
        return f"{self.enable}Rvrt"

    @property
    def remaining(self) -> str:
        """The field with the time that is left until a revert. Only the 700 series has it."""
        return self.timer.replace("Tms", "Rem")

    def choose_encoding(self, block: ModelBlock, ratings: Ratings, readable: bool) -> SetpointEncoding | None:
        """The preferred encoding that can be read back, or else one that can only be written.

        A write-only field reads as "not implemented", but its scale factor does not.
        """
        encodings = [
            each for each in self.encodings if not math.isnan(each.step(ratings, 1) + block.resolution(each.field))
        ]
        if readable:
            encodings = [each for each in encodings if block.has(each.field)]
        else:
            selected = [each for each in encodings if (mode := self.mode_fields(block, each)) and block.holds(mode)]
            encodings = selected or [each for each in encodings if each.assumed]
        return encodings[0] if encodings and (block.has(self.enable) or self.mandatory) else None

    def mode_fields(self, block: ModelBlock, encoding: SetpointEncoding) -> dict[str, float]:
        """The field values that select an encoding."""
        if self.mode and encoding.mode and block.has(self.mode):
            return {self.mode: block.fields[self.mode].symbols[encoding.mode]}
        return {}

    def setpoint_fields(
        self, block: ModelBlock, ratings: Ratings, encoding: SetpointEncoding, power: float
    ) -> dict[str, float]:
        """The field values that state a set-point. They are adjacent, in order, and go in one write."""
        return {encoding.field: power / encoding.step(ratings, power)}

    def in_force(self, block: ModelBlock, ratings: Ratings) -> float | None:
        """The set-point in W or var. None if it is not enabled, and NaN if its encoding is not implemented."""
        if block.get(self.enable) != self.on:
            return None
        for encoding in self.encodings:
            if block.has(encoding.field) and block.holds(self.mode_fields(block, encoding)):
                return (value := block.get(encoding.field)) * encoding.step(ratings, value)
        return math.nan


class StorageRateLimits(ControlFields):
    """Model 124's limits on discharge and charge. It has no set-point, so both are set to allow only one power.

    `OutWRte` is in percent of the greatest discharge, and `InWRte` of the greatest charge. A negative limit on one
    direction is a least power in the other.
    """

    on = 0b11

    def choose_encoding(self, block: ModelBlock, ratings: Ratings, readable: bool) -> SetpointEncoding | None:
        usable = block.get("WChaMax") > 0 and (block.has("InWRte") or not readable)
        return super().choose_encoding(block, ratings, readable) if usable else None

    def setpoint_fields(
        self, block: ModelBlock, ratings: Ratings, encoding: SetpointEncoding, power: float
    ) -> dict[str, float]:
        steps_w, resolution = self._steps_w(block, ratings), block.resolution("OutWRte")
        limit, other = ("OutWRte", "InWRte") if power >= 0 else ("InWRte", "OutWRte")
        if power == 0 or math.isnan(resolution + sum(steps_w.values())):
            return dict.fromkeys(steps_w, math.nan if power else 0.0)
        most = min(round(abs(power) / steps_w[limit] / resolution) * resolution, 100)
        # Rounded down, as a device refuses a least power that is above the greatest.
        least = min(math.floor(most * steps_w[limit] / steps_w[other] / resolution + 1e-6) * resolution, 100)
        return {name: most if name == limit else -least for name in steps_w}

    def in_force(self, block: ModelBlock, ratings: Ratings) -> float | None:
        """The power, in W, that is nearest to 0 among those that both limits allow."""
        if not block.has(self.enable) or not (bits := int(block.get(self.enable)) & self.on):
            return None
        steps_w = self._steps_w(block, ratings)
        least = -block.get("InWRte") * steps_w["InWRte"] if bits & 0b01 else -math.inf
        most = block.get("OutWRte") * steps_w["OutWRte"] if bits & 0b10 else math.inf
        return min(max(0.0, least), most) if least <= most + 1e-6 else math.nan

    @staticmethod
    def _steps_w(block: ModelBlock, ratings: Ratings) -> dict[str, float]:
        """The W in one percent of each rate. `WChaMax` is 0 while the battery is offline."""
        charge_w = block.get("WChaMax") or math.nan
        return {"OutWRte": ratings["discharge"] / 100, "InWRte": charge_w / 100}


def idle_value(field: str) -> float:
    """What a field of a control holds when nobody uses it: 100 % in a limit, else 0."""
    return 100 if field.removesuffix("Rvrt") in ("WMaxLimPct", "OutWRte", "InWRte") else 0


_LIMIT = (SetpointEncoding("WMaxLimPct", "w", assumed=True),)
_RATES = (SetpointEncoding("OutWRte", "discharge", assumed=True), SetpointEncoding("InWRte", "charge"))
_VARS_704 = (
    SetpointEncoding("VarSet", None, "VARS"),
    SetpointEncoding("VarSetPct", "inject", "VAR_MAX_PCT"),
    SetpointEncoding("VarSetPct", "w", "W_MAX_PCT"),
    SetpointEncoding("VarSetPct", "va", "VA_MAX_PCT"),
)
_VARS_123 = (
    SetpointEncoding("VArMaxPct", "inject", "VArMax"),
    SetpointEncoding("VArWMaxPct", "w", "WMax", assumed=True),
)
_WATTS_704 = (SetpointEncoding("WSet", None, "WATTS"), SetpointEncoding("WSetPct", "w", "W_MAX_PCT"))
CONTROLS: dict[tuple[str, str], tuple[ControlFields, ...]] = {
    ("sgen", "p_mw"): (
        ControlFields(704, "WMaxLimPctEna", "WMaxLimPctRvrtTms", _LIMIT),
        ControlFields(123, "WMaxLim_Ena", "WMaxLimPct_RvrtTms", _LIMIT, mandatory=True),
    ),
    ("sgen", "q_mvar"): (
        ControlFields(704, "VarSetEna", "VarSetRvrtTms", _VARS_704, "VarSetMod"),
        ControlFields(123, "VArPct_Ena", "VArPct_RvrtTms", _VARS_123, "VArPct_Mod"),
    ),
    ("storage", "p_mw"): (
        ControlFields(704, "WSetEna", "WSetRvrtTms", _WATTS_704, "WSetMod"),
        StorageRateLimits(124, "StorCtl_Mod", "InOutWRte_RvrtTms", _RATES),
    ),
}
"""By table and quantity, the preferred first."""
CONTROLS["storage", "q_mvar"] = CONTROLS["sgen", "q_mvar"]
