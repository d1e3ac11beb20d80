"""The simulated links of a control period: measurements to the agents, messages among them, set-points back."""

from collections.abc import Mapping, Sequence
from operator import attrgetter

import numpy as np

from agents.devices.hold import VALID_PERIODS
from agents.devices.schedule import Schedule, merged
from agents.grid.areas import Area
from agents.grid.arrays import Floats, Signals
from agents.grid.signals import GRID_WIDE, SCHEDULE
from agents.interface.controller import ESTIMATES, EVERYONE, Message, Observation
from agents.runtime.logged_signals import signal_index
from agents.runtime.protocol.frames import Ready, Reply, Turn
from cosim.communication.counts import MEASUREMENTS, MESSAGES, SETPOINTS
from cosim.communication.links import DEVICES, Packet
from cosim.communication.router import PacketRouter, size_of
from cosim.communication.settings import MAX_COPIES
from cosim.core.clock import to_datetime
from cosim.core.events import RunEvent
from cosim.core.step import Commands, Conditions
from cosim.simulation.build import ResolvedScenario
from cosim.simulation.forecast import Forecaster
from cosim.simulation.meters import reading_ages_s
from cosim.simulation.schedule_forecast import ScheduleForecaster

_SENDER = attrgetter("sender")


class _AreaState:
    """One area's communication state: the newest measurements at its agent, and the newest set-points' age."""

    def __init__(self, area: Area, measured: list[str]) -> None:
        self.area = area
        rows = {key: area.rows[key.split(".")[0]] for key in measured}
        self.measured = self._unmeasured = {key: np.full(len(at), np.nan) for key, at in rows.items()}
        self._rows = [(key, at) for key, at in rows.items() if len(at)]
        # A branch between two areas obeys the area of its first bus, which is a transformer's high-voltage side.
        self._of_others = {x: np.flatnonzero(area.owner_of(area.own[x].bus) != area.number) for x in ("line", "trafo")}
        self.size = size_of(self.measured)
        self.measured_step, self.measured_phase = -1, 0
        self.lost_state = False
        self.sends_setpoints = self.fallen_back = False
        self.commanded_step, self.expires_step = -1, 0
        self.schedule: Schedule | None = None

    def share_of(self, readings: Signals) -> dict[str, Floats]:
        """Copies of the area's part of the whole grid's readings."""
        share = self._unmeasured.copy()
        for key, rows in self._rows:
            share[key] = readings[key][rows]
        return share

    def scatter(self, area_values: Signals, grid_values: dict[str, Floats]) -> None:
        """Copy the area's values into the arrays of the whole grid. NaN values are skipped."""
        area = self.area
        for key, values in area_values.items():
            table = key.partition(".")[0]
            rows = area.rows[table]
            if len(of_others := self._of_others.get(table, ())):
                values = values.copy()
                values[of_others] = np.nan
            if (whole := grid_values.get(key)) is not None:
                given = ~np.isnan(values)
                whole[rows[given]] = values[given]
            elif len(rows) == (count := len(area.grid[table])):
                grid_values[key] = values.astype(float)
            else:
                grid_values[key] = whole = np.full(count, np.nan)
                whole[rows] = values


