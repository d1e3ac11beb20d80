"""Makes wheels of what is installed here: gridloop as it runs, and libraries that fit a host as they are."""

import base64
import csv
import hashlib
import io
import shutil
import zipfile
from collections.abc import Mapping
from functools import cache
from importlib.metadata import Distribution, distribution
from importlib.resources import files
from pathlib import Path

from packaging.tags import Tag, parse_tag
from packaging.utils import canonicalize_name

_INSTALLER_FILES = ("INSTALLER", "REQUESTED", "RECORD", "direct_url.json")
_PURE = "Wheel-Version: 1.0\nGenerator: gridloop\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def _stem(package: Distribution) -> str:
    return f"{canonicalize_name(package.name).replace('-', '_')}-{package.version}"


@cache
def own_files() -> dict[str, bytes]:
    """The files of gridloop's wheel, by path. From a checkout they lack the deployment templates."""
    folders = {name: name for name in ("agents", "cosim", "hil")} | {"cosim/examples": "cosim.examples"}
    found = {}
    for place, package in folders.items():
        top = Path(str(files(package)))
        for path in sorted(top.rglob("*")):
            parts = path.relative_to(top).parts
            if not any(part.startswith((".", "__pycache__", "runs")) for part in parts[:-1]) and path.is_file():
                found["/".join((place, *parts))] = path.read_bytes()
    own = distribution("gridloop")
    info = {"METADATA": own.read_text("METADATA") or own.read_text("PKG-INFO") or "", "WHEEL": _PURE}
    info["entry_points.txt"] = own.read_text("entry_points.txt") or ""
    return found | {f"{_stem(own)}.dist-info/{name}": text.encode() for name, text in info.items()}


def pack_own(folder: Path) -> Path:
    """Writes the wheel of the running gridloop into `folder`, and returns its path."""
    stem = _stem(distribution("gridloop"))
    with zipfile.ZipFile(path := folder / f"{stem}-py3-none-any.whl", "w", zipfile.ZIP_DEFLATED) as wheel:
        rows = []
        for name, content in own_files().items():
            wheel.writestr(name, content)
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
            rows.append([name, f"sha256={digest}", str(len(content))])
        _record(wheel, f"{stem}.dist-info", rows)
    return path


def tags_of(package: Distribution) -> frozenset[Tag]:
    """An installed package's wheel tags; empty if it did not come as a wheel.

    conda's builds, for one, need libraries from outside their folder.
    """
    if (package.read_text("INSTALLER") or "").strip() == "conda" or not package.read_text("RECORD"):
        return frozenset()
    lines = (package.read_text("WHEEL") or "").splitlines()
    return frozenset(tag for line in lines if line.startswith("Tag:") for tag in parse_tag(line[4:].strip()))


def repack(package: Distribution, tag: Tag, folder: Path) -> Path:
    """An installed package as a wheel in `folder`. It is not compressed, as a small host is slow to unpack."""
    path, rows, info = folder / f"{_stem(package)}-{tag}.whl", [], ""
    with zipfile.ZipFile(path, "w") as wheel:
        for row in filter(None, csv.reader((package.read_text("RECORD") or "").splitlines())):
            top, _, rest = row[0].partition("/")
            if top.endswith(".dist-info") and rest in _INSTALLER_FILES:
                info = top
            elif top not in ("..", "") and "__pycache__" not in row[0]:
                entry = zipfile.ZipInfo.from_file(
                    source := str(package.locate_file(row[0])), row[0], strict_timestamps=False
                )
                with open(source, "rb") as file, wheel.open(entry, "w") as packed:
                    shutil.copyfileobj(file, packed, 2**20)
                rows.append(row)
        _record(wheel, info, rows)
    return path


def _record(wheel: zipfile.ZipFile, info: str, rows: list[list[str]]) -> None:
    csv.writer(text := io.StringIO()).writerows([*rows, [f"{info}/RECORD", "", ""]])
    wheel.writestr(f"{info}/RECORD", text.getvalue())


def content_hash(*parts: str | bytes | Mapping[str, bytes] | Mapping[str, str]) -> str:
    """12 hexadecimal digits of the SHA-256 of all parts."""
    digest = hashlib.sha256()
    for part in parts:
        for piece in [x for pair in sorted(part.items()) for x in pair] if isinstance(part, Mapping) else [part]:
            digest.update(hashlib.sha256(piece if isinstance(piece, bytes) else str(piece).encode()).digest())
    return digest.hexdigest()[:12]
