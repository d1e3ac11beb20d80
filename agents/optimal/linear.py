"""The linear program of all steps around a plan. Its variables are changes, and its costs are in EUR.

Each change is cut into segments whose cost rises outwards, which stands for the growth of losses with the
square of power, and keeps the solution where the linearisation is valid.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from agents.grid.areas import Area
from agents.grid.arrays import Bools, Complexes, Floats, Ints
from agents.grid.objective import (
    KWH_PER_MWH,
    OVERLOAD_EUR_PER_PU,
    SOURCE_EUR_PER_MVAH,
    VOLTAGE_EUR_PER_PU,
    exchange_range_mw,
    marginal_eur_per_mwh,
    source_tolerance_mva,
)
from agents.optimal.dispatchable_units import DispatchableUnits
from agents.optimal.groups import Groups
from agents.optimal.lp_builder import LpBuilder
from agents.optimal.storage_units import StorageUnits

CUTS = np.array([-15, -3, -1, 0, 1, 3, 15])
"""The segments' ends, as distances from the plan in multiples of the resolution."""
SHARE_CUTS = np.array([-1e4, -3, -1, 0, 1, 3, 1e4])
"""The same for the units' active power. Curtailment has its whole range in every iteration, as the last resort."""
LEAST_EUR_PER_MWH = 5.0
"""The lowest price of losses. At zero, nothing would limit the size of a change."""
SLACK_MARGIN = 0.02
"""How far a plan stays inside the slack's limits, as a share of their tolerance."""


@dataclass(frozen=True)
class Linearisation:
    """The grid linearised at a plan.

    Gradients are ∂/∂P + j·∂/∂Q by the injection of each dispatchable unit, then of each storage unit. Those of the
    exchange are (steps, units), and those of the excess (monitored limits, units).
    """

    exchange_mw: Floats
    exchange_gradient: Complexes
    step: Ints
    """The step of each monitored limit."""
    is_voltage: Bools
    max_loading_pu: Floats
    excess_pu: Floats
    excess_gradient: Complexes


