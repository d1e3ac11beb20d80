"""A control period: the agents get measurements, exchange messages, and send set-points to the devices."""

from collections.abc import Iterator
from typing import TypeVar

import numpy as np

from agents.grid.areas import Area
from agents.grid.arrays import Floats, Signals
from agents.grid.signals import GRID_WIDE
from agents.interface.controller import EVERYONE, Message, Observation
from agents.interface.registry import BUILT_IN, fingerprint, module_checksums, wire_name
from agents.runtime.protocol.frames import Failure, Order, Ready, Reply, Setup, Turn
from agents.runtime.transports import Transport
from cosim.communication.counts import MEASUREMENTS, MESSAGES, SETPOINTS
from cosim.communication.links import DEVICES, Packet
from cosim.communication.router import PacketRouter, size_of
from cosim.communication.settings import MAX_COPIES
from cosim.core.events import RunEvent
from cosim.core.step import Commands, Conditions, Readings
from cosim.models.steady_state.devices import VALID_PERIODS
from cosim.simulation.build import ResolvedScenario
from cosim.simulation.controller_setup import declared_class, params_of
from cosim.simulation.environment import true_future
from cosim.simulation.forecast import Forecaster

Answer = TypeVar("Answer", Ready, Reply)


class AgentFailed(Exception):
    """An agent raised an error, timed out or gave an invalid answer. `traceback` is the agent's own."""

    def __init__(self, message: str, traceback: str) -> None:
        super().__init__(message)
        self.traceback = traceback


class _AreaState:
    """One area's communication state: the newest measurements at its agent, and the newest set-points' age."""

    def __init__(self, area: Area, measured: list[str]) -> None:
        self.area = area
        self.rows = {key: area.rows[key.split(".")[0]] for key in measured}
        self.measured = {key: np.full(len(rows), np.nan) for key, rows in self.rows.items()}
        self.size = size_of(self.measured)
        self.measured_step, self.measured_phase = -1, 0
        self.lost_state = False
        self.sends_setpoints = self.fallen_back = False
        self.commanded_step, self.expires_step = -1, 0


