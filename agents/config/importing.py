"""Imports a user's code as it is on disk now, also in a process that has imported an earlier version."""

import hashlib
import importlib
import sys
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path
from types import ModuleType
from typing import TypeAlias

from agents.config.user_modules import source_checksum, source_files

Versions: TypeAlias = dict[str, tuple[Path, str]]
"""For each file, by its path below the folder of import: where it is, and its checksum."""

_imported: dict[str, tuple[str, Versions]] = {}
"""For each file or module: its name in `sys.modules`, and what it needed when it was imported."""
_folders: list[str] = []
"""The folders that were added to `sys.path`."""


def import_current(reference: str) -> ModuleType:
    """The module of `file.py:NAME` or `module:NAME`. It is imported again if one of the user's modules has changed."""
    where = reference.rpartition(":")[0]
    file = Path(where) if where.endswith(".py") else None
    if file is not None:
        _search_in(str(file.resolve().parent))
    versions = _versions(reference, file)
    for earlier, (name, used) in list(_imported.items()):
        if any(versions.get(key, version) != version for key, version in used.items()):
            del _imported[earlier]
            _forget(name, used)
    # Modules that it imports stay loaded even if it fails.
    name, used = _imported.get(where, ("", {}))
    _imported[where] = name, used | versions
    module = importlib.import_module(where) if file is None else _import_file(file)
    # It may have added to `sys.path`, where more of the user's modules are then found.
    _imported[where] = module.__name__, _versions(reference, file) | used | versions
    return module


def _versions(reference: str, file: Path | None) -> Versions:
    files = source_files(reference).items()
    return {name: (path.resolve(), source_checksum(path)) for name, path in files if path != file}


def _search_in(folder: str) -> None:
    """After Python's own folders, but before those of other files, which may have modules of the same names."""
    if folder not in sys.path or folder in _folders:
        others = [each for each in _folders if each != folder and each in sys.path]
        sys.path[:] = [each for each in sys.path if each not in _folders] + [folder, *others]
        _folders[:] = [folder, *others]


def _forget(module: str, versions: Versions) -> None:
    sys.modules.pop(module, None)
    for name, (path, _) in versions.items():
        sys.modules.pop(name.removesuffix(".py").removesuffix("/__init__").replace("/", "."), None)
        sys.modules.pop(name.partition("/")[0], None)
        # Python takes its compiled copy for current if the source has the same size and second of change.
        with suppress(OSError):
            Path(cache_from_source(str(path))).unlink()
    importlib.invalidate_caches()


def _import_file(path: Path) -> ModuleType:
    # Named by content, so that a file that was edited between two runs in one process is read again.
    source = path.read_bytes()
    name = f"_gridloop_{hashlib.sha256(bytes(path.resolve()) + source).hexdigest()[:16]}"
    if name not in sys.modules:
        module = ModuleType(name)
        module.__file__ = str(path)
        sys.modules[name] = module
        try:
            exec(compile(source, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
