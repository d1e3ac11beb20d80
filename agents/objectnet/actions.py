"""Turns the actor's outputs into set-points. For any outputs, the set-points are within the devices' limits."""

from collections.abc import Callable, Mapping
from itertools import accumulate
from types import ModuleType
from typing import NamedTuple

import numpy as np

from agents.grid.areas import Area
from agents.grid.arrays import Array, Floats
from agents.grid.merit import MeritOrder
from agents.grid.objective import KWH_PER_MWH, pays_tariff
from agents.grid.tables import Elements, Grid
from agents.objectnet.features import GENERATORS, MEMORY, MEMORY_RATES, TINY, span_mw, urgency

FOLLOW, MORE, LESS, CURTAIL, Q_NEAR, Q_SHARED, Q_OWN, CHARGE, DISPATCH = range(OUTPUTS := 9)
"""The positions of the actor's outputs for one generator object.

A battery uses FOLLOW (the feeder's surplus), MORE and LESS (charging). An inverter uses CURTAIL, and for reactive
power Q_NEAR (the loads at its bus), Q_SHARED (all loads) and Q_OWN (an offset). A charger uses CHARGE, and a
synchronous generator DISPATCH.
"""
TAP_MOVES = (0, -1, 1)
"""The tap move that each of the last feeder-wide outputs stands for, in steps. Positive raises the voltage."""
FEEDER_OUTPUTS = MEMORY + len(TAP_MOVES)
REDISPATCH = 0.3
"""How far, as a share of its range, a generator may be moved from the merit order."""


class Elsewhere(NamedTuple):
    """Sums over the rest of the feeder: the planned power of chargers and batteries, and the inverters' Q range."""

    charger_mw: float = 0.0
    storage_mw: float = 0.0
    controllable_mvar: float = 0.0


WHOLE_FEEDER = Elsewhere()


def setpoints(
    xp: ModuleType,
    area: Area,
    grid: Elements,
    signals: Mapping[str, Array],
    fleet: Mapping[str, Array],
    total: Mapping[str, Array],
    outputs: Array,
    elsewhere: Elsewhere = WHOLE_FEEDER,
) -> dict[str, Array]:
    """The set-points of an area's devices `grid` by signal key, from the actor's (..., generators, OUTPUTS) outputs.

    Each is (..., elements) in MW or Mvar. Batteries and chargers are positive when they charge; inverters and
    generators when they inject. `fleet` and `total` come from `features.batteries` and `features.totals`.
    """
    edges = [0, *accumulate(len(grid[table]) for table in GENERATORS)]
    sgen, storage, charger, gen = (outputs[..., edges[k] : edges[k + 1], :] for k in range(4))

    def fraction(output: Array) -> Array:
        return 0.5 + 0.5 * xp.tanh(output / 2)

    charger_mw, surplus = signals["charger.min_p_mw"], total["surplus_mw"] - elsewhere.charger_mw
    if len(grid.charger):
        charger_mw = charger_mw + fraction(charger[..., CHARGE] + 4 * urgency(xp, signals)[0]) * (
            signals["charger.max_p_mw"] - charger_mw
        )
        surplus = surplus - charger_mw.sum(-1)[..., None]

    # A battery takes a fraction of its share of the feeder's surplus or deficit, and always its share of what
    # the supply could not carry. It adds fractions of its remaining power range in each direction.
    def shared(p_mw: Array) -> Array:
        charge = (p_mw / (total["charge_mw"] + TINY)).clip(0, 1)
        discharge = (-p_mw / (total["discharge_mw"] + TINY)).clip(0, 1)
        return fleet["charge_mw"] * charge - fleet["discharge_mw"] * discharge

    supply = area.supply_limit_mva
    min_mw, part = shared(surplus - surplus.clip(-supply, supply)), fraction(storage)
    p = min_mw + part[..., FOLLOW] * (shared(surplus) - min_mw)
    p = p + part[..., MORE] * (fleet["charge_mw"] - p) - part[..., LESS] * (fleet["discharge_mw"] + p)

    # Curtailing pays only at a negative price. The safety step holds the limits.
    spare = ((surplus - p.sum(-1)[..., None] - elsewhere.storage_mw) / (total["sgen_mw"] + TINY)).clip(0, 1)
    curtailable = xp.where(
        signals["price.import_eur_per_kwh"] < 0, 1.0, spare * (signals["price.export_eur_per_kwh"] < 0)
    )

    # An inverter covers parts of the reactive power of the loads at its bus and of the whole feeder, and adds some.
    free, max_mvar = grid.sgen.controllable, xp.maximum(grid.sgen.max_q_mvar, -grid.sgen.min_q_mvar)
    feeder_share = total["load_mvar"] / (
        controllable_mvar(xp, grid).sum(-1)[..., None] + elsewhere.controllable_mvar + TINY
    )
    near = signals["sgen.near_mvar"] / (max_mvar + TINY)
    q = (
        feeder_share * (0.3 + 0.3 * sgen[..., Q_SHARED])
        + near * (0.4 + 0.3 * sgen[..., Q_NEAR])
        + 0.1 * sgen[..., Q_OWN]
    )
    q = (q * max_mvar).clip(grid.sgen.min_q_mvar, grid.sgen.max_q_mvar)
    dispatch = signals["gen.merit_mw"]
    if len(grid.gen):
        span = xp.asarray(span_mw(area.own.gen), dtype=dispatch.dtype)
        moved = (dispatch + REDISPATCH * span * xp.tanh(gen[..., DISPATCH])).clip(grid.gen.min_p_mw, grid.gen.max_p_mw)
        dispatch = xp.where(span > 0, moved, dispatch)
    return {
        "storage.p_mw": p,
        "charger.p_mw": charger_mw,
        "gen.p_mw": dispatch,
        "sgen.p_mw": signals["sgen.p_available_mw"] * (1 - fraction(sgen[..., CURTAIL] + 4) * curtailable * free),
        "sgen.q_mvar": xp.where(free, q, grid.sgen.q_mvar),
    }


def controllable_mvar(xp: ModuleType, grid: Elements) -> Array:
    """The largest reactive power of each inverter; 0 if it is not controllable."""
    return xp.maximum(grid.sgen.max_q_mvar, -grid.sgen.min_q_mvar) * grid.sgen.controllable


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
