"""`objectnet`: one agent, which evaluates the objects of its own area.

Round 0        tell the others this area's part of the feeder-wide sums, and its picture
Round 1 to n   one pass of the network each, then swap the field at the borders and its pooled part;
               after the last, swap the outputs instead
Round n + 1    turn all outputs into a plan and make it safe; each agent keeps its own share of that
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from agents.areas import Area
from agents.arrays import Floats, Signals
from agents.controller import EVERYONE, TOTAL_FORECASTS, Controller, Decision, Message, Observation, State, last_valid
from agents.limits import make_safe
from agents.objectnet import actions, features
from agents.objectnet.features import GENERATORS
from agents.objectnet.model import open_model, shipped_model
from agents.objectnet.outlook import Fleet, charging_hours, outlook
from agents.picture import first_picture
from agents.power.flow import flows_by_topology

PRICES = ("price.import_eur_per_kwh", "price.export_eur_per_kwh")
UNIT_EUR_PER_KWH = 0.1
"""What an output of 1 from the critic adds to the cost of a stored kWh."""
_NEEDS_SUPPLY = {"load": ("p_mw", "q_mvar"), "sgen": ("p_available_mw",), "storage": ("in_service",)}


class ObjectNetAgent(Controller):
    distributed = True
    forecasts = TOTAL_FORECASTS + PRICES

    def __init__(self, area: Area, model: bytes | None = None) -> None:
        super().__init__(area)
        self._model = open_model(shipped_model() if model is None else model)
        self.rounds = self._model.passes + 1
        self._hours = area.period_s / 3600
        self._wires = wires = features.wiring(area)
        self._dispatched = features.span_mw(area.grid.gen) > 0
        self._near_mvar = actions.near_mvar(area.grid)
        self._flows = flows_by_topology(area.grid)
        self._supply_taps = features.supply_taps(area.grid) * np.sign(area.grid.trafo.lift_pu)
        self._fixed = {name: getattr(wires, name) for name in ("load_at", "generator_at", "wire_at")}
        for kind in ("load", "generator", "wire", "bus"):
            self._fixed[f"{kind}_weight"] = getattr(wires, f"{kind}_weight").astype(np.float32)[:, None]

        # The whole grid's picture is kept as one vector. These say where each area's part of a message goes.
        self._whole = first_picture(area.grid)
        edges = np.cumsum([0, *map(len, self._whole.values())])
        self._parts = {key: slice(*edge) for key, edge in zip(self._whole, pairwise(edges), strict=True)}
        firsts = np.cumsum([0, *(len(area.grid[table]) for table in GENERATORS)])
        self._generators = int(firsts[-1])
        self._places = []
        for number in range(area.count):
            rows = area.rows_of(number)
            picture = [rows[key.split(".")[0]] + part.start for key, part in self._parts.items()]
            outputs = [rows[table] + first for table, first in zip(GENERATORS, firsts, strict=False)]
            self._places.append(
                {"picture": np.concatenate(picture), "outputs": np.concatenate(outputs), "field": _border(area, number)}
            )

    def initial_state(self) -> dict[str, Floats]:
        area, hidden = self.area, self._model.hidden
        return {
            "picture": np.concatenate(list(self._whole.values())),
            "memory": np.zeros(features.MEMORY),
            "sums": np.zeros((area.count, len(features.SUMS + features.FLEET))),
            "pooled": np.zeros((area.count, hidden), np.float32),
            "field": np.zeros((len(area.grid.bus), hidden), np.float32),
            "outputs": np.zeros((self._generators, actions.OUTPUTS)),
        }

    def step(self, state: State, observation: Observation, inbox: Sequence[Message]) -> Decision:
        state = self._heard(state, inbox)
        if observation.round == 0:
            return self._share(state, observation)
        if observation.round == self.rounds:
            return self._act(state, observation)
        if observation.round == 1:
            state |= self._read(state, observation)
        return self._one_pass(state, observation)

    def _heard(self, state: State, inbox: Sequence[Message]) -> dict[str, Floats]:
        """The state with each message in its place. What did not come stays as it last was."""
        new = dict(state)
        for key in {key for message in inbox for key in message.data}:
            new[key] = new[key].copy()
        for message in inbox:
            for key, values in message.data.items():
                new[key][self._places[message.sender].get(key, message.sender)] = values
        return new

    def _tell(self, state: State, data: dict[str, Floats], estimates: Signals | None = None) -> Decision:
        state = self._heard(state, [Message(self.area.number, 0.0, data)])
        return Decision(state, outbox={EVERYONE: data}, estimates=estimates or {})

    def _picture(self, state: State) -> dict[str, Floats]:
        return {key: state["picture"][part] for key, part in self._parts.items()}

    def _own(self, whole: Signals) -> dict[str, Floats]:
        return {key: values[self.area.rows[key.split(".")[0]]] for key, values in whole.items()}

    def _supplied(self, picture: Signals) -> dict[str, Floats]:
        """The picture without what its switching state cuts off."""
        supplied = self._flows(picture).supplied
        on = {f"{t}.{c}": picture[f"{t}.{c}"] * supplied[t] for t, columns in _NEEDS_SUPPLY.items() for c in columns}
        return {**picture, **on}

    def _measured(self, observation: Observation) -> dict[str, Floats]:
        """The step before, with harmless values in place of missing ones."""

        def wires(name: str) -> Floats:
            values = np.append(observation[f"line.{name}"], observation[f"trafo.{name}"])
            return np.where(np.isnan(values), 0.0, values)

        vm = observation["bus.vm_pu"]
        return {
            "bus.vm_pu": np.where(np.isnan(vm), 1.0, vm),
            "wire.pl_mw": wires("pl_mw"),
            "wire.loading_percent": wires("loading_percent"),
        }

    def _share(self, state: dict[str, Floats], observation: Observation) -> Decision:
        mine = np.concatenate(list(last_valid(self._own(self._picture(state)), observation).values()))
        state = self._heard(state, [Message(self.area.number, 0.0, {"picture": mine})])
        seen = self._own(self._supplied(self._picture(state))) | self._measured(observation)
        sums = features.partial_sums(np, self._wires, seen, features.batteries(self.area.own, seen, self._hours))
        forecast = np.stack([observation.forecast[key] for key in TOTAL_FORECASTS])
        state.setdefault("forecast", np.zeros((self.area.count, *forecast.shape)))
        return self._tell(state, {"sums": sums, "forecast": forecast, "picture": mine})

    def _whole_feeder(self, state: State, observation: Observation) -> tuple[dict[str, Floats], dict[str, Floats]]:
        """What is known of every device, and the feeder-wide sums."""
        area, whole = self.area, self._supplied(self._picture(state))
        total = features.totals(state["sums"].sum(0), area.grid.supply_mva)
        buy = observation.forecast[PRICES[0]]
        whole["gen.merit_mw"] = actions.merit_order(
            area.grid, -total["surplus_mw"], whole["gen.p_mw"], whole["gen.in_service"], buy[:1]
        )
        whole["sgen.near_mvar"] = self._near_mvar(whole["load.q_mvar"])
        if len(area.grid.charger):
            whole |= charging_hours(whole["charger.departure_h"], buy, area.forecast_step_s / 3600)
        return whole, total

    def _read(self, state: State, observation: Observation) -> dict[str, Floats]:
        """The networks' inputs, and a fresh field."""
        area, (whole, total) = self.area, self._whole_feeder(state, observation)
        seen = self._own(whole) | self._measured(observation) | {key: observation.forecast[key][:1] for key in PRICES}
        losses = np.array([total["losses_mw"][0], 0.0])
        seen |= {
            "wire.in_service": np.append(seen["line.in_service"], seen["trafo.in_service"]),
            "year": np.array([observation.time_s / features.YEAR_S % 1]),
            "memory": state["memory"],
            "outlook": outlook(
                fleet_of(area, total["power_mw"][0], total["capacity_mwh"][0]),
                np.append(total["load_mw"], total["sgen_mw"]) + losses,
                state["forecast"].sum(0) + losses[:, None],
                np.stack([observation.forecast[key] for key in PRICES]),
                area.forecast_step_s / 3600,
            ),
        }
        x = features.objects(
            np, area.own, self._wires, seen, features.batteries(area.own, seen, self._hours), total["soc"]
        )
        x["feeder"] = features.feeder(np, area, seen, total)
        fresh = {key: np.zeros_like(state[key]) for key in ("field", "pooled")}
        return {f"x.{kind}": values.astype(np.float32) for kind, values in x.items()} | fresh

    def _one_pass(self, state: dict[str, Floats], observation: Observation) -> Decision:
        area, field = self.area, state["field"].copy()
        inputs = {kind: state[f"x.{kind}"] for kind in features.SIZES} | self._fixed
        inputs |= {"y": field[area.rows["bus"]], "y_far": field[self._wires.wire_far], "pooled": state["pooled"].sum(0)}
        field[area.rows["bus"]], pooled, outputs, whole = self._model.one_pass(inputs)
        if observation.round < self._model.passes:
            border = self._places[area.number]["field"]
            return self._tell(state | {"field": field}, {"field": field[border], "pooled": pooled})
        estimates = {}
        if outputs.shape[1] > actions.OUTPUTS:
            costate = outputs[len(area.own.sgen) :][: len(area.own.storage), -1].astype(float)
            estimates["storage.value_eur_per_kwh"] = area.objective.stored_eur_per_kwh - UNIT_EUR_PER_KWH * costate
        state |= {"whole": whole, "memory": actions.remember(np, state["memory"], whole)}
        return self._tell(state, {"outputs": outputs[:, : actions.OUTPUTS]}, estimates)

    def _act(self, state: State, observation: Observation) -> Decision:
        area, (whole, total) = self.area, self._whole_feeder(state, observation)
        trafo, seen = area.grid.trafo, whole | {key: observation.forecast[key][:1] for key in PRICES}
        fleet = features.batteries(area.grid, seen, self._hours)
        plan = whole | actions.setpoints(np, area, area.grid, seen, fleet, total, np.nan_to_num(state["outputs"]))
        if move := actions.TAP_MOVES[state["whole"][features.MEMORY :].argmax()]:
            moved = (plan["trafo.tap_pos"] + move * self._supply_taps).clip(trafo.tap_min, trafo.tap_max)
            plan["trafo.tap_pos"] = np.where(self._supply_taps, moved, plan["trafo.tap_pos"])
        safe = make_safe(area, self._flows, plan)
        safe["gen.p_mw"] = np.where(self._dispatched, plan["gen.p_mw"], np.nan)
        return Decision(state, setpoints=self._own({key: values for key, values in safe.items() if len(values)}))


def fleet_of(area: Area, power_mw: Floats, capacity_mwh: Floats) -> Fleet:
    storage, objective = area.grid.storage, area.objective
    return Fleet(
        power_mw=power_mw,
        capacity_mwh=capacity_mwh,
        efficiency=float(storage.efficiency @ storage.max_e_mwh / storage.max_e_mwh.sum()) if len(storage) else 1.0,
        supply_mva=area.grid.supply_mva * objective.max_loading_percent / 100,
        wear_eur_per_kwh=objective.wear_eur_per_kwh,
        stored_eur_per_kwh=objective.stored_eur_per_kwh,
    )


def _border(area: Area, number: int) -> np.ndarray:
    """The rows of that area's buses at which a wire to another area ends."""
    grid = area.grid
    ends = np.array([np.append(grid.line.bus, grid.trafo.bus), np.append(grid.line.to_bus, grid.trafo.to_bus)])
    rows = grid.bus.rows(ends)
    ties = rows[:, area.owner[rows[0]] != area.owner[rows[1]]]
    return np.unique(ties[area.owner[ties] == number])
