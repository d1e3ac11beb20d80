"""The step loop, which runs, hardware runs, replays, Gymnasium and the controller checker share. It writes no file."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from typing import cast

from agents.grid.signals import PEAK
from cosim.core.step import CommandBlock, Commands, Conditions, Outcome, Readings, StepBlock
from cosim.models.base import BlockPhysics
from cosim.simulation.build import ResolvedScenario
from cosim.simulation.environment import Environment
from cosim.simulation.hooks import StepHook
from cosim.simulation.meters import Meters
from cosim.simulation.sensors import Sensors
from cosim.simulation.switchgear import Switchgear

Decide = Callable[[Conditions, Readings], Commands]
"""The control of one step, such as `Control.decide`."""


class Stepper:
    """The environment, the sensors and the grid of one run.

    A step is `conditions`, `read`, `decide` and `advance`, each called once. `steps` makes these calls. A caller that
    has to pause inside a step, as mosaik and Gymnasium do, makes them itself.

    With `takes_blocks`, a block of steps is `conditions_block`, `read` for its first step, and `advance_block`.
    """

    def __init__(
        self, resolved: ResolvedScenario, hooks: Sequence[StepHook] = (), background: Executor | None = None
    ) -> None:
        """With `background`, the environment's next block of steps is made there."""
        self._resolved, self._hooks = resolved, hooks
        self._environment, self._physics = Environment(resolved, background), resolved.physics()
        self._sensors = Sensors(resolved.grid, resolved.clock.step_h, resolved.grid_context.ports)
        self._meters = Meters(resolved.metering, resolved.grid_context) if resolved.metering.partial else None
        self._switchgear = Switchgear(resolved.grid_context)
        self.notes = self._physics.notes
        self.takes_blocks = self._physics.takes_blocks and not any(hook.needs_each_step for hook in hooks)

    def conditions(self, step: int) -> Conditions:
        """What the profiles and the disturbances give in that step, with the switches as earlier commands left them.

        Steps must be asked for in order.
        """
        conditions = self._environment.conditions(step)
        for hook in self._hooks:
            conditions = hook.conditions(conditions)
        return self._switchgear.before(conditions)

    def read(self, conditions: Conditions, previous: Outcome) -> Readings:
        """What the sensors show of this step's conditions and of the outcome of the step before."""
        complete = self._sensors.read(conditions.values, previous.values)
        readings = Readings(complete if self._meters is None else self._meters.read(complete))
        for hook in self._hooks:
            readings = hook.readings(conditions, previous.values, readings)
        return readings._replace(values=complete) if self._resolved.controller_is_exempt else readings

    def decide(self, conditions: Conditions, readings: Readings, control: Decide) -> Commands:
        """What reaches the devices, from `control` and from the hooks."""
        commands = control(conditions, readings)
        for hook in self._hooks:
            commands = hook.commands(commands)
        return commands

    def advance(self, conditions: Conditions, commands: Commands) -> Outcome:
        """Let the switches and the devices act, and solve the grid."""
        conditions = self._switchgear.operate(conditions, commands)
        outcome = self._physics.advance(conditions, commands)
        for hook in self._hooks:
            hook.solved(conditions, commands, outcome)
        return outcome

    def conditions_block(self, first: int, most: int) -> StepBlock:
        """The conditions of 1 to `most` steps from `first` on."""
        return self._switchgear.before_block(self._environment.block(first, most))

    def advance_block(self, conditions: StepBlock, commands: CommandBlock) -> StepBlock:
        """`advance` for each step of a block."""
        self._before_commands, conditions = self._switchgear.operate_block(conditions, commands)
        return cast(BlockPhysics, self._physics).advance_block(conditions, commands)

    def read_within(self, outcomes: StepBlock) -> None:
        """Let the sensors catch up with the last block, so that later readings are those of a run step by step."""
        conditions = self._before_commands
        steps = range(conditions.first + 1, conditions.first + conditions.count)
        # Only these remember more than the step before.
        remembers = self._meters is not None or PEAK in self._resolved.grid_context.ports.carried
        remembers = remembers or any(key.startswith("sensor.") for key in conditions.values)
        for step in steps if remembers else steps[-1:]:
            self.read(conditions.conditions(step), outcomes.outcome(step - 1))

    def steps(self, control: Decide) -> Iterator[Outcome]:
        """Make each step of the run, when its outcome is asked for."""
        outcome = self._resolved.initial_outcome()
        for step in range(self._resolved.clock.steps):
            conditions = self.conditions(step)
            outcome = self.advance(conditions, self.decide(conditions, self.read(conditions, outcome), control))
            yield outcome
