"""A run folder's copies of its input files, so that it can be run again anywhere.

The copies in `inputs/` keep the relative paths between their originals. `inputs.json` has the origin and the checksum
of each. Only files of known purpose or of a data format are copied, so that no key or password is.
"""

import hashlib
import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from agents.interface.registry import fingerprint, module_checksums
from cosim.core.atomic import replacing
from cosim.core.errors import InputError, Key
from cosim.scenario.paths import CLASS_FILE, files_of, unpacked, with_paths

FOLDER, LIST = "inputs", "inputs.json"
_RUN_FILES = ("layout.json", "summary.json")
"""A run folder has at least one of these."""
MAX_COPY_BYTES = 256 * 2**20
_FILE_KEYS = ("grid", "dyr", "file", "point_list", "model", "repository", "kind", "python", "fmu", "protocol")
_CLASS_KEYS = ("kind", "python")
_FREE_FORM_KEYS = {"params", "entity", "command"}
"""Gridloop does not know what a file under one of these is for."""
_DATA_SUFFIXES = ".csv .tsv .parquet .xlsx .epw .mat .h5 .hdf5 .nc .npy .npz .onnx .pt .fmu .py".split()  # noqa: SIM905
_SECRET = re.compile(r"(?<![a-z])(keys?|ca)(?![a-z])|(api|access|private)keys?|passw|secret|token|credential", re.I)


class Inputs(msgspec.Struct):
    """`inputs.json`."""

    version: int = 1
    origins: dict[str, str] = {}
    """Where each file and folder in `inputs/` came from."""
    checksums: dict[str, str] = {}
    """The SHA-256 of each copy."""
    not_copied: dict[str, int] = {}
    """The other files, each with its time of change in ns. A checksum could give a short secret away."""
    modules: dict[str, str] = {}
    """For each `module:Class`, the checksum of the file that defines it."""
    imports: dict[str, dict[str, str]] = {}
    """For each `module:Class`, the checksums of all the user's files that it needs."""


def store_inputs(
    data: dict[str, Any], folder: Path, copies: str = FOLDER, copy: Callable[[str, Path], str] | None = None
) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Copy the input files of a scenario, given as plain data, to `copies`, which is relative to a run folder.

    Returns the data with the new paths, and the files that the run folder needs beside it, by name. `copy` takes the
    place of `copy_file`.
    """
    referenced = _ReferencedFiles(data)
    files = set(files_of(referenced.inputs)) - referenced.secrets
    not_copied = referenced.others | {path for path in files if os.path.getsize(path) > MAX_COPY_BYTES}
    files -= not_copied
    inputs = Inputs(
        not_copied={path: os.stat(path).st_mtime_ns for path in sorted(not_copied)}, modules=referenced.modules
    )
    inputs.imports = {reference: module_checksums(reference) for reference in referenced.modules}
    repositories = [path for path in referenced.inputs if any(file.startswith(path + os.sep) for file in files)]
    working = [each["folder"] for each in data["simulators"] if os.path.isdir(each["folder"])]
    places = _places(files, [*repositories, *working], copies)
    for origin, place in places.items():
        inputs.origins[place], target = origin, Path(os.path.normpath(folder / place))
        (target.parent if origin in files else target).mkdir(parents=True, exist_ok=True)
        if origin in files:
            inputs.checksums[place] = (copy or copy_file)(origin, target)
    listed = {} if inputs == Inputs() else {LIST: msgspec.json.format(msgspec.json.encode(inputs)) + b"\n"}
    return with_paths(data, lambda path: places.get(path, path)), listed


def copy_file(origin: str, target: Path) -> str:
    """Copy a file atomically, and return the copy's checksum."""
    with replacing(target) as partial:
        shutil.copyfile(origin, partial)
    return _checksum(target)


class _ReferencedFiles:
    """The paths and modules that a scenario names, sorted by whether they may be copied."""

    def __init__(self, data: dict[str, Any]) -> None:
        self._simulators = data["simulators"]
        self.inputs: list[str] = []
        self.secrets: set[str] = set()
        self.others: set[str] = set()
        """Files of unknown purpose."""
        self.modules: dict[str, str] = {}
        _mapped(data | {"name": ""}, self._classify)

    def _classify(self, key: Key, text: str) -> str:
        names = [part for part in key if isinstance(part, str)]
        known = not _FREE_FORM_KEYS.intersection(names)
        path = match[1] if (match := CLASS_FILE.fullmatch(text)) else text
        if not known and key[0] == "simulators":
            path = os.path.normpath(os.path.join(self._simulators[key[1]]["folder"], path))
        if known and names[-1] in _CLASS_KEYS and not match and ":" in text:
            self.modules[text] = fingerprint(text)
        elif os.path.isabs(path):
            if any(map(_SECRET.search, names)):
                self.secrets.add(path)
            elif (known and names[-1] in _FILE_KEYS) or (key[0] != "hardware" and _is_data(Path(path))):
                self.inputs.append(path)
            elif key[0] != "hardware" and os.path.isfile(path):  # A device's files change by themselves.
                self.others.add(path)
        return text


