"""The best plan for a run of steps, by successive linear programs around the AC power flow.

A plan holds the signals of the whole grid with its prices and set-points, each as (steps, elements).
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy.linalg import block_diag

from agents.devices.battery import power_limits_mw
from agents.grid.areas import Area, connections
from agents.grid.arrays import Bools, Floats, Signals
from agents.grid.objective import KWH_PER_MWH, exchange_range_mw
from agents.optimal.dispatchable_units import dispatchable_units_of, generator_range_mw
from agents.optimal.groups import DAMPING, Groups, cluster, shared_resistance
from agents.optimal.linear import Linearisation, LinearProgram
from agents.optimal.sensitivity import Flows
from agents.optimal.storage_units import storage_units_of
from agents.powerflow.flow import flows_by_topology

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


class Planner:
    """Optimises the set-points of a whole grid over many steps."""

    def __init__(self, area: Area, groups: int) -> None:
        """Batteries move in at most `groups` groups. Inverters, which are cheaper to plan, get three times as many."""
        if groups < 1:
            raise ValueError(f"groups must be at least 1, not {groups}")
        self.area, self.flow_of, grid = area, flows_by_topology(area.grid), area.grid
        sgen, storage = grid.sgen, grid.storage
        self._bus = grid.bus.rows(np.concatenate([sgen.bus, grid.gen.bus, storage.bus, grid.charger.bus]))
        self._count = count = len(sgen) + len(grid.gen)
        resistance = shared_resistance(grid, self._bus)
        self._common = float(resistance.min()) if resistance.size else 0.0
        self._resistance, storage_resistance = resistance[:count, :count], resistance[count:, count:]

        size = np.append(
            sgen.sn_mva * sgen.controllable, np.ptp(generator_range_mw(grid), axis=0) * grid.gen.dispatchable
        )
        n, cost = len(sgen), np.nan_to_num(sgen.cost[:, 1])
        members = cluster(resistance[:n, :n], size[:n], np.array([cost / 10, sgen.firm]), 3 * groups)
        members = _with_singles(members, len(grid.gen))
        self._units = Groups.of(members, size, self._resistance, self._common)

        size = np.append(storage.sn_mva * storage.controllable, grid.charger.sn_mva)
        n, span_h = len(storage), (storage.max_e_mwh - storage.min_e_mwh + 1e-9) / (storage.sn_mva + 1e-9)
        traits = np.array([2 * np.log(span_h), 30 * storage.efficiency, storage.soc_percent / 100])
        members = _with_singles(cluster(storage_resistance[:n, :n], size[:n], traits, groups), len(grid.charger))
        self._storage = Groups.of(members, size, storage_resistance, self._common)

        buses, edges = len(grid.bus), connections(grid)
        self._edges = np.vstack([edges, edges[:, ::-1], buses + edges, buses + edges[:, ::-1]])
        self._is_voltage = np.arange(2 * buses + len(grid.circuit.ends)) < 2 * buses
        self._near = np.where(self._is_voltage, NEAR_VOLTAGE_PU, NEAR_LOADING_PU)
        self._max_loading_pu = np.append(np.ones(2 * buses), grid.max_loading_percent / 100)
        priced = np.nan_to_num(sgen.cost).any() or sgen.cost_kinks.any() or grid.gen.dispatchable.any()
        self._units_always_move = priced or np.isfinite(exchange_range_mw(grid)).any()

    @cached_property
    def ac_opf(self) -> "AcOpf":
        """The optimal power flow of one step. A run that never needs it does not wait for CasADi to load."""
        from agents.optimal.ac_opf import AcOpf

        return AcOpf(self.area)

    def flows(self, plan: Signals) -> Flows:
        """The AC power flow of each step of a plan."""
        return Flows(self.area, self.flow_of, plan)

    def initial_plan(self, estimate: Signals) -> dict[str, Floats]:
        """The plan in which inverters give what is available, controllable batteries rest and cars charge at once."""
        units, count = dispatchable_units_of(self.area.grid, estimate), len(self.area.grid.sgen)
        q_mvar = np.zeros(()).clip(units.low_mvar, units.high_mvar)
        storage = self.area.grid.storage
        room = power_limits_mw(
            storage, estimate["storage.soc_percent"] / 100 * storage.max_e_mwh, self.area.period_s / 3600
        )
        return {
            **estimate,
            "sgen.p_mw": np.minimum(units.p_mw(np.ones(()), q_mvar)[:, :count], estimate["sgen.p_available_mw"]),
            "sgen.q_mvar": q_mvar[:, :count],
            "storage.p_mw": storage.p_mw.clip(-room[1], room[0])
            * ~storage.controllable
            * estimate["storage.in_service"],
            "charger.p_mw": estimate["charger.early_mw"],
        }

    def improve(
        self, plan: Signals, hours: Floats, resolutions: Sequence[float], storage_fixed: bool = False, repeats: int = 0
    ) -> dict[str, Floats]:
        """The plan after one iteration for each resolution, with the `expected` exchange and excess of each step.

        `hours` is the length of each step. An iteration that causes an unplanned violation is repeated, up to `repeats`
        times in all. With `storage_fixed`, batteries and chargers keep their planned powers.
        """
        grid, count, groups = self.area.grid, self._count, self._storage
        units, plan = dispatchable_units_of(grid, plan), dict(plan)
        q = np.hstack([plan["sgen.q_mvar"], 0 * plan["gen.p_mw"]]).clip(units.low_mvar, units.high_mvar)
        share = units.share(np.hstack([plan["sgen.p_mw"], plan["gen.p_mw"]]), q)
        p = np.hstack([plan["storage.p_mw"], plan["charger.p_mw"]])
        buy, sell = (KWH_PER_MWH * plan[f"price.{side}_eur_per_kwh"] for side in ("import", "export"))
        # With no limit near, moving a unit pays only if it has a cost, power has none, or the slack has limits.
        priced = (sell[:, 0] <= 0) | self._units_always_move
        monitored, supplied, solution = np.zeros((len(hours), len(self._is_voltage)), bool), None, None
        expected = np.array([np.nan * hours, 0 * hours])

        def planned() -> dict[str, Floats]:
            inverters, generators = np.hsplit(units.p_mw(share, q), [len(grid.sgen)])
            batteries, chargers = np.hsplit(p, [len(grid.storage)])
            powers = {"sgen.p_mw": inverters, "sgen.q_mvar": q[:, : len(grid.sgen)], "gen.p_mw": generators}
            expectations = {"expected.exchange_mw": expected[0], "expected.excess_pu": expected[1]}
            return plan | powers | expectations | {"storage.p_mw": batteries, "charger.p_mw": chargers}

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
            if supplied is None or (supplied != ~np.isnan(flows.vm_pu[:, self._bus[count:]])).any():
                supplied = ~np.isnan(flows.vm_pu[:, self._bus[count:]])
                storage_units, before = storage_units_of(grid, plan, supplied, hours), p
                storage_units = replace(storage_units, low_mw=p, high_mw=p) if storage_fixed else storage_units
                p, e = storage_units.follow(p @ groups.members, groups.members, hours)
                shift[:, count:] = before - p

            monitored = (monitored | self._limits_to_monitor(flows.excess_pu, monitored)) & flows.solved[:, None]
            step, limit = np.nonzero(monitored)
            exchange_gradient, excess_gradient = flows.gradients(step, limit, self._bus)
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
            q, shift[:, :count], curvature = q + change, 1j * change, change @ self._resistance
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
            program.add_exchange(buy, sell, DAMPING * self._common, groups.size.sum() or self._units.size.sum())
            program.add_storage_units(storage_units, groups, p, e, ~supplied)
            program.add_dispatchable_units(
                units, self._units, share, q, priced | monitored.any(axis=1) | (share < 1).any(axis=1)
            )
            if (solution := program.solve()) is None:
                break
            share, q = (share + solution.share).clip(0, 1), (q + solution.q_mvar).clip(units.low_mvar, units.high_mvar)
            share[share > 1 - 1e-9] = 1
            p, e = storage_units.follow(solution.storage_mw, groups.members, hours)
            expected = np.array([solution.exchange_mw, solution.excess_pu])
        return planned()

    def _limits_to_monitor(self, excess_pu: Floats, monitored: Bools) -> Bools:
        """The worst new limits of each step. A voltage that only comes close must be a peak among its neighbours."""
        near, peak, (bus, neighbour) = self._near, np.ones(excess_pu.shape, bool), self._edges.T
        step, edge = np.nonzero(excess_pu[:, bus] < excess_pu[:, neighbour])
        peak[step, bus[edge]] = False
        # A violated limit next to a worse one counts once that one is monitored and still violated.
        stuck = (monitored & (excess_pu > near / 10)).any(axis=1, keepdims=True)
        new = ~monitored & ((peak & (excess_pu > -near)) | (stuck & (excess_pu > 0)))
        rank = np.argsort(np.where(new, -excess_pu / near, np.inf), axis=1, kind="stable").argsort(axis=1)
        return new & (rank < NEW_LIMITS_PER_ITERATION)


def _with_singles(members: Floats, count: int) -> Floats:
    """The membership matrix with `count` more devices, each in a group of its own."""
    return block_diag(members, np.eye(count)).reshape(len(members) + count, members.shape[1] + count)
