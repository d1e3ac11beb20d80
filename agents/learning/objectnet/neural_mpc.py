"""`neural_mpc`: the actor's plan, refined online through the model.

descend    Σ U(xₜ, A(xₜ, δₜ)) + λ(x_H)ᵀ x_H    over offsets δ on the actor's outputs; then apply the first step
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from agents.grid.areas import Area
from agents.grid.signals import PEAK, PRICES, TEMPERATURE
from agents.grid.state import default_state
from agents.interface.controller import Controller, Decision, Event, Message, Observation, last_valid
from agents.interface.controller import State as Memory
from agents.learning.methods.plant import Actor, Critic, Plant, State
from agents.learning.objectnet.export import restore
from agents.learning.objectnet.feeder import Feeder
from agents.learning.objectnet.history import History
from agents.learning.objectnet.policy import CostateCritic, FeederActor
from agents.limits import make_safe
from agents.objectnet import forecast_bias
from agents.objectnet.features import MEMORY
from agents.objectnet.look_ahead import DAY_S
from agents.objectnet.model import open_model, shipped_model
from agents.powerflow.flow import flows_by_topology


def refine(
    plant: Plant, actor: Actor, critic: Critic | None, state: State, nudges: Tensor, iterations: int, rate: float
) -> Any:
    """The first action of the best plan found. `nudges` is (horizon, 1, n) zeros, which the actor reads."""
    nudges = nudges.clone().requires_grad_()
    optimiser = torch.optim.Adam([nudges], lr=rate)
    best, least, costate = None, torch.inf, None
    for iteration in range(iterations + 1):
        ahead, total, plan = state, torch.zeros(1), []
        for nudge in nudges:
            plan.append(actor(ahead | {"nudge": nudge}))
            cost, ahead = plant.step(ahead, plan[-1])
            total = total + cost
        if critic is not None:
            # λ is taken once, where the actor's own plan ends, so that all plans are valued alike.
            costate = critic(ahead).detach() if costate is None else costate
            total = total + (costate * ahead["x"]).sum(-1)
        if best is None or total < least:
            best, least = plan[0], float(total.detach())
        if iteration < iterations:
            (nudges.grad,) = torch.autograd.grad(total, nudges, allow_unused=True)
            optimiser.step()
    return best


class NeuralMpc(Controller):
    """Central model predictive control that starts from the actor's plan of `horizon` periods.

    It is slow: a decision takes some hundred passes of the network.
    """

    needs_complete_metering = True

    def __init__(self, area: Area, model: bytes | None = None, horizon: int = 8, iterations: int = 4) -> None:
        super().__init__(area)
        torch.set_num_threads(1)
        opened = open_model(shipped_model() if model is None else model)
        self._actor, critic = restore(opened)
        self._critic = critic if opened.gives_costate else None
        self._horizon, self._iterations, self._flows = horizon, iterations, flows_by_topology(area.grid)
        if len(area.grid.heat_pump):
            self.forecasts = (*self.forecasts, TEMPERATURE)

    def initial_state(self) -> dict[str, np.ndarray]:
        return default_state(self.area.grid) | {"memory": np.zeros(MEMORY), "recent_mwh": np.zeros(forecast_bias.SIZE)}

    def step(self, state: Memory, observation: Observation, inbox: Sequence[Message]) -> Decision:
        grid = self.area.grid
        estimate = last_valid({key: values for key, values in state.items() if "." in key}, observation)
        feeder = Feeder(self._expected(estimate, observation), None, estimate)
        wires = {
            name: np.nan_to_num(np.append(observation[f"line.{name}"], observation[f"trafo.{name}"]))
            for name in ("pl_mw", "loading_percent")
        }
        given = {f"wire.{name}": values[None] for name, values in wires.items()}
        given["bus.vm_pu"] = np.nan_to_num(observation["bus.vm_pu"], nan=1.0)[None]
        peak_mw = np.nan_to_num(observation.values.get(PEAK, np.zeros(1))).max(keepdims=True)
        warmer_k = estimate["heat_pump.temperature_c"] - grid.heat_pump.setpoint_c
        x = estimate["storage.soc_percent"] / 100, np.zeros(len(grid.charger)), warmer_k, peak_mw / grid.supply_mva
        given |= {"x": np.concatenate([*x, state["memory"]])[None], "recent_mwh": state["recent_mwh"][None]}
        left = int(np.clip(np.ceil((self.area.end_s - observation.time_s) / self.area.period_s), 1, 1e9))
        now = feeder.start_at(np.zeros(1, int), None, left=np.array([left]), **given)
        critic = None if self._critic is None else CostateCritic(self._critic, feeder)
        nudges = torch.zeros(
            min(self._horizon, left), 1, self._actor.readout.out.out_features + self._actor.whole.out_features
        )
        action = refine(feeder, FeederActor(self._actor, feeder), critic, now, nudges, self._iterations, 0.7)
        plan = {key: values[0].detach().numpy().astype(float) for key, values in action.items()}
        plan["charger.p_mw"], plan["gen.p_scheduled_mw"] = estimate["charger.max_p_mw"], estimate["gen.p_mw"]
        events: list[Event] = []
        safe = make_safe(self.area, self._flows, estimate | plan, events)
        kept = {"memory": plan["memory"], "recent_mwh": now["recent_mwh"][0].numpy().astype(float)}
        return Decision(estimate | kept, setpoints=safe, events=events)

    def _expected(self, estimate: Memory, observation: Observation) -> History:
        """The present, then the forecast, which repeats. Cars charge at once, and count as load."""
        grid, forecast = self.area.grid, observation.forecast
        slots = len(forecast[PRICES[0]])
        rows = np.arange(slots + self._horizon + 1) % slots
        series = {
            key: values[rows].reshape(len(rows), -1) if key in (*PRICES, TEMPERATURE) else values[rows]
            for key, values in forecast.items()
        }
        undisturbed = np.column_stack([series[key].sum(axis=1) for key in ("load.p_mw", "sgen.p_available_mw")])
        for key in ("load.p_mw", "load.q_mvar", "sgen.p_available_mw"):
            series[key][0] = estimate[key]
        series["load.p_mw"][0, grid.load.rows(grid.charger.index)] += estimate["charger.max_p_mw"]
        kept = ("sgen.in_service", "storage.in_service", "gen.in_service", "gen.p_mw")
        held = {key: estimate[key] for key in kept} | {"upstream": np.ones(1)}
        held |= {
            f"charger.{name}": np.zeros(len(grid.charger))
            for name in ("early_mw", "plug_mw", "deferrable_mwh", "left_mwh", "departure_h")
        }
        series |= {key: np.tile(values, (len(rows), 1)) for key, values in held.items()}
        always = np.ones(len(rows), bool)
        time_s = observation.time_s + np.arange(len(rows)) * self.area.period_s
        day, day_s = np.divmod(time_s + observation.utc_offset_s, DAY_S)
        factors = np.ones((len(rows), 2, int(np.ptp(day)) + 1))
        return History(self.area, time_s, series, undisturbed, day.astype(int), day_s, factors, slots, always, always)
