"""`objectnet`: one agent, which evaluates the objects of its own area.

Round 0        send this area's report to the others
Round 1 to n   one pass of the network each, then exchange the hidden states of border buses and their pooled sum;
               after the last, exchange the outputs instead
Round n + 1    turn all outputs into a plan and make it safe; each agent keeps its own share of that

The *field* is the networks' hidden state at all buses. A *wire* is a line or a transformer.

A missing message is replaced by that of the period before. An agent that detects packet loss enters loss-tolerant
mode: it repeats its report in every round, sends its devices' last set-points, and adds safety margins.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Generic, TypeVar

import numpy as np

from agents.devices.heat_pump import with_heat_pumps_mw
from agents.grid.areas import Area
from agents.grid.arrays import Floats, Signals
from agents.grid.tables import Elements
from agents.interface.controller import (
    EVERYONE,
    TOTAL_FORECASTS,
    Controller,
    Decision,
    Event,
    Message,
    Observation,
    State,
)
from agents.limits import make_safe
from agents.objectnet import actions, features
from agents.objectnet.area_policy import PRICES, UNIT_EUR_PER_KWH, fleet_of
from agents.objectnet.area_state import AreaReports
from agents.objectnet.features import GENERATORS, MEMORY
from agents.objectnet.forecast_features import charging_hours, summarise_forecast
from agents.objectnet.loss_scenarios import PacketLossScenario
from agents.objectnet.mailbox import Mailbox, stamp
from agents.objectnet.model import open_model, shipped_model
from agents.objectnet.robust_limits import ContingencyMargins
from agents.objectnet.setpoint_tracking import SetpointTracker
from agents.powerflow.flow import flows_by_topology

VALUE = "storage.value_eur_per_kwh"
LOSS_THRESHOLD, MAX_LOSS = 0.015, 0.5
"""The share of lost packets above which an agent is in loss-tolerant mode, and the largest that it allows for."""
FIRST_PERIODS = 3
"""The loss estimate starts with this many periods without loss. The first reports are also sent repeatedly."""
LOSS_PERIODS = 100
"""The time constant of the loss estimate, in periods."""
MAX_UNMEASURED_PERIODS = 8
"""After this long without a measurement, the agent leaves its devices to their local control."""
_NEEDS_SUPPLY = {
    "load": ("p_mw", "q_mvar"),
    "sgen": ("p_available_mw",),
    "storage": ("in_service",),
    "heat_pump": ("thermostat_p_mw",),
}
_THERMOSTAT = "heat_pump.thermostat_p_mw"
_MEASURED = ("bus.vm_pu", "line.loading_percent", "trafo.loading_percent")
_NETWORK_INPUTS = {
    "load": ("p_mw", "q_mvar"),
    "sgen": ("p_available_mw", "near_mvar"),
    "line": ("in_service",),
    "trafo": ("in_service",),
    "charger": ("min_p_mw", "need_mwh", "plug_mw", "departure_h", "cheaper_h", "as_cheap_h"),
    "gen": ("merit_mw",),
}
"""The signals of an area's own elements that the networks read."""

T = TypeVar("T")


@dataclass(frozen=True)
class _FeederState:
    """The state estimate of the whole feeder from all reports, with its sums and forecasts."""

    key: Hashable
    signals: dict[str, Floats]
    fleet: dict[str, Floats]
    total: dict[str, Floats]
    forecasts: Floats


class _LastResult(Generic[T]):
    """A cache of one result, which the next round needs again unless a new message has arrived."""

    def __init__(self) -> None:
        self._last: tuple[Hashable, T] | None = None

    def get(self, key: Hashable, compute: Callable[[], T]) -> T:
        if self._last is None or self._last[0] != key:
            self._last = key, compute()
        return self._last[1]


