"""`gridloop train` for ObjectNet agents: its inputs, its checkpoints, and the files that it leaves."""

import hashlib
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from agents.interface.model_file import ModelError
from agents.learning.methods.learner import TrainingDiverged
from agents.learning.objectnet import checkpoint
from agents.learning.objectnet.export import export, restore
from agents.learning.objectnet.training import CurvePoint, Recipe, Training
from agents.objectnet.model import ObjectNetModel, open_model, shipped_model
from cosim.core.errors import InputError
from cosim.core.interrupts import Interrupts, Stopped
from cosim.report.learning_curve import draw_curve
from cosim.scenario.loading import dump_scenario
from cosim.scenario.model import Scenario
from cosim.simulation.controller_setup import read_model
from cosim.simulation.loading import load_resolved
from cosim.training.balanced import require_balanced
from cosim.training.driver import training_into
from cosim.training.expert import demonstrations, recorded, scenario_of
from cosim.training.history import history_of, weeks_used, whole_span
from cosim.training.validation_runs import validation_eur
from cosim.training.worst_case import worst_case

DEFAULT_MINUTES = 5.0
CHECKPOINT_S = 30.0
SHIPPED = "shipped"
PASSES = {"feedforward": 1, "recurrent": 2}


@dataclass(frozen=True)
class Trained:
    """A finished training: its learning curve, and the files that it wrote by their title."""

    curve: list[CurvePoint]
    files: dict[str, Path]
    diverged: str | None
    """Why it stopped early, if it did. The model is then the best one before that."""
    improved: bool
    """False if the model has the weights that the training started from, as none validated better."""


def train(
    sources: Sequence[str],
    out: Path,
    recipe: Recipe,
    overrides: Mapping[str, Any] | None = None,
    start: str | None = None,
    resume: bool = False,
    expert_days: int = 16,
    watch: Callable[[Training], None] = lambda training: None,
    forms: Mapping[str, str] | None = None,
) -> Trained:
    """Trains ObjectNet agents, and writes the model to the new file `out`. Raises InputError.

    `sources` are scenarios or, for cloning, run folders. `start` is the file of a model to fine-tune, or "shipped".
    `forms` has a key of `PASSES` for the "actor" or the "critic", if the user has asked for one.
    """
    saved = out.with_suffix(".checkpoint")
    _check_checkpoint(out, saved, resume)
    with training_into(out) as save:
        recipe = recipe if recipe.updates or recipe.minutes else replace(recipe, minutes=DEFAULT_MINUTES)
        folders = [Path(source) for source in sources if Path(source).is_dir()]
        if folders and recipe.method != "clone":
            raise InputError(f"{folders[0]}: only --method clone learns from a run folder; name a scenario")
        loaded = [load_resolved(source, overrides) for source in sources if not Path(source).is_dir()]
        first = _first_model(start)
        recipe = _with_passes(recipe, first, forms or {})
        of_runs = [scenario_of(folder) for folder in folders]
        for resolved in (*loaded, *of_runs):
            require_balanced(resolved, "training")
            if resolved.has_schedule:
                cause = "the agents do not read a schedule, so training cannot count deviations from it"
                raise InputError(f"{resolved.scenario.name}: {cause}; remove the schedule and its price")
        resolved_scenarios = [whole_span(resolved) for resolved in loaded]
        histories = [history_of(resolved) for resolved in resolved_scenarios]
        recordings = [recorded(*pair) for pair in zip(folders, of_runs, strict=True)]
        if recipe.method == "clone":
            recordings += [
                each
                for pair in zip(resolved_scenarios, histories, strict=True)
                for each in demonstrations(*pair, expert_days)
            ]
        scenarios = [resolved.given for resolved in (*loaded, *of_runs)]
        resolved_scenarios += of_runs
        histories += [history for history, _ in recordings[: len(folders)]]
        inputs = hashlib.sha256("".join([str(start), *map(dump_scenario, scenarios)]).encode()).hexdigest()

        # Inside `torch.device(...)` every operation passes through Python, so it is used only for a GPU.
        with torch.device("cuda") if torch.cuda.is_available() else nullcontext():
            try:
                training = Training(recipe, histories, first, recordings)
            except ValueError as error:
                raise InputError(f"{', '.join(sources)}: cannot be trained on: {error}") from error
            if resume:
                try:
                    checkpoint.load(training, saved, inputs)
                except ValueError as error:
                    raise InputError(f"{saved}: {error}") from error
            diverged = _run(training, lambda: checkpoint.save(training, saved, inputs), watch)
            worst = (
                worst_case(training, resolved_scenarios, str(out.resolve())) if recipe.devil and not diverged else None
            )

        weeks = {week for pair in zip(resolved_scenarios, histories, strict=True) for week in weeks_used(*pair)}
        about = {
            **asdict(recipe),
            "updates": training.learner.updates,
            "minutes": round(training.minutes, 1),
            "period_s": histories[0].area.period_s,
            "weeks": sorted(weeks.union(first.recipe["weeks"] if first else ())),
            "start": first and first.recipe,
            "scenarios": [_portable(scenario) for scenario in scenarios],
            "curve": [
                {key: value if np.isfinite(value) else None for key, value in asdict(p).items()} for p in training.curve
            ],
            "versions": {name: version(name) for name in ("gridloop", "torch", "simbench")},
        }
        actor, critic = training.best
        content = export(actor, critic, training.gives_costate, about)  # type: ignore[arg-type]
        improved = any(point.score < training.curve[0].score for point in training.curve)
        if first is not None and improved:
            before, after = (validation_eur(each, resolved_scenarios, histories) for each in (first.content, content))
            if not (improved := bool(np.sum((after - before) / [each.unit_eur for each in training.feeders]) < 0)):
                content = export(*restore(first), first.gives_costate, about)
        save(content)
    files = {"Model": out, "Learning curve": out.with_suffix(".svg")}
    draw_curve(training.curve, files["Learning curve"])
    if worst is not None:
        files["Worst case"] = out.with_name(f"{out.stem}-worst-case.yaml")
        files["Worst case"].write_text(dump_scenario(worst), "utf-8")
    saved.unlink(missing_ok=True)
    return Trained(training.curve, files, diverged, improved)


