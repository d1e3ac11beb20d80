"""Carries a control period's measurements, messages and set-points from phase to phase, and counts them.

Phase 0 takes the measurements to the agents. What they send in round r is due in phase r + 1, and the last phase
takes their set-points to the devices. A message that misses its phase joins the first later one of its kind.
"""

import copy
import heapq
from collections.abc import Mapping, Sequence

import numpy as np

from agents.grid.arrays import Signals
from cosim.communication.counts import BYTES, COUNTS, KINDS, LATE, LOST, MESSAGES, SENT
from cosim.communication.links import DEVICES, Links, Packet
from cosim.communication.settings import NetworkSettings
from cosim.core.clock import Clock

BACKLOG_PERIODS = 2
"""A packet that would queue for longer than this many control periods is lost."""


def size_of(arrays: Mapping[str, np.ndarray]) -> int:
    """The size of a packet with these arrays, in bytes."""
    return sum([array.nbytes for array in arrays.values()])


class PacketRouter:
    """The simulated network between the devices and the agents of one run."""

    def __init__(
        self,
        settings: NetworkSettings,
        clock: Clock,
        *,
        seed: int,
        agents: int,
        period_steps: int,
        rounds: int,
        copies: int,
        can_fail: bool,
    ) -> None:
        """`copies` of each packet are sent unless `settings` says otherwise. Without `can_fail`, links are perfect."""
        self._clock, self._agents = clock, agents
        self._copies, self._can_fail = settings.copies or copies, can_fail
        self.window_ms = min(1000 * settings.window, self._clock.step_ms / (rounds + 2))
        backlog_ms = BACKLOG_PERIODS * period_steps * self._clock.step_ms
        perfect = settings.perfect or not self._can_fail
        self._links = None if perfect else Links(settings, self._agents, seed, backlog_ms)
        self._in_transit: list[list[tuple[float, int, Packet]]] = [[] for _ in KINDS]
        self._queued = 0
        self.counts = [[0] * len(COUNTS) for _ in KINDS]
        """The packet counters since the start of the run, indexed by `KINDS` and then by `COUNTS`."""
        self._step = 0
        self._cut: np.ndarray | None = None
        self.down: Sequence[bool] = [False] * self._agents

    def begin(self, step: int, conditions: Signals) -> None:
        """Starts a step, with the network partitions and agent crashes in its `conditions`."""
        self._step, count = step, self._agents
        if not self._can_fail:
            return
        side, devices, down = map(conditions.get, ("agent.side", "agent.unplugged", "agent.crashed"))
        self.down = [False] * count if down is None else (down[:count] > 0).tolist()
        self._cut = None
        if side is not None:
            self._cut = cut = np.zeros((count + 1, count + 1), bool)
            cut[:count, :count] = side[:count, None] != side[:count]
            if devices is not None:
                cut[:count, DEVICES] = cut[DEVICES, :count] = devices[:count] > 0

    def send(self, kind: int, packets: Sequence[Packet], phase: int, due: tuple[int, int] | None = None) -> None:
        """Sends packets as `phase` opens. They are due in that phase, unless `due` names another step and phase."""
        copies = 1 if kind == MESSAGES else self._copies
        if copies > 1 and self._links is not None:
            packets, copies = [copy.copy(packet) for packet in packets for _ in range(copies)], 1
        counts, in_transit, due = self.counts[kind], self._in_transit[kind], due or (self._step, phase)
        counts[SENT] += copies * len(packets)
        for packet in packets:
            packet.due = due
            counts[BYTES] += copies * packet.size
        if self._cut is not None:
            counts[LOST] += copies * len(packets)
            packets = [packet for packet in packets if not self._cut[packet.sender, packet.receiver]]
            counts[LOST] -= copies * len(packets)
        at_ms = self._opens_ms(phase)
        if self._links is None or not packets:
            for packet in packets:
                in_transit.append((at_ms, self._next_number(), packet))
            return
        # The draws for set-points do not depend on the number of rounds, so all controllers meet the same losses.
        time_ms = self._clock.start_ms + self._step * self._clock.step_ms
        arrivals, lost = self._links.carry(packets, time_ms, at_ms, phase if kind == MESSAGES else 0)
        counts[LOST] += len(lost)
        for arrives_ms, packet in arrivals:
            heapq.heappush(in_transit, (arrives_ms, self._next_number(), packet))

    def receive(self, kind: int, phase: int) -> list[Packet]:
        """The packets that have arrived when `phase` closes, in order of arrival. A crashed agent gets nothing."""
        in_transit, counts, arrived = self._in_transit[kind], self.counts[kind], []
        while in_transit and self.arrives_by(kind, phase):
            packet = heapq.heappop(in_transit)[2]
            first, packet.counted = not packet.counted, True
            if packet.receiver != DEVICES and self.down[packet.receiver]:
                counts[LOST] += first * (1 if kind == MESSAGES or self._links else self._copies)
            else:
                counts[LATE] += first and packet.due != (self._step, phase)
                arrived.append(packet)
        return arrived

    def arrives_by(self, kind: int, phase: int) -> bool:
        """Whether a packet of this kind is under way that will have arrived when `phase` closes."""
        in_transit = self._in_transit[kind]
        return bool(in_transit) and in_transit[0][0] <= self._opens_ms(phase + 1) + 1e-6

    def age_s(self, sent_step: int, due_phase: int, phase: int) -> float:
        """A packet's age in seconds: whole steps if it is from an earlier step, else the windows that it is late."""
        steps = self._step - sent_step
        return (steps * self._clock.step_ms if steps else (phase - due_phase) * self.window_ms) / 1000

    def _next_number(self) -> int:
        """A number that keeps packets with the same time of arrival in the order of their sending."""
        self._queued += 1
        return self._queued

    def _opens_ms(self, phase: int) -> float:
        return self._step * self._clock.step_ms + phase * self.window_ms
