"""The best plan for a run of steps, by successive linear programs around the AC power flow.

A plan is a picture of the whole grid with its prices and set-points, and a row a step.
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
from agents.optimal.storage_units import stores_of
from agents.powerflow.flow import flows_by_topology

if TYPE_CHECKING:
    from agents.optimal.ac_opf import AcOpf

RESOLUTIONS = (0.2, 0.1, 0.05, 0.02, 0.006, 0.002)
"""The rounds from no plan to a final one."""
VOLTAGE_MARGIN_PU, LOADING_MARGIN_PU = 2e-6, 2e-5
NEAR_VOLTAGE_PU, NEAR_LOADING_PU = 3e-3, 0.05
"""A limit is watched from this close."""
NEW_LIMITS_A_ROUND = 12
SURPRISE = 10
"""An excess of this many watching distances, times the resolution, is a surprise."""
CURTAILED_TRIES = 4


class Planner:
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
        self._resistance, between_stores = resistance[:count, :count], resistance[count:, count:]

        size = np.append(
            sgen.sn_mva * sgen.controllable, np.ptp(generator_range_mw(grid), axis=0) * grid.gen.dispatchable
        )
        n, cost = len(sgen), np.nan_to_num(sgen.cost[:, 1])
        members = cluster(resistance[:n, :n], size[:n], np.array([cost / 10, sgen.firm]), 3 * groups)
        members = _with_singles(members, len(grid.gen))
        self._plants = Groups.of(members, size, self._resistance, self._common)

        size = np.append(storage.sn_mva * storage.controllable, grid.charger.sn_mva)
        n, span_h = len(storage), (storage.max_e_mwh - storage.min_e_mwh + 1e-9) / (storage.sn_mva + 1e-9)
        traits = np.array([2 * np.log(span_h), 30 * storage.efficiency, storage.soc_percent / 100])
        members = _with_singles(cluster(between_stores[:n, :n], size[:n], traits, groups), len(grid.charger))
        self._stores = Groups.of(members, size, between_stores, self._common)

        buses, edges = len(grid.bus), connections(grid)
        self._edges = np.vstack([edges, edges[:, ::-1], buses + edges, buses + edges[:, ::-1]])
        self._is_voltage = np.arange(2 * buses + len(grid.circuit.ends)) < 2 * buses
        self._near = np.where(self._is_voltage, NEAR_VOLTAGE_PU, NEAR_LOADING_PU)
        self._max_loading_pu = np.append(np.ones(2 * buses), grid.max_loading_percent / 100)
        priced = np.nan_to_num(sgen.cost).any() or sgen.cost_kinks.any() or grid.gen.dispatchable.any()
        self._plants_always_move = priced or np.isfinite(exchange_range_mw(grid)).any()

    @cached_property
    def exact(self) -> "AcOpf":
        """The optimal power flow of one step. A run that never needs it does not wait for CasADi to load."""
        from agents.optimal.ac_opf import AcOpf

        return AcOpf(self.area)

    def flows(self, plan: Signals) -> Flows:
        return Flows(self.area, self.flow_of, plan)

    def unplanned(self, picture: Signals) -> dict[str, Floats]:
        """The plan in which inverters give what is available, controllable batteries rest and cars charge at once."""
        plants, count = dispatchable_units_of(self.area.grid, picture), len(self.area.grid.sgen)
        q_mvar = np.zeros(()).clip(plants.low_mvar, plants.high_mvar)
        storage = self.area.grid.storage
        room = power_limits_mw(
            storage, picture["storage.soc_percent"] / 100 * storage.max_e_mwh, self.area.period_s / 3600
        )
        return {
            **picture,
            "sgen.p_mw": np.minimum(plants.p_mw(np.ones(()), q_mvar)[:, :count], picture["sgen.p_available_mw"]),
            "sgen.q_mvar": q_mvar[:, :count],
            "storage.p_mw": storage.p_mw.clip(-room[1], room[0])
            * ~storage.controllable
            * picture["storage.in_service"],
            "charger.p_mw": picture["charger.early_mw"],
        }

    def improve(
        self, plan: Signals, hours: Floats, resolutions: Sequence[float], stores_held: bool = False, repeats: int = 0
    ) -> dict[str, Floats]:
        """One round for each resolution. The result also has the `expected` exchange and excess of each step.

        A round that breaks a limit by surprise is made again, up to `repeats` times in all.
        """
        grid, count, groups = self.area.grid, self._count, self._stores
        plants, plan = dispatchable_units_of(grid, plan), dict(plan)
        q = np.hstack([plan["sgen.q_mvar"], 0 * plan["gen.p_mw"]]).clip(plants.low_mvar, plants.high_mvar)
        share = plants.share(np.hstack([plan["sgen.p_mw"], plan["gen.p_mw"]]), q)
        p = np.hstack([plan["storage.p_mw"], plan["charger.p_mw"]])
        buy, sell = (KWH_PER_MWH * plan[f"price.{side}_eur_per_kwh"] for side in ("import", "export"))
        # With no limit near, a plant is worth moving only if it has a cost, power has none, or the slack has limits.
        priced = (sell[:, 0] <= 0) | self._plants_always_move
        watched, live, answer = np.zeros((len(hours), len(self._is_voltage)), bool), None, None
        expected = np.array([np.nan * hours, 0 * hours])

        def planned() -> dict[str, Floats]:
            inverters, generators = np.hsplit(plants.p_mw(share, q), [len(grid.sgen)])
            batteries, chargers = np.hsplit(p, [len(grid.storage)])
            powers = {"sgen.p_mw": inverters, "sgen.q_mvar": q[:, : len(grid.sgen)], "gen.p_mw": generators}
            hopes = {"expected.exchange_mw": expected[0], "expected.excess_pu": expected[1]}
            return plan | powers | hopes | {"storage.p_mw": batteries, "charger.p_mw": chargers}

        left, resolution = list(resolutions), np.inf
        while left or repeats:
            flows = self.flows(planned())
            surprise = ((flows.excess_pu - expected[1][:, None]) / self._near).max()
            if repeats and surprise > SURPRISE * resolution:
                repeats -= 1
            elif left:
                resolution = left.pop(0)
            else:
                break
            for _ in range(CURTAILED_TRIES):
                if flows.solved.all():
                    break
                # A step with no solution has no gradient, but it may have one with less going on.
                share[~flows.solved, : len(grid.sgen)] /= 2
                q[~flows.solved] = (q / 2).clip(plants.low_mvar, plants.high_mvar)[~flows.solved]
                flows = self.flows(planned())
            shift = np.zeros((len(hours), len(self._bus)), complex)
            if live is None or (live != ~np.isnan(flows.vm_pu[:, self._bus[count:]])).any():
                live = ~np.isnan(flows.vm_pu[:, self._bus[count:]])
                stores, before = stores_of(grid, plan, live, hours), p
                stores = replace(stores, low_mw=p, high_mw=p) if stores_held else stores
                p, e = stores.follow(p @ groups.members, groups.members, hours)
                shift[:, count:] = before - p

            watched = (watched | self._worth_watching(flows.excess_pu, watched)) & flows.solved[:, None]
            step, limit = np.nonzero(watched)
            of_exchange, of_excess = flows.gradients(step, limit, self._bus)
            price = answer.price if answer else np.where(flows.exchange_mw > 0, buy[:, 0], sell[:, 0])
            excess = flows.excess_pu[step, limit] + (of_excess.conj() * shift[step]).real.sum(axis=1)
            excess += np.where(self._is_voltage[limit], VOLTAGE_MARGIN_PU, LOADING_MARGIN_PU)

            # Reactive power ties no step to another, so each inverter can cut losses by itself, up to the limits.
            change = plants.towards_least_losses(
                plants.p_mw(share, q), q, of_exchange[:, :count].imag, self._resistance
            )
            rise = (of_excess[:, :count].imag * change[step]).sum(axis=1)
            part = ((price > 0) & flows.solved).astype(float)
            np.minimum.at(part, step, np.where(rise > 0, (-excess / rise.clip(min=1e-15)).clip(0, 1), 1))
            part[step[~self._is_voltage[limit] & (excess > -NEAR_LOADING_PU / 5)]] = 0
            change *= part[:, None]
            q, shift[:, :count], bend = q + change, 1j * change, change @ self._resistance
            exchange = flows.exchange_mw + (of_exchange.conj() * shift).real.sum(axis=1) + (bend * change).sum(axis=1)
            excess += rise * part[step]
            of_exchange[:, :count] += 2j * bend
            limits = self._is_voltage[limit], self._max_loading_pu[limit]
            tangent = Linearisation(exchange, of_exchange, step, *limits, excess, of_excess)

            program = LinearProgram(self.area, tangent, hours, price, resolution)
            program.add_exchange(buy, sell, DAMPING * self._common, groups.size.sum() or self._plants.size.sum())
            program.add_stores(stores, groups, p, e, ~live)
            program.add_plants(plants, self._plants, share, q, priced | watched.any(axis=1) | (share < 1).any(axis=1))
            if (answer := program.solve()) is None:
                break
            share, q = (share + answer.share).clip(0, 1), (q + answer.q_mvar).clip(plants.low_mvar, plants.high_mvar)
            share[share > 1 - 1e-9] = 1
            p, e = stores.follow(answer.stores_mw, groups.members, hours)
            expected = np.array([answer.exchange_mw, answer.excess_pu])
        return planned()

    def _worth_watching(self, excess_pu: Floats, watched: Bools) -> Bools:
        """The worst new limits of each step. A voltage that only comes close must be a peak among its neighbours."""
        near, peak, (bus, neighbour) = self._near, np.ones(excess_pu.shape, bool), self._edges.T
        step, edge = np.nonzero(excess_pu[:, bus] < excess_pu[:, neighbour])
        peak[step, bus[edge]] = False
        # A broken limit next to a worse one counts once that one is watched and still broken.
        stuck = (watched & (excess_pu > near / 10)).any(axis=1, keepdims=True)
        new = ~watched & ((peak & (excess_pu > -near)) | (stuck & (excess_pu > 0)))
        rank = np.argsort(np.where(new, -excess_pu / near, np.inf), axis=1, kind="stable").argsort(axis=1)
        return new & (rank < NEW_LIMITS_A_ROUND)


def _with_singles(members: Floats, count: int) -> Floats:
    return block_diag(members, np.eye(count)).reshape(len(members) + count, members.shape[1] + count)
