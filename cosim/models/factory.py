"""Chooses the grid model of a scenario."""

from cosim.grids.opendss.detection import is_feeder
from cosim.models.base import GridModel
from cosim.models.dynamic.detection import is_dynamic


def model_class(grid: str, phases: int | None = None) -> type[GridModel]:
    """The model for a scenario's `grid` and `phases`. Only that one is imported, since the others are slow to."""
    if is_dynamic(grid):
        from cosim.models.dynamic.model import DynamicModel

        return DynamicModel
    if phases == 3 or is_feeder(grid):
        from cosim.models.three_phase.model import ThreePhaseModel

        return ThreePhaseModel
    from cosim.models.steady_state.model import SteadyModel

    return SteadyModel
