"""Each device does what it can of its set-point, or follows its local rule if it has none."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from agents.grid.arrays import Bools, Complexes, Floats, Signals
from agents.grid.state import charger_limits
from agents.grid.tables import Batteries, Grid, Inverters
from agents.interface.controller import SETPOINTS

VALID_PERIODS = 2
FOREVER = np.iinfo(np.int64).max
VM_RANGE_PU = (0.8, 1.2)
"""What a source's voltage can be set to."""

Response: TypeAlias = Callable[[Floats], Complexes]
"""The inverters' power, p + jq, at given voltages of their buses."""


class Curves:
    """Every inverter's volt-watt and volt-var curve, as p + jq. Inverters with the same ones are read together."""

    def __init__(self, sgen: Inverters) -> None:
        points = np.concatenate([sgen.volt_watt, sgen.volt_var], axis=2)
        shapes, which = np.unique(points, axis=0, return_inverse=True)
        self._groups, self._sn_mva = [], sgen.sn_mva
        for number, shape in enumerate(shapes):
            (watt_vm, watt), (var_vm, var) = np.split(shape, [sgen.volt_watt.shape[2]], axis=1)
            vm = np.unique(shape[0])
            shares = np.interp(vm, watt_vm, watt) + 1j * np.interp(vm, var_vm, var)
            self._groups.append((np.flatnonzero(which.ravel() == number), vm, shares))

    def __call__(self, vm_pu: Floats) -> Complexes:
        if len(self._groups) == 1:
            _, voltages, values = self._groups[0]
            return np.interp(vm_pu, voltages, values) * self._sn_mva
        shares = np.empty(len(vm_pu), complex)
        for rows, voltages, values in self._groups:
            shares[rows] = np.interp(vm_pu[rows], voltages, values)
        return shares * self._sn_mva


class Actuators:
    """What a table's devices put out. A faulty one follows its target with a lag, which is endless if it is stuck."""

    def __init__(self, count: int, step_s: float) -> None:
        self._step_s = step_s
        self._state = np.zeros(count, complex)
        self._gains: tuple[Floats, Floats] | None = None

    def begin(self, tau_s: Floats | None) -> bool:
        """Take this step's time constants. False if no device is faulty."""
        self._gains = None
        if tau_s is not None and tau_s.any():
            # The share of the way to the target that is made by the step's end, and on average over the step.
            x = self._step_s / tau_s.clip(1e-300, 1e300)
            self._gains = -np.expm1(-x), 1 + np.expm1(-x) / x
        return self._gains is not None

    def output(self, target: Complexes) -> Complexes:
        self._target = target
        return target if self._gains is None else self._state + self._gains[1] * (target - self._state)

    def settle(self, actual: Complexes) -> None:
        if np.isnan(actual).any():
            return
        if self._gains is None:
            self._state = actual
        else:
            at_end = self._state + self._gains[0] * (self._target - self._state)
            self._state = np.where(self._gains[1] < 1, at_end, actual)


