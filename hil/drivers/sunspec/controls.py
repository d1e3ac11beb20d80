"""How each model takes a set-point. Client and served device both go by this. Powers are positive into the grid."""

import math
from dataclasses import dataclass

from hil.drivers.sunspec.models import Block
from hil.drivers.sunspec.ratings import Ratings


@dataclass(frozen=True)
class Form:
    """One way to state a set-point."""

    field: str
    of: str | None = None
    """The rating of which it is a percentage. None is W or var."""
    mode: str | None = None
    """The symbol that selects it."""

    def step(self, ratings: Ratings, sign: float) -> float:
        """The W or var in one of its units, for a value of that sign."""
        if self.of is None:
            return 1.0
        return ratings["absorb" if self.of == "inject" and sign < 0 else self.of] / 100


@dataclass(frozen=True)
class Control:
    """The names of one function's fields."""

    model: int
    enable: str
    timer: str
    forms: tuple[Form, ...]
    """The best first."""
    mode: str | None = None

    on = 1

    @property
    def enable_after(self) -> str:
        """Only the 700 series has it, like the other values that follow a revert."""
        return f"{self.enable}Rvrt"

    def form_of(self, block: Block, ratings: Ratings) -> Form | None:
        """The best that the device implements."""
        usable = (each for each in self.forms if block.has(each.field) and not math.isnan(each.step(ratings, 1)))
        return next(usable, None) if block.has(self.enable) else None

    def selecting(self, block: Block, form: Form) -> dict[str, float]:
        """What must be set for that form to count."""
        if self.mode and form.mode and block.has(self.mode):
            return {self.mode: block.fields[self.mode].symbols[form.mode]}
        return {}

    def stating(self, block: Block, ratings: Ratings, form: Form, power: float) -> dict[str, float]:
        """Neighbouring fields, in order, which go in one write."""
        return {form.field: power / form.step(ratings, power)}

    def in_force(self, block: Block, ratings: Ratings) -> float | None:
        """None if it is not enabled, and NaN if what is selected is not implemented."""
        if block.get(self.enable) != self.on:
            return None
        for form in self.forms:
            if block.has(form.field) and all(block.get(k) == v for k, v in self.selecting(block, form).items()):
                return (value := block.get(form.field)) * form.step(ratings, value)
        return math.nan


class Window(Control):
    """Model 124 has no set-point, only a limit each on discharge and charge. Closing the window makes one."""

    on = 0b11

    def form_of(self, block: Block, ratings: Ratings) -> Form | None:
        usable = all(map(block.has, (self.enable, "OutWRte", "InWRte"))) and block.get("WChaMax") > 0
        return self.forms[0] if usable else None

    def selecting(self, block: Block, form: Form) -> dict[str, float]:
        return {"ChaGriSet": block.fields["ChaGriSet"].symbols["GRID"]} if block.has("ChaGriSet") else {}

    def stating(self, block: Block, ratings: Ratings, form: Form, power: float) -> dict[str, float]:
        percent = 100 * power / block.get("WChaMax")
        return {"OutWRte": percent, "InWRte": -percent}

    def in_force(self, block: Block, ratings: Ratings) -> float | None:
        """The power in the window that is nearest to 0."""
        if not block.has(self.enable) or not (bits := int(block.get(self.enable)) & self.on):
            return None
        least = -block.get("InWRte") if bits & 0b01 else -math.inf
        most = block.get("OutWRte") if bits & 0b10 else math.inf
        return min(max(0.0, least), most) * block.get("WChaMax") / 100 if least <= most else math.nan


_VARS_704 = (
    Form("VarSet", None, "VARS"),
    Form("VarSetPct", "inject", "VAR_MAX_PCT"),
    Form("VarSetPct", "w", "W_MAX_PCT"),
    Form("VarSetPct", "va", "VA_MAX_PCT"),
)
_VARS_123 = (Form("VArMaxPct", "inject", "VArMax"), Form("VArWMaxPct", "w", "WMax"))
_WATTS_704 = (Form("WSet", None, "WATTS"), Form("WSetPct", "w", "W_MAX_PCT"))
CONTROLS: dict[tuple[str, str], tuple[Control, ...]] = {
    ("sgen", "p_mw"): (
        Control(704, "WMaxLimPctEna", "WMaxLimPctRvrtTms", (Form("WMaxLimPct", "w"),)),
        Control(123, "WMaxLim_Ena", "WMaxLimPct_RvrtTms", (Form("WMaxLimPct", "w"),)),
    ),
    ("sgen", "q_mvar"): (
        Control(704, "VarSetEna", "VarSetRvrtTms", _VARS_704, "VarSetMod"),
        Control(123, "VArPct_Ena", "VArPct_RvrtTms", _VARS_123, "VArPct_Mod"),
    ),
    ("storage", "p_mw"): (
        Control(704, "WSetEna", "WSetRvrtTms", _WATTS_704, "WSetMod"),
        Window(124, "StorCtl_Mod", "InOutWRte_RvrtTms", (Form("OutWRte", "charge"), Form("InWRte", "charge"))),
    ),
}
"""By table and quantity, the preferred first."""
