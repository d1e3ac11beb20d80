"""What the devices were told, and what they should therefore do."""

from collections.abc import Mapping

import numpy as np

from agents.devices.models import VALID_PERIODS, Curves
from agents.grid.arrays import Bools, Floats, Signals
from agents.grid.tables import Grid
from agents.interface.controller import SETPOINTS


class ExpectedSetpoints:
    """The set-points in force. NaN means the local rule."""

    def __init__(self, grid: Grid, period_steps: int) -> None:
        self._valid_steps, self._step = VALID_PERIODS * period_steps, 0
        tables = {key: grid[key.split(".")[0]] for key in SETPOINTS}
        self._free = {key: getattr(table, "controllable", np.ones(len(table), bool)) for key, table in tables.items()}
        fixed: dict[str, Floats | float] = {"sgen.p_mw": np.inf, "sgen.q_mvar": grid.sgen.q_mvar}
        fixed["storage.p_mw"] = grid.storage.p_mw
        self.held = {key: np.where(free, np.nan, fixed.get(key, np.nan)) for key, free in self._free.items()}
        self._until = {key: np.zeros(len(table), int) for key, table in tables.items()}
        self._commanded: set[str] = set()
        self.moved = False
        """Whether any set-point has ever taken the place of a different one."""

    def give(self, setpoints: Signals, released: Mapping[str, Bools]) -> None:
        """Call it once in every step, with what reached the devices."""
        self.held = dict(self.held)
        self._commanded.update(setpoints.keys() & self._free.keys())
        for key in self._commanded:
            free, held, new = self._free[key], self.held[key], setpoints.get(key, np.nan)
            given = free & ~np.isnan(new)
            self.moved = self.moved or bool((given & ~np.isnan(held) & (new != held)).any())
            self._until[key][given] = self._step + self._valid_steps
            expired = free & ((self._until[key] <= self._step) | released.get(key, False))
            self.held[key] = np.where(given, new, np.where(expired, np.nan, held))
        self._step += 1


class Rules:
    """The devices' behaviour, from readings alone and with no memory."""

    def __init__(self, grid: Grid) -> None:
        self._grid, self._curves = grid, Curves(grid.sgen)
        self._bus = {name: grid.bus.rows(grid[name].bus) for name in ("load", "sgen", "storage")}
        power = grid.storage.sn_mva * grid.storage.controllable
        at_bus = np.bincount(self._bus["storage"], power, len(grid.bus))[self._bus["storage"]]
        self._share_of_bus = power / np.maximum(at_bus, 1e-12)

    def sources(self, point: Signals, held: Signals) -> dict[str, Floats]:
        """What generators, external grids and chargers do."""
        gen = self._grid.gen
        commanded = {
            "gen.p_mw": held["gen.p_mw"].clip(gen.min_p_mw, gen.max_p_mw),
            **{key: held[key] for key in ("gen.vm_pu", "ext_grid.vm_pu")},
        }
        done = {key: np.where(np.isnan(values), point[key], values) for key, values in commanded.items()}
        wanted = np.fmin(held["charger.p_mw"], point["charger.max_p_mw"])
        return done | {"charger.p_mw": np.maximum(wanted, point["charger.min_p_mw"])}

    def inverters(self, point: Signals, held: Signals, vm_pu: Floats) -> tuple[Floats, Floats]:
        """At these voltages of their buses, which are NaN where dead."""
        curve, running = self._curves(vm_pu), point["sgen.in_service"] * ~np.isnan(vm_pu)
        sgen, limit, q = self._grid.sgen, held["sgen.p_mw"], held["sgen.q_mvar"]
        available = np.minimum(point["sgen.p_available_mw"], sgen.max_p_mw)
        least, most = sgen.p_range_mw(available)
        unlimited = np.fmin(available, np.where(np.isnan(limit), curve.real, np.inf))
        p = np.minimum(np.maximum(np.where(limit < np.inf, limit, unlimited), least), most)
        return sgen.deliver(p * running, np.where(running > 0, np.where(np.isnan(q), curve.imag, q), 0))

    def wish(self, point: Signals, held: Signals) -> Floats:
        """What each battery would draw if it had no limits."""
        wanted = held["storage.p_mw"]
        if not (local := np.isnan(wanted)).any():
            return wanted
        available = point["sgen.p_available_mw"] * point["sgen.in_service"]
        return np.where(local, self.at_batteries(available, -point["load.p_mw"]) * self._share_of_bus, wanted)

    def batteries(self, point: Signals, held: Signals, soc_percent: Floats, hours: float) -> Floats:
        storage, wanted = self._grid.storage, self.wish(point, held)
        charge, discharge = storage.room_mw(soc_percent / 100 * storage.max_e_mwh, hours)
        return np.minimum(np.maximum(wanted, -discharge), charge) * point["storage.in_service"]

    def at_batteries(self, of_inverters: Floats, of_loads: Floats) -> Floats:
        """The sum over each battery's bus."""
        count = len(self._grid.bus)
        total = np.bincount(self._bus["sgen"], of_inverters, count) + np.bincount(self._bus["load"], of_loads, count)
        return total[self._bus["storage"]]

    def charge_after(self, soc_percent: Floats, p_mw: Floats, hours: float) -> Floats:
        storage = self._grid.storage
        e_mwh = storage.stored_mwh(soc_percent / 100 * storage.max_e_mwh, p_mw, hours)
        return e_mwh.clip(storage.min_e_mwh, storage.max_e_mwh) / storage.max_e_mwh * 100
