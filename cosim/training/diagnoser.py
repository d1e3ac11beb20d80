"""`gridloop train --method diagnosis`: healthy days for the predictor and the map, then faults for the classifier."""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np

from agents.diagnosis import classifier, kohonen
from agents.diagnosis.causes import Cause
from agents.diagnosis.model import PARTS, Parts, encode
from agents.diagnosis.predictor import Trend
from agents.learning.diagnosis.fitting import Cases, HealthySequence, fit_classifier, fit_predictor, untrained
from cosim.core.clock import DAY_MS, to_datetime
from cosim.core.errors import InputError
from cosim.diagnosis.diagnosis_log import DiagnosisLog
from cosim.diagnosis.fault_injection import random_faults, sensor_noise, with_disturbances
from cosim.diagnosis.replay import recorded_steps
from cosim.running.runner import run_resolved
from cosim.scenario.diagnosis import DiagnosisSettings
from cosim.scenario.model import ControllerSettings
from cosim.simulation.build import ResolvedScenario, resolve_scenario
from cosim.simulation.loading import load_resolved
from cosim.training.balanced import require_balanced
from cosim.training.driver import training_into

EPISODES, UPDATES, DAYS = 4, 1500, 4
FAULTS = ("wrong", "dead", "wrong", "outage", "wrong", "bias", "wrong", "dropout", "dead")
Show = Callable[[float, float, str], None]


def train(
    sources: Sequence[str | Path],
    out: Path,
    overrides: Mapping[str, Any],
    seed: int = 0,
    episodes: int = EPISODES,
    updates: int = UPDATES,
    show: Show = lambda done, total, note: None,
) -> None:
    """Trains the diagnoser, and writes it to the new file `out`. Raises InputError.

    Each scenario gives `episodes` runs of four days, with its own controller and disturbances. Every second one runs
    under `local`, and sensor noise is added to a scenario that has none.
    """
    scenarios = [_load(source, overrides) for source in sources]
    parts: Parts = {name: untrained(shapes) for name, shapes in PARTS.items()}
    parts["kohonen"]["radius"] = np.array(1.0)
    random, done, total = np.random.default_rng(seed), 0.0, 4.0

    def advance(share: float, note: str) -> None:
        nonlocal done
        show(done := min(done + share, total), total, note)

    def resolved_scenarios(note: str) -> Iterator[ResolvedScenario]:
        for scenario in scenarios:
            for resolved in _episodes(scenario, episodes, random):
                yield resolved
                advance(1 / episodes / len(scenarios), note)

    with training_into(out, suffix=".json") as save:
        sequences, states = zip(
            *(_healthy(resolved, parts) for resolved in resolved_scenarios("healthy days")), strict=True
        )
        parts["kohonen"] = kohonen.train_map(np.concatenate(states))
        parts["predictor"] = fit_predictor(
            sequences, updates, seed, lambda loss: advance(1 / updates, f"predictor {loss:.2f}")
        )
        cases = [each for resolved in resolved_scenarios("faults") if (each := _faulty(resolved, parts))]
        parts["classifier"] = fit_classifier(
            cases, updates, seed, lambda loss: advance(1 / updates, f"classifier {loss:.2f}")
        )
        grids = sorted({Path(scenario.given.grid).name for scenario in scenarios})
        save(encode(parts, {"grids": grids, "seed": seed, "episodes": episodes, "updates": updates}))


def _load(source: str | Path, overrides: Mapping[str, Any]) -> ResolvedScenario:
    """The scenario at the diagnoser's step of 15 minutes, in one process. Raises InputError."""
    fixed: dict[str, Any] = {**overrides, "controller.transport": "inproc", "expect": {}}
    fixed |= {"diagnosis": None, "live": None}
    try:
        resolved = load_resolved(source, fixed | {"time.step": "15min"})
    except InputError:
        # A dynamic grid refuses that step, which the user did not choose, so the message names the real cause.
        if (model := load_resolved(source, fixed).model).machines is not None:
            raise InputError(f"{source}: diagnosis does not work on {model.title}; use a steady-state one") from None
        raise
    require_balanced(resolved, "diagnosis")
    return resolved


