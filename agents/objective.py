"""What a step costs. The same equations score a run and train an actor."""

from dataclasses import dataclass

import numpy as np

from agents.arrays import Array, Floats
from agents.grid import Inverters, Sources

KWH_PER_MWH = 1000.0
VOLTAGE_EUR_PER_PU = 12_500.0
OVERLOAD_EUR_PER_PU = 1_250.0
"""Penalties, for each hour and each MVA of `Grid.supply_mva`."""


@dataclass(frozen=True)
class Objective:
    """The terms that do not change with time. The voltage band is in the bus table."""

    wear_eur_per_kwh: float
    stored_eur_per_kwh: float
    unserved_eur_per_kwh: float
    max_loading_percent: float
    tap_eur_per_move: float

    def wear_eur_per_h(self, storage_p_mw: Array) -> Array:
        return abs(storage_p_mw).sum(-1) * (KWH_PER_MWH * self.wear_eur_per_kwh)

    def overload_pu(self, loading_percent: Array) -> Array:
        return (loading_percent - self.max_loading_percent).clip(min=0) / 100


def exchange_eur_per_h(p_mw: Array, import_eur_per_kwh: Array, export_eur_per_kwh: Array) -> Array:
    """The bill for drawing `p_mw` from upstream; negative power is exported."""
    return (p_mw.clip(min=0) * import_eur_per_kwh + p_mw.clip(max=0) * export_eur_per_kwh) * KWH_PER_MWH


def generation_eur_per_h(cost: Array, p_mw: Array) -> Array:
    return cost[:, 0] + (cost[:, 1] + cost[:, 2] * p_mw) * p_mw


def marginal_eur_per_mwh(table: Inverters | Sources, p_mw: Floats) -> Floats:
    """The marginal cost of each element of `gen`, `sgen` or `ext_grid` at `p_mw`; 0 where it has no cost."""
    return np.nan_to_num(table.cost[:, 1] + 2 * table.cost[:, 2] * p_mw)


def excess_vm_pu(vm_pu: Array, min_vm_pu: Array, max_vm_pu: Array) -> Array:
    return (vm_pu - max_vm_pu).clip(min=0) + (min_vm_pu - vm_pu).clip(min=0)
