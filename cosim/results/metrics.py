"""The metrics of a run: cost, energy and limit violations, summed step by step."""

import math

import numpy as np

from agents.grid.arrays import Floats, Signals
from agents.grid.objective import COSTS, PHASE_VOLTAGES, Objective
from agents.grid.signals import OPERATED
from agents.grid.tables import Grid
from cosim.kernel.booking import CompiledCost
from cosim.kernel.cost import CUT_OFF, DIVERGED, VIOLATION
from cosim.results.ansi_c84 import PhaseVoltageQuality
from cosim.results.en50160 import VoltageQuality
from cosim.scenario.figures import ENERGIES


class Metrics:
    """Accumulates a run's cost, energy and violations. `hours` is the length of a step.

    Sums are taken step by step in a fixed order, so that they do not depend on how steps are grouped.
    """

    ACCUMULATED: tuple[str, ...] = ("_cost", "_quality", "_operations")

    def __init__(self, grid: Grid, objective: Objective, hours: float) -> None:
        self._grid, self._cost = grid, CompiledCost(grid, objective, hours)
        self._operations, self._eur_per_operation = 0, objective.switch_eur_per_operation
        step_ms = round(hours * 3_600_000)
        self._quality = PhaseVoltageQuality(grid, step_ms) if grid.phases else VoltageQuality(grid.bus.vn_kv, step_ms)

    @property
    def steps(self) -> int:
        """How many steps have been added."""
        return int(self._cost.arrays["totals"]["steps"][0])

    @property
    def has_diverged(self) -> bool:
        """Whether any of them has diverged."""
        return bool(self._cost.arrays["summed_figures"][DIVERGED])

    def book(self, steps: Signals) -> dict[str, Floats]:
        """Add (steps, elements) outcomes. Returns each step's cost by part, and whether it was in violation."""
        figures = self._cost.block(steps).T.copy()
        vm_pu = np.hstack([steps[key] for key in PHASE_VOLTAGES]) if self._grid.phases else steps["bus.vm_pu"]
        self._quality.add(vm_pu, figures[DIVERGED] > 0, figures[CUT_OFF] > 0)
        operations = sum((steps[key].sum(axis=1) for key in OPERATED if key in steps), np.zeros(len(vm_pu)))
        self._operations += int(operations.sum())
        costs = {f"{part}_eur": figures[k] for k, part in enumerate(COSTS)}
        return costs | {"switching_eur": operations * self._eur_per_operation, "violation": figures[VIOLATION] > 0}

    def book_step(self, outcome: Signals) -> tuple[dict[str, float], bool]:
        """Add one step to the cost, the energies and the violations, but to no other figure of the summary.

        Returns its cost by part, and whether it was in violation.
        """
        figures = self._cost.step(outcome).tolist()
        self._operations += (operations := sum(int(np.count_nonzero(outcome.get(key, 0))) for key in OPERATED))
        switching = {"switching": operations * self._eur_per_operation}
        return dict(zip(COSTS, figures, strict=False)) | switching, figures[VIOLATION] > 0

    def summary(self) -> dict[str, object]:
        """The summary's figures so far. Once a step has diverged, the worst voltages and loadings are None."""
        totals, summed = self._cost.arrays["totals"][0], self._cost.arrays["summed_figures"].tolist()

        def worst(name: str, factor: float = 1.0) -> float | None:
            return None if self.has_diverged or math.isinf(totals[name]) else float(totals[name]) * factor

        costs = {part: summed[k] + 0.0 for k, part in enumerate(COSTS)}
        costs["switching"] = self._operations * self._eur_per_operation
        of_phases, violation = {}, {}
        if isinstance(self._quality, PhaseVoltageQuality) and self._grid.phases:
            unbalance, limit = worst("max_unbalance_percent"), self._grid.phases.max_unbalance_percent
            of_phases = {"unbalance_percent": {"max": unbalance}, "ansi_c84": self._quality.ansi_summary()}
            violation = {"unbalance_percent": None if self.has_diverged else max((unbalance or 0.0) - limit, 0.0)}
        return {
            "steps": self.steps,
            "steps_diverged": int(summed[DIVERGED]),
            "steps_cut_off": int(summed[CUT_OFF]),
            "switch_operations": self._operations,
            "cost_eur": costs | {"total": sum(costs.values())},
            "energy_kwh": {part: float(totals[f"{part}_kwh"]) for part in ENERGIES},
            "vm_pu": {"min": worst("min_vm_pu"), "max": worst("max_vm_pu")},
            "loading_percent": {"max": worst("max_loading_percent")},
            "en50160": self._quality.summary(),
            **of_phases,
            "violation_share": summed[VIOLATION] / max(self.steps, 1),
            "violation": {
                "depth_pu": worst("depth_pu"),
                "pu_hours": worst("pu_hours"),
                "overload_percent": worst("overload_pu", 100),
                "source_mva": worst("source_mva"),
                **violation,
            },
            "reactive_kvarh": float(totals["reactive_kvarh"]),
            "curtailment_fairness": self._fairness(),
        }

    def _fairness(self) -> float | None:
        """Jain's index of the share of its available energy that each inverter delivered."""
        sgens = self._cost.arrays["sgen.terms"]
        sgens = sgens[sgens["available_mwh"] > 0]
        shares = sgens["delivered_mwh"] / sgens["available_mwh"]
        return float(shares.sum() ** 2 / (len(shares) * (shares**2).sum())) if shares.any() else None
