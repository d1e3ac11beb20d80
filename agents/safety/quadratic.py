"""One quadratic program of the safety step, as both of its solvers take it.

    minimise    slope·d + ½ diagonal·d² + losses(d) + ½ Σ curvature·(T·d)² + Σ weight·t
    subject to  excess + G·d ≤ t,  t ≥ 0,  C·d ≤ room,  lower ≤ d ≤ upper

d is the step in the columns, and t the limits' slack variables.
G has the limits' gradients, and T those of the priced slack buses' powers and of the
loaded branches' currents at right angles to their present direction, which give the curvature of |I|.
C has tangents to the inverters' circles P² + Q² = S².
Costs are in MW of lost energy.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from agents.grid.arrays import Complexes, Floats, Ints
from agents.powerflow.differentials import Differentials
from agents.safety.columns import Tangents


@dataclass(frozen=True)
class QuadraticProgram:
    """The data of one quadratic program, named as in the equations at the top of this module."""

    node: Ints
    """For each column, the port at which it acts."""
    injection: Complexes
    """For each column, the MVA that a step of 1 feeds in."""
    vm_pu: Floats
    """For each column, how far a step of 1 moves a source's voltage."""
    slope: Floats
    diagonal: Floats
    lower: Floats
    upper: Floats
    functions: Differentials
    """The rows of G, then those of T, then the gradient of the losses and the slack buses' cost."""
    excess: Floats
    weight: Floats
    curvature: Floats
    tangents: Tangents
    """C and its room."""


@dataclass(frozen=True)
class QpSolution:
    """The optimal step d of a quadratic program, with its predicted effect and its Lagrange multipliers."""

    step: Floats
    cost_change: float
    """The objective without the slack variables."""
    excess_change: Floats
    """G·d."""
    multiplier: Floats
    tangent_multiplier: Floats


class QpSolver(Protocol):
    """The interface of the dense and the sparse solver."""

    max_limits: ClassVar[int]
    """The largest number of limits that get a constraint row each."""
    screening_distance: ClassVar[float]
    """A limit enters the program if it is violated, or within this distance (in the unit of its excess)."""

    def __init__(self, flow: Any, s: Complexes, v: Complexes, program: QuadraticProgram) -> None:
        """`s` and `v` are the solution at which the program is linearised, of a `flow` that it can solve."""

    def solve(self, excess: Floats, radius: float) -> QpSolution | None:
        """The optimum with no step longer than `radius`, or None if the solver fails."""
