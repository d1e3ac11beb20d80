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
from cosim.models.dynamic.detection import is_dynamic
from cosim.running.runner import run
from cosim.scenario.diagnosis import DiagnosisSettings
from cosim.scenario.model import ControllerSettings, Scenario
from cosim.simulation.build import ResolvedScenario, resolve_scenario
from cosim.simulation.loading import load_scenario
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
    fixed: dict[str, Any] = {"time.step": "15min", "controller.transport": "inproc", "expect": {}}
    fixed |= {"diagnosis": None, "live": None}
    scenarios = [load_scenario(source, {**overrides, **fixed}) for source in sources]
    if dynamic := [scenario.grid for scenario in scenarios if is_dynamic(scenario.grid)]:
        raise InputError(f"{dynamic[0]}: diagnosis does not work on a dynamic grid; use a steady-state one")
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
        stretches, states = zip(
            *(_healthy(resolved, parts) for resolved in resolved_scenarios("healthy days")), strict=True
        )
        parts["kohonen"] = kohonen.train_map(np.concatenate(states))
        parts["predictor"] = fit_predictor(
            stretches, updates, seed, lambda loss: advance(1 / updates, f"predictor {loss:.2f}")
        )
        cases = [each for resolved in resolved_scenarios("faults") if (each := _faulty(resolved, parts))]
        parts["classifier"] = fit_classifier(
            cases, updates, seed, lambda loss: advance(1 / updates, f"classifier {loss:.2f}")
        )
        grids = sorted({Path(scenario.grid).name for scenario in scenarios})
        save(encode(parts, {"grids": grids, "seed": seed, "episodes": episodes, "updates": updates}))


def _episodes(scenario: Scenario, count: int, random: np.random.Generator) -> Iterator[ResolvedScenario]:
    """Spread over the profiles' span, and where it allows, outside the even ISO weeks, which are kept for tests."""
    whole = resolve_scenario(scenario)
    clock = whole.clock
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
        # What is set for one moment has no place in another stretch.
        lasting = [each for each in scenario.disturbances if each.at is None]
        changes = {"time": time, "seed": int(random.integers(2**31)), "disturbances": lasting}
        if number % 2:
            changes["controller"] = ControllerSettings(kind="local")
        resolved, size = resolve_scenario(scenario.model_copy(update=changes)), random.uniform(0.3, 1.4)
        noisy = any(getattr(each, "fault", None) == "noise" for each in lasting)
        yield resolved if noisy else with_disturbances(resolved, sensor_noise(resolved, 0.003 * size, 0.02 * size))


def _watched(resolved: ResolvedScenario, parts: Parts) -> Iterator[DiagnosisLog]:
    """After each step of a run of it."""
    logbook = DiagnosisLog(resolved, DiagnosisSettings(), parts)
    with tempfile.TemporaryDirectory() as folder:
        for step in recorded_steps(run(resolved.scenario, folder, report=False), resolved):
            logbook.read(step.conditions, step.previous, step.seen)
            yield logbook
            logbook.settle(step.conditions.step, step.commands, step.outcome)


def _healthy(resolved: ResolvedScenario, parts: Parts) -> tuple[HealthySequence, np.ndarray]:
    rows, trends, states = [], [], []
    for logbook in _watched(resolved, parts):
        diagnoser = logbook.online.diagnoser
        predictor, residuals, channels = diagnoser.predictor, diagnoser.residuals, diagnoser.channels
        z = np.full(channels.size, np.nan)
        if residuals is not None and diagnoser.recalibrator.calibrated:
            z = np.where(channels.judged & ~residuals.fit.free, residuals.z, np.nan)
            states.append(logbook.online.findings.state)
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
    resolved = with_disturbances(
        resolved, random_faults(resolved, FAULTS, DAY_MS // resolved.clock.step_ms + 4, 2, 2, resolved.scenario.seed)
    )
    windows, labels = [], []
    for step, logbook in enumerate(_watched(resolved, parts)):
        if (window := logbook.online.diagnoser.isolation.window) is None:
            continue
        channels = logbook.online.diagnoser.channels
        label = np.zeros((channels.size, classifier.OUTPUTS), np.float32)
        for fault in logbook.score.faults[-2:]:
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
    return Cases(logbook.online.diagnoser.objects, np.array(windows), np.array(labels)) if windows else None
