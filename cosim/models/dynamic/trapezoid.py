"""The implicit trapezoidal rule on ANDES's equations, T dx/dt = f(x, y) and 0 = g(x, y).

It is ANDES's own method, with three differences. It keeps no history, so a step's cost does not grow. It keeps its
factorisation while that still converges. And it balances a bus's current, not its power: the power balance also
holds at zero volts, and Newton's method stays at that false root when a short circuit is cleared.
"""

from typing import Any

import numpy as np
from scipy.sparse import coo_array, csc_array
from scipy.sparse.csgraph import connected_components

from agents.grid.arrays import Bools, Floats

TOLERANCE = 1e-4
MAX_ITERATIONS = 25
SLOW_CONVERGENCE = 0.2
"""If an iteration leaves more than this share of the error, the Jacobian is made anew."""
MAX_ANGLE_STEP_RAD = 0.6


class Trapezoid:
    """The integrator of an initialised ANDES system. `angle` and `magnitude` index each bus's voltage in `values`."""

    def __init__(self, system: Any) -> None:
        from kvxopt import klu, matrix, spmatrix  # It comes with ANDES.

        self._klu, self._dense = klu, matrix
        self._system, self._models, dae = system, system.exist.pflow_tds, system.dae
        self._n, self.size = dae.n, dae.n + dae.m
        self.angle, self.magnitude = dae.n + system.Bus.a.a, dae.n + system.Bus.v.a
        self.shunt = np.zeros(system.Bus.n, complex)
        """The admittance of each bus's short circuit, in pu."""
        self.frozen = np.zeros(self.size, bool)
        """The variables that keep their values."""
        self.unconverged = np.zeros(self.size, bool)
        """The variables that had not converged when a step failed."""
        self._slope = np.zeros(self.size)
        self._factors: Any = None
        self._factored_for: tuple[float, bytes] = (0.0, b"")

        everything = np.arange(self.size)
        rows, columns = (np.concatenate([entry[k] for entry in self._entries()]).astype(int) for k in (0, 1))
        self._of_equations = len(rows)
        self._rows = np.concatenate([rows, everything, self.angle, self.magnitude])
        self._columns = np.concatenate([columns, everything, self.magnitude, self.magnitude])
        places, self._place = np.unique(self._columns * self.size + self._rows, return_inverse=True)
        at_columns, at_rows = np.divmod(places, self.size)
        self._matrix = spmatrix(1.0, matrix(at_rows), matrix(at_columns), (self.size, self.size))
        self._ordering = klu.symbolic(self._matrix)
        self.part = connected_components(coo_array((np.ones(len(places)), (at_rows, at_columns))), directed=False)[1]
        """For each variable, the number of the independent subsystem that it belongs to."""

    @property
    def values(self) -> Floats:
        """The states x, then the algebraic variables y."""
        return np.concatenate([self._system.dae.x, self._system.dae.y])

    def put(self, values: Floats, iteration: int = 0) -> None:
        """Sets the states and the algebraic variables to `values`, and evaluates the equations there."""
        system = self._system
        system.dae.x[:], system.dae.y[:] = values[: self._n], values[self._n :]
        system.vars_to_models()
        system.TDS.niter = iteration
        system.TDS.fg_update(self._models)

    def reset_history(self) -> None:
        """Drops the predictor's slope and the factorised Jacobian, which a discontinuity makes invalid."""
        self._slope[:], self._factors = 0.0, None

    def step(self, h_s: float) -> bool:
        """Advances by `h_s` seconds. Returns False, with nothing changed, if it does not converge."""
        dae, start = self._system.dae, self.values
        f_start, last = dae.f.copy(), np.inf
        dae.t += h_s
        self._move(-self._slope * h_s * ~self.frozen, 0)
        for iteration in range(1, MAX_ITERATIONS):
            held = self._held()
            residual = self._residual(h_s, start, f_start)
            try:
                if self._factors is None or self._factored_for != (h_s, held.tobytes()):
                    self._factor(h_s, held, residual)
                residual[held] = 0.0
                self._klu.solve(self._matrix, self._ordering, self._factors, solution := self._dense(residual))
            except ArithmeticError:
                self.unconverged = ~self.frozen
                break
            change = np.asarray(solution).ravel()
            self.unconverged = ~(np.abs(change) < TOLERANCE)
            if not np.isfinite(size := np.abs(change).max()):
                break
            self._move(change, iteration)
            if size < TOLERANCE:
                self._slope = (self.values - start) / h_s
                return True
            if size > SLOW_CONVERGENCE * last or size > 1:
                self._factors = None
            last = size
        dae.t -= h_s
        self.put(start)
        dae.f[:] = f_start
        self.reset_history()
        return False

    def jacobian(self) -> csc_array:
        """∂(f, g)/∂(x, y), of ANDES's own equations."""
        count = self._of_equations
        return csc_array((self._derivatives(), (self._rows[:count], self._columns[:count])), (self.size, self.size))

    def _move(self, change: Floats, iteration: int) -> None:
        before = self.values
        after = before - change
        after[self.angle] = before[self.angle] - change[self.angle].clip(-MAX_ANGLE_STEP_RAD, MAX_ANGLE_STEP_RAD)
        after[self.magnitude] = np.maximum(after[self.magnitude], 0.02 * before[self.magnitude])
        self.put(after, iteration)

    def _held(self) -> Bools:
        held = self.frozen.copy()
        for limiter in self._system.antiwindups:
            for addresses, _, _ in limiter.x_set:
                held[addresses] = True
        return held

    def _residual(self, h_s: float, start: Floats, f_start: Floats) -> Floats:
        dae, vm = self._system.dae, self._system.Bus.v.v
        residual = np.concatenate([dae.Tf * (dae.x - start[: self._n]) - h_s / 2 * (dae.f + f_start), dae.g])
        residual[self.angle] = residual[self.angle] / vm + self.shunt.real * vm
        residual[self.magnitude] = residual[self.magnitude] / vm - self.shunt.imag * vm
        return residual

    def _factor(self, h_s: float, held: Bools, residual: Floats) -> None:
        vm, buses = self._system.Bus.v.v, np.concatenate([self.angle, self.magnitude])
        scale, diagonal = np.ones(self.size), np.zeros(self.size)
        scale[: self._n], diagonal[: self._n] = -h_s / 2, self._system.dae.Tf
        scale[buses] = np.tile(1 / vm, 2)
        # ∂(g/v + y v)/∂v = g'/v − g/v² + y, and the residual is g/v + y v.
        by_voltage = 2 * np.concatenate([self.shunt.real, -self.shunt.imag]) - residual[buses] * scale[buses]
        entries = np.concatenate([self._derivatives() * scale[self._rows[: self._of_equations]], diagonal, by_voltage])
        entries[held[self._rows]] = 0.0
        entries[self._of_equations + np.flatnonzero(held)] = 1.0
        self._matrix.V = self._dense(np.bincount(self._place, entries))
        self._factors, self._factored_for = self._klu.numeric(self._matrix, self._ordering), (h_s, held.tobytes())

    def _derivatives(self) -> Floats:
        self._system.call_models("j_update", self._models)
        return np.concatenate([values * np.ones(len(rows)) for rows, _, values in self._entries()])

    def _entries(self) -> list[tuple[Any, Any, Any]]:
        offset = {"f": 0, "x": 0, "g": self._n, "y": self._n}
        return [
            (rows + offset[name[0]], columns + offset[name[1]], values)
            for model in self._models.values()
            for name in ("fx", "fy", "gx", "gy", "fxc", "fyc", "gxc", "gyc")
            for rows, columns, values in model.triplets.zip_ijv(name)
        ]
