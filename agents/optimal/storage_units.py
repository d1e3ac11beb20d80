"""Batteries and chargers as one kind of device: whatever carries energy from one step to the next."""

from dataclasses import dataclass

import numpy as np

from agents.devices.battery import energy_after_mwh
from agents.grid.arrays import Bools, Floats, Signals
from agents.grid.tables import Batteries, Grid


@dataclass(frozen=True)
class StorageUnits:
    """The limits of the batteries, then the chargers. They are (steps, units), and power is positive when charging.

    A charger's energy is minus the energy that it has deferred.
    """

    start_mwh: Floats
    efficiency: Floats
    low_mw: Floats
    high_mw: Floats
    low_mwh: Floats
    """The lowest energy at the end of each step."""
    high_mwh: Floats
    drain_mw: Floats
    """The rate at which the energy falls with no power drawn: for a charger, its power if cars charged at once."""

    def follow(self, p_mw: Floats, members: Floats, hours: Floats) -> tuple[Floats, Floats]:
        """The powers, and the energies after each step, that come closest to the groups' powers `p_mw`.

        A group's members share by the energy that they have room for, so that they fill and empty together.
        """
        group, alone = members.argmax(axis=1) if members.size else np.zeros(0, int), len(members) == members.shape[1]
        e, powers, energies = self.start_mwh, [], []
        for step, h in enumerate(hours):
            e = e - self.drain_mw[step] * h
            least = _drawn_mw((self.low_mwh[step] - e) / h, self.efficiency)
            most = _drawn_mw((self.high_mwh[step] - e) / h, self.efficiency)
            low, high = (np.minimum(np.maximum(x, self.low_mw[step]), self.high_mw[step]) for x in (least, most))
            p = np.minimum(np.maximum(p_mw[step, group] if alone else 0.0, low), high)
            for up, down in () if alone else ((most * (high > 0), least * (low < 0)), (high, low)):
                missing = (p_mw[step] - p @ members)[group]
                room = np.abs(np.where(missing > 0, up, down) - p)
                p = np.minimum(np.maximum(p + missing * room / (room @ members + 1e-15)[group], low), high)
            e = e + np.minimum(p * self.efficiency, p / self.efficiency) * h
            powers.append(p)
            energies.append(e)
        return np.array(powers), np.array(energies)


def _drawn_mw(gain_mw: Floats, efficiency: Floats) -> Floats:
    """The power at the terminals that changes the stored energy at this rate."""
    return np.maximum(gain_mw / efficiency, gain_mw * efficiency)


def start_mwh(storage: Batteries, plan: Signals) -> Floats:
    """The energy in each battery at the start of a plan, which has it in its first row."""
    return (plan["storage.soc_percent"][0] / 100 * storage.max_e_mwh).clip(storage.min_e_mwh, storage.max_e_mwh)


def storage_units_of(grid: Grid, plan: Signals, supplied: Bools, hours: Floats) -> StorageUnits:
    """The limits of a grid's batteries and chargers in a plan. `supplied` is (steps, units)."""
    storage, batteries = grid.storage, len(grid.storage)
    running, free = plan["storage.in_service"] * supplied[:, :batteries], storage.controllable
    start = start_mwh(storage, plan)
    # A battery that is not controllable follows its own set-point until it is full or empty.
    gain_mwh = energy_after_mwh(storage, 0.0, storage.p_mw * running, 1.0) * hours[:, None]
    own_mwh = (start + gain_mwh.cumsum(axis=0)).clip(storage.min_e_mwh, storage.max_e_mwh)
    own_mw = _drawn_mw(np.diff(own_mwh, axis=0, prepend=start[None]) / hours[:, None], storage.efficiency)
    plug = plan["charger.plug_mw"]
    return StorageUnits(
        start_mwh=np.append(start, -plan["charger.deferred_mwh"][0]),
        efficiency=np.append(storage.efficiency, np.ones(plug.shape[1])),
        low_mw=np.hstack([np.where(free, storage.min_p_mw * running, own_mw), 0 * plug]),
        high_mw=np.hstack([np.where(free, storage.max_p_mw * running, own_mw), plug]),
        low_mwh=np.hstack([np.where(free, storage.min_e_mwh, own_mwh), -plan["charger.deferrable_mwh"]]),
        high_mwh=np.hstack([np.where(free, storage.max_e_mwh, own_mwh), 0 * plug]),
        drain_mw=np.hstack([0 * own_mw, plan["charger.early_mw"]]),
    )
