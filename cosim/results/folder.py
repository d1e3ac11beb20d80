"""A run folder, as Python sees it."""

import json
import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from cosim.errors import InputError
from hil.spelling import suggest

VERSION = 1


class Result:
    """A run that has ended, well or not."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.summary = self.read_json("summary.json")
        if self.summary.get("version") != VERSION or "cost_eur" not in self.summary:
            raise InputError(f"{folder}: is not a run folder of version {VERSION}, which this release reads")

    def read_json(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads((self.folder / name).read_bytes()))
        except OSError as error:
            raise InputError(f"{self.folder}: has no {name}; name the folder of a run that has ended") from error
        except (ValueError, TypeError) as error:
            raise InputError(f"{self.folder / name}: is damaged ({error}); run the scenario again") from error

    @property
    def tables(self) -> list[str]:
        return sorted({part.parent.name for part in self.folder.glob("*/part-*.parquet")})

    def table(self, name: str) -> pd.DataFrame:
        return pa.concat_tables(self.parts(name)).to_pandas()

    def parts(self, name: str, columns: list[str] | None = None) -> Iterator[pa.Table]:
        """A table piece by piece, in order of time, for runs too long to hold in memory."""
        if not (paths := sorted((self.folder / name).glob("part-*.parquet"))):
            raise InputError(f"{self.folder}: has no table {name!r}; {suggest(name, self.tables)}")
        for path in paths:
            try:
                yield pq.ParquetFile(path).read(columns, use_threads=False)
            except (OSError, pa.ArrowException) as error:
                raise InputError(f"{path}: is damaged ({error}); run the scenario again") from error

    @property
    def missed(self) -> list[str]:
        """The scenario's expectations that were not met, in words."""
        return self.summary["missed"]


def flatten(data: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested keys joined with dots, as in `cost_eur.total`."""
    flat: dict[str, Any] = {}
    for key, value in data.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat


def claim_folder(out: str | Path | None, name: str) -> Path:
    """A new or empty folder, which no other run can then take."""
    if out is None:
        stem = f"{re.sub(r'[^A-Za-z0-9_-]+', '-', name).strip('-')[:60]}-{datetime.now():%Y%m%d-%H%M%S}"
        taken = len(list(Path("runs").glob(f"{stem}*")))
        out = Path("runs", f"{stem}-{taken + 1}" if taken else stem)
    folder = Path(out)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise FileExistsError
        (folder / "scenario.yaml").touch(exist_ok=False)
    except FileExistsError as error:
        raise InputError(f"{folder}: is already in use, and is never overwritten; choose another --out") from error
    except OSError as error:
        raise InputError(f"{folder}: cannot be written: {error.strerror}; choose another --out") from error
    return folder