class ControlLinks:
    """Turns readings into each agent's observations, and their replies into commands, over the simulated network.

    In every step, call `begin_step` first and `deliver` last. Between them, at the start of a control period, call
    `begin_period`, and then `turns` and `take_replies` for each phase from 0 on, until `period_ended`.
    Here a *phase* is a round of messages within the control period, and not a conductor of the grid.
    """

    def __init__(
        self, resolved: ResolvedScenario, areas: Sequence[Area], ready: Sequence[Ready], copies: int, can_fail: bool
    ) -> None:
        """`ready` has the rounds, forecasts and copies of a packet that each agent asks for.

        `copies` is the default number of copies. If `can_fail` is false, the links have no loss and no delay.
        """
        self._clock, self._period_steps, self.areas = resolved.clock, resolved.period_steps, areas
        ports = resolved.grid_context.ports
        self._grid_wide = [key for key in ports.present if key in GRID_WIDE]
        self._measured = [key for key in ports.present + ports.carried + ports.previous if key not in self._grid_wide]
        self.rounds = max(answer.rounds for answer in ready)
        of_profiles = [[key for key in answer.forecasts if key not in SCHEDULE] for answer in ready]
        self._forecaster = Forecaster(resolved, areas, of_profiles)
        self._schedule_readers = [k for k, answer in enumerate(ready) if set(SCHEDULE) & set(answer.forecasts)]
        self._schedule_forecaster = ScheduleForecaster(resolved)
        self._area_states = [_AreaState(area, self._measured) for area in areas]
        self._fresh_ages_s = reading_ages_s(areas[0].metering, ports, resolved.clock.step_ms / 1000)
        self.relay = PacketRouter(
            resolved.scenario.network,
            resolved.clock,
            seed=resolved.scenario.seed,
            agents=resolved.scenario.controller.agents or 1,
            period_steps=resolved.period_steps,
            rounds=self.rounds,
            copies=min(max(answer.copies for answer in ready), MAX_COPIES) or copies,
            can_fail=can_fail,
        )
        self.setpoints: dict[int, dict[str, Floats]] = {}
        """The set-points that each agent has given in this control period."""
        self.period_ended = True
        self._idle: set[int] = set()
        self._wake_rounds: dict[int, int] = {}
        """The idle agents that want to be called in a later round of this control period."""
        self._late: set[int] = set()
        """The agents that have missed a real-time deadline in this control period."""
        self._asked: set[int] = set()

    @property
    def fallen_back(self) -> list[bool]:
        """For each area, whether its devices follow their local rule because no set-point reaches them."""
        return [state.fallen_back for state in self._area_states]

    def begin_step(self, conditions: Conditions) -> None:
        """Starts a step, with its network partitions and agent crashes."""
        self._step = conditions.step
        self.time_ms = self._clock.start_ms + conditions.step * self._clock.step_ms
        self.relay.begin(conditions.step, conditions.values)
        if (wiped := conditions.values.get("agent.wiped")) is not None:
            for state, lost_state in zip(self._area_states, wiped, strict=False):
                state.lost_state |= bool(lost_state)

    def begin_period(self, readings: Signals) -> None:
        """Sends each area's readings to its agent, and issues the forecasts."""
        step = self._step
        packets = [
            Packet(DEVICES, number, state.size, state.share_of(readings), step, 0)
            for number, state in enumerate(self._area_states)
        ]
        self.relay.send(MEASUREMENTS, packets, 0)
        self._readings, self._forecasts = readings, self._forecaster.issue(self.time_ms)
        for number in self._schedule_readers:
            self._forecasts[number] |= self._schedule_forecaster.issue(self.time_ms)
        offset = to_datetime(self.time_ms, self._clock.zone).utcoffset()
        self._utc_offset_s = offset.total_seconds() if offset else 0.0
        self.setpoints = {number: {} for number, down in enumerate(self.relay.down) if not down}
        self.period_ended, self._idle, self._late, self._wake_rounds = False, set(), set(), {}

    def turns(self, phase: int) -> dict[int, Turn]:
        """What has reached each agent in this phase. One that has crashed, or is idle and got nothing, has no turn."""
        updated, inboxes = self._take_measurements(phase), self._take_messages(phase)
        turns = {}
        for number in self.setpoints:
            is_due = inboxes[number] or number in updated or self._wake_rounds.get(number) == phase
            if number in self._idle and not is_due:
                continue
            self._wake_rounds.pop(number, None)
            state, observation = self._area_states[number], None
            if phase == 0 or number in updated:
                values = state.measured | {key: self._readings[key].copy() for key in self._grid_wide}
                observation = Observation(
                    self.time_ms / 1000, phase, values, self._ages_s(state), self._forecasts[number], self._utc_offset_s
                )
            turns[number] = Turn(observation, inboxes[number], state.lost_state, phase)
            state.lost_state = False
        self._asked = set(turns)
        return turns

    def take_replies(self, phase: int, replies: Mapping[int, Reply], commands: Commands) -> None:
        """Sends the agents' messages, and after the last phase their set-points. `commands` gets their reports."""
        step, setpoints = self._step, self.setpoints
        # What is sent in the last round is due in the next period.
        self._send_messages(replies, step, phase + 1)
        for number, reply in replies.items():
            if reply.idle and phase < reply.wake_round <= self.rounds:
                self._wake_rounds[number] = reply.wake_round
            if reply.setpoints:
                setpoints[number] = merged(setpoints[number], reply.setpoints)
            for name, values in reply.estimates.items():
                if name in ESTIMATES:
                    self._area_states[number].scatter({name: values}, commands.estimates)
                else:
                    commands.logged[number, name] = signal_index(name, values, self.areas[number]), values
            for e in reply.events:
                commands.events.append(RunEvent(self.time_ms, "agent", e.kind, e.target, e.index, e.detail))
        self._late |= self._asked - replies.keys()
        self._idle = (self._idle - self._asked) | {number for number, reply in replies.items() if reply.idle}
        self.period_ended = phase >= self.rounds or self._nothing_left()
        if self.period_ended:
            self._send_setpoints()

    def _nothing_left(self) -> bool:
        """Whether all agents that still answer are idle, and no packet can reach one in this control period."""
        if self._wake_rounds or not self._idle or len(self._idle | self._late) < len(self.setpoints):
            return False
        return not any(self.relay.arrives_by(kind, self.rounds) for kind in (MESSAGES, MEASUREMENTS))

    def _send_setpoints(self) -> None:
        """Send the set-points. They always count as sent in the last phase, so an early end changes no result."""
        self.setpoints = {number: given for number, given in self.setpoints.items() if number not in self._late}
        for state in self._area_states if self._late else ():
            # A missed real-time deadline, unlike a simulated loss, ends the schedules, so the set-points expire.
            state.schedule = None
        packets, phase = [], self.rounds + 1
        for number, given in self.setpoints.items():
            self._area_states[number].sends_setpoints = bool(given)
            if given:
                packets.append(Packet(number, DEVICES, size_of(given), given, self._step, phase))
        self.relay.send(SETPOINTS, packets, phase)

    def deliver(self, commands: Commands) -> None:
        """Puts the set-points that reach the devices in this step into `commands`."""
        step, time_ms = self._step, self.time_ms
        for packet in self.relay.receive(SETPOINTS, self.rounds + 1):
            if packet.step > (state := self._area_states[packet.sender]).commanded_step:
                state.commanded_step = packet.step
                state.schedule = Schedule(packet.content, packet.step, self._period_steps)
                self._follow_schedule(state, commands)
        for number, state in enumerate(self._area_states):
            self._follow_schedule(state, commands)
            if (in_fallback := state.sends_setpoints and step >= state.expires_step) != state.fallen_back:
                state.fallen_back = in_fallback
                kind, detail = ("fallback", "follow their local rule") if in_fallback else ("resumed", "obey it again")
                commands.events.append(RunEvent(time_ms, "network", kind, "agent", number, f"its devices {detail}"))

    def _follow_schedule(self, state: _AreaState, commands: Commands) -> None:
        if state.schedule is not None and (due := state.schedule.due(self._step)):
            state.expires_step = self._step + VALID_PERIODS * self._period_steps
            state.scatter(due, commands.setpoints)

    def _take_measurements(self, phase: int) -> set[int]:
        """Receive the measurements that arrive in this round. Returns the agents that now have newer ones."""
        updated = set()
        for packet in self.relay.receive(MEASUREMENTS, phase):
            if packet.step > (state := self._area_states[packet.receiver]).measured_step:
                state.measured, state.measured_step, state.measured_phase = packet.content, packet.step, phase
                updated.add(packet.receiver)
        return updated

    def _ages_s(self, state: _AreaState) -> dict[str, float]:
        """The age in seconds of an agent's measurements, by `table.column`."""
        if not (age_s := self.relay.age_s(state.measured_step, 0, state.measured_phase)):
            return self._fresh_ages_s
        return {key: age_s + self._fresh_ages_s.get(key, 0.0) for key in self._measured}

    def _take_messages(self, phase: int) -> list[list[Message]]:
        inboxes: list[list[Message]] = [[] for _ in self.areas]
        for packet in sorted(self.relay.receive(MESSAGES, phase), key=_SENDER):
            age_s = self.relay.age_s(packet.step, packet.phase, phase)
            inboxes[packet.receiver].append(Message(packet.sender, age_s, dict(packet.content)))
        return inboxes

    def _send_messages(self, replies: Mapping[int, Reply], step: int, phase: int) -> None:
        packets = []
        for sender, reply in replies.items():
            for address, data in reply.outbox.items():
                size = size_of(data)
                receivers = [k for k in range(len(self.areas)) if k != sender] if address == EVERYONE else [address]
                packets += [Packet(sender, receiver, size, data, step, phase) for receiver in receivers]
        if packets:
            self.relay.send(MESSAGES, packets, phase, (step + self._period_steps, 0) if phase > self.rounds else None)
