"""An adaptive Kalman filter, which learns its noise statistics from its innovations.

Each state is a first-order autoregressive process, x ← ρ·x + w, and belongs to a group that shares ρ and the variance
q of w. Each sensor has its own noise variance r. With the innovation ν and its covariance S, of which the part Sₖ is
due to one of these variances, that variance is scaled by νᵀS⁻¹SₖS⁻¹ν / tr(S⁻¹Sₖ). This is variance component
estimation, here with both sums running over time. ρ is found by recursive least squares.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from agents.grid.arrays import Bools, Floats, Ints

MEMORY = 96
"""The number of updates over which the noise statistics are averaged."""
PRIOR_WEIGHT = 0.5
"""The starting value of a variance counts as this many observations."""
RHO_PRIOR_WEIGHT = 25.0
LONGEST_TAU_S = 86400.0
OUTLIER = 4.0
"""A residual of more standard deviations than this gets less weight, as in Huber's estimator."""
IMPLAUSIBLE = 25.0
"""If the squared innovations average this many times their variance, the model is wrong, such as after an outage."""


class Group(NamedTuple):
    """States of one kind, with the starting values of their standard deviation and of their time constant."""

    size: int
    std: float
    tau_s: float


@dataclass(frozen=True)
class Belief:
    """The filter's estimate and its covariance, with the running sums from which it learns q, ρ and r.

    Each array of sums has a row of numerators and a row of denominators.
    """

    mean: Floats
    covariance: Floats
    process_sums: Floats
    rho_sums: Floats
    sensor_sums: Floats


class AdaptiveKalmanFilter:
    """The filter's constants. The states are those of `groups`, then the parameters, which change only slowly."""

    def __init__(
        self, groups: Sequence[Group], parameters: Floats, drift: float, sensor_std: Floats, period_s: float
    ) -> None:
        """`parameters` is their covariance at the start, and `drift` the share of it by which that grows in a day."""
        sizes, stds, taus_s = map(np.array, zip(*groups, strict=True))
        self._group: Ints = np.repeat(np.arange(len(groups)), sizes)
        self._rho, self._highest_rho = np.exp(-period_s / taus_s), np.exp(-period_s / LONGEST_TAU_S)
        self._q, self._r = stds**2 * (1 - self._rho**2), sensor_std**2
        self._period_s, self._drift = period_s, drift * parameters / 86400
        self.states, self.parameters = slice(len(self._group)), slice(len(self._group), None)
        self._start = np.diag(np.append(stds[self._group] ** 2, np.zeros(len(parameters))))
        self._start[self.parameters, self.parameters] = parameters

    def initial(self) -> Belief:
        groups, sensors = np.zeros((2, len(self._q))), np.zeros((2, len(self._r)))
        return Belief(np.zeros(len(self._start)), self._start, groups, groups, sensors)

    def sensor_variance(self, belief: Belief) -> Floats:
        """Each sensor's learned noise variance."""
        return _ratio(belief.sensor_sums, self._r, PRIOR_WEIGHT)

    def predicted(self, belief: Belief, seconds: float) -> Belief:
        """The prediction step: the belief `seconds` later."""
        kept, added = self._transition(belief, seconds)
        kept = np.append(kept, np.ones(len(self._drift)))
        covariance = belief.covariance * np.outer(kept, kept)
        covariance[self.states, self.states] += np.diag(added)
        covariance[self.parameters, self.parameters] += self._drift * seconds
        return replace(belief, mean=belief.mean * kept, covariance=covariance)

    def updated(self, before: Belief, seconds: float, sensors: Ints, innovation: Floats, jacobian: Floats) -> Belief:
        """The belief after the `sensors` were read, `seconds` after `before`. The innovation is from `predicted`."""
        prior, r = self.predicted(before, seconds), self.sensor_variance(before)[sensors]
        root = np.linalg.cholesky(prior.covariance + np.diag(1e-12 * np.diag(self._start)))
        fit = first = _Fit.of(root, jacobian, innovation, r)
        if (implausible := first.squared_innovation > IMPLAUSIBLE * len(sensors)) or first.outliers.any():
            if implausible:
                jacobian = jacobian.copy()
                jacobian[:, self.parameters] = 0
                root = np.linalg.cholesky(root @ root.T * self._blocks())
            fit = _Fit.of(root, jacobian, innovation, r * np.maximum(first.normalised / OUTLIER, 1) ** 2)

        sensor_sums = before.sensor_sums.copy()
        sensor_sums[:, sensors] = _running(sensor_sums[:, sensors], fit.residual**2, fit.redundancy)
        after = replace(prior, mean=prior.mean + fit.change, covariance=fit.covariance, sensor_sums=sensor_sums)
        return self._with_process_noise(before, after, seconds, fit) if seconds else after

    def _blocks(self) -> Bools:
        """The entries of a covariance matrix that do not link a state to a parameter."""
        is_state = np.arange(len(self._start)) < len(self._group)
        return is_state[:, None] == is_state

    def _with_process_noise(self, before: Belief, after: Belief, seconds: float, fit: "_Fit") -> Belief:
        def by_group(values: Floats) -> Floats:
            return np.bincount(self._group, values, len(self._q))

        rho, q = self._statistics(before)
        added = self._transition(before, seconds)[1]
        score, information = fit.score[self.states], fit.information[self.states, self.states]
        sums = _running(before.process_sums, q * by_group(added * score**2), by_group(added * np.diag(information)))
        if not np.isclose(seconds, self._period_s):
            return replace(after, process_sums=sums)
        last = before.mean[self.states]
        weight = by_group(last * ((information * (self._group[:, None] == self._group)) @ last))
        rho_sums = _running(before.rho_sums, rho * weight + by_group(last * score), weight)
        return replace(after, process_sums=sums, rho_sums=rho_sums)

    def _statistics(self, belief: Belief) -> tuple[Floats, Floats]:
        """Each group's ρ and q for one period."""
        rho = _ratio(belief.rho_sums, self._rho, RHO_PRIOR_WEIGHT).clip(0, self._highest_rho)
        return rho, _ratio(belief.process_sums, self._q, PRIOR_WEIGHT)

    def _transition(self, belief: Belief, seconds: float) -> tuple[Floats, Floats]:
        """For each state, the share that is kept over this time, and the variance that is added."""
        rho, q = self._statistics(belief)
        kept = rho ** (seconds / self._period_s)
        return kept[self._group], (q * (1 - kept**2) / (1 - rho**2))[self._group]


