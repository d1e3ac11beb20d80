"""The keys of a `devices:` entry that set the operating limits of single elements."""

from pydantic import Field

from agents.config.base import Settings

LIMIT_KEYS = {
    "bus": ("min_vm_pu", "max_vm_pu"),
    "line": ("max_loading_percent",),
    "trafo": ("max_loading_percent",),
    "trafo3w": ("max_loading_percent",),
    "ext_grid": ("min_p_mw", "max_p_mw"),
}
"""By table. Each key is also the column that it sets."""


class LimitSettings(Settings):
    """Limits that bind every controller. They replace those of the grid and of `objective`."""

    min_vm_pu: float | None = Field(None, gt=0, lt=2)
    """The lowest voltage that a bus may have."""
    max_vm_pu: float | None = Field(None, gt=0, lt=2)
    """The highest voltage that a bus may have."""
    max_loading_percent: float | None = Field(None, gt=0)
    """The highest loading that a line or a transformer may have."""
    min_p_mw: float | None = None
    """The least power of an external grid. It is negative for a limit on export, and 0 for no export."""
