"""What the areas tell each other of themselves, and the picture of the whole grid that follows from it.

An area's report has the time of its newest measurement, its losses, its picture and its forecast. One that is
out of date is brought up to the present by dead reckoning: powers move as their forecast does, generation also
as the sky has changed over the other areas, and batteries charge as they were told to.
"""

from itertools import accumulate, pairwise

import numpy as np

from agents.devices.battery import energy_after_mwh
from agents.grid.areas import Area
from agents.grid.arrays import Floats, Signals
from agents.grid.state import default_state
from agents.interface.controller import TOTAL_FORECASTS, Observation
from agents.objectnet.features import TINY
from agents.objectnet.mailbox import Mailbox, stamp

_MEASURED_S, _LOSSES_MW, _MISSED, _SGEN_MW, _EXPECTED_MW, _HEAD = range(6)
"""A report's head. The last two are the generation as measured, and as the period before led one to expect."""
_FAINT = 0.01
"""A forecast below this share of the rating says little about how a measured power will change."""
_MOST_CLEARING = 5.0


class AreaReports:
    def __init__(self, area: Area, slots: int) -> None:
        """`slots` is the length of the forecast."""
        self._area, self._first = area, default_state(area.grid)
        edges = [0, *accumulate(map(len, self._first.values()))]
        self._parts = {key: slice(*edge) for key, edge in zip(self._first, pairwise(edges), strict=True)}
        self._told = [
            np.concatenate([rows[key.split(".")[0]] + part.start for key, part in self._parts.items()])
            for rows in map(area.rows_of, range(area.count))
        ]
        self.board = board = Mailbox([_HEAD + len(told) + 2 * slots for told in self._told])
        # Of a branch between two areas, an agent trusts its own reading.
        self._picture = np.zeros(edges[-1], np.int64)
        for number in (*range(area.count), area.number):
            self._picture[self._told[number]] = board.places(number, len(self._told[number]), _HEAD)
        self._forecasts = np.array(
            [board.places(k, 2 * slots, _HEAD + len(told)).reshape(2, slots) for k, told in enumerate(self._told)]
        )
        self._own = self._picture[self._told[area.number]]
        self._own_sgen = np.isin(self._told[area.number], np.arange(edges[-1])[self._parts["sgen.p_available_mw"]])
        self._own_forecast = self._forecasts[area.number, 1, [0, int(area.period_s / area.forecast_step_s) % slots]]
        self._faint_mw = _FAINT * area.own.sgen.sn_mva.sum() + TINY
        self._measured_at = board.starts[area.number] + _MEASURED_S
        self._owner = {table: area.owner_of(area.grid[table].bus) for table in ("load", "sgen", "storage")}

    def blank(self) -> Floats:
        values, first = self.board.blank(), np.concatenate(list(self._first.values()))
        for number, told in enumerate(self._told):
            values[self.board.places(number, len(told), _HEAD)] = first[told]
        values[self.board.starts + _MEASURED_S] = -np.inf
        return values

    def measured_s(self, values: Floats) -> Floats:
        """When each area's devices were last heard from."""
        return values[self.board.starts + _MEASURED_S]

    def losses_mw(self, values: Floats) -> Floats:
        return values[self.board.starts + _LOSSES_MW]

    def missed(self, values: Floats) -> Floats:
        """The share of packets that each agent misses."""
        return values[self.board.starts + _MISSED]

    def taken_s(self, observation: Observation) -> float:
        """The start of the period in which the observation was measured."""
        age_s, period_s = observation.ages_s.get("load.p_mw", 0.0), self._area.period_s
        return observation.time_s - age_s // period_s * period_s

    def has_news(self, values: Floats, observation: Observation) -> bool:
        return bool(self.taken_s(observation) > values[self._measured_at] + self._area.period_s / 2)

    def write(
        self, values: Floats, observation: Observation, losses_mw: float, missed: float, storage_mw: Floats
    ) -> Floats:
        """This area's report. `storage_mw` is what the whole grid's batteries were last told."""
        own, measured_s, period_s = values[self._own], values[self._measured_at], self._area.period_s
        then, now = values[self._own_forecast].tolist()
        expected_mw = (
            (own[self._own_sgen].sum() + self._faint_mw) * (abs(now) + self._faint_mw) / (abs(then) + self._faint_mw)
        )
        follows = abs(observation.time_s - period_s - measured_s) < period_s / 2
        follows &= values[self._measured_at - 1] < stamp(observation) - observation.round
        if self.has_news(values, observation):
            read = np.concatenate([observation.values[key] for key in self._parts])
            if not (missing := np.isnan(read)).all():
                own, measured_s = np.where(missing, own, read), self.taken_s(observation)
        if measured_s < observation.time_s - period_s / 2:
            follows = False
            values = values.copy()
            values[self._own] = own
            if measured_s == -np.inf:
                picture = self._foreseen(observation)
            else:
                picture = self.picture(values, observation.time_s, storage_mw)[0]
            own = np.concatenate(list(picture.values()))[self._told[self._area.number]]
        forecast = [observation.forecast[key] for key in TOTAL_FORECASTS]
        sky = (own[self._own_sgen].sum() + self._faint_mw, expected_mw) if follows else (0.0, 0.0)
        return np.concatenate([(stamp(observation), measured_s, losses_mw, missed, *sky), own, *forecast])

    def _foreseen(self, observation: Observation) -> dict[str, Floats]:
        """A picture for this area before any measurement: the forecast, shared out by rating."""
        picture, area = dict(self._first), self._area
        for key, total in zip(("load.p_mw", "sgen.p_available_mw"), TOTAL_FORECASTS, strict=True):
            whole, own = (getattr(elements, key.split(".")[0]).sn_mva for elements in (area.grid, area.own))
            picture[key] = whole * observation.forecast[total][0] / (own.sum() + TINY)
        return picture

    def picture(self, values: Floats, time_s: float, storage_mw: Floats) -> tuple[dict[str, Floats], Floats]:
        """The whole grid at this time, and the (areas, 2, slots) forecasts of load and generation from then on."""
        whole, forecasts = values[self._picture], values[self._forecasts]
        picture = {key: whole[part] for key, part in self._parts.items()}
        if (measured_s := self.measured_s(values)).min() == time_s:
            return picture, forecasts
        ages_s, starts, newest_s = self.board.ages_s(values, time_s), self.board.starts, measured_s.max()
        # A report written after the newest measurement has that change of the sky in it already.
        fresh, behind = measured_s == newest_s, (measured_s < newest_s) & (time_s - ages_s <= newest_s)
        seen_mw, expected_mw = (max(values[starts[fresh] + k].sum(), 0.0) + TINY for k in (_SGEN_MW, _EXPECTED_MW))
        sky = np.where(behind, min(seen_mw / expected_mw, _MOST_CLEARING), 1.0)
        picture["sgen.p_available_mw"] = picture["sgen.p_available_mw"] * sky[self._owner["sgen"]]
        # Past its end a forecast starts again, as the next day is most like this one.
        slots = forecasts.shape[-1]
        passed = (ages_s / self._area.forecast_step_s).astype(np.int64)
        moved = np.take_along_axis(forecasts, (passed[:, None, None] + np.arange(slots)) % slots, -1)
        return {**picture, **self._reckoned(picture, forecasts[..., 0], moved[..., 0], ages_s, storage_mw)}, moved

    def _reckoned(self, picture: Signals, then: Floats, now: Floats, ages_s: Floats, storage_mw: Floats) -> Signals:
        area, grid = self._area, self._area.grid

        def moved(column: int, table: str, key: str) -> tuple[Floats, Floats]:
            owner, faint = self._owner[table], _FAINT * getattr(grid, table).sn_mva
            floor = np.bincount(owner, faint, area.count) + TINY
            ratio = ((np.abs(now[:, column]) + floor) / (np.abs(then[:, column]) + floor))[owner]
            return picture[key] * ratio + faint * (ratio - 1), ratio

        load, ratio = moved(0, "load", "load.p_mw")
        sgen = np.minimum(moved(1, "sgen", "sgen.p_available_mw")[0], grid.sgen.sn_mva)
        storage, hours = grid.storage, ages_s.clip(max=area.period_s)[self._owner["storage"]] / 3600
        e_mwh = energy_after_mwh(storage, picture["storage.soc_percent"] / 100 * storage.max_e_mwh, storage_mw, hours)
        return {
            "load.p_mw": np.maximum(load, picture["load.p_mw"].clip(max=0)),
            "load.q_mvar": picture["load.q_mvar"] * ratio,
            "sgen.p_available_mw": np.maximum(sgen, picture["sgen.p_available_mw"].clip(max=0))
            * picture["sgen.in_service"],
            "storage.soc_percent": 100 * e_mwh.clip(storage.min_e_mwh, storage.max_e_mwh) / storage.max_e_mwh,
        }
