"""The scenario's `dynamics:`, and the numbers that it adds to the summary."""

from pydantic import Field

from agents.config.base import FilePath, Seconds, Settings

FIGURES = (
    "swing_hz2_s",
    "voltage_error_pu2_s",
    "nadir_hz",
    "settling_s",
    "mode_hz",
    "damping_percent",
    "angle_spread_degree",
    "synchronism_lost",
    "lost_at_s",
)
NUMBERS = tuple(f"dynamics.{name}" for name in FIGURES)


class DynamicsSettings(Settings):
    """For an `andes:` grid, or an ANDES or PSS/E file."""

    dyr: FilePath | None = None
    """The PSS/E file of the machines' data. Default, for a .raw grid: the one of the same name beside it."""
    solver_step: Seconds | None = Field(None, gt=0)
    """The longest step of the integration. Default: the run's step."""
    loading: float = Field(1.0, gt=0, le=10)
    """A factor on all load and generation, before the case is initialised."""
    inertia: float = Field(1.0, gt=0, le=100)
    """A factor on every machine's inertia."""
    events: bool = False
    """Whether the trips, faults and changes that are built into the case take place."""
