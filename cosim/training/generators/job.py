"""`gridloop train` for a dynamic grid, and identification from any run folder."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from agents.interface.model_file import WeightsFile
from cosim.core.errors import InputError
from cosim.models.dynamic.model import DynamicModel
from cosim.simulation.build import ResolvedScenario
from cosim.simulation.loading import load_resolved
from cosim.training.driver import training_into
from cosim.training.generators.recipe import EPISODES, UPDATES, GeneratorRecipe, episodes_of

_NEEDS = {"identify": "torch", "dhp": "torch", "pss": "cmaes", "ctrnn": "cmaes"}
MAX_VALUES = 40_000_000


def train(
    sources: Sequence[str | Path],
    out: Path,
    recipe: GeneratorRecipe,
    overrides: Mapping[str, Any] | None = None,
    plant: str | Path | None = None,
    watch: Any = lambda progress, words: None,
) -> WeightsFile:
    """Trains by the recipe, and writes the model to the new file `out`. Raises InputError.

    `plant` is the file of the learned plant for `dhp`. `watch` gets the progress, 0 to 1, and a line of text.
    """
    method, library = recipe.method, _NEEDS[recipe.method]
    if (method == "dhp") != (plant is not None):
        raise InputError("--plant: `--method dhp` needs it, and no other takes it; make one with `--method identify`")
    recipe = replace(recipe, updates=recipe.updates or UPDATES[method], episodes=recipe.episodes or EPISODES[method])
    about: dict[str, Any] = asdict(recipe) | {"sources": [Path(source).name for source in sources]}
    del about["optimiser"]  # `found` names the one that was used.
    with training_into(out, library, ".json") as save:
        if all(Path(source).is_dir() for source in sources) and method == "identify":
            from cosim.training.generators.identification import fit, from_folders

            weights, found = fit(from_folders(sources), recipe, watch)
            about["episodes"] = None
        else:
            resolved = _resolved(sources, overrides, recipe)
            given = resolved.scenario.model_dump(mode="json", exclude_none=True, include={"time", "disturbances"})
            dynamics = resolved.scenario.model_dump(mode="json", include={"dynamics": {"solver_step", "events"}})
            about |= {"grid": Path(resolved.scenario.grid).name, "andes": version("andes"), **given, **dynamics}
            weights, found = _on_episodes(resolved, recipe, plant, watch)
        about |= {"gridloop": version("gridloop"), library: version(library), "found": found}
        model = WeightsFile("plant" if method == "identify" else method, weights, about)
        save(model.encode())
    return model


def _on_episodes(resolved: ResolvedScenario, recipe: GeneratorRecipe, plant: str | Path | None, watch: Any) -> Any:
    episodes, updates = episodes_of(resolved, recipe), recipe.updates or 0
    if recipe.method == "identify":
        from cosim.training.generators.identification import fit, from_probing

        return fit(from_probing(resolved, episodes, recipe.seed, watch), recipe, watch)
    if plant is not None:
        from cosim.training.generators.dhp_training import train_dhp

        return train_dhp(resolved, episodes, episodes_of(resolved, recipe, 24, validation=True), plant, recipe, watch)
    from cosim.training.generators.cmaes_tuning import evolve_ctrnn, tune_pss

    if recipe.method == "pss":
        return tune_pss(resolved, episodes, updates, recipe.seed, watch)
    return evolve_ctrnn(resolved, episodes, updates, recipe.seed, watch, recipe.governor)


def _resolved(
    sources: Sequence[str | Path], overrides: Mapping[str, Any] | None, recipe: GeneratorRecipe
) -> ResolvedScenario:
    if len(sources) != 1 or Path(sources[0]).is_dir():
        or_folders = ", or run folders" if recipe.method == "identify" else ""
        raise InputError(f"{recipe.method} takes one scenario{or_folders}")
    idle = {"controller": {"kind": "none"}, "network": {}, "hardware": []}
    resolved = load_resolved(sources[0], {**(overrides or {}), **idle})
    if not isinstance(resolved.model, DynamicModel):
        hint = "run it, and name the run's folder" if recipe.method == "identify" else "use one such as andes:kundur"
        raise InputError(f"{sources[0]}: {recipe.method} cannot work on {resolved.model.title}; {hint}")
    if resolved.scenario.simulators or (resolved.scenario.dynamics and resolved.scenario.dynamics.events):
        raise InputError(f"{sources[0]}: training knows no `simulators` or `dynamics.events`; use `disturbances`")
    if max(recipe.episodes or 0, 200) * resolved.clock.steps * len(resolved.grid.bus) > MAX_VALUES:
        raise InputError(f"{sources[0]}: is too long or too large to train on; shorten it, or take fewer --episodes")
    return resolved
