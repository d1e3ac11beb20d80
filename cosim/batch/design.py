"""A study's cases: every scenario, listed case, sample and combination of varied values."""

import itertools
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cosim.batch.study import MAX_CASES, MAX_RUNS, Sample, Study, numbers_of
from cosim.core.errors import InputError, Key, Problem
from cosim.scenario.object_files import short_name

CONTROLLER_KEYS = ("controller", "controller.kind")
"""Varying these makes the controllers that are compared."""


@dataclass(frozen=True)
class UncheckedCase:
    """A case before it is checked."""

    scenario: str | dict[str, Any]
    changes: dict[str, tuple[Any, Key]]
    """Each key's value, and where the study file gives it."""
    columns: dict[str, Any]
    """The varied values that distinguish it from the other cases."""


def cell(value: Any) -> Any:
    """A value for a table: a number or a text as it is, and anything else as JSON."""
    if value is None or isinstance(value, int | float):
        return value
    return short_name(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def unchecked_cases(study: Study) -> Iterator[UncheckedCase]:
    """All cases of a study. Raises InputError at once if there are too many."""
    _check(study)
    names = [Path(each).stem if isinstance(each, str) else str(each.get("name", "")) for each in study.scenario]
    if len(set(names)) < len(names) or not all(names):
        names = [each if isinstance(each, str) else str(number + 1) for number, each in enumerate(study.scenario)]
    axes: list[list[tuple[dict[str, tuple[Any, Key]], dict[str, Any]]]] = [
        [({key: (value, ("set", key)) for key, value in study.set.items()}, {})]
    ]
    if study.cases:
        axes.append([_listed(study, place, name) for place, name in enumerate(study.cases)])
    if study.sample:
        axes.append(
            [
                (
                    {k: (v, ("sample", "ranges", k)) for k, v in point.items()},
                    {"sample": number, **_as_numbers(point, study.sample)},
                )
                for number, point in enumerate(sampled(study.sample))
            ]
        )
    for key, values in study.vary.items():
        axes.append([({key: (value, ("vary", key, k))}, {key: cell(value)}) for k, value in enumerate(values)])
    for (source, name), *parts in itertools.product(zip(study.scenario, names, strict=True), *axes):
        changes = {key: given for own, _ in parts for key, given in own.items()}
        columns = {key: value for _, own in parts for key, value in own.items()}
        yield UncheckedCase(source, changes, {"scenario": name, **columns} if len(names) > 1 else columns)


def _listed(study: Study, place: int, name: str) -> tuple[dict[str, tuple[Any, Key]], dict[str, Any]]:
    where = name if ("cases", name) in study._document.places else place
    return {key: (value, ("cases", where, key)) for key, value in (study.cases[name] or {}).items()}, {"case": name}


def sampled(sample: Sample) -> Iterator[dict[str, Any]]:
    """The points of a Latin hypercube or a Sobol sequence, each as values by dotted key."""
    from scipy.stats import qmc  # Slow to import.

    engine = {"lhs": qmc.LatinHypercube, "sobol": qmc.Sobol}[sample.method](len(sample.ranges), seed=sample.seed)
    for shares in engine.random(sample.count).tolist():
        yield {key: _at(span, share) for (key, span), share in zip(sample.ranges.items(), shares, strict=True)}


def _at(span: dict[str, list[Any]], share: float) -> Any:
    ((form, ends),) = span.items()
    if form == "choice":
        return ends[int(share * len(ends))]
    low, high = numbers_of(ends)
    if form == "integers":
        value = low + int(share * (high - low + 1))
    else:
        value = low * (high / low) ** share if form == "log" else low + share * (high - low)
    if any(isinstance(end, str) for end in ends):
        return f"{round(1000 * value)}ms"
    return int(value) if form == "integers" else value


def _as_numbers(point: dict[str, Any], sample: Sample) -> dict[str, Any]:
    """A sampled duration is a column of seconds."""
    timed = {key for key, value in point.items() if isinstance(value, str) and "choice" not in sample.ranges[key]}
    return {key: int(value[:-2]) / 1000 if key in timed else cell(value) for key, value in point.items()}


def _check(study: Study) -> None:
    problems, ranges = [], study.sample.ranges if study.sample else {}
    cases = math.prod(map(len, [study.scenario, study.cases or [0], *study.vary.values()]))
    cases *= study.sample.count if study.sample else 1
    runs = cases * (len(study.seeds) if isinstance(study.seeds, list) else study.seeds or 1)
    if cases > MAX_CASES or runs > MAX_RUNS:
        message = f"makes {runs:,} runs of {cases:,} cases, past the limit of {MAX_RUNS:,} of {MAX_CASES:,}; split it"
        problems.append(Problem(("vary",) if cases > MAX_CASES else ("seeds",), message))
    listed = {key for case in study.cases.values() for key in case or ()}
    for where, keys, others in ((("vary",), study.vary, {*listed, *ranges}), (("sample", "ranges"), ranges, listed)):
        for key in keys:
            if key in others:
                problems.append(Problem((*where, key), "is also given by a case or a sample; keep it in one place"))
            if key in ("seed", "scenario"):
                problems.append(
                    Problem((*where, key), f"list them under `{'seeds' if key == 'seed' else key}` instead")
                )
    if problems:
        raise InputError([study._document.locate(problem) for problem in problems])
