"""The set-points of the scheduling rule, with the actor's outputs as corrections. Outputs of zero give the rule itself.

For any outputs, the set-points are within the devices' limits.
"""

from collections.abc import Callable, Mapping
from itertools import accumulate, pairwise
from types import ModuleType

import numpy as np

from agents.grid.arrays import Array, Floats
from agents.grid.merit import MeritOrder
from agents.grid.objective import KWH_PER_MWH, pays_tariff
from agents.grid.tables import Elements, Grid
from agents.objectnet.constants import FeederConstants, span_mw
from agents.objectnet.equivalent_storage import REGIMES, best_power_mw, present_powers_mw, taken_shares
from agents.objectnet.features import GENERATORS, MEMORY, MEMORY_RATES, TINY, stored_and_size_mwh
from agents.objectnet.flexibility import FLEETS, shared_mw

Q_LOCAL, Q_SHARED, Q_OWN, DISPATCH = range(OUTPUTS := 4)
"""The positions of the actor's outputs for one generator object.

An inverter or a battery changes the reactive power that it gives for its own bus (Q_LOCAL) and for the rest of the
feeder (Q_SHARED), and adds some (Q_OWN). A synchronous generator uses DISPATCH.
"""
TAP_MOVES = (0, -1, 1)
"""The tap move that each of the feeder-wide outputs TAPS stands for, in steps. Positive raises the voltage."""
TAPS = slice(MEMORY, MEMORY + len(TAP_MOVES))
SHIFTS = slice(TAPS.stop, TAPS.stop + len(FLEETS) * REGIMES)
"""The feeder-wide outputs that move each fleet's levels in each regime."""
OFFSET, FEEDER_OUTPUTS = SHIFTS.stop, SHIFTS.stop + 1
"""The feeder-wide output that corrects the expected exchange, as the losses are those of the period before."""
SHIFT = 0.3
"""How far a level may be moved, as a share of the fleet's size."""
REDISPATCH = 0.3
"""How far, as a share of its range, a generator may be moved from the merit order."""


def setpoints(
    xp: ModuleType,
    constants: FeederConstants,
    own: Elements,
    signals: Mapping[str, Array],
    total: Mapping[str, Array],
    plan: Mapping[str, Array],
    outputs: Array,
    feeder_outputs: Array,
) -> dict[str, Array]:
    """The set-points of the devices `own` by signal key, from the actor's (..., generators, OUTPUTS) outputs.

    Each is (..., elements) in MW or Mvar, with pandapower's signs. `signals` come from `features.derived`, `total` from
    `features.totals`, and `plan` from `schedule.parts`.
    """
    shifts = SHIFT * xp.tanh(feeder_outputs[..., SHIFTS])
    net_mw = plan["beside_mw"] - total["surplus_mw"] + total["losses_mw"] * xp.tanh(feeder_outputs[..., OFFSET, None])
    gains = {"charger": 1 + 0 * net_mw, "heat_pump": plan["cop"], "storage": constants.efficiency + 0 * net_mw}
    chosen = {"charger.p_mw": signals["charger.min_p_mw"], "storage.p_mw": signals["charge_mw"]}
    for number, (table, (energy, size)) in enumerate(stored_and_size_mwh(constants, total).items()):
        offered = total[table]
        p_mw = low_mw = offered[..., :1]
        if (offered[..., -1:] > low_mw).any():
            limits = plan["import_limit_mw"], constants.export_limit_mw
            powers = present_powers_mw(xp, net_mw, low_mw, offered[..., -1:], *limits)
            levels = plan[table] + (size * shifts[..., number * REGIMES : (number + 1) * REGIMES])[..., None]
            p_mw = best_power_mw(powers, taken_shares(xp, powers, levels, energy, gains[table], plan["hours"]))
        if len(own[table]):
            chosen[f"{table}.p_mw"] = shared_mw(signals[f"{table}.offers_mw"], offered, p_mw)
        net_mw = net_mw + p_mw

    inverters, converters = len(own.sgen), len(own.sgen) + len(own.storage)
    tuning, free = outputs[..., :converters, :], signals["free_mvar"]
    shared = (total["uncovered_mvar"] / (total["free_mvar"] + TINY)).clip(-1, 1)
    q = signals["local_mvar"] * (1 + 0.3 * tuning[..., Q_LOCAL])
    q = (q + free * (shared * (1 + tuning[..., Q_SHARED]) + 0.05 * tuning[..., Q_OWN])).clip(-free, free)
    # Reactive power has priority in a converter, so it gets only what the active power leaves: S − P²/S ≤ √(S² − P²).
    spare = (own.storage.rating_mva - chosen["storage.p_mw"] ** 2 / (own.storage.rating_mva + TINY)).clip(min=0)
    storage_q = -q[..., inverters:].clip(-spare, spare)
    return chosen | {
        "gen.p_mw": dispatch_mw(xp, own, signals, by_table(own, outputs)[-1][..., DISPATCH]),
        "sgen.p_mw": signals["sgen.p_available_mw"] - curtailed_mw(xp, own, signals, total, -net_mw),
        "sgen.q_mvar": xp.where(free[..., :inverters] > 0, q[..., :inverters], own.sgen.q_mvar),
        "storage.q_mvar": xp.where(free[..., inverters:] > 0, storage_q, own.storage.q_mvar),
    }


