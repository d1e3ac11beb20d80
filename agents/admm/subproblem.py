"""The quadratic program that an area solves in each ADMM iteration.

It is the safety step's program of the area, with the boundary values y as further variables and the further cost
½ Σ ρ·(y − t)² for targets t. The power flow is linearised at a point that the caller renews every few iterations.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from agents.admm.boundary import P, V
from agents.admm.problem import AreaProblem
from agents.grid.arrays import Bools, Complexes, Floats, Ints
from agents.powerflow.derivatives import of_node_powers
from agents.powerflow.differentials import Differentials, stacked
from agents.powerflow.flow import PowerFlow
from agents.powerflow.limits import SOURCE_P
from agents.safety.dense import DenseSolver
from agents.safety.point import OperatingPoint
from agents.safety.quadratic import QuadraticProgram
from agents.safety.sqp import PROXIMAL, Rows, first_rating_multipliers, quadratic_program

VOLTAGE_SCALE_PU = 0.03
"""The voltage drop that an area's share of the supply typically causes."""
SCREENING_DISTANCE = 0.3
"""The program includes all limits of sources, and each other limit within this distance, in the unit of its excess."""
RADIUS = 2.0
"""The radius of the trust region, in shares of the devices' ratings."""


def scales(problem: AreaProblem) -> Floats:
    """The units in which P, Q and V of a tie are compared: an area's mean share of the supply, and a typical drop."""
    area = problem.model.area
    return np.array([area.grid.supply_mva / area.count] * 2 + [VOLTAGE_SCALE_PU])


class Iterate(NamedTuple):
    """An area's variables: its controls, its copy of the boundary values, and its Lagrange multipliers."""

    x: Floats
    boundary: Floats
    multiplier: Floats
    """Of each limit, then of each rating in `ControlVariables.circles`, and last the marginal cost of a lost MW."""

    @classmethod
    def first(cls, problem: AreaProblem, boundary: Floats) -> "Iterate":
        """The plan, with these boundary values."""
        multiplier = np.zeros(len(problem.flow.limits.bound)), first_rating_multipliers(problem.flow), [1.0]
        return cls(problem.controls.planned, boundary, np.concatenate(multiplier))


class Subproblem:
    """The program of one linearisation. `solvable` is False if the power flow has no solution there."""

    def __init__(self, problem: AreaProblem, at: Iterate, coupled: Bools) -> None:
        """`coupled` marks the ties whose boundary values are variables."""
        self._problem, self._at, self._coupled = problem, at, coupled
        flow, costs = problem.flow, problem.costs[0]
        s, v, boundary = problem.solve(at.x, at.boundary)
        self._boundary = np.nan_to_num(boundary)
        self.solvable = v is not None
        if v is None:
            return
        excess, limits = flow.excess(s, v), len(flow.limits.bound)
        is_near = (excess > -SCREENING_DISTANCE) | (flow.limits.kind >= SOURCE_P)
        near = np.flatnonzero(is_near & problem.movable_limits)
        self._rows = near[np.argsort(-excess[near], kind="stable")][: DenseSolver.max_limits]
        point, rows = OperatingPoint(costs, at.x, s, v, excess, 0.0, 0.0), Rows(self._rows, near[:0], excess[:0])
        program = quadratic_program(point, problem.columns, rows, *np.split(at.multiplier[:-1], [limits]))
        self._program = program = self._with_boundary(self._with_tariff(program, s, v))
        dv = _voltage_changes(flow, v, program)
        self._by_columns = self._boundary_gradients(v, dv)
        gradients = _gradients(program.functions, program, dv)
        self._solver = DenseSolver(flow, s, v, program, (gradients, at.multiplier[-1] * _loss_hessian(flow, v, dv)))

    def solve(self, targets: Floats, penalties: Floats) -> Iterate:
        """The optimum for these targets and penalties ρ, both (ties, 3). ρ is 0 on a tie that is not coupled.

        If the solver fails, the result is the point of the linearisation.
        """
        problem, program, by_columns, rho = self._problem, self._program, self._by_columns, penalties.ravel()
        distance = np.where(rho > 0, (self._boundary - targets).ravel(), 0)
        weighted = by_columns.T * rho
        found = None
        if len(program.node):
            found = self._solver.solve(program.excess, RADIUS, (weighted @ distance, weighted @ by_columns))
        if found is None:
            return self._at._replace(boundary=self._boundary)
        multiplier, ratings = np.zeros(len(problem.flow.limits.bound)), len(problem.controls.circles[2])
        multiplier[self._rows] = found.multiplier[: len(self._rows)].clip(min=0)
        of_ratings = np.bincount(program.tangents.device, found.tangent_multiplier, ratings)
        change = by_columns @ found.step
        price = 1 + rho[P] * (distance + change)[P]
        if len(problem.importers):
            price += problem.costs[1].slope + found.multiplier[len(self._rows) :].sum() / problem.flow.grid.supply_mva
        return Iterate(
            problem.columns.moved(self._at.x, found.step[: len(problem.columns.control)]),
            self._boundary + change.reshape(-1, 3),
            np.concatenate([multiplier, of_ratings, [max(price, 1.0)]]),
        )

    def _with_tariff(self, program: QuadraticProgram, s: Complexes, v: Complexes) -> QuadraticProgram:
        """Each kink of the tariff is a limit on the import, whose penalty is the rise of the price."""
        problem, tariff, flow = self._problem, self._problem.costs[1], self._problem.flow
        if not (len(sources := problem.importers) and (tariff.slope or len(tariff.rises))):
            return program
        imported = of_node_powers(flow, v, flow.network.source_node[sources], flow.p_share[sources] + 0j)
        imported, unit, kinks = imported.summed(np.ones(len(sources))), flow.grid.supply_mva, len(tariff.rises)
        count, limits = program.functions.count, len(program.weight)
        old = np.arange(count)
        places = np.concatenate([old + kinks * (old >= limits), limits + np.arange(kinks), [count + kinks - 1]])
        factors = np.concatenate([np.ones(count), np.full(kinks, 1 / unit), [tariff.slope]])
        functions = stacked([program.functions, *[imported] * (kinks + 1)])
        return replace(
            program,
            functions=functions.combined(count + kinks, places, factors),
            excess=np.append(program.excess, (problem.import_mw(s, v) - tariff.kinks_mw) / unit),
            weight=np.append(program.weight, tariff.rises * unit),
        )

    def _with_boundary(self, program: QuadraticProgram) -> QuadraticProgram:
        """Adds a column for the voltage of the area's own tie, and two for the powers of each child's."""
        problem, scale = self._problem, scales(self._problem)
        free = np.zeros((len(self._coupled), 3), bool)
        free[0, V], free[1:, :V] = self._coupled[0], self._coupled[1:, None]
        self._free = tie, quantity = np.nonzero(free)
        added = {
            "node": problem.model.nodes(problem.flow)[tie],
            "injection": (np.array([-1, -1j, 0]) * scale)[quantity],
            "vm_pu": np.where(quantity == V, scale[V], 0),
            "slope": np.zeros(len(tie)),
            "diagonal": np.full(len(tie), 1e-3 * PROXIMAL * scale[0]),
            "lower": np.full(len(tie), -np.inf),
            "upper": np.full(len(tie), np.inf),
        }
        return replace(program, **{name: np.append(getattr(program, name), new) for name, new in added.items()})  # type: ignore[arg-type]

    def _boundary_gradients(self, v: Complexes, dv: Complexes) -> Floats:
        """(ties × 3, columns): the change of each boundary value for a step of 1."""
        problem, program, (tie, quantity) = self._problem, self._program, self._free
        nodes = problem.model.nodes(problem.flow)
        gradients, below = np.zeros((len(nodes), 3, len(program.node))), np.flatnonzero(self._coupled[1:]) + 1
        gradients[below, V] = (np.exp(-1j * np.angle(v[nodes[below], None])) * dv[nodes[below]]).real
        if self._coupled[0]:
            drawn = of_node_powers(problem.flow, v, nodes[[0, 0]], np.array([1, -1j]))
            gradients[0, :V] = _gradients(drawn, program, dv)
        gradients[tie, quantity, len(problem.columns.control) + np.arange(len(tie))] = scales(problem)[quantity]
        return gradients.reshape(len(nodes) * 3, -1)


