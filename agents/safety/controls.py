"""The set-points that the safety step may change, as one vector."""

import copy
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Self

import numpy as np

from agents.devices import battery
from agents.devices.generator import VM_RANGE_PU
from agents.devices.heat_pump import planning_range_mw
from agents.devices.inverter import p_range_mw, within_rating
from agents.grid.areas import Area
from agents.grid.arrays import Bools, Complexes, Floats, Ints, Signals
from agents.powerflow.flow import PowerFlow
from agents.powerflow.interface import Flow

TABLES = ("gen", "ext_grid", "gen", "sgen", "storage", "storage", "charger", "heat_pump", "heat_pump", "sgen")
"""The table of each part of the vector."""
VM_SIZE_PU = 0.05
NEGLIGIBLE = 1e-6
"""A smaller change, as a share of the rating, is a solver's rounding. It must not put a cap on an inverter."""
BATTERY_ROOM = "storage.room_mw"
"""Under this key a plan may give the (2, batteries) most charging and discharging that slow batteries can reach."""
REACTIVE_ROOM = "room_mvar"
"""Under this key it may give the (2, batteries + inverters) least and most that slow devices can feed in."""


class ControlVariables:
    """The control variables of the safety step. Their vector `x` has these slices, all positive when feeding in.

    `dispatch` has the generators' MW, `voltage` the sources' pu, `reactive` the inverters' Mvar, `battery_reactive`
    the batteries' Mvar, `batteries` and `chargers` their MW, and `active` the inverters' MW. A heat pump has two parts,
    which add up: `heating` is its MW within the comfort band, and `shedding` is what is withheld below that.

    Most plans break no limit, so all but `planned` is worked out only when it is asked for.
    """

    def __init__(self, area: Area, flow: Flow, plan: Signals) -> None:
        self.area, self.flow, self.plan = area, flow, plan
        self._grid = grid = area.grid
        sgen, running = grid.sgen, plan["sgen.in_service"]
        self.free_inverters = free = sgen.controllable & (running > 0)
        available = plan["sgen.p_available_mw"]
        self._p_range = low, high = p_range_mw(sgen, available)
        # Without a cap, an inverter gives its available power, even if that is a schedule below its range.
        given = free & (plan["sgen.p_mw"] < np.inf) & (plan["sgen.p_mw"] != available)
        self._wanted_p = np.where(given, np.minimum(np.maximum(plan["sgen.p_mw"], low), high), available)
        p, q = within_rating(sgen, self._wanted_p, np.where(free, plan["sgen.q_mvar"], sgen.q_mvar))
        storage, connected = grid.storage, plan["storage.in_service"]
        self._free_batteries = storage.controllable & (connected > 0)
        stored_mwh = plan["storage.soc_percent"] / 100 * storage.max_e_mwh
        self._room = battery.power_limits_mw(storage, stored_mwh, area.period_s / 3600)
        if BATTERY_ROOM in plan:
            self._room = plan[BATTERY_ROOM][0], plan[BATTERY_ROOM][1]
        drawn = np.where(storage.controllable, plan["storage.p_mw"], storage.p_mw) * connected
        drawn, drawn_mvar = battery.within_limits_mw(drawn, *self._room), storage.q_mvar
        if "storage.q_mvar" in plan:
            wanted_mvar = battery.wanted_mvar(storage, np.where(self._free_batteries, plan["storage.q_mvar"], np.nan))
            drawn, drawn_mvar = battery.within_rating(storage, drawn, wanted_mvar)
        least, most = plan["charger.min_p_mw"], plan["charger.max_p_mw"]
        cars = plan.get("charger.p_mw", most).clip(least, most) if len(most) else most
        comfort, heating, most = planning_range_mw(grid.heat_pump, plan, area.period_s / 3600)
        self._heating_range = comfort, most
        shed = heating
        if len(heating):
            wanted = plan.get("heat_pump.p_mw", heating)
            wanted = np.where(grid.heat_pump.controllable & ~np.isnan(wanted), wanted, heating).clip(0, most)
            heating, shed = np.maximum(wanted, comfort), (comfort - wanted).clip(min=0)
        gen = plan["gen.p_mw"]
        if len(gen):
            gen = np.where(grid.gen.dispatchable, gen.clip(grid.gen.min_p_mw, grid.gen.max_p_mw), gen)
        sources = gen, plan["ext_grid.vm_pu"], plan["gen.vm_pu"]
        parts = *sources, q * running, -drawn_mvar * connected, -drawn, -cars, -heating, shed, p
        self.planned = np.concatenate(parts)
        """The plan, within what each device can do."""
        edges = accumulate(map(len, parts), initial=0)
        self._parts = [slice(*edge) for edge in pairwise(edges)]
        self.dispatch, _, _, self.reactive, self.battery_reactive, self.batteries, self.chargers = self._parts[:7]
        self.heating, self.shedding, self.active = self._parts[7:]
        self.voltage = slice(self.dispatch.stop, self.reactive.start)

    def setpoints(self, x: Floats) -> dict[str, Floats]:
        """The vector as set-points, for all devices."""
        gen, ext_grid_vm, gen_vm, q, storage_q, storage, cars, heating, shed, p = (x[part] for part in self._parts)
        if len(gen) and x is not self.planned:
            # Sources on one node move together.
            moved = (x - self.planned)[self.voltage][self._first_at_node]
            ext_grid_vm, gen_vm = np.split(self.planned[self.voltage] + moved, [len(ext_grid_vm)])
        sources = {"gen.p_mw": gen, "ext_grid.vm_pu": ext_grid_vm, "gen.vm_pu": gen_vm}
        devices = {"sgen.q_mvar": q, "storage.p_mw": -storage, "charger.p_mw": -cars, "sgen.p_mw": p}
        if len(storage_q):
            devices["storage.q_mvar"] = -storage_q
        return sources | devices | ({"heat_pump.p_mw": -heating - shed} if len(shed) else {})

    def solve(self, x: Floats, start: Complexes | None = None) -> tuple[Complexes, Complexes | None]:
        """The nodes' injections and voltages under these set-points. The voltages are None without a solution."""
        return self.flow.solve({**self.plan, **self.setpoints(x)}, start)

    def settled(self, x: Floats) -> Self:
        """The same variables, on the grid as its regulators and switched capacitors leave it under these set-points."""
        if not self.flow.has_controls:
            return self
        other = copy.copy(self)
        other.flow = self.flow.settled({**self.plan, **self.setpoints(x)})
        return other

    def feasible(self, x: Floats) -> Floats:
        """The nearest set-points that the devices can follow."""
        x = np.where(np.abs(x - self.reference) < NEGLIGIBLE * self.size, self.reference, x).clip(*self.bounds)
        x[self.active], _ = within_rating(self._grid.sgen, x[self.active], x[self.reactive])
        if len(storage := self._grid.storage):
            # Along the radius. With priority for Q, a battery at Q = S could never move back towards active power.
            p_mw, q_mvar = -x[self.batteries], -x[self.battery_reactive]
            apparent = np.hypot(p_mw, q_mvar)
            outside = apparent > storage.rating_mva * (1 + 1e-12)
            scale = np.divide(storage.rating_mva, apparent, out=np.ones(len(storage)), where=outside)
            p_mw, q_mvar = battery.within_rating(storage, p_mw * scale, q_mvar * scale)
            x[self.batteries], x[self.battery_reactive] = -p_mw, -q_mvar * self.plan["storage.in_service"]
        return x

    @cached_property
    def node(self) -> Ints:
        """The port at which each control acts."""
        sources, at = self.flow.source_port, self.flow.port
        gens = sources[len(self._grid.ext_grid) :]
        return np.concatenate([gens, sources, *(at[table] for table in TABLES[3:])])

    @cached_property
    def injection(self) -> Complexes:
        """The MVA that a unit of each control feeds in at its port."""
        unit = np.ones(len(self.planned), complex)
        unit[self.voltage], unit[self.reactive], unit[self.battery_reactive] = 0, 1j, 1j
        return unit

    @cached_property
    def bounds(self) -> tuple[Floats, Floats]:
        """The lowest and the highest value of each control, leaving aside the limits of apparent power."""
        grid, plan, free, (charge, discharge) = self._grid, self.plan, self.free_inverters, self._room
        dispatched = grid.gen.dispatchable
        vm = np.ones(len(self._free_voltage))
        least_q, most_q = (
            (grid.sgen.min_q_mvar, -grid.storage.max_q_mvar),
            (grid.sgen.max_q_mvar, -grid.storage.min_q_mvar),
        )
        if REACTIVE_ROOM in plan:
            least_q, most_q = ((end[len(charge) :], end[: len(charge)]) for end in plan[REACTIVE_ROOM])
        low = grid.gen.min_p_mw, VM_RANGE_PU[0] * vm, *least_q, -charge
        high = grid.gen.max_p_mw, VM_RANGE_PU[1] * vm, *most_q, discharge
        cars, pumps = np.ones(len(grid.charger), bool), grid.heat_pump.controllable
        comfort, most = self._heating_range
        batteries = self._free_batteries
        movable = np.concatenate([dispatched, self._free_voltage, free, batteries, batteries, cars, pumps, pumps, free])
        movable &= self.node < self.flow.ports - 1
        low_p, high_p = self._p_range
        return (
            np.where(
                movable, np.concatenate([*low, -plan["charger.max_p_mw"], -most, 0 * comfort, low_p]), self.planned
            ),
            np.where(
                movable, np.concatenate([*high, -plan["charger.min_p_mw"], -comfort, comfort, high_p]), self.planned
            ),
        )

    @cached_property
    def size(self) -> Floats:
        """The rating of each control, in its own unit."""
        grid, (low, high) = self._grid, self.bounds
        size = np.minimum(high - low, grid.supply_mva)
        size[self.voltage] = VM_SIZE_PU
        size[self.reactive] = size[self.active] = grid.sgen.sn_mva
        size[self.batteries], size[self.chargers] = grid.storage.sn_mva, self.plan["charger.plug_mw"]
        size[self.battery_reactive] = grid.storage.rating_mva
        size[self.heating] = size[self.shedding] = grid.heat_pump.sn_mva
        return size

    @cached_property
    def circles(self) -> tuple[Ints, Ints, Floats]:
        """For the inverters and then the batteries: the places of P and of Q in the vector, and S in P² + Q² ≤ S²."""
        places, grid = np.arange(len(self.planned)), self._grid
        return (
            np.append(places[self.active], places[self.batteries]),
            np.append(places[self.reactive], places[self.battery_reactive]),
            np.append(grid.sgen.sn_mva, grid.storage.rating_mva),
        )

    @cached_property
    def reference(self) -> Floats:
        """The set-points that cost nothing: the plan, before the apparent-power limit reduces its active power."""
        return np.concatenate([self.planned[: self.active.start], self._wanted_p])

    @cached_property
    def _first_at_node(self) -> Ints:
        """For each source, the one that decides the voltage of its node."""
        _, first, which = np.unique(self.flow.source_port, return_index=True, return_inverse=True)
        return first[which]

    @cached_property
    def _free_voltage(self) -> Bools:
        if not isinstance(self.flow, PowerFlow):
            return np.zeros(len(self.flow.source_port), bool)  # A three-phase grid's sources keep their schedule.
        grid, network, first = self._grid, self.flow.network, self._first_at_node
        fixed = ~np.append(grid.ext_grid.regulates, grid.gen.regulates)
        agreed = np.bincount(first, fixed, len(first)) == 0
        return agreed & (first == np.arange(len(first))) & np.isnan(network.held_vm_pu[network.source_node])
