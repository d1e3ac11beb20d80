"""The model of the communication links. Times are milliseconds of simulated time from the start of the run."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cosim.communication.settings import LINK_PARAMETERS, NetworkSettings
from cosim.core.random_streams import Stream

DEVICES = -1
"""As one end of a link: the devices of the agent at its other end."""


@dataclass(slots=True)
class Packet:
    """One transmission. `sender` and `receiver` are agents' numbers, or `DEVICES`."""

    sender: int
    receiver: int
    size: int
    """In bytes."""
    content: Any
    step: int
    phase: int
    """The phase of that step in which it leaves."""
    due: tuple[int, int] = (0, 0)
    """The step and the phase in which it arrives if it is on time."""
    counted: bool = False
    """Whether it has arrived before, so that a duplicate is not counted as late or lost again."""


class Links:
    """The loss, delay, duplication, reordering and bandwidth of each directed link."""

    def __init__(self, settings: NetworkSettings, agents: int, seed: int, backlog_ms: float) -> None:
        """A message that would have to queue for longer than `backlog_ms` is lost."""
        self._stream, self._backlog_ms = Stream(seed, "network"), backlog_ms
        # The last row and column are those of DEVICES.
        self._parameters = np.empty((agents + 1, agents + 1, len(LINK_PARAMETERS)))
        self._parameters[:] = [getattr(settings, name) or 0.0 for name in LINK_PARAMETERS]
        ends: dict[int | str, Sequence[int]] = {"agents": range(agents), "devices": [DEVICES]}
        for link in settings.links:
            first, second = (ends.get(end, [end] if end in range(agents) else []) for end in link.between)
            for column, name in enumerate(LINK_PARAMETERS):
                for way in ((first, second), (second, first))[: 1 if link.one_way else 2]:
                    if (value := getattr(link, name)) is not None:
                        self._parameters[..., column][np.ix_(*(np.array(end, int) for end in way))] = value
        self._busy_ms: dict[tuple[int, int], float] = {}
        self._held: dict[tuple[int, int], Packet] = {}

    def carry(
        self, packets: Sequence[Packet], time_ms: int, at_ms: float, phase: int
    ) -> tuple[list[tuple[float, Packet]], list[Packet]]:
        """Sends packets at `at_ms`. Returns those that arrive, each with its time, and those that are lost.

        `time_ms`, the step's start in milliseconds since 1970, and `phase` only identify the random draws.
        """
        arrivals: list[tuple[float, Packet]] = []
        lost: list[Packet] = []
        links = [(packet.sender, packet.receiver) for packet in packets]
        counters: dict[tuple[int, int], Iterator[int]] = defaultdict(itertools.count)
        nth = [next(counters[link]) for link in links]
        senders, receivers = np.array(links).T
        parameters = self._parameters[senders, receivers]
        address = np.array([senders, receivers, nth])[..., None]
        draws = self._stream.uniform(time_ms, phase, *address, np.arange(5))
        if parameters[:, 1].any():
            draws[:, 0] = np.where(
                parameters[:, 1], self._burst_draws(senders, receivers, parameters, at_ms), draws[:, 0]
            )

        for packet, link, values, uniform in zip(packets, links, parameters.tolist(), draws.tolist(), strict=True):
            loss, _, delay_s, jitter_s, duplicate, reorder, bandwidth = values
            leaves_ms = at_ms
            if bandwidth:
                if (leaves_ms := max(at_ms, self._busy_ms.get(link, -math.inf))) - at_ms > self._backlog_ms:
                    lost.append(packet)
                    continue
                leaves_ms = self._busy_ms[link] = leaves_ms + 8000 * packet.size / bandwidth
            if uniform[0] < loss:
                lost.append(packet)
            elif uniform[1] < reorder and link not in self._held:
                self._held[link] = packet
            else:
                for draw in uniform[3 : 5 if uniform[2] < duplicate else 4]:
                    arrivals.append((leaves_ms + 1000 * max(delay_s + jitter_s * (2 * draw - 1), 0), packet))
                if link in self._held:
                    arrivals.append((arrivals[-1][0], self._held.pop(link)))
        return arrivals, lost

    def _burst_draws(
        self, senders: np.ndarray, receivers: np.ndarray, parameters: np.ndarray, at_ms: float
    ) -> np.ndarray:
        """One random draw for each time slot and both directions. A burst lasts 1 / (1 − loss) slots on average."""
        stream, pair = self._stream.child("burst"), (np.minimum(senders, receivers), np.maximum(senders, receivers))
        slot_ms = np.maximum(1000 * parameters[:, 1] * (1 - parameters[:, 0]), 1e-3)
        return stream.uniform(*pair, np.floor(at_ms / slot_ms + stream.uniform(*pair)))
