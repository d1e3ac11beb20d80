"""An ANDES or PSS/E file as rows of plain values.

ANDES is never given a case's path: it would take settings from the file, and open the other files that it names.
"""

import io
import json
import math
import zipfile
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pandas as pd

from agents.config.extras import how_to_install
from agents.config.suggestions import suggest
from cosim.grids.errors import GridFileError, limit_size, shown, wrap_errors
from cosim.models.dynamic.detection import LIBRARY
from cosim.models.dynamic.psse.dyr import dynamic_tables
from cosim.models.dynamic.psse.raw import RawNetwork

BUNDLED = {"kundur": "kundur/kundur_full.xlsx", "ieee14": "ieee14/ieee14_full.xlsx"}
_BASES = ("mva", "freq")
Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class DynamicCase:
    """The data of a dynamic grid, as rows for each of ANDES's models."""

    tables: dict[str, Rows]
    """By the name of ANDES's model."""
    options: list[str]
    """The case's numeric settings of its models, as `PQ.p2p=1`."""
    hold_q_limits: bool = False
    """Whether its power flow keeps generators within their reactive power limits, as that of PSS/E does."""
    notes: list[str] = field(default_factory=list)
    """What the file holds that has no effect."""

    def setting(self, name: str) -> float | None:
        """The value of a setting such as `System.freq`, if the case gives it."""
        values = [value for key, _, value in (option.partition("=") for option in self.options) if key == name]
        return float(values[-1]) if values else None


def read_case(grid: str, dyr: str | None = None) -> DynamicCase:
    """The case of a library name (`andes:kundur`) or a file. A .raw file needs its `dyr`. Raises GridFileError."""
    if find_spec("andes") is None:
        raise GridFileError(f"needs ANDES, which is under the GPL; {how_to_install('dynamics')}")
    path = _bundled(grid.removeprefix(LIBRARY)) if grid.startswith(LIBRARY) else Path(grid)
    if (suffix := path.suffix.lower()) == ".dyr":
        raise GridFileError("a .dyr file has no network; give the .raw file here, and this one as `dynamics.dyr`")
    if (suffix == ".raw") != (dyr is not None):
        raise GridFileError("`dynamics.dyr` goes with a .raw file, and only with that; give both, or neither")
    with wrap_errors(f"{path} cannot be read", "check that ANDES itself opens it"):
        for file in (path, Path(dyr or path)):
            if not file.is_file():
                raise GridFileError(f"{file}: no such file; check the path")
            limit_size(file.stat().st_size, "the file")
        if dyr:
            return _psse(path, Path(dyr))
        tables = _workbook(path) if suffix == ".xlsx" else json.loads(path.read_bytes())
        settings = tables.pop("_config", [])
        options = [f"{row['section']}.{row['key']}={row['value']}" for row in settings if _is_grid_setting(row)]
        return DynamicCase(_without_blanks(tables), options)


def _bundled(name: str) -> Path:
    if name.lower() not in BUNDLED:
        raise GridFileError(f"there is no ANDES grid {name!r}; {suggest(name, BUNDLED)}, or give a file's path")
    import andes

    return Path(andes.get_case(BUNDLED[name.lower()]))


def _workbook(path: Path) -> dict[str, Rows]:
    content = io.BytesIO(path.read_bytes())
    limit_size(sum(part.file_size for part in zipfile.ZipFile(content).infolist()), "the unpacked file")
    sheets = pd.read_excel(content, sheet_name=None, engine="openpyxl")
    return {name: sheet.dropna(how="all").to_dict("records") for name, sheet in sheets.items()}


def _psse(raw: Path, dyr: Path) -> DynamicCase:
    network = RawNetwork(raw)
    tables = {**network.tables, **dynamic_tables(dyr, network)}
    options = [f"System.mva={network.base_mva}", f"System.freq={network.f_hz}"]
    return DynamicCase(_without_blanks(tables), options, hold_q_limits=True, notes=network.notes)


def _is_grid_setting(row: dict[str, Any]) -> bool:
    """Whether a setting describes the grid, and not ANDES's solvers or the program itself."""
    section = str(row["section"])
    if section in ("Runtime", "TDS", "PFlow", "CPF", "EIG", "SE") or (section == "System" and row["key"] not in _BASES):
        return False
    try:
        return math.isfinite(float(row["value"]))
    except ValueError:
        raise GridFileError(f"its setting {section}.{row['key']} is {shown(row['value'])}; give a number") from None


def _without_blanks(tables: dict[str, Rows]) -> dict[str, Rows]:
    return {name: [_given(row) for row in rows] for name, rows in tables.items() if rows}


def _given(row: dict[str, Any]) -> dict[str, Any]:
    """The row without its blanks. pandas reads a column with blanks as floats, so whole numbers become ints again."""
    values = {key: value for key, value in row.items() if key != "uid" and value is not None and value == value}
    return {key: int(x) if isinstance(x, float) and x.is_integer() else x for key, x in values.items()}
