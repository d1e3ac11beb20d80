"""The conditions of chargers and heat pumps: the chargers' own cars, and the caps of `dimming`."""

from collections.abc import Sequence
from datetime import datetime, timedelta

import numpy as np

from agents.devices import charger
from agents.grid.arrays import Bools, Floats, Ints
from agents.grid.objective import KWH_PER_MWH
from agents.grid.signals import UNCHARGED
from cosim.core.clock import HOUR_MS, to_datetime
from cosim.core.random_streams import Stream
from cosim.disturbances.base import Block
from cosim.disturbances.dimming import CAP
from cosim.disturbances.stays import CARS, PLUGGED_SHARE, UNCONTROLLED, add_stays
from cosim.grids.columns import PlainNet, matches
from cosim.grids.context import GridContext
from cosim.scenario.cars import Cars

_TYPES = r"^((car_)?charger|heat.?pump)$"
_PROFILES = r"^(HLS|APLS|Air|Soil)_"
"""SimBench's profiles of chargers at home and at work, and of air-source and ground-source heat pumps."""


def profiled_devices(net: PlainNet) -> Bools:
    """For each load, whether its whole power is that of a charger or a heat pump, by its type or its profile."""
    return matches(net["load"], "type", _TYPES) | matches(net["load"], "profile", _PROFILES)


class OwnCars:
    """The cars of the chargers that were added with `cars`.

    A stay depends on the seed, the charger's bus and the date. Other chargers and the run's start do not change it.
    """

    def __init__(self, groups: Sequence[tuple[Cars, Ints]], seed: int, grid_context: GridContext) -> None:
        """Each group has the indices of its loads."""
        self._clock, self._load = grid_context.clock, grid_context.grid.load
        self._groups = [
            (cars, self._load.rows(index), Stream(seed, f"cars {number}"))
            for number, (cars, index) in enumerate(groups)
        ]

    def apply(self, block: Block) -> None:
        """Add the stays that reach into this block, also those that began before the run."""
        if not self._groups:
            return
        first, last = (to_datetime(ms, self._clock.zone).toordinal() for ms in block.edges_ms[[0, -1]])
        for cars, rows, stream in self._groups:
            for day in range(first - 2, last + 1):
                self._add_day(block, cars, rows, stream, day)

    def _add_day(self, block: Block, cars: Cars, rows: Ints, stream: Stream, day: int) -> None:
        midnight = datetime.fromordinal(day).replace(tzinfo=self._clock.zone)
        bounds_ms = np.maximum.accumulate([(midnight + timedelta(minutes=m)).timestamp() * 1000 for m in cars.minutes])
        if bounds_ms[-1] <= block.edges_ms[0] or bounds_ms[0] >= block.edges_ms[-1]:
            return
        draws = stream.uniform(self._load.bus[rows], day, np.arange(4)[:, None])
        comes = (draws[0] < cars.probability) & (self._load.sn_mva[rows] > 0) & self._load.in_service[rows]
        if not comes.any():
            return
        rows, (_, arrives, departs, needs) = rows[comes], draws[:, comes]
        arrival_ms = np.asarray(np.interp(arrives, (0, 1), bounds_ms[:2]), np.int64)
        departure_ms = np.asarray(np.interp(departs, (0, 1), bounds_ms[2:]), np.int64)
        rated_mw, need_mwh = self._load.sn_mva[rows], np.interp(needs, (0, 1), cars.energy_kwh) / KWH_PER_MWH
        needs_ms = (need_mwh / (cars.unit_mw or rated_mw) * HOUR_MS).round()
        takes_ms = np.minimum(needs_ms, departure_ms - arrival_ms).astype(np.int64)
        add_stays(block, rows, rated_mw, arrival_ms, departure_ms, takes_ms)
        # What does not fit the stay is lacking in the step in which the car leaves.
        step = np.searchsorted(block.edges_ms, departure_ms) - 1
        inside = (step >= 0) & (step < len(block.edges_ms) - 1)
        block[UNCHARGED][step[inside], rows[inside]] += (rated_mw * (needs_ms - takes_ms) / HOUR_MS)[inside]