class ObjectNetAgent(Controller):
    """The agent of one area. `model` is the content of a model file; the default is the shipped model."""

    distributed = True
    forecasts = TOTAL_FORECASTS + PRICES

    def __init__(self, area: Area, model: bytes | None = None) -> None:
        super().__init__(area)
        grid = area.grid
        self._model = open_model(shipped_model() if model is None else model)
        self.rounds = self._model.passes + 1
        self._graph = graph = features.object_graph(area)
        # For the sums, an area's losses count as those of one wire.
        self._feeder_graph = replace(graph, counts_losses=np.ones(area.count), tap_weight=features.tap_weight(grid))
        self._near_mvar = actions.near_mvar(grid)
        self._flows = flows_by_topology(grid)
        self._supply_taps = features.supply_taps(grid) * np.sign(grid.trafo.lift_pu)
        self._fleet = fleet_of(area, np.zeros(()), np.zeros(()))
        self._fixed = {name: getattr(graph, name) for name in ("load_at", "generator_at", "wire_at")}
        for kind in ("load", "generator", "wire", "bus"):
            self._fixed[f"{kind}_weight"] = getattr(graph, f"{kind}_weight").astype(np.float32)[:, None]
        self._own_rows = {
            f"{table}.{column}": area.rows[table]
            for table, columns in _NETWORK_INPUTS.items()
            for column in columns
            if table not in ("charger", "gen") or len(area.own[table])
        }
        self._reports = lru_cache(1)(partial(AreaReports, area))
        self._setpoint_tracker = SetpointTracker(area)
        self._feeder_cache, self._inputs_cache = _LastResult[_FeederState](), _LastResult[dict[str, Floats]]()
        self._lay_out_field()
        self._lay_out_outputs()

    def _lay_out_field(self) -> None:
        """Lays out the `field` messages: an area's pooled hidden state, then those of its border buses."""
        area, hidden = self.area, self._model.hidden
        borders = [_border(area, number) for number in range(area.count)]
        self._field = Mailbox([hidden * (1 + len(border)) for border in borders])
        self._pooled = np.array([self._field.positions(number, hidden) for number in range(area.count)])
        self._own_border = np.searchsorted(area.rows["bus"], borders[area.number])
        # The far end of a wire is looked up in the mailbox, followed by the area's own field.
        first = np.zeros(len(area.grid.bus), np.int64)
        for start, border in zip(self._field.starts, borders, strict=True):
            first[border] = start + hidden * (1 + np.arange(len(border)))
        first[area.rows["bus"]] = self._field.slots[-1].stop + hidden * np.arange(len(area.own.bus))
        self._far = first[self._graph.wire_far, None] + np.arange(hidden)
        shapes = {"y": (len(area.own.bus), hidden), "y_far": self._far.shape, "pooled": (hidden,)}
        self._no_field = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}

    def _lay_out_outputs(self) -> None:
        area, width = self.area, actions.OUTPUTS + self._model.gives_costate
        owner = np.concatenate([area.owner_of(area.grid[table].bus) for table in GENERATORS])
        sizes = (np.bincount(owner, minlength=area.count) * width).tolist()
        self._outputs = Mailbox(sizes)
        self._output_places = np.zeros((len(owner), width), np.int64)
        for number, size in enumerate(sizes):
            self._output_places[owner == number] = self._outputs.positions(number, size).reshape(-1, width)

    @cached_property
    def _margins(self) -> ContingencyMargins:
        return ContingencyMargins(self.area)

    def initial_state(self) -> dict[str, Floats]:
        """Empty mailboxes and memory.

        `loss` is the share of lost packets, and the number of periods that it averages. `orders` holds each area's
        last set-points.
        """
        mailboxes = {"field": self._field, "outputs": self._outputs, "orders": self._setpoint_tracker.mailbox}
        return {key: mailbox.blank() for key, mailbox in mailboxes.items()} | {
            "memory": np.zeros(MEMORY),
            "loss": np.array([0.0, FIRST_PERIODS]),
        }

    def step(self, state: State, observation: Observation, inbox: Sequence[Message]) -> Decision:
        reports, number = self._reports(len(observation.forecast[PRICES[0]])), self.area.number
        mailboxes = {
            "report": reports.mailbox,
            "field": self._field,
            "outputs": self._outputs,
            "orders": self._setpoint_tracker.mailbox,
        }
        state = dict(state) if "report" in state else {**state, "report": reports.blank()}
        for message in inbox:
            for key, values in message.data.items():
                state[key] = mailboxes[key].with_message(state[key], message.sender, values)
        if observation.round == 1:
            state["loss"] = self._loss(reports, state, observation)
        loss, sent = self._agreed_loss(reports, state), {}

        def send(key: str, values: Floats) -> None:
            state[key], sent[key] = mailboxes[key].with_message(state[key], number, values), values

        if observation.round == 0 or reports.has_new_measurement(state["report"], observation):
            send("report", self._report(reports, state, observation))
            if loss:
                fresh = reports.taken_s(observation) == observation.time_s
                send("orders", self._setpoint_tracker.write(state["orders"], observation, fresh))
        elif loss or state["loss"][1] < 2 * FIRST_PERIODS:
            sent = {key: state[key][mailboxes[key].slots[number]] for key in ("report", "orders")}
        if observation.round == 0:
            return Decision(state, outbox={EVERYONE: sent})

        feeder = self._feeder(reports, state, observation)
        if observation.round == self.rounds:
            return self._decide(reports, state, observation, feeder, loss)
        y, pooled, outputs, feeder_outputs = self._one_pass(state, observation, feeder)
        if observation.round < self._model.passes:
            send("field", np.concatenate([(stamp(observation),), pooled, y[self._own_border].ravel()]))
            return Decision(state | {"y": y}, outbox={EVERYONE: sent})
        send("outputs", np.concatenate([(stamp(observation),), outputs.ravel()]))
        state.pop("y", None)
        estimates = {VALUE: self._value(self.area.own, outputs)} if self._model.gives_costate else {}
        state |= {"choice": feeder_outputs[MEMORY:], "memory": actions.next_memory(np, state["memory"], feeder_outputs)}
        return Decision(state, outbox={EVERYONE: sent}, estimates=estimates)

    def _loss(self, reports: AreaReports, state: State, observation: Observation) -> Floats:
        """The updated loss estimate. By round 1, a packet is due from each other agent and from the own devices."""
        area, (loss, periods) = self.area, state["loss"]
        missed = np.count_nonzero(reports.mailbox.ages_s(state["report"], observation.time_s))
        missed += reports.taken_s(observation) < observation.time_s
        periods = min(periods + 1, LOSS_PERIODS)
        return np.array([loss + (missed / area.count - loss) / periods, periods])

    def _agreed_loss(self, reports: AreaReports, state: State) -> float:
        """The mean of all agents' loss estimates, so that all use the same margins; 0 below LOSS_THRESHOLD."""
        loss = sum(reports.loss_share(state["report"]).tolist()) / self.area.count or state["loss"][0]
        return min(loss, MAX_LOSS) if loss > LOSS_THRESHOLD else 0.0

    def _report(self, reports: AreaReports, state: State, observation: Observation) -> Floats:
        losses = np.concatenate([observation["line.pl_mw"], observation["trafo.pl_mw"]])
        losses_mw = np.where(np.isnan(losses), 0.0, losses) @ self._graph.counts_losses
        storage_mw = self._setpoint_tracker.storage_mw(state["orders"])
        return reports.write(state["report"], observation, losses_mw, state["loss"][0], storage_mw)

    def _feeder(self, reports: AreaReports, state: State, observation: Observation) -> _FeederState:
        area, storage_mw = self.area, self._setpoint_tracker.storage_mw(state["orders"])
        buy, sell = (observation.forecast[key] for key in PRICES)
        key = observation.time_s, state["report"].tobytes(), storage_mw.tobytes(), buy.tobytes(), sell.tobytes()

        def compute() -> _FeederState:
            signals, forecasts = reports.estimate(state["report"], observation.time_s, storage_mw)
            if len(area.grid.heat_pump):  # The networks take them for loads.
                signals["load.p_mw"] = with_heat_pumps_mw(area.grid, signals["load.p_mw"], signals[_THERMOSTAT])
            if not (flow := self._flows(signals)).supplies_all:
                for table, columns in _NEEDS_SUPPLY.items():
                    signals |= {f"{table}.{c}": signals[f"{table}.{c}"] * flow.supplied[table] for c in columns}
            signals |= {PRICES[0]: buy[:1], PRICES[1]: sell[:1], "wire.pl_mw": reports.losses_mw(state["report"])}
            fleet = features.batteries(area.grid, signals, area.period_s / 3600)
            total = features.totals(features.partial_sums(np, self._feeder_graph, signals, fleet), area.grid.supply_mva)
            signals["gen.merit_mw"] = actions.merit_order(
                area.grid, -total["surplus_mw"], signals["gen.p_mw"], signals["gen.in_service"], buy[:1]
            )
            signals["sgen.near_mvar"] = self._near_mvar(signals["load.q_mvar"])
            if len(area.grid.charger):
                signals |= charging_hours(signals["charger.departure_h"], buy, area.forecast_step_s / 3600)
            return _FeederState(key, signals, fleet, total, forecasts)

        return self._feeder_cache.get(key, compute)

    def _one_pass(self, state: State, observation: Observation, feeder: _FeederState) -> list[Floats]:
        measured = np.concatenate([observation[key] for key in _MEASURED])
        key = feeder.key, measured.tobytes(), state["memory"].tobytes()
        inputs = self._inputs_cache.get(key, lambda: self._inputs(feeder, measured, state["memory"], observation))
        if observation.round == 1:
            return self._model.one_pass(inputs | self._no_field)
        known = np.concatenate([state["field"], state["y"].ravel()], dtype=np.float32)
        return self._model.one_pass(
            inputs | {"y": state["y"], "y_far": known[self._far], "pooled": known[self._pooled].sum(0)}
        )

    def _inputs(
        self, feeder: _FeederState, measured: Floats, memory: Floats, observation: Observation
    ) -> dict[str, Floats]:
        """The networks' inputs, with neutral values in place of missing measurements."""
        area, total, buses = self.area, feeder.total, len(self.area.own.bus)
        signals = {key: feeder.signals[key][rows] for key, rows in self._own_rows.items()}
        missing, forecast = np.isnan(measured), feeder.forecasts.sum(0)
        forecast[0] += total["losses_mw"] + feeder.signals[_THERMOSTAT].sum()
        signals |= {
            **{key: feeder.signals[key] for key in PRICES},
            "bus.vm_pu": np.where(missing[:buses], 1.0, measured[:buses]),
            "wire.loading_percent": np.where(missing[buses:], 0.0, measured[buses:]),
            "wire.in_service": np.concatenate([signals["line.in_service"], signals["trafo.in_service"]]),
            "year": np.array([observation.time_s / features.YEAR_S % 1]),
            "memory": memory,
            "outlook": summarise_forecast(
                replace(self._fleet, power_mw=total["power_mw"][0], capacity_mwh=total["capacity_mwh"][0]),
                np.concatenate([total["load_mw"] + total["losses_mw"], total["sgen_mw"]]),
                forecast,
                np.array([observation.forecast[key] for key in PRICES]),
                area.forecast_step_s / 3600,
            ),
        }
        fleet = {name: values[area.rows["storage"]] for name, values in feeder.fleet.items()}
        x = features.objects(np, area.own, self._graph, signals, fleet, total["soc"])
        x["feeder"] = features.feeder(np, area, signals, total)
        return {kind: values.astype(np.float32, order="C") for kind, values in x.items()} | self._fixed

    def _value(self, elements: Elements, outputs: Floats) -> Floats:
        """The value of stored energy in each battery in EUR/kWh, from the critic if the model has one."""
        costate = outputs[len(elements.sgen) :][: len(elements.storage), -1].astype(float) * self._model.gives_costate
        return self.area.objective.stored_eur_per_kwh - UNIT_EUR_PER_KWH * costate

    def _decide(
        self,
        reports: AreaReports,
        state: dict[str, Floats],
        observation: Observation,
        feeder: _FeederState,
        loss: float,
    ) -> Decision:
        """The last round: turns all areas' outputs into a plan, makes it safe, and keeps this area's set-points."""
        area, trafo, outputs = self.area, self.area.grid.trafo, state["outputs"][self._output_places]
        if (
            observation.time_s - reports.measured_s(state["report"])[area.number]
            > MAX_UNMEASURED_PERIODS * area.period_s
        ):
            return Decision(state | {"orders": self._setpoint_tracker.mailbox.blank()})
        if not np.isfinite(outputs).all():
            outputs = np.nan_to_num(outputs)
        plan = feeder.signals | actions.setpoints(
            np, area, area.grid, feeder.signals, feeder.fleet, feeder.total, outputs
        )
        if move := actions.TAP_MOVES[state["choice"].argmax()]:
            moved = (plan["trafo.tap_pos"] + move * self._supply_taps).clip(trafo.tap_min, trafo.tap_max)
            plan["trafo.tap_pos"] = np.where(self._supply_taps, moved, plan["trafo.tap_pos"])
        plan["gen.p_scheduled_mw"] = feeder.signals["gen.p_mw"]
        if len(area.grid.heat_pump):  # The safety step has them apart from the loads.
            plan["load.p_mw"] = with_heat_pumps_mw(area.grid, plan["load.p_mw"], -plan[_THERMOSTAT])
        events: list[Event] = []
        safe = make_safe(area, self._flows, plan, events)
        if loss:
            scenario = self._loss_scenario(reports, state, observation, feeder, plan)
            plan |= {key: np.where(np.isnan(values), plan.get(key, values), values) for key, values in safe.items()}
            safe |= self._margins.with_margins(self._flows(plan), plan, scenario)
            state["orders"] = self._setpoint_tracker.planned(observation, safe, loss)
        own = {key: values[area.rows[key.partition(".")[0]]] for key, values in safe.items() if len(values)}
        return Decision(state, setpoints=own, events=events)

    def _loss_scenario(
        self, reports: AreaReports, state: State, observation: Observation, feeder: _FeederState, plan: Signals
    ) -> PacketLossScenario:
        values = self._value(self.area.grid, np.nan_to_num(state["outputs"][self._output_places]))
        return PacketLossScenario(
            loss=self._agreed_loss(reports, state),
            held=self._setpoint_tracker.setpoints(state["orders"]),
            arrived=self._setpoint_tracker.arrived(state["orders"], observation.time_s),
            stale=reports.measured_s(state["report"]) < observation.time_s,
            forecast_mw=feeder.forecasts[:, 1, :2].max(-1),
            exchange_mw=plan["storage.p_mw"].sum() + plan["charger.p_mw"].sum() - feeder.total["surplus_mw"][0],
            value_eur_per_kwh=values @ feeder.fleet["capacity_mwh"] / feeder.total["capacity_mwh"][0],
        )


def _border(area: Area, number: int) -> np.ndarray:
    """The rows of that area's buses at which a wire to another area ends."""
    grid = area.grid
    ends = np.array([np.append(grid.line.bus, grid.trafo.bus), np.append(grid.line.to_bus, grid.trafo.to_bus)])
    rows = grid.bus.rows(ends)
    ties = rows[:, area.owner[rows[0]] != area.owner[rows[1]]]
    return np.unique(ties[area.owner[ties] == number])
