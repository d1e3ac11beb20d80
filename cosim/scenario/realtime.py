"""The scenario's `realtime:`."""

from typing import Annotated, Literal

from pydantic import Field

from agents.config.base import AnyCase, Seconds, Settings

NUMBERS = (
    *(f"timing.late_ms.{name}" for name in ("p50", "p99", "max")),
    "timing.missed",
    "timing.agents_missed",
    "hardware.trips",
    "hardware.errors",
    "hardware.dropped",
    "hardware.stale_share",
)
"""The numbers that only the summary of a run in real time has."""


class RealtimeSettings(Settings):
    """Only `gridloop hil run` keeps to the wall clock."""

    speed: float = Field(1.0, ge=1e-6, le=1e9)
    """Simulated seconds for each second of the wall clock."""
    overrun: Annotated[Literal["continue", "stop"], AnyCase] = "continue"
    """What follows when a step runs into the next one's time."""
    deadline: Seconds | None = Field(None, gt=0)
    """How long the agents on nodes have for a decision. Default: 0.7 of a step on the wall clock, up to 10 s."""
    max_disk_gb: float | None = Field(None, gt=0, le=1e6)
    """With `duration: forever`, the oldest steps are deleted once the tables take more than this. Default: 10, or half
    of the disk's free space at the start if that is less."""
