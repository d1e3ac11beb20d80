"""A controller's state estimate before the first measurement: all that a power flow needs, with no value missing."""

import numpy as np

from agents.grid.arrays import Floats
from agents.grid.signals import CLOSED_PHASES, Use, keys_with
from agents.grid.tables import Elements, Grid

CHARGER_SIGNALS = tuple(key.partition(".")[2] for key in keys_with(Use.OBSERVED_STATE) if key.startswith("charger."))
HEAT_PUMP_SIGNALS = tuple(key for key in keys_with(Use.OBSERVED_STATE) if key.startswith("heat_pump."))


def default_state(own: Elements) -> dict[str, Floats]:
    """What to assume of each quantity until it is first measured."""
    return _phase_state(own) | {
        "load.p_mw": np.zeros(len(own.load)),
        "load.q_mvar": np.zeros(len(own.load)),
        "sgen.p_available_mw": np.zeros(len(own.sgen)),
        "sgen.in_service": own.sgen.in_service.astype(float),
        "storage.soc_percent": own.storage.soc_percent,
        "storage.in_service": own.storage.in_service.astype(float),
        **{f"charger.{name}": np.zeros(len(own.charger)) for name in CHARGER_SIGNALS},
        **{key: np.zeros(len(own.heat_pump)) for key in HEAT_PUMP_SIGNALS},
        "heat_pump.temperature_c": own.heat_pump.temperature_c,
        "heat_pump.cop": np.ones(len(own.heat_pump)),
        "gen.p_mw": own.gen.p_mw,
        "gen.vm_pu": own.gen.vm_pu,
        "gen.in_service": own.gen.in_service.astype(float),
        "ext_grid.vm_pu": own.ext_grid.vm_pu,
        "line.in_service": own.line.in_service.astype(float),
        "trafo.in_service": own.trafo.in_service.astype(float),
        "trafo.tap_pos": own.trafo.tap_pos,
        "switch.closed": own.switch.closed.astype(float),
    }


def _phase_state(own: Elements) -> dict[str, Floats]:
    """The further switching state of a three-phase grid."""
    if not own.phases:
        return {}
    state = {key: np.ones(len(own[key.partition(".")[0]])) for key in (*CLOSED_PHASES, "shunt.step")}
    if isinstance(own, Grid):
        state["shunt.step"][own.phases.capacitors.shunt_row] = own.phases.capacitors.step
    return state