def _coefficients(functions: Differentials, nodes: int) -> Complexes:
    """(2, functions, nodes): the factors on each node's change of voltage, and of injection."""
    dense = np.zeros((2, functions.count, nodes), complex)
    np.add.at(dense[0], (functions.row, functions.node), functions.by_voltage)
    np.add.at(dense[1], (functions.row, functions.node), functions.by_injection)
    return dense


def _gradients(functions: Differentials, program: QuadraticProgram, dv: Complexes) -> Floats:
    """(functions, columns), from the nodes' voltage changes `dv` for a step of 1 in each column."""
    by_voltage, by_injection = _coefficients(functions, len(dv))
    return (by_voltage @ dv + by_injection[:, program.node] * program.injection).real


def _voltage_changes(flow: PowerFlow, v: Complexes, program: QuadraticProgram) -> Complexes:
    """(nodes, columns), from the power flow's Jacobian. Unlike the Z-bus, it follows the sources' voltages."""
    network, v = flow.network, v[:-1]
    angles: Ints = np.arange(network.pq + network.pv)
    balanced, factors = np.append(angles, angles[: network.pq]), np.repeat([1, -1j], [len(angles), network.pq])
    by_voltage, by_injection = _coefficients(of_node_powers(flow, v, balanced, factors), len(v))
    # dv is v times (relative change of magnitude + j·change of angle).
    change = np.zeros((len(v), len(program.node)), complex)
    change[program.node, np.arange(len(program.node))] = program.vm_pu / np.abs(v[program.node])
    by_voltage = by_voltage * v
    jacobian = np.hstack([-by_voltage.imag[:, angles], by_voltage.real[:, : network.pq]])
    known = by_voltage.real[:, network.pq :] @ change.real[network.pq :]
    unknown = np.linalg.solve(jacobian, -known - (by_injection[:, program.node] * program.injection).real)
    change[angles] += 1j * unknown[: len(angles)]
    change[: network.pq] += unknown[len(angles) :]
    return v[:, None] * change


def _loss_hessian(flow: PowerFlow, v: Complexes, dv: Complexes) -> Floats:
    """A branch loses about its conductance times the squared differences of magnitude and angle between its ends."""
    network = flow.network
    ends, y, relative = network.ends[network.on], network.y[network.on], dv / v[:-1, None]
    across = relative[ends[:, 0]] - relative[ends[:, 1]]
    conductance = (
        -(y[:, 0, 1] * v[ends[:, 0]].conj() * v[ends[:, 1]] + y[:, 1, 0] * v[ends[:, 1]].conj() * v[ends[:, 0]]).real
        / 2
    )
    return 2 * ((across.conj().T * conductance.clip(min=0)) @ across).real
