"""Simulates a controller on a plant model, from the present on, and costs it by the run's objective.

In the first half of the rollout the forecast comes true. The second half repeats it with more load and generation, so
that the controller meets the limits which it would meet under a wrong forecast. Cars that are plugged in count as load
in the first step, and no others arrive.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from agents.devices import tap_changer
from agents.devices.hold import SetpointHold
from agents.devices.inverter import Response
from agents.devices.rules import Rules
from agents.devices.schedule import present
from agents.experience.adapted_controller import AdaptedController
from agents.experience.plant import ContextPlant, forced_states, with_overrides
from agents.experience.prices import PriceLog
from agents.grid.areas import Area
from agents.grid.arrays import Complexes, Floats, Signals
from agents.grid.objective import BRANCHES, StepCost, peak_import_mw
from agents.grid.signals import PEAK, PRICES
from agents.interface.controller import Observation, State
from agents.powerflow.equilibrium import DroopEquilibrium, InverterFlow
from agents.powerflow.flow import flows_by_topology

POWERS = ("load.p_mw", "load.q_mvar", "sgen.p_available_mw")
STRESS_FACTOR = 1.2
"""On load and generation, in the second half."""
CURVE_TOLERANCE = 1e-3
"""How far, as a share of its rating, an inverter may be from its curve."""


class Rollout:
    """The next `hours` on the model `plant`, on which controllers are compared under the same conditions."""

    def __init__(self, area: Area, plant: ContextPlant, now: Observation, log: Floats, hours: float) -> None:
        """`area` is the whole grid, with its nominal data. `now` has a full operating point and every forecast."""
        self.area = area = replace(area, period_s=area.forecast_step_s)
        grid, self._hours, self._now, self._log = plant.grid(area.grid), area.period_s / 3600, now, log
        self._grid = replace(
            grid,
            storage=replace(grid.storage, soc_percent=now["storage.soc_percent"].clip(0, 100)),
            trafo=replace(grid.trafo, tap_pos=now["trafo.tap_pos"]),
        )
        self._flows, self._forced = flows_by_topology(grid), forced_states(grid, plant.switched)
        self._steps, slots = max(round(hours / self._hours), 1), len(now.forecast[PRICES[0]])
        rows = np.arange(self._steps + slots)
        self._forecast = {key: values[rows % slots] for key, values in now.forecast.items()}
        true = PriceLog(area).corrected(log, now.time_s, self._forecast) if plant.own_prices[0] else self._forecast
        self._true = {key: true[key][:, None].copy() for key in PRICES}
        self._true |= {key: true[key] * np.where(rows < self._steps / 2, 1, STRESS_FACTOR)[:, None] for key in POWERS}
        for key, values in self._true.items():
            values[0] = now[key]
        self._true["load.p_mw"][0, grid.load.rows(grid.charger.index)] += now["charger.max_p_mw"]
        self._true["sgen.p_available_mw"] *= now["sgen.in_service"]
        self._no_cars = {key: 0 * values for key, values in now.values.items() if key.startswith("charger.")}
        self._rules, self._regulated_bus = Rules(self._grid), grid.bus.rows(grid.trafo.to_bus)
        self._slots, self._step_cost = slots, StepCost(self._grid, area.objective, self._hours)
        keys = ["bus.vm_pu", "sgen.p_mw", "storage.p_mw", *(f"{name}.loading_percent" for name in BRANCHES)]
        keys += [f"{name}.{column}" for name in ("ext_grid", "gen") for column in ("p_mw", "q_mvar")]
        self._diverged = {key: np.full(len(grid[key.split(".")[0]]), np.nan) for key in keys}

    def cost_eur(self, make: Callable[[Area], AdaptedController]) -> float:
        """The total cost under the controller that `make` builds for the area."""
        controller, now, grid = make(self.area), self._now, self._grid
        hold, seen, cost = SetpointHold.of_grid(grid, 1), now.values | self._no_cars, 0.0
        state: State = controller.initial_state()
        equilibrium, v = DroopEquilibrium(grid.sgen.sn_mva, CURVE_TOLERANCE), None
        soc_percent = grid.storage.soc_percent
        peak_mw = float(np.fmax.reduce(seen.get(PEAK, ()), initial=0.0))
        for step in range(self._steps):
            seen = seen | {key: values[step] for key, values in self._true.items()}
            ahead = {key: values[step : step + self._slots] for key, values in self._forecast.items()}
            observation = Observation(now.time_s + step * self.area.period_s, 0, seen, {}, ahead, now.utc_offset_s)
            decision = controller.period(state, observation, self._log)
            state = decision.state  # type: ignore[assignment]
            held = hold.update(step, present(decision.setpoints))  # type: ignore[arg-type]
            point = dict(with_overrides(seen, self._forced))
            storage_mw = self._rules.batteries(point, held, soc_percent, self._hours)
            point |= self._rules.sources(point, held) | {"storage.p_mw": storage_mw}
            results, v = self._regulated(equilibrium, point, held, v)
            soc_before = soc_percent
            if results:
                soc_percent = self._rules.charge_after(soc_percent, results["storage.p_mw"], self._hours)
            gain_mwh = (soc_percent - soc_before) / 100 @ grid.storage.max_e_mwh
            tap_moves = point["trafo.tap_pos"] - seen["trafo.tap_pos"]
            solved, peak_before = point | (results or self._diverged), peak_mw
            peak_mw = float(peak_import_mw(peak_mw, solved["ext_grid.p_mw"]))
            costed = self._step_cost(solved, point["load.p_mw"], tap_moves, gain_mwh, peak_mw - peak_before)
            if PEAK in seen:
                seen = seen | {PEAK: np.full(len(grid.ext_grid), peak_mw)}
            cost += float(sum(costed.eur.values()))
            seen = seen | {key: values for key, values in results.items() if key in now.ages_s}
            seen |= {"storage.soc_percent": soc_percent, "trafo.tap_pos": point["trafo.tap_pos"]}
        return cost

    def _regulated(
        self, equilibrium: DroopEquilibrium, point: dict[str, Floats], held: Signals, v: Complexes | None
    ) -> tuple[dict[str, Floats], Complexes | None]:
        """`_solved`, again and again until no tap moves. It puts the taps' positions into `point`."""
        trafo, respond = self._grid.trafo, self._rules.response(point, held, point["sgen.in_service"])
        regulating = np.isnan(held["trafo.tap_pos"]) & trafo.controllable & (point["trafo.in_service"] > 0)
        first = taps = tap_changer.commanded_position(trafo, point["trafo.tap_pos"], held["trafo.tap_pos"])
        while True:
            point["trafo.tap_pos"] = taps
            results, v = self._solved(equilibrium, point, respond, v)
            if not (results and regulating.any()):
                return results, v
            vm_pu = results["bus.vm_pu"][self._regulated_bus]
            if not (move := tap_changer.local_move(trafo, taps, vm_pu, regulating, taps - first)).any():
                return results, v
            taps = taps + move

    def _solved(
        self, equilibrium: DroopEquilibrium, point: Signals, respond: Response, v: Complexes | None
    ) -> tuple[dict[str, Floats], Complexes | None]:
        """The results and the node voltages at the droop equilibrium. The results are empty if there is none."""
        flow = self._flows(point)
        solution = InverterFlow(flow, point, v if v is not None and len(v) == flow.network.size + 1 else None)
        if not equilibrium.solve(solution, respond) or solution.v is None:
            return {}, None
        sgen_mva = solution.sgen_mva * flow.supplied["sgen"]
        powers = {"sgen.p_mw": sgen_mva.real, "sgen.q_mvar": sgen_mva.imag}
        powers["storage.p_mw"] = point["storage.p_mw"] * flow.supplied["storage"]
        return flow.results(point, solution.s, solution.v) | powers, solution.v
