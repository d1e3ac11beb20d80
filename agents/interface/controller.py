"""The one interface of every controller, built in or the user's own, central or distributed."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from agents.grid.areas import Area
from agents.grid.arrays import Bools, Floats, Signals
from agents.grid.signals import Use, keys_with
from agents.grid.tables import Grid

State: TypeAlias = Mapping[str, np.ndarray]

EVERYONE = -1
"""As a key of `Decision.outbox`: all other agents."""
MAX_ROUNDS = 100_000

SIGNALS = keys_with(Use.COMMANDED, dynamic=True)
"""The supplementary signals of a dynamic grid, added to the references. The governor's is a share of the rating."""
SIGNAL_LIMIT_PU = 0.1

ESTIMATES = keys_with(Use.ESTIMATED)
"""The estimates that are recorded as columns of an element's table. Any other name goes into the table `signal`."""

FORECASTS = (
    "load.p_mw",
    "load.q_mvar",
    "sgen.p_available_mw",
    "price.import_eur_per_kwh",
    "price.export_eur_per_kwh",
)
TOTAL_FORECASTS = ("load.total_p_mw", "sgen.total_p_available_mw")
"""Sums over the area, which are cheaper to make and to send."""


class ControllerError(Exception):
    """A controller could not be loaded, raised an exception or broke the interface."""


@dataclass(frozen=True)
class Observation:
    """What one agent sees in one round. `observation["bus.vm_pu"]` is in the order of `area.own.bus`."""

    time_s: float
    """Seconds since 1970, UTC."""
    round: int
    """From 0 to `Controller.rounds`."""
    values: dict[str, np.ndarray]
    ages_s: dict[str, float]
    """The age in seconds of each delayed measurement. A key that is absent has the age 0."""
    forecast: dict[str, np.ndarray]
    """One row for each `area.forecast_step_s`. The first row covers the present."""
    utc_offset_s: float = 0.0
    """What to add to `time_s` for the local time in the scenario's zone."""

    def __getitem__(self, key: str) -> Floats:
        if key not in self.values:
            raise KeyError(f"{key} is not observed; there are {', '.join(sorted(self.values))}")
        return self.values[key]

    def valid(self, key: str) -> Bools:
        """False where the value is NaN: a dead bus, a failed sensor, or no step before this one."""
        return ~np.isnan(self[key])

    def age_s(self, key: str) -> Floats:
        """How old each value of `key` is, in seconds."""
        return np.full(self[key].shape, self.ages_s.get(key, 0.0))


@dataclass(frozen=True)
class Message:
    """What another agent sent in the round before. `message[name]` is one of its arrays."""

    sender: int
    age_s: float
    data: dict[str, np.ndarray]

    def __getitem__(self, key: str) -> np.ndarray:
        return self.data[key]


@dataclass(frozen=True)
class Event:
    """A row for the run's `events` table."""

    kind: str
    target: str | None = None
    index: int | None = None
    detail: str = ""


@dataclass(frozen=True)
class Decision:
    """An agent's answer in one round: its next state, its messages and its set-points.

    A set-point is one number for all own elements, or one each. NaN leaves an element as it is. `estimates` are
    logged: each is a number or an array under a name of your own, which the run's table `signal` and its report show.
    """

    state: Mapping[str, ArrayLike] = field(default_factory=dict)
    outbox: Mapping[int, Mapping[str, ArrayLike]] = field(default_factory=dict)
    setpoints: Mapping[str, ArrayLike] = field(default_factory=dict)
    events: Sequence[Event] = ()
    estimates: Mapping[str, ArrayLike] = field(default_factory=dict)
    idle: bool = False
    """True if it has nothing more to do in this control period, unless a message or a newer measurement arrives."""
    wake_round: int = 0
    """With `idle`: a later round of this period in which it is called even if nothing arrives, as for a time-out."""


class Controller(ABC):
    """One agent. `step` must be pure: all that it remembers goes into the state that it returns."""

    distributed: ClassVar[bool] = False
    """Whether the grid may be split into several areas, each with an agent of this class."""
    rounds: int = 0
    """The most message rounds in a control period. `step` is called once more than that, unless it is `idle`."""
    copies: ClassVar[int] = 1
    """How many times its measurements and set-points are sent, unless the scenario's `network` says."""
    uses_network: ClassVar[bool] = True
    """False if it stands for fixed settings of the devices. Simulated loss, delay and crashes then do not affect it."""
    gives_setpoints: ClassVar[bool] = True
    """False if it is meant to give none. Otherwise a run in which it gives none has a note."""
    is_constant: ClassVar[bool] = False
    """True if every `Decision` has the same set-points and nothing else. A run may then ask only once. A subclass does
    not inherit it."""
    knows_future: ClassVar[bool] = False
    """Whether `__init__` takes the keyword argument `future`: a perfect forecast of the whole run."""
    needs_complete_metering: ClassVar[bool] = False
    """Whether it works only with timely measurements of everything. A scenario with `metering` is then refused."""
    observes_locks: ClassVar[bool] = False
    """Whether it also observes `line.locked`, `trafo.locked` and `switch.locked`, which are 1 during an outage."""
    follows_schedule: ClassVar[bool] = False
    """Whether it reads the schedule at the substation. Under a schedule, a built-in kind that does not gets a note."""
    needs_each_setpoint: ClassVar[bool] = False
    """Whether it counts on each set-point being sent. A real device that is written to less often gets a note."""
    forecasts: tuple[str, ...] = FORECASTS
    """The forecasts that it reads. Name fewer, and the run is faster."""

    def __init__(self, area: Area) -> None:
        self.area = area

    @classmethod
    def invalid_params(cls, params: Mapping[str, Any]) -> Iterable[tuple[str, str]]:
        """The name of each of the scenario's `params` whose value is wrong, with the cause and a remedy."""
        return ()

    @classmethod
    def invalid_params_on(cls, grid: Grid, params: Mapping[str, Any]) -> Iterable[tuple[str, str]]:
        """The same for `params` that `invalid_params` has passed, but that do not fit the whole `grid`."""
        return ()

    @classmethod
    def area_only(cls, params: Mapping[str, Any]) -> bool:
        """Whether, with these `params`, each agent is given only its own area's model. The grid must then be radial."""
        return False

    @classmethod
    def feeder_constants(cls, whole: Area, params: Mapping[str, Any]) -> Mapping[str, ArrayLike]:
        """With `area_only`: what the agents need to know of the feeder, such as sums of ratings.

        The run calls it once with the whole grid as one area. Each agent gets the result as `area.feeder.constants`.
        To refuse a grid before the start, raise ControllerError.
        """
        return {}

    def initial_state(self) -> Mapping[str, ArrayLike]:
        """The state for the first call of `step`: arrays by name."""
        return {}

    @abstractmethod
    def step(self, state: State, observation: Observation, inbox: Sequence[Message]) -> Decision:
        """Decide. `inbox` has what the others sent in the round before, in the order of their numbers."""


def last_valid(known: Signals, observation: Observation) -> dict[str, Floats]:
    """The state estimate `known`, with each value replaced by its measurement unless that is NaN."""
    return {key: np.where(np.isnan(new := observation[key]), old, new) for key, old in known.items()}
