"""Chooses the grid model of a scenario."""

from cosim.models.base import GridModel
from cosim.models.dynamic.detection import is_dynamic


def model_class(grid: str) -> type[GridModel]:
    """The model for a scenario's `grid`. Only that one is imported, since the dynamic model is slow to import."""
    if is_dynamic(grid):
        from cosim.models.dynamic.model import DynamicModel

        return DynamicModel
    from cosim.models.steady_state.model import SteadyModel

    return SteadyModel
