"""What a run in progress tells its console."""

from typing import Literal

import msgspec


class DeviceStatus(msgspec.Struct):
    """A real device. Each text is empty if it does not apply."""

    name: str
    tripped: str
    """The cause of its trip."""
    error: str
    """Why its link does not work."""
    waiting: str
    """The emergency stop that has not yet reported that it is not pressed."""
    stale: list[str]
    """Its incoming points that are not up to date."""


class RealtimeStatus(msgspec.Struct):
    """The deadlines and the devices of a run that keeps to the wall clock."""

    armed: bool
    wall_step_ms: float
    missed: int
    """The number of steps that missed their deadline."""
    late_p99_ms: float | None
    late_max_ms: float | None
    agents_missed: int
    """The number of agents' answers that came too late."""
    devices: list[DeviceStatus]


class Status(msgspec.Struct):
    """The state of a run, and of what the operator has done to it."""

    phase: Literal["running", "paused", "ended"]
    steps: int
    """The number of finished steps."""
    total_steps: int | None
    """None if the run has no end."""
    time_ms: int
    """The start of the last finished step, or else of the run, in milliseconds since 1970."""
    step_ms: int
    steps_per_s: float | None
    """None at full speed, and in real time."""
    can_pause: bool
    can_estop: bool
    pending: int
    """The number of accepted actions that wait for the next step."""
    overrides: dict[str, float]
    """The value of each override, by a quantity such as `sgen.2.q_mvar`."""
    tripped: list[str]
    """The branches that the operator has tripped, such as `line.3`."""
    disturbances: list[str]
    """The names of the injected disturbances that have not ended."""
    lost_agents: list[int]
    """The agents that have crashed, cannot be reached, or have missed their last deadline."""
    realtime: RealtimeStatus | None


class Operable(msgspec.Struct, tag=True):
    """What an operator can act on in a run."""

    setpoints: dict[str, list[int]]
    """The indices of the elements that take each set-point, by `table.column`."""
    taps: dict[int, tuple[int, int]]
    """The lowest and the highest position of each tap changer among them."""
    trips: dict[str, list[int]]
    """The indices of the branches, by table."""
    disturbances: dict[str, list[str]]
    """The targets of each kind that can be injected."""