@dataclass(frozen=True)
class _Fit:
    """One measurement update in square-root information form, whose time grows only linearly with the sensors."""

    change: Floats
    covariance: Floats
    residual: Floats
    redundancy: Floats
    """For each sensor, the share of an error in it that shows in its residual."""
    normalised: Floats
    """The size of each residual, in its own standard deviations."""
    squared_innovation: float
    """νᵀS⁻¹ν."""
    score: Floats
    """HᵀS⁻¹ν."""
    information: Floats
    """HᵀS⁻¹H."""

    @property
    def outliers(self) -> Bools:
        return self.normalised > OUTLIER

    @classmethod
    def of(cls, root: Floats, jacobian: Floats, innovation: Floats, r: Floats) -> Self:
        """`root` is the Cholesky factor of the prior covariance, and `r` has the sensors' variances."""
        std, identity = np.sqrt(r), np.eye(len(root))
        whitened = jacobian @ root / std[:, None]
        shrunk = np.linalg.inv(np.linalg.cholesky(identity + whitened.T @ whitened)).T
        new_root, explained = root @ shrunk, whitened @ shrunk
        change = new_root @ (explained.T @ (innovation / std))
        residual, redundancy = innovation - jacobian @ change, (1 - (explained**2).sum(axis=1)).clip(1e-9, 1)
        weighted = jacobian / std[:, None]
        shared = explained.T @ weighted
        return cls(
            change,
            new_root @ new_root.T,
            residual,
            redundancy,
            np.abs(residual) / np.sqrt(r * redundancy),
            float(innovation @ (residual / r)),
            jacobian.T @ (residual / r),
            weighted.T @ weighted - shared.T @ shared,
        )


def _running(sums: Floats, numerator: Floats, denominator: Floats) -> Floats:
    return sums * (1 - 1 / MEMORY) + (numerator, denominator)


def _ratio(sums: Floats, prior: Floats, weight: float) -> Floats:
    return (sums[0] + weight * prior) / (sums[1] + weight)
