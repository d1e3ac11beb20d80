"""Where a device shows its output. Powers are in W and var, and positive into the grid, except a meter's."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from hil.drivers.sunspec.models import INVERTERS, METERS, ModelBlock

_WATTS = [(model, "W") for model in (701, *INVERTERS)]
_VARS = [(701, "Var"), *((model, "VAr") for model in INVERTERS)]
OUTPUTS = {
    ("sgen", "p_mw"): _WATTS,
    ("sgen", "q_mvar"): _VARS,
    ("storage", "p_mw"): _WATTS,
    ("storage", "q_mvar"): _VARS,
    ("storage", "soc_percent"): [(713, "SoC"), (124, "ChaState"), (802, "SoC")],
    ("load", "p_mw"): [(model, "W") for model in METERS],
    ("load", "q_mvar"): [(model, "VAR") for model in METERS],
}
"""By table and quantity: the models and fields that may show it, the preferred first. Powers are the whole device's."""
HYBRID_MODELS = (160, 714, 124, 713, 802)
"""The models that show whether a device has both PV and a battery, and the power of each."""
_STORAGE = ((124, "WChaMax"), (713, "WHRtg"), (713, "SoC"), (802, "WHRtg"), (802, "SoC"))
_SIGNS = {"DISCHARGING": 1.0, "CHARGING": -1.0}


@dataclass(frozen=True)
class OutputFields:
    """One quantity, as the fields that it is made of."""

    fields: tuple[tuple[ModelBlock, str], ...]
    combine: Callable[..., float] = float
    """Takes the fields' values."""

    @property
    def blocks(self) -> list[ModelBlock]:
        return [block for block, _ in self.fields]

    @property
    def value(self) -> float:
        return self.combine(*(block.get(name) for block, name in self.fields))


def output_of(blocks: Mapping[int, ModelBlock], table: str, quantity: str) -> OutputFields | None:
    """The fields of a quantity, from the first model that implements it.

    An inverter that is asleep may implement nothing until it wakes.
    """
    present = [(blocks[model], name) for model, name in OUTPUTS[table, quantity] if model in blocks]
    return OutputFields((next((each for each in present if each[0].has(each[1])), present[0]),)) if present else None


def hybrid_powers(blocks: Mapping[int, ModelBlock], fronius: bool) -> dict[str, OutputFields] | None:
    """The DC powers of a hybrid inverter's PV (`sgen`) and battery (`storage`).

    None if the device is no hybrid inverter, and empty if it is one that does not show them apart.
    """
    has_battery = any(model in blocks and blocks[model].get(name) > 0 for model, name in _STORAGE)
    pv_ports, battery_ports = (_ports(blocks.get(714), kind) for kind in ("PV", "ESS"))
    inputs = [(blocks[160], f"{n}.DCW") for n in range(blocks[160].repeats)] if 160 in blocks else []
    labels = [blocks[160].text(f"{n}.IDStr").replace(" ", "").lower() for n in range(len(inputs))]
    charge, discharge = (
        [each for each, label in zip(inputs, labels, strict=True) if label.startswith(start)]
        for start in ("stcha", "stdischa")
    )
    if fronius and has_battery and len(inputs) > 2 and not charge:
        charge, discharge = [inputs[-2]], [inputs[-1]]
    if len(charge) == len(discharge) == 1:
        pv = tuple(each for each in inputs if each not in charge + discharge)
        return {"sgen": OutputFields(pv, _total), "storage": OutputFields((*discharge, *charge), _net)}
    if pv_ports and battery_ports:
        return {
            "sgen": OutputFields(pv_ports, _total),
            "storage": OutputFields(battery_ports, lambda *watts: sum(watts)),
        }
    if not has_battery or not (inputs or pv_ports):
        return None
    if fronius and len(inputs) == 2 and (store := blocks.get(124)) and store.has("ChaSt"):
        # A Symo Hybrid gives the battery's power without a sign, as its second input.
        signs = {float(store.fields["ChaSt"].symbols[state]): sign for state, sign in _SIGNS.items()}
        battery = OutputFields((inputs[1], (store, "ChaSt")), lambda watts, state: watts * signs.get(state, 0 * state))
        return {"sgen": OutputFields((inputs[0],)), "storage": battery}
    if (bank := blocks.get(802)) and bank.has("W") and (whole := output_of(blocks, "sgen", "p_mw")):
        rest = OutputFields((*whole.fields, (bank, "W")), lambda total, battery: max(total - battery, 0.0))
        return {"sgen": rest, "storage": OutputFields(((bank, "W"),))}
    return {}


def _ports(block: ModelBlock | None, kind: str) -> tuple[tuple[ModelBlock, str], ...]:
    """The powers of model 714's ports of one kind."""
    if block is None:
        return ()
    kinds = (f"{n}.PrtTyp" for n in range(block.repeats))
    chosen = (name for name in kinds if block.get(name) == block.fields[name].symbols[kind])
    return tuple((block, name.replace("PrtTyp", "DCW")) for name in chosen)


def _total(*watts: float) -> float:
    """The sum of the DC inputs, in W. An input that is not in use may be "not implemented"."""
    known = [each for each in watts if not math.isnan(each)]
    return sum(known) if known else math.nan


def _net(discharge: float, charge: float) -> float:
    """Discharge minus charge, in W. While power flows one way, the other may be "not implemented"."""
    return _total(discharge, -charge) if discharge > 0 or charge > 0 else discharge - charge
