"""The work that one agent does for the whole feeder: the state estimate, the plan and the safety step."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from agents.devices.schedule import present
from agents.estimation import Estimate, StateEstimator
from agents.estimation.estimate import Uncertainty
from agents.grid.areas import Area
from agents.grid.arrays import Floats, Signals
from agents.grid.signals import GRID_WIDE
from agents.grid.state import default_state
from agents.interface.controller import TOTAL_FORECASTS, Event, Observation
from agents.objectnet.area_policy import AreaPolicy
from agents.objectnet.battery_headroom import BatteryHeadroom
from agents.objectnet.commands import CommandSplitter
from agents.objectnet.features import GENERATORS
from agents.objectnet.feeder_record import FeederRecord, FeederRecords, shifted
from agents.objectnet.model import NoNetwork, ObjectNetModel
from agents.objectnet.passes import whole_grid_passes
from agents.objectnet.reports import Report, ReportFormat
from agents.objectnet.unreached import ExtrapolationErrors, still_held, with_fixed_devices
from agents.powerflow.interface import Flow
from agents.robust import PERIODS_AHEAD

RECORD = "record"
"""The name of the packed `FeederRecord`, in an agent's state and in a message."""
MAX_UNMEASURED_PERIODS = 8
"""After this long without a measurement, an area's devices are left to their local rule."""
_NEEDS_SUPPLY = {
    "load": ("p_mw", "q_mvar"),
    "sgen": ("p_available_mw",),
    "storage": ("in_service",),
    "heat_pump": ("thermostat_p_mw",),
}


class Evaluation(NamedTuple):
    """The network's result for the whole grid; see `AreaPolicy`."""

    feeder: Floats
    outputs: Floats
    feeder_outputs: Floats


@dataclass(frozen=True)
class Outcome:
    """What the coordinator has decided in one period."""

    commands: dict[int, Floats]
    """For `read_commands`, by area."""
    memory: Floats
    """The agents' memory for the next period."""
    events: list[Event]


