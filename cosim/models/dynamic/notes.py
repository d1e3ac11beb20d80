"""Notes for the user on a dynamic case: data that have no effect, and assumptions made for missing data."""

from collections.abc import Iterator

import numpy as np

from agents.grid.arrays import Ints
from cosim.core.elements import spans
from cosim.models.dynamic.audit import unread_values
from cosim.models.dynamic.case import DynamicCase
from cosim.models.dynamic.plant import DynamicPlant
from cosim.models.dynamic.powerflow import TOLERANCE_PU
from cosim.models.dynamic.tables import numbered

_EVENTS = ("Toggle", "Toggler", "Fault", "Alter")


def case_notes(case: DynamicCase, plant: DynamicPlant, events: bool) -> Iterator[str]:
    """The notes on a case. `plant` is the case in steady state, and `events` whether its built-in events take place."""
    yield from case.notes
    yield from unread_values(case)
    bus = numbered(plant.system.Bus.idx.v)
    if len(plant.infinite_bus):
        yield f"The slack at bus {spans(bus[plant.infinite_bus])} has no machine, so it is an infinite bus."
    if len(beyond := _beyond_q_limits(plant)):
        yield (
            f"gen {spans(beyond)} is beyond its reactive power limits, which ANDES's power flow holds only with the "
            "case's setting PV.pv2pq."
        )
    if not events and any(name in case.tables for name in _EVENTS):
        yield "The trips and faults that are built into the case do not take place; see `dynamics.events`."


def _beyond_q_limits(plant: DynamicPlant) -> Ints:
    """The indices of the machines whose reactive power is beyond its limits. A slack has no limit."""
    system, q_pu = plant.system, plant.measure()["gen.q_mvar"] / plant.base_mva
    static = system.SynGen.get("gen", plant.machines)
    least, most = (np.array(system.StaticGen.get(limit, static), float) for limit in ("qmin", "qmax"))
    limited = plant.running & [name in system.PV.uid for name in static]
    return numbered(plant.machines)[limited & (np.abs(q_pu - q_pu.clip(least, most)) > 10 * TOLERANCE_PU)]
