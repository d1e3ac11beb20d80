"""The interface of a grid model, such as steady-state power flows or the machines' dynamics.

A model says which quantities there are, and provides the physics and the metrics. The rest of a run is shared.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Protocol

from agents.devices.custom import DeviceGroup
from agents.grid.arrays import Floats, Ints
from agents.grid.objective import Objective
from agents.grid.tables import Grid, Machines
from cosim.core.clock import Clock
from cosim.core.errors import Problem
from cosim.core.ports import Ports
from cosim.core.step import CommandBlock, Commands, Conditions, Outcome, StepBlock
from cosim.grids.columns import PlainNet
from cosim.grids.context import GridContext
from cosim.grids.standard_profiles import StandardProfiles
from cosim.grids.three_phase.feeder import Shape
from cosim.results.metrics import Metrics
from cosim.scenario.cars import Cars
from cosim.scenario.dynamics import DynamicsSettings
from cosim.scenario.model import Scenario

if TYPE_CHECKING:
    from pandapower import pandapowerNet


@dataclass(frozen=True)
class PhysicsSetup:
    """What a grid model needs to know of a run, beside its own grid."""

    clock: Clock
    period_steps: int
    """The length of a control period."""
    is_instant: bool
    """Whether the run is a single power flow, in which no lack of energy limits a battery."""
    degrades: bool
    """Whether a disturbance changes the parameters of lines or batteries."""
    dynamics: DynamicsSettings | None


class Physics(Protocol):
    """The devices and the grid of one run, with their state."""

    notes: list[str]
    takes_blocks: bool
    """Whether it is a `BlockPhysics`, and a run may give it blocks of steps."""

    def advance(self, conditions: Conditions, commands: Commands) -> Outcome:
        """Steps come in order. The outcome has every recorded column, and all that the sensors read."""


class BlockPhysics(Physics, Protocol):
    """`Physics` that also advance by many steps in one call."""

    def advance_block(self, conditions: StepBlock, commands: CommandBlock) -> StepBlock:
        """The same bits as `advance` gives for each step. Blocks and single steps may alternate."""


@dataclass(frozen=True)
class GridModel(ABC):
    """One scenario's grid. Runs share it, so it never changes."""

    plain_net: PlainNet
    grid: Grid
    f_hz: float = field(kw_only=True)
    """The rated frequency."""
    shapes: StandardProfiles | None = None
    """The SimBench profiles that come with the grid, if any."""
    machines: Machines | None = None
    """The synchronous machines' data, if the model simulates their dynamics."""
    notes: tuple[str, ...] = ()
    """What a user should know of how the grid was read."""
    zero_scaled: Mapping[str, Ints] = field(default_factory=dict)
    """By table, the elements that the grid's own `scaling` of 0 has left without power."""
    custom: tuple[DeviceGroup, ...] = ()
    """The devices of the user's own kinds."""
    cars: tuple[tuple[Cars, Ints], ...] = ()
    """The `cars` of each entry of `add` that has them, with the indices of its chargers."""
    load_shapes: tuple[Shape, ...] = ()
    """Those of an OpenDSS feeder."""

    title: ClassVar[str]
    """Such as "a steady-state grid", for messages."""
    controllers: ClassVar[tuple[str, ...]]
    """The built-in controllers that work on this model. The first changes nothing, and stands for `none`."""
    lacks: ClassVar[tuple[str, ...]]
    """The built-in disturbances that this model cannot simulate."""
    has_phases: ClassVar[bool] = False
    """Whether it solves each phase."""

    @property
    @abstractmethod
    def ports(self) -> Ports:
        """The quantities that this model records, shows to controllers and takes as set-points."""

    @abstractmethod
    def opened_net(self) -> "pandapowerNet":
        """The network with the scenario's additions. Copies of the model share it, so nobody changes it."""

    @cached_property
    def net(self) -> "pandapowerNet":
        """The network that is simulated, with the ratings and limits of `grid`. It is slow to make."""
        from cosim.models.equipment import write_back

        net = copy.deepcopy(self.opened_net())
        write_back(net, self.grid)
        return net

    def net_json(self) -> bytes:
        """`net` as pandapower's JSON."""
        import pandapower as pp

        return pp.to_json(self.net).encode()

    @classmethod
    def with_defaults(cls, scenario: Scenario) -> Scenario:
        """The scenario with this model's own defaults, such as the length of a step."""
        return scenario

    @classmethod
    @abstractmethod
    def open(cls, scenario: Scenario, problems: list[Problem]) -> "GridModel":
        """Read the scenario's grid, and append what is wrong to `problems`. Raises InputError if it is unusable."""

    @abstractmethod
    def check(self, scenario: Scenario, grid_context: GridContext) -> Iterator[Problem]:
        """What else the scenario asks for that this model cannot do."""

    @abstractmethod
    def before_the_start(self) -> dict[str, Floats]:
        """The values that stand in for the outcome of the step before the first, by `table.column`."""

    @abstractmethod
    def physics(self, setup: PhysicsSetup) -> Physics:
        """The devices and the grid in their initial state."""

    @abstractmethod
    def metrics(self, objective: Objective, clock: Clock) -> Metrics:
        """The sums of cost, energy and violations, all at zero."""

    def own_areas(self) -> list[list[int]] | None:
        """The buses of each agent, if the model has a natural split."""
        return None
