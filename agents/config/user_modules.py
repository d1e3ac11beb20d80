"""Which modules a user's class or function needs. They are found by reading the source; nothing is imported."""

import ast
import hashlib
import sys
from collections.abc import Collection, Iterable, Iterator
from functools import cache, lru_cache
from importlib.metadata import Distribution, distribution, packages_distributions
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

PACKAGES = ("agents", "cosim", "hil")
_NEVER_THE_USERS = frozenset({*sys.stdlib_module_names, *PACKAGES, "numpy"})
_CODE = (".py", ".so", ".pyd")


class Imports(NamedTuple):
    """What a reference imports, directly or not. Files are keyed by their path below the folder of import."""

    local: dict[str, Path]
    """A `file.py` itself, and the modules beside it."""
    elsewhere: dict[str, Path]
    """The user's modules on Python's path, also those of an editable install."""
    libraries: list[Distribution]


def imports_of(reference: str, known: Collection[str] = ()) -> Imports:
    """The imports of `file.py:NAME` or `module:NAME`. The top-level modules `known` are left out."""
    where = reference.rpartition(":")[0]
    found, waiting = Imports({}, {}, []), [where.partition(".")[0]]
    if where.endswith(".py"):
        folder = Path(where).parent
        found.local.update(_keyed(local_files(Path(where)), folder))
        waiting = [name for path in found.local.values() for name in _imported_names(path) if not _beside(folder, name)]
    seen = {*_NEVER_THE_USERS, *known}
    while waiting:
        if (name := waiting.pop()) in seen:
            continue
        seen.add(name)
        for place in _places(name):
            libraries = [distribution(each) for each in distributions_by_module().get(name, ())]
            found.libraries.extend(libraries)
            if not any(_has_installed(library, place) for library in libraries):
                found.elsewhere.update(files := _code_in(place))
                waiting += [name for path in files.values() for name in _imported_names(path)]
    return found


def source_files(reference: str, names: Iterable[str] = ()) -> dict[str, Path]:
    """The user's Python files that a reference needs, keyed as in `Imports`.

    The package of a `module:NAME`, and those of the files `names`, count also where they are installed as libraries.
    """
    imports, where = imports_of(reference), reference.rpartition(":")[0]
    packages = {name.partition("/")[0].removesuffix(".py") for name in names if name not in imports.local}
    packages |= set() if where.endswith(".py") else {where.partition(".")[0]}
    files: dict[str, Path] = {}
    for package in filter(str.isidentifier, packages - _NEVER_THE_USERS):
        for place in _places(package):
            files |= _code_in(place)
    return {name: path for name, path in (files | imports.elsewhere | imports.local).items() if path.suffix == ".py"}


def local_files(path: Path) -> set[Path]:
    """A file, and the modules beside it that it imports, directly or not. Empty if there is no such file."""
    found, waiting = set[Path](), [path] if path.is_file() else []
    while waiting:
        if (file := waiting.pop()) not in found:
            found.add(file)
            waiting += [other for name in _imported_names(file) for other in _beside(path.parent, name)]
    return found


def source_checksum(path: Path) -> str:
    """The SHA-256 of a source file, the same with Windows line ends."""
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()


distributions_by_module = cache(packages_distributions)


def _imported_names(path: Path) -> frozenset[str]:
    """The top-level modules that a Python file imports, also through `import_module` with a literal name."""
    return _names_in(path.read_bytes()) if path.suffix == ".py" else frozenset()


@lru_cache(1024)
def _names_in(source: bytes) -> frozenset[str]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return frozenset()
    return frozenset(filter(str.isidentifier, (name.partition(".")[0] for name in _imports_in(tree))))


def _imports_in(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=aliases):
                yield from (alias.name for alias in aliases)
            case (
                ast.ImportFrom(module=str(name), level=0)
                | ast.Call(
                    func=ast.Name(id="import_module" | "__import__") | ast.Attribute(attr="import_module"),
                    args=[ast.Constant(value=str(name)), *_],
                )
            ):
                yield name


def _beside(folder: Path, name: str) -> list[Path]:
    """The Python files of the top-level module or package `name`, if it is in this folder."""
    package = (folder / name).rglob("*.py") if name not in PACKAGES else ()
    return [path for path in (folder / f"{name}.py", *package) if path.is_file()]


def _places(name: str) -> list[Path]:
    """The file of a top-level module, or the folders of a package."""
    try:
        spec = find_spec(name)
    except ValueError:
        return []
    if spec is None:
        return []
    return [Path(place) for place in spec.submodule_search_locations or filter(None, [spec.origin])]


def _code_in(place: Path) -> dict[str, Path]:
    return _keyed(
        (path for path in (place, *place.rglob("*")) if path.suffix in _CODE and path.is_file()), place.parent
    )


def _keyed(paths: Iterable[Path], folder: Path) -> dict[str, Path]:
    return {path.relative_to(folder).as_posix(): path for path in paths}


def _has_installed(library: Distribution, place: Path) -> bool:
    """False for an editable install, whose code changes while its version does not."""
    return library.read_text("RECORD") is not None and place.parent == library.locate_file("")