def _episodes(whole: ResolvedScenario, count: int, random: np.random.Generator) -> Iterator[ResolvedScenario]:
    """Four-day episodes spread over the profiles' span. They avoid even ISO weeks (the test data) where possible."""
    scenario, clock = whole.given, whole.clock
    first, last = whole.span_ms or (clock.start_ms, clock.start_ms + DAYS * DAY_MS)
    if last - first < DAYS * DAY_MS:
        raise InputError(
            f"{scenario.name}: its profiles cover less than the {DAYS} days of an episode; give longer ones"
        )
    starts = np.arange(first, last - DAYS * DAY_MS + 1, DAY_MS, dtype=int)
    odd = [
        start
        for start in starts
        if all(int(week[-2:]) % 2 for week in clock.weeks(np.array([start, start + DAYS * DAY_MS - 1], int)))
    ]
    choices = np.array(odd or starts)
    for number, place in enumerate((np.arange(count) + random.random(count)) / count):
        start = to_datetime(choices[int(place * len(choices))], clock.zone)
        time = scenario.time.model_copy(update={"start": start, "duration": timedelta(DAYS).total_seconds()})
        # A disturbance at a fixed time is left out, since the episode covers other days.
        lasting = [each for each in scenario.disturbances if each.at is None]
        changes = {"time": time, "seed": int(random.integers(2**31)), "disturbances": lasting}
        if number % 2:
            changes["controller"] = ControllerSettings(kind="local")
        resolved, size = resolve_scenario(scenario.model_copy(update=changes)), random.uniform(0.3, 1.4)
        noisy = any(getattr(each, "fault", None) == "noise" for each in lasting)
        yield resolved if noisy else with_disturbances(resolved, sensor_noise(resolved, 0.003 * size, 0.02 * size))


def _diagnosed_steps(resolved: ResolvedScenario, parts: Parts) -> Iterator[DiagnosisLog]:
    """Runs the scenario, replays it to the diagnoser, and yields the diagnoser's log at each step."""
    log = DiagnosisLog(resolved, DiagnosisSettings(), parts)
    with tempfile.TemporaryDirectory() as folder:
        for step in recorded_steps(run_resolved(resolved, folder, report=False), resolved):
            log.read(step.conditions, step.previous, step.seen)
            yield log
            log.settle(step.conditions.step, step.commands, step.outcome)


def _healthy(resolved: ResolvedScenario, parts: Parts) -> tuple[HealthySequence, np.ndarray]:
    """The predictor's training sequence and the Kohonen map's state vectors, from a run without faults."""
    rows, trends, states = [], [], []
    for log in _diagnosed_steps(resolved, parts):
        diagnoser = log.online.diagnoser
        predictor, residuals, channels = diagnoser.predictor, diagnoser.residuals, diagnoser.channels
        z = np.full(channels.size, np.nan)
        if residuals is not None and diagnoser.recalibrator.calibrated:
            z = np.where(channels.judged & ~residuals.fit.free, residuals.z, np.nan)
            states.append(log.online.findings.state)
        rows.append((predictor.features, predictor.forecast, predictor.readings, z))
        trends.append(predictor.trend)
    if not states:
        raise InputError(
            f"{resolved.scenario.name}: has no healthy day to calibrate on; remove its faults, which training adds"
        )
    features, forecast, readings, z = (np.array(part, np.float32) for part in zip(*rows, strict=True))
    trend = Trend(*(np.array(part, np.float32) for part in zip(*trends, strict=True)))
    return HealthySequence(diagnoser.objects, channels.profiled, features, trend, forecast, readings, z), np.array(
        states
    )


def _faulty(resolved: ResolvedScenario, parts: Parts) -> Cases | None:
    """The classifier's labelled windows, from a run with random faults. None if there is no such window."""
    resolved = with_disturbances(
        resolved, random_faults(resolved, FAULTS, DAY_MS // resolved.clock.step_ms + 4, 2, 2, resolved.scenario.seed)
    )
    windows, labels = [], []
    for step, log in enumerate(_diagnosed_steps(resolved, parts)):
        if (window := log.online.diagnoser.isolation.window) is None:
            continue
        channels = log.online.diagnoser.channels
        label = np.zeros((channels.size, classifier.OUTPUTS), np.float32)
        for fault in log.score.faults[-2:]:
            if fault.start <= step <= fault.end + 1 and fault.placed in (None, step):
                row = int(resolved.grid[fault.target].rows(np.array(fault.index)))
                key = f"{fault.target}.{fault.quantity}"
                cause = (
                    Cause.sensor(channels, channels.of(key, row)) if fault.quantity else Cause.outage(fault.target, row)
                )
                label[classifier.output_of(channels, cause)] = 1
        if label.sum() == 1:
            windows.append(window)
            labels.append(label)
    return Cases(log.online.diagnoser.objects, np.array(windows), np.array(labels)) if windows else None
