"""`ctrnn`: a continuous-time recurrent network with fixed weights for each machine, on local measurements only."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np
from scipy.special import expit

from agents.generators.agent import WASHOUT_S, MachineAgent, readings, share_of
from agents.generators.ctrnn_ode import Neurons
from agents.grid.arrays import Floats, Signals
from agents.interface.controller import SIGNAL_LIMIT_PU, SIGNALS, Decision, Message, Observation, State

NODES, INPUTS = 4, 3
"""The inputs are speed, active power and voltage."""
SHAPES = {
    "weights": (NODES, NODES),
    "bias": (1, NODES),
    "tau_s": (1, NODES),
    "inputs": (INPUTS, NODES),
    "outputs": (NODES, len(SIGNALS)),
}


def at_rest(*shape: int) -> dict[str, Floats]:
    """The steady state: activations `y`, and the washout filter's state `usual`. `shape` gives the leading axes."""
    return {"y": np.zeros((*shape, NODES)), "usual": np.zeros((*shape, INPUTS))}


def respond(weights: Signals, state: State, reading: Floats, period_s: float) -> tuple[dict[str, Floats], Floats]:
    """One period, with the (..., 4) reading held.

    Returns the state, and the (..., 2) exciter and governor signals in pu.
    """
    neurons, idle = Neurons(weights["weights"], weights["bias"], weights["tau_s"]), expit(weights["bias"])
    change = np.nan_to_num(reading[..., :INPUTS] - state["usual"])
    # The constant part of the input makes y = 0 the network's equilibrium.
    inputs = change @ weights["inputs"] - idle @ weights["weights"]
    y = neurons.run(state["y"], lambda _: inputs, np.array([0.0, period_s]), tolerance=1e-3)[..., 0]
    signals = SIGNAL_LIMIT_PU * np.tanh((neurons.outputs(y) - idle) @ weights["outputs"])
    return {"y": y, "usual": state["usual"] + share_of(period_s, WASHOUT_S) * change}, signals


class Ctrnn(MachineAgent):
    """The agent that runs this network for each of its machines."""

    kind = "ctrnn"
    shapes: ClassVar[Mapping[str, tuple[int, ...]]] = SHAPES

    def initial_state(self) -> dict[str, Floats]:
        return at_rest(len(self.machines))

    def step(self, state: State, observation: Observation, inbox: Sequence[Message]) -> Decision:
        if not len(self.machines):
            return Decision(state)
        after, signals = respond(self.weights, state, readings(observation.values, self.machines), self.area.period_s)
        return Decision(after, setpoints=dict(zip(SIGNALS, signals.T, strict=True)))
