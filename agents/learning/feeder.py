"""A feeder as a plant: its batteries' charge is the state, and a year of its profiles the disturbance."""

from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from agents.areas import Area
from agents.arrays import Bools, Floats, Ints
from agents.grid import TABLES, Elements
from agents.learning.acflow import ACFlow, Solution
from agents.learning.plant import State
from agents.objective import KWH_PER_MWH, exchange_eur_per_h
from agents.objectnet import features
from agents.objectnet.agent import PRICES, fleet_of
from agents.objectnet.outlook import outlook
from agents.picture import first_picture

UNIT_EUR_PER_MWH = 100.0
"""Costs are counted in this much for each MWh of battery, so that every feeder weighs the same."""
RESCALED = {"load": (0.4, 2.0), "sgen": (0.3, 1.4), "energy": (0.35, 2.0), "power": (0.6, 1.6)}
"""Each trajectory draws a factor from these ranges, to meet feeders other than the one at hand."""

T = TypeVar("T")


@dataclass(frozen=True)
class History:
    """What happens to a feeder, one row for each step of `area.period_s`."""

    area: Area
    time_s: Floats
    series: dict[str, Floats]
    """Loads, available generation, upstream voltage and prices, with their disturbances."""
    calm_mw: Floats
    """(steps, 2): total load and generation without disturbances, which is what a forecast knows."""
    day: Ints
    forecast_factor: Floats
    """(steps, 2, days): the error of each step's forecast of load and generation, by days ahead."""
    slots: int
    training: Bools
    """The steps that may be learned from. Their forecasts stay inside the training weeks too."""
    validation: Bools


def tensors(table: T) -> T:
    """A dataclass of arrays as one of tensors."""
    arrays = {field.name: getattr(table, field.name) for field in fields(table)}  # type: ignore[arg-type]
    return replace(table, **{name: _tensor(values) for name, values in arrays.items()})  # type: ignore[type-var]


def _tensor(values: np.ndarray) -> Tensor:
    return torch.tensor(values, dtype=torch.float32 if values.dtype.kind == "f" else None)