class Devices:
    def __init__(self, grid: Grid, hours: float, period_steps: int, instant: bool = False) -> None:
        """In an `instant`, which is a single power flow, a battery has the energy for the grid's own set-point."""
        self._instant = instant
        self._grid, self._hours, self._valid_steps = grid, hours, VALID_PERIODS * period_steps
        self._e_mwh = np.maximum(grid.storage.soc_percent / 100 * grid.storage.max_e_mwh, grid.storage.min_e_mwh)
        self._curves = Curves(grid.sgen)
        self._q_range = np.array([grid.sgen.min_q_mvar, grid.sgen.max_q_mvar])
        self._p_always_mw = np.sqrt(grid.sgen.sn_mva**2 - (self._q_range**2).max(axis=0))
        self._has_p_limits = bool(grid.sgen.min_p_mw.any() or np.isfinite(grid.sgen.max_p_mw).any())
        # What may not be controlled has a set-point that never changes and never expires.
        self._free: dict[str, Bools] = {}
        for key in SETPOINTS:
            table = grid[key.split(".")[0]]
            self._free[key] = getattr(table, "controllable", np.ones(len(table), bool))
        fixed: dict[str, Floats | float] = {"sgen.p_mw": np.inf, "sgen.q_mvar": grid.sgen.q_mvar}
        fixed |= {"storage.p_mw": grid.storage.p_mw, "trafo.tap_pos": grid.trafo.tap_pos}
        self._held = {key: np.where(free, 0.0, fixed.get(key, 0.0)) for key, free in self._free.items()}
        self._until = {key: np.where(free | (key not in fixed), 0, FOREVER) for key, free in self._free.items()}
        self._in_use = [key for key in SETPOINTS if key.startswith(("sgen", "storage")) or self._free[key].any()]
        self._tap_pos, self._deferred_mwh = grid.trafo.tap_pos, np.zeros(len(grid.charger))
        self._optional_mw: Floats = np.zeros(len(grid.charger))
        self._taps_free: Bools | None = None
        self._tap_moves: Floats = np.zeros(len(grid.trafo))
        self._regulated, self._charger_load = grid.bus.rows(grid.trafo.to_bus), grid.load.rows(grid.charger.index)
        self._bounds: dict[str, tuple[Any, Any]] = {
            "gen.p_mw": (grid.gen.min_p_mw, grid.gen.max_p_mw),
            "gen.vm_pu": VM_RANGE_PU,
            "ext_grid.vm_pu": VM_RANGE_PU,
        }
        self._bus = {name: grid.bus.rows(grid[name].bus) for name in ("load", "sgen", "storage")}
        power = grid.storage.sn_mva * grid.storage.controllable
        at_bus = np.bincount(self._bus["storage"], power, len(grid.bus))[self._bus["storage"]]
        self._actuators = {name: Actuators(len(grid[name]), hours * 3600) for name in ("sgen", "storage")}
        self._share_of_bus = power / np.maximum(at_bus, 1e-12)

    def fade(self, storage: Batteries) -> None:
        """The batteries are now these. Capacity that is lost takes its charge along, and what comes back is empty."""
        kept = np.minimum(storage.max_e_mwh / self._grid.storage.max_e_mwh, 1)
        self._e_mwh, self._grid = self._e_mwh * kept, replace(self._grid, storage=storage)

    def release(self, released: Mapping[str, Bools]) -> None:
        for key, rows in released.items():
            self._until[key][rows & self._free[key]] = 0

    def act(self, step: int, conditions: Signals, setpoints: Signals) -> tuple[dict[str, Floats], Response]:
        """The operating point without the inverters, whose power depends on the voltage that they cause."""
        for key, values in setpoints.items():
            given = self._free[key] & ~np.isnan(values)
            self._held[key] = np.where(given, values, self._held[key])
            self._until[key][given] = step + self._valid_steps
        local = {key: self._until[key] <= step for key in self._in_use}
        available = conditions["sgen.p_available_mw"]
        if self._has_p_limits:
            available = np.minimum(available, self._grid.sgen.max_p_mw)
        point = {
            **conditions,
            "sgen.p_available_mw": available * conditions["sgen.in_service"],
            "trafo.tap_pos": self._taps(conditions, local["trafo.tap_pos"])
            if "trafo.tap_pos" in local
            else self._tap_pos,
            "charger.drawn_mw": self._deferred_mwh,
        }
        for key in self._bounds.keys() & local.keys():
            # With no set-point, a source follows its schedule.
            point[key] = np.where(local[key], conditions[key], self._held[key].clip(*self._bounds[key]))
        if "charger.p_mw" in local:
            point |= self._chargers(conditions, local["charger.p_mw"])
        point["storage.p_mw"] = self._batteries(point, local["storage.p_mw"])
        return point, self._inverters(self._grid.sgen, point, local["sgen.p_mw"], local["sgen.q_mvar"])

    def regulate(self, vm_pu: Floats) -> Floats | None:
        """The local tap rule: one step towards the set voltage. Returns the new positions, or None if none moved."""
        if self._taps_free is None:
            return None
        trafo = self._grid.trafo
        error_pu = trafo.vm_pu - vm_pu[self._regulated]
        move = np.where(
            self._taps_free & (np.abs(error_pu) > trafo.deadband_pu), np.sign(error_pu * trafo.lift_pu), 0.0
        )
        move = (
            np.where(
                move * self._tap_moves < 0,
                0.0,
                (self._tap_pos + move).clip(trafo.tap_min, trafo.tap_max) - self._tap_pos,
            )
            * self._taps_free
        )
        self._tap_pos, self._tap_moves = self._tap_pos + move, self._tap_moves + move
        return self._tap_pos if move.any() else None

    def disconnect(self, point: Signals, cut_off: Bools) -> dict[str, Floats]:
        """The changes to this step's `point` if these chargers are on dead buses. Call it before `settle`.

        They draw nothing. What can wait is deferred. The rest stays in the load's demand, and so is unserved.
        """
        waiting_mw = self._optional_mw * cut_off
        self._deferred_mwh = self._deferred_mwh + waiting_mw * self._hours
        load_mw = point["load.p_mw"].copy()
        load_mw[self._charger_load] -= waiting_mw
        return {"charger.drawn_mw": point["charger.drawn_mw"] * ~cut_off, "load.p_mw": load_mw}

    def settle(self, results: Signals, measured_soc: Floats | None = None) -> dict[str, Floats]:
        """Book what the devices really did, which is nothing if the step diverged. Returns their states."""
        storage, storage_p_mw = self._grid.storage, results["storage.p_mw"]
        self._actuators["storage"].settle(storage_p_mw)
        self._actuators["sgen"].settle(results["sgen.p_mw"] + 1j * results["sgen.q_mvar"])
        e_mwh = storage.stored_mwh(self._e_mwh, np.where(np.isnan(storage_p_mw), 0.0, storage_p_mw), self._hours)
        if measured_soc is not None:
            e_mwh = np.where(np.isnan(measured_soc), e_mwh, measured_soc / 100 * storage.max_e_mwh)
        # A battery is below its reserve only after a repair has raised that.
        self._e_mwh = np.minimum(np.maximum(e_mwh, np.minimum(storage.min_e_mwh, self._e_mwh)), storage.max_e_mwh)
        return {
            "storage.e_mwh": self._e_mwh,
            "storage.soc_percent": self._e_mwh / storage.max_e_mwh * 100,
            "charger.deferred_mwh": self._deferred_mwh,
        }

    def _taps(self, conditions: Signals, local: Bools) -> Floats:
        trafo = self._grid.trafo
        commanded = self._held["trafo.tap_pos"].round().clip(trafo.tap_min, trafo.tap_max)
        self._tap_pos = np.where(local | ~trafo.controllable, self._tap_pos, commanded)
        free = local & (conditions["trafo.in_service"] > 0)
        self._taps_free, self._tap_moves = free if free.any() else None, np.zeros(len(trafo))
        return self._tap_pos

    def _chargers(self, conditions: Signals, local: Bools) -> dict[str, Floats]:
        """A charger's power is part of its load's."""
        can = charger_limits(conditions, self._deferred_mwh, self._hours)
        p_mw = np.where(local, np.inf, self._held["charger.p_mw"]).clip(
            can["charger.min_p_mw"], can["charger.max_p_mw"]
        )
        self._deferred_mwh = (self._deferred_mwh + (conditions["charger.early_mw"] - p_mw) * self._hours).clip(min=0)
        self._optional_mw = p_mw - can["charger.min_p_mw"]
        load_mw = conditions["load.p_mw"].copy()
        load_mw[self._charger_load] += p_mw
        return {"charger.drawn_mw": p_mw, "load.p_mw": load_mw}

    def _batteries(self, conditions: Signals, local: Bools) -> Floats:
        wanted = self._held["storage.p_mw"]
        if local.any():
            count = len(self._grid.bus)
            surplus = np.bincount(self._bus["sgen"], conditions["sgen.p_available_mw"], count).astype(float)
            surplus -= np.bincount(self._bus["load"], conditions["load.p_mw"], count)
            wanted = np.where(local, surplus[self._bus["storage"]] * self._share_of_bus, wanted)
        charge, discharge = self._grid.storage.room_mw(self._e_mwh, self._hours)
        if self._instant:
            storage = self._grid.storage
            own = storage.p_mw.clip(storage.min_p_mw, storage.max_p_mw)
            charge, discharge = np.maximum(charge, own), np.maximum(discharge, -own)
        p_mw = np.minimum(np.maximum(wanted, -discharge), charge)
        if self._actuators["storage"].begin(conditions.get("actuator.storage.tau_s")):
            p_mw = self._actuators["storage"].output(p_mw).real.clip(-discharge, charge)
        return p_mw * conditions["storage.in_service"]

    def _inverters(self, sgen: Inverters, conditions: Signals, p_local: Bools, q_local: Bools) -> Response:
        running, available = conditions["sgen.in_service"], conditions["sgen.p_available_mw"]
        p_held, q_held = self._held["sgen.p_mw"], self._held["sgen.q_mvar"]
        least, most = np.minimum(available, 0.0), available
        if self._has_p_limits:
            least, most = (limit * running for limit in sgen.p_range_mw(available))
            # With no finite set-point, a firm one keeps its schedule, even if that is below its least power.
            scheduled = p_held == np.inf
            p_held, least = (
                np.where(scheduled, available, p_held),
                np.where(scheduled, np.minimum(least, available), least),
            )
        # A curve is followed between bounds. A set-point closes them, and so takes the curve's place.
        p_high = np.where(p_local, available, np.minimum(most, np.maximum(p_held, least)))
        q_set = np.minimum(np.maximum(q_held, sgen.min_q_mvar), sgen.max_q_mvar)
        low, high = bounds = np.empty((2, len(sgen), 2))
        low[:, 0], high[:, 0] = np.where(p_local, np.minimum(available, np.maximum(least, 0.0)), p_high), p_high
        bounds[:, :, 1] = np.where(q_local, self._q_range, q_set) * running
        may_exceed = (p_high > self._p_always_mw).any()

        def respond(vm_pu: Floats) -> Complexes:
            s = self._curves(vm_pu)
            pq = s.view(float).reshape(-1, 2)
            np.minimum(np.maximum(pq, low, out=pq), high, out=pq)
            if may_exceed:
                s.real = sgen.deliver(s.real, s.imag)[0]
            return s

        def respond_with_faults(vm_pu: Floats) -> Complexes:
            s = self._actuators["sgen"].output(respond(vm_pu))
            p, q = sgen.deliver(np.minimum(s.real, most), s.imag * running)
            return p + 1j * q

        return respond_with_faults if self._actuators["sgen"].begin(conditions.get("actuator.sgen.tau_s")) else respond
