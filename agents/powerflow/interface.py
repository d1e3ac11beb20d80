"""What the safety step, the estimator and the planners need of a power flow, balanced or three-phase.

`s` and `v` are one solution, in a form that only the power flow itself reads. A *port* is where devices feed in: a node
of a balanced grid, or one device's connections to the phases of its bus. The last port has all that is not supplied.
"""

from collections.abc import Callable, Hashable
from typing import Protocol, Self, TypeAlias

from agents.grid.arrays import Bools, Complexes, Floats, Ints, Signals
from agents.grid.tables import Grid
from agents.powerflow.differentials import Differentials
from agents.powerflow.limits import Limits


class Flow(Hashable, Protocol):
    """The AC power flow of a grid in one switching state. A `point` has the signals of all devices."""

    grid: Grid
    topology: Signals
    """The signals of its switching state."""
    size: int
    """The number of supplied nodes."""
    ports: int
    port: dict[str, Ints]
    """For each table of devices, the port of each."""
    source_port: Ints
    """The port of each external grid, then of each generator."""
    supplied: dict[str, Bools]
    supplies_all: bool
    has_controls: bool
    """Whether regulators or switched capacitors act by their own rule, so that `settled` may be another power flow."""

    @property
    def limits(self) -> Limits:
        """The operating limits that apply in this switching state."""

    def with_limits(self, limits: Limits) -> Self:
        """The same power flow with other bounds on the same limits."""

    def settled(self, point: Signals) -> Self:
        """The power flow once regulators and switched capacitors are at rest at `point`. It has the same `limits`."""

    def solve(self, point: Signals, start: Complexes | None = None) -> tuple[Complexes, Complexes | None]:
        """`s` and `v`, which is None if there is no solution. `start` is an earlier `v` of this switching state."""

    def unloaded(self, point: Signals) -> tuple[Complexes, Complexes | None]:
        """As `solve`, with no power at any device."""

    def excess(self, s: Complexes, v: Complexes) -> Floats:
        """How far a solution is beyond each of `limits`, in that limit's `unit`; negative within the limit."""

    def losses_mw(self, v: Complexes) -> float:
        """The active losses of all branches and shunts together."""

    def source_power(self, s: Complexes, v: Complexes) -> tuple[Floats, Floats]:
        """The MW (0 unless it is a slack) and the Mvar that each source feeds in."""

    def inverter_vm_pu(self, v: Complexes) -> Floats:
        """The voltage that each inverter measures."""

    def results(self, point: Signals, s: Complexes, v: Complexes) -> dict[str, Floats]:
        """The voltages and flows, by `table.column`."""


Flows: TypeAlias = Callable[[Signals], Flow]
"""A function from signals to the power flow of their switching state."""


class Derivatives(Protocol):
    """The first derivatives of a power flow at one solution. `limits` are entries of its `Limits`."""

    def of_limits(self, limits: Ints) -> Differentials:
        """The differentials of each limit's excess."""

    def across(self, limits: Ints) -> Differentials:
        """For limits on a phasor's magnitude: the differentials of its quadrature component, in the limit's `unit`."""

    def of_source_mw(self, sources: Ints) -> Differentials:
        """The differentials of the active power that each of these sources feeds in."""

    def of_losses(self) -> Differentials:
        """The differential of the grid's losses in MW."""

    def by_injections(self, functions: Differentials) -> Complexes:
        """The (ports, functions) sensitivities to the MVA that are fed in: df = Re(result·ds)."""

    def loss_hessian(self, port: Ints, injection: Complexes) -> Floats:
        """The approximate Hessian of the losses in MW, by variables that each feed in `injection` at their `port`."""