class Feeder:
    def __init__(self, history: History, rng: np.random.Generator) -> None:
        self.history, self.area, self._rng = history, history.area, rng
        grid = self.area.grid
        self.hours = self.area.period_s / 3600
        self.wires = tensors(features.wiring(self.area))
        self._tables = Elements(**{name: tensors(grid[name]) for name in TABLES})  # type: ignore[arg-type]
        self._flow = ACFlow(grid, first_picture(grid))
        self._series = {key: _tensor(values) for key, values in history.series.items()}
        self._wire_mva = _tensor(np.append(grid.line.sn_mva, grid.trafo.sn_mva))
        self._wire_on = _tensor(np.append(grid.line.in_service, grid.trafo.in_service).astype(float))
        self._starts = np.flatnonzero(history.training)

    def start(self, count: int) -> State:
        low, high = np.log(np.array(list(RESCALED.values()))).T
        scale = np.exp(self._rng.uniform(low, high, (count, len(low))) * (self._rng.random((count, 1)) < 0.7))
        batteries = len(self.area.grid.storage)
        soc = (self._rng.random((count, 1)) + self._rng.normal(0, 0.03, (count, batteries))).clip(0, 1)
        return self.start_at(self._rng.choice(self._starts, count), scale, soc, self._rng)

    def start_at(self, steps: Ints, scale: Floats, soc: Floats, rng: np.random.Generator) -> State:
        count, wires = len(steps), len(self._wire_mva)
        days = rng.integers(0, 365, count) * round(24 / self.hours)
        state = {
            "x": _tensor(soc),
            "step": torch.tensor(steps),
            "scale": _tensor(scale),
            "luck": torch.tensor(days),
            "bus.vm_pu": torch.ones(count, len(self.area.grid.bus)),
            "wire.loading_percent": torch.zeros(count, wires),
            "wire.pl_mw": torch.zeros(count, wires),
        }
        return state | self._ahead(state)

    def elements(self, state: State) -> Elements:
        """The tables with each trajectory's own ratings."""
        own = self._tables
        load, sgen, energy, power = state["scale"].T[..., None]
        storage: Any = own.storage
        return replace(
            own,
            load=replace(own.load, sn_mva=own.load.sn_mva * load),
            sgen=replace(own.sgen, sn_mva=own.sgen.sn_mva * sgen, max_q_mvar=own.sgen.max_q_mvar * sgen),
            storage=replace(
                storage,
                max_p_mw=storage.max_p_mw * energy * power,
                min_e_mwh=storage.min_e_mwh * energy,
                max_e_mwh=storage.max_e_mwh * energy,
            ),
        )

    def seen(self, state: State) -> dict[str, Tensor]:
        """What the agents observe."""
        step, scale = state["step"], state["scale"]
        return state | {
            "load.p_mw": self._series["load.p_mw"][step] * scale[:, :1],
            "load.q_mvar": self._series["load.q_mvar"][step] * scale[:, :1],
            "sgen.p_available_mw": self._series["sgen.p_available_mw"][step] * scale[:, 1:2],
            "storage.soc_percent": 100 * state["x"],
            "storage.in_service": self._flow.supplied["storage"] * self._tables.storage.in_service,
            "wire.in_service": self._wire_on.expand(len(step), -1),
            **{key: self._series[key][step] for key in PRICES},
        }

    def unit(self, state: State) -> Tensor:
        capacity: Any = self._tables.storage.max_e_mwh
        return capacity / capacity.sum()

    def eur(self, state: State) -> Tensor:
        """The EUR in one unit of cost."""
        grid = self.area.grid
        size_mwh = float(grid.storage.max_e_mwh.sum()) or grid.supply_mva
        return UNIT_EUR_PER_MWH * size_mwh * state["scale"][:, 2]

    def step(self, state: State, action: dict[str, Tensor]) -> tuple[Tensor, State]:
        own: Any = self.elements(state)
        seen, objective = self.seen(state), self.area.objective
        q = action["sgen.q_mvar"]
        p = torch.minimum(action["sgen.p_mw"], (own.sgen.sn_mva**2 - q**2).clip(min=1e-18).sqrt())
        load = torch.complex(seen["load.p_mw"], seen["load.q_mvar"])
        upstream = self._series["upstream"][state["step"]]
        solved = self._flow(torch.complex(p, q), load, action["storage.p_mw"], upstream)

        before = state["x"] * own.storage.max_e_mwh
        after = own.storage.stored_mwh(before, action["storage.p_mw"], self.hours)
        buy, sell = (seen[key][:, 0] for key in PRICES)
        eur_per_h = exchange_eur_per_h(solved.exchange_mw, buy, sell)
        eur_per_h = eur_per_h + objective.wear_eur_per_h(action["storage.p_mw"])
        eur_per_h = eur_per_h + self._safety_eur_per_h(own, solved, q, buy, sell)
        eur = eur_per_h * self.hours - (after - before).sum(-1) * KWH_PER_MWH * objective.stored_eur_per_kwh

        wires = len(self._wire_mva)
        following = state | {
            "x": after / own.storage.max_e_mwh,
            "step": state["step"] + 1,
            "bus.vm_pu": torch.where(self._flow.bus_supplied > 0, solved.vm_pu.detach(), 1.0),
            "wire.loading_percent": solved.loading_percent.detach()[:, :wires],
            "wire.pl_mw": solved.losses_mw[:, :wires],
        }
        return eur / self.eur(state) + action.get("regulariser", 0.0), following | self._ahead(following)

    def _safety_eur_per_h(self, own: Any, solved: Solution, q: Tensor, buy: Tensor, sell: Tensor) -> Tensor:
        """In a run the safety step mends a broken limit. So it costs the power that this would move."""
        flow = self._flow
        overload = self.area.objective.overload_pu(solved.loading_percent[:, : len(self._wire_mva)])
        reach = own.sgen.max_q_mvar * own.sgen.controllable
        # Only half of the reactive power is counted on, because using it has losses of its own.
        high = solved.vm_pu - own.bus.max_vm_pu - 0.5 * (reach + q) @ flow.dv_dq
        low = own.bus.min_vm_pu - solved.vm_pu - 0.5 * (reach - q) @ flow.dv_dq
        per_pu = torch.where(flow.dv_dp > 0, 1 / flow.dv_dp, 0.0)
        excess_mw = torch.cat([overload * self._wire_mva, torch.maximum(high, low) * per_pu], -1).amax(-1)
        price = torch.where(solved.exchange_mw < 0, sell.clip(min=0.01), buy.abs() + 0.2)
        return excess_mw.clip(0, self.area.grid.supply_mva * 4) * price * KWH_PER_MWH

    def _ahead(self, state: State) -> State:
        """The part of a state that comes from the forecast and the calendar."""
        history, storage = self.history, self.area.grid.storage
        step, luck, scale = (state[key].cpu().numpy() for key in ("step", "luck", "scale"))
        slots = np.minimum(step[:, None] + np.arange(history.slots), len(history.day) - 1)
        factor = history.forecast_factor[(step + luck) % len(history.day)]
        factor = np.take_along_axis(factor, (history.day[slots] - history.day[step, None])[:, None], -1)
        load, sgen = history.calm_mw[slots].transpose(2, 0, 1) * factor.transpose(1, 0, 2) * scale.T[:2, :, None]
        usable, least = storage.controllable & storage.in_service, 1e-4 * self.area.grid.supply_mva
        fleet = fleet_of(
            self.area,
            (storage.max_p_mw @ usable * scale[:, 2] * scale[:, 3]).clip(min=least),
            ((storage.max_e_mwh - storage.min_e_mwh) @ usable * scale[:, 2]).clip(min=least),
        )
        losses = state["wire.pl_mw"].sum(-1, keepdim=True).cpu().numpy()
        buy, sell = (history.series[key][slots, 0] for key in PRICES)
        return {
            "outlook": _tensor(outlook(fleet, load + losses, sgen, buy, sell, self.hours)),
            "year": _tensor(history.time_s[step, None] / features.YEAR_S % 1),
            "over": torch.tensor(~history.training[step]),
        }
