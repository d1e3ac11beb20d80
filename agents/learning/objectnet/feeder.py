"""A grid as a differentiable plant for training.

Its state `x` is the batteries' charge, the deferred charging, the buildings' temperatures, the peak and the memory.
"""

from dataclasses import fields, replace
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from agents.devices import heat_pump
from agents.devices.battery import energy_after_mwh, power_limits_mw
from agents.devices.charger import charger_limits
from agents.grid.arrays import Floats, Ints, Signals
from agents.grid.objective import (
    KWH_PER_MWH,
    cost_eur_per_h,
    discomfort_eur_per_h,
    excess_vm_pu,
    exchange_eur_per_h,
    exchange_range_mw,
    limit_penalty_eur_per_h,
    overload_pu,
)
from agents.grid.signals import PRICES, TEMPERATURE
from agents.grid.state import default_state
from agents.grid.tables import TABLES, Elements
from agents.learning.methods.plant import State
from agents.learning.objectnet.conditions import TARIFFS, Conditions, array, tensor
from agents.learning.objectnet.history import History
from agents.learning.objectnet.safety_step import SETPOINTS, SafetyStep
from agents.learning.objectnet.torch_newton import MeshFlow
from agents.learning.objectnet.torch_zbus import ACFlow, FlowSolution
from agents.objectnet import features, forecast_bias
from agents.objectnet.actions import TAP_MOVES, merit_order
from agents.objectnet.area_policy import UNIT_EUR_PER_KWH
from agents.objectnet.constants import FeederConstants, supply_taps
from agents.objectnet.features import CAR_MWH, MEMORY
from agents.objectnet.flexibility import Converters
from agents.objectnet.look_ahead import look_ahead
from agents.powerflow.flow import PowerFlow

RESCALED = {"load": (0.5, 2.0), "sgen": (0.25, 1.5), "energy": (0.3, 2.0), "power": (0.6, 1.7)}
"""A varied trajectory draws a factor from each of these ranges, so that the actor generalises to other feeders."""
VARIED = {"sizes": 0.6, "tariff": 0.25, "outage": 0.1}
"""The shares of trajectories with other sizes, a random tariff, and some batteries out of service."""
LONGEST_RUN_H = 10 * 24
"""Each random trajectory belongs to a run that ends within this time."""
DEVICES_MADE_SAFE = 30
"""In an update, the safety step corrects trajectories with this many devices together, on average. One with 200 devices
takes longer than the rest of the update."""
MEMORY_UNIT = 0.01
TYPICAL_COP = 3.0
"""Until a run ends, stored heat is credited like the electricity that would make it at this COP."""

T = TypeVar("T")


def tensors(table: T) -> T:
    """A dataclass of arrays as one of tensors."""
    arrays = {field.name: getattr(table, field.name) for field in fields(table)}  # type: ignore[arg-type]
    return replace(table, **{name: tensor(values) for name, values in arrays.items()})  # type: ignore[type-var]


