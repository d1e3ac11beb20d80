"""Tracks the parameters of a grid's batteries and lines and its switching state, and makes a plant model of them."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache

import numpy as np

from agents.devices.battery import energy_after_mwh
from agents.experience.context_estimator import ContextEstimate, cycle, noise_model_of, normalised_innovation
from agents.experience.efficiency_bound import blank_record, optimistic_efficiency, recorded
from agents.experience.measurement_models import EFFICIENCY_SCALE, POWER_NOISE, STATE_NOISE, SUBJECTS
from agents.experience.plant import ContextPlant, connected
from agents.experience.switching import LOADINGS, SwitchingRule
from agents.grid.areas import Area
from agents.grid.arrays import Bools, Floats, Signals
from agents.grid.objective import excess_vm_pu, overload_pu
from agents.grid.tables import Grid
from agents.interface.controller import Observation, State
from agents.powerflow.degradation import with_impedance
from agents.powerflow.flow import PowerFlow, flows_by_topology

VOLTAGE_NOISE_PU = 0.003
LOSS_NOISE = 5**0.5 * POWER_NOISE
"""The relative standard deviation of a line's loss divided by the square of its current."""
UNEXPECTED_SIGMAS, CERTAIN_SIGMAS, LIKELY_SIGMAS = 5.0, 3.5, 1.0
"""Thresholds: for a reading's mismatch, for an error that needs a new model, and for one that the new model adopts."""
MIN_CONFIRMING = 3
MAX_CAPACITY = 1.2
TOLERANCES = {"battery": np.array([0.04, 0.03]), "line": np.array([0.03])}
"""A smaller error of a coordinate is ignored, however certain it is."""
FIRST_TOLERANCE = 2.5
"""A factor on TOLERANCES for an element that still has its nominal data, as there are many of those."""
HELD = ("load.p_mw", "load.q_mvar", "gen.p_mw", "gen.vm_pu", "ext_grid.vm_pu")
MEASURED = ("sgen.q_mvar", "storage.p_mw")
IMPEDANCE_PERTURBATION = 1.5


