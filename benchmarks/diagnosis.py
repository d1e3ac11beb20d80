"""The diagnoser beside plain baselines, on grids, weeks and seeds that its training never had.

    python benchmarks/diagnosis.py [faults warnings prediction switching map replacement speed] [--model FILE]

Every voltage sensor has 0.003 pu of noise, and every sensor of a power or a loading 2 %. There are clouds and load
noise. A run is a day to calibrate on and then a week. `--validation` takes the grids and weeks that settings were
chosen on.
"""

import argparse
import statistics
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from state_estimation import Estimator
from threadpoolctl import threadpool_limits

import cosim
from agents.diagnosis.channels import SCHEDULED
from agents.diagnosis.hopfield import Hopfield
from agents.diagnosis.model import Parts, open_parts, shipped_model
from cosim.diagnosis.diagnosis_log import DiagnosisLog
from cosim.diagnosis.fault_injection import random_faults, sensor_noise, with_disturbances
from cosim.diagnosis.replay import RecordedStep, recorded_steps
from cosim.diagnosis.score import IN_TIME_STEPS, delay_of
from cosim.scenario.diagnosis import DiagnosisSettings
from cosim.simulation.build import ResolvedScenario, resolve_scenario

LOAD_NOISE = {"kind": "load_noise", "sigma": 0.1, "tau": "1h"}
CLOUDS = {"kind": "clouds", "rate": "6/d", "duration": {"uniform": ["15min", "1h"]}, "depth": {"uniform": [0.3, 0.9]}}
KINDS = {"sensor bias": "bias", "sensor stuck": "stuck", "line": "outage", "sgen": "dead"}
LARGE = "MVLV-rural-all"
MESHED = {
    "grid": "pandapower:case39",
    "add": [{"kind": "pv", "share": 0.2, "p_mw": 100, "profile": "PV3"}],
    "devices": [{"target": "load", "profile": "mv_urban"}, {"target": "gen", "profile": "mv_urban"}],
}
"""The New England system, with ten generators."""


@dataclass(frozen=True)
class Cases:
    faults: dict[str, str]
    """Each grid's controller."""
    weeks: tuple[int, ...]
    warnings: dict[str, tuple[dict[str, Any], tuple[int, ...]]]
    """Each grid's `objective`, and weeks in which it is violated."""


TEST = Cases(
    {"LV-rural1": "objectnet", "LV-rural3": "local", "MV-rural": "local", "MV-semiurb": "balance", "case39": "local"},
    (4, 28),
    {
        "LV-rural1": ({}, (16, 20, 24, 28, 32, 36)),
        "LV-rural3": ({"vm_pu": [0.95, 1.05]}, (20, 28, 36)),
        "MV-rural": ({}, (4, 12, 20, 28, 44, 48)),
    },
)
VALIDATION = Cases(
    {"LV-semiurb5": "objectnet", "MV-urban": "local"},
    (2, 18),
    {
        "LV-semiurb5": ({"max_loading_percent": 14}, (18, 26, 34)),
        "LV-rural2": ({"vm_pu": [0.9, 1.047]}, (18, 26, 34)),
        "MV-comm": ({"max_loading_percent": 55}, (2, 10, 18, 26)),
    },
)


def week_of(grid: str, week: int, controller: str = "local", **keys: Any) -> ResolvedScenario:
    start = date.fromisocalendar(2016, week, 1) - timedelta(1)
    named = MESHED if grid == "case39" else {"grid": f"simbench:1-{grid}-{'' if grid == LARGE else '-'}2-sw"}
    keys = {"time": {"start": str(start), "duration": "8d"}, "controller": {"kind": controller, "agents": 1}} | keys
    resolved = resolve_scenario(cosim.Scenario(**named, seed=1000 + week, disturbances=[LOAD_NOISE, CLOUDS], **keys))
    return with_disturbances(resolved, sensor_noise(resolved))


def steps_of(resolved: ResolvedScenario) -> list[RecordedStep]:
    with tempfile.TemporaryDirectory() as folder:
        return list(recorded_steps(cosim.run(resolved.scenario, folder, report=False), resolved))


def watched(logbook: DiagnosisLog, steps: Sequence[RecordedStep]) -> Iterator[RecordedStep]:
    for step in steps:
        logbook.read(step.conditions, step.previous, step.seen)
        yield step
        logbook.settle(step.conditions.step, step.commands, step.outcome)


