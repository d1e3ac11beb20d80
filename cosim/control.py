"""Stage 2: shows each agent its own area, relays the message rounds, and gathers the set-points."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from agents.arrays import Floats, Signals
from agents.catalog import BUILT_IN
from agents.controller import EVERYONE, Message, Observation
from agents.protocol import Failure, Frame, Ready, Reply, Setup, Turn
from agents.transports import Transport
from agents.transports.inproc import InProcess
from agents.transports.zeromq import ZeroMQ
from cosim.environment import Conditions, true_future
from cosim.events import RunEvent
from cosim.forecast import Forecaster
from cosim.scenario.controller_check import read_model
from cosim.sensors import CHARGERS, DEVICE_STATES, PRESENT, PREVIOUS, Sensors
from cosim.world import World

Answer = TypeVar("Answer", Ready, Reply)


class AgentFailed(Exception):
    def __init__(self, message: str, traceback: str) -> None:
        super().__init__(message)
        self.traceback = traceback


@dataclass(frozen=True)
class Commands:
    setpoints: dict[str, Floats] = field(default_factory=dict)
    """For the whole grid, with NaN where nothing was commanded."""
    events: list[RunEvent] = field(default_factory=list)
    estimates: dict[str, Floats] = field(default_factory=dict)


def open_transport(world: World) -> Transport:
    settings = world.scenario.controller
    if settings.transport == "inproc":
        return InProcess(settings.agents or 1, settings.kind)
    own = [] if settings.kind in BUILT_IN else ["--controller", settings.kind]
    command = [sys.executable, "-P", "-m", "cosim", "node", *own, "--child", "--connect"]
    return ZeroMQ(settings.agents or 1, command, settings.timeout)


class Control:
    def __init__(self, world: World, transport: Transport) -> None:
        self._world, self._transport, self.areas = world, transport, world.areas()
        self._period_steps, self._sensors = world.period_steps, Sensors(world.grid, world.clock.step_h)
        settings = world.scenario.controller
        params = settings.params | ({"model": read_model(settings.model)} if settings.model else {})
        if settings.kind == "oracle":
            params["future"] = true_future(world)
        ready = self._ask([Setup(settings.kind, area, params) for area in self.areas], Ready)
        self._rounds = max(answer.rounds for answer in ready)
        self._forecaster = Forecaster(world, self.areas, [answer.forecasts for answer in ready])
        self._ages_s = dict.fromkeys(PREVIOUS, world.clock.step_ms / 1000)
        self._inboxes: list[list[Message]] = [[] for _ in self.areas]
        price = np.zeros(1, np.int64)
        self._rows = [
            {key: area.rows.get(key.split(".")[0], price) for key in PRESENT + DEVICE_STATES + CHARGERS + PREVIOUS}
            for area in self.areas
        ]

    def decide(self, conditions: Conditions, previous: Signals) -> Commands:
        """`previous` is the outcome of the step before."""
        seen = self._sensors.read(conditions.values, previous)
        commands = Commands()
        if conditions.step % self._period_steps:
            return commands
        clock = self._world.clock
        time_ms = clock.start_ms + conditions.step * clock.step_ms
        observations: Sequence[Observation | None] = [
            Observation(time_ms / 1000, 0, {key: seen[key][at] for key, at in rows.items()}, self._ages_s, forecast)
            for rows, forecast in zip(self._rows, self._forecaster.issue(time_ms), strict=True)
        ]
        for number in range(self._rounds + 1):
            replies = self._ask([Turn(*turn) for turn in zip(observations, self._inboxes, strict=True)], Reply)
            # What is sent in the last round waits for the next period.
            self._relay(replies, self.areas[0].period_s if number == self._rounds else 0.0)
            self._gather(replies, time_ms, commands)
            observations = [None] * len(self.areas)
        return commands

    def _relay(self, replies: Sequence[Reply], age_s: float) -> None:
        self._inboxes = [[] for _ in self.areas]
        for sender, reply in enumerate(replies):
            for address, data in reply.outbox.items():
                others = (number for number in range(len(self.areas)) if number != sender)
                for receiver in others if address == EVERYONE else [address]:
                    self._inboxes[receiver].append(Message(sender, age_s, dict(data)))

    def _gather(self, replies: Sequence[Reply], time_ms: int, commands: Commands) -> None:
        for area, reply in zip(self.areas, replies, strict=True):
            for own, whole in ((reply.setpoints, commands.setpoints), (reply.estimates, commands.estimates)):
                for key, values in own.items():
                    table = key.split(".")[0]
                    if key not in whole:
                        whole[key] = np.full(len(area.grid[table]), np.nan)
                    given = ~np.isnan(values)
                    if table == "trafo":  # One between two areas obeys the area of its high-voltage side.
                        given &= area.owner_of(area.own.trafo.bus) == area.number
                    whole[key][area.rows[table][given]] = values[given]
            commands.events.extend(
                RunEvent(time_ms, "agent", e.kind, e.target, e.index, e.detail) for e in reply.events
            )

    def _ask(self, frames: Sequence[Frame], expected: type[Answer]) -> list[Answer]:
        answers = []
        for number, answer in enumerate(self._transport.exchange(frames)):
            if not isinstance(answer, expected):
                failure = answer if isinstance(answer, Failure) else Failure(f"answered with {type(answer).__name__}")
                who = "the controller" if len(frames) == 1 else f"agent {number}"
                raise AgentFailed(f"{who} failed: {failure.reason}", failure.traceback)
            answers.append(answer)
        return answers
