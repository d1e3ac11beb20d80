"""An ANDES or PSS/E file as rows of plain values.

ANDES is never given a case's path: it would take settings from the file, and open the other files that it names.
"""

import io
import json
import math
import zipfile
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pandas as pd

from cosim.dynamics.settings import LIBRARY
from cosim.grids.refusal import Refusal, limit_size, refusing, shown
from hil.spelling import suggest

BUNDLED = {"kundur": "kundur/kundur_full.xlsx", "ieee14": "ieee14/ieee14_full.xlsx"}
_BASES = ("mva", "freq")
Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class Case:
    tables: dict[str, Rows]
    """By the name of ANDES's model."""
    options: list[str]
    """The case's numeric settings of its models, as `PQ.p2p=1`."""


def read_case(grid: str, dyr: str | None = None) -> Case:
    """Raises Refusal with the cause and the remedy."""
    if find_spec("andes") is None:
        raise Refusal("needs ANDES, which is under the GPL; in gridloop's folder, run: pip install '.[dynamics]'")
    path = _bundled(grid.removeprefix(LIBRARY)) if grid.startswith(LIBRARY) else Path(grid)
    if (suffix := path.suffix.lower()) == ".dyr":
        raise Refusal("a .dyr file has no network; give the .raw file here, and this one as `dynamics.dyr`")
    if (suffix == ".raw") != (dyr is not None):
        raise Refusal("`dynamics.dyr` goes with a .raw file, and only with that; give both, or neither")
    with refusing(f"{path} cannot be read", "check that ANDES itself opens it"):
        for file in (path, Path(dyr or path)):
            if not file.is_file():
                raise Refusal(f"{file}: no such file; check the path")
            limit_size(file.stat().st_size, "the file")
        tables = _psse(path, dyr) if dyr else _workbook(path) if suffix == ".xlsx" else json.loads(path.read_bytes())
        settings = tables.pop("_config", [])
        options = [f"{row['section']}.{row['key']}={row['value']}" for row in settings if _is_of_the_grid(row)]
        return Case({name: [_given(row) for row in rows] for name, rows in tables.items() if rows}, options)


def _bundled(name: str) -> Path:
    if name.lower() not in BUNDLED:
        raise Refusal(f"there is no ANDES grid {name!r}; {suggest(name, BUNDLED)}, or give a file's path")
    import andes

    return Path(andes.get_case(BUNDLED[name.lower()]))


def _workbook(path: Path) -> dict[str, Rows]:
    content = io.BytesIO(path.read_bytes())
    limit_size(sum(part.file_size for part in zipfile.ZipFile(content).infolist()), "the unpacked file")
    sheets = pd.read_excel(content, sheet_name=None, engine="openpyxl")
    return {name: sheet.dropna(how="all").to_dict("records") for name, sheet in sheets.items()}


def _psse(raw: Path, dyr: str) -> dict[str, Rows]:
    """The parser evaluates only the formulas of ANDES's own table of PSS/E's models."""
    import andes
    import yaml
    from andes.io import psse

    system = andes.System(default_config=True, no_undill=True, no_output=True)
    if not psse.read(system, str(raw)) or not system.Bus.n:
        raise Refusal(f"{raw} is not a PSS/E case that ANDES reads; save it as version 32 or 33")
    complete = psse.read_add(system, dyr)
    known = yaml.safe_load(Path(psse.__file__).with_name("psse-dyr.yaml").read_bytes())
    if unknown := sorted(map(str, system.dyr_dict.keys() - known.keys())):
        raise Refusal(f"{dyr}: ANDES has no model {', '.join(unknown)}; replace or remove those records")
    if not complete:
        raise Refusal(f"{dyr} names a machine that {raw.name} lacks; mend its bus or its id")
    tables = {name: model.as_df(vin=True).to_dict("records") for name, model in system.models.items() if model.n}
    return tables | {"_config": [{"section": "System", "key": k, "value": getattr(system.config, k)} for k in _BASES]}


def _is_of_the_grid(row: dict[str, Any]) -> bool:
    """Those of the solvers and of the program itself are left out."""
    section = str(row["section"])
    if section in ("Runtime", "TDS", "PFlow", "EIG", "SE") or (section == "System" and row["key"] not in _BASES):
        return False
    try:
        return math.isfinite(float(row["value"]))
    except ValueError:
        raise Refusal(f"its setting {section}.{row['key']} is {shown(row['value'])}; give a number") from None


def _given(row: dict[str, Any]) -> dict[str, Any]:
    """A column with gaps reads as floats, and would no longer match the whole numbers that it refers to."""
    values = {key: value for key, value in row.items() if key != "uid" and value is not None and value == value}
    return {key: int(x) if isinstance(x, float) and x.is_integer() else x for key, x in values.items()}