def by_table(own: Elements, outputs: Array) -> list[Array]:
    """The (..., elements, outputs) of each of GENERATORS."""
    edges = accumulate((len(own[table]) for table in GENERATORS), initial=0)
    return [outputs[..., first:last, :] for first, last in pairwise(edges)]


def fraction(xp: ModuleType, output: Array) -> Array:
    """The logistic function, from 0 to 1."""
    return 0.5 + 0.5 * xp.tanh(output / 2)


def curtailed_mw(
    xp: ModuleType, own: Elements, signals: Mapping[str, Array], total: Mapping[str, Array], export_mw: Array
) -> Array:
    """What it pays each inverter to curtail: all at a negative import price, and the export at a negative export price.

    The safety step holds the limits.
    """
    exported = (export_mw / (total["sgen_mw"] + TINY)).clip(0, 1) * (signals["price.export_eur_per_kwh"] < 0)
    share = xp.where(signals["price.import_eur_per_kwh"] < 0, 1.0, exported)
    return signals["sgen.p_available_mw"] * share * own.sgen.controllable


def dispatch_mw(xp: ModuleType, own: Elements, signals: Mapping[str, Array], output: Array) -> Array:
    """The generators' merit order, moved by the actor's `output` for each."""
    merit, span = signals["gen.merit_mw"], signals["gen.span_mw"]
    if not len(own.gen):
        return merit
    return xp.where(
        span > 0, (merit + REDISPATCH * span * xp.tanh(output)).clip(own.gen.min_p_mw, own.gen.max_p_mw), merit
    )


def next_memory(xp: ModuleType, memory: Array, feeder_outputs: Array) -> Array:
    """The (..., MEMORY) time-lagged memory of the next period, from the actor's feeder-wide outputs."""
    return memory + xp.asarray(MEMORY_RATES, dtype=memory.dtype) * (xp.tanh(feeder_outputs[..., :MEMORY]) - memory)


def merit_order(grid: Grid, demand_mw: Floats, schedule_mw: Floats, running: Floats, buy: Floats) -> Floats:
    """The cheapest dispatch of a grid without limits or losses, (..., generators) in MW.

    `demand_mw` and the import price `buy`, in EUR/kWh, are (..., 1).
    """
    if not len(grid.gen) or not (free := span_mw(grid.gen) > 0).any():
        return schedule_mw * running
    slacks = [(table, table.slack & table.in_service) for table in (grid.ext_grid, grid.gen)]
    order = MeritOrder([(grid.gen, free), *slacks], grid.supply_mva)
    if pays_tariff(grid):
        price = buy * KWH_PER_MWH
    else:
        on = np.concatenate([running[..., free], np.ones((*running.shape[:-1], len(order) - free.sum()))], -1)
        wanted = demand_mw - (schedule_mw * running * ~(free | grid.gen.slack)).sum(-1, keepdims=True)
        price = order.eur_per_mwh(wanted, on)
    dispatch = schedule_mw.astype(float)
    dispatch[..., free] = order.dispatch_mw(price)[..., : free.sum()]
    return dispatch * running


def near_mvar(grid: Elements) -> Callable[[Floats], Floats]:
    """A function from the loads' reactive power to each inverter's share, by rating, of that at its own bus."""
    count, at_load, at_sgen = len(grid.bus), grid.bus.rows(grid.load.bus), grid.bus.rows(grid.sgen.bus)
    share = grid.sgen.sn_mva / (np.bincount(at_sgen, grid.sgen.sn_mva, count)[at_sgen] + TINY)

    def at_inverters(load_mvar: Floats) -> Floats:
        if load_mvar.ndim == 1:
            return np.bincount(at_load, load_mvar, count)[at_sgen] * share
        at_bus = np.zeros((count, *load_mvar.shape[:-1]))
        np.add.at(at_bus, at_load, load_mvar.T)
        return at_bus[at_sgen].T * share

    return at_inverters
