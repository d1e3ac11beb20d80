"""Reads and writes scenario files."""

import copy
import io
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML

from agents.config.base import UnknownKey
from agents.config.suggestions import suggest
from cosim.core.arguments import check_argument, check_overrides
from cosim.core.atomic import write_whole
from cosim.core.errors import InputError, Key, Problem
from cosim.scenario.document import Document, read_document
from cosim.scenario.examples import examples
from cosim.scenario.inputs import store_inputs, with_stored_inputs
from cosim.scenario.model import Scenario
from cosim.scenario.object_files import is_network, short_name
from cosim.scenario.objects import file_key, plain_settings

_EXPECTED = {
    "model_type": "keys with values, such as {key: value}",
    "dict_type": "keys with values, such as {key: value}",
    "list_type": "a list, with a dash before each entry",
    "string_type": "text; put it in quotes",
    "float_parsing": "a number, written with a decimal point",
    "float_type": "a number",
    "int_parsing": "a whole number",
    "int_type": "a whole number",
    "int_from_float": "a whole number",
    "bool_parsing": "true or false",
}
_PATH_KEYS = ("grid", "controller", "kind", "model", "file", "key", "ca", "password_file", "dyr")

Source: TypeAlias = str | Path | Mapping[str, Any] | Scenario
"""A scenario file, an example's name, or the scenario's keys, which may hold Python objects."""


class Override(NamedTuple):
    """A value that says where it was given, and what its paths are relative to."""

    value: Any
    place: str
    folder: Path


def open_document(source: str | Path) -> tuple[Document, Path]:
    """Read a scenario file, or an example by name. Returns the document and its path."""
    path = Path(source) if Path(source).is_file() else examples().get(str(source))
    if path is None:
        raise InputError(f"{source}: there is no such file or example; {suggest(source, examples())}")
    return read_document(path, str(source)), path


class Draft(NamedTuple):
    """A scenario file that was checked against the schema, but not yet against its grid."""

    document: Document
    scenario: Scenario | None
    """Without its faulty parts. None if too little is left to check it further."""
    problems: list[Problem]
    origins: dict[str, list[int]]
    """For each list, the places in the file of the entries that are left."""

    def error(self, more: Iterable[Problem] = ()) -> InputError:
        """All its problems in the order of their lines, with `more` that were found in `scenario`."""
        later = [Problem(_original(problem.key, self.origins), short_name(problem.message)) for problem in more]
        located = [self.document.locate(problem) for problem in self.problems + later]
        return InputError(sorted(located, key=lambda problem: (len(problem.place), problem.place)))


def _open_source(source: Source) -> tuple[Document, Path]:
    """As `open_document`. Keys that are given in Python stand for a file `scenario.yaml` in the working folder."""
    if is_network(source):
        raise InputError('scenario: got a network; make it the grid of a scenario, as in {"grid": net}')
    check_argument("scenario", source, str | os.PathLike | Mapping | Scenario, "a dict, a path or an example's name")
    if not isinstance(source, Mapping | Scenario):
        return open_document(source)
    document = Document("")
    document.data = plain_settings(source, notes=document.notes)
    if "scenario" in document.data and "grid" not in document.data:
        raise InputError("scenario: this is a study; run it with cosim.run_study")
    return document, Path.cwd() / "scenario.yaml"


def read_draft(source: Source, overrides: Mapping[str, Any] | None = None) -> Draft:
    """Read a scenario from its file, an example's name or its keys, and apply `overrides` by dotted key."""
    check_overrides(overrides)
    document, path = _open_source(source)
    if not isinstance(document.data, dict):
        raise InputError(f"{source}:1  a scenario is keys with values; begin with a line such as `grid: simbench:CODE`")
    if "scenario" in document.data and "grid" not in document.data:
        raise InputError(f"{source}: is a study; run it with: gridloop batch {source} --out DIR")
    if document.data.get("name") is None:
        document.data["name"] = path.stem
    _override(document, overrides or {})
    document.data, changed = with_stored_inputs(document.data, path.parent)
    document.notes += changed

    scenario, problems, origins = _validate(document.data, path.parent)
    return Draft(document, scenario, document.problems + problems, origins)


def dump_scenario(scenario: Scenario, run_folder: Path | None = None) -> str:
    """The scenario as YAML. With `run_folder`, the input files are copied there, and the text names the copies."""
    data = scenario.model_dump(mode="json", exclude_none=True)
    if run_folder is not None:
        data, files = store_inputs(data, run_folder)
        for name, content in files.items():
            write_whole(run_folder / name, content)
    return dump_data(data)


def dump_data(data: Mapping[str, Any]) -> str:
    """Plain data as YAML, with the keys in their order."""
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.representer.ignore_aliases = lambda data: True
    yaml.width = 110
    # Written so that a reader of YAML 1.1, to which an unquoted 22:00 is a number, gets the same.
    yaml.version = (1, 1)
    yaml.dump(data, text)
    return text.getvalue().removeprefix("%YAML 1.1\n---").lstrip()


