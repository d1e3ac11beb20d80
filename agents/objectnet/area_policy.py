"""What an agent decides for its own area. It sends no message: the caller carries the vectors between the areas.

1. `partial_sums`: each area's part of the feeder-wide sums. The caller adds them up.
2. `feeder`: the feeder-wide inputs from those sums. One agent computes them for all.
3. `inputs`, then `one_pass` for each pass of the network. Between two passes the caller adds up the pooled hidden
   states, and fetches the hidden states at the far ends of the wires (lines and transformers).
4. `plan`: the set-points of the area's own devices, before the safety step.

`state` is always the area's state estimate: the keys of `default_state(area.own)`, with no value missing.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from agents.devices.heat_pump import with_heat_pumps_mw
from agents.grid.areas import Area
from agents.grid.arrays import Floats, Signals
from agents.interface.controller import TOTAL_FORECASTS, Observation
from agents.objectnet import actions, features
from agents.objectnet.forecast_features import Fleet, charging_hours, summarise_forecast
from agents.objectnet.model import ObjectNetModel

PRICES = ("price.import_eur_per_kwh", "price.export_eur_per_kwh")
UNIT_EUR_PER_KWH = 0.1
"""What an output of 1 from the critic adds to the cost of a stored kWh."""
PLANNED = ("charger.p_mw", "storage.p_mw")
"""The set-points whose feeder-wide sums `plan` reads. Batteries follow the first sum, and curtailment follows both."""
_THERMOSTAT = "heat_pump.thermostat_p_mw"
_TOTALS = len(features.SUMS + features.FLEET)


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

    forecasts = TOTAL_FORECASTS + PRICES
    """The forecasts that it reads from an observation."""

    def __init__(self, area: Area, model: ObjectNetModel) -> None:
        self.area, self.model, grid = area, model, area.grid
        self.outputs = actions.OUTPUTS + model.gives_costate
        self.graph = graph = features.object_graph(area)
        self._near_mvar = actions.near_mvar(area.own)
        self._supply_taps = (features.supply_taps(grid) * np.sign(grid.trafo.lift_pu))[area.rows["trafo"]]
        self._fleet = fleet_of(area, np.zeros(()), np.zeros(()))
        self._mvar_elsewhere = actions.controllable_mvar(np, grid).sum() - actions.controllable_mvar(np, area.own).sum()
        self._fixed = {name: getattr(graph, name) for name in ("load_at", "generator_at", "wire_at")}
        for kind in ("load", "generator", "wire", "bus"):
            self._fixed[f"{kind}_weight"] = getattr(graph, f"{kind}_weight").astype(np.float32)[:, None]
        hidden = model.hidden
        shapes = {"y": (len(area.own.bus), hidden), "y_far": (len(graph.wire_far), hidden), "pooled": (hidden,)}
        self._no_field = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}

    def initial_memory(self) -> Floats:
        """The feeder's time-lagged memory before the first period."""
        return np.zeros(features.MEMORY)

    def next_memory(self, memory: Floats, feeder_outputs: Floats) -> Floats:
        """The memory for the next period."""
        return actions.next_memory(np, memory, feeder_outputs)

    def partial_sums(self, state: Signals, observation: Observation) -> Floats:
        """This area's part of the feeder-wide sums, with its forecasts. Its length is the same in every area."""
        area = self.area
        losses = np.concatenate([observation["line.pl_mw"], observation["trafo.pl_mw"]])
        signals = self._signals(state) | {"wire.pl_mw": np.where(np.isnan(losses), 0.0, losses)}
        sums = features.partial_sums(np, self.graph, signals, self._batteries(state))
        generators = np.zeros((2, len(area.grid.gen)))
        generators[:, area.rows["gen"]] = state["gen.p_mw"], state["gen.in_service"]
        load_mw, sgen_mw = (observation.forecast[key] for key in TOTAL_FORECASTS)
        return np.concatenate([sums, generators.ravel(), load_mw + state[_THERMOSTAT].sum(), sgen_mw])

    def feeder(self, sums: Floats, memory: Floats, observation: Observation) -> Floats:
        """The vector that every area needs for `inputs` and `plan`. Of `observation` it reads the time and prices."""
        area, generators = self.area, len(self.area.grid.gen)
        total = features.totals(sums[:_TOTALS], area.grid.supply_mva)
        schedule_mw, running = sums[_TOTALS:][: 2 * generators].reshape(2, generators)
        forecast = sums[_TOTALS + 2 * generators :].reshape(2, -1).copy()
        forecast[0] += total["losses_mw"]
        prices = np.array([observation.forecast[key] for key in PRICES])
        signals = {
            **dict(zip(PRICES, prices[:, :1], strict=True)),
            "year": np.array([observation.time_s / features.YEAR_S % 1]),
            "memory": memory,
            "outlook": summarise_forecast(
                replace(self._fleet, power_mw=total["power_mw"][0], capacity_mwh=total["capacity_mwh"][0]),
                np.concatenate([total["load_mw"] + total["losses_mw"], total["sgen_mw"]]),
                forecast,
                prices,
                area.forecast_step_s / 3600,
            ),
        }
        merit_mw = actions.merit_order(area.grid, -total["surplus_mw"], schedule_mw, running, prices[0, :1])
        return np.concatenate([sums[:_TOTALS], merit_mw, features.feeder(np, area, signals, total)])

    def inputs(self, state: Signals, feeder: Floats, observation: Observation) -> dict[str, Floats]:
        """The network's inputs for all passes of this period, with neutral values in place of missing measurements."""
        signals, total = self._with_feeder(state, feeder, observation)
        vm_pu = observation["bus.vm_pu"]
        loading = np.concatenate([observation["line.loading_percent"], observation["trafo.loading_percent"]])
        signals |= {
            "bus.vm_pu": np.where(np.isnan(vm_pu), 1.0, vm_pu),
            "wire.loading_percent": np.where(np.isnan(loading), 0.0, loading),
            "wire.in_service": np.concatenate([state["line.in_service"], state["trafo.in_service"]]),
        }
        x = features.objects(np, self.area.own, self.graph, signals, self._batteries(state), total["soc"])
        x["feeder"] = feeder[_TOTALS + len(self.area.grid.gen) :]
        return {kind: values.astype(np.float32, order="C") for kind, values in x.items()}

    def one_pass(self, inputs: Signals, field: Signals | None = None) -> Pass:
        """One pass of the network.

        After the first, `field` has the pass before as float32: this area's `y`, the `y_far` of the buses
        `graph.wire_far`, and the sum `pooled` over all areas.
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

        `elsewhere_mw` holds the sums of PLANNED over all other areas. Of `observation` it reads the time and prices.
        """
        area, trafo = self.area, self.area.own.trafo
        signals, total = self._with_feeder(state, feeder, observation)
        if not np.isfinite(outputs).all():
            outputs = np.nan_to_num(outputs)
        elsewhere = actions.Elsewhere(*elsewhere_mw, self._mvar_elsewhere)
        plan = {**state, "gen.p_scheduled_mw": state["gen.p_mw"], **{key: signals[key] for key in PRICES}}
        plan |= actions.setpoints(np, area, area.own, signals, self._batteries(state), total, outputs, elsewhere)
        if move := actions.TAP_MOVES[feeder_outputs[features.MEMORY :].argmax()]:
            moved = (plan["trafo.tap_pos"] + move * self._supply_taps).clip(trafo.tap_min, trafo.tap_max)
            plan["trafo.tap_pos"] = np.where(self._supply_taps, moved, plan["trafo.tap_pos"])
        return plan

    def estimates(self, outputs: Floats) -> dict[str, Floats]:
        """For `Decision.estimates`: the value of stored energy in each battery, if the model has a critic."""
        if not self.model.gives_costate:
            return {}
        own = self.area.own
        costate = outputs[len(own.sgen) :][: len(own.storage), -1].astype(float)
        return {"storage.value_eur_per_kwh": self.area.objective.stored_eur_per_kwh - UNIT_EUR_PER_KWH * costate}

    def _batteries(self, state: Signals) -> dict[str, Floats]:
        return features.batteries(self.area.own, state, self.area.period_s / 3600)

    def _signals(self, state: Signals) -> dict[str, Floats]:
        """The state as the networks see it: they take heat pumps for loads."""
        if not len(self.area.own.heat_pump):
            return dict(state)
        return {**state, "load.p_mw": with_heat_pumps_mw(self.area.own, state["load.p_mw"], state[_THERMOSTAT])}

    def _with_feeder(
        self, state: Signals, feeder: Floats, observation: Observation
    ) -> tuple[dict[str, Floats], dict[str, Floats]]:
        """The signals of the own elements, and the feeder-wide totals."""
        area, signals = self.area, self._signals(state)
        signals |= {key: observation.forecast[key][:1] for key in PRICES}
        signals["gen.merit_mw"] = feeder[_TOTALS + area.rows["gen"]]
        signals["sgen.near_mvar"] = self._near_mvar(state["load.q_mvar"])
        if len(area.own.charger):
            buy = observation.forecast[PRICES[0]]
            signals |= charging_hours(state["charger.departure_h"], buy, area.forecast_step_s / 3600)
        return signals, features.totals(feeder[:_TOTALS], area.grid.supply_mva)


def fleet_of(area: Area, power_mw: Floats, capacity_mwh: Floats) -> Fleet:
    """The feeder's batteries as one equivalent battery with this power and usable capacity."""
    storage, objective = area.grid.storage, area.objective
    return Fleet(
        power_mw=power_mw,
        capacity_mwh=capacity_mwh,
        efficiency=float(storage.efficiency @ storage.max_e_mwh / storage.max_e_mwh.sum()) if len(storage) else 1.0,
        supply_mva=area.supply_limit_mva,
        wear_eur_per_kwh=objective.wear_eur_per_kwh,
        stored_eur_per_kwh=objective.stored_eur_per_kwh,
    )