class Control:
    """A run's side of its agents: it starts them, and carries their data over the simulated network."""

    def __init__(self, resolved: ResolvedScenario, transport: Transport) -> None:
        self._resolved, self._transport, self.areas = resolved, transport, resolved.areas()
        ports = resolved.model.ports
        self._period_steps = resolved.period_steps
        self._grid_wide = [key for key in ports.present if key in GRID_WIDE]
        self._measured = [key for key in ports.present + ports.carried + ports.previous if key not in self._grid_wide]
        settings = resolved.scenario.controller
        params, declared = params_of(settings), declared_class(settings)
        if declared.knows_future:
            params["future"] = true_future(resolved)
        kind, checksums = wire_name(settings.kind), (fingerprint(settings.kind), module_checksums(settings.kind))
        ready = self._ask({area.number: Setup(kind, area, params, *checksums) for area in self.areas}, Ready).values()
        self._rounds = max(answer.rounds for answer in ready)
        self._forecaster = Forecaster(resolved, self.areas, [answer.forecasts for answer in ready])
        self._area_states = [_AreaState(area, self._measured) for area in self.areas]
        self._fresh_ages_s = dict.fromkeys(ports.previous, resolved.clock.step_ms / 1000)
        self.relay = PacketRouter(
            resolved.scenario.network,
            resolved.clock,
            seed=resolved.scenario.seed,
            agents=settings.agents or 1,
            period_steps=resolved.period_steps,
            rounds=self._rounds,
            copies=min(max(answer.copies for answer in ready), MAX_COPIES) or declared.copies,
            can_fail=declared.uses_network,
        )
        self._answered = False
        self._gave_number: dict[str, bool] = {}
        """For each kind of set-point that an agent has given, whether it was ever other than NaN."""

    @property
    def fallen_back(self) -> list[bool]:
        """For each area, whether its devices follow their local rule because no set-point reaches them."""
        return [state.fallen_back for state in self._area_states]

    def notes(self) -> Iterator[str]:
        """After the last step: whether the controller left devices to their local rule for the whole run."""
        settings = self._resolved.scenario.controller
        declared = declared_class(settings)
        if not (self._answered and self._resolved.has_controls and declared.uses_network and declared.gives_setpoints):
            return
        name = settings.kind.rpartition(":")[2]
        only_nan = ", ".join(sorted(key for key, gave in self._gave_number.items() if not gave))
        cause = "A NaN may come from the grid's measurements, which are NaN in the first step; see `observation.valid`."
        if not any(self._gave_number.values()):
            gave = f"only NaN for {only_nan}" if only_nan else "no set-point"
            result = f"{name} gave {gave} in the whole run, so the results are those of the devices' local rules."
            yield f"{result} {cause}" if only_nan else result
        elif only_nan and settings.kind not in BUILT_IN:  # Built-in ones give NaN for devices that they leave alone.
            yield f"{name} gave only NaN for {only_nan} in the whole run, so the local rule held there. {cause}"

    def decide(self, conditions: Conditions, readings: Readings) -> Commands:
        """What reaches the devices in this step. Call it in every step, also between two decisions."""
        step, clock, commands = conditions.step, self._resolved.clock, Commands(events=list(readings.events))
        time_ms = clock.start_ms + step * clock.step_ms
        self.relay.begin(step, conditions.values)
        if (wiped := conditions.values.get("agent.wiped")) is not None:
            for state, lost_state in zip(self._area_states, wiped, strict=False):
                state.lost_state |= bool(lost_state)
        if not step % self._period_steps:
            self._run_period(step, time_ms, readings.values, commands)
        self._deliver(step, time_ms, commands)
        commands.events.extend(network_events(self._transport, time_ms))
        return commands

    def _run_period(self, step: int, time_ms: int, readings: Signals, commands: Commands) -> None:
        relay, last = self.relay, self._rounds
        packets = [
            Packet(DEVICES, number, state.size, {key: readings[key][at] for key, at in state.rows.items()}, step, 0)
            for number, state in enumerate(self._area_states)
        ]
        relay.send(MEASUREMENTS, packets, 0)
        forecasts = self._forecaster.issue(time_ms)
        running = [number for number, down in enumerate(relay.down) if not down]
        setpoints: dict[int, dict[str, Floats]] = {number: {} for number in running}
        for phase in range(last + 1):
            updated, inboxes = self._take_measurements(phase), self._take_messages(phase)
            turns: dict[int, Order] = {}
            for number in running:
                state, observation = self._area_states[number], None
                if phase == 0 or number in updated:
                    values_now = state.measured | {key: readings[key].copy() for key in self._grid_wide}
                    ages_s = self._ages_s(state, step)
                    observation = Observation(time_ms / 1000, phase, values_now, ages_s, forecasts[number])
                turns[number] = Turn(observation, inboxes[number], state.lost_state)
                state.lost_state = False
            replies = self._ask(turns, Reply)
            # What is sent in the last round is due in the next period.
            self._send_messages(replies, step, phase + 1)
            for number, reply in replies.items():
                for key, values in reply.setpoints.items():
                    earlier = setpoints[number].get(key)
                    setpoints[number][key] = values if earlier is None else np.where(np.isnan(values), earlier, values)
                _scatter(reply.estimates, self.areas[number], commands.estimates)
                commands.events.extend(
                    RunEvent(time_ms, "agent", e.kind, e.target, e.index, e.detail) for e in reply.events
                )
        # In real time, an agent that missed a deadline has not answered the last round.
        setpoints = {number: setpoints[number] for number in replies}
        for number, values_by_key in setpoints.items():
            self._area_states[number].sends_setpoints, self._answered = bool(values_by_key), True
            for key, values in values_by_key.items():
                if values.size and not self._gave_number.get(key):
                    self._gave_number[key] = not np.isnan(values).all()
        packets = [Packet(k, DEVICES, size_of(given), given, step, last + 1) for k, given in setpoints.items() if given]
        relay.send(SETPOINTS, packets, last + 1)

    def _take_measurements(self, phase: int) -> set[int]:
        """Receive the measurements that arrive in this round. Returns the agents that now have newer ones."""
        updated = set()
        for packet in self.relay.receive(MEASUREMENTS, phase):
            if packet.step > (state := self._area_states[packet.receiver]).measured_step:
                state.measured, state.measured_step, state.measured_phase = packet.content, packet.step, phase
                updated.add(packet.receiver)
        return updated

    def _ages_s(self, state: _AreaState, step: int) -> dict[str, float]:
        """The age in seconds of an agent's measurements, by `table.column`."""
        if not (age_s := self.relay.age_s(state.measured_step, 0, state.measured_phase)):
            return self._fresh_ages_s
        return {key: age_s + self._fresh_ages_s.get(key, 0.0) for key in self._measured}

    def _take_messages(self, phase: int) -> list[list[Message]]:
        inboxes: list[list[Message]] = [[] for _ in self.areas]
        for packet in sorted(self.relay.receive(MESSAGES, phase), key=lambda packet: packet.sender):
            age_s = self.relay.age_s(packet.step, packet.phase, phase)
            inboxes[packet.receiver].append(Message(packet.sender, age_s, dict(packet.content)))
        return inboxes

    def _send_messages(self, replies: dict[int, Reply], step: int, phase: int) -> None:
        packets = []
        for sender, reply in replies.items():
            for address, data in reply.outbox.items():
                size = size_of(data)
                receivers = [k for k in range(len(self.areas)) if k != sender] if address == EVERYONE else [address]
                packets += [Packet(sender, receiver, size, data, step, phase) for receiver in receivers]
        if packets:
            self.relay.send(MESSAGES, packets, phase, (step + self._period_steps, 0) if phase > self._rounds else None)

    def _deliver(self, step: int, time_ms: int, commands: Commands) -> None:
        for packet in self.relay.receive(SETPOINTS, self._rounds + 1):
            if packet.step > (state := self._area_states[packet.sender]).commanded_step:
                state.commanded_step, state.expires_step = packet.step, step + VALID_PERIODS * self._period_steps
                _scatter(packet.content, state.area, commands.setpoints)
        for number, state in enumerate(self._area_states):
            if (in_fallback := state.sends_setpoints and step >= state.expires_step) != state.fallen_back:
                state.fallen_back = in_fallback
                kind, detail = ("fallback", "follow their local rule") if in_fallback else ("resumed", "obey it again")
                commands.events.append(RunEvent(time_ms, "network", kind, "agent", number, f"its devices {detail}"))

    def _ask(self, orders: dict[int, Order], expected: type[Answer]) -> dict[int, Answer]:
        answers = {}
        for number, answer in self._transport.exchange(orders).items():
            if not isinstance(answer, expected):
                failure = answer if isinstance(answer, Failure) else Failure(f"answered with {type(answer).__name__}")
                who = "the controller" if len(self.areas) == 1 else f"agent {number}"
                raise AgentFailed(f"{who} failed: {failure.reason}", failure.traceback)
            answers[number] = answer
        return answers


def network_events(transport: Transport, time_ms: int) -> list[RunEvent]:
    """What has really happened to the agents' processes and links since the last call."""
    return [RunEvent(time_ms, "network", e.kind, e.target, e.index, e.detail) for e in transport.incidents()]


def _scatter(area_values: Signals, area: Area, grid_values: dict[str, Floats]) -> None:
    """Copy an area's values into the arrays of the whole grid. NaN values are skipped."""
    for key, values in area_values.items():
        table = key.split(".")[0]
        if key not in grid_values:
            grid_values[key] = np.full(len(area.grid[table]), np.nan)
        given = ~np.isnan(values)
        if table == "trafo":  # One between two areas obeys the area of its high-voltage side.
            given &= area.owner_of(area.own.trafo.bus) == area.number
        grid_values[key][area.rows[table][given]] = values[given]