class Feeder:
    """The plant of one grid in one switching state. Tensors have the batch of trajectories along their first axis.

    Costs are in units of `eur`, which grows with the batteries' capacity, so that all grids have the same weight.
    """

    def __init__(self, history: History, rng: np.random.Generator | None, topology: Signals | None = None) -> None:
        """Without `rng` nothing is randomised, and states come only from `start_at`."""
        self.history, self.area, self._rng = history, history.area, rng
        grid, self.hours = self.area.grid, self.area.period_s / 3600
        self.constants = FeederConstants.of(self.area)
        self.wires = tensors(features.object_graph(self.area, self.constants))
        self._converters = Converters(grid, grid, tensor)
        self._tables: Any = Elements(**{name: tensors(grid[name]) for name in TABLES})  # type: ignore[arg-type]
        self._gen_costs = tensors(replace(grid.gen, cost=np.nan_to_num(grid.gen.cost)))
        slacks = (table.take(np.flatnonzero(table.slack & table.in_service)[:1]) for table in (grid.ext_grid, grid.gen))
        self._slack: Any = tensors(next(slack for slack in slacks if len(slack)))
        self._exchange_range_mw = exchange_range_mw(grid).tolist()
        point = default_state(grid) | dict(topology or {})
        flow = PowerFlow(grid, point)
        self.conditions, self._safety_step = Conditions(history, flow.supplied, rng), SafetyStep(self.area, point)
        self._energised = tensor(flow.network.bus_node < flow.network.size)
        self._flow = MeshFlow(grid, point | self._typical()) if flow.network.pv else ACFlow(grid, point)
        self._wire_mva = tensor(np.append(grid.line.sn_mva, grid.trafo.sn_mva))
        self._wire_percent = tensor(np.append(grid.line.max_loading_percent, grid.trafo.max_loading_percent))
        self._wire_on = tensor(np.append(point["line.in_service"], point["trafo.in_service"]))
        self._cuts = [len(grid.storage), len(grid.charger), len(grid.heat_pump), 1, MEMORY]
        self._size_mwh = float(grid.storage.max_e_mwh.sum()) or grid.supply_mva
        self.unit_eur = UNIT_EUR_PER_KWH * KWH_PER_MWH * self._size_mwh
        self._supply_taps = tensor(supply_taps(grid) * np.sign(grid.trafo.lift_pu))
        self.choices = len(TAP_MOVES) if self._supply_taps.any() else 1
        self._starts = np.flatnonzero(history.training)
        pumps = grid.heat_pump
        self._devices = max(len(grid.sgen) + len(grid.storage) + len(grid.charger) + len(pumps), 1)
        self._carriers = tensor(grid.load.rows(pumps.load))
        self._rated_heating_mw = tensor(pumps.sn_mva * pumps.in_service * flow.supplied["heat_pump"])
        self._heat_mwh_per_k = tensor(pumps.loss_mw_per_k * pumps.time_constant_h / TYPICAL_COP)
        self._fixed_storage_mvar = tensor(grid.storage.q_mvar * grid.storage.in_service)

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
        steps, scale = rng.choice(self._starts, count), np.exp(rng.uniform(low, high, (count, len(low))))
        scale = np.where(varied["sizes"][:, None], scale, 1.0)
        series, grid, pumps = self.history.series, self.area.grid, self.area.grid.heat_pump
        soc = (rng.random((count, 1)) + rng.normal(0, 0.02, (count, batteries))).clip(0, 1)
        deferred_mwh = series["charger.deferrable_mwh"][np.maximum(steps - 1, 0)] * (
            series["charger.plug_mw"][steps] > 0
        )
        warmth = (rng.random((count, 1)) + rng.normal(0, 0.05, (count, len(pumps)))).clip(0, 1)
        warmer_k = (
            pumps.min_temperature_c + warmth * (pumps.max_temperature_c - pumps.min_temperature_c) - pumps.setpoint_c
        )
        day = np.minimum(steps[:, None] + np.arange(self.history.slots), len(self.history.day) - 1)
        peak_mw = self.history.undisturbed_mw[day, 0].max(-1, keepdims=True) * scale[:, :1] + pumps.sn_mva.sum() / 3
        peak = peak_mw * rng.uniform(0.5, 1.3, (count, 1)) / grid.supply_mva * bool(self.area.objective.peak_eur_per_kw)
        deferred = deferred_mwh * rng.random((count, 1)) ** 0.5 / CAR_MWH
        return self.start_at(
            steps,
            x=np.hstack([soc, deferred, warmer_k, peak, np.zeros((count, MEMORY))]),
            scale=scale,
            left=rng.integers(1, round(LONGEST_RUN_H / self.hours) + 2, count),
            tariff=np.where(varied["tariff"], rng.integers(0, TARIFFS, count), -1),
            working=1.0 - (rng.random((count, batteries)) < 0.3 * varied["outage"][:, None]),
            forecast_offset=rng.integers(0, 365, count) * round(24 / self.hours),
        )

    def start_at(self, steps: Ints, soc: Floats | None = None, **given: np.ndarray) -> State:
        """The states at these steps. Unless `given` says otherwise, they are the scenario's own, and never end.

        `left` is the number of steps until the run ends.
        """
        count, grid, wires = len(steps), self.area.grid, len(self._wire_mva)
        soc = np.tile(grid.storage.soc_percent / 100, (count, 1)) if soc is None else soc
        warmer_k = np.tile(grid.heat_pump.temperature_c - grid.heat_pump.setpoint_c, (count, 1))
        state = {
            "x": np.hstack([soc, np.zeros((count, self._cuts[1])), warmer_k, np.zeros((count, 1 + MEMORY))]),
            "step": steps,
            "left": np.full(count, np.iinfo(np.int32).max),
            "scale": np.ones((count, len(RESCALED))),
            "tariff": np.full(count, -1),
            "working": np.ones(soc.shape),
            "forecast_offset": np.zeros(count, int),
            "recent_mwh": np.zeros((count, forecast_bias.SIZE)),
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
        ranges = ("min_p_mw", "max_p_mw", "min_q_mvar", "max_q_mvar")
        sizes |= {name: getattr(own.storage, name) * energy * power for name in ("rating_mva", *ranges)}
        return replace(
            own,
            load=replace(own.load, sn_mva=own.load.sn_mva * load),
            sgen=replace(own.sgen, **{name: getattr(own.sgen, name) * sgen for name in ("sn_mva", *ranges)}),
            storage=replace(own.storage, **sizes),
        )

    def seen(self, state: State) -> dict[str, Tensor]:
        """The true values of what the agents observe. An `adversary_scale` scales load and generation."""
        soc, deferred, warmer_k, peak, memory = state["x"].split(self._cuts, -1)
        pumps = self._tables.heat_pump
        seen = state | {
            "storage.soc_percent": 100 * soc,
            "heat_pump.temperature_c": pumps.setpoint_c + warmer_k,
            "peak_mw": peak * self.area.grid.supply_mva,
            "memory": memory,
            "wire.in_service": self._wire_on.expand(len(soc), -1),
            **dict.fromkeys(("charger.min_p_mw", "charger.max_p_mw", "charger.need_mwh"), deferred),
            "heat_pump.thermostat_p_mw": warmer_k,
        }
        if "adversary_scale" in state:
            for key, column in (("load.p_mw", 0), ("load.q_mvar", 0), ("sgen.p_available_mw", 1)):
                seen[key] = seen[key] * state["adversary_scale"][:, column, None]
        if self._cuts[1]:
            seen |= charger_limits(state, deferred * CAR_MWH, self.hours)
        if len(pumps):
            seen["heat_pump.outdoor_c"] = outdoor_c = state[TEMPERATURE].expand_as(warmer_k)
            cap_mw = self._rated_heating_mw.clip(max=state.get("heat_pump.cap_mw", torch.inf)).expand_as(warmer_k)
            powers = heat_pump.power_range_mw(pumps, seen["heat_pump.temperature_c"], outdoor_c, cap_mw, self.hours)
            for name, p_mw in zip(("min", "thermostat", "max"), powers, strict=True):
                seen[f"heat_pump.{name}_p_mw"] = torch.where(pumps.controllable, p_mw, powers[1])
        return seen

    def derived(self, own: Any, seen: State) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """What the agents make of `seen`: the `features.derived` signals, and the feeder-wide totals."""
        load_mw = seen["load.p_mw"].index_add(-1, self._carriers, seen["heat_pump.thermostat_p_mw"])
        signals = features.derived(torch, own, self.wires, self._converters, seen | {"load.p_mw": load_mw}, self.hours)
        return signals, features.totals(
            features.partial_sums(torch, own, self.wires, signals), self.area.grid.supply_mva
        )

    def unit(self, state: State) -> Tensor:
        """The scale of each entry of the state `x`, as (batch, entries)."""
        size_mwh, count = self._size_mwh * state["scale"][:, 2:3], len(state["x"])
        peak_eur = self.area.objective.peak_eur_per_kw * KWH_PER_MWH * self.area.grid.supply_mva
        units = [
            (self._tables.storage.max_e_mwh / self._size_mwh).expand(count, -1),
            (CAR_MWH / size_mwh).expand(-1, self._cuts[1]),
            self._heat_mwh_per_k / size_mwh,
            (peak_eur / self.eur(state)[:, None]).clip(min=MEMORY_UNIT),
            torch.full((count, MEMORY), MEMORY_UNIT),
        ]
        return torch.cat(units, -1)

    def eur(self, state: State) -> Tensor:
        """The EUR in one unit of cost."""
        return self.unit_eur * state["scale"][:, 2]

    def step(self, state: State, action: dict[str, Any], all_safe: bool = False) -> tuple[Tensor, State]:
        """The cost of a step in units of `eur`, and the next state.

        Where the plan breaks a limit of a feeder, they are those after the safety step: in `all_safe` trajectories, or
        in a sample. Their gradients are always those of the plan, with `_limits_eur_per_h` as the price of its
        correction. The cost leaves out `state["idle"]`, which no action changes, so that a critic has less to learn.
        """
        own = self.elements(state)
        seen = self.seen(state | {key: action[key] for key in ("adversary_scale",) if key in action})
        planned = {
            "heat_pump.p_mw": seen["heat_pump.thermostat_p_mw"],
            "storage.q_mvar": own.storage.q_mvar.expand_as(seen["storage.soc_percent"]),
            **{key: action[key] for key in SETPOINTS if key in action},
            "trafo.tap_pos": self._moved_taps(state, action),
        }
        eur, after, broken = self._outcome(own, seen, planned)
        sample = int(DEVICES_MADE_SAFE / self._devices + self._rng.random()) if self._rng else 0
        if isinstance(self._flow, ACFlow) and len(rows := broken.nonzero()[: None if all_safe else sample, 0]):
            with torch.no_grad():
                safe_eur, safe, _ = self._outcome(own, seen, self._safety_step(own, seen, planned, rows.tolist()), rows)
            eur = safe_eur + eur - eur.detach()
            after = {key: values + (after[key] - after[key].detach()) for key, values in safe.items()}
        after["x"] = torch.cat([after["x"], action["memory"]], -1)
        following = state | after | {"step": state["step"] + 1, "left": state["left"] - 1}
        cost = eur / self.eur(state) - state["idle"] + action.get("regulariser", 0.0)
        return cost, following | self._exogenous(following)

    def _outcome(
        self, own: Any, seen: State, setpoints: State, made_safe: Tensor | None = None
    ) -> tuple[Tensor, State, Tensor]:
        """The EUR of these set-points, what they change of the state, and whether they break a limit."""
        objective, hours, storage, pumps = self.area.objective, self.hours, own.storage, own.heat_pump
        before = seen["storage.soc_percent"] / 100 * storage.max_e_mwh
        charge, discharge = power_limits_mw(storage, before, hours)
        battery = torch.where(
            storage.controllable, setpoints["storage.p_mw"], storage.p_mw * seen["storage.in_service"]
        )
        # A margin keeps the gradient of an action that lies on its limit.
        battery = battery.clip(-discharge.detach() - 1e-6, charge.detach() + 1e-6)
        q = setpoints["sgen.q_mvar"].clip(own.sgen.min_q_mvar - 1e-6, own.sgen.max_q_mvar + 1e-6)
        least = torch.minimum(own.sgen.min_p_mw, seen["sgen.p_available_mw"])
        p = setpoints["sgen.p_mw"].clip(least - 1e-6, own.sgen.max_p_mw + 1e-6)
        p = torch.minimum(p, (own.sgen.sn_mva**2 - q**2).clip(min=1e-18).sqrt())
        cars, heating, taps = setpoints["charger.p_mw"], setpoints["heat_pump.p_mw"], setpoints["trafo.tap_pos"]
        gen, load = (
            setpoints["gen.p_mw"] * seen["gen.in_service"],
            seen["load.p_mw"].index_add(-1, self._carriers, heating),
        )
        active = [p, -load, -battery, -cars, gen * ~own.gen.slack]
        storage_q = setpoints["storage.q_mvar"] * seen["storage.in_service"] - self._fixed_storage_mvar
        reactive = [q * seen["sgen.in_service"], -seen["load.q_mvar"], -storage_q, 0 * cars, 0 * gen]
        solved = self._flow(torch.complex(torch.cat(active, -1), torch.cat(reactive, -1)), self._upstream(seen, taps))

        after = energy_after_mwh(storage, before, battery * seen.get("efficiency", 1.0) ** battery.sign(), hours)
        _, deferred, warmer_k, peak, _ = seen["x"].split(self._cuts, -1)
        deferred_mwh = (seen["charger.early_mw"] - cars) * hours
        uncharged_mwh = 0 * deferred_mwh
        if "charger.cap_mw" in seen:
            uncharged_mwh = (deferred * CAR_MWH + deferred_mwh - seen["charger.deferrable_mwh"] - 1e-6).clip(min=0)
        gain_mwh, temperature_c = (after - before).sum(-1), seen["heat_pump.temperature_c"]
        heat_eur = torch.zeros_like(gain_mwh)
        if len(pumps):
            temperature_c = heat_pump.temperature_after_c(
                pumps, temperature_c, seen["heat_pump.outdoor_c"], heating, hours
            )
            gain_mwh = gain_mwh + (temperature_c - pumps.setpoint_c - warmer_k) @ self._heat_mwh_per_k
            credited_eur = (
                (temperature_c - pumps.setpoint_c) @ self._heat_mwh_per_k * KWH_PER_MWH * objective.stored_eur_per_kwh
            )
            heat_eur = (heat_pump.missing_heat_eur(pumps, temperature_c, seen) + credited_eur) * (seen["left"] == 1)
        rise_mw = (solved.exchange_mw - seen["peak_mw"][:, 0]).clip(min=0) * bool(objective.peak_eur_per_kw)
        energy, generation = self._supply_eur_per_h(seen, solved.exchange_mw, gen)
        penalty = self._penalty_eur_per_h(own, solved)
        limits = self._limits_eur_per_h(seen, own, solved, q)
        costs = objective.costs_eur(
            hours,
            energy_eur_per_h=energy,
            generation_eur_per_h=generation,
            penalty_eur_per_h=limits if made_safe is None else limits.index_copy(0, made_safe, penalty[made_safe]),
            storage_p_mw=battery,
            tap_moves=taps - seen["trafo.tap_pos"],
            stored_gain_mwh=gain_mwh - (deferred_mwh - uncharged_mwh).sum(-1),
            unserved_mw=uncharged_mwh.sum(-1) / hours,
            discomfort_eur_per_h=discomfort_eur_per_h(pumps, temperature_c),
            peak_rise_mw=rise_mw,
        )
        x = [
            after / storage.max_e_mwh,
            deferred + (deferred_mwh - uncharged_mwh) / CAR_MWH,
            temperature_c - pumps.setpoint_c,
            peak + rise_mw[:, None] / self.area.grid.supply_mva,
        ]
        wires = len(self._wire_mva)
        changed = {
            "x": torch.cat(x, -1),
            "trafo.tap_pos": taps,
            "bus.vm_pu": torch.where(self._energised, solved.vm_pu.detach(), 1.0),
            "wire.loading_percent": solved.loading_percent.detach()[:, :wires],
            "wire.pl_mw": solved.losses_mw[:, :wires],
        }
        return sum(costs.values()) + heat_eur, changed, penalty > 0

    def _moved_taps(self, state: State, action: dict[str, Any]) -> Tensor:
        """The tap positions after the actor's choice."""
        taps, trafo = state["trafo.tap_pos"], self._tables.trafo
        if self.choices == 1:
            return taps
        chosen = action["chosen"] if "chosen" in action else action["choice"].argmax(-1)
        moved = taps + torch.tensor(TAP_MOVES)[chosen][..., None] * self._supply_taps
        return torch.where(self._supply_taps != 0, moved.clip(trafo.tap_min, trafo.tap_max), taps)

    def _upstream(self, state: State, taps: Tensor) -> Tensor:
        """The upstream voltage that has the same effect on the feeder as these positions of the supply's taps."""
        if self.choices == 1:
            return state["upstream"]
        trafo = self._tables.trafo
        step = trafo.tap_step_percent / 100
        ratio = (1 + (taps - trafo.tap_neutral) * step) / (1 + (trafo.tap_pos - trafo.tap_neutral) * step)
        lift = torch.where(trafo.tap_on_hv, 1 / ratio, ratio)[:, self._supply_taps != 0]
        return state["upstream"] * lift.mean(-1, keepdim=True)

    def _supply_eur_per_h(self, state: State, exchange_mw: Tensor, gen_mw: Tensor) -> tuple[Tensor, Tensor]:
        """The cost of the energy from upstream, and that of the generators."""
        own = self._tables
        generation = cost_eur_per_h(self._gen_costs, gen_mw) * state["gen.in_service"] * ~own.gen.slack
        if self._slack.cost.isnan().any():
            return exchange_eur_per_h(exchange_mw, *(state[key][:, 0] for key in PRICES)), generation.sum(-1)
        return cost_eur_per_h(self._slack, exchange_mw[:, None])[:, 0], generation.sum(-1)

    def _excess(self, own: Any, solved: FlowSolution) -> tuple[Tensor, Tensor, Tensor]:
        """Beyond their limits: the voltages and the loadings in pu, and the slack's power in MW."""
        exchange_mw = solved.exchange_mw[:, None]
        return (
            excess_vm_pu(solved.vm_pu, own.bus.min_vm_pu, own.bus.max_vm_pu) * self._energised,
            overload_pu(solved.loading_percent[:, : len(self._wire_mva)], self._wire_percent),
            (exchange_mw - exchange_mw.clip(*self._exchange_range_mw)).abs(),
        )

    def _penalty_eur_per_h(self, own: Any, solved: FlowSolution) -> Tensor:
        """The run's penalty on broken limits."""
        return limit_penalty_eur_per_h(self.area.grid.supply_mva, *self._excess(own, solved))

    def _limits_eur_per_h(self, state: State, own: Any, solved: FlowSolution, q: Tensor) -> Tensor:
        """The cost of broken limits before the safety step.

        On a feeder it is the price of the power that the safety step would move, and on a meshed grid the penalty.
        """
        flow, supply_mva = self._flow, self.area.grid.supply_mva
        if isinstance(flow, MeshFlow):
            return self._penalty_eur_per_h(own, solved)
        _, overload, slack_mw = self._excess(own, solved)
        absorb, inject = -own.sgen.min_q_mvar * own.sgen.controllable, own.sgen.max_q_mvar * own.sgen.controllable
        # Not all of the reactive power is counted on, because using it has losses of its own.
        high = solved.vm_pu - own.bus.max_vm_pu - 0.8 * (absorb + q) @ flow.dv_dq
        low = own.bus.min_vm_pu - solved.vm_pu - 0.8 * (inject - q) @ flow.dv_dq
        per_pu = torch.where(flow.dv_dp > 0, 1 / flow.dv_dp, 0.0)
        excess_mw = torch.cat([overload * self._wire_mva, torch.maximum(high, low) * per_pu, slack_mw], -1).amax(-1)
        buy, sell = (state[key][:, 0] for key in PRICES)
        price = torch.where(solved.exchange_mw < 0, sell.clip(min=0.01), buy.abs() + 0.2)
        return excess_mw.clip(0, 4 * supply_mva) * price * KWH_PER_MWH

    @torch.no_grad()
    def _exogenous(self, state: State) -> State:
        """The part of a state that has no gradient: the step's conditions, and the schedule that the agents make."""
        new = self.conditions.present(state)
        seen, scheduled = self.seen(state | new), new["gen.merit_mw"] @ (~self._tables.gen.slack * 1.0)
        total = {
            key: array(values).astype(float) for key, values in self.derived(self.elements(state), seen)[1].items()
        }
        given = self.conditions.forecast(seen), array(state["recent_mwh"]), array(scheduled)[:, None]
        new |= {key: tensor(values) for key, values in look_ahead(self.area, self.constants, total, *given).items()}
        rest = new["load.p_mw"].sum(-1) - new["sgen.p_available_mw"].sum(-1) - scheduled
        energy, generation = self._supply_eur_per_h(new, rest, new["gen.merit_mw"])
        return new | {"idle": (energy + generation) * self.hours / self.eur(state)}
