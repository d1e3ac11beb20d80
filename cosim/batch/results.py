"""A study's rows: `results.parquet`, the same as CSV, and `study.json`, which says how to read them."""

import json
import os
import shlex
import subprocess
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from cosim.batch.design import CONTROLLER_KEYS
from cosim.batch.expectations import Verdict, judge
from cosim.batch.input_bundle import software_versions
from cosim.batch.notes import collect_notes
from cosim.batch.plan import Plan
from cosim.batch.store import Store
from cosim.batch.study import VERSION, Expectation
from cosim.core.arguments import check_folder
from cosim.core.errors import InputError
from cosim.core.spreadsheets import FORMULA
from cosim.results.folder import flatten

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CHUNK = 500
OUTPUTS = ("study.json", "results.parquet", "results.csv", "report.html", "figures", "tables")
_FIRST = {"label": "", "seed": 0, "status": "", "error": ""}


class StudyResult:
    """A study's folder, for reading. `about` is its `study.json`. Raises InputError if it is damaged."""

    def __init__(self, folder: str | Path) -> None:
        check_folder("folder", folder)
        self.folder = Path(folder)
        try:
            self.about = json.loads((self.folder / "study.json").read_bytes())
            self.columns = pq.read_schema(self.folder / "results.parquet").names
            if self.about["version"] != VERSION:
                raise InputError(f"{folder}: is not a study of version {VERSION}, which this release reads")
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{folder}: its results are missing or damaged; run `gridloop batch` on it again"
            ) from error

    def table(self, *columns: str) -> pd.DataFrame:
        """A row for each run. With `columns`, only those of them that there are."""
        known = [name for name in dict.fromkeys(columns) if name in self.columns]
        return pq.ParquetFile(self.folder / "results.parquet").read(known or None, use_threads=False).to_pandas()

    def rows(self, *metrics: str) -> pd.DataFrame:
        """A row for each run, with only the columns that statistics of these metrics need."""
        return self.table(*_FIRST, "setting", "run", "steps_diverged", "missed", *self.about["varied"], *metrics)

    @cached_property
    def verdicts(self) -> list[Verdict]:
        """The study's expectations, judged."""
        expect = [Expectation.model_validate(each) for each in self.about["expect"]]
        rows = self.rows(*(each.metric for each in expect))
        return list(judge(expect, rows, self.about.get("scenarios_expect", False)))

    @cached_property
    def notes(self) -> list[str]:
        """The notes of all runs, each once."""
        return collect_notes(self.table("label", "notes"))

    def command(self, run: str) -> str:
        """The command line that repeats the run of that name alone."""
        return rerun_command(self.folder, run)

    def plot(self, key: str | None = None) -> "Figure":
        """Draw the controllers side by side as the report does, or against a varied `key`. Returns the figure."""
        from cosim.batch.report.notebook import plot_study

        return plot_study(self, key)

    def _overview(self, html: bool) -> str:
        from cosim.batch.report.notebook import study_overview

        return study_overview(self, html)

    def __repr__(self) -> str:
        return self._overview(html=False)

    def _repr_html_(self) -> str:
        return self._overview(html=True)


def rerun_command(folder: Path, run: str) -> str:
    words = ["gridloop", "run", str(folder / "runs" / run / "scenario.yaml")]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def _rows(plan: Plan, store: Store) -> Iterator[dict[str, Any]]:
    for case in plan.cases:
        for seed in case.seeds:
            run = case.run_name(seed)
            summary = flatten(store.summary(run) or {"status": "not run"})
            row = {key: "; ".join(value) if isinstance(value, list) else value for key, value in summary.items()}
            own = {"label": case.label, "seed": seed, "setting": case.setting, "run": run}
            yield row | case.columns | own | {"command": rerun_command(store.folder, run)}


def _schema(plan: Plan, store: Store) -> pa.Schema:
    kinds: dict[str, set[type]] = {key: set() for key in plan.cases[0].columns}
    kinds |= {key: {type(example)} for key, example in _FIRST.items()}
    for row in _rows(plan, store):
        for key, value in row.items():
            kinds.setdefault(key, set()).add(type(value))

    def kind_of(found: set[type]) -> pa.DataType:
        if (found := found - {type(None)}) in ({bool}, {int}):
            return pa.bool_() if bool in found else pa.int64()
        return pa.float64() if found <= {int, float} else pa.string()

    return pa.schema({key: kind_of(found) for key, found in kinds.items()})


def as_text(frame: pd.DataFrame) -> pd.DataFrame:
    """The table for CSV, with an apostrophe before any text that a spreadsheet would take for a formula."""
    cells = set(frame.select_dtypes(["object", "string"]).to_numpy(object).ravel().tolist())
    has_formula = any(isinstance(cell, str) and FORMULA.match(cell) for cell in cells)
    return frame.replace(FORMULA, r"'\1", regex=True) if has_formula else frame


def write_results(plan: Plan, store: Store) -> StudyResult:
    """Writes a row for each run, in chunks so that memory stays flat. Outdated results go to `earlier/` first."""
    folder, schema, rows = store.folder, _schema(plan, store), _rows(plan, store)
    texts = [field.name for field in schema if field.type == pa.string()]
    with (
        pq.ParquetWriter(folder / ".results.parquet", schema) as parquet,
        open(folder / ".results.csv", "w", encoding="utf-8", newline="") as csv,
    ):
        while chunk := list(islice(rows, CHUNK)):
            for row in chunk:
                row.update({key: str(row[key]) for key in texts if row.get(key) is not None})
            parquet.write_table(table := pa.Table.from_pylist(chunk, schema))
            frame = table.to_pandas(use_threads=False)
            frame.assign(**as_text(frame[texts].astype("string"))).to_csv(csv, header=not csv.tell(), index=False)

    study, cases = plan.study, {case.input_hash[:16] for case in plan.cases}
    if _outdated(folder):
        for name in OUTPUTS:
            store.put_aside(folder / name)
    about = {
        "version": VERSION,
        "name": study.name,
        "varied": list(plan.cases[0].columns),
        "plotted": [key for key in plan.cases[0].columns if key not in (*CONTROLLER_KEYS, "sample")],
        "sampled": list(study.sample.ranges) if study.sample else [],
        "baseline": study.baseline or plan.labels[0],
        "expect": [each.model_dump(mode="json") for each in study.expect],
        "scenarios_expect": any(json.loads(case.scenario).get("expect") for case in plan.cases),
        "other_runs": sum(name.partition("-")[0] not in cases for name in os.listdir(store.runs)),
        "study": study.model_dump(mode="json", exclude_unset=True),
        "versions": software_versions(),
    }
    (folder / ".study.json").write_text(json.dumps(about, indent=2), "utf-8")
    for name in OUTPUTS[:3]:
        (folder / f".{name}").replace(folder / name)
    return StudyResult(folder)


def _outdated(folder: Path) -> bool:
    try:
        old, new = (
            pq.read_table(folder / name, columns=["run", "status"]) for name in ("results.parquet", ".results.parquet")
        )
    except (OSError, ValueError):
        return False
    finished = (run for run, status in zip(*old.to_pydict().values(), strict=True) if status != "not run")
    return not set(new["run"].to_pylist()).issuperset(finished)
