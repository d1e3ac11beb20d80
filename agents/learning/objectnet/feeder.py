"""A grid as a differentiable plant for training. Its state is the batteries' charge, deferred charging and memory."""

from dataclasses import fields, replace
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from agents.devices.battery import energy_after_mwh, power_limits_mw
from agents.devices.charger import charger_limits
from agents.grid.arrays import Floats, Ints, Signals
from agents.grid.objective import (
    KWH_PER_MWH,
    cost_eur_per_h,
    excess_vm_pu,
    exchange_eur_per_h,
    exchange_range_mw,
    limit_penalty_eur_per_h,
    overload_pu,
)
from agents.grid.state import default_state
from agents.grid.tables import TABLES, Elements
from agents.learning.methods.plant import State
from agents.learning.objectnet.history import History
from agents.learning.objectnet.tariffs import random_tariff
from agents.learning.objectnet.torch_newton import MeshFlow
from agents.learning.objectnet.torch_zbus import ACFlow, FlowSolution
from agents.objectnet import features
from agents.objectnet.actions import TAP_MOVES, merit_order, near_mvar
from agents.objectnet.area_policy import PRICES, UNIT_EUR_PER_KWH, fleet_of
from agents.objectnet.features import CAR_MWH, MEMORY
from agents.objectnet.forecast_features import charging_hours, summarise_forecast
from agents.powerflow.flow import PowerFlow

RESCALED = {"load": (0.4, 2.0), "sgen": (0.25, 1.4), "energy": (0.3, 2.0), "power": (0.6, 1.7)}
"""A varied trajectory draws a factor from each of these ranges, so that the actor generalises to other feeders."""
VARIED = {"sizes": 0.75, "tariff": 0.35, "outage": 0.1}
"""The shares of trajectories with other sizes, a random tariff, and some batteries out of service."""
TARIFFS = 200
MEMORY_UNIT = 0.01

T = TypeVar("T")


def tensors(table: T) -> T:
    """A dataclass of arrays as one of tensors."""
    arrays = {field.name: getattr(table, field.name) for field in fields(table)}  # type: ignore[arg-type]
    return replace(table, **{name: tensor(values) for name, values in arrays.items()})  # type: ignore[type-var]


def tensor(values: np.ndarray) -> Tensor:
    """An array as a tensor, with floats in single precision."""
    return torch.tensor(values, dtype=torch.float32 if values.dtype.kind == "f" else None)


