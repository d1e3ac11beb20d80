"""What a user's classes and functions import from outside their own folder: other modules of theirs, and libraries."""

import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import Distribution, PackageNotFoundError, distribution, packages_distributions
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from cosim.batch.luggage import PACKAGES, beside, digest_of, files_of, imported_names
from cosim.results.libraries import library_versions

_REFERENCE = re.compile(r"(?P<file>.+\.py):\w+|(?P<module>[^\W\d]\w*)(\.\w+)*:[^\W\d]\w*")
_CODE = (".py", ".so", ".pyd")


def references_in(data: Any) -> Iterator[str]:
    """Each `file.py:NAME` and `module:NAME`, at any depth."""
    if isinstance(data, str) and _REFERENCE.fullmatch(data):
        yield data
    elif isinstance(data, dict | list):
        for value in data.values() if isinstance(data, dict) else data:
            yield from references_in(value)


def imports_digest(reference: str) -> str:
    """A hash of what it imports, directly or not: installed libraries by their version, other modules by their code.

    The modules beside a `file.py` are left out, as they are among the run's files. Nothing is imported here.
    """
    match = _REFERENCE.fullmatch(reference)
    assert match is not None
    waiting = [match["module"]]
    if match["file"]:
        names = {name for path in files_of(reference) for name in imported_names(Path(path))}
        waiting = [name for name in names if not beside(Path(match["file"]).parent, name)]
    seen, parts = {*sys.stdlib_module_names, *PACKAGES, *library_versions()}, set[str]()
    while waiting:
        if (name := waiting.pop()) in seen:
            continue
        seen.add(name)
        for place in _places(name):
            libraries = [distribution(each) for each in _distributions().get(name, ())]
            parts.update(_pins(libraries))
            if not any(_has_installed(library, place) for library in libraries):
                for path in (path for path in (place, *place.rglob("*")) if path.suffix in _CODE and path.is_file()):
                    parts.add(digest_of([path.relative_to(place.parent).as_posix(), path.read_bytes()]))
                    waiting += imported_names(path)
    return digest_of(sorted(parts))


_distributions = cache(packages_distributions)


def _places(name: str) -> list[Path]:
    """The file of a top-level module, or the folders of a package."""
    try:
        spec = find_spec(name)
    except ValueError:
        return []
    if spec is None:
        return []
    return [Path(place) for place in spec.submodule_search_locations or filter(None, [spec.origin])]


def _has_installed(library: Distribution, place: Path) -> bool:
    """False for an editable install, whose code changes while its version does not."""
    return library.read_text("RECORD") is not None and place.parent == library.locate_file("")


def _pins(libraries: list[Distribution]) -> Iterator[str]:
    """The versions of these libraries, and of all that they require."""
    waiting, seen = list(libraries), set()
    while waiting:
        if (name := (library := waiting.pop()).name) in seen or name == "gridloop":
            continue
        seen.add(name)
        # One that was built from a folder or a repository may be built again with the same version.
        files = library.read_text("direct_url.json") and library.read_text("RECORD")
        yield f"{name} {library.version} {files or ''}"
        for requirement in map(Requirement, library.requires or ()):
            if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
                with suppress(PackageNotFoundError):
                    waiting.append(distribution(requirement.name))
