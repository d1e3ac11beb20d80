"""`tracking`: the plan of `mpc` every 15 minutes, followed at the substation in each control period."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from agents.estimation import Estimate
from agents.grid.areas import Area
from agents.grid.arrays import Floats, Signals
from agents.grid.signals import SCHEDULE, SETPOINTS
from agents.interface.controller import Decision, Event, Message, Observation, State, last_valid
from agents.optimal import dispatch
from agents.optimal.dispatchable_units import battery_range_mvar
from agents.optimal.mpc import Mpc
from agents.safety.controls import BATTERY_ROOM, REACTIVE_ROOM
from agents.safety.cost import BATTERY_DEVIATION
from agents.tracking.flexibility import Flexibility
from agents.tracking.followers import Adaptive, Follower, ProportionalIntegral
from agents.tracking.margins import Margins
from agents.tracking.reactive import ReactivePower
from agents.tracking.reference import bands, reference_of
from agents.tracking.response import kept_periods, periods_ago

FOLLOWERS = ("adaptive", "pi")
PI_GAINS = ("kp", "ki_per_s", "feed_forward")
MAX_GAIN = 1000.0
BATTERY_WEIGHT = 0.8
"""The safety step's weight on a change of a battery's power: below that of curtailment, but above any losses saved."""


class Tracking(Mpc):
    """Plans in each interval of the forecast, and when a schedule begins or ends. In between, it follows that plan.

    `follower` is `adaptive` or `pi`. The gains are those of `pi`, whose integral adds half the error in each
    period unless `ki_per_s` is given.
    """

    needs_each_setpoint = True

    def __init__(
        self,
        area: Area,
        groups: int = 8,
        horizon_value: str = "prices",
        follower: str = "adaptive",
        kp: float = 0.0,
        ki_per_s: float | None = None,
        feed_forward: float = 0.0,
    ) -> None:
        super().__init__(area, groups, horizon_value)
        gains = kp, 0.5 / area.period_s if ki_per_s is None else ki_per_s, feed_forward
        self._follower: Follower = ProportionalIntegral(area, *gains) if follower == "pi" else Adaptive(area)
        self._margins, self._reactive = Margins(area, kept_periods(area)), ReactivePower(area)

    @classmethod
    def invalid_params(cls, params: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
        yield from super().invalid_params(params)
        if (follower := params.get("follower", FOLLOWERS[0])) not in FOLLOWERS:
            yield "follower", f"must be {' or '.join(FOLLOWERS)}, not {follower!r:.40}"
        for name in filter(params.__contains__, PI_GAINS):
            if follower != "pi":
                yield name, "is a gain of the PI controller; remove it, or add `follower: pi`"
            elif type(params[name]) not in (int, float) or not 0 <= params[name] <= MAX_GAIN:
                yield name, f"must be a number from 0 to {MAX_GAIN:,g}, not {params[name]!r:.40}"

    def initial_state(self) -> dict[str, Floats]:
        own = self._follower.initial_state() | self._margins.initial_state() | self._reactive.initial_state()
        return super().initial_state() | own

    def step(self, state: State, observation: Observation, inbox: Sequence[Message]) -> Decision:
        area, follower, present = self.area, self._follower, self._estimator.update(state, observation)
        estimate = last_valid({key: state[key] for key in self._known}, present.observation)
        kept, logged, exchange_mw = {**state, **estimate}, {}, None
        if self._plan_is_due(state, estimate, present.observation):
            exchange_mw = self._plan(kept, present)
            value = np.full(len(area.grid.storage), kept["reference.stored_eur_per_kwh"])
            logged = follower.logged(state) | {"storage.value_eur_per_kwh": value}
        point = self._planned_point(kept, estimate)
        flow = present.flows(point)
        devices = Flexibility.of(area, flow, point, present.observation.ages_s.get("load.p_mw", 0.0))
        if exchange_mw is not None:
            follower.restart(kept, devices, exchange_mw)
        wanted, reachable = follower.wanted(kept, devices, bands(area, kept, estimate), observation)

        if (row := periods_ago(area, observation.ages_s.get("bus.vm_pu", 0.0))) is not None:
            kept |= self._margins.updated(kept, observation.values, row)
        kept |= self._reactive.updated(kept, observation)
        point, events = self._with_powers(point, wanted, reachable, self._reactive.room_mvar(kept, flow)), list[Event]()
        margins = self._margins.of(kept, flow)
        commands = present.safe_setpoints(point, events, current=present.is_current, least_margins=margins)
        safe = _operating_point(point, commands)
        kept |= self._margins.predicted(kept, present.flows(safe), safe)

        powers = follower.setpoints(kept, devices, wanted, np.append(-safe["storage.p_mw"], safe["sgen.p_mw"]))
        commands |= self._lag_compensated(safe, point, commands, powers)
        commands |= self._reactive.lag_compensated(kept, flow, _operating_point(safe, commands), commands)
        return Decision(kept | present.state(commands), setpoints=commands, events=events, estimates=logged)

    def _plan_is_due(self, state: State, estimate: Signals, observation: Observation) -> bool:
        if "slot_s" not in state or observation.time_s - state["slot_s"] > self.area.forecast_step_s - 1e-3:
            return True
        if not state["plan_was_measured"] and _is_measured(observation):
            return True
        return any(estimate[key] != state[key] for key in SCHEDULE[1:] if key in estimate)

    def _plan(self, state: dict[str, Floats], present: Estimate) -> float:
        """Puts a new plan and its reference into `state`. Returns the exchange of its first step on the AC model."""
        planned = self.planned(state, present)
        exchange_mw = float(self._planner.flows(dispatch.as_plan(planned.point)).exchange_mw[0])
        setpoints = dispatch.setpoints(self.area.grid, planned.point)
        state |= planned.state | reference_of(self.area, planned, exchange_mw)
        state |= {f"planned.{key}": setpoints[key] for key in SETPOINTS if key in setpoints}
        state["plan_was_measured"] = np.array(float(_is_measured(present.observation)))
        return exchange_mw

    def _planned_point(self, state: dict[str, Floats], estimate: Signals) -> dict[str, Floats]:
        """The present state with the planned set-points. A tap is sent its planned position once."""
        point = {**estimate, "heat_pump.p_mw": estimate["heat_pump.thermostat_p_mw"]}
        for key in SETPOINTS:
            if (planned := state.get(f"planned.{key}")) is not None:
                point[key] = np.where(np.isnan(planned), point.get(key, planned), planned)
        state.pop("planned.trafo.tap_pos", None)
        point["charger.p_mw"] = point["charger.p_mw"].clip(point["charger.min_p_mw"], point["charger.max_p_mw"])
        point["heat_pump.p_mw"] = np.minimum(point["heat_pump.p_mw"], point["heat_pump.max_p_mw"])
        return point

    def _with_powers(
        self, point: Signals, powers_mw: Floats, reachable: Flexibility, room_mvar: Floats
    ) -> dict[str, Floats]:
        """The point as the devices can reach it in this period, with the powers of a `Flexibility`."""
        storage = self.area.grid.storage
        fed_mw, output_mw = np.split(powers_mw, [len(storage)])
        least, most = battery_range_mvar(storage, fed_mw, point["storage.in_service"])
        reachable_mw = np.where(self.area.grid.sgen.firm, point["sgen.p_available_mw"], reachable.high[len(storage) :])
        planned_mvar = np.append(np.clip(-point["storage.q_mvar"], least, most), point["sgen.q_mvar"])
        fed_mvar, output_mvar = np.split(planned_mvar.clip(*room_mvar), [len(storage)])
        inverters = {"sgen.p_mw": output_mw, "sgen.q_mvar": output_mvar, "sgen.p_available_mw": reachable_mw}
        batteries = {"storage.p_mw": -fed_mw, "storage.q_mvar": -fed_mvar}
        batteries[BATTERY_ROOM] = np.array([-reachable.low, reachable.high])[:, : len(storage)]
        batteries[BATTERY_DEVIATION] = np.full(len(storage), BATTERY_WEIGHT)
        return {**point, **batteries, **inverters, REACTIVE_ROOM: room_mvar}

    def _lag_compensated(
        self, safe: Signals, wanted: Signals, commands: Signals, powers_mw: Floats
    ) -> dict[str, Floats]:
        """The `commands` that must change so that slow devices reach `safe`. `powers_mw` are the follower's set-points.

        On a lossy network each command has further rows, which change with the first.
        """
        storage = self.area.grid.storage
        fed_mw, caps_mw = np.split(powers_mw, [len(storage)])
        curtailed = (safe["sgen.p_mw"] < safe["sgen.p_available_mw"]) & ~self.area.grid.sgen.firm
        lead_mw = np.where(curtailed, caps_mw - safe["sgen.p_mw"], 0.0)
        changed = {"storage.p_mw": commands["storage.p_mw"] - fed_mw - safe["storage.p_mw"]}
        changed["sgen.p_mw"] = (commands["sgen.p_mw"] + lead_mw).clip(min=0)
        if len(storage) and np.array_equal(safe["storage.q_mvar"], wanted["storage.q_mvar"]):
            # Reactive power that no limit needs must not keep a battery from its active power.
            least, most = battery_range_mvar(storage, fed_mw, safe["storage.in_service"])
            changed["storage.q_mvar"] = commands["storage.q_mvar"].clip(-most, -least)
        return changed


def _is_measured(observation: Observation) -> bool:
    return bool(observation.valid("load.p_mw").any() or observation.valid("sgen.p_available_mw").any())


def _operating_point(point: Signals, commands: Signals) -> dict[str, Floats]:
    """The point under this period's commands. It keeps its own value for a device that gets none."""
    first = {key: np.atleast_2d(rows)[0] for key, rows in commands.items() if key in point}
    point = {**point, **{key: np.where(np.isnan(row), point[key], row) for key, row in first.items()}}
    return {**point, "sgen.p_mw": np.minimum(point["sgen.p_mw"], point["sgen.p_available_mw"])}
