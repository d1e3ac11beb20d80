"""The linear program of all steps around a plan. Its variables are changes, and its costs are in EUR.

Each change is cut into segments whose cost rises outwards, which stands for the growth of losses with the
square of power, and keeps the solution where the linearisation is valid.
"""

from collections.abc import Callable, Sequence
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
MIN_EUR_PER_MWH = 5.0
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
        self._loss_eur = (np.maximum(np.abs(price), MIN_EUR_PER_MWH) * hours)[:, None]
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

    def add_exchange(
        self, buy: Floats, sell: Floats, stiffness: float, size_mw: float, schedule: Sequence[Floats] = ()
    ) -> None:
        """Adds the exchange at (steps, 1) prices in EUR/MWh, or at the cost of the first slack that has its own.

        `schedule` has the signals of `SCHEDULE`, each as (steps, 1), if the run has one.
        """
        grid, at = self._area.grid, self._linearisation.exchange_mw[:, None]
        priced = [
            table.take(np.array([row]))
            for table in (grid.ext_grid, grid.gen)
            for row in np.flatnonzero(table.slack & table.in_service & ~np.isnan(table.cost[:, 0]))
        ]
        far = np.abs(at) + 1e3 * grid.supply_mva
        least, most = exchange_range_mw(grid) + np.array([1, -1]) * SLACK_MARGIN * source_tolerance_mva(grid)
        kinks = np.clip([0, least, most, *(priced[0].cost_kinks[0, :, 0] if priced else ())], -far, far)
        kinks = np.hstack([kinks, schedule[0].clip(-far, far)]) if schedule else kinks
        low, high, middle = _segments(np.hstack([at + CUTS[1:-1] * self._resolution * size_mw, kinks, -far, far]), at)
        slope = marginal_eur_per_mwh(priced[0], middle) if priced else np.where(middle > 0, buy, sell)
        slope += np.sign(middle - middle.clip(least, most)) * SOURCE_EUR_PER_MVAH
        if schedule:
            scheduled_mw, above, below = schedule
            eur_per_mwh = KWH_PER_MWH * self._area.objective.deviation_eur_per_kwh
            slope += np.where(middle > scheduled_mw, above, -below) * eur_per_mwh
        change = (middle - at).clip(-size_mw, size_mw)
        self._exchange = self._program.columns(slope * self._hours + 2 * self._loss_eur * stiffness * change, low, high)
        self._program.add(self._balance[:, None], self._exchange, 1)

    def add_peak_charge(self, peak_mw: float, eur_per_mw: float) -> None:
        """Adds the price of the highest import above `peak_mw`. Call it after `add_exchange`."""
        rows = self._program.rows(-np.inf, peak_mw - self._linearisation.exchange_mw)
        self._program.add(rows[:, None], self._exchange, 1)
        self._program.add(rows, self._program.columns([eur_per_mw], 0, np.inf), -1)

    def add_storage_units(
        self, units: StorageUnits, groups: Groups, p_mw: Floats, e_mwh: Floats, forced_mvar: Callable[[Floats], Floats]
    ) -> None:
        """Adds each group's power and its energy balance, around the units' powers `p_mw` and energies `e_mwh`.

        `forced_mvar` gives the reactive power that the batteries feed in, at (..., steps, batteries) active powers.
        """
        members, hours, at = groups.members, self._hours[..., None], (p_mw @ groups.members)[..., None]
        cuts = at + CUTS * self._resolution * (np.abs(units.high_mw).max(axis=0) @ members)[:, None]
        ends = (units.low_mw @ members)[..., None], (units.high_mw @ members)[..., None]
        cuts = np.concatenate([cuts, (0 * at).clip(cuts[..., :1], cuts[..., -1:])], axis=-1).clip(*ends)
        low, high, middle = _segments(cuts, at)
        cost = (units.throughput_eur_per_mwh @ groups.weights)[..., None] * np.sign(middle) * hours
        cost += 2 * (self._loss_eur * groups.active)[..., None] * (middle - at)
        self._storage = columns = self._program.columns(cost, low, high)
        self._storage_segments = at, low, high, middle > 0

        linearisation = self._linearisation
        mine = slice(linearisation.exchange_gradient.shape[1] - len(members), None)
        exchange_gradient, excess_gradient = (
            (-g[:, mine].real @ groups.weights)[..., None]
            for g in (linearisation.exchange_gradient, linearisation.excess_gradient)
        )
        if (count := len(self._area.grid.storage)) and len(linearisation.step):
            # Within a battery's rating, more active power can leave less reactive power to hold a limit.
            changes = np.moveaxis(np.sort(cuts) - at, -1, 0) @ groups.weights[:count].T
            rises = np.diff(forced_mvar(p_mw[:, :count] + changes), axis=0)[:, linearisation.step]
            effect = (linearisation.excess_gradient[:, mine][:, :count].imag * rises) @ members[:count]
            excess_gradient = excess_gradient + np.moveaxis(effect, 0, -1) / (high - low + 1e-12)[linearisation.step]
        self._connect(np.arange(len(at)), columns, exchange_gradient, excess_gradient)
        efficiency = (units.efficiency @ groups.weights)[..., None]
        self._add_energies(units, groups, e_mwh, hours * np.where(middle > 0, efficiency, 1 / efficiency))

    def _add_energies(self, units: StorageUnits, groups: Groups, e_mwh: Floats, mwh_per_mw: Floats) -> None:
        """Adds e(t) = kept·e(t − 1) + `mwh_per_mw`·p, with the value at the end and the cost of discomfort."""
        program, members = self._program, groups.members
        heats, (below, above) = units.is_heat_pump @ members > 0, units.end_eur_per_mwh @ groups.weights
        credit = np.zeros(mwh_per_mw.shape[:2])
        credit[-1] = -above
        low = np.where(heats, -np.inf, (units.low_mwh - e_mwh).clip(max=0) @ members)
        energy = program.columns(credit, low, (units.high_mwh - e_mwh).clip(min=0) @ members)
        rows = program.rows(0 * credit, 0)
        self._energy, self._energy_rows = energy, rows
        program.add(rows, energy, 1)
        program.add(rows[1:], energy[:-1], -units.kept[1:] @ groups.weights)
        program.add(rows[..., None], self._storage, -mwh_per_mw)

        def shortfall(energy: Ints, least_mwh: Floats, eur_per_mwh: Floats) -> Ints:
            """Variables for how far each change of energy is below `least_mwh`."""
            rows, slack = program.rows(least_mwh, np.inf), program.columns(eur_per_mwh, 0, np.inf)
            program.add(rows, energy, 1)
            program.add(rows, slack, 1)
            return slack

        discomfort = self._hours * (units.discomfort_eur_per_mwh_h @ groups.weights)[heats]
        self._discomfort = np.full(energy.shape, -1)
        self._discomfort[:, heats] = shortfall(
            energy[:, heats], (units.low_mwh - e_mwh) @ members[:, heats], discomfort
        )
        shortfall(energy[-1, heats], -e_mwh[-1] @ members[:, heats], (below - above).clip(min=0)[heats])

    def add_end_value(self, groups: Bools, at_mwh: float, usable_mwh: float, eur_per_mwh: Floats) -> None:
        """Adds a further credit for the energy that these groups hold at the end, which the plan has as `at_mwh`.

        `eur_per_mwh` is that of each equal part of `usable_mwh`, from empty to full. It must not rise.
        """
        cuts = np.linspace(0, usable_mwh, len(eur_per_mwh) + 1)
        at = np.clip(at_mwh, cuts[:-1], cuts[1:])
        row = self._program.rows([0.0], 0)
        self._program.add(row, self._energy[-1, groups], 1)
        self._program.add(row, self._program.columns(-eur_per_mwh, cuts[:-1] - at, cuts[1:] - at), -1)

    def add_dispatchable_units(
        self, units: DispatchableUnits, groups: Groups, share: Floats, q_mvar: Floats, steps: Bools
    ) -> None:
        """Adds the dispatchable units' variables in `steps`, which include all with a monitored limit."""
        linearisation, members, count = self._linearisation, groups.members, len(groups.members)
        grid, units, share, q_mvar = units.grid, units.take(steps), share[steps], q_mvar[steps]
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
        priced = np.nan_to_num(grid.sgen.cost).any() or grid.sgen.cost_kinks.any() or len(grid.gen)
        for states, part, stiffness, limit_stiffness in (
            (shares, np.real, self._loss_eur * groups.active, 0),
            (reactive, np.imag, loss_eur * groups.reactive, curvature),
        ):
            points = [(np.array(state), units.p_mw(*state) + 1j * state[1]) for state in states]
            for number, ((state, s), (next_state, next_s)) in enumerate(pairwise(points)):
                move, width = next_s - s, part(next_s - s) @ members
                per_mw = 1 / np.maximum(width, 1e-12)
                square = part(s + next_s - 2 * base) @ members
                cost = stiffness[steps] * square
                if priced:
                    fuel = units.eur_per_h(next_s.real) - units.eur_per_h(s.real)
                    cost += fuel @ members * per_mw * self._hours[steps]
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
            cold=x[self._discomfort] > 1e-7 * self._area.grid.supply_mva,
            share=changes[0],
            q_mvar=changes[1],
            exchange_mw=self._linearisation.exchange_mw + x[self._exchange].sum(axis=-1),
            excess_pu=np.bincount(self._linearisation.step, x[self._violation] / self._scale, steps),
            price=prices[self._balance] / self._hours[:, 0],
            stored_eur_per_mwh=-prices[self._energy_rows],
        )


@dataclass(frozen=True)
class LpSolution:
    """For each step: the storage groups' new powers, the dispatchable units' changes, and their expected effect."""

    storage_mw: Floats
    cold: Bools
    """For each storage group, whether its buildings are below their comfort bands."""
    share: Floats
    q_mvar: Floats
    exchange_mw: Floats
    excess_pu: Floats
    price: Floats
    stored_eur_per_mwh: Floats
    """For each storage group, what one more MWh in it would save."""


def _segments(cuts: Floats, at: Floats) -> tuple[Floats, Floats, Floats]:
    """The bounds of the change within each segment between `cuts`, which include `at`, and its middle."""
    cuts = np.sort(cuts, axis=-1)
    width, middle = np.diff(cuts), (cuts[..., 1:] + cuts[..., :-1]) / 2
    return -width * (middle < at), width * (middle > at), middle
