"""Keeps the beliefs of a grid's batteries, lines and switching state up to date, and makes a plant model of them."""

from collections.abc import Callable, Mapping
from functools import lru_cache

import numpy as np

from agents.areas import Area
from agents.arrays import Bools, Floats, Signals
from agents.controller import Observation, State
from agents.experience.discerner import Belief, cycle, judge_of
from agents.experience.plant import Plant, connected
from agents.experience.subjects import EFFICIENCY_SCALE, POWER_NOISE, STATE_NOISE, SUBJECTS
from agents.experience.switching import LOADINGS, Switching
from agents.objective import excess_vm_pu
from agents.power.flow import PowerFlow, flows_by_topology
from agents.power.wear import with_impedance

VOLTAGE_NOISE_PU = 0.003
LOSS_NOISE = 5**0.5 * POWER_NOISE
"""Of a loss over the square of a current."""
SIGMAS = 3.5
TOLERANCES = {"battery": np.array([0.04, 0.03]), "line": np.array([0.03])}
"""A coordinate that is off by less than this does not count, however sure it is."""
FIRST_TOLERANCE = 2.5
"""A factor on those for an element that is as its data say so far, as there are many such."""
HELD = ("load.p_mw", "load.q_mvar", "gen.p_mw", "gen.vm_pu", "ext_grid.vm_pu")
DONE = ("sgen.q_mvar", "storage.p_mw")
STRETCH = 1.5


