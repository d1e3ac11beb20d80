"""Batteries: their power limits, their local rule and their stored energy. Positive power charges.

Arrays have the batteries along the last axis. Those typed `Array` may also be torch tensors.
"""

import numpy as np

from agents.grid.arrays import Array, Floats, Signals
from agents.grid.portable import where
from agents.grid.tables import Batteries, Elements


def initial_energy_mwh(storage: Batteries) -> Floats:
    """The energy in each battery at the start of a run, which is at least its reserve."""
    return np.maximum(storage.soc_percent / 100 * storage.max_e_mwh, storage.min_e_mwh)


def power_limits_mw(storage: Batteries, e_mwh: Array, hours: float) -> tuple[Array, Array]:
    """The most that each battery with the energy `e_mwh` can charge, and discharge, for this long. Both are >= 0."""
    charge = (storage.max_e_mwh - e_mwh) / (storage.efficiency * hours)
    discharge = (e_mwh - storage.min_e_mwh) * (storage.efficiency / hours)
    none = 0 * storage.max_p_mw
    return charge.clip(none, storage.max_p_mw), discharge.clip(none, -storage.min_p_mw)


def battery_room_mw(own: Elements, state: Signals, hours: float) -> tuple[Floats, Floats]:
    """`power_limits_mw` in a controller's state estimate; 0 where it is out of service or not controllable."""
    storage = own.storage
    usable = storage.controllable * state["storage.in_service"]
    charge, discharge = power_limits_mw(storage, state["storage.soc_percent"] / 100 * storage.max_e_mwh, hours)
    return charge * usable, discharge * usable


def within_limits_mw(wanted_mw: Floats, charge_mw: Floats, discharge_mw: Floats) -> Floats:
    """The power that each battery draws of `wanted_mw`, given its `power_limits_mw`."""
    return np.minimum(np.maximum(wanted_mw, -discharge_mw), charge_mw)


def within_rating(storage: Batteries, p_mw: Array, q_mvar: Array) -> tuple[Array, Array]:
    """Active and reactive power, reduced to P² + Q² ≤ S². Reactive power has priority, as in an inverter.

    Positive `q_mvar` is consumption. At the battery's own `q_mvar`, the rating leaves room for both power limits.
    """
    q_mvar = q_mvar.clip(storage.min_q_mvar, storage.max_q_mvar)
    most = (storage.rating_mva**2 - q_mvar**2).clip(min=0) ** 0.5
    most = most.clip(min=storage.sn_mva * (abs(q_mvar) <= abs(storage.q_mvar)))  # Against rounding.
    return p_mw.clip(-most, most), q_mvar


def wanted_mvar(storage: Batteries, setpoint_mvar: Floats) -> Floats:
    """Each battery's set-point of reactive power, or the grid's own `q_mvar` where that is NaN."""
    return where(np.isnan(setpoint_mvar), storage.q_mvar, setpoint_mvar)


def energy_after_mwh(storage: Batteries, e_mwh: Array, p_mw: Array, hours: float) -> Array:
    """The energy in each battery after it has drawn `p_mw` for this long."""
    charge = p_mw.clip(min=0)
    return e_mwh + (charge * storage.efficiency + (p_mw - charge) / storage.efficiency) * hours


def wanted_mw(setpoint_mw: Floats, surplus_mw: Floats, share: Floats) -> Floats:
    """Each battery's set-point or, where that is NaN, the local rule: its `share` of the surplus at its bus."""
    return where(np.isnan(setpoint_mw), surplus_mw * share, setpoint_mw)


def within_capacity_mwh(storage: Batteries, e_mwh: Floats, before_mwh: Floats) -> Floats:
    """The energy `e_mwh` within each battery's limits. One is below its reserve only after a repair has raised that."""
    return np.minimum(np.maximum(e_mwh, np.minimum(storage.min_e_mwh, before_mwh)), storage.max_e_mwh)


def energy_after_fade_mwh(storage: Batteries, e_mwh: Floats, max_e_mwh: Floats) -> Floats:
    """The energy once the capacity has become `max_e_mwh`. It falls with the capacity; restored capacity is empty."""
    return e_mwh * np.minimum(max_e_mwh / storage.max_e_mwh, 1.0)


class SelfConsumption:
    """The local rule: the controllable batteries at a bus take its surplus of generation, shared by their ratings."""

    def __init__(self, grid: Elements) -> None:
        self._buses = len(grid.bus)
        self._load_bus, self._sgen_bus, self._storage_bus = (
            grid.bus.rows(table.bus) for table in (grid.load, grid.sgen, grid.storage)
        )
        rating = grid.storage.sn_mva * grid.storage.controllable
        self.share = rating / np.maximum(np.bincount(self._storage_bus, rating, self._buses)[self._storage_bus], 1e-12)

    def surplus(self, of_inverters: Floats, of_loads: Floats) -> Floats:
        """For each battery, the sum over the inverters at its bus, less the sum over the loads there."""
        generated = np.bincount(self._sgen_bus, of_inverters, self._buses)
        return (generated - np.bincount(self._load_bus, of_loads, self._buses))[self._storage_bus]

    def p_mw(self, available_mw: Floats, load_mw: Floats) -> Floats:
        """What each battery would draw without limits, given each inverter's available power and each load's."""
        return self.wanted_mw(np.full(len(self.share), np.nan), available_mw, load_mw)

    def wanted_mw(self, setpoint_mw: Floats, available_mw: Floats, load_mw: Floats) -> Floats:
        """Each battery's set-point, or the local rule's `p_mw` where that is NaN."""
        return wanted_mw(setpoint_mw, self.surplus(available_mw, load_mw), self.share)
