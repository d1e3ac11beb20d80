"""Runs the kernel's cost stage on solved steps. To *book* a step is to add its cost and energies to the totals."""

import numpy as np

from agents.grid.arrays import Floats, Signals
from agents.grid.objective import Objective
from agents.grid.signals import SCHEDULE, UNCHARGED
from agents.grid.tables import Grid
from cosim.kernel import stages
from cosim.kernel.cost_arrays import BOOKED, BOOKED_PHASES, FIGURES, cost_arrays
from cosim.kernel.device_arrays import size_of
from cosim.kernel.machine_code import compiled_stages
from cosim.kernel.workspace import Columns, Workspace, records


class CompiledCost:
    """Sums cost, energies and violations step by step, so that nothing depends on how the steps are grouped.

    `arrays` has the sums: `totals`, `summed_figures`, and each inverter's energies in `sgen.terms`.
    """

    ACCUMULATED = ("_kept",)

    def __init__(self, grid: Grid, objective: Objective, hours: float) -> None:
        compiled_stages(stages)
        self.arrays, self._figures = Workspace(stages.TYPES), np.zeros(0)
        keys = BOOKED + BOOKED_PHASES if grid.phases else BOOKED
        schedule = dict.fromkeys(SCHEDULE, 1) if objective.deviation_eur_per_kwh else {}
        self._booked = Columns(stages.TYPES, {key: size_of(grid, key) for key in keys} | schedule, "booked.")
        self._defaults = {key: np.zeros(0) for key, size in self._booked.sizes.items() if not size}
        self._defaults |= {UNCHARGED: np.zeros(len(grid.load)), "storage.e_mwh": np.full(len(grid.storage), np.nan)}
        self._filled = [key for key, size in self._booked.sizes.items() if size]
        self._run = records(stages.RUN, 1)
        self._kept = cost_arrays(grid, objective, hours) | {"run": self._run}
        self.arrays.bind(self._kept)

    def step(self, values: Signals) -> Floats:
        """Add one step. Returns its costs, in the order of `COSTS`, and then its flags; see `cost.VIOLATION`."""
        row = [values[key] if key in values else self._defaults[key] for key in self._filled]
        np.concatenate(row, out=self.arrays.row(self._booked))
        return self._book((FIGURES,), 1)

    def block(self, values: Signals) -> Floats:
        """The same for (steps, elements). Returns (steps, figures)."""
        count = len(values["bus.vm_pu"])
        self.arrays.bind_block(self._booked, {**self._defaults, **values}, count)
        return self._book((count, FIGURES), count)

    def _book(self, shape: tuple[int, ...], count: int) -> Floats:
        if len(shape) == 2 or self._figures.shape != shape:
            self._figures = np.empty(shape)
            self.arrays.bind({"step_figures": self._figures})
        self._run[0]["end"] += count
        compiled_stages(stages)(self.arrays.address, stages.BOOK)
        return self._figures.copy()