def _check_checkpoint(out: Path, saved: Path, resume: bool) -> None:
    if out in (saved, out.with_suffix(".svg")):
        raise InputError(f"{out}: is the name of the model's checkpoint or curve; end --out in .onnx")
    if saved.exists() != resume and not out.exists():
        cause = (
            "there is no such checkpoint; leave out --resume"
            if resume
            else "is of an unfinished training; add --resume"
        )
        raise InputError(f"{saved}: {cause}")


def _first_model(start: str | None) -> ObjectNetModel | None:
    try:
        return None if start is None else open_model(shipped_model() if start == SHIPPED else read_model(start))
    except ModelError as error:
        raise InputError(f"{start}: {error}") from error


def _with_passes(recipe: Recipe, first: ObjectNetModel | None, forms: Mapping[str, str]) -> Recipe:
    """The recipe with the message passes of actor and critic. A network fine-tuned from `first` keeps its own."""
    passes = {net: PASSES[form] for net, form in forms.items()}
    kept = {} if first is None else {"actor": first.passes}
    if first is not None and first.gives_costate and recipe.method == "dhp":
        kept["critic"] = first.about["critic_passes"]
    for net, count in kept.items():
        if passes.setdefault(net, count) != count:
            raise InputError(f"--{net}: --from goes on with that model's {net}, which is not {forms[net]}; remove one")
    actor = passes.get("actor", recipe.actor_passes)
    if passes.get("critic", 1) > actor:
        raise InputError("--critic: can be recurrent only beside a recurrent actor; remove it")
    return replace(recipe, actor_passes=actor, critic_passes=passes.get("critic", recipe.critic_passes))


def _run(training: Training, save: Callable[[], None], watch: Callable[[Training], None]) -> str | None:
    """Runs the training, and saves checkpoints. Returns why it diverged, if it did."""
    due = time.monotonic() + CHECKPOINT_S

    def after_update() -> None:
        nonlocal due
        watch(training)
        if interrupts.requested or time.monotonic() > due:
            save()
            due = time.monotonic() + CHECKPOINT_S
        if interrupts.requested:
            raise Stopped

    try:
        with Interrupts() as interrupts:
            training.run(after_update)
    except TrainingDiverged as error:
        return f"after {training.learner.updates} updates: {error}"
    except Stopped:
        raise KeyboardInterrupt("checkpoint") from None
    return None


def _portable(scenario: Scenario) -> dict[str, Any]:
    """The scenario as a model file records it. Paths are cut to file names, since models are shared."""

    def stripped(value: Any) -> Any:
        if isinstance(value, dict | list):
            return {k: stripped(v) for k, v in value.items()} if isinstance(value, dict) else list(map(stripped, value))
        return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value

    return stripped(scenario.model_dump(mode="json", exclude_none=True, exclude={"controller", "expect"}))
