"""`objectnet`: one agent, which evaluates the objects of its own area.

Round 0        tell the others this area's part of the feeder-wide sums
Round 1 to n   one pass of the network each, then swap the field at the borders and its pooled part;
               after the last, swap the planned set-points instead
Round n + 1    the safety step on all the plans, of which each agent keeps its own share
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from agents.areas import Area
from agents.arrays import Floats
from agents.controller import (
    EVERYONE,
    TOTAL_FORECASTS,
    Controller,
    Decision,
    Message,
    Observation,
    State,
    last_valid,
)
from agents.limits import as_limits, hold_limits
from agents.objectnet import features
from agents.objectnet.model import open_model, shipped_model
from agents.objectnet.outlook import Fleet, outlook
from agents.picture import first_picture
from agents.power.flow import flows_by_topology

PRICES = ("price.import_eur_per_kwh", "price.export_eur_per_kwh")


class ObjectNetAgent(Controller):
    distributed = True
    forecasts = TOTAL_FORECASTS + PRICES

    def __init__(self, area: Area, model: bytes | None = None) -> None:
        super().__init__(area)
        self._model = open_model(shipped_model() if model is None else model)
        self.rounds = self._model.passes + 1
        self._wires = wires = features.wiring(area)
        self._flows = flows_by_topology(area.grid)
        self._fixed = {name: getattr(wires, name) for name in ("load_at", "generator_at", "wire_at")}
        for kind in ("load", "generator", "wire", "bus"):
            self._fixed[f"{kind}_weight"] = getattr(wires, f"{kind}_weight").astype(np.float32)[:, None]

        self._first = first_picture(area.own)
        whole = {**first_picture(area.grid), **_idle(area)}
        self._keys, self._first_plan = list(whole), np.concatenate(list(whole.values()))
        edges = np.cumsum([0, *map(len, whole.values())])
        self._slices = [slice(a, b) for a, b in pairwise(edges)]
        # Where each area's plan goes in the whole, and which of its buses the others see.
        rows = [area.rows_of(number) for number in range(area.count)]
        self._plan_at = [
            np.concatenate([own[key.split(".")[0]] + at for key, at in zip(self._keys, edges, strict=False)])
            for own in rows
        ]
        self._border = [_border(area, number) for number in range(area.count)]

    def initial_state(self) -> dict[str, Floats]:
        area, hidden = self.area, self._model.hidden
        return {
            **self._first,
            "sums": np.zeros((area.count, len(features.SUMS))),
            "pooled": np.zeros((area.count, hidden), np.float32),
            "field": np.zeros((len(area.grid.bus), hidden), np.float32),
            "plan": self._first_plan,
        }

    def step(self, state: State, observation: Observation, inbox: Sequence[Message]) -> Decision:
        state = self._heard(state, inbox)
        if observation.round == 0:
            return self._share_sums(state, observation)
        if observation.round == self.rounds:
            return self._make_safe(state)
        if observation.round == 1:
            state |= self._read(state, observation)
        return self._one_pass(state, observation)

    def _heard(self, state: State, inbox: Sequence[Message]) -> dict[str, Floats]:
        """The state with each message in its place. What did not come stays as it last was."""
        new = dict(state)
        for key in {key for message in inbox for key in message.data}:
            new[key] = new[key].copy()
        for message in inbox:
            at = {"field": self._border[message.sender], "plan": self._plan_at[message.sender]}
            for key, values in message.data.items():
                new[key][at.get(key, message.sender)] = values
        return new

    def _tell(self, state: State, data: dict[str, Floats]) -> Decision:
        state = self._heard(state, [Message(self.area.number, 0.0, data)])
        return Decision(state, outbox={EVERYONE: data})

    def _seen(self, state: State, observation: Observation) -> dict[str, Floats]:
        def wires(name: str) -> Floats:
            values = np.append(observation[f"line.{name}"], observation[f"trafo.{name}"])
            return np.where(np.isnan(values), 0.0, values)

        vm = observation["bus.vm_pu"]
        return {
            **state,
            **{key: observation.forecast[key][:1] for key in PRICES},
            "bus.vm_pu": np.where(np.isnan(vm), 1.0, vm),
            "wire.pl_mw": wires("pl_mw"),
            "wire.loading_percent": wires("loading_percent"),
            "wire.in_service": np.append(state["line.in_service"], state["trafo.in_service"]),
            "year": np.array([observation.time_s / features.YEAR_S % 1]),
        }

    def _share_sums(self, state: dict[str, Floats], observation: Observation) -> Decision:
        state |= last_valid({key: state[key] for key in self._first}, observation)
        seen = self._seen(state, observation)
        fleet = features.batteries(self.area.own, seen, self.area.period_s / 3600)
        forecast = np.stack([observation.forecast[key] for key in TOTAL_FORECASTS])
        state.setdefault("forecast", np.zeros((self.area.count, *forecast.shape)))
        sums = features.partial_sums(np, self._wires, seen, fleet)
        return self._tell(state, {"sums": sums, "forecast": forecast})

    def _read(self, state: State, observation: Observation) -> dict[str, Floats]:
        """The networks' inputs, and a fresh field."""
        area, seen = self.area, self._seen(state, observation)
        total = features.totals(state["sums"].sum(0), area.grid.supply_mva)
        load, sgen = state["forecast"].sum(0)
        seen["outlook"] = outlook(
            fleet_of(area, total["power_mw"][0], total["capacity_mwh"][0]),
            load + total["losses_mw"],
            sgen,
            observation.forecast[PRICES[0]],
            observation.forecast[PRICES[1]],
            area.forecast_step_s / 3600,
        )
        fleet = features.batteries(area.own, seen, area.period_s / 3600)
        x = features.objects(np, area.own, self._wires, seen, fleet, total["soc"])
        x["feeder"] = features.feeder(np, area, seen, total)
        fresh = {key: np.zeros_like(state[key]) for key in ("field", "pooled")}
        return {f"x.{kind}": values.astype(np.float32) for kind, values in x.items()} | fresh

    def _one_pass(self, state: dict[str, Floats], observation: Observation) -> Decision:
        area, field = self.area, state["field"].copy()
        inputs = {kind: state[f"x.{kind}"] for kind in features.SIZES} | self._fixed
        inputs |= {"y": field[area.rows["bus"]], "y_far": field[self._wires.wire_far]}
        field[area.rows["bus"]], pooled, outputs = self._model.one_pass(inputs | {"pooled": state["pooled"].sum(0)})
        if observation.round < self._model.passes:
            return self._tell(state | {"field": field}, {"field": field[self._border[area.number]], "pooled": pooled})
        seen = {**state, **{key: observation.forecast[key][:1] for key in PRICES}}
        fleet = features.batteries(area.own, seen, area.period_s / 3600)
        total = features.totals(state["sums"].sum(0), area.grid.supply_mva)
        seen |= features.setpoints(np, area, area.own, seen, fleet, total, outputs.astype(float))
        return self._tell(state, {"plan": np.concatenate([seen[key] for key in self._keys])})

    def _make_safe(self, state: State) -> Decision:
        plan = {key: state["plan"][part] for key, part in zip(self._keys, self._slices, strict=True)}
        safe = as_limits(hold_limits(self.area, self._flows(plan), plan), plan)
        mine = {key: values[self.area.rows[key.split(".")[0]]] for key, values in safe.items()}
        return Decision(state, setpoints=mine)


