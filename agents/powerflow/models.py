"""Chooses the balanced or the three-phase power flow. The second is imported only if needed, as it needs SciPy."""

from typing import Any

from agents.grid.arrays import Complexes
from agents.grid.tables import Grid
from agents.powerflow.derivatives import BalancedDerivatives
from agents.powerflow.flow import PowerFlow, flows_by_topology
from agents.powerflow.interface import Derivatives, Flows


def flows_of(grid: Grid) -> Flows:
    """The power flows of a grid: phase by phase if it has `phases`. The most recent switching states are cached."""
    if grid.phases is None:
        return flows_by_topology(grid)
    from agents.powerflow.three_phase_flow import ThreePhaseFlows

    return ThreePhaseFlows(grid)


def derivatives_of(flow: Any, s: Complexes, v: Complexes) -> Derivatives:
    """The derivatives of one of these power flows at its solution `s` and `v`."""
    if isinstance(flow, PowerFlow):
        return BalancedDerivatives(flow, s, v)
    from agents.powerflow.phase_derivatives import PhaseDerivatives

    return PhaseDerivatives(flow, s, v)
