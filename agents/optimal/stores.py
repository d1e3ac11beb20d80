"""Batteries and chargers as one kind of device: whatever carries energy from one step to the next."""

from dataclasses import dataclass

import numpy as np

from agents.arrays import Bools, Floats, Signals
from agents.grid import Grid


@dataclass(frozen=True)
class Stores:
    """Batteries, then chargers, whose energy is minus what they have deferred. Limits have a row a step."""

    start_mwh: Floats
    efficiency: Floats
    low_mw: Floats
    high_mw: Floats
    low_mwh: Floats
    """At the step's end."""
    high_mwh: Floats
    drain_mw: Floats

    def follow(self, p_mw: Floats, members: Floats, hours: Floats) -> tuple[Floats, Floats]:
        """The powers, and the energies after each step, that come closest to the groups' powers `p_mw`.

        A group's members share by the energy that they have room for, so that they fill and empty together.
        """
        group, alone = members.argmax(axis=1) if members.size else np.zeros(0, int), len(members) == members.shape[1]
        e, powers, energies = self.start_mwh, [], []
        for step, h in enumerate(hours):
            e = e - self.drain_mw[step] * h
            least, most = self._drawn((self.low_mwh[step] - e) / h), self._drawn((self.high_mwh[step] - e) / h)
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

    def _drawn(self, gain_mw: Floats) -> Floats:
        return np.maximum(gain_mw / self.efficiency, gain_mw * self.efficiency)


def stores_of(grid: Grid, plan: Signals, live: Bools) -> Stores:
    """`live` is (steps, stores): where a store is supplied. The charge at the start is in the first row."""
    storage, batteries = grid.storage, len(grid.storage)
    rating = storage.max_p_mw * storage.controllable * plan["storage.in_service"] * live[:, :batteries]
    start = (plan["storage.soc_percent"][0] / 100 * storage.max_e_mwh).clip(storage.min_e_mwh, storage.max_e_mwh)
    none, plug = np.zeros(rating.shape), plan["charger.plug_mw"]
    return Stores(
        start_mwh=np.append(start, -plan["charger.deferred_mwh"][0]),
        efficiency=np.append(storage.efficiency, np.ones(plug.shape[1])),
        low_mw=np.hstack([-rating, 0 * plug]),
        high_mw=np.hstack([rating, plug]),
        low_mwh=np.hstack([none + storage.min_e_mwh, -plan["charger.deferrable_mwh"]]),
        high_mwh=np.hstack([none + storage.max_e_mwh, 0 * plug]),
        drain_mw=np.hstack([none, plan["charger.early_mw"]]),
    )