class Survey:
    """Its state is a packed belief for each subject, the median error `misfit_pu` of the model's voltages in the
    last step, and whether that step `strained` a limit by the model."""

    def __init__(self, area: Area, weights: Mapping[str, Floats], method: str) -> None:
        self._grid = grid = area.grid
        self._objective = area.objective
        self._hours, self._switching = area.period_s / 3600, Switching(grid)
        self._judges = {name: judge_of(weights, name, method) for name in ("battery", "line", "switch")}
        y, percent = grid.circuit.y[: len(grid.line)], grid.circuit.percent[: len(grid.line)]
        self._leak_mw, self._per_percent = y.sum(axis=(1, 2)).real, 1 / percent.max(axis=1).clip(min=1e-12)
        self._flows_with: Callable[[bytes], Callable[[Signals], PowerFlow]] = lru_cache(4)(
            lambda factors: flows_by_topology(with_impedance(grid, np.frombuffer(factors)))
        )

    def initial_state(self, picture: Signals) -> dict[str, Floats]:
        first = self._coordinates(Plant.of(self._grid)) | {"switch": connected(self._grid, picture)[:, None] * 1.0}
        return {name: Belief.at(c).packed(np) for name, c in first.items()} | dict.fromkeys(
            ("misfit_pu", "strained"), np.zeros(())
        )

    def _belief(self, state: State, name: str) -> Belief:
        return Belief.unpacked(np, state[name], SUBJECTS[name].coordinates)

    def _cycled(self, state: State, name: str, *columns: Floats) -> Floats:
        """An element with a NaN among its readings stays as it is."""
        reading = np.column_stack(columns)
        if not (heard := np.isfinite(reading).all(axis=1)).any():
            return state[name]
        belief, packed = Belief.unpacked(np, state[name][heard], SUBJECTS[name].coordinates), state[name].copy()
        packed[heard] = cycle(
            np, self._judges[name], belief, *SUBJECTS[name].mismatch(np, belief.c, reading[heard])
        ).packed(np)
        return packed

    def updated(self, state: State, before: Signals, now: Observation, model: Plant, heard: bool) -> dict[str, Floats]:
        """`before` is the picture of the period before, with NaN for a charge that was not read then. A power flow
        needs all areas to have been `heard`, then and now."""
        read, whole = now.values, now.ages_s.get("storage.p_mw", 0.0) / 3600 >= self._hours
        point = {**before, **{key: np.nan_to_num(read[key]) for key in DONE}}
        point["sgen.p_mw"] = np.where(np.isnan(read["sgen.p_mw"]), before["sgen.p_available_mw"], read["sgen.p_mw"])
        point["charger.p_mw"] = before["charger.max_p_mw"]
        # The grid was measured one step ago, which in a long period is nearer to now than to the last decision.
        for key in ("trafo.tap_pos", *(() if whole else HELD)):
            point[key] = np.where(np.isnan(read[key]), before[key], read[key])
        with np.errstate(all="ignore"):
            new = {**state, "battery": self._batteries(state, before, read, whole)}
            if not heard or np.isnan(read["bus.vm_pu"]).all():
                return new
            flows = self._flows_with(model.impedance.tobytes())
            on, results = self._switching.explained(flows, point, read, state["switch"][:, 0] > 0.5)
            new["switch"] = self._cycled(
                state, "switch", on * 1.0, np.full(len(on), 1 / STATE_NOISE if results else np.nan)
            )
            new["line"] = self._lines(state, point, read, model, on, results)
            if results and np.isfinite(errors := np.abs(read["bus.vm_pu"] - results["bus.vm_pu"])).any():
                new["misfit_pu"] = np.median(errors[np.isfinite(errors)])
                new["strained"] = np.array(self._breaks_a_limit(results))
        return new

    def _breaks_a_limit(self, results: Signals) -> bool:
        bus, loading = self._grid.bus, np.concatenate([results[key] for key in LOADINGS])
        excess = excess_vm_pu(results["bus.vm_pu"], bus.min_vm_pu, bus.max_vm_pu)
        return bool((excess > VOLTAGE_NOISE_PU).any() or (self._objective.overload_pu(loading) > POWER_NOISE).any())

    def reported(self, state: State, before: Signals, now: Signals) -> Floats:
        """The belief of the switching state, which follows a report when that changes."""
        on, belief = connected(self._grid, now), state["switch"].copy()
        belief[:, 0] = np.where(on == connected(self._grid, before), belief[:, 0], on)
        return belief

    def _batteries(self, state: State, before: Signals, read: Signals, whole: bool) -> Floats:
        storage, soc = self._grid.storage, read["storage.soc_percent"]
        predicted = storage.stored_mwh(0.0, read["storage.p_mw"], self._hours) / storage.max_e_mwh
        # The power is that of the last step. It was not that all period long if the battery got full or empty.
        at_an_end = (soc > 99) | (soc < 100 * storage.min_e_mwh / storage.max_e_mwh + 1)
        predicted[(at_an_end & (not whole)) | (np.abs(predicted) < 1e-4)] = np.nan
        return self._cycled(state, "battery", predicted, (soc - before["storage.soc_percent"]) / 100)

    def _lines(self, state: State, point: Signals, read: Signals, model: Plant, on: Bools, results: Signals) -> Floats:
        """A line's loss over the square of its current is its resistance. Lines without those readings share one
        factor, which the voltages tell."""
        line, loading = self._grid.line, read["line.loading_percent"]
        c = np.log((read["line.pl_mw"] - self._leak_mw) / (line.r_pu * (loading * self._per_percent) ** 2))
        charging = self._switching.idle_percent[: len(line)] / loading
        if results:
            # Part of a cable's current only charges it. The power flow tells how much, as far as it is right.
            missed = np.log(loading / results["line.loading_percent"])
            losses = (read["line.pl_mw"] - self._leak_mw) / (results["line.pl_mw"] - self._leak_mw)
            near = np.abs(missed) < 0.2
            c = np.where(near, np.log(losses * model.impedance) - 2 * missed, c)
            charging = np.where(near & (charging < 0.6), charging * (0.05 + np.abs(missed)), charging)
        noise = np.where((charging < 0.1) & (loading > 0.1), np.hypot(LOSS_NOISE, 2 * charging), np.nan)
        if results:
            unread = np.isnan(read["line.pl_mw"] + loading) & (results["line.loading_percent"] > 0)
            flows = unread.any() and self._flows_with((model.impedance * np.where(unread, STRETCH, 1)).tobytes())
            if flows and (stretched := self._switching.solved(flows, point, on)):
                error, slope = (values["bus.vm_pu"] - results["bus.vm_pu"] for values in (read, stretched))
                slope = np.where(np.isnan(error), np.nan, slope / (STRETCH - 1))
                factor = max(1 + np.nansum(slope * error) / (weight := np.nansum(slope**2)), 0.3)
                doubt = np.hypot(VOLTAGE_NOISE_PU / np.sqrt(weight), LOSS_NOISE)
                c[unread], noise[unread] = np.log(model.impedance[unread] * factor), doubt if doubt < 0.4 else np.nan
        return self._cycled(state, "line", c, 1 / noise)

    def _coordinates(self, plant: Plant) -> dict[str, Floats]:
        round_trip = EFFICIENCY_SCALE * np.log(plant.efficiency / self._grid.storage.efficiency)
        return {
            "battery": np.column_stack([np.log(plant.capacity), round_trip]),
            "line": np.log(plant.impedance)[:, None],
        }

    def _off(self, belief: Belief, name: str, c: Floats) -> Bools:
        """The elements of which it is sure that they are not at `c`."""
        tolerance = TOLERANCES[name] * np.where((c == 0).all(axis=1, keepdims=True), FIRST_TOLERANCE, 1)
        spread = belief.covariance * SIGMAS**2 + np.eye(c.shape[1]) * tolerance[:, None, :] ** 2
        gap = (belief.c - c)[:, :, None]
        return (gap * np.linalg.solve(spread, gap)).sum(axis=(1, 2)) > 1

    def switched(self, state: State, picture: Signals) -> Floats:
        return (state["switch"][:, 0] > 0.5) * 1.0 - connected(self._grid, picture)

    def gap(self, state: State, picture: Signals, model: Plant) -> float:
        """The largest error of a coordinate, of those that the readings have shown to be wrong in this model."""
        gaps = [np.abs(self.switched(state, picture) - model.switched).max(initial=0)]
        for name, c in self._coordinates(model).items():
            belief = self._belief(state, name)
            gaps.append(np.abs(belief.c - c)[self._off(belief, name, c)].max(initial=0))
        return float(max(gaps))

    def plant(self, state: State, picture: Signals, model: Plant, own_prices: bool) -> Plant:
        """The best model, after this one. An element is as the grid's data say wherever that fits the readings."""
        c = {}
        for name, before in self._coordinates(model).items():
            belief = self._belief(state, name)
            worn, moved = (self._off(belief, name, at)[:, None] for at in (0 * before, before))
            c[name] = np.where(worn, belief.c, np.where(moved, 0.0, before))
        efficiency = (self._grid.storage.efficiency * np.exp(c["battery"][:, 1] / EFFICIENCY_SCALE)).clip(max=1)
        switched = self.switched(state, picture)
        return Plant(
            np.exp(c["battery"][:, 0]), efficiency, np.exp(c["line"][:, 0]), switched, np.array([own_prices * 1.0])
        )
