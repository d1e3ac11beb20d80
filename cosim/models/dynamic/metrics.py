"""The metrics of a dynamic run: swing, voltage error, nadir, settling time and damping, in bounded memory."""

from dataclasses import replace

import numpy as np

from agents.grid.arrays import Floats, Signals
from agents.grid.objective import Objective
from agents.grid.tables import Grid, Machines
from cosim.models.dynamic.ringdown import dominant_mode
from cosim.results.metrics import Metrics
from cosim.scenario.dynamics import FIGURES

SETTLED_HZ = 0.01
"""The machines have settled once no frequency is further than this from their mean, for `SETTLED_FOR_S`."""
SETTLED_FOR_S = 1.0
RINGDOWN_S = (1.0, 21.0)
"""The time after the last switching that the damping is fitted to. In the first second, limiters are still active."""


def frequency_deviation_hz(speed_pu: Floats, f_hz: float) -> Floats:
    """Each machine's frequency minus the mean of the running machines, in Hz. It is 0 for one that is not running.

    `speed_pu` is (..., machines), with NaN for a machine that is not running. `f_hz` is the rated frequency.
    """
    running = ~np.isnan(speed_pu)
    mean = np.nansum(speed_pu, axis=-1, keepdims=True) / running.sum(axis=-1, keepdims=True).clip(min=1)
    return np.where(running, speed_pu - mean, 0.0) * f_hz


class DynamicMetrics(Metrics):
    """The `Metrics` of a dynamic run, which add the section `dynamics` to the summary."""

    ACCUMULATED = (
        *Metrics.ACCUMULATED,
        *("_squares", "_lowest_pu", "_spread_degree", "_lost_step"),
        *("_switched", "_unsettled", "_status", "_ringdown"),
    )

    def __init__(self, grid: Grid, machines: Machines, objective: Objective, step_s: float) -> None:
        # The power flow's slack is a machine like the others here, and buys nothing at the tariff.
        priced = replace(grid, gen=replace(grid.gen, slack=np.zeros(len(grid.gen), bool)))
        super().__init__(priced, objective, step_s / 3600)
        self._machines, self._step_s, self._f_hz = machines, step_s, float(machines.f_hz[0])
        self._squares = np.zeros(2)
        self._lowest_pu, self._spread_degree = np.nan, np.nan
        self._lost_step: int | None = None
        self._switched = self._unsettled = 0
        """The step counts at the last switching, and when a frequency deviation was last above `SETTLED_HZ`."""
        self._status = np.concatenate([table.in_service for table in (grid.line, grid.trafo, grid.gen)])[None] * 1.0
        self._ringdown: list[Floats] = []

    def book(self, steps: Signals) -> dict[str, Floats]:
        """Adds consecutive steps to the metrics. Each signal of `steps` is (steps, elements)."""
        ended = self.steps + 1 + np.arange(len(speed := steps["gen.speed_pu"]))
        # An infinite bus is one more machine, which keeps its speed.
        infinite = 1 + 0 * steps["ext_grid.vm_pu"]
        deviation_hz, faulted = (
            frequency_deviation_hz(np.hstack([speed, infinite]), self._f_hz),
            steps["bus.short_circuit_share"].max(axis=1) > 0,
        )
        errors = (steps["gen.vm_pu"] - self._machines.vm_pu) * steps["gen.in_service"] * ~faulted[:, None]
        squares = np.column_stack([(deviation_hz**2).sum(axis=1), np.nansum(errors**2, axis=1)]) * self._step_s
        self._squares = np.cumsum(np.vstack([self._squares, squares]), axis=0)[-1]

        delta = np.hstack([steps["gen.delta_degree"], steps["bus.va_degree"][:, self._infinite_rows]])
        spread = np.fmax.reduce(delta, axis=1) - np.fmin.reduce(delta, axis=1)
        self._spread_degree = np.fmax.reduce(spread, initial=self._spread_degree)
        self._lowest_pu = np.fmin.reduce(speed, axis=None, initial=self._lowest_pu)
        if self._lost_step is None and (lost := steps["gen.out_of_step"].any(axis=1)).any():
            self._lost_step = int(ended[lost][0])

        status = np.hstack([steps[f"{table}.in_service"] for table in ("line", "trafo", "gen")])
        if (switched := faulted | np.diff(status, axis=0, prepend=self._status).any(axis=1)).any():
            self._switched, self._ringdown = int(ended[switched][-1]), []
        self._status = status[-1:]
        self._unsettled = int(ended[np.abs(deviation_hz).max(axis=1) > SETTLED_HZ].max(initial=self._unsettled))
        if not self._switched and self._unsettled:  # A load step switches nothing, and shows by its effect.
            self._switched = int(ended[np.abs(deviation_hz).max(axis=1) > SETTLED_HZ][0])
        since_s = (ended - self._switched) * self._step_s
        if self._switched:
            self._ringdown += list(deviation_hz[(since_s > RINGDOWN_S[0]) & (since_s <= RINGDOWN_S[1])])
        return super().book(steps)

    @property
    def _infinite_rows(self) -> np.ndarray:
        return self._grid.bus.rows(self._grid.ext_grid.bus)

    def summary(self) -> dict[str, object]:
        """The run's summary. If the simulation stopped early, the integrals and extremes in `dynamics` are None."""
        figures: dict[str, object] = dict.fromkeys(FIGURES)
        if self._lost_step is not None:
            figures["synchronism_lost"], figures["lost_at_s"] = True, round(self._lost_step * self._step_s, 3)
        elif not self.has_diverged:
            figures["synchronism_lost"] = False
        if self.steps and not self.has_diverged:
            if not np.isnan(self._lowest_pu):
                figures["nadir_hz"] = float(self._lowest_pu * self._f_hz)
                figures["angle_spread_degree"] = float(self._spread_degree)
            figures["swing_hz2_s"], figures["voltage_error_pu2_s"] = self._squares.tolist()
            if not self._unsettled or (self.steps - self._unsettled) * self._step_s >= SETTLED_FOR_S:
                figures["settling_s"] = round(max(self._unsettled - self._switched, 0) * self._step_s, 3)
            if self._ringdown and (mode := dominant_mode(np.array(self._ringdown), self._step_s)):
                figures["mode_hz"], figures["damping_percent"] = mode
        return super().summary() | {"dynamics": figures}
