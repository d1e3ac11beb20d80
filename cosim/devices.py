"""Stage 3: each device does what it can of its set-point, or follows its local rule if it has none."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from agents.arrays import Bools, Complexes, Floats, Signals
from agents.controller import SETPOINTS
from agents.grid import Grid, Inverters

VALID_PERIODS = 2

Response: TypeAlias = Callable[[Floats], Complexes]
"""The inverters' power, p + jq, at given voltages of their buses."""


class Curves:
    """Every inverter's piecewise-linear curve, in MW or Mvar. Inverters with the same one are read together."""

    def __init__(self, points: Floats, sn_mva: Floats) -> None:
        shapes, which = np.unique(points, axis=0, return_inverse=True)
        self._groups = [(np.flatnonzero(which.ravel() == k), *shape) for k, shape in enumerate(shapes)]
        self._sn_mva = sn_mva

    def __call__(self, vm_pu: Floats) -> Floats:
        if len(self._groups) == 1:
            _, voltages, values = self._groups[0]
            return np.interp(vm_pu, voltages, values) * self._sn_mva
        shares = np.empty(len(vm_pu))
        for rows, voltages, values in self._groups:
            shares[rows] = np.interp(vm_pu[rows], voltages, values)
        return shares * self._sn_mva


class Devices:
    def __init__(self, grid: Grid, hours: float, period_steps: int) -> None:
        self._grid, self._hours, self._valid_steps = grid, hours, VALID_PERIODS * period_steps
        self._e_mwh = np.maximum(grid.storage.soc_percent / 100 * grid.storage.max_e_mwh, grid.storage.min_e_mwh)
        self._volt_var = Curves(grid.sgen.volt_var, grid.sgen.sn_mva)
        self._volt_watt = Curves(grid.sgen.volt_watt, grid.sgen.sn_mva)
        # What may not be controlled has a set-point that never changes and never expires.
        fixed: dict[str, Floats | float] = {"sgen.p_mw": np.inf, "sgen.q_mvar": grid.sgen.q_mvar, "storage.p_mw": 0.0}
        self._free: dict[str, Bools] = {key: getattr(grid, key.split(".")[0]).controllable for key in SETPOINTS}
        self._held = {key: np.where(free, 0.0, fixed[key]) for key, free in self._free.items()}
        self._until = {key: np.where(free, 0, np.iinfo(np.int64).max) for key, free in self._free.items()}
        self._bus = {name: grid.bus.rows(grid[name].bus) for name in ("load", "sgen", "storage")}
        power = grid.storage.max_p_mw * grid.storage.controllable
        at_bus = np.bincount(self._bus["storage"], power, len(grid.bus))[self._bus["storage"]]
        self._share_of_bus = power / np.maximum(at_bus, 1e-12)

    def act(self, step: int, conditions: Signals, setpoints: Signals) -> tuple[dict[str, Floats], Response]:
        """The operating point without the inverters, whose power depends on the voltage that they cause."""
        for key, values in setpoints.items():
            given = self._free[key] & ~np.isnan(values)
            self._held[key] = np.where(given, values, self._held[key])
            self._until[key][given] = step + self._valid_steps
        local = {key: until <= step for key, until in self._until.items()}
        point = {
            **conditions,
            "storage.p_mw": self._batteries(conditions, local["storage.p_mw"]),
            "trafo.tap_pos": self._grid.trafo.tap_pos,
        }
        return point, self._inverters(self._grid.sgen, conditions, local["sgen.p_mw"], local["sgen.q_mvar"])

    def settle(self, storage_p_mw: Floats) -> Floats:
        """Book what the batteries really exchanged, which is nothing if it is NaN. Returns their charge."""
        storage = self._grid.storage
        e_mwh = storage.stored_mwh(self._e_mwh, np.where(np.isnan(storage_p_mw), 0.0, storage_p_mw), self._hours)
        self._e_mwh = np.minimum(np.maximum(e_mwh, storage.min_e_mwh), storage.max_e_mwh)
        return self._e_mwh / storage.max_e_mwh * 100

    def _batteries(self, conditions: Signals, local: Bools) -> Floats:
        wanted = self._held["storage.p_mw"]
        if local.any():
            count = len(self._grid.bus)
            surplus = np.bincount(self._bus["sgen"], conditions["sgen.p_available_mw"], count).astype(float)
            surplus -= np.bincount(self._bus["load"], conditions["load.p_mw"], count)
            wanted = np.where(local, surplus[self._bus["storage"]] * self._share_of_bus, wanted)
        charge, discharge = self._grid.storage.room_mw(self._e_mwh, self._hours)
        return np.minimum(np.maximum(wanted, -discharge), charge) * conditions["storage.in_service"]

    def _inverters(self, sgen: Inverters, conditions: Signals, p_local: Bools, q_local: Bools) -> Response:
        running, available = conditions["sgen.in_service"], conditions["sgen.p_available_mw"]
        most = np.minimum(available, np.where(p_local, np.inf, np.maximum(self._held["sgen.p_mw"], 0.0)))
        no_curve = np.where(p_local, 0.0, np.inf)
        q_held, q_follows = np.where(q_local, 0.0, self._held["sgen.q_mvar"]), q_local * running
        q_held = np.where(running > 0, q_held, 0.0)

        def respond(vm_pu: Floats) -> Complexes:
            p = np.minimum(most, self._volt_watt(vm_pu) + no_curve)
            p, q = sgen.deliver(p, q_held + q_follows * self._volt_var(vm_pu))
            return p + 1j * q

        return respond
