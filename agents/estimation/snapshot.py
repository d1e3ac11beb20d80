"""The measurement model: the grid in the step that the latest voltages and flows were measured in."""

from dataclasses import dataclass

import numpy as np

from agents.devices import generator
from agents.estimation.causes import Causes
from agents.estimation.kalman import MEMORY
from agents.estimation.memory import Memory
from agents.grid.areas import Area
from agents.grid.arrays import Floats, Ints, Signals
from agents.grid.signals import by_phase
from agents.grid.tables import Grid
from agents.interface.controller import Observation
from agents.powerflow.interface import Flows

SENSORS = (
    "bus.vm_pu",
    "ext_grid.p_mw",
    "ext_grid.q_mvar",
    "gen.q_mvar",
    "line.p_from_mw",
    "line.q_from_mvar",
    "line.loading_percent",
    "trafo.p_hv_mw",
    "trafo.q_hv_mvar",
    "trafo.loading_percent",
)
"""The readings that the filter compares with its power flow. Readings of loads and devices are inputs to that flow."""
BY_PHASE = ("bus.vm_pu", "ext_grid.p_mw", "ext_grid.q_mvar", "line.loading_percent", "trafo.loading_percent")
"""On a three-phase grid, each phase of these is a sensor too. Where one has a reading, the total is not used."""
VOLTAGE_STD_PU, RATING_SHARE = 0.002, 0.01
"""The starting values of the sensors' noise: for a voltage, and for a flow as a share of its rating."""
MIN_LOADING_PERCENT = 5.0
"""Below this, the direction of a current is too uncertain for the reading of its magnitude to be used."""


def sensors_of(grid: Grid) -> tuple[str, ...]:
    """The signals of all sensors."""
    if not grid.phases:
        return SENSORS
    return *(key for key in SENSORS if key != "gen.q_mvar"), *(key for total in BY_PHASE for key in by_phase(total))


def sensor_stds(grid: Grid) -> Floats:
    """The starting value of each sensor's standard deviation, in the order of `sensors_of`."""

    def std(table: str, column: str) -> Floats | float:
        if column.endswith(("_pu", "_percent")):
            return VOLTAGE_STD_PU if table == "bus" else 100 * RATING_SHARE
        rating = grid.gen.max_q_mvar - grid.gen.min_q_mvar if table == "gen" else getattr(grid[table], "sn_mva", np.inf)
        return RATING_SHARE * np.fmin(np.where(rating > 0, rating, np.inf), max(grid.supply_mva, 1e-6))

    return np.concatenate([np.full(len(grid[key.split(".")[0]]), std(*key.split("."))) for key in sensors_of(grid)])


@dataclass(frozen=True)
class Linearised:
    """The snapshot's power flow, and its derivatives by the filter's state."""

    expected: Signals
    slopes: Signals
    sensors: Ints
    """The sensors that have a usable reading, by their place in `sensors_of`."""
    innovation: Floats
    jacobian: Floats

    def results(self, change: Floats) -> dict[str, Floats]:
        """The voltages and flows after this change of the filter's state."""
        moved = {key: self.expected[key] + slopes @ change for key, slopes in self.slopes.items()}
        losses = {key: self.expected[key] for key in ("line.pl_mw", "trafo.pl_mw")}
        return losses | {key: np.abs(values) if key.endswith("percent") else values for key, values in moved.items()}


