"""The settings of a training on a dynamic grid, and the fault episodes that follow from them."""

import itertools
from dataclasses import dataclass

from cosim.models.dynamic.system import LoadingPoint
from cosim.simulation.build import ResolvedScenario
from cosim.training.generators.ensemble import FaultEpisode

UPDATES = {"identify": 3000, "dhp": 600, "pss": 70, "ctrnn": 90}
"""The default by method. For `pss` and `ctrnn`, generations."""
EPISODES = {"identify": 1024, "dhp": 64, "pss": 12, "ctrnn": 6}
_VALIDATION_SEEDS = 500_000


@dataclass(frozen=True)
class GeneratorRecipe:
    """The options of `gridloop train` on a dynamic grid. None stands for the method's default."""

    method: str
    seed: int = 0
    updates: int | None = None
    episodes: int | None = None
    loadings: tuple[float, ...] = ()
    inertias: tuple[float, ...] = ()
    """The episodes take each pair of these in turn. Default: the scenario's own."""
    governor: bool = True
    one_step: bool = False
    optimiser: str | None = None
    voltage_weight: float = 0.02
    delayed_share: float = 0.4


def episodes_of(
    resolved: ResolvedScenario, recipe: GeneratorRecipe, count: int | None = None, validation: bool = False
) -> list[FaultEpisode]:
    """The episodes of a recipe. All methods get the same sequence, and validation gets other seeds."""
    own = resolved.scenario.dynamics
    assert own is not None
    points = itertools.cycle(itertools.product(recipe.loadings or [own.loading], recipe.inertias or [own.inertia]))
    first = 2 * _VALIDATION_SEEDS * recipe.seed + _VALIDATION_SEEDS * validation
    return [
        FaultEpisode(first + number, LoadingPoint(*next(points))) for number in range(count or recipe.episodes or 0)
    ]
