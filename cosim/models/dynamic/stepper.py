"""One step of a dynamic grid. The recorded values are the state at the end of the step."""

from collections.abc import Mapping

import numpy as np

from agents.devices.hold import SetpointHold
from agents.grid.arrays import Bools, Floats, Signals
from agents.grid.tables import Grid
from agents.interface.controller import SIGNAL_LIMIT_PU, SIGNALS
from agents.powerflow.flow import base_current_ka
from cosim.core.elements import spans
from cosim.core.events import RunEvent
from cosim.core.step import Commands, Conditions, Outcome
from cosim.disturbances.short_circuit import KEYS as FAULT
from cosim.models.base import GridModel, PhysicsSetup
from cosim.models.dynamic.plant import OUT_OF_STEP_DEGREE, DynamicPlant
from cosim.models.dynamic.tables import is_transformer, ratings_mva


class InputApplier:
    """Applies each step's conditions and control signals to a plant, which must start in steady state."""

    def __init__(self, plant: DynamicPlant, scheduled: Signals) -> None:
        """`scheduled` has the loads' and the generators' powers with no profile or disturbance."""
        self._plant, self._scheduled, self.transformer = plant, scheduled, is_transformer(plant)
        self._no_faults = dict.fromkeys(FAULT, np.zeros(len(plant.ended)))

    def step(self, given: Signals, exciter_pu: Floats, governor_pu: Floats, dt_s: float) -> dict[str, Floats]:
        """Advances by `dt_s`, and returns the measurements and the control signals as applied, within their limits.

        `given` has the step's conditions. `exciter_pu` is added to each machine's voltage reference, and `governor_pu`,
        in pu of the machine's rating, to its power reference.
        """
        plant, more = self._plant, {key: given[key] - own for key, own in self._scheduled.items()}
        branches = np.empty(len(self.transformer), bool)
        branches[~self.transformer], branches[self.transformer] = given["line.in_service"], given["trafo.in_service"]
        plant.switch(branches, given["gen.in_service"] > 0)
        plant.set_loads(more["load.p_mw"], more["load.q_mvar"])
        exciter_pu, governor_pu = (
            signal.clip(-SIGNAL_LIMIT_PU, SIGNAL_LIMIT_PU) * references.present
            for signal, references in ((exciter_pu, plant.exciters), (governor_pu, plant.governors))
        )
        plant.set_references(exciter_pu, more["gen.p_mw"] + governor_pu * plant.sn_mva)
        share = plant.advance(dt_s, given if FAULT[0] in given else self._no_faults)
        applied = {"gen.exciter_pu": exciter_pu, "gen.governor_pu": governor_pu, "bus.short_circuit_share": share}
        return plant.measure() | applied


def scheduled_of(grid: Grid, loads: Mapping[str, Floats]) -> dict[str, Floats]:
    """The powers of generators and loads without profiles or disturbances, in MW and Mvar."""
    return {"gen.p_mw": grid.gen.p_mw * grid.gen.in_service} | {
        f"load.{column}": np.array(loads[column], float) for column in ("p_mw", "q_mvar")
    }


