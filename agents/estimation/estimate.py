"""The estimator's result for one control period, and the set-points that are safe given its uncertainty."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from agents.estimation.causes import Causes, Effects
from agents.grid.areas import Area
from agents.grid.arrays import Floats, Signals
from agents.interface.controller import Event, Observation
from agents.limits import make_safe
from agents.powerflow.interface import Flow, Flows
from agents.powerflow.limits import VOLTAGE
from agents.robust import make_robust

MARGIN_STDS = 3.0
"""By how many standard deviations each limit is tightened."""


@dataclass(frozen=True)
class Uncertainty:
    """The error statistics of the estimate of the present state."""

    causes: Causes
    effects: Effects
    """The effects of the filter's states, then of further independent causes of variance 1.

    The last cause is a fall of the controllable inverters' power. Their caps rule out a rise.
    """
    offset: Floats
    """The part of the filter's mean that is not in the estimate: the grid model changes only in steps."""
    covariance: Floats
    vm_variance: float
    """A further variance of every voltage, in pu², from changes of the external grids' voltage."""

    def of_limits(self, flow: Flow, plan: Signals) -> tuple[Floats, Floats]:
        """The mean and the standard deviation of the error of each limit's excess at `plan`."""
        limits, count = flow.limits, self.causes.count
        s, v = flow.solve(plan)
        if v is None:
            s, v = flow.unloaded(plan)
        if v is None:
            return np.zeros(len(limits.kind)), np.zeros(len(limits.kind))
        slopes = self.causes.sensitivities(flow, s, v, self.effects).of_limits()
        filtered, independent, fall = slopes[:, :count], slopes[:, count:-1], slopes[:, -1]
        variance = ((filtered @ self.covariance) * filtered).sum(axis=1) + (independent**2).sum(axis=1)
        variance += fall.clip(min=0) ** 2 + self.vm_variance * (limits.kind == VOLTAGE) / limits.unit**2
        return filtered @ self.offset, np.sqrt(variance.clip(min=0))


@dataclass(frozen=True)
class Estimate:
    """The present state of the whole grid, as far as it can be known.

    A `plan` is that state with planned set-points, as for `make_safe`. Under complete metering, `observation` and
    `area` are the controller's own, and nothing is uncertain.
    """

    observation: Observation
    """With every load, available power and device state estimated for the present. Voltages and flows without a meter
    are estimated for the time of those with one."""
    area: Area
    """With the estimated impedances in its `grid`. It is the same object for as long as those do not change."""
    flows: Flows
    """The power flows of that grid."""
    state: Callable[[Signals], dict[str, Floats]]
    """Call it with the set-points that you give, and add its result to the state that you return."""
    ceiling_mw: Floats | None = None
    """The most that each inverter is likely to have available in this period."""
    uncertainty: Uncertainty | None = None

    def std(self, plan: Signals) -> Floats:
        """The standard deviation of each of `flows(plan).limits` at `plan`, in that limit's `unit`."""
        flow = self.flows(plan)
        return (
            np.zeros(len(flow.limits.kind)) if self.uncertainty is None else self.uncertainty.of_limits(flow, plan)[1]
        )

    def margins(self, plan: Signals) -> Floats | None:
        """By how much to tighten each of those limits. None if nothing is uncertain."""
        if self.uncertainty is None:
            return None
        mean, std = self.uncertainty.of_limits(self.flows(plan), plan)
        return (mean + MARGIN_STDS * std).clip(min=0)

    @property
    def is_current(self) -> bool:
        """Whether `observation` has this very step's measurement of each load and each available power."""
        observation, keys = self.observation, ("load.p_mw", "sgen.p_available_mw")
        return self.uncertainty is None and all(
            observation.ages_s.get(key, 0.0) < self.area.step_s and observation.valid(key).all() for key in keys
        )

    def safe_setpoints(
        self,
        plan: Signals,
        events: list[Event] | None = None,
        ahead: Sequence[Signals] = (),
        current: bool = False,
        least_margins: Floats | None = None,
    ) -> dict[str, Floats]:
        """The safety step with tightened limits, and its result as robust set-points for the whole grid.

        `least_margins` are the controller's own, in the form of `margins`.
        """
        margins = self.margins(plan)
        if least_margins is not None:
            margins = least_margins if margins is None else np.maximum(margins, least_margins)
        safe = make_safe(self.area, self.flows, plan, events, margins)
        commands = make_robust(self.area, self.flows, plan, safe, margins, self.ceiling_mw, ahead, current)
        if self.area.metering.delay_s:
            # An inverter that is thought to be off may be back already. It waits until that is reported.
            sgen, on = self.area.grid.sgen, self.flows(plan).supplied["sgen"] & (plan["sgen.in_service"] > 0)
            commands["sgen.p_mw"] = np.where(on | sgen.firm, commands["sgen.p_mw"], 0.0)
        return commands
