"""ADMM's agreement on the boundary values, in its Douglas–Rachford form.

Both areas of a tie have a copy y of its P, Q and V, and the marginal cost g of each. They agree when y = y' and
g = −g', where the prime marks the neighbour's. With the penalty ρ, an area adds ½ ρ·(y − t)² to its cost, for

    t = (1 − θ)·(y + g/ρ) + θ·(y' − g'/ρ),    and its solution has    g = ρ·(t − y).

θ is 1 in every second level of the tree, and half the over-relaxation factor in the others. The parent sets each tie's
ρ so that both residuals stay of one size (residual balancing; Boyd et al., 2011, section 3.4.1).
"""

import numpy as np

from agents.grid.arrays import Bools, Floats

OVER_RELAXATION = 1.6
FIRST_PENALTIES = np.array([1.0, 1.0, 1.0])
"""The initial ρ of P, Q and V. It suits any feeder, as values are in the units of `scales`, and costs in that of P."""
PENALTY_RANGE = 0.02, 300.0
"""How far the balancing may move a penalty, as factors on its initial value."""
IMBALANCE, PENALTY_STEP, BALANCING_EVERY = 3.0, 2.0, 3
_KEY, _WARM = "admm.consensus", "admm.warm_start"


class Consensus:
    """An area's y, g and ρ for its ties, and its neighbours' y and g. Each is (ties, 3), like the boundary values."""

    def __init__(self, state: dict[str, Floats]) -> None:
        """Copies the values in `state` and stores the copy there, so that the methods can change it in place."""
        state[_KEY] = self._all = state[_KEY].copy()
        self.y, self.g, self.other_y, self.other_g, self.rho = self._all

    @staticmethod
    def begin(state: dict[str, Floats], planned: Floats, scales: Floats) -> None:
        """Starts at the plan's boundary values, with the correction and the marginal costs of the period before."""
        shift, g = state.get(_WARM, np.zeros((2, *planned.shape)))
        rho = np.broadcast_to(FIRST_PENALTIES * scales[0] / scales**2, planned.shape)
        state[_KEY] = np.array([planned + shift, g, planned + shift, -g, rho])

    @staticmethod
    def end(state: dict[str, Floats], planned: Floats | None) -> None:
        """Stores the next period's warm start. `planned` has the plan's boundary values, or is None without ADMM."""
        if planned is None:
            state.pop(_WARM, None)
        else:
            state[_WARM] = np.array([state[_KEY][0] - planned, state[_KEY][1]])

    def requests(self) -> Floats:
        """For each child: this area's y and g, and the penalty."""
        return np.hstack([self.y, self.g, self.rho])[1:]

    def take_request(self, values: Floats) -> None:
        """Takes the parent's y, g and penalty. The root's request has none."""
        if len(values):
            self._all[2:, 0] = values.reshape(3, 3)

    def answer(self) -> Floats:
        """For the parent: this area's y and g."""
        return self._all[:2, 0].ravel()

    def take_answer(self, tie: int, values: Floats) -> None:
        self._all[2:4, tie] = values.reshape(2, 3)

    def targets(self, coupled: Bools, averages: bool) -> tuple[Floats, Floats]:
        """The targets t, and the penalties ρ, which are 0 on a tie that is not `coupled`. θ < 1 if `averages`."""
        theta = OVER_RELAXATION / 2 if averages else 1.0
        own, other = self.y + self.g / self.rho, self.other_y - self.other_g / self.rho
        return own + theta * (other - own), self.rho * coupled[:, None]

    def update(self, y: Floats, targets: Floats, penalties: Floats, scales: Floats, done: int) -> float:
        """Takes the subproblem's solution. Returns the sum of the squared, scaled residuals of the children's ties."""
        self.y[:] = np.nan_to_num(y)
        self.g[:] = penalties * (targets - self.y)
        coupled = penalties[1:] > 0
        primal = np.abs(self.y - self.other_y)[1:] / scales * coupled
        dual = np.abs(self.g + self.other_g)[1:] * scales / scales[0] * coupled
        if done % BALANCING_EVERY == BALANCING_EVERY - 1:
            first = FIRST_PENALTIES * scales[0] / scales**2
            factor = np.where(
                primal > IMBALANCE * dual, PENALTY_STEP, np.where(dual > IMBALANCE * primal, 1 / PENALTY_STEP, 1)
            )
            self.rho[1:] = (self.rho[1:] * factor).clip(*np.outer(PENALTY_RANGE, first))
        return float((primal**2 + dual**2).sum())