class DynamicStepper:
    """Advances a dynamic grid by one step, from its conditions and the controllers' signals to its outcome."""

    def __init__(self, model: GridModel, setup: PhysicsSetup, plant: DynamicPlant) -> None:
        self._plant, self._clock, grid = plant, setup.clock, model.grid
        self._inputs = InputApplier(plant, scheduled_of(grid, model.net.load))
        self._hold = SetpointHold(dict.fromkeys(SIGNALS, np.ones(len(grid.gen), bool)), setup.period_steps)
        self._index, self._dead, self._ratings_mva = grid.bus.index, plant.dead, ratings_mva(plant)
        vn_kv = grid.bus.vn_kv[plant.ends]
        self._base_ka, self._steps_up = base_current_ka(vn_kv), vn_kv[0] < vn_kv[1]
        self._others = {table: grid.bus.rows(grid[table].bus) for table in ("sgen", "ext_grid")}
        self._others_at = np.bincount(np.concatenate(list(self._others.values())), minlength=len(grid.bus)).clip(min=1)
        self._absent = {
            f"{table}.{column}": np.zeros(0)
            for table, columns in model.ports.recorded.items()
            for column in columns
            if not len(grid[table])
        }
        self.takes_blocks = False
        self.notes = [
            f"gen {spans(grid.gen.index[~has])} has no {what}, so a signal to it does nothing."
            for what, has in (("exciter", plant.exciters.present), ("governor", plant.governors.present))
            if not has.all()
        ]

    def advance(self, conditions: Conditions, commands: Commands) -> Outcome:
        """Simulates one step, and returns the values at its end with its events."""
        plant, clock, step = self._plant, self._clock, conditions.step
        self._hold.release(commands.released)
        held = self._hold.update(step, commands.setpoints)
        exciter_pu, governor_pu = (np.where(np.isnan(held[key]), 0.0, held[key]) for key in SIGNALS)
        had_ended = plant.ended.all()
        measured = self._inputs.step(conditions.values, exciter_pu, governor_pu, clock.step_ms / 1000)
        values = self._absent | dict(conditions.values) | measured | self._flows(measured)
        values["load.p_demand_mw"], values["gen.in_service"] = conditions.values["load.p_mw"], plant.running * 1.0
        values["gen.out_of_step"] = plant.out_of_step[plant.machine_bus] * 1.0
        values["bus.f_hz"] = plant.frequency_hz()
        values["bus.va_synchronous_degree"] = plant.synchronous_angle_degree()
        events = [] if had_ended else self._events(clock.start_ms + step * clock.step_ms)
        return Outcome(values, conditions.events + commands.events + events)

    def _flows(self, measured: Signals) -> dict[str, Floats]:
        plant, vm, transformer = self._plant, measured["bus.vm_pu"], self._inputs.transformer
        solved = np.nan if plant.ended.all() else 1.0
        ends_mva, load_mva = (powers * solved for powers in plant.powers_mva())
        current_pu = np.abs(ends_mva) / vm[plant.ends]
        loading = 100 * current_pu.max(axis=0) / self._ratings_mva
        flows = {"load.p_mw": load_mva.real, "load.q_mvar": load_mva.imag}
        for table, rows in (("line", ~transformer), ("trafo", transformer)):
            flows[f"{table}.loading_percent"], flows[f"{table}.pl_mw"] = loading[rows], ends_mva.real.sum(axis=0)[rows]
            flows[f"{table}.in_service"] = plant.system.Line.ue.v[rows]
        from_mva, hv_mva = ends_mva[0, ~transformer], np.where(self._steps_up, *ends_mva[::-1])[transformer]
        flows["line.p_from_mw"], flows["line.q_from_mvar"] = from_mva.real, from_mva.imag
        flows["trafo.p_hv_mw"], flows["trafo.q_hv_mvar"] = hv_mva.real, hv_mva.imag
        flows["line.i_ka"] = np.fmax.reduce(current_pu * self._base_ka, initial=0.0)[~transformer] * solved
        flows["trafo.tap_pos"] = np.zeros(transformer.sum())
        if plant.others:
            # The rest of a bus's power balance is divided equally among its static generators and external grids.
            rest_mva = plant.other_injection_mva() * solved / self._others_at
            for table, buses in self._others.items():
                flows[f"{table}.p_mw"], flows[f"{table}.q_mvar"] = rest_mva[buses].real, rest_mva[buses].imag
            flows["sgen.p_available_mw"], flows["ext_grid.vm_pu"] = flows["sgen.p_mw"], vm[self._others["ext_grid"]]
        return flows

    def _events(self, time_ms: int) -> list[RunEvent]:
        plant = self._plant
        if plant.out_of_step.any():
            detail = f"two rotors are over {OUT_OF_STEP_DEGREE:g}° apart; the grid is not simulated further"
            return [RunEvent(time_ms, "grid", "synchronism_lost", detail=detail)]
        if plant.ended.any():
            return [RunEvent(time_ms, "grid", "diverged", detail="the equations have no solution from here on")]
        changes: dict[str, Bools] = {"cut_off": plant.dead & ~self._dead, "restored": self._dead & ~plant.dead}
        self._dead = plant.dead
        return [
            RunEvent(time_ms, "grid", kind, "bus", int(self._index[buses][0]), f"buses {spans(self._index[buses], 50)}")
            for kind, buses in changes.items()
            if buses.any()
        ]
