"""Reads an OpenDSS script, and rebuilds the commands that describe its circuit.

No text of the file reaches OpenDSS as it stands. Each command is put together from full names of `vocabulary` and from
plain values, and names no file: includes, variables and files of numbers are resolved here.
"""

import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import msgspec

from agents.config.suggestions import suggest
from cosim.grids.errors import GridFileError, shown
from cosim.grids.opendss import vocabulary
from cosim.grids.opendss.includes import FeederFiles, file_status, find
from cosim.grids.opendss.syntax import Argument, arguments, numbered_lines
from cosim.grids.opendss.vocabulary import COMMANDS, FILE, OPTIONS, REFUSED, SKIPPED, Words

MAX_DEPTH = 16
MAX_LINES = 1_000_000
_SHAPE_VALUES = {"loadshape": "mult", "tshape": "temp"}
_ONLY = {"loadmodel": "powerflow", "cktmodel": "multiphase"}
_TIME_MODES = ("daily", "yearly", "dutycycle")


@dataclass
class Script:
    """A feeder as commands that are safe to pass on."""

    commands: list[str] = field(default_factory=list)
    places: list[str] = field(default_factory=list)
    """The file and line of each command."""
    coordinates: dict[str, tuple[float, float]] = field(default_factory=dict)
    has_coordinates: bool = False
    """Whether the script gives any bus coordinates, even if they cannot be read."""
    shape_kind: str = "yearly"
    """Which of an element's shapes it follows first: that of the script's last time-series mode."""
    skipped: dict[str, None] = field(default_factory=dict)
    """The commands and classes that were left out."""
    files: tuple[Path, ...] = ()

    @cached_property
    def digest(self) -> str:
        """A checksum of the content that was read from the feeder's files."""
        content = self.commands, self.coordinates, self.has_coordinates, self.shape_kind, self.skipped
        return hashlib.sha256(msgspec.msgpack.encode(content)).hexdigest()


class _Placed(GridFileError):
    """An error that already names its file and line."""


_last: dict[Path, "_Reader"] = {}
"""The script that was read last. A run asks for it several times."""


def read_script(path: Path) -> Script:
    """Raises GridFileError, with the file and line, for anything that is not known to be harmless."""
    path = path.absolute()
    last = _last.get(path)
    if last is None or any(file_status(file) != status for file, status in last.files.versions.items()):
        last = _Reader(path.parent)
        last.include(path)
        last.script.files = tuple(last.files.versions)
        _last.clear()
        _last[path] = last
    return last.script


