"""The measurement model: each sensor's expected reading, given the other sensors, and the variance of its residual."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from agents.devices.rules import Rules
from agents.diagnosis.channels import CHARGE, FLOWS, Channels
from agents.diagnosis.sensitivities import current_std, squared_distribution_factors
from agents.grid.arrays import Complexes, Floats, Signals
from agents.powerflow.degradation import with_impedance
from agents.powerflow.flow import KEPT_TOPOLOGIES, PowerFlow, flows_by_topology

IMPEDANCE = "line.impedance"
"""A key of `states`: the factor on each line's nominal impedance."""
SOURCE_STD = "source.std_pu"
"""A key of `states`: the standard deviation of the sources' voltages."""
VM_STD_PU, CHARGE_STD_PERCENT = 0.002, 2.0
"""The standard deviations between the voltage and the charge that a device acts on, and those in this model."""
CHARGE_CHANGE_STD = 0.03
"""The standard deviation of a step's change of charge, as a share of that change."""
MIN_BUSES = 3
"""The number of voltage readings that is needed to remove their common offset."""


@dataclass(frozen=True)
class ExpectedReadings:
    """The expected readings and their variances, with one entry for each channel.

    A residual's variance is a + r · `size` + `known`, where a and r are the sensor's calibrated absolute and relative
    variances. `known` is the part that comes from the model's own uncertainty.
    """

    mean: Floats
    size: Floats
    known: Floats
    flow: PowerFlow


