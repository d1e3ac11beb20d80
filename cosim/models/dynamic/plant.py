"""The time-domain simulation of a case: its inputs in a step, and its measurements at the end of the step.

It may hold many unconnected copies of the case. Every array then has the elements of one copy after another.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from agents.grid.arrays import Bools, Complexes, Floats, Ints, Signals
from cosim.models.dynamic.case import DynamicCase
from cosim.models.dynamic.system import LoadingPoint, assemble
from cosim.models.dynamic.trapezoid import Trapezoid

SWITCHING_STEP_S = 1e-4
"""The short step in which the network follows a switching, as in ANDES."""
SHORTEST_S = 2e-5
"""A solver step that does not converge is halved, down to this length."""
OUT_OF_STEP_DEGREE = 180.0
DEAD_PU = 1e-9
"""The voltage of a bus without supply. It is not 0, as the solver divides by it."""


class References:
    """The voltage references of the machines' exciters, or the power references of their governors.

    `present` says for each machine whether it has such a device in service.
    """

    def __init__(self, group: Any, name: str, machines: list[Any]) -> None:
        place = {idx: row for row, idx in enumerate(machines)}
        self.parts = [
            (getattr(model, name).v, getattr(model, name).v.copy(), np.array([place[idx] for idx in model.syn.v]))
            for model in group.models.values()
            if model.n
        ]
        self.present = np.zeros(len(machines), bool)
        for model, (_, _, rows) in zip((m for m in group.models.values() if m.n), self.parts, strict=True):
            self.present[rows] |= model.u.v > 0

    def shift(self, by: Floats) -> None:
        """Sets each machine's reference to its steady-state value plus `by`, in pu."""
        for values, initial, rows in self.parts:
            values[:] = initial + by[rows]


