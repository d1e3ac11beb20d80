"""What each area's devices were last told, and whether they heard it. Only agents that see loss keep track."""

import numpy as np

from agents.grid.areas import Area
from agents.grid.arrays import Floats, Signals
from agents.interface.controller import Observation
from agents.objectnet.mailbox import Mailbox, stamp

KEYS = ("sgen.q_mvar", "storage.p_mw", "sgen.p_mw")
_ALIKE = 1e-4
"""A device has obeyed if it is within this share of its rating of its set-point."""


class SetpointTracker:
    """An area's message is the chance that its last set-points arrived, then those set-points."""

    def __init__(self, area: Area) -> None:
        self._area = area
        owners = [area.owner_of(area.grid[key.split(".")[0]].bus) for key in KEYS]
        owner = np.concatenate(owners)
        counts = np.bincount(owner, minlength=area.count)
        self.board = Mailbox((counts + 1).tolist())
        places = np.zeros(len(owner), np.int64)
        for number, count in enumerate(counts):
            places[owner == number] = self.board.places(number, count, 1)
        self._places = dict(zip(KEYS, np.split(places, np.cumsum([len(each) for each in owners[:-1]])), strict=True))

    def setpoints(self, values: Floats) -> dict[str, Floats]:
        return {key: values[places] for key, places in self._places.items()}

    def storage_mw(self, values: Floats) -> Floats:
        return values[self._places["storage.p_mw"]]

    def arrived(self, values: Floats, time_s: float) -> Floats:
        """For each area, the chance that its devices hold set-points that outlast this period."""
        return values[self.board.starts] * (self.board.ages_s(values, time_s) < 1.5 * self._area.period_s)

    def planned(self, observation: Observation, setpoints: Signals, loss: float) -> Floats:
        """This agent's plan for the whole grid, which stands until each area tells what it really sent."""
        values = self.board.blank()
        values[self.board.starts - 1], values[self.board.starts] = stamp(observation), 1 - loss
        for key, places in self._places.items():
            values[places] = setpoints[key]
        return values

    def write(self, values: Floats, observation: Observation, fresh: bool) -> Floats:
        """This area's message. A `fresh` observation shows what the devices did."""
        area, own = self._area, self._area.own
        message = values[self.board.slots[area.number]].copy()
        message[:2] = stamp(observation), self.arrived(values, observation.time_s)[area.number]
        # Reactive power is the better witness, since nothing but a fault keeps an inverter from its set-point.
        witness = own.sgen.controllable.any()
        key, table, rating = (KEYS[0], "sgen", own.sgen.sn_mva) if witness else (KEYS[1], "storage", own.storage.sn_mva)
        if fresh and message[1]:
            off = np.abs(observation[key] - values[self._places[key][area.rows[table]]]) > _ALIKE * rating
            able = getattr(own, table).controllable & (observation[f"{table}.in_service"] > 0)
            message[1] = not (off & able).any()
        return message
