"""What an agent decides for its own area. It sends no message: the caller carries the vectors between the areas.

1. `partial_sums`: each area's part of the feeder-wide sums. The caller adds them up.
2. `feeder`: the feeder's schedule and the feeder-wide inputs from those sums. One agent computes them for all.
3. `inputs`, then `one_pass` for each pass of the network. Between two passes the caller adds up the pooled hidden
   states, and fetches the hidden states at the far ends of the wires (lines and transformers).
4. `plan`: the set-points of the area's own devices, before the safety step.

`state` is always the area's state estimate: the keys of `default_state(area.own)`, with no value missing.
"""

from typing import NamedTuple

import numpy as np

from agents.devices.heat_pump import planning_range_mw, with_heat_pumps_mw
from agents.grid.areas import Area
from agents.grid.arrays import Floats, Signals
from agents.grid.signals import PEAK, PRICES, TEMPERATURE
from agents.interface.controller import TOTAL_FORECASTS, Observation
from agents.objectnet import actions, direct_actions, features, flexibility, forecast_bias, schedule
from agents.objectnet.constants import FeederConstants, supply_taps
from agents.objectnet.features import MEMORY, TOTALS
from agents.objectnet.forecast_features import charging_hours
from agents.objectnet.look_ahead import DAY_S, Forecast, look_ahead
from agents.objectnet.model import NoNetwork, ObjectNetModel

UNIT_EUR_PER_KWH = 0.1
"""The unit of the critic's output: an output of 1 lowers the value of a stored kWh by this much."""
PLANNED = ("charger.p_mw", "storage.p_mw")
"""The set-points whose feeder-wide sums the `plan` of a direct model reads."""
_THERMOSTAT = "heat_pump.thermostat_p_mw"
_SCHEDULE = slice(TOTALS, TOTALS + schedule.SIZE)
_MEMORY = slice(_SCHEDULE.stop, _SCHEDULE.stop + MEMORY + forecast_bias.SIZE)
"""Parts of the `feeder` vector. It begins with the totals, and ends with the generators' dispatch and the inputs."""


class Pass(NamedTuple):
    """The result of one pass of the network over an area."""

    y: Floats
    """The hidden state of each own bus, (buses, hidden)."""
    pooled: Floats
    """This area's part of the feeder's pooled hidden state, (hidden,)."""
    outputs: Floats
    """(generator objects, `AreaPolicy.outputs`), in the order of `features.GENERATORS`."""
    feeder_outputs: Floats
    """The outputs for the feeder as a whole, which are the same in every area."""