class ParameterTracker:
    """Runs the context estimator on all batteries, lines and switches.

    Its state holds a packed `ContextEstimate` for each subject, and four results of the last step: whether a reading
    was unexpected (`surprised`), the median error of the model's voltages (`misfit_pu`), and whether the model
    (`strained`) or a reading (`violated`) shows a violated limit.
    """

    def __init__(self, area: Area, weights: Mapping[str, Floats], method: str) -> None:
        self._grid = grid = area.grid
        self._hours, self._switching = area.period_s / 3600, SwitchingRule(grid)
        self._noise_models = {name: noise_model_of(weights, name, method) for name in ("battery", "line", "switch")}
        y, percent = grid.circuit.y[: len(grid.line)], grid.circuit.percent[: len(grid.line)]
        self._leak_mw, self._per_percent = y.sum(axis=(1, 2)).real, 1 / percent.max(axis=1).clip(min=1e-12)
        self._upper_bounds = np.log(
            [np.full(len(grid.storage), MAX_CAPACITY), grid.storage.efficiency**-EFFICIENCY_SCALE]
        ).T
        self._flows_with: Callable[[bytes], Callable[[Signals], PowerFlow]] = lru_cache(4)(
            lambda factors: flows_by_topology(with_impedance(grid, np.frombuffer(factors)))
        )

    def initial_state(self, estimate: Signals) -> dict[str, Floats]:
        first = self._coordinates(ContextPlant.of(self._grid)) | {
            "switch": connected(self._grid, estimate)[:, None] * 1.0
        }
        posteriors = {name: ContextEstimate.at(c).packed(np) for name, c in first.items()}
        flags = dict.fromkeys(("surprised", "misfit_pu", "strained", "violated"), np.zeros(()))
        readings = np.full((2, len(self._grid.line)), np.nan)
        return posteriors | flags | {"line_readings": readings, "battery_record": blank_record(len(self._grid.storage))}

    def _posterior(self, state: State, name: str) -> ContextEstimate:
        posterior = ContextEstimate.unpacked(np, state[name], SUBJECTS[name].coordinates)
        return (
            replace(posterior, c=optimistic_efficiency(state["battery_record"], posterior.c))
            if name == "battery"
            else posterior
        )

    def _update(self, state: dict[str, Floats], name: str, *columns: Floats, together: bool = False) -> None:
        """Updates one subject's estimates. An element with a NaN among its readings stays as it is.

        The network gives an unexpected reading little weight until the next agrees. With `together`, elements whose
        readings deviate in the same direction confirm each other, so their readings count twice.
        """
        reading, subject, noise_model = np.column_stack(columns), SUBJECTS[name], self._noise_models[name]
        if not len(rows := np.flatnonzero(np.isfinite(reading).all(axis=1))):
            return
        posterior = ContextEstimate.unpacked(np, state[name][rows], subject.coordinates)
        state[name] = state[name].copy()
        mismatch = subject.mismatch(np, posterior.c, reading[rows])
        sigmas = normalised_innovation(np, posterior, *mismatch)[0][:, 0]
        posterior = cycle(np, noise_model, posterior, *mismatch)
        state[name][rows] = posterior.packed(np)
        state["surprised"] = np.array(state["surprised"] or (np.abs(sigmas) > UNEXPECTED_SIGMAS).any())
        alike = sigmas * np.sign(sigmas.sum()) > UNEXPECTED_SIGMAS
        if together and alike.sum() >= max(MIN_CONFIRMING, len(rows) / 3):
            again = cycle(np, noise_model, posterior, *subject.mismatch(np, posterior.c, reading[rows]))
            state[name][rows[alike]] = again.packed(np)[alike]

    def updated(
        self, old: State, before: Signals, now: Observation, model: ContextPlant, complete: bool
    ) -> dict[str, Floats]:
        """The state after this period's readings.

        `before` is the state estimate of the period before, with NaN for a charge that was not read then. Lines and
        switches are updated only if the reports of both periods are `complete`.
        """
        read, one_step = now.values, now.ages_s.get("storage.p_mw", 0.0) / 3600 >= self._hours
        state = {**old, "surprised": np.zeros(())}
        with np.errstate(all="ignore"):
            self._read_batteries(state, before, read, one_step)
            if not complete or np.isnan(read["bus.vm_pu"]).all():
                return state
            point, flows = _last_step(self._grid, before, read, one_step), self._flows_with(model.impedance.tobytes())
            on, results = self._switching.explained(flows, point, read, state["switch"][:, 0] > 0.5)
            if results:
                self._update(state, "switch", on * 1.0, np.full(len(on), 1 / STATE_NOISE))
                self._read_lines(state, point, read, model, on, results)
                errors = np.abs(read["bus.vm_pu"] - results["bus.vm_pu"])
                state["misfit_pu"] = (
                    np.median(errors[np.isfinite(errors)]) if np.isfinite(errors).any() else np.zeros(())
                )
                state["strained"] = np.array(self._breaks_a_limit(results))
                state["violated"] = np.array(self._breaks_a_limit(read))
        return state

    def _breaks_a_limit(self, results: Signals) -> bool:
        bus, loading = self._grid.bus, np.concatenate([results[key] for key in LOADINGS])
        excess = excess_vm_pu(results["bus.vm_pu"], bus.min_vm_pu, bus.max_vm_pu)
        overload = overload_pu(loading, self._grid.max_loading_percent[: len(loading)])
        return bool((excess > VOLTAGE_NOISE_PU).any() or (overload > POWER_NOISE).any())

    def reported(self, state: State, before: Signals, now: Signals) -> Floats:
        """The estimate of the switching state, which follows a report when that changes."""
        on, posterior = connected(self._grid, now), state["switch"].copy()
        posterior[:, 0] = np.where(on == connected(self._grid, before), posterior[:, 0], on)
        return posterior

    def _read_batteries(self, state: dict[str, Floats], before: Signals, read: Signals, one_step: bool) -> None:
        storage, soc = self._grid.storage, read["storage.soc_percent"]
        predicted = energy_after_mwh(storage, 0.0, read["storage.p_mw"], self._hours) / storage.max_e_mwh
        change = (soc - before["storage.soc_percent"]) / 100
        # The power is that of the last step. It was not that all period long if the battery got full or empty.
        at_an_end = (soc > 99) | (soc < 100 * storage.min_e_mwh / storage.max_e_mwh + 1)
        stuck = (change == 0) & (np.abs(predicted) > 0.01)
        predicted[(at_an_end & (not one_step)) | stuck | (np.abs(predicted) < 1e-4)] = np.nan
        self._update(state, "battery", predicted, change, together=True)
        state["battery"] = np.hstack([np.minimum(state["battery"][:, :2], self._upper_bounds), state["battery"][:, 2:]])
        state["battery_record"] = recorded(state["battery_record"], state["battery"][:, :2], predicted + 0 * change)

    def _read_lines(
        self, state: dict[str, Floats], point: Signals, read: Signals, model: ContextPlant, on: Bools, results: Signals
    ) -> None:
        """Updates each line's impedance factor from its resistance, which is its loss over its squared current.

        Lines without those readings share one factor, which is estimated from the voltages.
        """
        line, readings = self._grid.line, np.array([read["line.loading_percent"], read["line.pl_mw"]])
        # If one of the two is just as it was and the other is not, its sensor is stuck.
        loading, loss_mw = np.where(np.not_equal(*(readings == state["line_readings"])), np.nan, readings)
        state["line_readings"], charging = readings, self._switching.idle_percent[: len(line)] / loading
        # Part of a cable's current only charges it. The power flow tells how much, as far as it is right.
        log_error = np.log(loading / results["line.loading_percent"])
        near = (np.abs(log_error) < 0.2) & (charging < 0.6)
        by_flow = (results["line.pl_mw"] - self._leak_mw) / model.impedance * np.exp(2 * log_error)
        c = np.log((loss_mw - self._leak_mw) / np.where(near, by_flow, line.r_pu * (loading * self._per_percent) ** 2))
        charging = np.where(near, charging * (0.05 + np.abs(log_error)), charging)
        noise = np.where((charging < 0.1) & (loading > 0.1), np.hypot(LOSS_NOISE, 2 * charging), np.nan)
        if (unread := np.isnan(loading + loss_mw) & (results["line.loading_percent"] > 0)).any():
            flows = self._flows_with((model.impedance * np.where(unread, IMPEDANCE_PERTURBATION, 1)).tobytes())
            if perturbed := self._switching.solved(flows, point, on):
                error, slope = (values["bus.vm_pu"] - results["bus.vm_pu"] for values in (read, perturbed))
                slope = np.where(np.isnan(error), np.nan, slope / (IMPEDANCE_PERTURBATION - 1))
                factor = max(1 + np.nansum(slope * error) / (weight := np.nansum(slope**2)), 0.3)
                std = np.hypot(VOLTAGE_NOISE_PU / np.sqrt(weight), LOSS_NOISE)
                c[unread], noise[unread] = np.log(model.impedance[unread] * factor), std if std < 0.4 else np.nan
        self._update(state, "line", c, 1 / noise)

    def _coordinates(self, plant: ContextPlant) -> dict[str, Floats]:
        round_trip = EFFICIENCY_SCALE * np.log(plant.efficiency / self._grid.storage.efficiency)
        return {
            "battery": np.column_stack([np.log(plant.capacity), round_trip]),
            "line": np.log(plant.impedance)[:, None],
        }

    def _deviating(self, posterior: ContextEstimate, name: str, c: Floats, sigmas: float) -> Bools:
        """The mask of the elements whose estimate differs from `c` by more than `sigmas` and the tolerance."""
        tolerance = TOLERANCES[name] * np.where((c == 0).all(axis=1, keepdims=True), FIRST_TOLERANCE, 1)
        covariance = posterior.covariance * sigmas**2 + np.eye(c.shape[1]) * tolerance[:, None, :] ** 2
        gap = (posterior.c - c)[:, :, None]
        return (gap * np.linalg.solve(covariance, gap)).sum(axis=(1, 2)) > 1

    def switched(self, state: State, estimate: Signals) -> Floats:
        """For each line, then each transformer: the estimated state minus the reported one, as −1, 0 or 1."""
        return (state["switch"][:, 0] > 0.5) * 1.0 - connected(self._grid, estimate)

    def gap(self, state: State, estimate: Signals, model: ContextPlant) -> float:
        """The largest error of a coordinate, of those that the readings have shown to be wrong in this model."""
        gaps = [np.abs(self.switched(state, estimate) - model.switched).max(initial=0)]
        for name, c in self._coordinates(model).items():
            posterior = self._posterior(state, name)
            gaps.append(np.abs(posterior.c - c)[self._deviating(posterior, name, c, CERTAIN_SIGMAS)].max(initial=0))
        return float(max(*gaps, self._underestimated_wear(state, model)))

    def _underestimated_wear(self, state: State, model: ContextPlant) -> float:
        """The error of the model's worn lines, if a limit is violated and most of them likely have more impedance.

        A controller runs close to the limits of its model, so an error that is too small to be certain of can
        leave a lasting violation.
        """
        posterior, c = self._posterior(state, "line"), self._coordinates(model)["line"]
        error, worn = (posterior.c - c)[:, 0], c[:, 0] != 0
        higher = worn & (error > 0) & self._deviating(posterior, "line", c, LIKELY_SIGMAS)
        confirmed = state["violated"] and higher.sum() >= max(MIN_CONFIRMING, worn.sum() / 2)
        return float(np.median(error[higher])) if confirmed else 0.0

    def plant(self, state: State, estimate: Signals, model: ContextPlant, own_prices: bool) -> ContextPlant:
        """The best plant model, starting from `model`. An element keeps its nominal data if those fit the readings."""
        c = {}
        for name, before in self._coordinates(model).items():
            posterior = self._posterior(state, name)
            changed, moved = (
                self._deviating(posterior, name, at, LIKELY_SIGMAS)[:, None] for at in (0 * before, before)
            )
            c[name] = np.where(changed, posterior.c, np.where(moved, 0.0, before))
        efficiency = (self._grid.storage.efficiency * np.exp(c["battery"][:, 1] / EFFICIENCY_SCALE)).clip(max=1)
        switched = self.switched(state, estimate)
        return ContextPlant(
            np.exp(c["battery"][:, 0]), efficiency, np.exp(c["line"][:, 0]), switched, np.array([own_prices * 1.0])
        )


def _last_step(grid: Grid, before: Signals, read: Signals, one_step: bool) -> dict[str, Floats]:
    """The operating point at which the grid was measured. In a long period that is nearer to now than to `before`."""
    point = {
        **before,
        **{key: np.nan_to_num(read[key]) for key in MEASURED},
        "storage.q_mvar": grid.storage.q_mvar * before["storage.in_service"],
        "charger.p_mw": before["charger.max_p_mw"],
    }
    point["sgen.p_mw"] = before["sgen.p_available_mw"]
    for key in ("sgen.p_mw", "storage.q_mvar", "trafo.tap_pos", *(() if one_step else HELD)):
        point[key] = np.where(np.isnan(read[key]), point[key], read[key])
    return point
