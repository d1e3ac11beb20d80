"""The places at which other code takes part in a step or in a run. A hook overrides only the methods that it needs."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from types import MappingProxyType
from typing import Any, Protocol

from agents.grid.arrays import Signals
from cosim.core.events import RunEvent
from cosim.core.interrupts import Interrupts
from cosim.core.step import Commands, Conditions, Outcome, Readings, StepBlock
from cosim.simulation.build import ResolvedScenario

Progress = Callable[[int, int], None]
"""Is given the number of finished steps, and their total."""


class StepHook:
    """Takes part in each step. The methods are in the order of their calls, and hooks in the order of their list."""

    needs_each_step = True
    """If no hook does, the run may advance in blocks. It then calls `RunHook.recorded_block`, and none of the methods
    for single steps."""

    def conditions(self, conditions: Conditions) -> Conditions:
        """Return the step's conditions, or a changed copy."""
        return conditions

    def readings(self, conditions: Conditions, previous: Signals, readings: Readings) -> Readings:
        """Return what the controller is given. `previous` has the true values of the step before."""
        return readings

    def commands(self, commands: Commands) -> Commands:
        """Return what reaches the devices."""
        return commands

    def solved(self, conditions: Conditions, commands: Commands, outcome: Outcome) -> None:
        """The grid is solved, and the step is not yet recorded."""


class Run(Protocol):
    """What a hook can use of the run to which it is attached."""

    resolved: ResolvedScenario
    folder: Path
    interrupts: Interrupts
    tables: bool
    """Whether the folder gets more than the summary and the events."""
    notes: list[str]
    """For the summary. A hook may add to them."""
    step: int
    """The number of the step under way."""

    @property
    def time_ms(self) -> int:
        """The start of the step under way, in milliseconds since 1970."""

    @property
    def finished_steps(self) -> int:
        """How many steps are recorded."""

    @property
    def digest(self) -> str:
        """The hash of all recorded values. It is complete in `RunHook.finish`."""

    def add_events(self, events: Sequence[RunEvent]) -> None:
        """Add rows to the table `events`."""

    def exclude_wait(self, wait_s: float) -> None:
        """Leave a wait that has just ended, such as a pause, out of the summary's wall time of a step."""


class RunHook(StepHook):
    """Also takes part in the start and the end of a run that has a folder.

    `stop` and `finish` are called whatever has happened, also if `open` or `start` was not.
    """

    queues: Mapping[str, deque[Any]] = MappingProxyType({})
    """The new rows of the hook's own tables, by the names in `cosim.results.tables`. The run empties them."""
    points: Sequence[tuple[str, str, str, int]] = ()
    """The hardware points that its table `points` holds, as the journal's header describes them."""

    operates_switches = False
    """Whether it may move a switch. The run then records the table `switch`."""

    def attach(self, run: Run) -> None:
        """The run is made, and nothing is opened."""
        self.run = run

    def open(self) -> None:
        """Before the run writes its first file or starts its agents."""

    def start(self, opened: ExitStack) -> None:
        """The agents are ready, and the first step follows. `opened` is closed after `stop`."""

    def recorded(self, conditions: Conditions, commands: Commands, outcome: Outcome) -> None:
        """The step is recorded, so an error from here on does not lose it."""

    def recorded_block(self, outcomes: StepBlock) -> None:
        """A block of steps is solved and recorded. Only a hook without `needs_each_step` gets this call."""

    def running_figures(self, steps: int) -> dict[str, Any]:
        """Sections of the summary after that many steps. The journal takes them in each step, so keep it quick."""
        return {}

    def stop(self, error: BaseException | None) -> BaseException | None:
        """The first call after the last step, made in reverse order. Return what has ended the run early, or None."""
        return error

    def finish(self, figures: dict[str, Any]) -> None:
        """The tables are complete. Add to the summary's `figures` and to the notes, and write the hook's own files."""
