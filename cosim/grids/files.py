"""A user's grid file as a pandapower network. Opening one runs no code and imports nothing that it names."""

from collections.abc import Callable
from pathlib import Path

import pandapower as pp

from cosim.grids.checks import check_net
from cosim.grids.errors import GridFileError, limit_size, wrap_errors
from cosim.grids.excel import parse_excel
from cosim.grids.jsonfile import parse_json
from cosim.grids.matpower import parse_m, parse_mat
from cosim.grids.opendss.detection import is_feeder
from cosim.grids.opendss.reader import read_feeder

__all__ = ["READERS", "check_net", "read_grid"]

READERS: dict[str, Callable[[bytes], pp.pandapowerNet]] = {
    ".json": parse_json,
    ".xlsx": parse_excel,
    ".m": parse_m,
    ".mat": parse_mat,
}


def read_grid(path: str | Path, phases: int = 1) -> pp.pandapowerNet:
    """The checked network in a file, in the installed pandapower's format. Raises GridFileError, a ValueError."""
    path = Path(path)
    try:
        net = _feeder(path, phases) if is_feeder(path.name) else _reader(path.suffix.lower())(_content(path))
        check_net(net, phases)
    except GridFileError as error:
        raise GridFileError(f"{path}: {error}") from error
    return net


def _feeder(path: Path, phases: int) -> pp.pandapowerNet:
    if phases != 3:
        raise GridFileError("an OpenDSS feeder is always solved phase by phase; set `phases: 3`")
    with wrap_errors("not a usable OpenDSS feeder", "correct it until OpenDSS solves it"):
        return read_feeder(path)


def _reader(suffix: str) -> Callable[[bytes], pp.pandapowerNet]:
    if suffix in (".p", ".pkl", ".pickle"):
        raise GridFileError(
            "a pickle can run code when it is opened; if you trust it, convert it with "
            'pandapower.to_json(pandapower.from_pickle(FILE), "grid.json")'
        )
    if suffix not in READERS:
        raise GridFileError(
            "unknown kind of grid file; use pandapower's .json or .xlsx, MATPOWER's .m or .mat, or OpenDSS's .dss"
        )
    return READERS[suffix]


def _content(path: Path) -> bytes:
    with wrap_errors("cannot be read", "check the path and its permissions"):
        if not path.is_file():
            raise GridFileError(f"{'not a plain file' if path.exists() else 'no such file'}; check the path")
        limit_size(path.stat().st_size, "the file")
        content = path.read_bytes()
    if not content:
        raise GridFileError("the file is empty; save the grid again")
    return content
