"""Alarms with hysteresis: each fault hypothesis drives a gated dipole, a small neural circuit (see `dipole.py`).

The dipole's overshoot raises the alarm once, and its rebound clears it.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from agents.diagnosis.causes import Cause
from agents.diagnosis.dipole import OFF, ON, Dipole
from agents.grid.arrays import Floats

CERTAIN_SIGNAL, LIKELY_SIGNAL = 0.25, 0.16
"""Inputs of a dipole. With the first its output passes THRESHOLD in one step, and with the second in two."""
THRESHOLD = 0.67
"""The ON output of a dipole above which its alarm is raised."""
DIPOLE = Dipole()


@dataclass
class Hypothesis:
    """A suspected cause, with the (8, 1) `state` of its dipole and its `age` in steps."""

    cause: Cause
    details: dict[str, Any]
    state: Floats
    signal: float = 0.0
    raised: bool = False
    age: int = 0


class Alarms:
    """The suspected causes and their alarms. In each step call `suspect` or `sustain`, and then `step`."""

    def __init__(self) -> None:
        self._hypotheses: dict[object, Hypothesis] = {}

    @property
    def raised(self) -> list[Cause]:
        return [hypothesis.cause for hypothesis in self._hypotheses.values() if hypothesis.raised]

    @property
    def waiting(self) -> set[object]:
        """The identities of the causes that are suspected, but need the evidence of another step."""
        return {identity for identity, hypothesis in self._hypotheses.items() if not hypothesis.raised}

    def is_ambiguous(self, cause: Cause) -> bool:
        """Whether the cause is a branch outage that the sensors cannot distinguish from that of another branch."""
        hypothesis = self._hypotheses.get(cause.identity)
        others = (
            hypothesis.details.get("others", ()) if hypothesis and _is_branch_outage(cause.kind, cause.target) else ()
        )
        return any(_is_branch_outage(each["cause"], each["target"]) for each in others)

    def ages(self) -> list[tuple[Cause, int]]:
        """The causes whose alarm is raised, each with the number of steps since it was first suspected."""
        return [(hypothesis.cause, hypothesis.age) for hypothesis in self._hypotheses.values() if hypothesis.raised]

    def sustain(self, cause: Cause) -> None:
        """Keeps the alarm of this cause raised for one more step."""
        if hypothesis := self._hypotheses.get(cause.identity):
            hypothesis.signal = CERTAIN_SIGNAL

    def suspect(self, cause: Cause, certain: bool, details: Mapping[str, Any]) -> None:
        """Enters evidence for a cause. If it is `certain`, the alarm is raised in this step."""
        hypothesis = self._hypotheses.setdefault(cause.identity, Hypothesis(cause, {}, DIPOLE.steady(np.zeros(1))))
        hypothesis.cause = cause
        hypothesis.details = dict(details)
        hypothesis.signal = CERTAIN_SIGNAL if certain or hypothesis.raised else LIKELY_SIGNAL

    def step(self) -> Iterator[tuple[str, Hypothesis]]:
        """Advances the dipoles, and yields each "alarm" and "clear".

        A hypothesis for which neither `suspect` nor `sustain` was called since the last step has no input.
        """
        if not (hypotheses := list(self._hypotheses.values())):
            return
        states = DIPOLE.advance(
            np.hstack([each.state for each in hypotheses]), np.array([each.signal for each in hypotheses])
        )
        for hypothesis, state in zip(hypotheses, states.T, strict=True):
            if not hypothesis.raised and state[ON] > THRESHOLD:
                hypothesis.raised = True
                yield "alarm", hypothesis
            elif not hypothesis.signal and state[OFF] > state[ON]:
                del self._hypotheses[hypothesis.cause.identity]
                if hypothesis.raised:
                    hypothesis.details = {}
                    yield "clear", hypothesis
            hypothesis.state, hypothesis.signal, hypothesis.age = state[:, None], 0.0, hypothesis.age + 1


def _is_branch_outage(kind: str, target: str) -> bool:
    return kind == "outage" and target in ("line", "trafo")
