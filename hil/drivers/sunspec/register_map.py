"""The models that a simulated element shows: its ratings, its disabled controls, and its output."""

import math
from collections.abc import Iterable, Mapping

from hil.driver import CannotListen, Nameplate
from hil.drivers.sunspec.controls import ControlFields, idle_value
from hil.drivers.sunspec.models import ModelBlock, family_of
from hil.drivers.sunspec.outputs import OUTPUTS
from hil.drivers.sunspec.ratings import SOURCES
from hil.drivers.sunspec.settings import SunSpecSettings
from hil.points import HEARTBEAT

MODELS = {"sgen": (701, 702, 704, 715, 103, 120, 121, 123), "storage": (701, 702, 704, 713, 715, 103, 120, 121, 124)}
METER = 213
"""In floats, as a load has no rating by which to choose a scale factor."""
LOW_VOLTAGE_V = 400.0
HEADROOM = 1.5
"""Outputs are served up to this many times the rating."""
_CONSTANTS: dict[int, dict[str, float | str]] = {
    701: {"ACType": "THREE_PHASE", "St": "ON", "InvSt": "RUNNING", "ConnSt": "CONNECTED", "Alrm": 0},
    713: {"Pct_SF": -2, "SoH": 100, "Sta": "OK"},
    715: {"LocRemCtl": "REMOTE", "ControllerHb": 0},
    103: {"St": "MPPT", "Evt1": 0, "Evt2": 0},
    121: {"VRefOfs_SF": 0, "VRefOfs": 0},
    123: {"Conn": "CONNECT", "OutPFSet_SF": -3, "OutPFSet": 1, "OutPFSet_Ena": 0, "WMaxLim_Ena": 0, "VArPct_Ena": 0},
    124: {"ChaState_SF": -2, "StorCtl_Mod": 0, "ChaGriSet": "GRID"},
    METER: {"Evt": 0},
}
_VOLTAGES = [(701, "LLV"), (701, "LNV"), *((103, name) for name in ("PPVphAB", "PPVphBC", "PPVphCA"))]
_OTHER_OUTPUTS = {"vm_pu": [*_VOLTAGES, *((103, f"PhVph{phase}") for phase in "ABC")], HEARTBEAT: [(715, "DERHb")]}


def _rated(settings: SunSpecSettings, plate: Nameplate | None) -> dict[str, float]:
    if plate is None or not plate.max_w > 0:
        raise CannotListen(f"{settings.element} has no rated power, which a SunSpec device must show")
    watts, battery = plate.max_w, settings.table == "storage"
    va = plate.max_va if plate.max_va > 0 else watts
    var = plate.max_var if plate.max_var >= 0 else math.nan if battery else va
    rated = {"w": watts, "va": va, "inject": var, "absorb": var}
    rated["v"] = plate.voltage_v if plate.voltage_v > 0 else LOW_VOLTAGE_V
    return rated | ({"charge": watts, "discharge": watts, "wh": plate.max_wh} if battery else {})


def _set_scaled(block: ModelBlock, values: Mapping[str, float]) -> None:
    """Sets the fields, and chooses scale factors with which all their values fit."""
    values = {name: value for name, value in values.items() if math.isfinite(value)}
    for name, value in values.items():
        block.fit(name, abs(value))
    block.update(values)


def adjustable(control: ControlFields, block: ModelBlock) -> list[str]:
    """The fields that a client may write. The delays and ramps of the 100 series are kept, and have no effect."""
    names = [control.enable, control.enable_after, control.timer, control.mode]
    names += [encoding.field + suffix for encoding in control.encodings for suffix in ("", "Rvrt")]
    names += [control.timer.replace("RvrtTms", suffix) for suffix in ("WinTms", "RmpTms")]
    return [name for name in names if name is not None and name in block.fields]


