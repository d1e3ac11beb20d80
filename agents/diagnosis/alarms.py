"""A gated dipole for each suspect. Its overshoot raises the one alarm, and its rebound clears it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from agents.diagnosis.causes import Cause
from agents.diagnosis.dipole import OFF, ON, Dipole
from agents.grid.arrays import Floats

SURE, LIKELY = 0.25, 0.16
"""The signals. The first passes the threshold in one step, and the second in two."""
THRESHOLD = 0.67
DIPOLE = Dipole()


@dataclass
class Hypothesis:
    cause: Cause
    about: dict[str, Any]
    state: Floats
    signal: float = 0.0
    raised: bool = False
    age: int = 0


class Alarms:
    def __init__(self) -> None:
        self._suspects: dict[object, Hypothesis] = {}

    @property
    def raised(self) -> list[Cause]:
        return [suspect.cause for suspect in self._suspects.values() if suspect.raised]

    @property
    def waiting(self) -> set[object]:
        """The identities of the suspects that wait for another step's evidence."""
        return {identity for identity, suspect in self._suspects.items() if not suspect.raised}

    def is_ambiguous(self, cause: Cause) -> bool:
        """Whether it is the outage of a branch that the sensors could not tell from that of another branch."""
        suspect = self._suspects.get(cause.identity)
        others = suspect.about.get("others", ()) if suspect and _is_branch_outage(cause.kind, cause.target) else ()
        return any(_is_branch_outage(each["cause"], each["target"]) for each in others)

    def ages(self) -> list[tuple[Cause, int]]:
        """The raised ones, each with the steps since it was first suspected."""
        return [(suspect.cause, suspect.age) for suspect in self._suspects.values() if suspect.raised]

    def sustain(self, cause: Cause) -> None:
        if suspect := self._suspects.get(cause.identity):
            suspect.signal = SURE

    def accuse(self, cause: Cause, sure: bool, about: Mapping[str, Any]) -> None:
        suspect = self._suspects.setdefault(cause.identity, Hypothesis(cause, {}, DIPOLE.steady(np.zeros(1))))
        suspect.cause, suspect.about, suspect.signal = cause, dict(about), SURE if sure or suspect.raised else LIKELY

    def step(self) -> Iterator[tuple[str, Hypothesis]]:
        """A suspect that was neither accused nor sustained since the last call has no signal."""
        if not (suspects := list(self._suspects.values())):
            return
        states = DIPOLE.advance(
            np.hstack([each.state for each in suspects]), np.array([each.signal for each in suspects])
        )
        for suspect, state in zip(suspects, states.T, strict=True):
            if not suspect.raised and state[ON] > THRESHOLD:
                suspect.raised = True
                yield "alarm", suspect
            elif not suspect.signal and state[OFF] > state[ON]:
                del self._suspects[suspect.cause.identity]
                if suspect.raised:
                    suspect.about = {}
                    yield "clear", suspect
            suspect.state, suspect.signal, suspect.age = state[:, None], 0.0, suspect.age + 1


def _is_branch_outage(kind: str, target: str) -> bool:
    return kind == "outage" and target in ("line", "trafo")
