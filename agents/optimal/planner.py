"""The best plan for a run of steps, by successive linear programs around the AC power flow.

A plan holds the signals of the whole grid with its prices and set-points, each as (steps, elements). Two prices are its
own: `price.stored_eur_per_kwh` values the energy after its last step, and `price.peak_eur_per_kw` its highest import.
If it has `price.stored_parts_eur_per_kwh`, that values each equal part of the batteries' energy, from empty to full.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from agents.devices.battery import power_limits_mw
from agents.grid.areas import Area
from agents.grid.arrays import Bools, Floats, Signals
from agents.grid.objective import KWH_PER_MWH, exchange_range_mw
from agents.grid.signals import SCHEDULE
from agents.grid.tables import Batteries
from agents.optimal.dispatchable_units import DispatchableUnits, battery_range_mvar, by_table, dispatchable_units_of
from agents.optimal.groups import DAMPING, dispatchable_groups, shared_resistance, storage_groups
from agents.optimal.horizon import peak_so_far_mw
from agents.optimal.linear import Linearisation, LinearProgram
from agents.optimal.phase_sensitivity import PhasePlanFlows, phase_resistance
from agents.optimal.sensitivity import PlanFlows, unit_buses
from agents.optimal.storage_units import TABLES, storage_units_of, thermostat_mw
from agents.powerflow.models import flows_of

if TYPE_CHECKING:
    from agents.optimal.ac_opf import AcOpf

RESOLUTIONS = (0.2, 0.1, 0.05, 0.02, 0.006, 0.002)
"""The resolution of each iteration, from the initial plan to the final one, as a share of the ratings."""
VOLTAGE_MARGIN_PU, LOADING_MARGIN_PU = 2e-6, 2e-5
NEAR_VOLTAGE_PU, NEAR_LOADING_PU = 3e-3, 0.05
"""A limit is monitored, and so enters the linear program, from this distance."""
NEW_LIMITS_PER_ITERATION = 12
REPEAT_FACTOR = 10
"""An iteration is repeated after an unplanned excess above this many monitoring distances times the resolution."""
CURTAILED_TRIES = 4
STORED_PARTS = "price.stored_parts_eur_per_kwh"


class Planner:
    """Optimises the set-points of a whole grid over many steps."""

    def __init__(self, area: Area, groups: int) -> None:
        """Batteries and heat pumps each move in at most `groups` groups. Inverters get three times as many."""
        if groups < 1:
            raise ValueError(f"groups must be at least 1, not {groups}")
        self.area, self.flow_of, grid = area, flows_of(area.grid), area.grid
        sgen, self._bus = grid.sgen, unit_buses(grid)
        self._plan_flows = PhasePlanFlows if grid.phases else PlanFlows
        self._count = count = len(sgen) + len(grid.gen) + len(grid.storage)
        resistance = phase_resistance(grid) if grid.phases else shared_resistance(grid, self._bus)
        self._common = max(float(resistance.min()), 0.0) if resistance.size else 0.0
        self._resistance = resistance[:count, :count]
        self._units = dispatchable_groups(grid, self._resistance, self._common, groups)
        self._storage = storage_groups(grid, resistance[count:, count:], self._common, groups)
        self._table_ends = np.cumsum([len(grid[table]) for table in TABLES[:-1]])

        columns = self._plan_flows.columns(grid)
        self._edges, self._is_voltage, self._max_loading_pu = columns.edges, columns.is_voltage, columns.max_loading_pu
        self._secondary = columns.secondary
        self._near = np.where(self._is_voltage, NEAR_VOLTAGE_PU, NEAR_LOADING_PU)
        priced = np.nan_to_num(sgen.cost).any() or sgen.cost_kinks.any() or grid.gen.dispatchable.any()
        self._units_always_move = priced or np.isfinite(exchange_range_mw(grid)).any()

    @cached_property
    def ac_opf(self) -> "AcOpf":
        """The optimal power flow of one step. A run that never needs it does not wait for CasADi to load."""
        from agents.optimal.ac_opf import AcOpf

        return AcOpf(self.area)

    def flows(self, plan: Signals) -> PlanFlows | PhasePlanFlows:
        """The AC power flow of each step of a plan."""
        return self._plan_flows(self.area, self.flow_of, plan)

    def unsupported(self, plan: Signals) -> dict[str, Floats]:
        """The set-points at which inverters give what is available, and no unit supports the voltage."""
        grid = self.area.grid
        units = dispatchable_units_of(grid, plan)
        q_mvar = np.zeros(()).clip(units.low_mvar, units.high_mvar)
        p_mw, (inverters_mvar, _, batteries_mvar) = units.p_mw(np.ones(()), q_mvar), by_table(grid, q_mvar)
        return {
            "sgen.p_mw": np.minimum(by_table(grid, p_mw)[0], plan["sgen.p_available_mw"]),
            "sgen.q_mvar": inverters_mvar,
            "storage.q_mvar": -batteries_mvar,
        }

    def initial_plan(self, estimate: Signals, hours: Floats) -> dict[str, Floats]:
        """The plan in which controllable batteries rest, cars charge at once and heat pumps follow their thermostats.

        `hours` is the length of each step. Unless `estimate` has the plan's own two prices, they are the objective's.
        """
        storage, objective, ones = self.area.grid.storage, self.area.objective, np.ones((len(hours), 1))
        room = power_limits_mw(
            storage, estimate["storage.soc_percent"] / 100 * storage.max_e_mwh, self.area.period_s / 3600
        )
        own_mw = storage.p_mw.clip(-room[1], room[0]) * ~storage.controllable * estimate["storage.in_service"]
        return {
            "price.stored_eur_per_kwh": ones * objective.stored_eur_per_kwh,
            "price.peak_eur_per_kw": ones * objective.peak_eur_per_kw,
            **estimate,
            **self.unsupported(estimate),
            "storage.p_mw": own_mw,
            "charger.p_mw": np.minimum(estimate["charger.early_mw"], estimate["charger.cap_mw"]),
            "heat_pump.p_mw": thermostat_mw(self.area.grid.heat_pump, estimate, hours),
        }

    def improve(
        self, plan: Signals, hours: Floats, resolutions: Sequence[float], storage_fixed: bool = False, repeats: int = 0
    ) -> dict[str, Floats]:
        """The plan after one iteration for each resolution, with what is `expected` of each step.

        `hours` is the length of each step. An iteration that causes an unplanned violation is repeated, up to `repeats`
        times in all. With `storage_fixed`, batteries, chargers and heat pumps keep their planned active powers.
        """
        grid, count, groups = self.area.grid, self._count, self._storage
        units, plan = dispatchable_units_of(grid, plan), dict(plan)
        q = np.hstack([plan["sgen.q_mvar"], 0 * plan["gen.p_mw"], -plan["storage.q_mvar"]])
        q = q.clip(units.low_mvar, units.high_mvar)
        share = units.share(np.hstack([plan["sgen.p_mw"], plan["gen.p_mw"], 0 * plan["storage.p_mw"]]), q)
        p, running = np.hstack([plan[f"{table}.p_mw"] for table in TABLES]), plan["storage.in_service"]
        batteries, reactive = slice(len(grid.storage)), slice(count - len(grid.storage), count)
        peak_mw, peak_eur_per_mw = peak_so_far_mw(plan), KWH_PER_MWH * plan["price.peak_eur_per_kw"][0, 0]
        buy, sell = (KWH_PER_MWH * plan[f"price.{side}_eur_per_kwh"] for side in ("import", "export"))
        # With no limit near, moving a unit pays only if it has a cost, power has none, or the exchange is bounded.
        priced = (sell[:, 0] <= 0) | self._units_always_move
        if schedule := [plan[key] for key in SCHEDULE if key in plan]:
            priced = priced | (schedule[2][:, 0] > 0)
        monitored, supplied, solution = np.zeros((len(hours), len(self._is_voltage)), bool), None, None
        expected = np.array([np.nan * hours, 0 * hours])
        usable_mwh = (grid.storage.max_e_mwh - grid.storage.min_e_mwh) * grid.storage.controllable
        group_mwh, stored_eur_per_kwh = usable_mwh @ groups.members[batteries], np.nan * hours

        def planned() -> dict[str, Floats]:
            inverters, generators, _ = by_table(grid, units.p_mw(share, q))
            drawn = {f"{table}.p_mw": part for table, part in zip(TABLES, np.hsplit(p, self._table_ends), strict=True)}
            powers = {"sgen.p_mw": inverters, "sgen.q_mvar": q[:, : len(grid.sgen)], "gen.p_mw": generators}
            expectations = {"expected.exchange_mw": expected[0], "expected.excess_pu": expected[1]}
            expectations["expected.stored_eur_per_kwh"] = stored_eur_per_kwh
            highest_mw = np.fmax.reduce(expected[0], initial=peak_mw) if peak_eur_per_mw else np.inf
            expectations["expected.peak_mw"] = np.full(len(hours), highest_mw)
            return plan | powers | expectations | drawn | {"storage.q_mvar": -q[:, reactive]}

        left, resolution = list(resolutions), np.inf
        while left or repeats:
            flows = self.flows(planned())
            unexpected = ((flows.excess_pu - expected[1][:, None]) / self._near).max()
            if repeats and unexpected > REPEAT_FACTOR * resolution:
                repeats -= 1
            elif left:
                resolution = left.pop(0)
            else:
                break
            for _ in range(CURTAILED_TRIES):
                if flows.solved.all():
                    break
                # A step with no solution has no gradient, but it may have one with lower injections.
                share[~flows.solved, : len(grid.sgen)] /= 2
                q[~flows.solved] = (q / 2).clip(units.low_mvar, units.high_mvar)[~flows.solved]
                flows = self.flows(planned())
            shift = np.zeros((len(hours), len(self._bus)), complex)
            if supplied is None or (supplied != flows.supplied[:, count:]).any():
                supplied = flows.supplied[:, count:]
                storage_units, before = storage_units_of(self.area, plan, supplied, hours), p
                storage_units = replace(storage_units, low_mw=p, high_mw=p) if storage_fixed else storage_units
                p, e = storage_units.follow(p @ groups.members, groups.members, hours)
                units, before_mvar = units.with_battery_power(p[:, batteries], running), q
                q = q.clip(units.low_mvar, units.high_mvar)
                shift = np.hstack([1j * (q - before_mvar), before - p])

            monitored = (monitored | self._limits_to_monitor(flows.excess_pu, monitored)) & flows.solved[:, None]
            step, limit = np.nonzero(monitored)
            exchange_gradient, excess_gradient = flows.gradients(step, limit)
            price = solution.price if solution else np.where(flows.exchange_mw > 0, buy[:, 0], sell[:, 0])
            excess = flows.excess_pu[step, limit] + (excess_gradient.conj() * shift[step]).real.sum(axis=1)
            excess += np.where(self._is_voltage[limit], VOLTAGE_MARGIN_PU, LOADING_MARGIN_PU)

            # Reactive power does not couple the steps, so losses are minimised step by step, within the limits.
            change = units.towards_least_losses(
                units.p_mw(share, q), q, exchange_gradient[:, :count].imag, self._resistance
            )
            rise = (excess_gradient[:, :count].imag * change[step]).sum(axis=1)
            part = ((price > 0) & flows.solved).astype(float)
            np.minimum.at(part, step, np.where(rise > 0, (-excess / rise.clip(min=1e-15)).clip(0, 1), 1))
            part[step[~self._is_voltage[limit] & (excess > -NEAR_LOADING_PU / 5)]] = 0
            change *= part[:, None]
            q, curvature = q + change, change @ self._resistance
            shift[:, :count] += 1j * change
            exchange = (
                flows.exchange_mw
                + (exchange_gradient.conj() * shift).real.sum(axis=1)
                + (curvature * change).sum(axis=1)
            )
            excess += rise * part[step]
            exchange_gradient[:, :count] += 2j * curvature
            limits = self._is_voltage[limit], self._max_loading_pu[limit]
            linearisation = Linearisation(exchange, exchange_gradient, step, *limits, excess, excess_gradient)

            program = LinearProgram(self.area, linearisation, hours, price, resolution)
            size_mw = groups.size.sum() or self._units.size.sum()
            program.add_exchange(buy, sell, DAMPING * self._common, size_mw, schedule)
            if peak_eur_per_mw:
                program.add_peak_charge(peak_mw, peak_eur_per_mw)
            wanted = _wanted_mvar(units, q, linearisation)[:, reactive]
            forced_mvar = partial(_within_circle, grid.storage, wanted, running)
            program.add_storage_units(storage_units, groups, p, e, forced_mvar)
            if STORED_PARTS in plan and not storage_fixed:
                at_mwh = (e[-1, batteries] - grid.storage.min_e_mwh) @ grid.storage.controllable
                further = KWH_PER_MWH * (plan[STORED_PARTS][-1] - plan["price.stored_eur_per_kwh"][-1])
                program.add_end_value(group_mwh > 0, at_mwh, usable_mwh.sum(), further)
            program.add_dispatchable_units(
                units, self._units, share, q, priced | monitored.any(axis=1) | (share < 1).any(axis=1)
            )
            if (solution := program.solve()) is None:
                break
            p, e = storage_units.follow(solution.storage_mw, groups.members, hours, solution.cold)
            units, q[:, reactive] = units.with_battery_power(p[:, batteries], running), forced_mvar(p[:, batteries])
            share, q = (share + solution.share).clip(0, 1), (q + solution.q_mvar).clip(units.low_mvar, units.high_mvar)
            share[share > 1 - 1e-9] = 1
            expected = np.array([solution.exchange_mw, solution.excess_pu])
            stored_eur_per_kwh = solution.stored_eur_per_mwh @ group_mwh / (KWH_PER_MWH * group_mwh.sum() + 1e-12)
        return planned()

    def _limits_to_monitor(self, excess_pu: Floats, monitored: Bools) -> Bools:
        """The worst new limits of each step. A voltage that only comes close must be a peak among its neighbours."""
        near, peak, (bus, neighbour) = self._near, np.ones(excess_pu.shape, bool), self._edges.T
        step, edge = np.nonzero(excess_pu[:, bus] < excess_pu[:, neighbour])
        peak[step, bus[edge]] = False
        # A violated limit next to a worse one counts once that one is monitored and still violated.
        stuck = (monitored & (excess_pu > near / 10)).any(axis=1, keepdims=True)
        new = ~monitored & ((peak & (excess_pu > -near)) | (stuck & (excess_pu > 0)))
        if self._secondary.any():
            # It counts only where it is worse than every limit that it could repeat.
            worst = np.max(excess_pu / near, axis=1, where=~self._secondary, initial=0, keepdims=True)
            new &= ~self._secondary | (excess_pu / near > worst + 1e-4)
        rank = np.argsort(np.where(new, -excess_pu / near, np.inf), axis=1, kind="stable").argsort(axis=1)
        return new & (rank < NEW_LIMITS_PER_ITERATION)


def _wanted_mvar(units: DispatchableUnits, q_mvar: Floats, linearisation: Linearisation) -> Floats:
    """`q_mvar`, but infinite where a unit is at the end of its range and more would relieve a binding limit."""
    near = np.where(linearisation.is_voltage, NEAR_VOLTAGE_PU, NEAR_LOADING_PU)
    binds, harm = linearisation.excess_pu > -near / 10, np.zeros(q_mvar.shape)
    gradient = linearisation.excess_gradient[binds, : q_mvar.shape[1]].imag
    np.add.at(harm, linearisation.step[binds], gradient / near[binds, None])
    at_top, at_bottom = (harm < 0) & (q_mvar >= units.high_mvar - 1e-9), (harm > 0) & (q_mvar <= units.low_mvar + 1e-9)
    return np.select([at_top, at_bottom], [np.inf, -np.inf], q_mvar)


def _within_circle(storage: Batteries, wanted_mvar: Floats, running: Floats, p_mw: Floats) -> Floats:
    """What the batteries feed in of the reactive power `wanted_mvar`, beside the active power `p_mw`."""
    return wanted_mvar.clip(*battery_range_mvar(storage, p_mw, running))
