"""Tap positions for a given plan, by dynamic programming over the steps."""

import numpy as np

from agents.grid.arrays import Bools, Floats, Ints, Signals
from agents.grid.circuit import components
from agents.grid.objective import KWH_PER_MWH, VOLTAGE_EUR_PER_PU, excess_vm_pu, exchange_eur_per_h
from agents.grid.tables import Batteries, Grid
from agents.optimal.planner import Planner


def parallel_sets(grid: Grid) -> list[Bools]:
    """A mask for each set of parallel controllable transformers, which are those that feed the same lines."""
    circuit, trafo = grid.circuit, grid.trafo
    joined = np.vstack([circuit.ends[: len(grid.line)], circuit.switch_at[circuit.switch_branch < 0]])
    fed = components(len(circuit.live), joined)[grid.bus.rows(trafo.to_bus)]
    return [grid.commanded_taps & (fed == level) for level in np.unique(fed[grid.commanded_taps])]


def best_taps(planner: Planner, plan: Signals, hours: Floats, start: Floats) -> Floats:
    """The best (steps, transformers) tap positions, from `start`. Each parallel set is chosen with the others fixed.

    A position is judged by its losses, and by how much of the inverters' and batteries' voltage support it needs.
    """
    grid, taps = planner.area.grid, plan["trafo.tap_pos"]
    trafo, prices = grid.trafo, (plan["price.import_eur_per_kwh"], plan["price.export_eur_per_kwh"])
    without_support = planner.unsupported(plan)

    def excess(vm_pu: Floats) -> Floats:
        band = np.repeat([grid.bus.min_vm_pu, grid.bus.max_vm_pu], vm_pu.shape[1] // len(grid.bus), axis=1)
        return np.nansum(excess_vm_pu(vm_pu, *band), axis=1)

    for members in parallel_sets(grid):
        first = members.argmax()
        direction = members * np.where(trafo.lift_pu * trafo.lift_pu[first] < 0, -1, 1)
        offset_range = np.sort([(trafo.tap_min - start) * direction, (trafo.tap_max - start) * direction], axis=0)[
            :, members
        ]
        offsets = np.arange(min(np.ceil(offset_range[0].max()), 0), max(np.floor(offset_range[1].min()), 0) + 1)
        down, now, up = (planner.flows({**plan, "trafo.tap_pos": taps + k * direction}) for k in (-1, 0, 1))
        unsupported = planner.flows({**plan, **without_support, "trafo.tap_pos": taps})
        known = down.solved & now.solved & up.solved
        rise_pu = np.nan_to_num(up.vm_pu - down.vm_pu) / 2
        slope = (up.exchange_mw - down.exchange_mw) / 2
        curvature = (up.exchange_mw + down.exchange_mw) / 2 - now.exchange_mw
        eur_per_mwh = KWH_PER_MWH * np.abs(np.where(now.exchange_mw > 0, prices[0][:, 0], prices[1][:, 0]))
        support_pu = (excess(unsupported.vm_pu) - excess(now.vm_pu)).clip(min=0)
        support_mw = (now.exchange_mw - unsupported.exchange_mw).clip(min=0) + _displaced_mw(grid.storage, plan)
        support_eur = eur_per_mwh * support_mw * (support_pu > 1e-6)
        costs = []
        for offset in offsets:
            k = offset - (taps[:, first] - start[first])
            exchange = (now.exchange_mw + k * slope + k**2 * curvature)[:, None]
            with_support, taps_only = (excess(flows.vm_pu + k[:, None] * rise_pu) for flows in (now, unsupported))
            left = np.where(unsupported.solved, np.minimum(with_support, taps_only), with_support)
            needed = np.where(unsupported.solved, (taps_only / support_pu.clip(min=1e-6)).clip(max=1), 1)
            cost = exchange_eur_per_h(exchange, *prices)[:, 0] + support_eur * needed
            costs.append((cost + VOLTAGE_EUR_PER_PU * grid.supply_mva * left) * hours * known)
        move_eur = planner.area.objective.tap_eur_per_move * members.sum()
        chosen = offsets[_cheapest_path(np.array(costs).T, offsets, move_eur)]
        taps = np.where(members, start + chosen[:, None] * direction, taps)
    return taps


def _displaced_mw(storage: Batteries, plan: Signals) -> Floats:
    """For each step, the active power that batteries at their apparent-power rating give up for reactive power."""
    p_mw = plan["storage.p_mw"]
    at_rating = np.hypot(p_mw, plan["storage.q_mvar"]) > 0.999 * storage.sn_mva
    most_mw = np.minimum(np.where(p_mw > 0, storage.max_p_mw, -storage.min_p_mw), storage.sn_mva)
    return ((most_mw - np.abs(p_mw)).clip(min=0) * at_rating).sum(axis=1)


def _cheapest_path(costs: Floats, offsets: Floats, move_eur: float) -> Ints:
    """One column of (steps, positions) for each step, from the offset 0. Of equal paths, that with fewer moves."""
    moves = (move_eur + 1e-9) * np.abs(offsets[:, None] - offsets)
    cost_to_go, choices = np.zeros(len(offsets)), []
    for cost in costs[::-1]:
        options = moves + cost + cost_to_go
        cost_to_go = options.min(axis=1)
        choices.append(options.argmin(axis=1))
    path = [int(np.abs(offsets).argmin())]
    for choice in reversed(choices):
        path.append(choice[path[-1]])
    return np.array(path[1:])


def with_taps(planner: Planner, plan: Signals, hours: Floats, start: Floats) -> dict[str, Floats]:
    """The plan with the best taps. In a step in which one has moved, the inverters return to the initial plan."""
    taps = best_taps(planner, plan, hours, start)
    moved = (taps != plan["trafo.tap_pos"]).any(axis=1, keepdims=True)
    inverters = {key: np.where(moved, fresh, plan[key]) for key, fresh in planner.unsupported(plan).items()}
    return {**plan, **inverters, "trafo.tap_pos": taps}
