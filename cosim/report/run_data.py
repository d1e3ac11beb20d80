"""A run's data for its page. `series` gives values over time, and `frame` those of all elements in one step."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import cached_property
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
from pydantic import ValidationError

from agents.config.base import parse_seconds
from agents.grid.arrays import Floats, Ints
from agents.grid.signals import PHASE_SIGNALS, SIGNAL_TABLE, Use
from cosim.core.clock import Clock, to_ms
from cosim.core.errors import InputError
from cosim.report import diagram
from cosim.report.derived_violations import derived_violations
from cosim.report.diagnosis_file import read_diagnosis
from cosim.report.downsample import Envelope, bucket_edges
from cosim.report.panels import View, curves_of, reduce
from cosim.report.recorded import SETPOINT, SIGNAL, Recorded
from cosim.report.views.diagnosis import diagnosis
from cosim.report.views.dynamics import dynamics
from cosim.report.views.overview import BRANCHES, overview
from cosim.report.views.phases import phases
from cosim.report.views.realtime import realtime
from cosim.report.views.signals import signals
from cosim.results.folder import RunFolder
from cosim.results.violations import TABLE
from cosim.scenario.document import parse_document
from cosim.scenario.model import Time

MAX_SERIES = 500
_SIGNALS = {signal.key: signal for signal in (*SIGNAL_TABLE, *PHASE_SIGNALS)}


class RunData:
    """Reads a run's folder for plotting. Raises InputError if the folder lacks what that needs."""

    def __init__(self, result: RunFolder) -> None:
        # The scenario is read as plain data: loading it would import the classes that it names.
        self.result, path = result, result.folder / "scenario.yaml"
        if result.folder.resolve().parent.name == "runs" and result.tables == ["events"]:
            raise InputError(f"{result.folder}: its study kept no tables; for a page, do: gridloop run {path}")
        try:
            self.scenario = parse_document(path.read_bytes(), str(path)).data
            time = Time.model_validate(self.scenario["time"])
        except (OSError, KeyError, TypeError, ValidationError) as error:
            raise InputError(f"{path}: is missing, or not as the run wrote it; run the scenario again") from error
        assert isinstance(time.start, datetime)
        zone = ZoneInfo(time.zone)
        self.clock = Clock(to_ms(time.start, zone), round(time.step * 1000), self.steps, zone)
        period_s = parse_seconds(self.scenario["controller"].get("period", self.scenario["time"]["step"]))
        self.recorded = Recorded(result, self.clock, max(round(period_s / time.step), 1))
        self.layout = result.read_json("layout.json")
        if "max_loading_percent" not in self.layout:  # The scenario's single limit then applies.
            limit, index = self.scenario["objective"]["max_loading_percent"], self.recorded.index
            self.layout["max_loading_percent"] = {table: [limit] * len(index.get(table, ())) for table in BRANCHES}
        self.is_dynamic = "machines" in self.layout

    @property
    def steps(self) -> int:
        """The number of finished steps, which grows while the run goes on."""
        return self.result.summary["steps"]

    @property
    def label(self) -> str:
        """The controller's name."""
        return self.result.summary["controller"].rpartition(":")[2]

    @cached_property
    def diagnosis(self) -> dict[str, Any] | None:
        """The run's `diagnosis.json`, if it has one."""
        return read_diagnosis(self.result.folder) if "diagnosis" in self.result.summary else None

    @cached_property
    def views(self) -> list[View]:
        """The views that this run has. The first is its overview."""
        recorded, layout = self.recorded, self.layout
        views = [dynamics(layout) if self.is_dynamic else overview(recorded, layout)]
        views += [phases(layout)] if recorded.width("bus.vm_a_pu") else []
        views += [signals(recorded)] if recorded.signals else []
        views += [diagnosis(self.diagnosis, self.steps)] if "diagnosis" in recorded.columns else []
        return views + ([realtime(recorded, self.result.summary)] if "pace" in recorded.columns else [])

    @cached_property
    def keys(self) -> list[str]:
        """The quantities that have a value for each element of a table."""
        recorded = self.recorded
        columns = [f"{table}.{column}" for table in recorded.of_elements for column in recorded.columns[table]]
        setpoints = [f"{SETPOINT}:{key}" for key in columns if _may_be_commanded(key)]
        logged = [key for name in recorded.signals if recorded.elements_of(key := f"{SIGNAL}:{name}")]
        return [key for key in (*columns, *setpoints, *logged) if recorded.width(key) or not self.steps]

    def about_grid(self) -> dict[str, Any]:
        """The page's description of the grid and the clock, which all runs of a page share."""
        with self._grid() as document:
            return {
                "clock": about_clock(self.clock, relative=self.is_dynamic),
                "elements": self._elements(document),
                "arrangements": diagram.arrangements(document, self.layout),
                "f_hz": self.layout.get("f_hz"),
                "units": {key: signal.unit for key, signal in _SIGNALS.items()},
            }

    def violations(self) -> list[pa.Table]:
        """The parts of the table `violations`. For a folder without one, they are derived from the other tables."""
        return list(self.result.parts(TABLE)) if TABLE in self.result.tables else self._derived_violations

    @cached_property
    def _derived_violations(self) -> list[pa.Table]:
        with self._grid() as document:
            elements = self._elements(document)
        return list(derived_violations(self.recorded, elements, self.steps)) if self.recorded.width("bus.vm_pu") else []

    @contextmanager
    def _grid(self) -> Iterator[dict[str, Any]]:
        document = self.result.read_json("grid.json")
        try:
            yield document
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            path = self.result.folder / "grid.json"
            raise InputError(f"{path}: is damaged ({error}); run the scenario again") from error

    def _elements(self, document: dict[str, Any]) -> dict[str, Any]:
        indices = {table: self.recorded.index[table] for table in self.recorded.of_elements}
        return diagram.elements(document, self.layout, indices)

    def about_run(self) -> dict[str, Any]:
        """The page's description of this run."""
        span = {"first": self.recorded.first, "steps": self.steps}
        areas = {"areas": self.layout["area"]}
        return {"label": self.label, **span, **areas, "keys": self.keys, "views": about_views(self.views)}

    def reduce(self, edges: Ints, keys: Iterable[str]) -> dict[str, Envelope]:
        """The envelopes of these keys, which may also be those of curves. One without values may be absent."""
        keys, curves = list(keys), curves_of(panel for view in self.views for panel in view.panels)
        return reduce(self.recorded, edges, keys, {key: curves[key] for key in keys if key in curves})

    def series(self, wanted: Sequence[tuple[str, int]], first: int, end: int) -> list[dict[str, Any] | None]:
        """For each key and row: its `low`, `high` and perhaps `mean` between `edges`, from step `first` up to `end`.

        The answer is None for what the run does not have.
        """
        if len(wanted) > MAX_SERIES or not all(isinstance(key, str) and type(row) is int for key, row in wanted):
            raise InputError(f"series: give at most {MAX_SERIES} pairs of a key and a row")
        first, end = self._within(first), self._within(end)
        edges = bucket_edges(first, end, self.clock.step_ms)
        envelopes = self.reduce(edges, (key for key, _ in wanted)) if first < end else {}
        answers: list[dict[str, Any] | None] = []
        for key, row in wanted:
            if (found := envelopes.get(key)) is None or not 0 <= row < found.low.shape[1]:
                answers.append(None)
                continue
            parts = {"low": found.low, "high": found.high, "mean": found.mean}
            columns = {name: _listed(values[:, row]) for name, values in parts.items() if values is not None}
            answers.append({"edges": edges.tolist(), **columns})
        return answers

    def frame(self, keys: Sequence[str], step: int) -> dict[str, Any]:
        """The `values` of all elements in one step, by key. Each has `low` and `high`, which are the same here."""
        if len(keys) > MAX_SERIES or not all(isinstance(key, str) for key in keys):
            raise InputError(f"frame: give at most {MAX_SERIES} keys")
        step, values = min(self._within(step), max(self.steps - 1, 0)), dict[str, Any]()
        for _, block in self.recorded.blocks(keys, step, step + 1):
            values |= {key: dict.fromkeys(("low", "high"), _listed(own[0])) for key, own in block.items()}
        return {"first": step, "end": step + 1, "values": values}

    def _within(self, step: int) -> int:
        if type(step) is not int:
            raise InputError(f"a step must be a whole number, not {step!r:.40}")
        return min(max(step, 0), self.steps)


def about_clock(clock: Clock, relative: bool = False) -> dict[str, Any]:
    """With `relative`, the page shows seconds from the start."""
    return {"start_ms": clock.start_ms, "step_ms": clock.step_ms, "zone": str(clock.zone), "relative": relative}


def about_views(views: Iterable[View]) -> list[dict[str, Any]]:
    return [{**vars(view), "panels": [panel.described() for panel in view.panels]} for view in views]


def _may_be_commanded(key: str) -> bool:
    """Whether a key can have a set-point. One that is not in the signal table belongs to a user's own device."""
    return key not in _SIGNALS or Use.COMMANDED in _SIGNALS[key].steady | _SIGNALS[key].dynamic


def _listed(values: Floats) -> list[float | None]:
    return np.where(np.isfinite(values), values, None).tolist()  # type: ignore[call-overload]