class AreaPolicy:
    """The policy of one area, which may be the whole grid. All its methods are pure."""

    forecasts: tuple[str, ...] = TOTAL_FORECASTS + PRICES
    """The forecasts that it reads from an observation."""

    def __init__(self, area: Area, model: ObjectNetModel | NoNetwork) -> None:
        self.area, self.model, grid = area, model, area.grid
        self.constants = (
            FeederConstants.of(area) if area.feeder is None else FeederConstants.from_arrays(area.feeder.constants)
        )
        if self.constants.buildings.any():
            self.forecasts = (*self.forecasts, TEMPERATURE)
        self.outputs = (actions if model.corrects_rule else direct_actions).OUTPUTS + model.gives_costate
        self.graph = graph = features.object_graph(area, self.constants)
        self._near_mvar, self._converters = actions.near_mvar(area.own), flexibility.Converters(grid, area.own)
        self._supply_taps = (supply_taps(grid) * np.sign(grid.trafo.lift_pu))[area.rows["trafo"]]
        self._last: tuple[object, object, dict[str, Floats]] = (None, None, {})
        self._fixed = {name: getattr(graph, name) for name in ("load_at", "generator_at", "wire_at")}
        for kind in ("load", "generator", "wire", "bus"):
            self._fixed[f"{kind}_weight"] = getattr(graph, f"{kind}_weight").astype(np.float32)[:, None]
        hidden = model.hidden
        shapes = {"y": (len(area.own.bus), hidden), "y_far": (len(graph.wire_far), hidden), "pooled": (hidden,)}
        self._no_field = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}

    def initial_memory(self) -> Floats:
        """The feeder's memory before the first period: the network's, then the recent errors of the forecast."""
        return np.zeros(MEMORY + forecast_bias.SIZE)

    def next_memory(self, feeder: Floats, feeder_outputs: Floats) -> Floats:
        """The memory for the next period."""
        memory = feeder[_MEMORY]
        return np.append(actions.next_memory(np, memory[:MEMORY], feeder_outputs), memory[MEMORY:])

    def partial_sums(self, state: Signals, observation: Observation) -> Floats:
        """This area's part of the feeder-wide sums, with its forecasts. Its length is the same in every area."""
        area, signals = self.area, self._signals(state, observation)
        generators = np.zeros((2, len(area.grid.gen)))
        generators[:, area.rows["gen"]] = state["gen.p_mw"], state["gen.in_service"]
        load_mw, sgen_mw = (observation.forecast[key] for key in TOTAL_FORECASTS)
        cars = np.zeros((3 * bool(self.constants.chargers), len(load_mw)))
        if len(area.own.charger):
            cars = flexibility.car_bounds_mwh(state, self._hours(observation))
        sums = features.partial_sums(np, area.own, self.graph, signals)
        return np.concatenate([sums, generators.ravel(), load_mw, sgen_mw, cars.ravel()])

    def feeder(self, sums: Floats, memory: Floats, observation: Observation) -> Floats:
        """The vector that every area needs for `inputs` and `plan`.

        Of `observation` it reads the time, and the forecasts of the prices and the weather.
        """
        area, generators = self.area, len(self.area.grid.gen)
        total, hours = features.totals(sums[:TOTALS], area.grid.supply_mva), self._hours(observation)
        schedule_mw, running = sums[TOTALS:][: 2 * generators].reshape(2, generators)
        ahead_mw = sums[TOTALS + 2 * generators :].reshape(-1, len(hours))
        prices = np.array([observation.forecast[key] for key in PRICES])
        merit_mw = actions.merit_order(area.grid, -total["surplus_mw"], schedule_mw, running, prices[0, :1])
        outdoor_c, time_s = observation.forecast.get(TEMPERATURE, 0 * hours), np.array([observation.time_s])
        times = self._left_h(observation), time_s, (time_s + observation.utc_offset_s) % DAY_S
        forecast = Forecast(ahead_mw[:2], prices, outdoor_c, ahead_mw[2:], hours, *times)
        generators_mw, has_network = merit_mw[None] @ ~area.grid.gen.slack, not isinstance(self.model, NoNetwork)
        ahead = look_ahead(area, self.constants, total, forecast, memory[MEMORY:], generators_mw, has_network)
        parts = [sums[:TOTALS], ahead["schedule"], memory[:MEMORY], ahead["recent_mwh"], merit_mw]
        if has_network:
            signals = ahead | dict(zip(PRICES, prices[:, :1], strict=True)) | {"memory": memory[:MEMORY]}
            parts.append(features.feeder(np, area, self.constants, signals, total, schedule.parts(ahead["schedule"])))
        return np.concatenate(parts)

    def inputs(self, state: Signals, feeder: Floats, observation: Observation) -> dict[str, Floats]:
        """The network's inputs for all passes of this period, with neutral values in place of missing measurements."""
        if isinstance(self.model, NoNetwork):
            return {}
        signals, total = self._with_feeder(state, feeder, observation)
        loading = np.concatenate([observation["line.loading_percent"], observation["trafo.loading_percent"]])
        signals |= {
            "wire.loading_percent": np.where(np.isnan(loading), 0.0, loading),
            "wire.in_service": np.concatenate([state["line.in_service"], state["trafo.in_service"]]),
        }
        x = features.objects(np, self.area.own, self.graph, signals, total["soc"])
        x["feeder"] = feeder[_MEMORY.stop + len(self.area.grid.gen) :]
        sizes = features.SIZES if self.model.corrects_rule else features.DIRECT_SIZES
        return {kind: values[..., : sizes[kind]].astype(np.float32, order="C") for kind, values in x.items()}

    def one_pass(self, inputs: Signals, field: Signals | None = None) -> Pass:
        """One pass of the network.

        From the second pass on, `field` has the last pass's hidden states as float32: this area's `y`, the `y_far` of
        the buses `graph.wire_far`, and the sum `pooled` over all areas.
        """
        return Pass(*self.model.one_pass({**inputs, **self._fixed, **(field or self._no_field)}))

    def plan(
        self,
        state: Signals,
        feeder: Floats,
        outputs: Floats,
        feeder_outputs: Floats,
        observation: Observation,
        elsewhere_mw: tuple[float, float] = (0.0, 0.0),
    ) -> dict[str, Floats]:
        """`state` with the planned set-points of this area's devices, as `make_safe` takes it.

        `elsewhere_mw` holds the sums of PLANNED over all other areas.
        """
        own, trafo = self.area.own, self.area.own.trafo
        signals, total = self._with_feeder(state, feeder, observation)
        if not (np.isfinite(outputs).all() and np.isfinite(feeder_outputs).all()):
            outputs, feeder_outputs = np.nan_to_num(outputs), np.nan_to_num(feeder_outputs)
        plan = {**state, "gen.p_scheduled_mw": state["gen.p_mw"], **{key: signals[key] for key in PRICES}}
        if self.model.corrects_rule:
            planned = schedule.parts(feeder[_SCHEDULE])
            plan |= actions.setpoints(np, self.constants, own, signals, total, planned, outputs, feeder_outputs)
        else:
            plan |= direct_actions.direct_setpoints(np, self.constants, own, signals, total, outputs, elsewhere_mw)
        if move := actions.TAP_MOVES[feeder_outputs[actions.TAPS].argmax()]:
            moved = (plan["trafo.tap_pos"] + move * self._supply_taps).clip(trafo.tap_min, trafo.tap_max)
            plan["trafo.tap_pos"] = np.where(self._supply_taps, moved, plan["trafo.tap_pos"])
        return plan

    def expected_mw(self, feeder: Floats, observation: Observation) -> tuple[Floats, Floats]:
        """The (2, slots) total load and generation with today's bias, and the length of each slot in hours.

        The area must be the whole grid.
        """
        issued_mw, hours = np.array([observation.forecast[key] for key in TOTAL_FORECASTS]), self._hours(observation)
        today = hours.cumsum() - hours / 2 < (DAY_S - (observation.time_s + observation.utc_offset_s) % DAY_S) / 3600
        factors = forecast_bias.bias(feeder[_MEMORY][MEMORY:], issued_mw)
        return issued_mw * np.where(today, factors[:, None], 1.0), hours

    def estimates(self, outputs: Floats) -> dict[str, Floats]:
        """For `Decision.estimates`: the value of stored energy in each battery, if the model has a critic."""
        if not self.model.gives_costate:
            return {}
        own = self.area.own
        costate = outputs[len(own.sgen) :][: len(own.storage), -1].astype(float)
        return {"storage.value_eur_per_kwh": self.area.objective.stored_eur_per_kwh - UNIT_EUR_PER_KWH * costate}

    def _left_h(self, observation: Observation) -> Floats:
        return np.array([(self.area.end_s - observation.time_s) / 3600])

    def _hours(self, observation: Observation) -> Floats:
        slots = len(observation.forecast[PRICES[0]])
        return schedule.slot_hours(self.area, np.array([observation.time_s]), self._left_h(observation), slots)

    def _signals(self, state: Signals, observation: Observation) -> dict[str, Floats]:
        """The `features.derived` signals of the own elements. The steps of one period share them."""
        if self._last[0] is state and self._last[1] is observation:
            return self._last[2]
        area, own, hours, vm_pu = self.area, self.area.own, self.area.period_s / 3600, observation["bus.vm_pu"]
        losses = np.concatenate([observation["line.pl_mw"], observation["trafo.pl_mw"]])
        # Each external grid shows the peak of all of them together.
        peak_mw = observation.values.get(PEAK, np.zeros(0))
        signals = {
            **state,
            **{key: observation.forecast[key][:1] for key in PRICES},
            "wire.pl_mw": np.where(np.isnan(losses), 0.0, losses),
            "bus.vm_pu": np.where(np.isnan(vm_pu), 1.0, vm_pu),
            "peak_mw": np.where(np.isnan(peak_mw), 0.0, peak_mw) / max(self.constants.ext_grids, 1),
            "sgen.near_mvar": self._near_mvar(state["load.q_mvar"]),
        }
        if len(own.heat_pump):  # The networks treat heat pumps as loads.
            signals["load.p_mw"] = with_heat_pumps_mw(own, state["load.p_mw"], state[_THERMOSTAT])
            least, _, most = planning_range_mw(own.heat_pump, state, hours)
            signals |= {"heat_pump.min_p_mw": least, "heat_pump.max_p_mw": most}
        if len(own.charger):
            buy = observation.forecast[PRICES[0]]
            signals |= charging_hours(state["charger.departure_h"], buy, area.forecast_step_s / 3600)
        self._last = state, observation, features.derived(np, own, self.graph, self._converters, signals, hours)
        return self._last[2]

    def _with_feeder(
        self, state: Signals, feeder: Floats, observation: Observation
    ) -> tuple[dict[str, Floats], dict[str, Floats]]:
        """The signals of the own elements, and the feeder-wide totals."""
        signals = self._signals(state, observation) | {"gen.merit_mw": feeder[_MEMORY.stop + self.area.rows["gen"]]}
        return signals, features.totals(feeder[:TOTALS], self.area.grid.supply_mva)