def with_stored_inputs(data: dict[str, Any], folder: Path) -> tuple[dict[str, Any], list[str]]:
    """For a scenario file in a run folder: its data with absolute paths, and a note on each input that has changed.

    While nothing has changed and the originals are there, code runs from its original place, as it may open files
    beside it that were not copied. An unchanged original also stands in for a copy that is missing.
    """
    inputs = _read(folder)
    notes, all_there, from_origin = [], True, set()
    for place, checksum in inputs.checksums.items():
        original = _checksum(Path(origin := inputs.origins.get(place, "")))
        all_there &= bool(original)
        copy = _checksum(folder / place)
        if not copy and original == checksum:  # As for a run that was taken out of its study.
            from_origin.add(place)
        elif copy != checksum:
            notes.append(f"The input {folder / place} {'has changed' if copy else 'was deleted'} since the run.")
        elif original not in ("", checksum):
            notes.append(
                f"The input {origin} has changed since the run; its copy {os.path.normpath(folder / place)} is used."
            )
    unchanged = all_there and not notes
    changed = [
        path for path, ns in inputs.not_copied.items() if not os.path.isfile(path) or os.stat(path).st_mtime_ns != ns
    ]
    notes += [f"The input {path}, which was not copied, has changed or is missing since the run." for path in changed]

    def absolute(key: Key, text: str) -> str:
        # Only a module that the scenario still names is imported.
        if key[-1] in _CLASS_KEYS and text in inputs.modules and fingerprint(text) != inputs.modules[text]:
            notes.append(f"The module of {text} has changed since the run.")
        elif key[-1] in _CLASS_KEYS and text in inputs.imports and module_checksums(text) != inputs.imports[text]:
            notes.append(f"A module that {text} imports has changed since the run.")
        place, name = match.groups() if (match := CLASS_FILE.fullmatch(text)) else (text, "")
        if place not in inputs.origins or key[0] == "name":
            return text
        origin = inputs.origins[place]
        in_place = unchanged and (name or key[-1] == "folder" or not (folder / place).exists())
        if (in_place or place in from_origin) and os.path.exists(origin):
            return origin + name
        return f"{(folder / place).resolve()}{name}"

    return _mapped(data, absolute), notes


def _read(folder: Path) -> Inputs:
    """The folder's `inputs.json`. It is empty for a folder that is not a run's."""
    if not (folder / LIST).is_file() or not any((folder / name).is_file() for name in _RUN_FILES):
        return Inputs()
    try:
        return msgspec.json.decode((folder / LIST).read_bytes(), type=Inputs)
    except (OSError, msgspec.DecodeError) as error:
        raise InputError(f"{folder / LIST}: is damaged ({error}); restore it, or delete it") from error


def _is_data(path: Path) -> bool:
    return path.suffix.lower() in _DATA_SUFFIXES and not _SECRET.search(path.name)


def _places(files: set[str], folders: list[str], copies: str) -> dict[str, str]:
    """The path of each from the run folder. The folders that all of them share are left out."""
    rooted = {path: unpacked(Path(), path) for path in (*folders, *sorted(files))}
    if not rooted:
        return {}
    shared = os.path.commonpath([inner.parent if path in files else inner for path, inner in rooted.items()])
    return {path: Path(copies, inner.relative_to(shared)).as_posix() for path, inner in rooted.items()}


def _checksum(path: Path) -> str:
    """Empty if it is not a file that can be read."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _mapped(data: Any, change: Callable[[Key, str], str], key: Key = ()) -> Any:
    """A copy in which each text has gone through `change`, which is also given its key."""
    if isinstance(data, dict):
        return {name: _mapped(value, change, (*key, name)) for name, value in data.items()}
    if isinstance(data, list):
        return [_mapped(value, change, (*key, number)) for number, value in enumerate(data)]
    return change(key, data) if isinstance(data, str) else data
