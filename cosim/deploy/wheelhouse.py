"""The wheels for each host, in the versions that this machine has. They are cached, so hosts need no internet."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import Distribution, PackageNotFoundError, PathDistribution, distribution
from pathlib import Path

import platformdirs
from filelock import FileLock
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename

from cosim.deploy.platforms import Platform
from cosim.deploy.session import HostError
from cosim.deploy.wheel_builder import content_hash, repack, tags_of
from cosim.results.libraries import library_versions

PIP_S = 1800
CACHE_VARIABLE = "GRIDLOOP_WHEELS"
_GENERATED_FOLDERS = ("build", "dist", "runs", "__pycache__", "venv")


@dataclass(frozen=True)
class Library:
    """One third-party package that a host needs."""

    pin: str
    """The name and the version, with a hash for a local build. Equal pins mean equal files."""
    package: Distribution
    wheel: Path | None = None
    """A downloaded wheel, if no version that the host can use is installed on this machine."""


def read_wheel(path: Path) -> Distribution:
    """The metadata of a wheel file. Raises HostError if it is not a wheel."""
    try:
        return PathDistribution(next(p for p in zipfile.Path(path).iterdir() if p.name.endswith(".dist-info")))
    except (zipfile.BadZipFile, StopIteration):
        raise HostError(f"{path} is not a wheel; build it again, or delete it") from None


class Wheelhouse:
    """The cache of wheels on this machine."""

    def __init__(self) -> None:
        self._folder = Path(os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_path("gridloop") / "wheels")
        self._folder.mkdir(parents=True, exist_ok=True)

    def libraries(self, wanted: Iterable[str], platform: Platform) -> list[Library]:
        """These requirements and all that they need on that platform, except gridloop."""
        found: dict[str, Library] = {}
        waiting, seen = [(text, "") for text in wanted], set()
        while waiting:
            text, extra = waiting.pop(0)
            name = canonicalize_name((requirement := Requirement(text)).name)
            applies = requirement.marker is None or requirement.marker.evaluate(platform.markers | {"extra": extra})
            if not applies or name == "gridloop":
                continue
            library = found[name] = found.get(name) or self._library(requirement, platform)
            if not requirement.specifier.contains(library.package.version, prereleases=True):
                raise HostError(
                    f"it needs {text}, but would get {library.package.version}; install that on this machine first"
                )
            for extra in {"", *requirement.extras}:
                if (name, extra) not in seen:
                    seen.add((name, extra))
                    waiting += [(each, extra) for each in library.package.requires or ()]
        return [found[name] for name in sorted(found)]

    def _library(self, requirement: Requirement, platform: Platform) -> Library:
        try:
            package = distribution(requirement.name)
        except PackageNotFoundError:
            return self._newest(requirement, platform)
        if not SpecifierSet(pythons := package.metadata["Requires-Python"] or "").contains(platform.python):
            if canonicalize_name(package.name) in (*library_versions(), "dask", "distributed"):
                raise HostError(
                    f"{package.name} {package.version} needs Python {pythons}, and it has {platform.python};"
                    " install such a one, and name it as the host's `python`"
                )
            return self._newest(requirement, platform)
        origin = json.loads(package.read_text("direct_url.json") or "{}")
        if origin.get("dir_info", {}).get("editable"):
            raise HostError(f"{package.name} is an editable install here; list its folder in `packages`")
        own = content_hash(package.read_text("RECORD") or "") if origin else ""
        return Library(f"{package.name}=={package.version} {own}", package)

    def _newest(self, requirement: Requirement, platform: Platform) -> Library:
        wheel = self._download(f"{requirement.name}{requirement.specifier}", platform)
        return Library(wheel.name, read_wheel(wheel), wheel)

    def wheel(self, library: Library, platform: Platform) -> Path:
        """A library's wheel for that platform: repacked from this machine's install if that fits, else downloaded."""
        package = library.package
        if library.wheel is not None:
            return library.wheel
        if not (fitting := tags_of(package) & platform.tags):
            return self._download(f"{package.name}=={package.version}", platform)
        tag = min(fitting, key=str)
        return self._cached(
            f"{package.name}-{content_hash(library.pin, str(tag))}", lambda to: repack(package, tag, to)
        )

    def own_package(self, path: Path, platform: Platform) -> Path:
        """The wheel of a user's project, or that wheel itself."""
        if path.is_dir():
            sources = {str(file): file.read_bytes() for file in _sources(path)}
            path = self._cached(f"project-{content_hash(sources)}", lambda to: _build(path, to))
        with suppress(ValueError):
            if parse_wheel_filename(path.name)[3] & platform.tags:
                return path
        raise HostError(f"{path.name} is not for {platform}; list a wheel that is, in the host's own `packages`")

    def _download(self, requirement: str, platform: Platform) -> Path:
        def download(to: Path) -> None:
            target = [f"--platform={name}" for name in platform.names] + [f"--python-version={platform.python}"]
            options = [
                "--retries=2",
                "--no-deps",
                "--only-binary=:all:",
                "--implementation=cp",
                *target,
                "--dest",
                str(to),
            ]
            if said := _pip("download", *options, "--", requirement):
                raise HostError(
                    f"this machine got no wheel of {requirement} for {platform} ({said});"
                    " if it has no internet now, run `gridloop deploy fetch` where it has"
                )

        kind = content_hash(requirement, str(platform))
        return self._cached(f"{Requirement(requirement).name}-{kind}", download)

    def _cached(self, name: str, make: Callable[[Path], object]) -> Path:
        folder = self._folder / name
        with FileLock(self._folder / f"{name}.lock", timeout=2 * PIP_S):
            if not any(map(_is_intact, folder.glob("*.whl"))):
                with tempfile.TemporaryDirectory(dir=self._folder) as partial:
                    make(Path(partial))
                    shutil.rmtree(folder, ignore_errors=True)
                    folder.mkdir(exist_ok=True)
                    wheel = next(Path(partial).glob("*.whl"))
                    wheel.replace(folder / wheel.name)
        return next(folder.glob("*.whl"))


def _is_intact(wheel: Path) -> bool:
    """Whether every file in a wheel matches its checksum."""
    try:
        with zipfile.ZipFile(wheel) as archive:
            return archive.testzip() is None
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError):
        return False


def _skipped(folder: str, names: Sequence[str]) -> list[str]:
    return [name for name in names if name.startswith(".") or name.endswith(".egg-info") or name in _GENERATED_FOLDERS]


def _sources(project: Path) -> Iterable[Path]:
    for folder, inner, names in os.walk(project):
        inner[:] = set(inner) - set(_skipped(folder, inner))
        yield from filter(Path.is_file, (Path(folder, name) for name in names))


def _build(project: Path, to: Path) -> None:
    """Builds a project's wheel from a copy, so that the user's folder stays clean and no old build is included."""
    copy = shutil.copytree(project, to / "project", ignore=_skipped, ignore_dangling_symlinks=True)
    if said := _pip("wheel", "--no-deps", "--wheel-dir", str(to), str(copy)):
        raise HostError(f"{project} does not build ({said}); build its wheel yourself, and list that in `packages`")


def _pip(*arguments: str) -> str:
    """Runs pip. Returns its last error line, or an empty text if it succeeded."""
    command = [sys.executable, "-P", "-m", "pip", "--disable-pip-version-check", "--no-input", *arguments]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=PIP_S)
    except subprocess.TimeoutExpired:
        return f"pip did not end within {PIP_S} s"
    return (done.stderr.strip().rpartition("\n")[2][-300:] or "pip failed") if done.returncode else ""
