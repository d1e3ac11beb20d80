"""Hashes of the files that are sent to a worker, and the software versions that a worker must have."""

import hashlib
from collections.abc import Iterable
from functools import cache
from importlib.metadata import version
from pathlib import Path

from agents.config.user_modules import PACKAGES
from cosim.results.libraries import library_versions

MAX_BYTES = 2**30
_NO_RESULTS = {"report", "examples", "cli", "kit", "deploy"}


def digest_of(parts: Iterable[bytes | str]) -> str:
    """The SHA-256 of a sequence of parts, as 64 hexadecimal digits."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return digest.hexdigest()


@cache
def software_versions() -> dict[str, str]:
    """The versions that can change a result, by library. gridloop's has a hash of its code and shipped models."""
    top = Path(__file__).parents[2]
    paths = [path for name in PACKAGES for path in sorted((top / name).rglob("*"))]
    kept = (
        path
        for path in paths
        if path.suffix in (".py", ".onnx", ".json") and not _NO_RESULTS & set(path.relative_to(top).parts)
    )
    code = digest_of(path.read_bytes().replace(b"\r\n", b"\n") for path in kept)
    return {"gridloop": f"{version('gridloop')}+{code[:8]}"} | library_versions()
