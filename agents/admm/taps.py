"""Tap changers move before ADMM begins, one step at a time, for as long as that lowers the worst voltage violation."""

import numpy as np

from agents.admm.problem import AreaProblem
from agents.grid.arrays import Floats
from agents.grid.circuit import components
from agents.powerflow.limits import VOLTAGE


def moved_taps(problem: AreaProblem, excess: Floats, below: Floats) -> tuple[Floats, Floats]:
    """The area's next tap positions, and the worst overvoltage and undervoltage at or below it that then remain.

    `excess` is that of its own limits, and `below` is (children, 2), as each child has returned it. Voltages are in
    pu, and negative within the band. Transformers that feed one connected network move as a group.
    """
    grid, network, limits = problem.flow.grid, problem.flow.network, problem.flow.limits
    trafo, lines = grid.trafo, len(grid.line)
    level = components(network.size + 1, network.ends[:lines][network.on[:lines]])
    worst, own = np.full((len(level), 2), -np.inf), (limits.kind == VOLTAGE) & ~limits.regulated
    sides = (limits.sign[own] < 0).astype(np.int64)
    np.maximum.at(worst, (level[limits.place[own]], sides), ((excess + limits.margin) * limits.unit)[own])
    np.maximum.at(worst, level[problem.model.nodes(problem.flow)[1:]], below)

    taps, fed = problem.controls.plan["trafo.tap_pos"].copy(), level[network.bus_node[grid.bus.rows(trafo.to_bus)]]
    movable = trafo.controllable & network.on[lines:][: len(trafo)]
    for group in np.unique(fed[movable]):
        members, (over, under) = movable & (fed == group), worst[group]
        sign = -1.0 if over > under else 1.0
        moved = (taps + sign * np.sign(trafo.lift_pu)).clip(trafo.tap_min, trafo.tap_max)
        after = worst[group] + np.array([sign, -sign]) * np.abs(trafo.lift_pu[members]).mean()
        if max(over, under) > max(after.max(), 0.0) and (moved != taps)[members].all():
            taps[members], worst[group] = moved[members], after
    return taps, worst.max(axis=0)