class _Reader:
    def __init__(self, folder: Path) -> None:
        self.script, self.files = Script(), FeederFiles()
        self._root = self._folder = folder
        self._open: list[Path] = []
        self._variables: dict[str, Argument] = {}
        self._settings: dict[tuple[str, str], dict[str, str]] = {}
        self._defined = {'"vsource.source"', '"loadshape.default"'}
        self._kind = self._name = self._place = ""
        self._lines, self._is_snapshot = 0, True

    def include(self, path: Path) -> None:
        if path.resolve() in self._open:
            raise GridFileError(f"{path.name} includes itself; remove this line")
        if len(self._open) >= MAX_DEPTH:
            raise GridFileError(f"includes are nested more than {MAX_DEPTH} deep; include this file from the first")
        self._open.append(path.resolve())
        self._folder = path.parent
        label = path.relative_to(self._root) if path.is_relative_to(self._root) else path
        for number, line in numbered_lines(self.files.read(path)):
            self._place, self._lines = f"{label}:{number}", self._lines + 1
            try:
                if self._lines > MAX_LINES:
                    raise GridFileError(f"the feeder has more than {MAX_LINES:,} lines; remove repeated includes")
                if given := [self._substituted(each) for each in arguments(re.sub("^~", "~ ", line))]:
                    self._execute(given)
            except _Placed:
                raise
            except GridFileError as error:
                raise _Placed(f"{label}:{number}: {error}") from error
        self._open.pop()

    def _emit(self, *words: str) -> None:
        self.script.commands.append(" ".join(words))
        self.script.places.append(self._place)

    def _substituted(self, argument: Argument) -> Argument:
        variable, dot, rest = argument.value.partition(".")
        if (known := self._variables.get(variable.lower())) is None:
            return argument
        # The quotes are new, as the variable's value and the rest may hold each other's.
        value = known.value + dot + rest
        quote = next((opener for opener, closer in ("[]", "()", '""') if closer not in value), None)
        if quote is None or len(value) > 100_000:
            raise GridFileError(f"{shown(variable)} has too long a value, or too many kinds of bracket; write it out")
        return Argument(argument.name, value, "" if re.fullmatch(r"[\w.+-]+", value) else quote)

    def _execute(self, given: list[Argument]) -> None:
        first, rest = given[0], given[1:]
        if first.name:
            target, _, name = first.name.rpartition(".")
            if target:
                self._select(target)
            return self._edit("edit", [first._replace(name=name), *rest])
        if not first.value and not any(each.value for each in rest):
            return None
        command = _known(COMMANDS, first.value, "command")
        value = rest[0].value if rest else ""
        if COMMANDS.treatment[command] == SKIPPED:
            self.script.skipped[command] = None
        elif command in ("new", "edit", "batchedit"):
            self._select(value, is_pattern=command == "batchedit")
            self._edit(command, rest[1:])
        elif command in ("more", "m", "~"):
            self._edit("edit", rest)
        elif command in ("select", "enable", "disable", "open", "close"):
            self._select(value)
            if command != "select" and self._kind in vocabulary.CLASSES:
                self._emit(command, self._object(), *(each.text for each in rest[1:3]))
        elif command in ("redirect", "compile"):
            folder = self._folder
            self.include(find(folder, value, suffix=".dss"))
            self._folder = folder if command == "redirect" else self._folder
        elif command in ("set", "solve"):
            self._set(rest)
            if command == "solve" and self._is_snapshot:
                self._emit(command)
        else:
            self._other(command, rest)
        return None

    def _other(self, command: str, rest: list[Argument]) -> None:
        value = rest[0].value if rest else ""
        if command == "cd":
            self._folder = find(self._folder, value, Path.is_dir)
        elif command == "var":
            self._variables |= {each.name.lower(): each for each in rest if each.name.startswith("@")}
        elif command in ("buscoords", "latlongcoords"):
            for _, line in numbered_lines(self.files.read(find(self._folder, value))):
                line = line.replace(",", ".").replace(";", ",") if ";" in line else line
                self._locate([each.value for each in arguments(line)], command == "latlongcoords")
        elif command == "setbusxy":
            named = {name: each.value for name, each in _named(_XY, rest, "argument")}
            self._locate([named.get(name, "") for name in _XY.names], False)
        elif command == "setkvbase":
            self._emit(command, *(f"{name}={each.text}" for name, each in _named(_KV_BASE, rest, "argument")))
        elif command in ("clear", "clearall"):
            self._emit("clear")
            self.script.coordinates, self._settings, self._is_snapshot, self._name = {}, {}, True, ""
        else:
            self._emit(command)

    def _locate(self, fields: list[str], is_latitude_first: bool) -> None:
        self.script.has_coordinates = True
        with suppress(ValueError):  # It may be a title or a header. A note names the buses that are left without.
            bus, x, y = filter(None, fields)
            self.script.coordinates[bus.lower()] = (float(y), float(x)) if is_latitude_first else (float(x), float(y))

    def _set(self, given: list[Argument]) -> None:
        for option, argument in _named(OPTIONS, given, "option"):
            value = argument.value.lower()
            if option == "datapath":
                with suppress(GridFileError):  # It is mostly a folder for results, which OpenDSS would create.
                    self._folder = find(self._folder, argument.value, Path.is_dir)
            elif option == "mode":
                self._is_snapshot = value.startswith("s")
                for mode in _TIME_MODES:
                    if len(value) >= 1 + mode.startswith("du") and mode.startswith(value):
                        self.script.shape_kind = mode.removesuffix("cycle")
            elif option in _ONLY:
                if not _ONLY[option].startswith(value):
                    raise GridFileError(f"{option}={shown(value)} is not supported; remove it")
            else:
                self._emit("set", f"{option}={argument.text}")

    def _select(self, target: str, is_pattern: bool = False) -> None:
        kind, dot, name = target.partition(".")
        self._kind, self._name = (kind.lower(), name if is_pattern else name.lower()) if dot else (self._kind, kind)
        if self._kind not in (known := ("circuit", *vocabulary.CLASSES, *vocabulary.SKIPPED_CLASSES)):
            remedy = f"remove it, or check the spelling ({suggest(self._kind, known, 3)})"
            raise GridFileError(f"{shown(target)}: the class {shown(self._kind)} is not supported; {remedy}")

    def _object(self) -> str:
        if not self._name or '"' in self._name:
            raise GridFileError("it names no element; write Class.name, as in Line.L1")
        return Argument("", f"{self._kind}.{self._name}", '"').text

    def _edit(self, command: str, given: list[Argument]) -> None:
        if self._kind in vocabulary.SKIPPED_CLASSES:
            self.script.skipped[self._kind] = None
            return
        if self._kind == "circuit":
            if command == "new":
                self._emit(command, self._object())
            command, self._kind, self._name = "edit", "vsource", "source"
        target, texts = self._object(), []
        for name, argument in _named(vocabulary.properties(self._kind), given, f"{self._kind} property"):
            texts += self._property(name, argument)
        if command == "new":
            self._defined.add(target.lower())
        if command == "batchedit" or target.lower() in self._defined or self._kind == "tcc_curve":
            self._emit(command, target, *texts)
        else:  # OpenDSS ignores it too.
            self.script.skipped[f"an edit of the undefined {self._kind}.{self._name}"] = None
        self._name = "" if command == "batchedit" else self._name

    def _property(self, name: str, argument: Argument) -> list[str]:
        """One property as text for OpenDSS, with the numbers of any file that it names."""
        is_curve = self._kind in (*_SHAPE_VALUES, "xycurve")
        settings = self._settings.setdefault((self._kind, self._name), {}) if is_curve else {}
        if name == "action" and self._kind == "loadshape":
            # Its other actions save the shape to a file.
            return ["action=normalize"] if argument.value.lower().startswith("n") else []
        if vocabulary.properties(self._kind).treatment[name] == FILE:
            names = [_SHAPE_VALUES[self._kind]] if self._kind in _SHAPE_VALUES else ["xarray", "yarray"]
            names += ["qmult"] if name == "pqcsvfile" else []
            names = ["hour", *names] if _number(settings.get("interval")) == 0 else names
            path = find(self._folder, argument.value)
            rows = self.files.numbers(path, name, range(len(names)), is_alone=len(names) == 1)
        elif "=" in argument.value and (inner := arguments(argument.value)) and _FORMS.find(inner[0].name):
            options = {option: each.value.lower() for option, each in _named(_COLUMN, inner[1:], "argument")}
            column = int(max(_number(options.get("column")) or 1, 1))
            header, path = options.get("header", "").startswith(("y", "t")), find(self._folder, inner[0].value)
            form, names = _FORMS.find(inner[0].name) or "", [name]
            rows = self.files.numbers(path, form, range(column - 1, column), header, "column" not in options)
        else:
            settings["interval" if name.endswith("interval") else name] = argument.value
            return [f"{name}={argument.text}"]
        texts = []
        if is_curve and name != "points":
            rows = rows[: int(_number(settings.get("npts")) or len(rows))]
            texts, settings["npts"] = [f"npts={len(rows)}"], str(len(rows))
        return texts + [f"{key}=[{' '.join(map(repr, x))}]" for key, x in zip(names, rows.T.tolist(), strict=True)]


