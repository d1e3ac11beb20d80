"""A study, checked whole: each case's scenario and files, and a name for each run that changes when they do."""

import json
import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from agents.config.suggestions import suggest
from agents.interface.registry import BUILT_IN, load_function, wire_name
from cosim.batch.design import CONTROLLER_KEYS, UncheckedCase, cell, unchecked_cases
from cosim.batch.input_bundle import MAX_BYTES, digest_of, software_versions
from cosim.batch.study import Study
from cosim.batch.user_code import imports_digest, references_in
from cosim.core.errors import InputError, Problem
from cosim.scenario.figures import NUMBERS
from cosim.scenario.loading import Override
from cosim.scenario.paths import files_of, with_paths
from cosim.simulation.hooks import Progress
from cosim.simulation.loading import load_resolved

MAX_PROBLEMS = 20
SEEDS_IN_A_ROW = 16
"""A worker keeps a case's set-up between its seeds, and an unfinished study still has some of every case."""
ON_THIS_MACHINE: dict[str, Any] = {"live": None, "hardware": []} | {
    f"controller.{key}": None for key in ("listen", "broker", "key", "nodes")
}


@dataclass(frozen=True)
class Case:
    """One checked scenario of a study, which runs once for each of its seeds. `columns` are its varied values."""

    columns: dict[str, Any]
    label: str
    """Its controller, as the statistics name it."""
    setting: str
    """Equal for the cases that differ only in their controller."""
    scenario: str
    """As JSON, with every default filled in, and with no seed."""
    seeds: Sequence[int]
    files: tuple[str, ...]
    input_hash: str
    """Of all that decides its results: the scenario, its files, and the software."""

    def run_name(self, seed: int) -> str:
        """The name of that run's folder."""
        return f"{self.input_hash[:16]}-{seed}"


@dataclass
class Plan:
    """A checked study: its cases, and the content and hash of their files by path."""

    study: Study
    cases: list[Case] = field(default_factory=list)
    contents: dict[str, bytes] = field(default_factory=dict)
    """Each file as it was when the study began."""
    file_hashes: dict[str, str] = field(default_factory=dict)
    imports: dict[str, str] = field(default_factory=dict)
    """For each class and function of the user's, a hash of what it imports."""

    @property
    def count(self) -> int:
        """The number of runs."""
        return sum(len(case.seeds) for case in self.cases)

    @property
    def labels(self) -> list[str]:
        return list(dict.fromkeys(case.label for case in self.cases))

    def runs(self) -> Iterator[tuple[Case, int]]:
        """Each case and seed, in the order in which they are run."""
        for first in range(0, max(len(case.seeds) for case in self.cases), SEEDS_IN_A_ROW):
            for case in self.cases:
                yield from ((case, seed) for seed in case.seeds[first : first + SEEDS_IN_A_ROW])


def plan_study(study: Study, progress: Progress | None = None) -> Plan:
    """Checks every case of a study, and reads its files. Raises InputError with the problems of all cases."""
    plan, every = Plan(study), list(unchecked_cases(study))
    problems = [study._document.locate(problem) for problem in _check_own(study)]
    for number, unchecked in enumerate(every):
        try:
            plan.cases.append(_case(plan, unchecked))
        except InputError as error:
            problems += [problem for problem in error.problems if problem not in problems]
        if len(problems) >= MAX_PROBLEMS:
            break
        if progress is not None:
            progress(number + 1, len(every))
    if not problems:
        _make_labels_unique(plan, every)
        problems = [study._document.locate(problem) for problem in _check_names(plan)]
    if problems:
        raise InputError(problems)
    return plan


