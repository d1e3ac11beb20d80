"""The diagnosis in a page: its score, the injected faults, the false alarms and the Kohonen map."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from cosim.core.clock import Clock, to_datetime
from cosim.core.errors import InputError
from cosim.diagnosis.score import IN_TIME_STEPS
from cosim.report.charts import Chart, Marks
from cosim.report.diagnosis_file import read_diagnosis
from cosim.report.downsample import bucket_edges
from cosim.report.embedding import MAX_STEPS, embedded
from cosim.report.pages import render_page, write_page
from cosim.report.panels import curves_of, reduce
from cosim.report.recorded import Recorded
from cosim.report.run_data import about_clock, about_views
from cosim.report.views.diagnosis import diagnosis
from cosim.results.diagnosis_table import TABLE
from cosim.results.folder import part_paths, read_part

LISTED = 100
_FEATURES = {"load": "Load, % of rating", "generation": "Generation, % of rating", "loading": "Highest loading, %"}


class _DiagnosisFolder:
    """The one table of a folder from `gridloop diagnose`."""

    def __init__(self, folder: Path) -> None:
        self.tables, self._paths = [TABLE], part_paths(folder, TABLE)
        if not self._paths:
            raise InputError(f"{folder}: its table `{TABLE}` cannot be read; diagnose the run again")

    def parts(self, name: str, columns: list[str] | None = None, span_ms: Any = None) -> Iterator[pa.Table]:
        return (read_part(path, columns) for path in self._paths)


def write_diagnosis_report(folder: Path) -> Path:
    """Writes `report.html` into a folder from `gridloop diagnose`, and returns its path."""
    about, stored = read_diagnosis(folder), _DiagnosisFolder(folder)
    steps = sum(part.num_rows for part in stored.parts(TABLE, ["time"]))
    clock = Clock(about["clock"]["start_ms"], about["clock"]["step_ms"], steps, ZoneInfo(about["clock"]["zone"]))
    recorded, view = Recorded(stored, clock), diagnosis(about, steps)
    edges, section = bucket_edges(0, steps, clock.step_ms, MAX_STEPS), diagnosis_section(about, recorded)
    run = {"label": "", "first": 0, "steps": steps, "views": about_views([view])}
    data = {
        "about": {"clock": about_clock(clock), "runs": [run]},
        "values": [embedded(edges, reduce(recorded, edges, (), curves_of(view.panels)))],
        "charts": section["charts"],
    }
    return write_page(folder, render_page("diagnosed.html", "gridloop/diagnosed.js", data, diagnosis=section))


def diagnosis_section(about: dict[str, Any], recorded: Recorded) -> dict[str, Any]:
    """What `diagnosis.html` shows. `about` is `diagnosis.json`."""
    clock = recorded.clock

    def when(step: int | None) -> str:
        form = "%m-%d %H:%M" + (":%S" if clock.step_ms < 60_000 else "")
        return "" if step is None else f"{to_datetime(clock.start_ms + step * clock.step_ms, clock.zone):{form}}"

    return about | {
        "charts": {"kohonen": _map(about["map"], recorded)},
        "when": when,
        "listed": [fault | {"verdict": _verdict(fault)} for fault in about["faults"][:LISTED]],
        "false": [alarm for alarm in about["alarms"] if alarm["false"]][:LISTED],
        "in_time": IN_TIME_STEPS,
    }


def _verdict(fault: dict[str, Any]) -> str:
    if fault["found"] is not None:
        return f"after {fault['delay']} step{'' if fault['delay'] == 1 else 's'}" if fault["delay"] else "at once"
    if fault["cause"]:
        return "wrong cause"
    return "not visible" if fault["visible"] is None else "missed" if fault["counted"] else "began before calibration"


def _map(trained: dict[str, Any], recorded: Recorded) -> list[Chart]:
    """The Kohonen map once for each of three features, with the nodes that the run's steps fell on."""
    nodes, keys = np.array(trained["nodes"]), [f"{TABLE}.node", f"{TABLE}.novelty"]
    counts = np.zeros((2, len(nodes)), int)
    for _, block in recorded.blocks(keys, 0, recorded.clock.steps):
        node, novelty = (block[key][block[keys[0]] >= 0] for key in keys)
        np.add.at(counts, ((novelty > 1).astype(int), node.astype(int)), 1)
    side = round(len(nodes) ** 0.5)
    y, x = np.divmod(np.arange(len(nodes)), side)
    visits = []
    for own, style, label in zip(counts, (7, 6), ("this run's steps", "never seen in training"), strict=True):
        if len(at := np.flatnonzero(own)):
            texts = [f"{label}: {count:,}" for count in own[at]]
            visits.append(Marks("dots", x[at], y[at], style, label, texts, weight=own[at] / counts.max()))
    charts, span = [], (-0.5, side - 0.5)
    for feature, title in _FEATURES.items():
        percent = 100 * nodes[:, trained["features"].index(feature)]
        texts, most = [f"{value:.0f} %" for value in percent], max(percent.max(), 1)
        cells = Marks("cells", x, y, 1, f"darkest: {most:.0f} %", texts, weight=percent.clip(min=0) / most)
        charts.append(Chart(title, [cells, *visits], x_span=span, y_span=span))
    return charts
