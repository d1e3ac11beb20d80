"""Collects the rows of a real-time run's tables, and reads them back."""

from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from cosim.hardware.deadlines import AgentRow
from cosim.results.hardware_tables import PointsRow
from cosim.simulation.result import Result
from hil.runtime.bench import Bench


class Recording:
    """Queues of the rows that the steps and the devices' threads add, until the run's writer takes them."""

    def __init__(self, bench: Bench) -> None:
        self.pace: deque[tuple[int, float, float, bool]] = deque()
        self.points: deque[PointsRow] = deque()
        self.agents: deque[AgentRow] = deque()
        self.queues: dict[str, deque[Any]] = {
            "pace": self.pace,
            "agents": self.agents,
            "points": self.points,
            "exchanges": bench.journal.exchanges,
        }
        place = {(state.name, point): k for k, (state, point) in enumerate([*bench.incoming, *bench.outgoing])}
        self.described: list[tuple[str, str, str, int]] = [
            (p.name, point.role, point.name, place[p.name, point]) for p, point in bench.points
        ]
        """For each point: its device, role and name, and its position among a step's values, the incoming first."""


def recorded_inputs(result: Result, count: int) -> Iterator[list[float]]:
    """Each step's values of the `count` incoming points."""
    for part in result.parts("points", ["role", "value"]):
        incoming = np.array(part["role"].to_pylist(), str) != "send"
        yield from part["value"].to_numpy()[incoming].reshape(-1, count).tolist()


def recorded_entries(result: Result) -> Iterator[AgentRow]:
    """The rows of a recorded run's table `agents`, in order."""
    for part in result.parts("agents"):
        yield from (AgentRow(**row) for row in part.to_pylist())