class Caps:
    """Turns the caps of `dimming` into those of each device, and applies them to the devices that nobody controls.

    Such a device catches up at its rated power once it may. A car does so only until it leaves. A profile has no
    departure, and so loses no energy.
    """

    def __init__(self, grid_context: GridContext, dims: bool) -> None:
        """`dims` is whether the scenario has any `dimming`."""
        self._grid, self._hours, self._dims = grid_context.grid, grid_context.clock.step_h, dims
        load = self._grid.load
        self._profiled = np.flatnonzero(profiled_devices(grid_context.net)) if dims else np.zeros(0, int)
        self._deferred_mwh = {"profiles": np.zeros(len(self._profiled)), "cars": np.zeros(len(load))}
        self._carrier = {
            "charger": load.rows(self._grid.charger.index),
            "heat_pump": load.rows(self._grid.heat_pump.load),
        }

    def prepare(self, block: Block) -> None:
        """Add the columns that `dimming` needs. Call it before the disturbances and the cars change the block."""
        if self._dims:
            block.extra(CAP, "load", np.inf)
            for key in (PLUGGED_SHARE, *(f"{UNCONTROLLED}.{column}" for column in CARS)):
                block.extra(key, "load")

    def apply(self, block: Block) -> None:
        """Apply the caps, and add `charger.cap_mw` and `heat_pump.cap_mw`. Call it after disturbances and cars."""
        values = block.values
        if not self._dims:
            for table, rows in self._carrier.items():
                values[f"{table}.cap_mw"] = np.broadcast_to(np.inf, (len(block.edges_ms) - 1, len(rows)))
            return
        cap_mw, plugged = values.pop(CAP), values.pop(PLUGGED_SHARE)
        cars = {column: values.pop(f"{UNCONTROLLED}.{column}") for column in CARS}
        values["heat_pump.cap_mw"] = cap_mw[:, self._carrier["heat_pump"]]
        cap_mw[:, self._profiled] -= self._dim_profiles(block, cap_mw)
        # A step's power is its mean, and a car that stays for a part of the step draws only in that part.
        cap_mw = cap_mw.clip(min=0) * np.where(plugged > 0, plugged.clip(max=1), 1)
        values["charger.cap_mw"] = cap_mw[:, self._carrier["charger"]]
        p_mw, uncharged_mwh = self._local_rule("cars", cars, cap_mw)
        block["load.p_mw"][:] += p_mw
        block[UNCHARGED][:] += uncharged_mwh

    def _dim_profiles(self, block: Block, cap_mw: Floats) -> Floats:
        """Cap the devices that follow a profile, at their power factor. Returns what they draw."""
        rows = self._profiled
        wanted_mw = block["load.p_mw"][:, rows].clip(min=0)
        none = np.zeros_like(wanted_mw)
        as_cars = dict.fromkeys(CARS, none) | {
            "early_mw": wanted_mw,
            "plug_mw": np.maximum(wanted_mw, self._grid.load.sn_mva[rows]),
            "deferrable_mwh": none + np.inf,
        }
        p_mw, _ = self._local_rule("profiles", as_cars, cap_mw[:, rows])
        block["load.p_mw"][:, rows] += p_mw - wanted_mw
        block["load.q_mvar"][:, rows] *= np.divide(p_mw, wanted_mw, out=none + 1, where=wanted_mw > 0)
        return p_mw

    def _local_rule(self, name: str, cars: dict[str, Floats], cap_mw: Floats) -> tuple[Floats, Floats]:
        """The (steps, loads) power of chargers that draw as much as they can, and the energy that their cars lack."""
        early_mw, deferred_mwh = cars["early_mw"], self._deferred_mwh[name]
        p_mw, uncharged_mwh = early_mw.copy(), np.zeros_like(early_mw)
        for step, capped in enumerate(np.asarray((early_mw > cap_mw).any(axis=1))):
            if capped or deferred_mwh.any():
                deferrable_mwh = cars["deferrable_mwh"][step]
                _, p_mw[step] = charger.power_range_mw(
                    early_mw[step], cars["plug_mw"][step], deferrable_mwh, cap_mw[step], deferred_mwh, self._hours
                )
                deferred_mwh = charger.deferred_after_mwh(deferred_mwh, early_mw[step], p_mw[step], self._hours)
                uncharged_mwh[step] = charger.uncharged_mwh(deferred_mwh, deferrable_mwh)
                deferred_mwh = deferred_mwh - uncharged_mwh[step]
                deferred_mwh *= deferred_mwh > charger.ROUNDING_MWH
        self._deferred_mwh[name] = deferred_mwh
        return p_mw, uncharged_mwh