class RegisterMap:
    """The SunSpec models that gridloop serves for one simulated element."""

    def __init__(self, settings: SunSpecSettings, plate: Nameplate | None, controls: Iterable[ControlFields]) -> None:
        controls = list(controls)
        # A battery has model 123 only if it takes a set-point of reactive power.
        models = dict.fromkeys((*MODELS.get(settings.table, ()), *(control.model for control in controls)))
        served = [model for model in models if family_of(model) in settings.models]
        self.blocks = {model: ModelBlock(model) for model in (1, *(served or [METER]))}
        identity = {"Mn": "gridloop", "Md": f"simulated {settings.table}", "SN": settings.element}
        self._set_fields({1: {**identity, "DA": settings.unit}, **_CONSTANTS})
        self._volts = math.nan
        if served:
            self._set_ratings(rated := _rated(settings, plate))
            self._set_fields({120: {"DERTyp": "PV" if settings.table == "sgen" else "PV_STOR"}})
            for control in controls:
                self._add_control(control, max(rated["w"], rated["va"]))
        self._table = settings.table

    def addresses_of(self, quantity: str) -> list[int]:
        """The first register of each field that shows a simulated quantity."""
        fields = _OTHER_OUTPUTS.get(quantity) or OUTPUTS[self._table, quantity]
        return [
            block.address + block.fields[name].offset for model, name in fields if (block := self.blocks.get(model))
        ]

    def measure(self, raws: Mapping[str, float]) -> None:
        """Puts the simulated outputs into the models. A missing one is served as not implemented.

        `raws` is keyed by quantity, but its values are raw: `p_mw` is in W, and `q_mvar` in var.
        """
        watts, var, soc, beat = (raws.get(key, math.nan) for key in ("p_mw", "q_mvar", "soc_percent", HEARTBEAT))
        var = 0.0 if self._table == "storage" and "q_mvar" not in raws else var
        va, line_v = math.hypot(watts, var), raws.get("vm_pu", math.nan) * self._volts
        phase_v = line_v / math.sqrt(3)
        phase_a = va / (3 * phase_v) if phase_v > 0 else math.nan
        three = {"PPVphAB": line_v, "PPVphBC": line_v, "PPVphCA": line_v}
        three |= {f"{name}{phase}": each for name, each in (("Aph", phase_a), ("PhVph", phase_v)) for phase in "ABC"}
        self._set_fields(
            {
                701: {"W": watts, "Var": var, "VA": va, "A": 3 * phase_a, "LLV": line_v, "LNV": phase_v},
                713: {"SoC": soc},
                715: {"DERHb": beat},
                103: {"W": watts, "VAr": var, "VA": va, "A": 3 * phase_a, **three},
                124: {"ChaState": soc},
                METER: {"W": watts, "VAR": var, "VA": va},
            }
        )
        if store := self.blocks.get(713):
            store.update({"WHAvail": store.get("WHRtg") * soc / 100})

    def _set_fields(self, values: Mapping[int, Mapping[str, float | str]]) -> None:
        for model in values.keys() & self.blocks.keys():
            self.blocks[model].update(values[model])

    def _set_ratings(self, rated: Mapping[str, float]) -> None:
        self._volts = rated["v"]
        phase_v, var = self._volts / math.sqrt(3), rated["inject"]
        amperes, most = rated["va"] / phase_v, max(rated["w"], rated["va"])
        values: dict[int, dict[str, float]] = {model: {} for model in self.blocks}
        for key, value in rated.items():
            for model, name in SOURCES[key]:
                values.get(model, {})[name] = -value if name.endswith("Q4") else value
        values.get(120, {}).update(VArRtgQ2=var, VArRtgQ3=-var, ARtg=amperes)
        values.get(121, {}).update(VRef=phase_v)
        for model, block in self.blocks.items():
            _set_scaled(block, values[model])
        for model, voltage, reactive in ((701, "LLV", "Var"), (103, "PhVphA", "VAr")):
            largest = {"W": most, reactive: most, "VA": most, "A": amperes, voltage: self._volts}
            for name in largest if model in self.blocks else ():
                self.blocks[model].fit(name, HEADROOM * largest[name])

    def _add_control(self, control: ControlFields, most_w: float) -> None:
        block = self.blocks[control.model]
        for encoding in control.encodings:
            block.fit(encoding.field, 100 if encoding.of else HEADROOM * most_w)
        block.update({name: idle_value(name) for name in adjustable(control, block)})
        block.update(control.mode_fields(block, control.encodings[0]))