def diagnosed(
    resolved: ResolvedScenario, steps: Sequence[RecordedStep], parts: Parts, on_forecast: bool = False
) -> DiagnosisLog:
    logbook = DiagnosisLog(resolved, DiagnosisSettings(), parts)
    if on_forecast:
        predictor = logbook.online.diagnoser.predictor
        step = predictor.step
        predictor.step = lambda *given: step(*given)._replace(hour=predictor.forecast)
    for _ in watched(logbook, steps):
        pass
    return logbook


def without(parts: Parts, *names: str) -> Parts:
    """With weights of 0, the classifier has no opinion, and the predictor keeps the forecast's present error."""
    return parts | {name: {key: 0 * values for key, values in parts[name].items()} for name in names}


def table(*rows: Sequence[object]) -> None:
    for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]):
        print(f"| {' | '.join(map(str, row))} |")
    print(flush=True)


def share(part: float, whole: float) -> str:
    return f"{100 * part / whole:.1f}" if whole else "–"


def estimated(resolved: ResolvedScenario, steps: Sequence[RecordedStep]) -> list[set[tuple[str, int]] | None]:
    """What state estimation suspects in each step, from the same readings."""
    estimator, found = Estimator(resolved.grid, 0.003, 0.02), [None]
    for before, now in pairwise(steps):
        earlier = {key: values for key, values in before.seen.items() if key in SCHEDULED or key.endswith("in_service")}
        found.append(estimator.suspects({**now.seen, **earlier}))
    return found


def faults(cases: Cases, parts: Parts) -> None:
    """A fault of two hours begins every three. False alarms are counted in the same weeks without faults."""
    counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for grid, controller in cases.faults.items():
        for week in cases.weeks:
            healthy, own = week_of(grid, week, controller), counts["grid", grid]
            steps = steps_of(healthy)
            flags = np.array([each is not None for each in estimated(healthy, steps)[96:]])
            own.update(weeks=1, false=len(diagnosed(healthy, steps, parts).score.alarms))
            own.update(wls_false=int(np.sum(np.diff(flags, prepend=False) & flags)))

            resolved = with_disturbances(healthy, random_faults(healthy, list(KINDS.values()), 104, 8, 4, week))
            steps = steps_of(resolved)
            score, plain = (
                diagnosed(resolved, steps, each).score for each in (parts, without(parts, "predictor", "classifier"))
            )
            suspected = estimated(resolved, steps)
            own.update(misplaced=sum(alarm["false"] for alarm in score.alarms))
            for fault, twin in zip(score.faults, plain.faults, strict=True):
                if fault.visible is None:
                    continue
                flagged = [
                    each for each in suspected[fault.start : fault.visible + IN_TIME_STEPS + 1] if each is not None
                ]
                delay, plain_delay = delay_of(fault), delay_of(twin)
                for each in (own, counts["kind", KINDS.get(fault.kind) or KINDS[fault.target]], counts["all", "all"]):
                    each.update(faults=1, delay=delay or 0, found=int(delay is not None), once=int(fault.alarms == 1))
                    each.update(named=int(delay is not None and delay <= IN_TIME_STEPS), wls_found=int(bool(flagged)))
                    each.update(plain=int(plain_delay is not None and plain_delay <= IN_TIME_STEPS))
                    each.update(wls_placed=int(any((fault.target, fault.index) in elements for elements in flagged)))
    head = ["", "Visible faults", "Named in time, %", "Mean delay, steps", "One alarm, %", "Without the networks, %"]
    table(
        [*head, "WLS: found, %", "placed, %", "False alarms a week", "WLS", "Wrong alarms"],
        *(
            [
                name,
                c["faults"],
                share(c["named"], c["faults"]),
                f"{c['delay'] / max(c['found'], 1):.2f}",
                share(c["once"], c["found"]),
            ]
            + [share(c[key], c["faults"]) for key in ("plain", "wls_found", "wls_placed")]
            + ([c["false"] / c["weeks"], c["wls_false"] / c["weeks"], c["misplaced"]] if c["weeks"] else [""] * 3)
            for (_, name), c in sorted(counts.items(), key=lambda pair: ("kind", "grid", "all").index(pair[0][0]))
        ),
    )


