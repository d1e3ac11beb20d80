"""A YAML file as plain data that remembers the line of every key."""

import warnings
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError, events, nodes

from cosim.core.errors import InputError, Key, Problem

MAX_BYTES = 256 * 1024
MAX_DEPTH = 20
MAX_VALUES = 100_000
"""With every alias expanded."""
_TYPED = {f"tag:yaml.org,2002:{name}" for name in ("null", "bool", "int", "float")}


@dataclass
class Document:
    """A parsed YAML file: its `data`, and in `places` the file and line of each key."""

    name: str
    data: Any = None
    places: dict[Key, str] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Of a run folder's scenario: the inputs that have changed since that run."""

    def locate(self, problem: Problem) -> Problem:
        """The problem, at its key's line or that of the nearest key around it."""
        around = (problem.key[:length] for length in range(len(problem.key), -1, -1))
        place = next((self.places[key] for key in around if key in self.places), self.name)
        return replace(problem, place=problem.place or place)

    def set(self, dotted: str, value: Any, place: str) -> None:
        """Put `value` at a key such as `disturbances.0.sigma`."""
        parts = dotted.replace("[", ".").replace("]", "").split(".")
        parent, key = self.data, Key()
        for depth, part in enumerate(parts):
            step: str | int = part
            if isinstance(parent, list):
                if not part.isdecimal() or int(part) > len(parent):
                    raise InputError([Problem(key, f"has {len(parent)} entries, counted from 0, and no {part}", place)])
                step = int(part)
                parent.extend([None] * (step + 1 - len(parent)))
            else:
                parent.setdefault(step, None)
            key += (step,)
            self.places.setdefault(key, place)
            if depth == len(parts) - 1:
                parent[step] = value
            elif not isinstance(parent[step], dict | list):
                parent[step] = [] if parts[depth + 1].isdecimal() else {}
            parent = parent[step]
        self.places = {known: at for known, at in self.places.items() if known[: len(key)] != key} | {key: place}


def read_document(path: Path, name: str) -> Document:
    """Read a YAML file. `name` stands for it in messages. Raises InputError."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{name}: cannot be read: {error.strerror}") from error
    if len(content) > MAX_BYTES:
        raise InputError(f"{name}: is larger than the limit of {MAX_BYTES // 1024} KiB; keep data in profile files")
    return parse_document(content, name)


def parse_document(content: bytes | str, name: str) -> Document:
    """Parse YAML 1.2, where `22:00` and `no` are text and `1e-3` is a number. Dates stay text too."""
    document = Document(name)
    try:
        with warnings.catch_warnings(action="ignore"):
            _check_size(content, name)
            yaml = YAML(typ="safe", pure=True)
            root = yaml.compose(content)
            document.data = None if root is None else _plain(yaml, root, (), document)
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        if mark is None:
            raise InputError(f"{name}: is not UTF-8 text; save it as UTF-8") from error
        cause = getattr(error, "problem", "")
        remedy = "indent with spaces, not tabs" if "\\t" in cause else "check the brackets, colons and indents"
        if b"\xc2\xa0" in (content.encode() if isinstance(content, str) else content):
            remedy = "the file has no-break spaces, as text from a web page does; retype them"
        raise InputError([Problem((), f"not valid YAML: {cause}; {remedy}", f"{name}:{mark.line + 1}")]) from error
    return document


def _check_size(content: bytes | str, name: str) -> None:
    """Refuses what would be too deep or too large, from the parser's events and before building anything."""
    anchors: dict[str, tuple[int, int]] = {}
    opened: list[list[Any]] = [[None, 0, 0]]  # anchor, values, depth
    for event in YAML(typ="safe", pure=True).parse(content):
        if isinstance(event, events.CollectionStartEvent):
            anchors.pop(event.anchor, None)
            opened.append([event.anchor, 1, 0])
            anchor, values, depth = None, 0, 0
        elif isinstance(event, events.CollectionEndEvent):
            anchor, values, depth = opened.pop()
            depth += 1
        elif isinstance(event, events.AliasEvent):
            inside = any(event.anchor == outer[0] for outer in opened)
            anchor, (values, depth) = (
                None,
                (MAX_VALUES + 1, 0) if inside else anchors.get(event.anchor, (1, 0)),
            )
        else:
            anchor, values, depth = getattr(event, "anchor", None), 1, 0
        if anchor:
            anchors[anchor] = values, depth
        opened[-1][1:] = opened[-1][1] + values, max(opened[-1][2], depth)
        place = f"{name}:{event.start_mark.line + 1}"
        if len(opened) + depth > MAX_DEPTH + 1:
            raise InputError([Problem((), f"is nested deeper than the limit of {MAX_DEPTH} levels", place)])
        if opened[-1][1] > MAX_VALUES:
            raise InputError([Problem((), f"its aliases expand past the limit of {MAX_VALUES:,} values", place)])


def _plain(yaml: YAML, node: nodes.Node, key: Key, document: Document) -> Any:
    place = f"{document.name}:{node.start_mark.line + 1}"
    document.places.setdefault(key, place)
    if isinstance(node, nodes.SequenceNode):
        return [_plain(yaml, item, (*key, number), document) for number, item in enumerate(node.value)]
    if isinstance(node, nodes.ScalarNode):
        try:
            return yaml.constructor.construct_object(node) if str(node.tag) in _TYPED else node.value
        except (ValueError, KeyError):
            return node.value
    merged: dict[str, Any] = {}
    own: dict[str, Any] = {}
    for name_node, value_node in node.value:
        name, place = str(name_node.value)[:200], f"{document.name}:{name_node.start_mark.line + 1}"
        if name == "<<":
            for other in value_node.value if isinstance(value_node, nodes.SequenceNode) else [value_node]:
                shared = _plain(yaml, other, (*key, name), document)
                merged = (shared if isinstance(shared, dict) else {name: shared}) | merged
        elif name in own:
            first = document.places[*key, name].rpartition(":")[2]
            document.problems.append(Problem((*key, name), f"repeated key, first on line {first}; keep one", place))
        else:
            document.places[*key, name] = place
            own[name] = _plain(yaml, value_node, (*key, name), document)
    return merged | own