def fleet_of(area: Area, power_mw: Floats, capacity_mwh: Floats) -> Fleet:
    storage, objective = area.grid.storage, area.objective
    return Fleet(
        power_mw=power_mw,
        capacity_mwh=capacity_mwh,
        efficiency=float(np.average(storage.efficiency, weights=storage.max_e_mwh)) if len(storage) else 1.0,
        supply_mva=area.grid.supply_mva * objective.max_loading_percent / 100,
        wear_eur_per_kwh=objective.wear_eur_per_kwh,
        stored_eur_per_kwh=objective.stored_eur_per_kwh,
    )


def _idle(area: Area) -> dict[str, Floats]:
    sgen, storage = area.grid.sgen, area.grid.storage
    return {
        "sgen.p_mw": np.zeros(len(sgen)),
        "sgen.q_mvar": sgen.q_mvar,
        "storage.p_mw": np.zeros(len(storage)),
    }


def _border(area: Area, number: int) -> np.ndarray:
    """The rows of that area's buses at which a wire to another area ends."""
    grid = area.grid
    ends = np.array([np.append(grid.line.bus, grid.trafo.bus), np.append(grid.line.to_bus, grid.trafo.to_bus)])
    rows = grid.bus.rows(ends)
    ties = rows[:, area.owner[rows[0]] != area.owner[rows[1]]]
    return np.unique(ties[area.owner[ties] == number])
