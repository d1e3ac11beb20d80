"""The study file, as typed models."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    PrivateAttr,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from agents.config.base import AnyCase, FilePath, Seconds, Settings, parse_seconds, resolve_class, resolve_path, written
from agents.config.suggestions import suggest
from agents.interface.registry import BUILT_IN
from cosim.core.arguments import check_argument, check_overrides
from cosim.core.errors import InputError, Problem
from cosim.core.values import as_list
from cosim.scenario.document import Document
from cosim.scenario.examples import examples
from cosim.scenario.loading import explain, open_document
from cosim.scenario.model import Bounds
from cosim.scenario.objects import file_key, plain_settings
from cosim.simulation.validation.access import passwords_in

VERSION = 1
MAX_RUNS, MAX_CASES = 1_000_000, 20_000
FORMS = ("uniform", "log", "integers", "choice")


def _scenario(source: Any, info: ValidationInfo) -> str | dict[str, Any]:
    """A scenario's file or an example's name. In a study that is given in Python, it may be a scenario's keys."""
    if isinstance(source, dict) and not (info.context or {}).get("is_file"):
        return source
    if isinstance(source, dict | list):
        raise ValueError("expected the path of a scenario file, or the name of an example")
    if Path(path := resolve_path(source := str(source), info)).is_file():
        return path
    if source not in examples():
        raise ValueError(f"there is no file or example {source}; paths are relative to the study file")
    return source


def _range(value: Any) -> dict[str, list[Any]]:
    form, ends = next(iter(value.items())) if isinstance(value, dict) and len(value) == 1 else ("uniform", value)
    if form not in FORMS:
        raise ValueError(f"there is no range {form!r:.60}; {suggest(form, FORMS)}")
    if not isinstance(ends, list) or (len(ends) != 2 if form != "choice" else not ends):
        raise ValueError("write its two ends, such as [0, 0.3] or [0ms, 2s]")
    if form != "choice":
        low, high = numbers_of(ends)
        if not low < high or (form == "log" and low <= 0) or (form == "integers" and (low % 1 or high % 1)):
            raise ValueError("the ends must rise; those of `log` must be above 0, and those of `integers` whole")
    return {form: ends}


def numbers_of(ends: list[Any]) -> list[float]:
    """The ends of a sampled range as numbers. Durations become seconds."""
    plain = all(isinstance(end, int | float) and abs(end) < 1e300 for end in ends)
    return [float(end) if plain else parse_seconds(end) for end in ends]


def _values(values: list[Any]) -> list[Any]:
    if len({repr(float(v) if type(v) is int else v) for v in values}) < len(values):
        raise ValueError("has a value twice, which would count its runs twice; keep one")
    return values


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, str) and value.isdecimal() and len(value) < 20 else value


def _controller(name: str) -> str:
    """A controller's label. A built-in controller may be written in any letter case."""
    return name.lower() if name.lower() in BUILT_IN else name


Label = Annotated[str, AfterValidator(_controller)]


def _named(cases: Any) -> Any:
    if not isinstance(cases, list) or not all(isinstance(case, dict) for case in cases):
        return cases
    named = {
        str(case.get("name", k + 1)): {a: b for a, b in case.items() if a != "name"} for k, case in enumerate(cases)
    }
    if len(named) < len(cases):
        raise ValueError("two cases have one name; give each its own")
    return named


class Sample(Settings):
    method: Annotated[Literal["lhs", "sobol"], AnyCase] = "lhs"
    count: int = Field(ge=1, le=MAX_CASES)
    seed: int = Field(0, ge=0)
    ranges: dict[str, Annotated[dict[str, list[Any]], BeforeValidator(_range)]] = Field(min_length=1, max_length=100)

    @model_validator(mode="after")
    def _balanced(self) -> Self:
        if self.method == "sobol" and self.count.bit_count() != 1:
            raise ValueError(f"Sobol points are even only in powers of two; use {2 ** self.count.bit_length()}, or lhs")
        return self


class Expectation(Bounds):
    metric: str
    of: Annotated[Literal["mean", "low", "high", "tail", "min", "max", "chance"], AnyCase] = "mean"
    controller: Label | None = None
    against: Label | None = None
    where: dict[str, Any] = Field(default_factory=dict)


def _expectations(value: Any) -> Any:
    """`expect` as a list. As in a scenario, it may be written as bounds by metric."""
    if not isinstance(value, dict) or "metric" in value:
        return as_list(value)
    return [{"metric": key, **bounds} if isinstance(bounds, dict) else bounds for key, bounds in value.items()]


