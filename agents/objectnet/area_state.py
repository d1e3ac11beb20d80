"""The reports that the areas exchange, and the state estimate of the whole grid that follows from them.

A report holds the time of the area's newest measurement, its losses, its state and its forecast. An old report is
extrapolated to the present: powers change as their forecast does, generation also as it has changed in the other areas,
and batteries follow their last set-points.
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

_MEASURED_S, _LOSSES_MW, _PACKET_LOSS, _SGEN_MW, _EXPECTED_MW, _HEADER_SIZE = range(6)
"""Positions in a report's header. The last two hold the measured generation, and that expected a period before."""
_SMALL_SHARE = 0.01
"""A forecast below this share of the rating says little about how a measured power will change."""
_MAX_GENERATION_RATIO = 5.0


class AreaReports:
    """Writes and reads the reports. Each `values` argument is the vector of `mailbox`, with all areas' reports."""

    def __init__(self, area: Area, slots: int) -> None:
        """`slots` is the length of the forecast."""
        self._area, self._defaults = area, default_state(area.grid)
        edges = [0, *accumulate(map(len, self._defaults.values()))]
        self._parts = {key: slice(*edge) for key, edge in zip(self._defaults, pairwise(edges), strict=True)}
        self._reported = [
            np.concatenate([rows[key.split(".")[0]] + part.start for key, part in self._parts.items()])
            for rows in map(area.rows_of, range(area.count))
        ]
        self.mailbox = mailbox = Mailbox([_HEADER_SIZE + len(reported) + 2 * slots for reported in self._reported])
        # Of a branch between two areas, an agent trusts its own reading.
        self._estimate_at = np.zeros(edges[-1], np.int64)
        for number in (*range(area.count), area.number):
            self._estimate_at[self._reported[number]] = mailbox.positions(
                number, len(self._reported[number]), _HEADER_SIZE
            )
        self._forecasts = np.array(
            [
                mailbox.positions(k, 2 * slots, _HEADER_SIZE + len(reported)).reshape(2, slots)
                for k, reported in enumerate(self._reported)
            ]
        )
        self._own = self._estimate_at[self._reported[area.number]]
        self._own_sgen = np.isin(self._reported[area.number], np.arange(edges[-1])[self._parts["sgen.p_available_mw"]])
        self._own_forecast = self._forecasts[area.number, 1, [0, int(area.period_s / area.forecast_step_s) % slots]]
        self._small_mw = _SMALL_SHARE * area.own.sgen.sn_mva.sum() + TINY
        self._measured_at = mailbox.starts[area.number] + _MEASURED_S
        self._owner = {table: area.owner_of(area.grid[table].bus) for table in ("load", "sgen", "storage")}

    def blank(self) -> Floats:
        """The reports before any message: the grid's default state, never measured."""
        values, first = self.mailbox.blank(), np.concatenate(list(self._defaults.values()))
        for number, reported in enumerate(self._reported):
            values[self.mailbox.positions(number, len(reported), _HEADER_SIZE)] = first[reported]
        values[self.mailbox.starts + _MEASURED_S] = -np.inf
        return values

    def measured_s(self, values: Floats) -> Floats:
        """The time of each area's newest measurement; -inf before the first."""
        return values[self.mailbox.starts + _MEASURED_S]

    def losses_mw(self, values: Floats) -> Floats:
        """The active losses in each area's lines and transformers."""
        return values[self.mailbox.starts + _LOSSES_MW]

    def loss_share(self, values: Floats) -> Floats:
        """Each agent's estimate of the share of packets that are lost."""
        return values[self.mailbox.starts + _PACKET_LOSS]

    def taken_s(self, observation: Observation) -> float:
        """The start of the period in which the observation was measured."""
        age_s, period_s = observation.ages_s.get("load.p_mw", 0.0), self._area.period_s
        return observation.time_s - age_s // period_s * period_s

    def has_new_measurement(self, values: Floats, observation: Observation) -> bool:
        return bool(self.taken_s(observation) > values[self._measured_at] + self._area.period_s / 2)

    def write(
        self, values: Floats, observation: Observation, losses_mw: float, loss_share: float, storage_mw: Floats
    ) -> Floats:
        """This area's report. `storage_mw` holds the last set-points of all batteries, positive when charging."""
        own, measured_s, period_s = values[self._own], values[self._measured_at], self._area.period_s
        then, now = values[self._own_forecast].tolist()
        expected_mw = (
            (own[self._own_sgen].sum() + self._small_mw) * (abs(now) + self._small_mw) / (abs(then) + self._small_mw)
        )
        follows = abs(observation.time_s - period_s - measured_s) < period_s / 2
        follows &= values[self._measured_at - 1] < stamp(observation) - observation.round
        if self.has_new_measurement(values, observation):
            read = np.concatenate([observation.values[key] for key in self._parts])
            if not (missing := np.isnan(read)).all():
                own, measured_s = np.where(missing, own, read), self.taken_s(observation)
        if measured_s < observation.time_s - period_s / 2:
            follows = False
            values = values.copy()
            values[self._own] = own
            if measured_s == -np.inf:
                estimate = self._from_forecast(observation)
            else:
                estimate = self.estimate(values, observation.time_s, storage_mw)[0]
            own = np.concatenate(list(estimate.values()))[self._reported[self._area.number]]
        forecast = [observation.forecast[key] for key in TOTAL_FORECASTS]
        generation_change = (own[self._own_sgen].sum() + self._small_mw, expected_mw) if follows else (0.0, 0.0)
        return np.concatenate(
            [(stamp(observation), measured_s, losses_mw, loss_share, *generation_change), own, *forecast]
        )

    def _from_forecast(self, observation: Observation) -> dict[str, Floats]:
        """This area's state before any measurement: the forecast, divided in proportion to the ratings."""
        estimate, area = dict(self._defaults), self._area
        for key, total in zip(("load.p_mw", "sgen.p_available_mw"), TOTAL_FORECASTS, strict=True):
            whole, own = (getattr(elements, key.split(".")[0]).sn_mva for elements in (area.grid, area.own))
            estimate[key] = whole * observation.forecast[total][0] / (own.sum() + TINY)
        return estimate

    def estimate(self, values: Floats, time_s: float, storage_mw: Floats) -> tuple[dict[str, Floats], Floats]:
        """The state estimate at `time_s`, and the (areas, 2, slots) forecasts of load and generation from then on."""
        whole, forecasts = values[self._estimate_at], values[self._forecasts]
        estimate = {key: whole[part] for key, part in self._parts.items()}
        if (measured_s := self.measured_s(values)).min() == time_s:
            return estimate, forecasts
        ages_s, starts, newest_s = self.mailbox.ages_s(values, time_s), self.mailbox.starts, measured_s.max()
        # A report written after the newest measurement already includes that change of generation.
        fresh, behind = measured_s == newest_s, (measured_s < newest_s) & (time_s - ages_s <= newest_s)
        measured_mw, expected_mw = (max(values[starts[fresh] + k].sum(), 0.0) + TINY for k in (_SGEN_MW, _EXPECTED_MW))
        generation_change = np.where(behind, min(measured_mw / expected_mw, _MAX_GENERATION_RATIO), 1.0)
        estimate["sgen.p_available_mw"] = estimate["sgen.p_available_mw"] * generation_change[self._owner["sgen"]]
        # Past its end a forecast starts again, as the next day is most like this one.
        slots = forecasts.shape[-1]
        passed = (ages_s / self._area.forecast_step_s).astype(np.int64)
        moved = np.take_along_axis(forecasts, (passed[:, None, None] + np.arange(slots)) % slots, -1)
        return {**estimate, **self._extrapolated(estimate, forecasts[..., 0], moved[..., 0], ages_s, storage_mw)}, moved

    def _extrapolated(
        self, estimate: Signals, then: Floats, now: Floats, ages_s: Floats, storage_mw: Floats
    ) -> Signals:
        area, grid = self._area, self._area.grid

        def moved(column: int, table: str, key: str) -> tuple[Floats, Floats]:
            owner, small_mw = self._owner[table], _SMALL_SHARE * getattr(grid, table).sn_mva
            floor = np.bincount(owner, small_mw, area.count) + TINY
            ratio = ((np.abs(now[:, column]) + floor) / (np.abs(then[:, column]) + floor))[owner]
            return estimate[key] * ratio + small_mw * (ratio - 1), ratio

        load, ratio = moved(0, "load", "load.p_mw")
        sgen = np.minimum(moved(1, "sgen", "sgen.p_available_mw")[0], grid.sgen.sn_mva)
        storage, hours = grid.storage, ages_s.clip(max=area.period_s)[self._owner["storage"]] / 3600
        e_mwh = energy_after_mwh(storage, estimate["storage.soc_percent"] / 100 * storage.max_e_mwh, storage_mw, hours)
        return {
            "load.p_mw": np.maximum(load, estimate["load.p_mw"].clip(max=0)),
            "load.q_mvar": estimate["load.q_mvar"] * ratio,
            "sgen.p_available_mw": np.maximum(sgen, estimate["sgen.p_available_mw"].clip(max=0))
            * estimate["sgen.in_service"],
            "storage.soc_percent": 100 * e_mwh.clip(storage.min_e_mwh, storage.max_e_mwh) / storage.max_e_mwh,
        }
