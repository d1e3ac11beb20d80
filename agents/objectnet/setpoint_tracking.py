"""Each area's last set-points, and whether its devices received them. Used only in loss-tolerant mode."""

import numpy as np

from agents.grid.areas import Area
from agents.grid.arrays import Floats, Signals
from agents.interface.controller import Observation
from agents.objectnet.mailbox import Mailbox, stamp

KEYS = ("sgen.q_mvar", "storage.p_mw", "sgen.p_mw")
_TOLERANCE = 1e-4
"""A device follows its set-point if it is within this share of its rating."""


class SetpointTracker:
    """Writes and reads each area's message: the probability that its last set-points arrived, then their values."""

    def __init__(self, area: Area) -> None:
        self._area = area
        owners = [area.owner_of(area.grid[key.split(".")[0]].bus) for key in KEYS]
        owner = np.concatenate(owners)
        counts = np.bincount(owner, minlength=area.count)
        self.mailbox = Mailbox((counts + 1).tolist())
        places = np.zeros(len(owner), np.int64)
        for number, count in enumerate(counts):
            places[owner == number] = self.mailbox.positions(number, count, 1)
        self._places = dict(zip(KEYS, np.split(places, np.cumsum([len(each) for each in owners[:-1]])), strict=True))

    def setpoints(self, values: Floats) -> dict[str, Floats]:
        """The last set-points of the whole grid, by key. `values` is the vector of `mailbox`."""
        return {key: values[places] for key, places in self._places.items()}

    def storage_mw(self, values: Floats) -> Floats:
        """The last set-point of each battery; positive is charging."""
        return values[self._places["storage.p_mw"]]

    def arrived(self, values: Floats, time_s: float) -> Floats:
        """For each area, the probability that its devices hold set-points that stay valid through this period."""
        return values[self.mailbox.starts] * (self.mailbox.ages_s(values, time_s) < 1.5 * self._area.period_s)

    def planned(self, observation: Observation, setpoints: Signals, loss: float) -> Floats:
        """This agent's plan for the whole grid, which is assumed until each area reports what it really sent."""
        values = self.mailbox.blank()
        values[self.mailbox.starts - 1], values[self.mailbox.starts] = stamp(observation), 1 - loss
        for key, places in self._places.items():
            values[places] = setpoints[key]
        return values

    def write(self, values: Floats, observation: Observation, fresh: bool) -> Floats:
        """This area's message. A `fresh` observation shows what the devices did."""
        area, own = self._area, self._area.own
        message = values[self.mailbox.slots[area.number]].copy()
        message[:2] = stamp(observation), self.arrived(values, observation.time_s)[area.number]
        # Reactive power is the better evidence, since nothing but a fault keeps an inverter from its set-point.
        by_inverters = own.sgen.controllable.any()
        key, table, rating = (
            (KEYS[0], "sgen", own.sgen.sn_mva) if by_inverters else (KEYS[1], "storage", own.storage.sn_mva)
        )
        if fresh and message[1]:
            deviates = np.abs(observation[key] - values[self._places[key][area.rows[table]]]) > _TOLERANCE * rating
            available = getattr(own, table).controllable & (observation[f"{table}.in_service"] > 0)
            message[1] = not (deviates & available).any()
        return message
