"""A host's environments. Sent to the host: standard library only, and paths are relative to the host's folder.

`libraries/ID` has the large packages, which seldom change. `releases/ID` has gridloop and the user's code, and
imports the rest from `libraries/ID`. So an upgrade is quick, and never changes the files of a running service.
"""

import os
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from cosim.deploy.host_commands import RemoteHelperError, call

INCOMING, LIBRARIES, RELEASES = Path("incoming"), Path("libraries"), Path("releases")
INSTALL_S = 1800
_COMPLETE = "whole"
_SITE = "lib/python{}.{}/site-packages".format(*sys.version_info)


def complete_installs(kind: Path) -> list[str]:
    """The names of the finished installs under LIBRARIES or RELEASES whose Python still exists."""
    return [path.parent.name for path in kind.glob(f"*/{_COMPLETE}") if (path.parent / "bin/python").exists()]


def install_libraries(name: str, pip: str, wheels: Sequence[str]) -> None:
    """Creates the environment `libraries/name`. `pip` and `wheels` are file names under INCOMING."""
    _environment(LIBRARIES / name, pip, wheels)
    (LIBRARIES / name / _COMPLETE).touch()


def install_release(
    name: str,
    libraries: str,
    pip: str,
    wheels: Sequence[str],
    files: Mapping[str, bytes],
    smoke_test_arguments: Sequence[str],
) -> None:
    """Creates the environment `releases/name` on top of `libraries`. It is deleted if its smoke test fails."""
    _environment(folder := RELEASES / name, pip, wheels)
    borrowed = os.path.relpath(LIBRARIES / libraries / _SITE, folder / _SITE)
    (folder / _SITE / "libraries.pth").write_text(f"{borrowed}\n")
    write_files(folder, files)
    try:
        call(folder / "bin/python", "-P", "-m", "cosim.deploy.smoke_test", *smoke_test_arguments, within_s=INSTALL_S)
    except RemoteHelperError as error:
        shutil.rmtree(folder)
        raise RemoteHelperError(
            f"the new version does not work there: {error}; fix that, or add what it lacks to `packages`"
        ) from None
    (folder / _COMPLETE).touch()


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def keep_only(kind: Path, names: Iterable[str]) -> None:
    """Deletes everything in the folder `kind`, except for `names`."""
    for path in set(kind.glob("*")) - {kind / name for name in names}:
        shutil.rmtree(path, ignore_errors=True)


def _environment(folder: Path, pip: str, wheels: Sequence[str]) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    # Debian's Python has no pip of its own, so pip runs from its wheel. Python compiles only what is imported.
    options = "--isolated", "--no-index", "--no-deps", "--no-compile", "--no-cache-dir", "--disable-pip-version-check"
    try:
        call(base_python(), "-I", "-m", "venv", "--without-pip", folder)
        paths = [INCOMING / wheel for wheel in wheels]
        call(folder / "bin/python", "-I", INCOMING / pip / "pip", "install", *options, *paths, within_s=INSTALL_S)
    except RemoteHelperError as error:
        shutil.rmtree(folder, ignore_errors=True)
        raise RemoteHelperError(f"the install failed: {error}; fix that, and try again") from None


def base_python() -> str:
    """The path of this Python interpreter, outside any virtual environment."""
    return os.path.realpath(sys.executable)