class Snapshot:
    """The operating point at the time of the readings. A forecast or a set-point replaces each unmeasured power."""

    def __init__(self, area: Area, causes: Causes, before: Memory, memory: Memory, observation: Observation) -> None:
        """`memory` has this period's readings, and `before` does not."""
        grid, now_s = area.grid, observation.time_s
        self._causes, self._observation = causes, observation
        self.time_s = time_s = now_s - observation.ages_s.get("bus.vm_pu", 0.0)
        # Loads and switches may be reported sooner than voltages. Those of the period before may then fit better.
        lead_s = now_s - observation.ages_s.get("load.p_mw", 0.0) - time_s
        earlier = abs(float(before.read["time_s"]) - time_s) < abs(lead_s)
        known, read = (before.known, before.read) if earlier else (memory.known, observation.values)
        then = memory.history.at(time_s)
        scales, weights = causes.scales(then), causes.weights(then)

        def measured_or(key: str, other: Floats | float) -> Floats:
            reading = observation.values.get(key, np.nan)
            return np.where(np.isnan(reading), other, reading)

        def set_or(key: str, other: Floats | float) -> Floats:
            return np.where(np.isnan(then[key]), other, then[key])

        point = dict(known) | {"trafo.tap_pos": memory.known["trafo.tap_pos"]}
        for key, trend in memory.trends.items():
            expected = then[key] + scales[key] * trend.predicted(time_s, area.period_s, weights[key])[0]
            point[key] = np.where(np.isnan(read[key]), expected, read[key])
        running, available = known["sgen.in_service"], point["sgen.p_available_mw"].clip(min=0)
        connected = known["storage.in_service"]
        cap_mw = np.where(grid.sgen.controllable, set_or("sgen.p_mw", np.inf), np.inf)
        point |= {
            "sgen.p_mw": measured_or("sgen.p_mw", np.minimum(available, cap_mw) * running),
            "sgen.q_mvar": measured_or("sgen.q_mvar", set_or("sgen.q_mvar", grid.sgen.q_mvar) * running),
            "storage.p_mw": measured_or("storage.p_mw", set_or("storage.p_mw", 0.0) * connected),
            "storage.q_mvar": measured_or("storage.q_mvar", set_or("storage.q_mvar", grid.storage.q_mvar) * connected),
            "charger.p_mw": measured_or("charger.p_mw", np.fmin(then["charger.p_mw"], known["charger.max_p_mw"])),
            "heat_pump.p_mw": measured_or(
                "heat_pump.p_mw", set_or("heat_pump.p_mw", known["heat_pump.thermostat_p_mw"])
            ),
        }
        # A source reports its schedule, from which a set-point may have moved it.
        for key, limits in generator.setpoint_limits(grid.gen).items():
            obeys = grid.gen.controllable if key.startswith("gen") else grid.ext_grid.controllable
            point[key] = generator.output(np.where(obeys, then[key], np.nan), known[key], *limits)
        for name, table in grid.custom.items():
            point["load.p_mw"][grid.load.rows(table.load)] += measured_or(f"{name}.p_mw", 0.0)
        unknown = ~observation.valid("sgen.p_mw") & np.isnan(read["sgen.p_available_mw"]) & (available < cap_mw)
        loads, reactive = (1.0 * np.isnan(read[key]) for key in ("load.p_mw", "load.q_mvar"))
        self._point, self._effects = point, causes.effects(then, loads, reactive, unknown * running)

        change = (memory.known["ext_grid.vm_pu"] - before.known["ext_grid.vm_pu"]) * ~grid.ext_grid.regulates
        late = np.isfinite(before.filtered_s) and observation.ages_s.get("ext_grid.vm_pu", 0.0) > 0
        latest = (change**2).max(initial=0) if late else 0.0
        self.source_vm_variance = np.array(before.source_vm_variance * (1 - 4 / MEMORY) + latest * 4 / MEMORY)

    def linearised(self, flows: Flows, mean: Floats) -> Linearised | None:
        """At the powers of the filter's state `mean`, on the grid of `flows`. None if that has no solution."""
        point, load_mva, seen = dict(self._point), self._effects.load_mva @ mean, self._observation.values
        point["load.p_mw"], point["load.q_mvar"] = (
            point["load.p_mw"] + load_mva.real,
            point["load.q_mvar"] + load_mva.imag,
        )
        point["sgen.p_mw"] = point["sgen.p_mw"] + self._effects.sgen_mw @ mean
        flow = flows(point)
        s, v = flow.solve(point)
        if v is None:
            return None
        expected = flow.results(point, s, v)
        slopes = self._causes.sensitivities(flow, s, v, self._effects).of_results()
        errors = {key: seen.get(key, np.nan) - expected[key] for key in sensors_of(flow.grid)}
        for total in BY_PHASE if flow.grid.phases else ():
            errors[total][~np.isnan([errors[key] for key in by_phase(total)]).all(axis=0)] = np.nan
            for key in by_phase(total) if total.endswith("percent") else ():
                errors[key][~(expected[key] > MIN_LOADING_PERCENT)] = np.nan
        for key, power in (("line.loading_percent", "line.p_from_mw"), ("trafo.loading_percent", "trafo.p_hv_mw")):
            errors[key][~np.isnan(errors[power]) | ~(expected[key] > MIN_LOADING_PERCENT)] = np.nan
        innovation = np.concatenate(list(errors.values()))
        jacobian = np.concatenate([slopes[key][~np.isnan(errors[key])] for key in errors])
        sensors = np.flatnonzero(~np.isnan(innovation))
        return Linearised(expected, slopes, sensors, innovation[sensors], jacobian)
