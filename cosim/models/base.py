"""The seam between a run and its grid: steady-state power flows, or the machines' dynamics.

A model says which quantities there are, and makes the stages that depend on them. All else in a run is shared.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, Protocol

from agents.grid.arrays import Floats, Ints
from agents.grid.tables import Grid, Machines
from cosim.core.errors import Problem
from cosim.models.dynamic.settings import is_dynamic

if TYPE_CHECKING:
    import pandapower as pp

    from cosim.grids.library import StandardProfiles
    from cosim.models.steady_state.stepper import Outcome
    from cosim.results.metrics import Metrics
    from cosim.scenario.model import Scenario
    from cosim.simulation.build import ResolvedScenario
    from cosim.simulation.context import GridContext
    from cosim.simulation.control import Commands
    from cosim.simulation.environment import Conditions


class Stepper(Protocol):
    """Stages 3 and 4 of one run."""

    notes: list[str]

    def advance(self, conditions: "Conditions", commands: "Commands") -> "Outcome":
        """Steps come in order. The outcome has every recorded column, and all that the sensors read."""


@dataclass(frozen=True)
class Ports:
    """A model's quantities, as `table.column`."""

    recorded: Mapping[str, tuple[str, ...]]
    """Each table's columns."""
    present: tuple[str, ...]
    """What controllers see of this step's environment."""
    carried: tuple[str, ...]
    """The devices' states that they see."""
    previous: tuple[str, ...]
    """What they see of the step before."""
    setpoints: tuple[str, ...]
    readable: tuple[str, ...]
    """What a device can be sent."""
    givable: tuple[str, ...]
    """What a device's measurement, or another simulator's value, can take the place of."""


@dataclass(frozen=True)
class GridModel(ABC):
    """One scenario's grid. Runs share it, so it never changes."""

    net: "pp.pandapowerNet"
    grid: Grid
    shapes: "StandardProfiles | None" = None
    machines: Machines | None = None
    notes: tuple[str, ...] = ()
    """What a user should know of how the grid was read."""
    zero_scaled: Mapping[str, Ints] = field(default_factory=dict)
    """By table, the elements that the grid's own `scaling` of 0 has left without power."""

    title: ClassVar[str]
    """Such as "a steady-state grid", for messages."""
    ports: ClassVar[Ports]
    controllers: ClassVar[tuple[str, ...]]
    """The built-in ones that work on it. The first changes nothing, and stands for `none`."""
    lacks: ClassVar[tuple[str, ...]]
    """The built-in disturbances that mean nothing on it."""

    @classmethod
    def with_defaults(cls, scenario: "Scenario") -> "Scenario":
        return scenario

    @classmethod
    @abstractmethod
    def open(cls, scenario: "Scenario", problems: list[Problem]) -> "GridModel":
        """Raises InputError if there is no grid to go on with."""

    @abstractmethod
    def check(self, scenario: "Scenario", site: "GridContext") -> Iterator[Problem]:
        """What else the scenario asks for that this model cannot do."""

    @abstractmethod
    def before_the_start(self) -> dict[str, Floats]:
        """What stands in for the outcome of the step before the first."""

    @abstractmethod
    def physics(self, world: "ResolvedScenario") -> Stepper: ...

    @abstractmethod
    def ledger(self, world: "ResolvedScenario") -> "Metrics": ...

    def own_areas(self) -> list[list[int]] | None:
        """The buses of each agent, if the model has a natural split."""
        return None


def model_class(grid: str) -> type[GridModel]:
    # Each imports the stages, which import this.
    if is_dynamic(grid):
        from cosim.models.dynamic.model import DynamicModel

        return DynamicModel
    from cosim.models.steady_state.model import SteadyModel

    return SteadyModel