class Coordinator:
    """Decides for all areas that have reported. It keeps its record and its estimator's state in `state`, in place."""

    def __init__(self, area: Area, model: ObjectNetModel | NoNetwork, report_format: ReportFormat) -> None:
        self._area, self._format = area, report_format
        whole = replace(area, number=0, owner=np.zeros_like(area.owner))
        self._policy, self._estimator = AreaPolicy(whole, model), StateEstimator(whole)
        self._records, self._splitter = FeederRecords(area, report_format), CommandSplitter(area)
        self._headroom = BatteryHeadroom(whole) if area.grid.phases else None
        self._state_keys = list(default_state(area.grid))
        owner = np.concatenate([area.owner_of(area.grid[table].bus) for table in GENERATORS])
        self._output_rows = np.argsort(np.argsort(owner, kind="stable"))

    @cached_property
    def _extrapolation_errors(self) -> ExtrapolationErrors:
        return ExtrapolationErrors(self._area.grid)

    def joined_outputs(self, outputs: Mapping[int, Floats]) -> Floats:
        """The outputs of the whole grid's generator objects, from the flat outputs of each area."""
        in_order = np.concatenate([outputs[number] for number in range(self._area.count)], dtype=np.float32)
        return in_order.reshape(-1, self._policy.outputs)[self._output_rows]

    def decide(
        self,
        state: dict[str, Floats],
        own: Observation,
        reports: Mapping[int, Report],
        memory: Floats,
        evaluation: Evaluation | None,
    ) -> Outcome:
        """One period's set-points, from each area's newest report and the coordinator's `own` observation.

        `evaluation` is the result of the areas' passes. Without it, the coordinator evaluates the network itself.
        """
        area, records, time_s = self._area, self._records, own.time_s
        record = records.updated(records.unpacked(state.get(RECORD)), reports, time_s)
        estimate, record = self._estimate(state, own, record, reports)
        observation = self._observation(own, record)
        flow = estimate.flows(observation.values)
        present_state = self._supplied(observation.values, flow)
        if evaluation is None or not flow.supplies_all:
            evaluation = self._evaluate(present_state, observation, memory)
        plan = self._plan(present_state, evaluation, observation)
        memory = self._policy.next_memory(evaluation.feeder, evaluation.feeder_outputs)

        commanded = np.zeros(area.count, bool)
        commanded[[number for number, report in reports.items() if report.sent_s == time_s]] = True
        commanded &= time_s - record.measured_s <= MAX_UNMEASURED_PERIODS * area.period_s
        ahead = self._ahead(own, record, plan, memory, flow) if area.lossy else []
        if not commanded.all():
            buses = ~commanded[area.owner], still_held(area, record)[area.owner]
            restricted, plan = with_fixed_devices(estimate.area, *buses, record, present_state, plan)
            estimate = replace(estimate, area=restricted)
        events: list[Event] = []
        current = (record.measured_s == time_s).all() and not area.metering.partial
        estimate = replace(estimate, uncertainty=estimate.uncertainty or self._uncertainty(record, present_state))
        setpoints = estimate.safe_setpoints(plan, events, ahead, bool(current))

        now = present(setpoints)
        commanded_s = np.where(commanded, time_s, record.commanded_s)
        record = replace(record, commanded_s=commanded_s, storage_mw=now["storage.p_mw"], sgen_mvar=now["sgen.q_mvar"])
        state |= {RECORD: record.packed(), **estimate.state(now)}
        commands = setpoints | self._policy.estimates(evaluation.outputs)
        return Outcome(self._splitter.split(commands, np.flatnonzero(commanded).tolist()), memory, events)

    def _estimate(
        self, state: dict[str, Floats], own: Observation, record: FeederRecord, reports: Mapping[int, Report]
    ) -> tuple[Estimate, FeederRecord]:
        """The estimator's result, and the record with its state estimate."""
        estimator, records = self._estimator, self._records
        if not estimator.active:
            return estimator.update(state, own), record
        if not any(key.startswith("estimator.") for key in state):
            state |= estimator.initial_state()
        # One observation has one age for each signal, so it takes only the newest measurements.
        newest = max(reports.values(), key=lambda report: (report.measured_s, report.sent_s))
        measured = records.joined(each for each in reports.items() if each[1].measured_s == newest.measured_s)
        ages_s = dict(zip(self._format.keys, (newest.ages_s + own.time_s - newest.sent_s).tolist(), strict=True))
        issued = records.joined(each for each in reports.items() if each[1].sent_s == own.time_s)
        expected = records.signals(record.values)
        forecast = {
            key: np.where(np.isnan(values), expected[key], values)[None]
            for key, values in records.element_forecasts(issued).items()
        }
        values = records.signals(measured) | {key: own[key] for key in GRID_WIDE if key in own.values}
        estimate = estimator.update(state, replace(own, values=values, ages_s=ages_s, forecast=forecast))
        return estimate, records.with_state(record, {key: estimate.observation[key] for key in self._format.keys})

    def _uncertainty(self, record: FeederRecord, state: Signals) -> Uncertainty | None:
        """The uncertainty from lost packets or unreachable areas under complete metering, or None if there is none."""
        area, stale = self._area, record.measured_s < record.time_s
        if not area.lossy:
            return self._extrapolation_errors.out_of_contact(stale[area.owner], state) if stale.any() else None
        # Robust set-points allow for lost packets but do not move generators, so a grid with those needs margins.
        has_generators = any(commanded.any() for commanded in area.grid.commanded_sources.values())
        return self._extrapolation_errors.of_lost_packets(record, state) if has_generators else None

    def _observation(self, own: Observation, record: FeederRecord) -> Observation:
        """The observation of the whole grid at the time of the record."""
        seconds, step_s = record.time_s - own.time_s, self._area.forecast_step_s
        forecast = {key: shifted(own.forecast[key], seconds, step_s) for key in self._policy.forecasts}
        forecast |= zip(TOTAL_FORECASTS, record.forecasts.sum(0), strict=True)
        values = self._records.signals(record.values) | {key: own[key] for key in GRID_WIDE if key in own.values}
        return Observation(record.time_s, 0, values, {}, forecast, own.utc_offset_s)

    def _supplied(self, signals: Signals, flow: Flow) -> dict[str, Floats]:
        """The state estimate, in which devices without supply neither draw nor give power."""
        state = {key: signals[key] for key in self._state_keys}
        for table, columns in () if flow.supplies_all else _NEEDS_SUPPLY.items():
            state |= {f"{table}.{column}": state[f"{table}.{column}"] * flow.supplied[table] for column in columns}
        return state

    def _evaluate(self, state: Signals, observation: Observation, memory: Floats) -> Evaluation:
        policy = self._policy
        feeder = policy.feeder(policy.partial_sums(state, observation), memory, observation)
        last = whole_grid_passes(policy, policy.inputs(state, feeder, observation))
        return Evaluation(feeder, last.outputs, last.feeder_outputs)

    def _plan(self, state: Signals, evaluation: Evaluation, observation: Observation) -> dict[str, Floats]:
        plan = self._policy.plan(state, *evaluation, observation)
        if self._headroom and self._headroom.applies:
            plan |= self._headroom.changes(plan, *self._policy.expected_mw(evaluation.feeder, observation))
        return plan

    def _ahead(
        self, own: Observation, record: FeederRecord, plan: Signals, memory: Floats, flow: Flow
    ) -> list[Signals]:
        """The expected state and the plan of each of the next periods."""
        plans = [plan]
        for _ in range(PERIODS_AHEAD):
            record = replace(record, storage_mw=plans[-1]["storage.p_mw"])
            record = self._records.extrapolated(record, record.time_s + self._area.period_s)
            observation = self._observation(own, record)
            state = self._supplied(observation.values, flow)
            plans.append(self._plan(state, self._evaluate(state, observation, memory), observation))
        return plans[1:]