class MeasurementModel:
    """Predicts the readings of a step of `hours` by a power flow and the devices' rules."""

    def __init__(self, channels: Channels, hours: float) -> None:
        self.channels, self._hours = channels, hours
        self.grid = grid = channels.grid
        self.rules = Rules(grid)
        self._flows = lru_cache(8)(lambda factors: flows_by_topology(with_impedance(grid, np.frombuffer(factors))))
        self.squared_distribution_factors, self._current_std = (
            lru_cache(KEPT_TOPOLOGIES)(each) for each in (squared_distribution_factors, current_std)
        )
        lines = len(grid.line)
        self._branches = {"line": slice(lines), "trafo": slice(lines, lines + len(grid.trafo))}
        self._sgen_bus = grid.bus.rows(grid.sgen.bus)
        self._percent = grid.circuit.percent.max(axis=1)
        self._last: tuple[PowerFlow | None, Complexes | None] = None, None

    def flow_of(self, point: Signals) -> PowerFlow:
        """The power flow for the switching state and the line impedances in `point`."""
        return self._flows(point[IMPEDANCE].tobytes())(point)

    def expect(self, values: Floats, states: Signals, held: Signals, soc_percent: Floats) -> ExpectedReadings | None:
        """The expected readings, or None if the power flow has no solution.

        `values` has all channels, with no NaN among the power flow's inputs. `held` has the set-points in force, and
        `soc_percent` the batteries' charge before the step.
        """
        channels, rules, hours = self.channels, self.rules, self._hours
        point = {**states, **channels.unpack(values)}
        point |= rules.sources(point, held)
        flow = self.flow_of(point)
        s, v = flow.solve(point, self._last[1] if self._last[0] is flow else None)
        if v is None:
            return None
        self._last = flow, v
        mean = values.copy()
        expected = channels.unpack(mean)
        results = flow.results(point, s, v)
        for key in FLOWS:
            expected[key][:] = results[key] if key == "bus.vm_pu" else np.where(np.isnan(results[key]), 0, results[key])

        # The noise of the source's voltage sensor moves all buses alike, and their median takes it out.
        vm = expected["bus.vm_pu"]
        off = np.sort(point["bus.vm_pu"] - vm)
        if (count := np.count_nonzero(~np.isnan(off))) >= MIN_BUSES:
            shift = (off[count // 2] + off[(count - 1) // 2]) / 2
            vm += shift
            expected["ext_grid.vm_pu"] += shift

        known = np.zeros(channels.size)
        std, at_inverters, supplied = channels.unpack(known), vm[self._sgen_bus], flow.supplied["storage"]
        expected["sgen.p_mw"][:], expected["sgen.q_mvar"][:] = rules.inverters(point, held, at_inverters)
        high, low = (rules.inverters(point, held, at_inverters + x) for x in (VM_STD_PU, -VM_STD_PU))
        std["sgen.p_mw"][:], std["sgen.q_mvar"][:] = np.subtract(high, low) / 2
        shifts = np.array([[0.0], [CHARGE_STD_PERCENT], [-CHARGE_STD_PERCENT]])
        middle, full, empty = rules.batteries(point, held, soc_percent + shifts, hours) * supplied
        expected["storage.p_mw"][:], std["storage.p_mw"][:] = middle, (full - empty) / 2
        expected[CHARGE][:] = rules.charge_after(soc_percent, point["storage.p_mw"], hours)
        std[CHARGE][:] = CHARGE_CHANGE_STD * (expected[CHARGE] - soc_percent)
        if flow.network.size - flow.network.pq > 1:
            current, reactive = (each * states[SOURCE_STD] for each in self._current_std(flow))
            for name, rows in self._branches.items():
                carried = expected[f"{name}.loading_percent"] / self._percent[rows].clip(min=1e-9)
                std[f"{name}.loading_percent"][:] = current[rows] * self._percent[rows]
                std[f"{name}.pl_mw"][:] = current[rows] * (2 * carried + current[rows]) * getattr(self.grid, name).r_pu
            ext_grids = len(self.grid.ext_grid)
            std["ext_grid.q_mvar"][:], std["gen.q_mvar"][:] = reactive[:ext_grids], reactive[ext_grids:]
        return ExpectedReadings(mean, self._size(flow, point, held, mean), known**2, flow)

    def _size(self, flow: PowerFlow, point: Signals, held: Signals, mean: Floats) -> Floats:
        """The variance of each residual, if every power's sensor had a relative noise of 1."""
        grid, size, expected = self.grid, mean**2, self.channels.unpack(mean)
        of = self.channels.unpack(size)
        nodes = np.concatenate([flow.node["load"], flow.node["sgen"], flow.node["storage"]])
        p, q = (
            np.bincount(nodes, np.concatenate(powers) ** 2, flow.network.size + 1)[:-1]
            for powers in (
                (point["load.p_mw"], point["sgen.p_mw"], point["storage.p_mw"]),
                (point["load.q_mvar"], point["sgen.q_mvar"], np.zeros(len(grid.storage))),
            )
        )
        p[flow.network.source_node[len(grid.ext_grid) :].clip(max=len(p) - 1)] += point["gen.p_mw"] ** 2
        through = self.squared_distribution_factors(flow) @ (p + q)
        for name, rows in self._branches.items():
            table = getattr(grid, name)
            carried = expected[f"{name}.loading_percent"] / 100 * table.sn_mva
            of[f"{name}.loading_percent"] += through[rows] * self._percent[rows] ** 2
            of[f"{name}.pl_mw"] += through[rows] * (2 * table.r_pu * carried) ** 2
        of["ext_grid.p_mw"] += p.sum()
        for key in ("ext_grid.q_mvar", "gen.q_mvar"):
            of[key] += q.sum() + 0.02 * p.sum()
        of["sgen.p_mw"] *= 2
        # A battery on its local rule follows its bus's sensors, unless it is full, empty or at its rating.
        local = self.rules.at_batteries(point["sgen.p_available_mw"] ** 2, point["load.p_mw"] ** 2)
        follows = (self.rules.wanted_battery_mw(point, held) - expected["storage.p_mw"]) ** 2 < 0.01 * local
        of["storage.p_mw"] += np.isnan(held["storage.p_mw"]) * follows * local
        of["bus.vm_pu"][:] = np.nan_to_num(expected["bus.vm_pu"] - np.abs(flow.held(point)).mean()) ** 2 / 4
        of["ext_grid.vm_pu"][:] = 0
        return size
