"""Motors, wards and shunts: the elements that nothing controls and no profile changes."""

from typing import Any

import numpy as np
import pandapower as pp
import pandas as pd

from agents.grid.arrays import Complexes
from agents.grid.tables import FixedLoads, Shunts
from cosim.grids.columns import common, flags, numbers
from cosim.grids.matpower import CHARGING_OF


def fixed_loads(net: pp.pandapowerNet) -> dict[str, Any]:
    """The tables of `agents.grid.tables.FIXED_LOADS`."""
    motor = net.motor
    share = numbers(motor, "loading_percent") * numbers(motor, "scaling") / numbers(motor, "efficiency_percent")
    motor_mva = numbers(motor, "pn_mech_mw") * share * (1 + 1j * np.tan(np.arccos(numbers(motor, "cos_phi"))))
    trafo_row = net.trafo.index.get_indexer(pd.Index(numbers(net.shunt, CHARGING_OF)))
    tables = {
        "motor": _table(net, "motor", motor_mva, 0j),
        "shunt": Shunts(**vars(_table(net, "shunt", 0j, _shunt_mva(net))), trafo_row=trafo_row),
    }
    for name in ("ward", "xward"):
        tables[name] = _table(net, name, _mva(net[name], "ps_mw", "qs_mvar"), _mva(net[name], "pz_mw", "qz_mvar"))
    return tables


def _mva(frame: pd.DataFrame, active: str = "p_mw", reactive: str = "q_mvar") -> Complexes:
    return numbers(frame, active) + 1j * numbers(frame, reactive)


def _table(
    net: pp.pandapowerNet, name: str, constant_mva: Complexes | complex, impedance_mva: Complexes | complex
) -> FixedLoads:
    columns = common(net[name])
    running = columns["in_service"] & flags(net.bus.loc[columns["bus"]], "in_service", True)
    constant, impedance = constant_mva * running, impedance_mva * running
    return FixedLoads(
        **columns, ps_mw=constant.real, qs_mvar=constant.imag, pz_mw=impedance.real, qz_mvar=impedance.imag
    )


def _shunt_mva(net: pp.pandapowerNet) -> Complexes:
    """P + jQ that each shunt consumes at its present `step` and at the rated voltage of its bus, in MVA."""
    shunt = net.shunt
    s = _mva(shunt) * numbers(shunt, "step")
    if (tabulated := flags(shunt, "step_dependency_table", False)).any():
        steps = net.shunt_characteristic_table.groupby(["id_characteristic", "step"])[["p_mw", "q_mvar"]].first()
        s[tabulated] = _mva(
            steps.loc[list(zip(shunt.id_characteristic_table[tabulated], shunt.step[tabulated], strict=True))]
        )
    bus_kv = numbers(net.bus.loc[shunt.bus], "vn_kv")
    return s * (bus_kv / numbers(shunt, "vn_kv", bus_kv)) ** 2
