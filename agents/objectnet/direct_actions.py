"""The actions of a direct model, whose outputs are shares of each device's power range, with no scheduling rule.

Clones are direct models, and so are all that release 0.3.0 trained.
"""

from collections.abc import Mapping
from types import ModuleType

from agents.grid.arrays import Array
from agents.grid.tables import Elements
from agents.objectnet.actions import by_table, curtailed_mw, dispatch_mw, fraction
from agents.objectnet.constants import FeederConstants
from agents.objectnet.features import TINY, urgency

FOLLOW, MORE, LESS, CURTAIL, Q_NEAR, Q_SHARED, Q_OWN, CHARGE, DISPATCH = range(OUTPUTS := 9)
"""The positions of the actor's outputs for one generator object.

A battery uses FOLLOW (the feeder's surplus), MORE and LESS (charging). An inverter uses CURTAIL, and for reactive
power Q_NEAR (the loads at its bus), Q_SHARED (all loads) and Q_OWN (an offset). A charger uses CHARGE, and a
synchronous generator DISPATCH.
"""


def direct_setpoints(
    xp: ModuleType,
    constants: FeederConstants,
    own: Elements,
    signals: Mapping[str, Array],
    total: Mapping[str, Array],
    outputs: Array,
    elsewhere_mw: tuple[float, float] = (0.0, 0.0),
) -> dict[str, Array]:
    """Like `actions.setpoints`. `elsewhere_mw` is the planned power of all other areas' chargers and batteries."""
    sgen, storage, charger, gen = by_table(own, outputs)
    charger_mw, surplus = signals["charger.min_p_mw"], total["surplus_mw"] - elsewhere_mw[0]
    if len(own.charger):
        share = fraction(xp, charger[..., CHARGE] + 4 * urgency(xp, signals)[0])
        charger_mw = charger_mw + share * (signals["charger.max_p_mw"] - charger_mw)
        surplus = surplus - charger_mw.sum(-1)[..., None]

    # A battery takes a fraction of its share of the feeder's surplus or deficit, and always its share of what
    # the supply could not carry. It adds fractions of its remaining power range in each direction.
    charge_mw, discharge_mw = signals["charge_mw"], signals["discharge_mw"]

    def shared(p_mw: Array) -> Array:
        charge = (p_mw / (total["charge_mw"] + TINY)).clip(0, 1)
        return charge_mw * charge - discharge_mw * (-p_mw / (total["discharge_mw"] + TINY)).clip(0, 1)

    supply = constants.supply_limit_mva
    min_mw, part = shared(surplus - surplus.clip(-supply, supply)), fraction(xp, storage)
    p = min_mw + part[..., FOLLOW] * (shared(surplus) - min_mw)
    p = p + part[..., MORE] * (charge_mw - p) - part[..., LESS] * (discharge_mw + p)
    export_mw = surplus - p.sum(-1)[..., None] - elsewhere_mw[1]
    curtailed = curtailed_mw(xp, own, signals, total, export_mw) * fraction(xp, sgen[..., CURTAIL] + 4)

    # An inverter covers parts of the reactive power of the loads at its bus and of the whole feeder, and adds some.
    max_mvar = xp.maximum(own.sgen.max_q_mvar, -own.sgen.min_q_mvar)
    q = (
        total["load_mvar"] / (constants.controllable_mvar + TINY) * (0.3 + 0.3 * sgen[..., Q_SHARED])
        + signals["sgen.near_mvar"] / (max_mvar + TINY) * (0.4 + 0.3 * sgen[..., Q_NEAR])
        + 0.1 * sgen[..., Q_OWN]
    )
    q = (q * max_mvar).clip(own.sgen.min_q_mvar, own.sgen.max_q_mvar)
    return {
        "storage.p_mw": p,
        "charger.p_mw": charger_mw,
        "gen.p_mw": dispatch_mw(xp, own, signals, gen[..., DISPATCH]),
        "sgen.p_mw": signals["sgen.p_available_mw"] - curtailed,
        "sgen.q_mvar": xp.where(own.sgen.controllable, q, own.sgen.q_mvar),
    }