def warnings(cases: Cases, parts: Parts) -> None:
    ways = {
        "": (parts, False),
        "present error kept: ": (without(parts, "predictor"), False),
        "forecast alone: ": (parts, True),
    }
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for grid, (objective, weeks) in cases.warnings.items():
        for week in weeks:
            steps = steps_of(resolved := week_of(grid, week, objective=objective))
            for way, (weights, on_forecast) in ways.items():
                logbook = diagnosed(resolved, steps, weights, on_forecast)
                s, score = logbook.summary(), logbook.score
                for each in (counts[grid], counts["all"]):
                    each[way + "warned"] += round((s["warned_rate"] or 0) * s["violations"])
                    each.update({way + key: s[key] for key in ("violations", "warnings", "false_warnings")})
                    if not way:
                        each.update(
                            steps=len(steps),
                            under=sum(b - a for a, b in score.warnings),
                            bad=sum(b - a for a, b in score.violations),
                        )
    table(
        [
            "Grid",
            "Violations",
            *(f"{way}{what}, %" for way in ways for what in ("warned", "false")),
            "Time under warning, %",
            "in violation, %",
        ],
        *(
            [grid, c["violations"]]
            + [
                share(c[way + a], c[way + b])
                for way in ways
                for a, b in (("warned", "violations"), ("false_warnings", "warnings"))
            ]
            + [share(c["under"], c["steps"]), share(c["bad"], c["steps"])]
            for grid, c in sorted(counts.items(), key=lambda pair: pair[0] == "all")
        ),
    )


def prediction(cases: Cases, parts: Parts) -> None:
    """Of the loads' and the sun's next readings, and the share of the judged sensors' that are within 2 and 3 σ."""
    errors: dict[str, float] = Counter()
    zs = []
    for grid in cases.faults:
        steps = steps_of(resolved := week_of(grid, cases.weeks[-1]))
        logbook, rows = DiagnosisLog(resolved, DiagnosisSettings(), parts), []
        diagnoser = logbook.online.diagnoser
        predictor, predict, channels = diagnoser.predictor, diagnoser.predictor.step, diagnoser.channels
        predictor.step = lambda *given, predict=predict, rows=rows: rows.append(made := predict(*given)) or made
        readings, forecasts, kept = [], [], []
        for _ in watched(logbook, steps):
            readings.append(predictor.readings)
            forecasts.append(predictor.forecast[:, 0])
            kept.append(predictor.forecast[:, 0] * (1 + predictor.trend.error) + predictor.trend.rest)
            if diagnoser.recalibrator.calibrated:
                zs.append(diagnoser.residuals.z[channels.judged & (diagnoser.residuals.z != 0)])
        ways = {
            "predictor": [row.next for row in rows],
            "last reading": readings,
            "forecast": forecasts,
            "present error kept": kept,
        }
        for way, guesses in ways.items():
            errors[way] += (
                np.abs(np.subtract(guesses[:-1], readings[1:])).sum() / np.abs(readings).sum() / len(cases.faults)
            )
    z = np.abs(np.concatenate(zs))
    table(
        [f"{way}: error, %" for way in errors] + ["Within 2 σ, %", "3 σ, %"],
        [share(each, 1) for each in (*errors.values(), np.mean(z < 2), np.mean(z < 3))],
    )


def switching(cases: Cases, parts: Parts) -> None:
    """In each stored state, one loop's open point has moved by a line. Of the reports, some are missing or wrong."""
    grid, random = week_of("MV-rural", cases.weeks[0]).grid, np.random.default_rng(cases.weeks[0])
    own, circuit, states = grid.switch.closed * 1.0, grid.circuit, []
    for tie in np.flatnonzero((own == 0) & (circuit.switch_branch >= 0)):
        ends = circuit.ends[circuit.switch_branch[tie]]
        beside = np.flatnonzero(np.isin(circuit.ends, ends).any(axis=1))
        for line in beside[beside != circuit.switch_branch[tie]]:
            state = np.where(circuit.switch_branch == line, 0.0, own)
            state[tie] = 1
            states.append(state)
    memory = Hopfield(own)
    for state in states:
        memory.store(state)
    stored, rows = np.array(memory.states, float), []
    for missing, wrong in ((0.2, 0), (0.5, 0), (0, 0.02), (0.2, 0.02)):
        right: Counter[str] = Counter()
        for state in stored[random.integers(len(stored), size=1000)]:
            cue = np.where(random.random(len(own)) < missing, np.nan, np.abs(state - (random.random(len(own)) < wrong)))
            guesses = {
                "hopfield": memory.recall(cue, ~np.isnan(cue) & (wrong == 0)),
                "nearest": stored[np.nansum(np.abs(stored - cue), axis=1).argmin()],
                "reports": np.where(np.isnan(cue), own, cue),
            }
            right.update({way: int(np.array_equal(guess, state)) for way, guess in guesses.items()})
        rows.append([f"{missing:.0%}", f"{wrong:.0%}", *(share(right[way], 1000) for way in guesses)])
    print(f"{len(stored)} states of {len(own)} switches\n")
    table(
        ["Missing", "Wrong", "Whole state right, %: Hopfield", "nearest stored state", "the reports, else as built"],
        *rows,
    )