_XY, _KV_BASE, _FORMS, _COLUMN = (
    Words(names, dict.fromkeys(names, ""))
    for names in (("bus", "x", "y"), ("bus", "kvll", "kvln"), ("file", "sngfile", "dblfile"), ("column", "header"))
)


def _number(text: str | None) -> float | None:
    """A plain number that is not negative; None for anything else."""
    return float(text) if text and re.fullmatch(r"\s*\d{1,15}(\.\d*)?\s*", text) else None


def _known(words: Words, word: str, what: str) -> str:
    """The full name of `word`. Raises GridFileError if it is unknown or refused."""
    if (name := words.find(word)) is None:
        raise GridFileError(f"unknown {what} {shown(word)}; {suggest(word[:40].lower(), words.names, 3)}")
    if words.treatment[name] == REFUSED:
        why = "can run a program or load a library" if name in vocabulary.RUNS_CODE else "is not supported"
        raise GridFileError(f"the {what} `{name}` {why}; remove it")
    return name


def _named(words: Words, given: list[Argument], what: str) -> Iterator[tuple[str, Argument]]:
    """The arguments that are used, with their full names. An unnamed one takes the next name in OpenDSS's order."""
    name = ""
    for argument in given:
        if not argument.value.strip():
            # OpenDSS reads no further than an empty value.
            if any(each.value.strip() for each in given[given.index(argument) :]):
                raise GridFileError(f"an empty value{f' follows {name}' if name else ''}; give it one, or remove it")
            return
        place = 0 if argument.name or not name else words.names.index(name) + 1
        if place == len(words.names):
            raise GridFileError(f"{shown(argument.value)} is one value too many; remove it")
        name = _known(words, argument.name or words.names[place], what)
        if words.treatment[name] != SKIPPED:
            yield name, argument