class Study(Settings):
    """A study file: the scenarios, what varies between their runs, the seeds, and the expectations."""

    version: int = VERSION
    name: str = "study"
    scenario: Annotated[
        list[Annotated[Any, PlainValidator(_scenario, json_schema_input_type=str)]],
        BeforeValidator(as_list),
        AfterValidator(_values),
        Field(min_length=1),
    ]
    set: dict[str, Any] = Field(default_factory=dict)
    vary: dict[str, Annotated[list[Any], BeforeValidator(as_list), AfterValidator(_values), Field(min_length=1)]] = (
        Field(default_factory=dict)
    )
    cases: Annotated[dict[str, dict[str, Any] | None], BeforeValidator(_named)] = Field(default_factory=dict)
    sample: Sample | None = None
    seeds: Any = None
    baseline: Label | None = None
    metrics: Annotated[list[Annotated[str, AfterValidator(resolve_class)]], BeforeValidator(as_list)] = Field(
        default_factory=list
    )
    files: Annotated[list[FilePath], BeforeValidator(as_list)] = Field(default_factory=list)
    keep: Annotated[Literal["summary", "tables"], AnyCase] = "summary"
    time_limit: Seconds = Field(written("1h"), gt=0)
    expect: Annotated[list[Expectation], BeforeValidator(_expectations)] = Field(default_factory=list)

    _document: Document = PrivateAttr(default_factory=lambda: Document(""))
    _folder: Path = PrivateAttr(default_factory=Path.cwd)

    @field_validator("version")
    @classmethod
    def _readable(cls, version: int) -> int:
        if version != VERSION:
            raise ValueError(f"this release reads version {VERSION}; write that, or upgrade gridloop")
        return version

    @field_validator("seeds")
    @classmethod
    def _count_or_list(cls, seeds: Any) -> Any:
        seeds = [_whole(seed) for seed in seeds] if isinstance(seeds, list) else _whole(seeds)
        listed = isinstance(seeds, list) and seeds and all(type(s) is int and 0 <= s < 2**63 for s in seeds)
        if seeds is not None and not listed and not (type(seeds) is int and seeds > 0):
            raise ValueError(f"{seeds!r:.60} are no seeds; write how many, such as 20, or list them, such as [1, 2, 3]")
        return _values(seeds) if listed else seeds


def is_study(source: str | Path) -> bool:
    """Whether a file, or the example of that name, is a study and not a scenario."""
    data = open_document(source)[0].data
    return isinstance(data, dict) and "scenario" in data and "grid" not in data


def load_study(source: str | Path | Mapping[str, Any], overrides: Mapping[str, Any] | None = None) -> Study:
    """Read a study from its file, an example's name or a dict. `overrides` are its own keys, or else added to `set`.

    A dict may hold the same objects as for `load_scenario`. Its `scenario` may be a dict or a `Scenario`, and its
    `metrics` may be functions.
    """
    check_argument("study", source, str | os.PathLike | Mapping, "a dict, a path or an example's name")
    check_overrides(overrides)
    if not isinstance(source, Mapping):
        document, path = open_document(source)
    elif "scenario" in source:
        document, path = Document("", plain_settings(source)), Path.cwd() / "study.yaml"
    else:
        raise InputError('study: has no key "scenario"; write it like {"scenario": {"grid": ...}, "seeds": 5}')
    if not isinstance(data := document.data, dict) or ("grid" in data and "scenario" not in data):
        raise InputError(
            f"{source}:1  a study names its scenario; begin it with a line such as `scenario: feeder.yaml`"
        )
    data["name"] = data.get("name") or path.stem
    for given, value in (overrides or {}).items():
        key, value = file_key(given), plain_settings(value, tuple(given.split(".", 1)))
        if key.partition(".")[0] in Study.model_fields:
            document.set(key, value, f"--set {key}")
        elif isinstance(fixed := data.get("set") or {}, dict):
            data["set"], document.places["set", key] = fixed | {key: value}, f"--set {key}"
    document.problems += passwords_in(data)
    try:
        study = Study.model_validate(data, context={"folder": path.parent, "is_file": bool(document.name)})
    except ValidationError as error:
        document.problems += [Problem(each["loc"], explain(each)) for each in error.errors()]
    if document.problems:
        raise InputError([document.locate(problem) for problem in document.problems])
    study._document, study._folder = document, path.parent.resolve()
    return study
