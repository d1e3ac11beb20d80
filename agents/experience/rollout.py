"""Simulates a controller on a plant model, from the present on, and costs it by the run's objective.

The forecast is taken to come true, and then to come again with more load and generation, so that the trial meets
the limits that a wrong forecast would. Cars that are plugged in count as load for the first step, and no others come.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from agents.devices.inverter import Response
from agents.devices.models import Devices
from agents.experience.adapted_controller import AdaptedController
from agents.experience.plant import ContextPlant, forced_states, with_overrides
from agents.experience.prices import PRICES, PriceLog
from agents.grid.areas import Area
from agents.grid.arrays import Complexes, Floats, Signals
from agents.grid.objective import KWH_PER_MWH, Ceiling, Excess, supply_eur_per_h
from agents.interface.controller import Observation, State
from agents.powerflow.flow import PowerFlow, flows_by_topology

POWERS = ("load.p_mw", "load.q_mvar", "sgen.p_available_mw")
SURPRISE = 1.2
CURVE_PASSES, CURVE_TOLERANCE = 30, 1e-3


class Rollout:
    def __init__(self, area: Area, plant: ContextPlant, now: Observation, log: Floats, hours: float) -> None:
        """`area` is the whole grid by its data. `now` has all that a power flow needs, and every forecast."""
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
        self._true |= {key: true[key] * np.where(rows < self._steps / 2, 1, SURPRISE)[:, None] for key in POWERS}
        for key, values in self._true.items():
            values[0] = now[key]
        self._true["load.p_mw"][0, grid.load.rows(grid.charger.index)] += now["charger.max_p_mw"]
        self._true["sgen.p_available_mw"] *= now["sgen.in_service"]
        self._no_cars = {key: 0 * values for key, values in now.values.items() if key.startswith("charger.")}
        self._no_cars |= {
            f"charger.{name}": np.zeros(len(grid.charger)) for name in ("early_mw", "deferrable_mwh", "left_mwh")
        }
        self._slots, self._ceiling = slots, Ceiling(self._grid, area.objective, self._hours)

    def cost_eur(self, make: Callable[[Area], AdaptedController]) -> float:
        fitted, now, grid = make(self.area), self._now, self._grid
        devices, seen, cost = Devices(grid, self._hours, 1), now.values | self._no_cars, 0.0
        state: State = fitted.initial_state()
        stored_mwh = seen["storage.soc_percent"].clip(0, 100) / 100 @ grid.storage.max_e_mwh
        v = None
        for step in range(self._steps):
            seen = seen | {key: values[step] for key, values in self._true.items()}
            ahead = {key: values[step : step + self._slots] for key, values in self._forecast.items()}
            observation = Observation(now.time_s + step * self.area.period_s, 0, seen, {}, ahead)
            decision = fitted.period(state, observation, self._log)
            state = decision.state  # type: ignore[assignment]
            point, respond = devices.act(step, with_overrides(seen, self._forced), decision.setpoints)  # type: ignore[arg-type]
            results, v = self._solved(point, respond, v)
            while results and (taps := devices.regulate(results["bus.vm_pu"])) is not None:
                point["trafo.tap_pos"] = taps
                results, v = self._solved(point, respond, v)
            if not results:
                cost += self._diverged_eur_per_h(point) * self._hours
                continue
            cost += self._eur_per_h(point | results) * self._hours
            cost += np.abs(point["trafo.tap_pos"] - seen["trafo.tap_pos"]).sum() * self.area.objective.tap_eur_per_move
            seen = seen | {key: values for key, values in results.items() if key in now.ages_s}
            seen |= {
                "storage.soc_percent": devices.settle(results)["storage.soc_percent"],
                "trafo.tap_pos": point["trafo.tap_pos"],
            }
        gained_mwh = seen["storage.soc_percent"] / 100 @ grid.storage.max_e_mwh - stored_mwh
        return float(cost - gained_mwh * KWH_PER_MWH * self.area.objective.stored_eur_per_kwh)

    def _solved(
        self, point: Signals, respond: Response, v: Complexes | None
    ) -> tuple[dict[str, Floats], Complexes | None]:
        """The inverters' curves are followed in shorter and shorter steps. The results are empty if it diverges."""
        flow: PowerFlow = self._flows(point)
        at, s = flow.node["sgen"], None
        v = v if v is not None and len(v) == flow.network.size + 1 else None
        for number in range(CURVE_PASSES):
            wanted = respond(np.ones(len(at)) if v is None else np.nan_to_num(np.abs(v[at]), nan=1.0))
            if s is not None and (np.abs(wanted - s) <= CURVE_TOLERANCE * self._grid.sgen.sn_mva).all():
                break
            s = wanted if s is None else s + (wanted - s) / (1 + number / 2)
            powers = {"sgen.p_mw": s.real * flow.supplied["sgen"], "sgen.q_mvar": s.imag * flow.supplied["sgen"]}
            injected, v = flow.solve({**point, **powers}, v)
            if v is None:
                return {}, None
        assert v is not None
        powers["storage.p_mw"] = point["storage.p_mw"] * flow.supplied["storage"]
        return flow.results(point, injected, v) | powers, v

    def _eur_per_h(self, step: Signals) -> float:
        """The cost of a solved step."""
        grid, wear = self._grid, self.area.objective.wear_eur_per_h(step["storage.p_mw"])
        penalty = np.minimum(
            Excess.of(grid, step).penalty_eur_per_h(grid), self._ceiling.penalty_eur_per_h(step["load.p_mw"])
        )
        return float(sum(supply_eur_per_h(grid, step)) + wear + penalty)

    def _diverged_eur_per_h(self, step: Signals) -> float:
        unserved = step["load.p_mw"].clip(min=0).sum() * KWH_PER_MWH * self.area.objective.unserved_eur_per_kwh
        return float(unserved + self._ceiling.diverged_eur_per_h(step["load.p_mw"], step))
