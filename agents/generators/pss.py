"""The conventional power system stabiliser: from the machine's own speed to its exciter's reference.

K · sTw / (1 + sTw) · (1 + sT₁) / (1 + sT₂) · (1 + sT₃) / (1 + sT₄)
"""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from agents.generators.agent import MachineAgent
from agents.grid.areas import Area
from agents.grid.arrays import Floats
from agents.interface.controller import SIGNAL_LIMIT_PU, Decision, Message, Observation, State

SECTIONS = 3


def stabilise(memory: Floats, slip_pu: Floats, gain: Floats, times_s: Floats, period_s: float) -> tuple[Floats, Floats]:
    """One period of the stabiliser, by Tustin's rule: the new (..., SECTIONS) filter states, and the signal in pu.

    `slip_pu` is the speed minus 1 pu. `times_s` is (..., 5): Tw and T₁ to T₄.
    """
    washout, lead1, lag1, lead2, lag2 = np.moveaxis(2 * times_s / period_s, -1, 0)
    signal, after = slip_pu, []
    for number, (steady, lead, lag) in enumerate(((0, washout, washout), (1, lead1, lag1), (1, lead2, lag2))):
        output = (steady + lead) / (1 + lag) * signal + memory[..., number]
        after.append(((steady - lead) * signal - (1 - lag) * output) / (1 + lag))
        signal = output
    return np.stack(after, axis=-1), gain * signal


class Pss(MachineAgent):
    """The agent that runs this stabiliser for each of its machines."""

    kind = "pss"
    shapes: ClassVar[Mapping[str, tuple[int, ...]]] = {"gain": (-1,), "times_s": (-1, 5)}

    def __init__(self, area: Area, model: bytes | None = None) -> None:
        super().__init__(area, model)
        # Each machine has its own settings. On a grid with other machines, all get their mean.
        self._gain, self._times_s = (
            values[area.rows["gen"]] if len(values) == len(self.everyone) else values.mean(axis=0)
            for values in (self.weights["gain"], self.weights["times_s"])
        )

    def initial_state(self) -> dict[str, Floats]:
        return {"memory": np.zeros((len(self.machines), SECTIONS))}

    def step(self, state: State, observation: Observation, inbox: Sequence[Message]) -> Decision:
        valid, slip_pu = observation.valid("gen.speed_pu"), np.nan_to_num(observation["gen.speed_pu"] - 1)
        memory, signal = stabilise(state["memory"], slip_pu, self._gain, self._times_s, self.area.period_s)
        exciter_pu = signal.clip(-SIGNAL_LIMIT_PU, SIGNAL_LIMIT_PU) * valid
        return Decision(
            {"memory": np.where(valid[:, None], memory, state["memory"])}, {}, {"gen.exciter_pu": exciter_pu}
        )
