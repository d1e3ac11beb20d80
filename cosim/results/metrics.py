"""The metrics of a run: cost, energy and limit violations, summed step by step."""

import numpy as np

from agents.devices.heat_pump import missing_heat_eur
from agents.grid.arrays import Bools, Floats, Signals
from agents.grid.objective import BRANCHES, COSTS, KWH_PER_MWH, Objective, StepCost, peak_import_mw, uncharged_mwh
from agents.grid.tables import Grid
from cosim.results.en50160 import VoltageQuality
from cosim.scenario.figures import ENERGIES


class Metrics:
    """Accumulates a run's cost, energy and violations. `hours` is the length of a step.

    Sums are taken step by step in a fixed order, so that they do not depend on how steps are grouped.
    """

    def __init__(self, grid: Grid, objective: Objective, hours: float) -> None:
        self._grid, self._hours = grid, hours
        storage = grid.storage
        self._stored_mwh = np.maximum(storage.soc_percent / 100 * storage.max_e_mwh, storage.min_e_mwh).sum()
        self._sums = dict.fromkeys([*(f"cost_eur.{c}" for c in COSTS), *(f"energy_kwh.{e}" for e in ENERGIES)], 0.0)
        self._sums |= dict.fromkeys(("violation.pu_hours", "reactive_kvarh"), 0.0)
        self._sgen_mwh = np.zeros((2, len(grid.sgen)))
        """(2, sgens): the energy that each has delivered, and the energy that was available to it."""
        self._missing_heat_eur: Floats | None = None
        self._tap_pos, self._peak_mw = grid.trafo.tap_pos[None], 0.0
        self.steps = self._diverged = self._cut_off = self._violating = 0
        self._extremes = np.array([np.nan, np.nan, np.nan, 0.0, 0.0, 0.0])
        """Maxima: −voltage, voltage, loading, and the excess of voltage, of loading and of a source's power."""
        self._step_cost = StepCost(grid, objective, hours)
        self._quality = VoltageQuality(grid.bus.vn_kv, round(hours * 3_600_000))

    def book(self, steps: Signals) -> dict[str, Floats]:
        """Add (steps, elements) outcomes. Returns each step's cost by part, and whether it was in violation."""
        grid, hours = self._grid, self._hours
        vm = steps["bus.vm_pu"]
        loading = np.hstack([steps[f"{table}.loading_percent"] for table in BRANCHES])

        def total(key: str, among: Bools | bool = True) -> Floats:
            return np.nansum(steps[key] * among, axis=1)

        exchange = total("ext_grid.p_mw") + total("gen.p_mw", grid.gen.slack)
        # Where batteries fade, their charge in percent no longer tells their energy.
        stored = steps.get("storage.e_mwh", steps["storage.soc_percent"] / 100 * grid.storage.max_e_mwh).sum(axis=1)
        stored -= total("charger.deferred_mwh")
        tap_moves = np.diff(steps["trafo.tap_pos"], axis=0, prepend=self._tap_pos)
        peak_mw = np.maximum.accumulate(np.append(self._peak_mw, peak_import_mw(0.0, steps["ext_grid.p_mw"])))
        self._peak_mw = peak_mw[-1]
        step_cost = self._step_cost(
            steps, steps["load.p_demand_mw"], tap_moves, np.diff(stored, prepend=self._stored_mwh), np.diff(peak_mw)
        )
        costs, excess, unserved, diverged = step_cost.eur, step_cost.excess, step_cost.unserved_mw, step_cost.diverged
        if len(grid.heat_pump):
            costs["stored"] = costs["stored"] + self._heat_lost_eur(steps)
        interrupted = (unserved > 0) & ~diverged
        violating = diverged | interrupted | excess.violated(grid)
        # A firm generator that is turned down keeps its fuel, so it is not curtailed.
        curtailable = ~np.isnan(vm[:, grid.bus.rows(grid.sgen.bus)]) & ~grid.sgen.firm
        powers = {
            "import": exchange.clip(min=0),
            "export": (-exchange).clip(min=0),
            "losses": sum(total(f"{table}.pl_mw") for table in (*BRANCHES, "impedance", "dcline")),
            "curtailed": np.nansum((steps["sgen.p_available_mw"] - steps["sgen.p_mw"]) * curtailable, axis=1),
            "unserved": unserved,
            "uncharged": uncharged_mwh(steps) / hours + np.zeros(len(vm)),
        }
        terms = {f"cost_eur.{part}": values for part, values in costs.items()}
        terms |= {f"energy_kwh.{part}": values * hours * KWH_PER_MWH for part, values in powers.items()}
        terms["violation.pu_hours"] = excess.voltage_pu.sum(axis=1) * hours
        terms["reactive_kvarh"] = np.nansum(np.abs(steps["sgen.q_mvar"]), axis=1) * hours * KWH_PER_MWH
        energies = np.nan_to_num(
            np.stack([steps["sgen.p_mw"], steps["sgen.p_available_mw"]], 1) * curtailable[:, None] * hours
        )
        self._sgen_mwh = np.cumsum(np.concatenate([self._sgen_mwh[None], energies]), axis=0)[-1]
        for key, values in terms.items():
            self._sums[key] = float(np.cumsum(np.append(self._sums[key], values))[-1])

        self._stored_mwh, self._tap_pos = stored[-1], steps["trafo.tap_pos"][-1:].copy()
        self._quality.add(vm, diverged, interrupted)
        self.steps += len(vm)
        self._diverged += int(diverged.sum())
        self._cut_off += int(interrupted.sum())
        self._violating += int(violating.sum())
        tracked = -vm, vm, loading, excess.voltage_pu, excess.overload_pu, excess.source_mva
        maxima = [np.fmax.reduce(values, axis=None, initial=np.nan) for values in tracked]
        self._extremes = np.fmax(self._extremes, maxima)
        return {f"{part}_eur": values for part, values in costs.items()} | {"violation": violating}

    def summary(self) -> dict[str, object]:
        """The summary's figures so far. Once a step has diverged, the worst voltages and loadings are None."""
        extremes = np.append(self._extremes * (-1, 1, 1, 1, 100, 1), self._sums["violation.pu_hours"])
        lowest, highest, loading, depth, overload, source, pu_hours = (
            None if self._diverged or np.isnan(x) else float(x) for x in extremes
        )
        costs = {part: self._sums[f"cost_eur.{part}"] + 0.0 for part in COSTS}
        return {
            "steps": self.steps,
            "steps_diverged": self._diverged,
            "steps_cut_off": self._cut_off,
            "cost_eur": costs | {"total": sum(costs.values())},
            "energy_kwh": {part: self._sums[f"energy_kwh.{part}"] for part in ENERGIES},
            "vm_pu": {"min": lowest, "max": highest},
            "loading_percent": {"max": loading},
            "en50160": self._quality.summary(),
            "violation_share": self._violating / max(self.steps, 1),
            "violation": {
                "depth_pu": depth,
                "pu_hours": pu_hours,
                "overload_percent": overload,
                "source_mva": source,
            },
            "reactive_kvarh": self._sums["reactive_kvarh"],
            "curtailment_fairness": self._fairness(),
        }

    def _heat_lost_eur(self, steps: Signals) -> Floats:
        """Each step's rise in the cost of the heat that buildings lack. A run's sum depends only on its two ends."""
        pumps = self._grid.heat_pump
        before = self._missing_heat_eur
        if before is None:
            before = missing_heat_eur(pumps, pumps.temperature_c, {key: rows[0] for key, rows in steps.items()})
        missing = missing_heat_eur(pumps, steps["heat_pump.temperature_c"], steps)
        self._missing_heat_eur = missing[-1]
        return np.diff(missing, prepend=before)

    def _fairness(self) -> float | None:
        """Jain's index of the share of its available energy that each inverter delivered."""
        delivered, available = self._sgen_mwh[:, self._sgen_mwh[1] > 0]
        shares = delivered / available
        return float(shares.sum() ** 2 / (len(shares) * (shares**2).sum())) if shares.any() else None