def _case(plan: Plan, unchecked: UncheckedCase) -> Case:
    study, places = plan.study, plan.study._document
    changes: dict[str, Any] = {
        key: Override(value, places.locate(Problem(where, "")).place, study._folder)
        for key, (value, where) in sorted(unchecked.changes.items(), key=lambda item: item[0].count("."))
    }
    whole = unchecked.changes.get("controller", (None,))[0]
    chosen = "controller.transport" in changes or (isinstance(whole, dict) and "transport" in whole)
    changes |= ON_THIS_MACHINE | ({} if chosen else {"controller.transport": "inproc"})
    scenario = load_resolved(unchecked.scenario, changes).scenario
    data = scenario.model_dump(mode="json", exclude_none=True, exclude={"seed"})
    for area in data["controller"].get("areas", ()):
        area.pop("node", None)

    files = tuple(files_of([data, study.metrics, study.files]))
    for path in (path for path in files if path not in plan.file_hashes):
        if Path(path).stat().st_size + sum(map(len, plan.contents.values())) > MAX_BYTES:
            raise InputError(f"{path}: with it, the study's files pass the limit of {MAX_BYTES >> 30} GiB")
        plan.contents[path] = Path(path).read_bytes()
        plan.file_hashes[path] = digest_of([plan.contents[path]])
    # Files count by their name and content, and folders by their place in the project, so that it can be moved.
    portable = with_paths(
        [data, study.metrics, study.keep], lambda path: plan.file_hashes.get(path) or _within(study._folder, path)
    )
    parts = [json.dumps([portable, software_versions(), sys.version_info[:2]])]
    parts += sorted(f"{Path(path).name} {plan.file_hashes[path]}" for path in files)
    for reference in references_in([data, study.metrics]):
        plan.imports[reference] = plan.imports.get(reference) or imports_digest(reference)
        parts.append(plan.imports[reference])

    given = {key: value for key, (value, where) in unchecked.changes.items() if where[0] != "set"}
    others = {
        key: value for key, value in unchecked.columns.items() if key not in (*CONTROLLER_KEYS, "case", "scenario")
    }
    setting = digest_of([json.dumps([portable[0] | {"controller": None, "name": None, "expect": None}, others])])
    seeds = range(study.seeds) if isinstance(study.seeds, int) else study.seeds or [scenario.seed]
    label = controller_label(scenario.controller.kind, given.get("controller"))
    return Case(unchecked.columns, label, setting[:12], json.dumps(data), seeds, files, digest_of(parts))


def _within(folder: Path, path: str) -> str:
    """Relative to the folder, unless it is on another drive."""
    return os.path.relpath(path, folder) if Path(path).drive == folder.drive else path


def controller_label(kind: str, given: Any) -> str:
    """A controller's name in tables. `given` is its entry, whose other keys are added in brackets."""
    more = {key: value for key, value in given.items() if key != "kind"} if isinstance(given, dict) else {}
    more = more.pop("params", None) or {} if list(more) == ["params"] else more
    words = ", ".join(f"{key}={cell(value)}" for key, value in more.items())
    name = wire_name(kind).rpartition(":")[2]
    # A class of the user's may be called like a built-in one.
    name = wire_name(kind) if name.lower() in BUILT_IN else name
    return f"{name} ({words})" if words else name


def _make_labels_unique(plan: Plan, every: Sequence[UncheckedCase]) -> None:
    """Cases of one setting and one controller's name differ in some other way, which then goes into the name."""
    counts = Counter((case.label, case.setting) for case in plan.cases)
    clashing = {label for (label, _), count in counts.items() if count > 1}
    for number, (case, unchecked) in enumerate(zip(plan.cases, every, strict=True)):
        if case.label in clashing:
            words = (
                str(unchecked.columns[key])
                for key in ("scenario", "case", *CONTROLLER_KEYS)
                if key in unchecked.columns
            )
            plan.cases[number] = replace(case, label=f"{case.label} ({', '.join(w for w in words if w != case.label)})")


def _check_own(study: Study) -> Iterator[Problem]:
    for number, reference in enumerate(study.metrics):
        try:
            load_function(reference)
        except ValueError as error:
            yield Problem(("metrics", number), str(error))
    for number, path in enumerate(study.files):
        if not Path(path).is_file():
            yield Problem(("files", number), f"there is no file {path}; paths are relative to the study file")


def _check_names(plan: Plan) -> Iterator[Problem]:
    study, labels = plan.study, plan.labels
    own = [f"metrics.{reference.rpartition(':')[2]}" for reference in study.metrics]
    if len(set(own)) < len(own):
        yield Problem(("metrics",), "two functions have one name; rename one")
    if study.baseline not in (None, *labels):
        yield Problem(("baseline",), f"the study has no such controller; {suggest(study.baseline, labels)}")
    for number, each in enumerate(study.expect):
        if each.metric not in NUMBERS and ".".join(each.metric.split(".")[:2]) not in own:
            yield Problem(("expect", number, "metric"), f"no row has that; {suggest(each.metric, [*NUMBERS, *own])}")
        for key in ("controller", "against"):
            if (name := getattr(each, key)) not in (None, *labels):
                yield Problem(("expect", number, key), f"the study has no such controller; {suggest(name, labels)}")
        if not any(all(case.columns.get(k, ()) == cell(v) for k, v in each.where.items()) for case in plan.cases):
            known = ", ".join(plan.cases[0].columns) or "nothing"
            yield Problem(("expect", number, "where"), f"no case has these values (the study varies {known})")
