"""An FMU's ZIP archive, which is checked before anything is taken from it."""

import stat
import zipfile
from pathlib import Path, PurePosixPath

MAX_FILES = 100_000
MAX_BYTES = 4 * 2**30
MAX_DESCRIPTION_BYTES = 256 * 2**20
DESCRIPTION = "modelDescription.xml"
_PARSED = (DESCRIPTION, "sources/buildDescription.xml")
_AGAIN = "export the FMU again"


class FmuError(Exception):
    """What is wrong with an FMU or its use, with the remedy."""


def file_names(path: str) -> set[str]:
    """The names in the archive. Raises FmuError if it is not safe to unpack."""
    with _opened(path) as archive:
        return set(archive.namelist())


def unpack(path: str, folder: Path) -> None:
    """Unpacks the archive into an empty folder. Raises FmuError."""
    with _opened(path) as archive:
        for member in archive.infolist():
            try:
                # zipfile writes no more than the size that the member declares.
                target = Path(archive.extract(member, folder))
            except Exception as error:
                raise FmuError(f"{member.filename!r:.100} cannot be unpacked ({error})") from error
            if member.external_attr >> 16 & stat.S_IXUSR:  # Some FMUs start a program that they bring.
                target.chmod(0o700)


def _opened(path: str) -> zipfile.ZipFile:
    if not Path(path).is_file():
        raise FmuError("there is no such file; paths are relative to the scenario file")
    try:
        archive = zipfile.ZipFile(path)
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile) as error:
        raise FmuError(f"cannot be read as a ZIP archive, which every FMU is ({error}); {_AGAIN}") from error
    if refusal := _refusal(archive.infolist()):
        archive.close()
        raise FmuError(refusal)
    return archive


def _refusal(members: list[zipfile.ZipInfo]) -> str:
    if len(members) > MAX_FILES or sum(member.file_size for member in members) > MAX_BYTES:
        return f"unpacks to more than the limit of {MAX_FILES:,} files or {MAX_BYTES >> 30} GiB"
    for member in members:
        name = member.filename
        if name.startswith("/") or ".." in PurePosixPath(name).parts or ":" in name or "\\" in name:
            return f"holds the path {name!r:.100}, which may lead out of its folder; {_AGAIN}"
        if stat.S_ISLNK(member.external_attr >> 16):
            return f"holds the symbolic link {name!r:.100}; pack the file itself in its place"
        if member.flag_bits & 1:
            return "is encrypted; export it without a password"
        if name in _PARSED and member.file_size > MAX_DESCRIPTION_BYTES:
            return f"has a {name} of more than the limit of {MAX_DESCRIPTION_BYTES >> 20} MiB"
    if not any(member.filename == DESCRIPTION for member in members):
        return f"has no {DESCRIPTION} at its top level; pack the contents of the FMU's folder, and not the folder"
    return ""
