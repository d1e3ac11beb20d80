"""The built-in devices of a grid through time: their states, and the order in which their rules apply in a step."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from agents.devices import battery, charger, generator, tap_changer
from agents.devices.actuator import Actuators
from agents.devices.buildings import Buildings
from agents.devices.hold import SetpointHold
from agents.devices.inverter import InverterModel, Response
from agents.grid.arrays import Bools, Complexes, Floats, Signals
from agents.grid.signals import DROOP
from agents.grid.state import HEAT_PUMP_SIGNALS
from agents.grid.tables import Batteries, Grid

_NO_HEAT_PUMPS = dict.fromkeys(("heat_pump.p_mw", *HEAT_PUMP_SIGNALS), np.zeros(0))


class Devices:
    """Each device does what it can of its set-point, or follows its local rule if it has none.

    In each step, call `act`, solve the grid, call `regulate` and solve again until no tap moves, then call `settle`.
    """

    def __init__(self, grid: Grid, hours: float, period_steps: int, instant: bool = False) -> None:
        """`instant` marks a run of one power flow, in which stored energy does not limit the grid's own set-points."""
        self._grid, self._hours, self._instant = grid, hours, instant
        self._hold = SetpointHold.of_grid(grid, period_steps)
        self._inverters, self._self_consumption = InverterModel(grid.sgen), battery.SelfConsumption(grid)
        self._actuators = {name: Actuators(len(grid[name]), hours * 3600) for name in ("sgen", "storage")}
        limits = generator.setpoint_limits(grid.gen)
        self._source_limits = {key: limits[key] for key in limits if self._hold.controllable[key].any()}
        self._e_mwh = battery.initial_energy_mwh(grid.storage)
        self._battery_q_change: Complexes | complex = 0j
        """j times the batteries' reactive power beyond the grid's own `q_mvar`. An actuator fault acts on that."""
        self._charger_load = grid.load.rows(grid.charger.index)
        self._deferred_mwh: Floats = np.zeros(len(grid.charger))
        self._none_uncharged = np.zeros(len(grid.charger))
        self._optional_mw: Floats = np.zeros(len(grid.charger))
        self._buildings = Buildings(grid, hours) if len(grid.heat_pump) else None
        self._has_tap_changers, self._regulated_bus = grid.trafo.controllable.any(), grid.bus.rows(grid.trafo.to_bus)
        self._tap_pos = grid.trafo.tap_pos
        self._regulating: Bools | None = None
        self._tap_moves: Floats = np.zeros(len(grid.trafo))

    def fade(self, storage: Batteries) -> None:
        """Applies capacity fade: `storage` has the new ratings, and the stored energy falls with the capacity.

        Capacity that is restored is empty.
        """
        kept = np.minimum(storage.max_e_mwh / self._grid.storage.max_e_mwh, 1)
        self._e_mwh, self._grid = self._e_mwh * kept, replace(self._grid, storage=storage)

    def release(self, released: Mapping[str, Bools]) -> None:
        """Let the set-points of the marked elements expire at once."""
        self._hold.release(released)

    def act(self, step: int, conditions: Signals, setpoints: Signals) -> tuple[dict[str, Floats], Response]:
        """The operating point without the inverters, and the inverters' power as a function of their voltages."""
        held = self._hold.update(step, setpoints)
        available = self._inverters.available_mw(conditions["sgen.p_available_mw"], conditions["sgen.in_service"])
        if self._has_tap_changers:
            self._set_taps(conditions, held["trafo.tap_pos"])
        point = {
            **conditions,
            "sgen.p_available_mw": available,
            "trafo.tap_pos": self._tap_pos,
            "charger.drawn_mw": self._deferred_mwh,
            "charger.uncharged_mwh": self._none_uncharged,
        }
        for key, limits in self._source_limits.items():
            point[key] = generator.output(held[key], conditions[key], *limits)
        if len(self._charger_load):
            point |= self._chargers(conditions, held["charger.p_mw"])
        if self._buildings is not None:
            point["load.p_mw"] = self._buildings.act(point, held["heat_pump.p_mw"])
        point["storage.p_mw"], point["storage.q_mvar"] = self._batteries(point, held)
        return point, self._response(point, held)

    def regulate(self, vm_pu: Floats) -> Floats | None:
        """Apply the tap changers' local rule once at these bus voltages. Returns the positions; None if none moved."""
        if self._regulating is None:
            return None
        move = tap_changer.local_move(
            self._grid.trafo, self._tap_pos, vm_pu[self._regulated_bus], self._regulating, self._tap_moves
        )
        self._tap_pos, self._tap_moves = self._tap_pos + move, self._tap_moves + move
        return self._tap_pos if move.any() else None

    def disconnect(self, point: Signals, cut_off: Bools) -> dict[str, Floats]:
        """The changes to this step's `point` if these chargers are on buses without supply. Call it before `settle`.

        They draw nothing. Charging that can wait is deferred. The rest stays in the load's demand, as unserved.
        """
        waiting_mw = self._optional_mw * cut_off
        self._deferred_mwh = self._deferred_mwh + waiting_mw * self._hours
        load_mw = point["load.p_mw"].copy()
        load_mw[self._charger_load] -= waiting_mw
        return {"charger.drawn_mw": point["charger.drawn_mw"] * ~cut_off, "load.p_mw": load_mw}

    def settle(self, results: Signals, measured_soc: Floats | None = None) -> dict[str, Floats]:
        """Advance the states by the solved powers, which count as 0 if the step diverged. Returns the states."""
        storage, p_mw = self._grid.storage, results["storage.p_mw"]
        self._actuators["storage"].settle(p_mw + self._battery_q_change)
        self._actuators["sgen"].settle(results["sgen.p_mw"] + 1j * results["sgen.q_mvar"])
        e_mwh = battery.energy_after_mwh(storage, self._e_mwh, np.where(np.isnan(p_mw), 0.0, p_mw), self._hours)
        if measured_soc is not None:
            e_mwh = np.where(np.isnan(measured_soc), e_mwh, measured_soc / 100 * storage.max_e_mwh)
        # A battery is below its reserve only after a repair has raised that.
        self._e_mwh = np.minimum(np.maximum(e_mwh, np.minimum(storage.min_e_mwh, self._e_mwh)), storage.max_e_mwh)
        return {
            "storage.e_mwh": self._e_mwh,
            "storage.soc_percent": self._e_mwh / storage.max_e_mwh * 100,
            "charger.deferred_mwh": self._deferred_mwh,
        }

    def settle_buildings(self, point: Signals, vm_pu: Floats) -> Signals:
        """Advance the buildings' temperatures. Returns the heat pumps' signals; see `Buildings.settle`."""
        return _NO_HEAT_PUMPS if self._buildings is None else self._buildings.settle(point, vm_pu)

    def _set_taps(self, conditions: Signals, setpoint: Floats) -> None:
        trafo = self._grid.trafo
        self._tap_pos = tap_changer.commanded_position(trafo, self._tap_pos, setpoint)
        regulating = np.isnan(setpoint) & trafo.controllable & (conditions["trafo.in_service"] > 0)
        self._regulating, self._tap_moves = regulating if regulating.any() else None, np.zeros(len(trafo))

    def _chargers(self, conditions: Signals, setpoint_mw: Floats) -> dict[str, Floats]:
        """A charger's power is part of its load's."""
        limits = charger.charger_limits(conditions, self._deferred_mwh, self._hours)
        p_mw = charger.charging_mw(setpoint_mw, limits["charger.min_p_mw"], limits["charger.max_p_mw"])
        early_mw = conditions["charger.early_mw"]
        self._deferred_mwh = charger.deferred_after_mwh(self._deferred_mwh, early_mw, p_mw, self._hours)
        self._optional_mw = p_mw - limits["charger.min_p_mw"]
        load_mw = conditions["load.p_mw"].copy()
        load_mw[self._charger_load] += p_mw
        changes = {"charger.drawn_mw": p_mw, "load.p_mw": load_mw}
        if "load.uncharged_mwh" in conditions:
            lacking_mwh = charger.uncharged_mwh(self._deferred_mwh, conditions["charger.deferrable_mwh"])
            self._deferred_mwh = self._deferred_mwh - lacking_mwh
            changes["load.uncharged_mwh"] = of_loads = conditions["load.uncharged_mwh"].copy()
            of_loads[self._charger_load] += lacking_mwh
            changes["charger.uncharged_mwh"] = of_loads[self._charger_load]
        return changes

    def _batteries(self, point: Signals, held: Signals) -> tuple[Floats, Floats]:
        """The batteries' active and reactive power."""
        storage, actuators = self._grid.storage, self._actuators["storage"]
        if not len(storage):
            return storage.p_mw, storage.q_mvar
        setpoint_mw, setpoint_mvar = held["storage.p_mw"], held["storage.q_mvar"]
        wanted = self._self_consumption.wanted_mw(setpoint_mw, point["sgen.p_available_mw"], point["load.p_mw"])
        charge, discharge = battery.power_limits_mw(storage, self._e_mwh, self._hours)
        if self._instant:
            own = storage.p_mw.clip(storage.min_p_mw, storage.max_p_mw)
            charge, discharge = np.maximum(charge, own), np.maximum(discharge, -own)
        p_mw, q_mvar = battery.within_limits_mw(wanted, charge, discharge), storage.q_mvar
        if (np.abs(setpoint_mvar - q_mvar) > 0).any():
            p_mw, q_mvar = battery.within_rating(storage, p_mw, battery.wanted_mvar(storage, setpoint_mvar))
        if actuators.begin(point.get("actuator.storage.tau_s")):
            output = actuators.output(p_mw + 1j * (q_mvar - storage.q_mvar))
            p_mw, q_mvar = battery.within_limits_mw(output.real, charge, discharge), storage.q_mvar + output.imag
        running = point["storage.in_service"]
        self._battery_q_change = 0j if q_mvar is storage.q_mvar else 1j * (q_mvar - storage.q_mvar) * running
        return p_mw * running, q_mvar * running

    def _response(self, point: Signals, held: Signals) -> Response:
        available, running, actuators = point["sgen.p_available_mw"], point["sgen.in_service"], self._actuators["sgen"]
        droop = [held[key] for key in DROOP] if self._hold.has_droop else ()
        respond = self._inverters.response(available, running, held["sgen.p_mw"], held["sgen.q_mvar"], droop)

        def respond_with_faults(vm_pu: Floats) -> Complexes:
            return self._inverters.limited(actuators.output(respond(vm_pu)), available, running)

        return respond_with_faults if actuators.begin(point.get("actuator.sgen.tau_s")) else respond
