"""The devices' rules as a controller or the diagnoser applies them: to a whole grid, and to readings."""

import numpy as np

from agents.devices import battery, charger, generator, heat_pump
from agents.devices.inverter import InverterModel, Response, usable_mw
from agents.grid.arrays import Floats, Signals
from agents.grid.signals import DROOP
from agents.grid.tables import Grid


class Rules:
    """The device models, applied to readings in place of true states.

    `point` has a step's readings, and `held` the set-points in force. Units and signs are the signal table's.
    """

    def __init__(self, grid: Grid) -> None:
        self._sgen, self._storage, self._source_limits = grid.sgen, grid.storage, generator.setpoint_limits(grid.gen)
        self._inverters, self._self_consumption = InverterModel(grid.sgen), battery.SelfConsumption(grid)
        self._flexible_load = grid.load.rows(np.append(grid.charger.index, grid.heat_pump.load))

    def sources(self, point: Signals, held: Signals) -> dict[str, Floats]:
        """The expected powers and voltages of generators, external grids, chargers and heat pumps, and batteries' Q."""
        outputs = {key: generator.output(held[key], point[key], *limits) for key, limits in self._source_limits.items()}
        charging_mw = charger.charging_mw(held["charger.p_mw"], point["charger.min_p_mw"], point["charger.max_p_mw"])
        return outputs | {
            "storage.q_mvar": self._within_rating(0 * self._storage.p_mw, held)[1] * point["storage.in_service"],
            "charger.p_mw": charging_mw,
            "heat_pump.p_mw": heat_pump.heating_mw(
                held["heat_pump.p_mw"], point["heat_pump.thermostat_p_mw"], point["heat_pump.max_p_mw"]
            ),
        }

    def response(self, point: Signals, held: Signals, running: Floats) -> Response:
        """The inverters' power as a function of their voltages. `running` is 1 for those that can feed in, else 0."""
        available, droop = usable_mw(self._sgen, point["sgen.p_available_mw"], running), [held[key] for key in DROOP]
        return self._inverters.response(available, running, held["sgen.p_mw"], held["sgen.q_mvar"], droop)

    def inverters(self, point: Signals, held: Signals, vm_pu: Floats) -> tuple[Floats, Floats]:
        """The inverters' expected active and reactive power at these voltages, which are NaN without supply."""
        supplied = ~np.isnan(vm_pu)
        s_mva = self.response(point, held, point["sgen.in_service"] * supplied)(np.where(supplied, vm_pu, 1.0))
        return s_mva.real, s_mva.imag

    def wanted_battery_mw(self, point: Signals, held: Signals) -> Floats:
        """The power in MW that each battery would draw if it had no limits; positive is charging."""
        available = usable_mw(self._sgen, point["sgen.p_available_mw"], point["sgen.in_service"])
        load_mw = point["load.p_mw"]
        if len(self._flexible_load):
            sources = self.sources(point, held)
            flexible_mw = np.append(sources["charger.p_mw"], sources["heat_pump.p_mw"])
            load_mw = load_mw + np.bincount(self._flexible_load, flexible_mw, len(load_mw))
        return self._self_consumption.wanted_mw(held["storage.p_mw"], available, load_mw)

    def batteries(self, point: Signals, held: Signals, soc_percent: Floats, hours: float) -> Floats:
        """The batteries' expected power in a step of this length."""
        limits = battery.power_limits_mw(self._storage, soc_percent / 100 * self._storage.max_e_mwh, hours)
        p_mw, _ = self._within_rating(battery.within_limits_mw(self.wanted_battery_mw(point, held), *limits), held)
        return p_mw * point["storage.in_service"]

    def _within_rating(self, p_mw: Floats, held: Signals) -> tuple[Floats, Floats]:
        return battery.within_rating(self._storage, p_mw, battery.wanted_mvar(self._storage, held["storage.q_mvar"]))

    def at_batteries(self, of_inverters: Floats, of_loads: Floats) -> Floats:
        """For each battery, the sum of these values over the inverters and the loads at its bus."""
        return self._self_consumption.surplus(of_inverters, -of_loads)

    def charge_after(self, soc_percent: Floats, p_mw: Floats, hours: float) -> Floats:
        """The batteries' state of charge in percent after they have drawn `p_mw` for this long."""
        storage = self._storage
        e_mwh = battery.energy_after_mwh(storage, soc_percent / 100 * storage.max_e_mwh, p_mw, hours)
        return e_mwh.clip(storage.min_e_mwh, storage.max_e_mwh) / storage.max_e_mwh * 100