def _override(document: Document, overrides: Mapping[str, Any]) -> None:
    given = {k: v if isinstance(v, Override) else Override(v, f"--set {k}", Path.cwd()) for k, v in overrides.items()}
    given = {
        file_key(key): each._replace(value=plain_settings(each.value, (key,), document.notes))
        for key, each in given.items()
    }
    controller = _as_block(document.data)
    if (
        isinstance(controller, dict)
        and "controller.kind" in given
        and given["controller.kind"].value not in (None, controller.get("kind"))
    ):
        # These belong to one kind. What else does not apply to the new one is dropped once its class is known.
        controller.pop("model", None)
        controller.pop("params", None)
    for key, (value, place, folder) in given.items():
        document.set(key, _with_paths(key.rpartition(".")[2], value, folder), place)
        _as_block(document.data)


def _as_block(data: dict[str, Any]) -> Any:
    if isinstance(data.get("controller"), str):
        data["controller"] = {"kind": data["controller"]}
    return data.get("controller")


def _with_paths(key: str, value: Any, folder: Path) -> Any:
    """A copy in which each path is relative to the folder in which it was given, if its file is there."""
    if isinstance(value, dict):
        return {
            name: copy.deepcopy(x) if name == "params" else _with_paths(name, x, folder) for name, x in value.items()
        }
    if isinstance(value, list):
        return [_with_paths(key, inner, folder) for inner in value]
    if key == "repository" and isinstance(value, str | Path):
        return str((folder / value).resolve()) if value != "shipped" and os.path.isdir(folder / value) else str(value)
    if key not in _PATH_KEYS or not isinstance(value, str | Path):
        return value
    file, colon, name = str(value).rpartition(":") if ".py:" in str(value) else (str(value), "", "")
    return f"{(folder / file).resolve()}{colon}{name}" if "." in file and os.path.isfile(folder / file) else str(value)


def _validate(data: dict[str, Any], folder: Path) -> tuple[Scenario | None, list[Problem], dict[str, list[int]]]:
    """The scenario without its faulty parts, so that the rest can still be checked against the grid.

    Also returns, for each list, which of its entries are left.
    """
    data = copy.deepcopy(data)
    problems: list[Problem] = []
    origins = {key: list(range(len(value))) for key, value in data.items() if isinstance(value, list)}
    while True:
        try:
            return Scenario.model_validate(data, context={"folder": folder}), problems, origins
        except ValidationError as error:
            errors = error.errors()
        found = [Problem(_original(e["loc"], origins), explain(e)) for e in errors]
        problems += [problem for problem in found if problem not in problems]
        before = copy.deepcopy(data)
        # Inner parts go first, and lists from their end, so that each key still means what it did.
        for key in sorted(dict.fromkeys(_faulty_parts(errors)), key=len)[::-1]:
            if len(key) == 2 and isinstance(key[1], int):
                del origins[str(key[0])][key[1]]
            _remove(data, key)
        if "grid" not in data or data == before:
            return None, problems, origins


def _faulty_parts(errors: list[ErrorDetails]) -> Iterator[Key]:
    for error in errors:
        key = error["loc"]
        if error["type"] == "extra_forbidden":
            yield key
        else:
            yield key[:2] if len(key) > 1 and (isinstance(key[1], int) or key[0] == "controller") else key[:1]


def _remove(data: Any, key: Key) -> None:
    try:
        for part in key[:-1]:
            data = data[part]
        del data[key[-1]]
    except (KeyError, TypeError):
        pass  # The key was spelt another way in the file, which ends the search for more problems.


def _original(key: Key, origins: Mapping[str, list[int]]) -> Key:
    key = tuple(part for part in key if part != "[key]")
    if len(key) > 1 and isinstance(key[1], int) and key[0] in origins:
        return (key[0], origins[str(key[0])][key[1]], *key[2:])
    return key


def explain(error: ErrorDetails) -> str:
    """One of pydantic's validation errors as a message with the cause and the remedy."""
    given, kind = error["input"], error["type"]
    if isinstance(given, UnknownKey):
        return f"unknown key; {given.hint}"
    if kind == "missing":
        return "is required; add it"
    if kind == "value_error":
        return str(error["ctx"]["error"])
    if kind == "literal_error":
        options = [option.strip("' ") for option in error["ctx"]["expected"].replace(" or ", ",").split(",")]
        return f"{given!r:.60} is not known; {suggest(given, options)}"
    if kind == "too_short":
        return "has too few entries; add some"
    if kind in _EXPECTED:
        return f"got {'nothing' if given is None else f'{given!r:.60}'}, but expected {_EXPECTED[kind]}"
    return f"got {given!r:.60}, but it {error['msg'].removeprefix('Input ')}"
