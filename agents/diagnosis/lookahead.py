"""The next hour's voltages and loadings, if each device keeps its set-point or its local rule."""

from typing import NamedTuple

import numpy as np

from agents.diagnosis.channels import PROFILED
from agents.diagnosis.measurement_model import MeasurementModel
from agents.diagnosis.predictor import AHEAD_S
from agents.grid.arrays import Complexes, Floats, Signals

UNIT_PU, UNIT_PERCENT = 0.001, 1.0
"""What counts as an excess of 1."""
DAMPING, MOST_ITERATIONS, SETTLED = 0.7, 12, 3e-3


class PredictedExcess(NamedTuple):
    """How far the worst element is past its limit. It is negative while all are within."""

    size: float
    target: str
    row: int
    value: float
    ahead_s: int = 0


class Lookahead:
    def __init__(self, twin: MeasurementModel) -> None:
        self._twin, grid = twin, twin.grid
        self._sgen_bus, self._per_rating = grid.bus.rows(grid.sgen.bus), 1 / np.maximum(grid.sgen.sn_mva, 1e-12)
        tables = ("bus", "line", "trafo", *["trafo3w"] * 3)
        self._targets = [name for name in tables for _ in range(len(grid[name]))]
        self._rows = np.concatenate([np.arange(len(grid[name])) for name in tables])
        self._max_loading = grid.max_loading_percent[: len(self._rows) - len(grid.bus)]
        self._vm = np.ones((len(AHEAD_S), len(grid.sgen)))

    def excess(self, vm_pu: Floats, loading_percent: Floats) -> PredictedExcess:
        """`loading_percent` is of the first branches of the circuit: lines, transformers, and perhaps windings."""
        bus = self._twin.grid.bus
        outside = np.maximum(vm_pu - bus.max_vm_pu, bus.min_vm_pu - vm_pu) / UNIT_PU
        # A bus that a source holds exactly at its limit is within it.
        outside[np.abs(outside) < 1e-6] = np.nan
        overload = (loading_percent - self._max_loading[: len(loading_percent)]) / UNIT_PERCENT
        sizes = np.concatenate([outside, overload])
        worst = int(np.where(np.isnan(sizes), -np.inf, sizes).argmax())
        value = np.concatenate([vm_pu, loading_percent])[worst]
        return PredictedExcess(float(sizes[worst]), self._targets[worst], int(self._rows[worst]), float(value))

    def ahead(self, present: Signals, held: Signals, hour: Floats) -> list[PredictedExcess]:
        """One for each horizon that has a solution. `hour` is (profiled sensors, horizons)."""
        twin, found, hours = self._twin, [], AHEAD_S[0] / 3600
        rules, at, branches = twin.rules, twin.channels.at, len(self._max_loading)
        point, soc_percent = {**present, **rules.sources(present, held)}, present["storage.soc_percent"]
        flow = twin.flow_of(point)
        point["storage.p_mw"] = rules.batteries(point, held, soc_percent, hours)
        # Each horizon starts from the voltages that the one after it had a quarter of an hour ago.
        self._vm[:-1] = self._vm[1:]
        v: Complexes | None = None
        for ahead_s, powers, vm in zip(AHEAD_S, hour.T, self._vm, strict=True):
            soc_percent = rules.charge_after(soc_percent, point["storage.p_mw"], hours)
            point |= {key: powers[at[key]] for key in PROFILED}
            point["storage.p_mw"] = rules.batteries(point, held, soc_percent, hours)
            p, q = rules.inverters(point, held, vm)
            for _ in range(MOST_ITERATIONS):
                if (v := flow.solve(point | {"sgen.p_mw": p, "sgen.q_mvar": q}, v)[1]) is None:
                    break
                at_buses = np.abs(v[flow.network.bus_node])
                vm[:] = at_buses[self._sgen_bus]
                dp, dq = np.subtract(rules.inverters(point, held, vm), (p, q))
                if ((np.abs(dp) + np.abs(dq)) * self._per_rating).max(initial=0) < SETTLED:
                    break
                p, q = p + DAMPING * dp, q + DAMPING * dq
            if v is not None:
                found.append(self.excess(at_buses, flow.loading_percent(v)[:branches])._replace(ahead_s=ahead_s))
        return found
