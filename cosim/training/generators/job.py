"""`gridloop train` for a dynamic grid, and identification from any run folder."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from agents.interface.model_file import WeightsFile
from cosim.core.errors import InputError
from cosim.models.dynamic.ensemble import FaultEpisode
from cosim.models.dynamic.model import DynamicModel
from cosim.models.dynamic.system import LoadingPoint
from cosim.scenario.loading import load_scenario
from cosim.simulation.build import ResolvedScenario, resolve_scenario
from cosim.training.output_path import check_writable

UPDATES = {"identify": 3000, "dhp": 600, "pss": 70, "ctrnn": 90}
"""For `pss` and `ctrnn`, generations."""
EPISODES = {"identify": 1024, "dhp": 64, "pss": 12, "ctrnn": 6}
_NEEDS = {"identify": "torch", "dhp": "torch", "pss": "cmaes", "ctrnn": "cmaes"}
_VALIDATION_SEEDS = 500_000
MOST_VALUES = 40_000_000


@dataclass(frozen=True)
class GeneratorRecipe:
    method: str
    seed: int = 0
    updates: int | None = None
    episodes: int | None = None
    loadings: tuple[float, ...] = ()
    inertias: tuple[float, ...] = ()
    """The episodes take each pair of these in turn. Default: the scenario's own."""
    governor: bool = True
    one_step: bool = False
    voltage_weight: float = 0.02
    delayed_share: float = 0.4


def train(
    sources: Sequence[str | Path],
    out: Path,
    recipe: GeneratorRecipe,
    overrides: Mapping[str, Any] | None = None,
    plant: str | Path | None = None,
    watch: Any = lambda progress, words: None,
) -> WeightsFile:
    """Writes the model to the new file `out`. `watch` is told the progress, 0 to 1, and how it goes."""
    method = recipe.method
    if find_spec(needed := _NEEDS[method]) is None:
        raise InputError(f"{method} needs {needed}; in gridloop's folder, run: pip install '.[train,dynamics]'")
    if out.suffix != ".json" or out.exists():
        raise InputError(f"--out: {out} must be a new .json file; a model is never overwritten")
    check_writable(out)
    if (method == "dhp") != (plant is not None):
        raise InputError("--plant: `--method dhp` needs it, and no other takes it; make one with `--method identify`")
    recipe = replace(recipe, updates=recipe.updates or UPDATES[method], episodes=recipe.episodes or EPISODES[method])
    about: dict[str, Any] = asdict(recipe) | {"sources": [Path(source).name for source in sources]}
    with threadpool_limits(1):
        if all(Path(source).is_dir() for source in sources) and method == "identify":
            from cosim.training.generators.identification import from_folders

            weights, found = from_folders(sources, recipe, watch)
            about["episodes"] = None
        else:
            world = _world(sources, overrides, recipe)
            given = world.scenario.model_dump(mode="json", exclude_none=True, include={"time", "disturbances"})
            dynamics = world.scenario.model_dump(mode="json", include={"dynamics": {"solver_step", "events"}})
            about |= {"grid": Path(world.scenario.grid).name, "andes": version("andes"), **given, **dynamics}
            weights, found = _on_episodes(world, recipe, plant, watch)
    about |= {"gridloop": version("gridloop"), needed: version(needed), "found": found}
    model = WeightsFile("plant" if method == "identify" else method, weights, about)
    out.write_bytes(model.encode())
    return model


def episodes_of(
    world: ResolvedScenario, recipe: GeneratorRecipe, count: int | None = None, validation: bool = False
) -> list[FaultEpisode]:
    """Every method meets the same ones, as far as it takes as many. Validation has other seeds."""
    own = world.scenario.dynamics
    assert own is not None
    points = itertools.cycle(itertools.product(recipe.loadings or [own.loading], recipe.inertias or [own.inertia]))
    first = 2 * _VALIDATION_SEEDS * recipe.seed + _VALIDATION_SEEDS * validation
    return [
        FaultEpisode(first + number, LoadingPoint(*next(points))) for number in range(count or recipe.episodes or 0)
    ]


def _on_episodes(world: ResolvedScenario, recipe: GeneratorRecipe, plant: str | Path | None, watch: Any) -> Any:
    episodes, updates = episodes_of(world, recipe), recipe.updates or 0
    if recipe.method == "identify":
        from cosim.training.generators.identification import from_probing

        return from_probing(world, episodes, recipe, watch)
    if plant is not None:
        from cosim.training.generators.dhp_training import train_dhp

        return train_dhp(world, episodes, episodes_of(world, recipe, 24, validation=True), plant, recipe, watch)
    from cosim.training.generators.cmaes_tuning import evolve_ctrnn, tune_pss

    if recipe.method == "pss":
        return tune_pss(world, episodes, updates, recipe.seed, watch)
    return evolve_ctrnn(world, episodes, updates, recipe.seed, watch, recipe.governor)


def _world(
    sources: Sequence[str | Path], overrides: Mapping[str, Any] | None, recipe: GeneratorRecipe
) -> ResolvedScenario:
    if len(sources) != 1 or Path(sources[0]).is_dir():
        raise InputError(f"{recipe.method} takes one scenario{', or run folders' * (recipe.method == 'identify')}")
    idle = {"controller": {"kind": "none"}, "network": {}, "hardware": []}
    world = resolve_scenario(load_scenario(sources[0], {**(overrides or {}), **idle}))
    if not isinstance(world.model, DynamicModel):
        remedy = "run it, and name the run's folder" if recipe.method == "identify" else "use one such as andes:kundur"
        raise InputError(f"{sources[0]}: {recipe.method} cannot work on {world.model.title}; {remedy}")
    if world.scenario.simulators or (world.scenario.dynamics and world.scenario.dynamics.events):
        raise InputError(f"{sources[0]}: training knows no `simulators` or `dynamics.events`; use `disturbances`")
    if max(recipe.episodes or 0, 200) * world.clock.steps * len(world.grid.bus) > MOST_VALUES:
        raise InputError(f"{sources[0]}: is too long or too large to train on; shorten it, or take fewer --episodes")
    return world