class LinearProgram:
    """One iteration's program.

    `price` is each step's marginal price in EUR/MWh, and `resolution` the width of the first segment as a share of a
    rating.
    """

    def __init__(
        self, area: Area, linearisation: Linearisation, hours: Floats, price: Floats, resolution: float
    ) -> None:
        self._area, self._linearisation, self._hours, self._resolution = area, linearisation, hours[:, None], resolution
        self._loss_eur = (np.maximum(np.abs(price), LEAST_EUR_PER_MWH) * hours)[:, None]
        self._price, supply = price[:, None], area.grid.supply_mva
        self._program = program = LpBuilder(unit=supply / 100)
        self._balance = program.rows(0 * hours, 0)
        # Limits are scaled to about the power that moves them.
        self._scale = supply * np.where(linearisation.is_voltage, 10, 1)
        self._limits = program.rows(-np.inf, -linearisation.excess_pu * self._scale)
        penalty = (
            np.where(linearisation.is_voltage, VOLTAGE_EUR_PER_PU, OVERLOAD_EUR_PER_PU)
            * supply
            * hours[linearisation.step]
        )
        self._violation = program.columns(penalty / self._scale, 0, np.inf)
        program.add(self._limits, self._violation, -1)
        self._units: list[tuple[Ints, Floats, Floats]] = []

    def add_exchange(self, buy: Floats, sell: Floats, stiffness: float, size_mw: float) -> None:
        """Adds the exchange at (steps, 1) prices in EUR/MWh, or at the cost of the first slack that has its own."""
        grid, at = self._area.grid, self._linearisation.exchange_mw[:, None]
        priced = [
            table.take(np.array([row]))
            for table in (grid.ext_grid, grid.gen)
            for row in np.flatnonzero(table.slack & table.in_service & ~np.isnan(table.cost[:, 0]))
        ]
        far = np.abs(at) + 1e3 * grid.supply_mva
        least, most = exchange_range_mw(grid) + np.array([1, -1]) * SLACK_MARGIN * source_tolerance_mva(grid)
        kinks = np.clip([0, least, most, *(priced[0].cost_kinks[0, :, 0] if priced else ())], -far, far)
        low, high, middle = _segments(np.hstack([at + CUTS[1:-1] * self._resolution * size_mw, kinks, -far, far]), at)
        slope = marginal_eur_per_mwh(priced[0], middle) if priced else np.where(middle > 0, buy, sell)
        slope += np.sign(middle - middle.clip(least, most)) * SOURCE_EUR_PER_MVAH
        change = (middle - at).clip(-size_mw, size_mw)
        self._exchange = self._program.columns(slope * self._hours + 2 * self._loss_eur * stiffness * change, low, high)
        self._program.add(self._balance[:, None], self._exchange, 1)

    def add_storage_units(
        self, storage_units: StorageUnits, groups: Groups, p_mw: Floats, e_mwh: Floats, unserved: Bools
    ) -> None:
        """Adds each group's energy balance: e(t) = e(t − 1) + h·(η·charge − discharge / η)."""
        program, objective, members = self._program, self._area.objective, groups.members
        hours, at = self._hours[..., None], (p_mw @ members)[..., None]
        cuts = at + CUTS * self._resolution * (np.abs(storage_units.high_mw).max(axis=0) @ members)[:, None]
        ends = (storage_units.low_mw @ members)[..., None], (storage_units.high_mw @ members)[..., None]
        low, high, middle = _segments(
            np.concatenate([cuts, (0 * at).clip(cuts[..., :1], cuts[..., -1:])], axis=-1).clip(*ends), at
        )
        is_battery = np.arange(len(members)) < len(self._area.grid.storage)
        price = objective.wear_eur_per_kwh * is_battery + objective.unserved_eur_per_kwh * unserved
        cost = (KWH_PER_MWH * price @ groups.weights)[..., None] * np.sign(middle) * hours
        cost += 2 * (self._loss_eur * groups.active)[..., None] * (middle - at)
        self._storage = columns = program.columns(cost, low, high)
        self._storage_segments = at, low, high, middle > 0

        linearisation = self._linearisation
        mine = slice(self._linearisation.exchange_gradient.shape[1] - len(members), None)
        exchange_gradient, excess_gradient = (
            -g[:, mine].real @ groups.weights for g in (linearisation.exchange_gradient, linearisation.excess_gradient)
        )
        self._connect(np.arange(len(at)), columns, exchange_gradient[..., None], excess_gradient[..., None])

        credit = np.zeros(at.shape[:2])
        credit[-1] = -KWH_PER_MWH * objective.stored_eur_per_kwh
        room = (
            (storage_units.low_mwh - e_mwh).clip(max=0) @ members,
            (storage_units.high_mwh - e_mwh).clip(min=0) @ members,
        )
        energy, rows = program.columns(credit, *room), program.rows(0 * credit, 0)
        efficiency = (storage_units.efficiency @ groups.weights)[:, None]
        program.add(rows, energy, 1)
        program.add(rows[1:], energy[:-1], -1)
        program.add(rows[..., None], columns, -hours * np.where(middle > 0, efficiency, 1 / efficiency))

    def add_dispatchable_units(
        self, units: DispatchableUnits, groups: Groups, share: Floats, q_mvar: Floats, steps: Bools
    ) -> None:
        """Adds the inverters' and generators' variables in `steps`, which include all with a monitored limit."""
        linearisation, members, count = self._linearisation, groups.members, len(groups.members)
        units, share, q_mvar = units.take(steps), share[steps], q_mvar[steps]
        at = np.searchsorted(np.flatnonzero(steps), linearisation.step)
        base = units.p_mw(share, q_mvar) + 1j * q_mvar
        shares = [((share + cut * self._resolution).clip(0, 1), q_mvar) for cut in SHARE_CUTS]
        step_size = self._resolution * (units.high_mvar - units.low_mvar) / 2
        reactive = [(share, (q_mvar + cut * step_size).clip(units.low_mvar, units.high_mvar)) for cut in CUTS]
        self._unit_steps, self._unit_group = steps, members.argmax(axis=1) if count else np.zeros(0, int)
        # A current √(p² + q²) grows by about q² / 2p, so that reactive power cannot lower it for long.
        sensitivity = (
            np.abs(linearisation.excess_gradient[:, :count].real)
            * groups.size
            * ~linearisation.is_voltage[:, None]
            @ members
        )
        loading = (linearisation.excess_pu + linearisation.max_loading_pu).clip(min=0.01)
        curvature = (
            sensitivity * (sensitivity.sum(axis=1) / (2 * loading))[:, None] / (groups.size @ members + 1e-12) ** 2
        )
        # Where power has a negative price, losses cost nothing.
        loss_eur = np.where(self._price < 0, 0, self._loss_eur)
        for states, part, stiffness, limit_stiffness in (
            (shares, np.real, self._loss_eur * groups.active, 0),
            (reactive, np.imag, loss_eur * groups.reactive, curvature),
        ):
            points = [(np.array(state), units.p_mw(*state) + 1j * state[1]) for state in states]
            for number, ((state, s), (next_state, next_s)) in enumerate(pairwise(points)):
                move, width = next_s - s, part(next_s - s) @ members
                per_mw = 1 / np.maximum(width, 1e-12)
                fuel = units.eur_per_h(next_s.real) - units.eur_per_h(s.real)
                cost = fuel @ members * per_mw * self._hours[steps]
                square = part(s + next_s - 2 * base) @ members
                cost += stiffness[steps] * square
                columns = self._program.columns(cost, *((-width, 0) if number < len(CUTS) // 2 else (0, width)))
                exchange_gradient = (
                    (linearisation.exchange_gradient[steps, :count].conj() * move).real @ members * per_mw
                )
                excess_gradient = (
                    (linearisation.excess_gradient[:, :count].conj() * move[at]).real @ members * per_mw[at]
                )
                excess_gradient += limit_stiffness * square[at]
                self._connect(
                    np.flatnonzero(steps), columns[..., None], exchange_gradient[..., None], excess_gradient[..., None]
                )
                self._units.append((columns, per_mw, next_state - state))

    def _connect(self, steps: Ints, columns: Ints, exchange_gradient: Floats, excess_gradient: Floats) -> None:
        """Enter (steps, groups, segments) of columns in the balance and in the limits."""
        self._program.add(self._balance[steps, None, None], columns, -exchange_gradient)
        monitored = columns[np.searchsorted(steps, self._linearisation.step)]
        self._program.add(self._limits[:, None, None], monitored, excess_gradient * self._scale[:, None, None])

    def solve(self) -> "LpSolution | None":
        """The optimal changes, or None if the program has no optimum."""
        at, low, high, charges = self._storage_segments
        while solution := self._program.solve():
            x, prices = solution
            # From zero power outwards, a charging segment is filled by x − low and a discharging one by high − x.
            used = np.where(charges, x[self._storage] - low, high - x[self._storage]) * (self._storage >= 0)
            charge, discharge = (used * charges).sum(axis=-1), (used * ~charges).sum(axis=-1)
            both = np.minimum(charge, discharge) > 1e-7 * self._area.grid.supply_mva
            if not both.any():
                break
            # Charging and discharging at once can pay, but a battery cannot do both: it keeps the larger.
            barred = both[..., None] & (charges != (charge >= discharge)[..., None])
            self._program.fix(self._storage[barred], np.where(charges, low, high)[barred])
        else:
            return None
        steps, changes = len(at), np.zeros((2, len(at), len(self._unit_group)))
        for columns, per_mw, change in self._units:
            changes[:, self._unit_steps] += (x[columns] * per_mw)[:, self._unit_group] * change
        return LpSolution(
            storage_mw=at[..., 0] + x[self._storage].sum(axis=-1),
            share=changes[0],
            q_mvar=changes[1],
            exchange_mw=self._linearisation.exchange_mw + x[self._exchange].sum(axis=-1),
            excess_pu=np.bincount(self._linearisation.step, x[self._violation] / self._scale, steps),
            price=prices[self._balance] / self._hours[:, 0],
        )


@dataclass(frozen=True)
class LpSolution:
    """For each step: the storage groups' new powers, the dispatchable units' changes, and their expected effect."""

    storage_mw: Floats
    share: Floats
    q_mvar: Floats
    exchange_mw: Floats
    excess_pu: Floats
    price: Floats


def _segments(cuts: Floats, at: Floats) -> tuple[Floats, Floats, Floats]:
    """The bounds of the change within each segment between `cuts`, which include `at`, and its middle."""
    cuts = np.sort(cuts, axis=-1)
    width, middle = np.diff(cuts), (cuts[..., 1:] + cuts[..., :-1]) / 2
    return -width * (middle < at), width * (middle > at), middle