class DynamicPlant:
    """The time-domain simulation of a case, with one copy for each of `points`. It starts in steady state.

    `speed`, `delta`, `p` and `q` are each machine's positions in `solver.values`. `machine_bus`, `load_bus` and
    `infinite_bus` are bus rows, and `ends` has the two bus rows of each branch, as (2, branches).
    """

    def __init__(
        self, case: DynamicCase, points: Sequence[LoadingPoint], solver_step_s: float, events: bool = False
    ) -> None:
        self.system = system = assemble(case, points, events)
        self.solver, self._solver_step_s = Trapezoid(system), solver_step_s
        self.copies, self.base_mva = len(points), float(system.config.mva)
        self.machines = list(system.SynGen.uid)
        """The ANDES `idx` of each machine."""
        self.sn_mva, self.f_hz = self.of_machines("Sn"), float(self.of_machines("fn")[0])
        self.machine_bus = self.bus_rows(system.SynGen.get("bus", self.machines))
        self.exciters = References(system.Exciter, "vref0", self.machines)
        self.governors = References(system.TurbineGov, "pref0", self.machines)
        self.speed, self.delta = (self.of_machines(name, "a").astype(int) for name in ("omega", "delta"))
        self.p, self.q = (system.dae.n + self.of_machines(name, "a").astype(int) for name in ("Pe", "Qe"))
        self.ends = np.array([self.bus_rows(system.Line.bus1.v), self.bus_rows(system.Line.bus2.v)])
        self.load_bus = self.bus_rows(system.PQ.bus.v)
        taken = set(system.SynGen.get("gen", self.machines))
        self.others = [
            idx for idx in system.StaticGen.uid if idx not in taken and system.StaticGen.get("u", idx, "vin")
        ]
        """The `idx` of the static generators without a synchronous machine: converters and infinite buses."""
        self.infinite_bus = self.bus_rows([system.Slack.get("bus", k) for k in self.others if k in system.Slack.uid])
        self.jumpers = np.array([self.bus_rows(system.Jumper.bus1.v), self.bus_rows(system.Jumper.bus2.v)])
        self._initial = self._pre_fault = self.solver.values
        self.initial_loads = system.PQ.Ppf.v.copy(), system.PQ.Qpf.v.copy()
        self.own_status = {"branch": system.Line.u.v > 0, "gen": self.of_machines("u") > 0}
        self._wanted = dict(self.own_status)
        # ANDES brackets each of a case's events with two more times, at which nothing happens.
        self._event_times = list(system.switch_times)
        self.reset()

    def of_machines(self, name: str, attribute: str = "v") -> Floats:
        """An ANDES parameter or variable of each machine: its value (`v`) or its address (`a`)."""
        return np.array(self.system.SynGen.get(name, self.machines, attribute), float)

    def bus_rows(self, names: Sequence[Any]) -> Ints:
        """The row in ANDES's table `Bus` of each bus `idx` in `names`."""
        return np.array([self.system.Bus.uid[name] for name in names], int)

    def reset(self) -> None:
        """Returns to the initial steady state, at time 0."""
        self.switch(self.own_status["branch"], self.own_status["gen"])
        self.set_loads(0.0, 0.0)
        self.set_references(np.zeros(len(self.machines)), np.zeros(len(self.machines)))
        self.time_s, self.system.dae.t[...] = 0.0, 0.0
        self.ended = np.zeros(self.system.Bus.n, bool)
        """The buses of the copies that fell out of step or have no solution, and are no longer integrated."""
        self.out_of_step, self.dead = self.ended.copy(), self.ended.copy()
        self.solver.shunt[:] = 0.0
        self.solver.put(self._initial)
        self._find_islands()
        self._discontinuity = False
        self._slip_hz = np.zeros(self.system.Bus.n)

    def set_references(self, exciter_pu: Floats, governor_mw: Floats) -> None:
        """Sets what is added to each machine's steady-state voltage reference and power reference."""
        self.exciters.shift(exciter_pu)
        self.governors.shift(governor_mw / self.base_mva)

    def set_loads(self, added_mw: Floats | float, added_mvar: Floats | float) -> None:
        """Sets what each load draws beyond its steady-state power, at its steady-state voltage."""
        pq = self.system.PQ
        sides = (("Ppf", "Ipeq", "Req"), added_mw), (("Qpf", "Iqeq", "Xeq"), added_mvar)
        for (names, added), initial in zip(sides, self.initial_loads, strict=True):
            for exponent, name in enumerate(names if pq.n else ()):
                getattr(pq, name).v[:] = (initial + added / self.base_mva) / pq.v0.v**exponent

    def switch(self, branches: Bools, machines: Bools) -> None:
        """Sets which branches and machines are in service.

        Only a change from the last call has an effect, so that this does not undo the case's own events.
        """
        for table, group, names, wanted in (
            ("branch", "Line", self.system.Line.idx.v, branches),
            ("gen", "SynGen", self.machines, machines),
        ):
            for row in np.flatnonzero(wanted != self._wanted[table]):
                self.system.set_status(group, names[row], float(wanted[row]))
                self._topology_changed = self._discontinuity = True
            self._wanted[table] = wanted

    def advance(self, dt_s: float, faults: Signals) -> Floats:
        """Integrates over `dt_s`. Returns the share of that time for which each bus was short-circuited.

        `faults` has the step's `bus.fault_*` signals.
        """
        begins, ends = faults["bus.fault_from_s"], faults["bus.fault_until_s"]
        start_s, faulted_s, faulted = self.time_s, np.zeros(len(begins)), ends > begins
        due = [time - start_s for time in self._event_times if time < start_s + dt_s]
        edges = np.unique(np.round([0.0, dt_s, *begins[faulted], *ends[faulted], *due], 9).clip(0, dt_s))
        for first, last in zip(edges[:-1].tolist(), edges[1:].tolist(), strict=True):
            on = (begins <= (middle := (first + last) / 2)) & (middle < ends)
            shunt = np.where(on, faults["bus.fault_g_pu"] + 1j * faults["bus.fault_b_pu"], 0.0)
            if (shunt != self.solver.shunt).any():
                self._apply_faults(shunt)
            self._case_events(start_s + first)
            if self.system.Fault.n:
                on[self.bus_rows(self.system.Fault.bus.v)[self.system.Fault.uf.v > 0]] = True
            faulted_s += on * (last - first)
            with np.errstate(all="ignore"):
                self._integrate(last - first)
        self.time_s = round(start_s + dt_s, 9)
        if (apart := self.spread_degree() > OUT_OF_STEP_DEGREE).any():
            self.out_of_step |= self._end(self.solver.angle[apart[self._island]])
        return (faulted_s / dt_s).round(9)

    def measure(self) -> dict[str, Floats]:
        """The signals of buses and machines. Angles are relative to the island's mean rotor angle.

        A machine's power is positive when it generates. NaN marks a bus without supply, the speed and the angle of a
        machine that is not running, and a copy that is no longer integrated.
        """
        values, running = self.solver.values, np.where(self.running, 1.0, np.nan)
        alive = np.where(self.ended, np.nan, 1.0)
        vm, here = np.where(self.dead, np.nan, values[self.solver.magnitude]) * alive, alive[self.machine_bus]
        centre = self._by_island(*self._rotors(values))
        return {
            "bus.vm_pu": vm,
            "bus.va_degree": (np.degrees(values[self.solver.angle] - centre) + 180) % 360 - 180 + 0 * vm,
            "gen.speed_pu": values[self.speed] * running * here,
            "gen.delta_degree": np.degrees(values[self.delta] - centre[self.machine_bus]) * running * here,
            "gen.vm_pu": vm[self.machine_bus],
            "gen.p_mw": values[self.p] * self.base_mva * here,
            "gen.q_mvar": values[self.q] * self.base_mva * here,
        }

    def frequency_hz(self) -> Floats:
        """Each bus's frequency, from its angle's change in the last solver step, without the jump at a switching."""
        return np.where(self.dead | self.ended, np.nan, self.f_hz + self._slip_hz)

    def synchronous_angle_degree(self) -> Floats:
        """Each bus's voltage angle against a reference that turns at the rated frequency, from −180 to 180."""
        angles = np.degrees(self.solver.values[self.solver.angle])
        return np.where(self.dead | self.ended, np.nan, (angles + 180) % 360 - 180)

    def powers_mva(self) -> tuple[Complexes, Complexes]:
        """The complex power into the ends of the branches, as (2, branches), and into each load."""
        line, pq = self.system.Line, self.system.PQ
        ends = np.array([line.a1.e + 1j * line.v1.e, line.a2.e + 1j * line.v2.e])
        return ends * self.base_mva, (pq.a.e + 1j * pq.v.e) * self.base_mva

    def other_injection_mva(self) -> Complexes:
        """The complex power that sources other than machines feed into each bus, from the bus's power balance."""
        (ends, loads), shunt, values = self.powers_mva(), self.system.Shunt, self.solver.values
        total = self.solver.shunt.conj() * values[self.solver.magnitude] ** 2 * self.base_mva
        np.add.at(total, self.ends, ends)
        np.add.at(total, self.load_bus, loads)
        np.add.at(total, self.bus_rows(shunt.bus.v), (shunt.a.e + 1j * shunt.v.e) * self.base_mva)
        np.add.at(total, self.machine_bus, -(values[self.p] + 1j * values[self.q]) * self.base_mva)
        return total

    def spread_degree(self) -> Floats:
        """For each island, the largest difference between two rotor angles."""
        islands, angles = self._rotors(self.solver.values)
        high, low = np.full(len(self._island), -np.inf), np.full(len(self._island), np.inf)
        np.maximum.at(high, islands, angles)
        np.minimum.at(low, islands, angles)
        return np.degrees(high - low).clip(min=0)

    def _rotors(self, values: Floats) -> tuple[Ints, Floats]:
        """The island and the angle of each running machine and each infinite bus."""
        buses = np.concatenate([self.machine_bus[self.running], self.infinite_bus])
        return self._island[buses], values[
            np.concatenate([self.delta[self.running], self.solver.angle[self.infinite_bus]])
        ]

    def _apply_faults(self, shunt: Complexes) -> None:
        """Sets the fault admittances. After a clearing, the solver starts from the pre-fault voltages, rotated."""
        solver, values = self.solver, self.solver.values
        faulted, cleared = (
            np.isin(solver.part, solver.part[solver.angle[buses]])
            for buses in (solver.shunt != 0, (solver.shunt != 0) & (shunt == 0))
        )
        self._pre_fault = np.where(faulted, self._pre_fault, values)
        if (cleared := cleared & ~solver.frozen).any():
            guess, (islands, turned) = self._pre_fault.copy(), self._rotors(values - self._pre_fault)
            guess[solver.angle] += self._by_island(islands, turned)
            cleared[: self.system.dae.n] = False
            solver.put(np.where(cleared, guess, values))
        solver.shunt, self._discontinuity = shunt, True

    def _by_island(self, islands: Ints, values: Floats) -> Floats:
        """For each bus, the mean of the `values` in its island. `islands` has the island of each value."""
        size = len(self._island)
        return (np.bincount(islands, values, size) / np.bincount(islands, minlength=size).clip(min=1))[self._island]

    def _case_events(self, time_s: float) -> None:
        system = self.system
        while self._event_times and self._event_times[0] < time_s + 1e-8:
            system.dae.t[...] = time = self._event_times.pop(0)
            system.switch_action(system.switch_dict[time])
            self._topology_changed = self._discontinuity = True

    def _find_islands(self) -> None:
        """Finds the islands. One with no running machine and no infinite bus is de-energised (`dead`)."""
        system, solver, count = self.system, self.solver, self.system.Bus.n
        self.running = self.of_machines("ue") > 0
        ends = np.hstack([self.ends[:, system.Line.ue.v > 0], self.jumpers[:, np.array(system.Jumper.u.v) > 0]])
        graph = coo_array((np.ones(ends.shape[1]), tuple(ends)), (count, count))
        self._island = connected_components(graph, directed=False)[1]
        values = solver.values
        dead = ~np.isin(self._island, self._rotors(values)[0])
        for bus in np.flatnonzero(self.dead & ~dead):
            values[solver.magnitude[bus]] = 1.0
            values[solver.angle[bus]] = values[solver.angle[(self._island == self._island[bus]) & ~self.dead]].mean()
        values[solver.magnitude[dead]] = DEAD_PU
        self.dead, self._topology_changed = dead, False
        solver.frozen = np.isin(solver.part, solver.part[solver.angle[self.ended]])
        solver.frozen[solver.angle[dead]] = solver.frozen[solver.magnitude[dead]] = True
        solver.put(values)
        solver.reset_history()

    def _integrate(self, span_s: float) -> None:
        if self._topology_changed:
            self._find_islands()
        count = math.ceil(span_s / self._solver_step_s - 1e-6)
        steps_s = [round(span_s / count, 12)] * count
        if self._discontinuity:
            self.solver.reset_history()
            self._step(jump_s := min(SWITCHING_STEP_S, steps_s[0]))
            self.solver.reset_history()
            steps_s[0], self._discontinuity = steps_s[0] - jump_s, False
        for h_s in steps_s:
            if h_s > 1e-9:
                before = self.solver.values[self.solver.angle]
                self._step(h_s)
                self._slip_hz = (self.solver.values[self.solver.angle] - before) / (2 * np.pi * h_s)

    def _step(self, h_s: float) -> None:
        while not self.ended.all() and not self.solver.step(h_s):
            if h_s > SHORTEST_S:
                self._step(h_s / 2)
                return self._step(h_s / 2)
            if not self._end(np.flatnonzero(self.solver.unconverged)).any():
                self._end(self.solver.angle)
        return self.system.b_update(self.system.exist.pflow_tds)

    def _end(self, variables: Ints) -> Bools:
        """Stops integrating the copies that contain these variables. Returns a mask of the newly stopped buses."""
        solver = self.solver
        hit = np.isin(solver.part, solver.part[variables])
        copies = hit[solver.angle].reshape(self.copies, -1)
        newly = np.repeat(copies.any(axis=1), copies.shape[1]) & ~self.ended
        self.ended |= newly
        solver.frozen |= np.isin(solver.part, solver.part[solver.angle[self.ended]])
        return newly
