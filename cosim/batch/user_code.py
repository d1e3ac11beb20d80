"""What a user's classes and functions import from outside their own folder: other modules of theirs, and libraries."""

import re
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import Distribution, PackageNotFoundError, distribution
from typing import Any

from packaging.requirements import Requirement

from agents.config.user_modules import imports_of
from cosim.batch.input_bundle import digest_of
from cosim.results.libraries import library_versions

_REFERENCE = re.compile(r".+\.py:\w+|[^\W\d]\w*(\.\w+)*:[^\W\d]\w*")


def references_in(data: Any) -> Iterator[str]:
    """Each `file.py:NAME` and `module:NAME`, at any depth."""
    if isinstance(data, str) and _REFERENCE.fullmatch(data):
        yield data
    elif isinstance(data, dict | list):
        for value in data.values() if isinstance(data, dict) else data:
            yield from references_in(value)


def imports_digest(reference: str) -> str:
    """A hash of all that a user's class or function imports: libraries by their version, other modules by their code.

    The modules beside a `file.py` are left out, as they are among the run's files. Nothing is imported here.
    """
    imports = imports_of(reference, library_versions())
    code = (digest_of([name, path.read_bytes()]) for name, path in imports.elsewhere.items())
    return digest_of(sorted({*code, *_pins(imports.libraries)}))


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
