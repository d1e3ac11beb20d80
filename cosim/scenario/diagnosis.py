"""The scenario's `diagnosis:`, and the numbers that it adds to the summary."""

from pydantic import Field

from agents.config.base import FilePath, Seconds, Settings, written
from cosim.core.values import Index

NUMBERS = tuple(
    f"diagnosis.{name}"
    for name in (
        "calibrated",
        "faults",
        "detection_rate",
        "delay_steps",
        "alarms",
        "false_alarms",
        "false_alarms_per_week",
        "violations",
        "warned_rate",
        "warnings",
        "false_warnings",
        "novel_share",
    )
)


class DiagnosisSettings(Settings):
    """Alarms, their causes and warnings, under any controller. `true` takes the defaults."""

    calibration: Seconds = Field(written("24h"), gt=0)
    """How much healthy running it calibrates itself on, before it raises any alarm. It takes at least 48 steps."""
    replace: bool = True
    """Whether the controller is given predictions in place of readings that were found faulty."""
    switching_states: list[list[Index]] = Field(default_factory=list, max_length=30)
    """The open switches of each state that the grid is known to take. Others are learned as they occur."""
    model: FilePath | None = None
    """From `gridloop train --method diagnosis`. Default: the shipped model."""