class Feeder:
    """The plant of one grid in one switching state. Tensors have the batch of trajectories along their first axis.

    Costs are in units of `eur`, which grows with the batteries' capacity, so that all grids have the same weight.
    """

    def __init__(self, history: History, rng: np.random.Generator | None, topology: Signals | None = None) -> None:
        """Without `rng` nothing is randomised, and states come only from `start_at`."""
        self.history, self.area, self._rng = history, history.area, rng
        grid, self.hours = self.area.grid, self.area.period_s / 3600
        self.wires = tensors(features.object_graph(self.area))
        self._tables: Any = Elements(**{name: tensors(grid[name]) for name in TABLES})  # type: ignore[arg-type]
        self._gen_costs = tensors(replace(grid.gen, cost=np.nan_to_num(grid.gen.cost)))
        slacks = (table.take(np.flatnonzero(table.slack & table.in_service)[:1]) for table in (grid.ext_grid, grid.gen))
        self._slack: Any = tensors(next(slack for slack in slacks if len(slack)))
        self._exchange_range_mw = exchange_range_mw(grid).tolist()
        point = default_state(grid) | dict(topology or {})
        flow = PowerFlow(grid, point)
        self._supplied = {name: tensor(mask * 1.0) for name, mask in flow.supplied.items()}
        self._energised = tensor(flow.network.bus_node < flow.network.size)
        self._series = {key: tensor(values) for key, values in history.series.items()}
        self._flow = MeshFlow(grid, point | self._typical()) if flow.network.pv else ACFlow(grid, point)
        self._wire_mva = tensor(np.append(grid.line.sn_mva, grid.trafo.sn_mva))
        self._wire_percent = tensor(np.append(grid.line.max_loading_percent, grid.trafo.max_loading_percent))
        self._wire_on = tensor(np.append(point["line.in_service"], point["trafo.in_service"]))
        self._cuts = [len(grid.storage), len(grid.charger), MEMORY]
        self._size_mwh = float(grid.storage.max_e_mwh.sum()) or grid.supply_mva
        self.unit_eur = UNIT_EUR_PER_KWH * KWH_PER_MWH * self._size_mwh
        self._supply_taps = tensor(features.supply_taps(grid) * np.sign(grid.trafo.lift_pu))
        self.choices = len(TAP_MOVES) if self._supply_taps.any() else 1
        self._near_mvar = near_mvar(grid)
        self._starts = np.flatnonzero(history.training)
        self._tariffs = (
            np.array([random_tariff(rng, self.hours) for _ in range(TARIFFS)]) if rng else np.zeros((1, 2, 1))
        )

    def _typical(self) -> dict[str, Floats]:
        mean = {key: values.mean(axis=0).astype(float) for key, values in self.history.series.items()}
        grid, demand = self.area.grid, np.array([mean["load.p_mw"].sum() - mean["sgen.p_available_mw"].sum()])
        dispatch = merit_order(grid, demand, mean["gen.p_mw"], grid.gen.in_service * 1.0, mean[PRICES[0]])
        inverters = {"sgen.p_mw": mean["sgen.p_available_mw"], "sgen.q_mvar": grid.sgen.q_mvar}
        return mean | inverters | {"gen.p_mw": dispatch, "storage.p_mw": np.zeros(len(grid.storage))}

    def start(self, count: int) -> State:
        """`count` random initial states, some with other sizes, tariffs or batteries in service."""
        rng, batteries = self._rng, self._cuts[0]
        assert rng is not None
        # Generators are not rescaled with the load, so a grid that has them keeps its size.
        varied = {name: rng.random(count) < share * isinstance(self._flow, ACFlow) for name, share in VARIED.items()}
        low, high = np.log(np.array(list(RESCALED.values()))).T
        return self.start_at(
            rng.choice(self._starts, count),
            soc=(rng.random((count, 1)) + rng.normal(0, 0.02, (count, batteries))).clip(0, 1),
            scale=np.exp(rng.uniform(low, high, (count, len(low))) * varied["sizes"][:, None]),
            tariff=np.where(varied["tariff"], rng.integers(0, TARIFFS, count), -1),
            working=1.0 - (rng.random((count, batteries)) < 0.3 * varied["outage"][:, None]),
            forecast_offset=rng.integers(0, 365, count) * round(24 / self.hours),
        )

    def start_at(self, steps: Ints, soc: Floats | None = None, **given: np.ndarray) -> State:
        """The states at these steps. Unless `given` says otherwise, they are the scenario's own."""
        count, grid, wires = len(steps), self.area.grid, len(self._wire_mva)
        soc = np.tile(grid.storage.soc_percent / 100, (count, 1)) if soc is None else soc
        state = {
            "x": np.hstack([soc, np.zeros((count, sum(self._cuts[1:])))]),
            "step": steps,
            "scale": np.ones((count, len(RESCALED))),
            "tariff": np.full(count, -1),
            "working": np.ones(soc.shape),
            "forecast_offset": np.zeros(count, int),
            "trafo.tap_pos": np.tile(grid.trafo.tap_pos, (count, 1)),
            "bus.vm_pu": np.ones((count, len(grid.bus))),
            "wire.loading_percent": np.zeros((count, wires)),
            "wire.pl_mw": np.zeros((count, wires)),
        }
        made = {key: tensor(values) for key, values in (state | given).items()}
        return made | self._exogenous(made)

    def elements(self, state: State) -> Any:
        """The tables with each trajectory's own ratings."""
        own, (load, sgen, energy, power) = self._tables, state["scale"].T[..., None]
        sizes = {name: getattr(own.storage, name) * energy for name in ("min_e_mwh", "max_e_mwh")}
        sizes |= {name: getattr(own.storage, name) * energy * power for name in ("min_p_mw", "max_p_mw")}
        ratings = {
            name: getattr(own.sgen, name) * sgen
            for name in ("sn_mva", "min_p_mw", "max_p_mw", "min_q_mvar", "max_q_mvar")
        }
        return replace(
            own,
            load=replace(own.load, sn_mva=own.load.sn_mva * load),
            sgen=replace(own.sgen, **ratings),
            storage=replace(own.storage, **sizes),
        )

    def seen(self, state: State) -> dict[str, Tensor]:
        """The true values of what the agents observe. An `adversary_scale` scales load and generation."""
        soc, deferred, memory = state["x"].split(self._cuts, -1)
        seen = state | {
            "storage.soc_percent": 100 * soc,
            "memory": memory,
            "wire.in_service": self._wire_on.expand(len(soc), -1),
        }
        if "adversary_scale" in state:
            for key, column in (("load.p_mw", 0), ("load.q_mvar", 0), ("sgen.p_available_mw", 1)):
                seen[key] = seen[key] * state["adversary_scale"][:, column, None]
        if not self._cuts[1]:
            return seen | dict.fromkeys(("charger.min_p_mw", "charger.max_p_mw"), deferred)
        return seen | charger_limits(state, deferred * CAR_MWH, self.hours)

    def unit(self, state: State) -> Tensor:
        """The scale of each entry of the state `x`, as (batch, entries)."""
        cars = (CAR_MWH / self._size_mwh / state["scale"][:, 2:3]).expand(-1, self._cuts[1])
        batteries = (self._tables.storage.max_e_mwh / self._size_mwh).expand(len(cars), -1)
        return torch.cat([batteries, cars, torch.full((len(cars), MEMORY), MEMORY_UNIT)], -1)

    def eur(self, state: State) -> Tensor:
        """The EUR in one unit of cost."""
        return self.unit_eur * state["scale"][:, 2]

    def step(self, state: State, action: dict[str, Any]) -> tuple[Tensor, State]:
        """The cost of a step in units of `eur`, and the next state.

        The cost leaves out `state["idle"]`, which no action changes, so that a critic has less to learn.
        """
        own, objective = self.elements(state), self.area.objective
        seen = self.seen(state | {key: action[key] for key in ("adversary_scale",) if key in action})
        soc, deferred, _ = state["x"].split(self._cuts, -1)
        before = soc * own.storage.max_e_mwh
        charge, discharge = power_limits_mw(own.storage, before, self.hours)
        battery = torch.where(
            own.storage.controllable, action["storage.p_mw"], own.storage.p_mw * state["storage.in_service"]
        )
        battery = battery.clip(-discharge.detach() - 1e-6, charge.detach() + 1e-6)
        q, cars, gen = action["sgen.q_mvar"], action["charger.p_mw"], action["gen.p_mw"] * state["gen.in_service"]
        # As for the batteries, a margin keeps the gradient of an action that lies on its limit.
        q = q.clip(own.sgen.min_q_mvar - 1e-6, own.sgen.max_q_mvar + 1e-6)
        least = torch.minimum(own.sgen.min_p_mw, seen["sgen.p_available_mw"])
        p = action["sgen.p_mw"].clip(least - 1e-6, own.sgen.max_p_mw + 1e-6)
        p = torch.minimum(p, (own.sgen.sn_mva**2 - q**2).clip(min=1e-18).sqrt())
        taps, upstream = self._tapped(state, action)
        powers = [p, -seen["load.p_mw"], -battery, -cars, gen * ~own.gen.slack]
        reactive = torch.nn.functional.pad(
            torch.cat([q, -seen["load.q_mvar"]], -1), (0, sum(x.shape[-1] for x in powers[2:]))
        )
        solved = self._flow(torch.complex(torch.cat(powers, -1), reactive), upstream)

        after = energy_after_mwh(
            own.storage, before, battery * state.get("efficiency", 1.0) ** battery.sign(), self.hours
        )
        deferred_mwh = (state["charger.early_mw"] - cars) * self.hours
        energy, generation = self._supply_eur_per_h(state, solved.exchange_mw, gen)
        costs = objective.costs_eur(
            self.hours,
            energy_eur_per_h=energy,
            generation_eur_per_h=generation,
            penalty_eur_per_h=self._limits_eur_per_h(state, own, solved, q),
            storage_p_mw=battery,
            tap_moves=taps - state["trafo.tap_pos"],
            stored_gain_mwh=(after - before).sum(-1) - deferred_mwh.sum(-1),
            unserved_mw=0.0,  # No action changes it.
        )

        wires = len(self._wire_mva)
        following = state | {
            "x": torch.cat([after / own.storage.max_e_mwh, deferred + deferred_mwh / CAR_MWH, action["memory"]], -1),
            "step": state["step"] + 1,
            "trafo.tap_pos": taps,
            "bus.vm_pu": torch.where(self._energised, solved.vm_pu.detach(), 1.0),
            "wire.loading_percent": solved.loading_percent.detach()[:, :wires],
            "wire.pl_mw": solved.losses_mw[:, :wires],
        }
        cost = sum(costs.values()) / self.eur(state) - state["idle"] + action.get("regulariser", 0.0)
        return cost, following | self._exogenous(following)

    def _tapped(self, state: State, action: dict[str, Any]) -> tuple[Tensor, Tensor]:
        """The new tap positions, and the upstream voltage that has the same effect on the feeder."""
        taps, trafo = state["trafo.tap_pos"], self._tables.trafo
        if self.choices == 1:
            return taps, state["upstream"]
        chosen = action["chosen"] if "chosen" in action else action["choice"].argmax(-1)
        moved = (taps + torch.tensor(TAP_MOVES)[chosen][..., None] * self._supply_taps).clip(
            trafo.tap_min, trafo.tap_max
        )
        taps, step = torch.where(self._supply_taps != 0, moved, taps), trafo.tap_step_percent / 100
        ratio = (1 + (taps - trafo.tap_neutral) * step) / (1 + (trafo.tap_pos - trafo.tap_neutral) * step)
        lift = torch.where(trafo.tap_on_hv, 1 / ratio, ratio)[:, self._supply_taps != 0]
        return taps, state["upstream"] * lift.mean(-1, keepdim=True)

    def _supply_eur_per_h(self, state: State, exchange_mw: Tensor, gen_mw: Tensor) -> tuple[Tensor, Tensor]:
        """The cost of the energy from upstream, and that of the generators."""
        own = self._tables
        generation = cost_eur_per_h(self._gen_costs, gen_mw) * state["gen.in_service"] * ~own.gen.slack
        if self._slack.cost.isnan().any():
            return exchange_eur_per_h(exchange_mw, *(state[key][:, 0] for key in PRICES)), generation.sum(-1)
        return cost_eur_per_h(self._slack, exchange_mw[:, None])[:, 0], generation.sum(-1)

    def _limits_eur_per_h(self, state: State, own: Any, solved: FlowSolution, q: Tensor) -> Tensor:
        """The penalty on broken limits. On a meshed grid it is the run's own.

        On a feeder, the safety step corrects a broken limit, so the penalty is the price of the power that it would
        move.
        """
        flow, supply_mva = self._flow, self.area.grid.supply_mva
        overload = overload_pu(solved.loading_percent[:, : len(self._wire_mva)], self._wire_percent)
        exchange_mw = solved.exchange_mw[:, None]
        slack_mw = (exchange_mw - exchange_mw.clip(*self._exchange_range_mw)).abs()
        if isinstance(flow, MeshFlow):
            excess = excess_vm_pu(solved.vm_pu, own.bus.min_vm_pu, own.bus.max_vm_pu) * self._energised
            return limit_penalty_eur_per_h(supply_mva, excess, overload, slack_mw)
        absorb, inject = -own.sgen.min_q_mvar * own.sgen.controllable, own.sgen.max_q_mvar * own.sgen.controllable
        # Not all of the reactive power is counted on, because using it has losses of its own.
        high = solved.vm_pu - own.bus.max_vm_pu - 0.8 * (absorb + q) @ flow.dv_dq
        low = own.bus.min_vm_pu - solved.vm_pu - 0.8 * (inject - q) @ flow.dv_dq
        per_pu = torch.where(flow.dv_dp > 0, 1 / flow.dv_dp, 0.0)
        excess_mw = torch.cat([overload * self._wire_mva, torch.maximum(high, low) * per_pu, slack_mw], -1).amax(-1)
        buy, sell = (state[key][:, 0] for key in PRICES)
        price = torch.where(solved.exchange_mw < 0, sell.clip(min=0.01), buy.abs() + 0.2)
        return excess_mw.clip(0, 4 * supply_mva) * price * KWH_PER_MWH

    def _exogenous(self, state: State) -> State:
        """The part of a state that comes from the profiles, the forecast and the calendar."""
        history, grid, scale = self.history, self.area.grid, state["scale"]
        new = {key: values[state["step"].clip(max=len(values) - 1)] for key, values in self._series.items()}
        for key in ("load.p_mw", "load.q_mvar"):
            new[key] = new[key] * scale[:, :1] * self._supplied["load"]
        new["sgen.p_available_mw"] = new["sgen.p_available_mw"] * scale[:, 1:2] * self._supplied["sgen"]
        new["storage.in_service"] = new["storage.in_service"] * state["working"] * self._supplied["storage"]

        def array(values: Tensor) -> np.ndarray:
            return values.cpu().numpy()

        step, forecast_offset, tariff, size = (
            array(state[key]) for key in ("step", "forecast_offset", "tariff", "scale")
        )
        slots = np.minimum(step[:, None] + np.arange(history.slots), len(history.day) - 1)
        step = slots[:, 0]
        factor = history.forecast_factor[(step + forecast_offset) % len(history.day)]
        factor = np.take_along_axis(factor, (history.day[slots] - history.day[step, None])[:, None], -1)
        losses = np.array([1.0, 0.0])[:, None] * array(state["wire.pl_mw"].sum(-1))
        forecast = history.undisturbed_mw[slots].transpose(2, 0, 1) * factor.transpose(1, 0, 2) * size.T[:2, :, None]
        now = np.array([array(new[key].sum(-1)) for key in ("load.p_mw", "sgen.p_available_mw")]) + losses
        synthetic = self._tariffs[tariff[:, None], :, slots % self._tariffs.shape[-1]].transpose(2, 0, 1)
        prices = np.where(tariff[:, None] < 0, [history.series[key][slots, 0] for key in PRICES], synthetic)
        usable, least = array(new["storage.in_service"]) * grid.storage.controllable, 1e-4 * grid.supply_mva
        power = (usable @ grid.storage.sn_mva * size[:, 2] * size[:, 3]).clip(min=least)
        capacity = (usable @ (grid.storage.max_e_mwh - grid.storage.min_e_mwh) * size[:, 2]).clip(min=least)
        demand = (now[0] - now[1])[:, None]
        ahead = {
            **{key: values[:, :1] for key, values in zip(PRICES, prices, strict=True)},
            "outlook": summarise_forecast(
                fleet_of(self.area, power, capacity), now, forecast + losses[..., None], prices, self.hours
            ),
            "gen.merit_mw": merit_order(
                grid, demand, array(new["gen.p_mw"]), array(new["gen.in_service"]), prices[0][:, :1]
            ),
            "year": history.time_s[step, None] / features.YEAR_S % 1,
            "sgen.near_mvar": self._near_mvar(array(new["load.q_mvar"])),
            "over": ~history.training[step],
        }
        if len(grid.charger):
            ahead |= charging_hours(array(new["charger.departure_h"]), prices[0], self.hours)
        new |= {key: tensor(values) for key, values in ahead.items()}
        rest = (
            new["load.p_mw"].sum(-1)
            - new["sgen.p_available_mw"].sum(-1)
            - new["gen.merit_mw"] @ (~self._tables.gen.slack * 1.0)
        )
        energy, generation = self._supply_eur_per_h(new, rest, new["gen.merit_mw"])
        return new | {"idle": (energy + generation) * self.hours / self.eur(state)}
