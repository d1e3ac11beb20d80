"""The next hour's voltages and loadings, if each device keeps its set-point or its local rule."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from agents.diagnosis.channels import PROFILED
from agents.diagnosis.measurement_model import MeasurementModel
from agents.diagnosis.predictor import AHEAD_S
from agents.grid.arrays import Complexes, Floats, Signals
from agents.powerflow.equilibrium import DroopEquilibrium, InverterFlow

UNIT_PU, UNIT_PERCENT = 0.001, 1.0
"""The voltage and the loading beyond a limit that count as an excess of 1."""
CURVE_TOLERANCE = 3e-3
"""How far, as a share of its rating, an inverter may be from its curve."""


class PredictedExcess(NamedTuple):
    """The worst limit violation, `ahead_s` from now, at the element in this `row` of the table `target`.

    `size` is in units of UNIT_PU or UNIT_PERCENT, and negative within the limits. `value` is in pu or percent.
    """

    size: float
    target: str
    row: int
    value: float
    ahead_s: int = 0


class Lookahead:
    """Predicts limit violations by a power flow for each horizon of `AHEAD_S`."""

    def __init__(self, model: MeasurementModel) -> None:
        self._model, grid = model, model.grid
        tables = ("bus", "line", "trafo", *["trafo3w"] * 3)
        self._targets = [name for name in tables for _ in range(len(grid[name]))]
        self._rows = np.concatenate([np.arange(len(grid[name])) for name in tables])
        self._max_loading = grid.max_loading_percent[: len(self._rows) - len(grid.bus)]
        self._equilibria = [DroopEquilibrium(grid.sgen.sn_mva, CURVE_TOLERANCE) for _ in AHEAD_S]

    def excess(self, vm_pu: Floats, loading_percent: Floats) -> PredictedExcess:
        """The largest excess. `loading_percent` is of the lines, the transformers and, optionally, the windings."""
        bus = self._model.grid.bus
        outside = np.maximum(vm_pu - bus.max_vm_pu, bus.min_vm_pu - vm_pu) / UNIT_PU
        # A bus that a source holds exactly at its limit is within it.
        outside[np.abs(outside) < 1e-6] = np.nan
        overload = (loading_percent - self._max_loading[: len(loading_percent)]) / UNIT_PERCENT
        sizes = np.concatenate([outside, overload])
        worst = int(np.where(np.isnan(sizes), -np.inf, sizes).argmax())
        value = np.concatenate([vm_pu, loading_percent])[worst]
        return PredictedExcess(float(sizes[worst]), self._targets[worst], int(self._rows[worst]), float(value))

    def ahead(self, present: Signals, held: Signals, hour: Floats) -> list[PredictedExcess]:
        """The largest excess at each horizon that has a solution.

        `held` has the set-points in force. `hour` has the predicted powers, as (profiled sensors, horizons).
        """
        model, found, hours = self._model, [], AHEAD_S[0] / 3600
        rules, at, branches = model.rules, model.channels.at, len(self._max_loading)
        point, soc_percent = {**present, **rules.sources(present, held)}, present["storage.soc_percent"]
        flow = model.flow_of(point)
        point["storage.p_mw"] = rules.batteries(point, held, soc_percent, hours)
        # Each horizon starts from the voltages that the one after it had a quarter of an hour ago.
        for earlier, later in pairwise(self._equilibria):
            earlier.vm_pu = later.vm_pu

        def droop(vm_pu: Floats) -> Complexes:
            p, q = rules.inverters(point, held, vm_pu)
            return p + 1j * q

        v: Complexes | None = None
        for ahead_s, powers, equilibrium in zip(AHEAD_S, hour.T, self._equilibria, strict=True):
            soc_percent = rules.charge_after(soc_percent, point["storage.p_mw"], hours)
            point |= {key: powers[at[key]] for key in PROFILED}
            point["storage.p_mw"] = rules.batteries(point, held, soc_percent, hours)
            solution = InverterFlow(flow, point, v)
            v = solution.v if equilibrium.solve(solution, droop) else None
            if v is not None:
                vm_pu, loading_percent = np.abs(v[flow.network.bus_node]), flow.loading_percent(v)[:branches]
                found.append(self.excess(vm_pu, loading_percent)._replace(ahead_s=ahead_s))
        return found
