"""A repository on disk: a file for each entry in `entries/`, and each model's file once in `models/`.

A file is written under another name, flushed to the disk and then renamed, and a model before its entry. So a write
that is cut off loses nothing stored, and several commands can write at once. There is no index to go out of date.
"""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from agents.experience.catalogue import class_named
from agents.experience.context import UNITS
from agents.interface.controller import Controller, ControllerError
from agents.interface.model_file import MAX_MODEL_BYTES, ModelError
from agents.objectnet.model import open_model
from cosim.core.atomic import replacing
from cosim.core.errors import InputError
from cosim.core.names import SHIPPED
from cosim.experience.entry import MAX_BYTES, CorruptEntryError, Entry, from_json, parsed

ENTRIES, MODELS = "entries", "models"
NAMED_IN_NOTES = 5


@dataclass
class Contents:
    """What `read` found: the valid entries, the content of their models by hash, and what it skipped."""

    entries: dict[str, Entry] = field(default_factory=dict)
    """By name."""
    models: dict[str, bytes] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)
    """Each names a file, the cause and the remedy."""

    @property
    def notes(self) -> list[str]:
        """Messages about the first skipped entries, and the number of the others."""
        more = len(self.skipped) - NAMED_IN_NOTES
        rest = [f"{more:,} more entries were skipped; `gridloop experience list` names them."] * (more > 0)
        return self.skipped[:NAMED_IN_NOTES] + rest

    def packed(self) -> dict[str, Any]:
        """The entries as the plain data that `agents.experience.catalogue.Catalogue` takes."""
        places: dict[str, int] = {}
        controllers, uses = [], []
        for entry in self.entries.values():
            stored = entry.controller
            if (key := repr(stored)) not in places:
                places[key] = len(places)
                params = stored.params | ({"model": self.models[stored.model]} if stored.model else {})
                controllers.append({"kind": stored.kind, "params": params, "label": stored.label})
            uses.append(places[key])
        contexts = np.array([[entry.context[name] for name in UNITS] for entry in self.entries.values()])
        return {"names": list(self.entries), "contexts": contexts, "uses": np.array(uses), "controllers": controllers}


def is_repository(folder: Path) -> bool:
    """Whether the folder has the folder of entries."""
    return (folder / ENTRIES).is_dir()


def files_in(folder: Path) -> list[Path]:
    """A repository's entry and model files, without those that a write has not finished."""
    return [path for pattern in (f"{ENTRIES}/[!.]*.json", f"{MODELS}/[!.]*") for path in sorted(folder.glob(pattern))]


def read(sources: Sequence[str], own: Sequence[type[Controller]] | None = None) -> Contents:
    """Reads the entries of these repositories, each a folder or `shipped`. Raises InputError for any other source.

    Damaged entries are skipped. With `own`, so is an entry whose class is neither built in nor in `own`.
    """
    contents = Contents()
    for source in sources:
        model_of = cache(lambda sha256, folder=Path(source): _model(folder / MODELS / f"{sha256}.onnx", sha256))
        for place, load in _stored(source):
            try:
                entry = from_json(load())
                if own is not None:
                    class_named(entry.controller.kind, own)
                if entry.controller.model:
                    contents.models[entry.controller.model] = model_of(entry.controller.model)
                contents.entries[entry.name] = entry
            except CorruptEntryError as error:
                contents.skipped.append(f"{place}: skipped, as {error}; delete it, or fill or add it again.")
            except ControllerError as error:
                contents.skipped.append(f"{place}: skipped, as {error}.")
    return contents


def _stored(source: str) -> Iterator[tuple[str, Callable[[], Any]]]:
    if source == SHIPPED:
        listed = json.loads(files("agents.experience").joinpath("shipped.json").read_bytes())
        yield from ((f"{SHIPPED}[{number}]", data.copy) for number, data in enumerate(listed))
    elif not is_repository(folder := Path(source)):
        cause = f"it has no folder `{ENTRIES}`" if folder.exists() else "there is no such folder"
        raise InputError(f"{source}: is not a repository, as {cause}; `gridloop experience fill` or `add` makes one")
    else:
        paths = (path for path in files_in(folder) if path.parent.name == ENTRIES)
        yield from ((str(path), lambda path=path: parsed(_bytes(path, MAX_BYTES, "it"))) for path in paths)


def _bytes(path: Path, most: int, name: str) -> bytes:
    try:
        if not path.is_file() or path.stat().st_size > most:
            raise CorruptEntryError(
                f"{name} is {f'over {most >> 20} MiB' if path.is_file() else 'missing, or not a plain file'}"
            )
        return path.read_bytes()
    except OSError as error:
        raise CorruptEntryError(f"{name} cannot be read ({error.strerror})") from error


def _model(path: Path, sha256: str) -> bytes:
    content = _bytes(path, MAX_MODEL_BYTES, name := f"its model {MODELS}/{path.name}")
    if hashlib.sha256(content).hexdigest() != sha256:
        raise CorruptEntryError(f"{name} does not match its checksum")
    try:
        open_model(content)
    except ModelError as error:
        raise CorruptEntryError(f"{name} cannot be run ({error})") from error
    return content


def claim(folder: Path) -> None:
    """Makes a new or empty folder a repository. Raises InputError if it holds something else."""
    try:
        if folder.is_dir() and not is_repository(folder) and any(folder.iterdir()):
            raise InputError(f"{folder}: holds something else than a repository; choose a new folder")
        (folder / ENTRIES).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: cannot be written: {error.strerror}; choose another folder") from error


def store(folder: Path, entry: Entry, model: bytes | None = None) -> bool:
    """Writes an entry and its model, also over a damaged copy. Returns whether it is new. Raises InputError."""
    new = not (path := folder / ENTRIES / f"{entry.name}.json").exists()
    try:
        if model is not None:
            _write(folder / MODELS / f"{entry.controller.model}.onnx", model)
        _write(path, json.dumps(entry.to_json(), indent=1).encode() + b"\n")
    except OSError as error:
        raise InputError(
            f"{folder}: cannot be written: {error.strerror}; what it held is kept, so try again"
        ) from error
    return new


def _write(path: Path, content: bytes) -> None:
    if path.is_file() and path.read_bytes() == content:
        return
    path.parent.mkdir(exist_ok=True)
    with replacing(path) as partial, partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
