"""Inverters, generators and the batteries' reactive power as one kind of device, which does not couple the steps."""

from dataclasses import dataclass, replace

import numpy as np

from agents.devices.inverter import p_range_mw
from agents.grid.arrays import Bools, Floats, Signals
from agents.grid.objective import cost_eur_per_h
from agents.grid.tables import Batteries, Grid

GRADIENT_STEPS = 40


@dataclass(frozen=True)
class DispatchableUnits:
    """The limits of the inverters, generators and batteries. They are (steps, units), and positive when injecting.

    A unit's state is its reactive power and its `share`, 0 to 1, of the active range that this leaves, so that every
    state is within the rating. A battery has only reactive power here, within what its planned active power leaves.
    """

    grid: Grid
    sn_mva: Floats
    low_mw: Floats
    high_mw: Floats
    low_mvar: Floats
    high_mvar: Floats

    def p_mw(self, share: Floats, q_mvar: Floats) -> Floats:
        """The active power at this `share`, 0 to 1, of the range that `q_mvar` leaves within the rating."""
        top = np.minimum(self.high_mw, np.sqrt((self.sn_mva**2 - q_mvar**2).clip(min=0)))
        return top - (1 - share) * (top - self.low_mw).clip(min=0)

    def share(self, p_mw: Floats, q_mvar: Floats) -> Floats:
        """The inverse of `p_mw`: the share, 0 to 1, of the active range."""
        top = self.p_mw(np.ones(()), q_mvar)
        return (1 - (top - p_mw) / (top - self.low_mw).clip(min=1e-12)).clip(0, 1)

    def eur_per_h(self, p_mw: Floats) -> Floats:
        """The cost of each unit at `p_mw`; 0 where it has none."""
        inverters, generators, batteries = by_table(self.grid, p_mw)
        costs = cost_eur_per_h(self.grid.sgen, inverters), cost_eur_per_h(self.grid.gen, generators), 0 * batteries
        return np.nan_to_num(np.hstack(costs))

    def with_battery_power(self, p_mw: Floats, running: Floats) -> "DispatchableUnits":
        """The limits if the batteries, 1 in `running` where they are in service, have this active power."""
        others = self.low_mvar.shape[1] - p_mw.shape[1]
        least, most = battery_range_mvar(self.grid.storage, p_mw, running)
        low, high = np.hstack([self.low_mvar[:, :others], least]), np.hstack([self.high_mvar[:, :others], most])
        return replace(self, low_mvar=low, high_mvar=high)

    def take(self, steps: Bools) -> "DispatchableUnits":
        """The limits in only the marked steps."""
        limits = "low_mw", "high_mw", "low_mvar", "high_mvar"
        return replace(self, **{name: getattr(self, name)[steps] for name in limits})

    def towards_least_losses(self, p_mw: Floats, q_mvar: Floats, slope: Floats, resistance: Floats) -> Floats:
        """The change x of reactive power that minimises the losses slope·x + xᵀ·R·x without curtailment.

        It is found by accelerated projected gradients.
        """
        spare = np.sqrt((self.sn_mva**2 - p_mw**2).clip(min=0))
        low = (np.maximum(self.low_mvar, -spare) - q_mvar).clip(max=0)
        high = (np.minimum(self.high_mvar, spare) - q_mvar).clip(min=0)
        size = (high - low).max(axis=0, initial=0)
        step_size = size / (2 * np.abs(resistance) @ size + 1e-12)
        x = y = np.zeros(q_mvar.shape)
        for k in range(GRADIENT_STEPS):
            before, x = x, np.minimum(np.maximum(y - step_size * (slope + 2 * y @ resistance), low), high)
            y = x + k / (k + 3) * (x - before)
        return x


def by_table(grid: Grid, values: Floats) -> list[Floats]:
    """(steps, units) values as those of the inverters, the generators and the batteries."""
    inverters, generators = len(grid.sgen), len(grid.sgen) + len(grid.gen)
    return [values[:, :inverters], values[:, inverters:generators], values[:, generators:]]


def battery_range_mvar(storage: Batteries, p_mw: Floats, running: Floats) -> tuple[Floats, Floats]:
    """The least and the most reactive power that each battery can feed in beside the active power `p_mw`."""
    spare = np.sqrt((storage.rating_mva**2 - p_mw**2).clip(min=0))
    ends = np.maximum(-storage.max_q_mvar, -spare), np.minimum(-storage.min_q_mvar, spare)
    least, most = (np.where(storage.controllable, end, -storage.q_mvar) * running for end in ends)
    return least, most


def generator_range_mw(grid: Grid) -> tuple[Floats, Floats]:
    """Each generator's lowest and highest power. Without limits, it may deviate by the rating of the whole supply."""
    gen = grid.gen
    ends = (gen.min_p_mw, gen.p_mw - grid.supply_mva), (gen.max_p_mw, gen.p_mw + grid.supply_mva)
    low, high = (np.where(np.isfinite(own), own, otherwise) for own, otherwise in ends)
    return low, high


def dispatchable_units_of(grid: Grid, plan: Signals) -> DispatchableUnits:
    """The limits of a grid's inverters, generators and batteries in each step of a plan."""
    sgen, gen = grid.sgen, grid.gen
    running = plan["sgen.in_service"]
    available = np.minimum(plan["sgen.p_available_mw"], sgen.max_p_mw) * running
    free = sgen.controllable * running > 0
    least, most = p_range_mw(sgen, available)
    own_q = sgen.q_mvar.clip(sgen.min_q_mvar, sgen.max_q_mvar) * running
    dispatched, scheduled = gen.dispatchable * plan["gen.in_service"] > 0, plan["gen.p_mw"]
    low, high = (np.where(dispatched, end, scheduled) for end in generator_range_mw(grid))
    running_batteries = plan["storage.in_service"]
    none = 0 * running_batteries
    low_q, high_q = battery_range_mvar(grid.storage, plan.get("storage.p_mw", none), running_batteries)
    return DispatchableUnits(
        grid=grid,
        sn_mva=np.append(sgen.sn_mva, np.full(len(gen) + len(grid.storage), np.inf)),
        low_mw=np.hstack([np.where(free, least, available), low, none]),
        high_mw=np.hstack([np.where(free, most, available), high, none]),
        low_mvar=np.hstack([np.where(free, sgen.min_q_mvar, own_q), 0 * low, low_q]),
        high_mvar=np.hstack([np.where(free, sgen.max_q_mvar, own_q), 0 * low, high_q]),
    )
