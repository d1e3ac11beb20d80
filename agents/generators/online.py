"""Online learning for `dhp`: a bounded correction to the actor, by gradient descent on the swing that is measured.

The correction adds φ(t) W to the actor's logits, where φ holds e, the machine's speed minus its peers' mean, and its
power. The model file holds h, the learned plant's impulse response from a logit to e, so

    ∂(e²/2)/∂W = e(t) Σₖ h(k) φ(t − k) tanh′(t − k)
"""

import numpy as np

from agents.grid.arrays import Bools, Floats, Signals

FEATURES = 2
RATE_PER_S = 20.0


class Adaptation:
    """Learns the correction W at the `rate`, with each weight within ±`limit`."""

    def __init__(self, weights: Signals, period_s: float, rate: float, limit: float) -> None:
        trained, step_s = weights["response"], float(weights["response_step_s"])
        known_s = step_s * np.arange(1, len(trained) + 1)
        times_s = np.arange(period_s, known_s[-1] + period_s / 2, period_s)
        response = np.column_stack([np.interp(times_s, known_s, column) for column in trained.T])
        self._response = response / np.abs(response).sum(axis=0).clip(min=1e-12)
        self._rate, self._limit = RATE_PER_S * rate * period_s, limit

    def start(self, machines: int) -> dict[str, Floats]:
        shape = machines, FEATURES, 2
        return {"correction": np.zeros(shape), "traces": np.zeros((len(self._response), *shape))}

    def step(
        self, state: Signals, own: Floats, peers: Floats, logits: Floats, trusted: Bools
    ) -> tuple[dict[str, Floats], Floats]:
        """Returns the state and the corrected logits. It learns only where the readings are `trusted`."""
        relative_speed = own[:, :1] - peers[:, :1]
        features = np.hstack([relative_speed, own[:, 1:2]]).clip(-1, 1)[..., None] * trusted[..., None]
        gradient = (relative_speed * trusted)[..., None] * np.einsum("ko,kmfo->mfo", self._response, state["traces"])
        correction = (state["correction"] - self._rate * gradient).clip(-self._limit, self._limit)
        logits = logits + (features * correction).sum(axis=1)
        trace = features * (1 - np.tanh(logits) ** 2)[:, None]
        return {"correction": correction, "traces": np.concatenate([trace[None], state["traces"][:-1]])}, logits