def map_(cases: Cases, parts: Parts) -> None:
    """The baseline marks a state if any feature is outside the range of the map's nodes by more than its radius."""
    odd = {
        "ordinary": None,
        "a sag of 5 %": {"kind": "voltage_sag", "depth": 0.05},
        "four times the load": {"kind": "step", "target": "load", "scale": 4},
        "no load": {"kind": "step", "target": "load", "scale": 0},
    }
    nodes, radius, rows = parts["kohonen"]["nodes"], parts["kohonen"]["radius"], []
    for name, disturbance in odd.items():
        marked = []
        for grid in [grid for grid in cases.faults if grid != "case39"]:
            resolved = week_of(grid, cases.weeks[-1], time={"start": "2016-07-11", "duration": "1d"})
            resolved = with_disturbances(resolved, [disturbance] if disturbance else [])
            logbook = DiagnosisLog(resolved, DiagnosisSettings(), parts)
            for _ in watched(logbook, steps_of(resolved)):
                if (found := logbook.online.findings).state is not None:
                    outside = np.maximum(found.state - nodes.max(axis=0), nodes.min(axis=0) - found.state).max()
                    marked.append((found.novelty > 1, outside > radius))
        rows.append([name, *(share(each, 1) for each in np.mean(marked, axis=0))])
    table(["States", "Marked, %: by the map", "by the features' ranges"], *rows)


def replacement(cases: Cases, parts: Parts, model: Path | None = None) -> None:
    """The largest inverter's available power is stuck from night on, or the largest load reads threefold."""
    base, rows = week_of("LV-rural1", cases.weeks[-1], "objectnet"), []
    sgen, load = (int(base.grid[table].index[base.grid[table].sn_mva.argmax()]) for table in ("sgen", "load"))
    broken = {
        "no fault": [],
        "the sun's sensor stuck": [{"kind": "sensor", "fault": "stuck", "target": "sgen", "index": sgen, "at": "26h"}],
        "a load's sensor high": [
            {
                "kind": "sensor",
                "fault": "bias",
                "target": "load",
                "index": load,
                "value": 2,
                "relative": True,
                "at": "26h",
            }
        ],
    }
    for name, more in broken.items():
        row = [name]
        for replace in (False, True):
            settings = DiagnosisSettings(replace=replace, model=model and str(model))
            with tempfile.TemporaryDirectory() as folder:
                scenario = with_disturbances(base, more).scenario.model_copy(update={"diagnosis": settings})
                summary = cosim.run(scenario, folder, report=False).summary
            row += [f"{summary['cost_eur']['total']:.2f}", share(summary["violation_share"], 1)]
        rows.append(row)
    table(["", "As read: EUR", "in violation, %", "Replaced: EUR", "in violation, %"], *rows)


def speed(cases: Cases, parts: Parts, model: Path | None = None) -> None:
    """The median of three ratios, each from two runs of a few days, one after the other."""
    rows = []
    for grid, agents in (("LV-rural1", 3), ("MV-rural", 3), ("LV-rural1", 1), ("MV-rural", 1), (LARGE, 3)):
        time = {"start": "2016-07-11", "duration": "2d" if grid == LARGE else "4d"}
        scenario = week_of(grid, 28, "objectnet", time=time).scenario
        scenario = scenario.model_copy(update={"controller": scenario.controller.model_copy(update={"agents": agents})})
        times = []
        for settings in (None, DiagnosisSettings(model=model and str(model))) * 3:
            with tempfile.TemporaryDirectory() as folder:
                times.append(
                    cosim.run(scenario.model_copy(update={"diagnosis": settings}), folder, report=False).summary[
                        "timing"
                    ]["step_ms"]
                )
        ratio = statistics.median(np.divide(times[1::2], times[::2]))
        rows.append(
            [
                grid,
                agents,
                f"{statistics.median(times[::2]):.1f}",
                f"{statistics.median(times[1::2]):.1f}",
                f"{ratio:.2f}",
            ]
        )
    table(["Grid", "Agents", "A step under `objectnet`, ms", "With diagnosis", "Ratio"], *rows)


PARTS = {
    each.__name__.rstrip("_"): each for each in (faults, warnings, prediction, switching, map_, replacement, speed)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(PARTS), metavar="PART")
    parser.add_argument("--model", type=Path)
    parser.add_argument("--validation", action="store_true")
    options = parser.parse_args()
    weights = open_parts(options.model.read_bytes() if options.model else shipped_model())
    with threadpool_limits(1):
        for part in options.parts:
            more = {"model": options.model} if part in ("replacement", "speed") else {}
            PARTS[part](VALIDATION if options.validation else TEST, weights, **more)
