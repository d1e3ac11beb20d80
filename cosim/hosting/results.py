"""A hosting folder: `summary.json`, `hosting.parquet`, and each controller's `limit.yaml`."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from agents.grid.objective import KWH_PER_MWH
from cosim.core.atomic import write_whole
from cosim.core.clock import show, to_datetime
from cosim.core.errors import InputError
from cosim.core.names import safe_name
from cosim.grids.names import element_names
from cosim.hosting.charts import hosting_charts
from cosim.hosting.question import Question
from cosim.hosting.search import Capacity, Days, excess_of, shortfall_percent
from cosim.hosting.trial import Limit, day_steps
from cosim.report.chart_figure import draw_charts
from cosim.report.notebook import shown_once
from cosim.report.style import styled
from cosim.results.summary import versions, write_summary
from cosim.results.violations import DIVERGED, UNSERVED
from cosim.scenario.inputs import store_inputs
from cosim.scenario.loading import dump_data

VERSION = 1
TABLE = "hosting.parquet"
_QUANTITIES = {
    "vm_pu": ("voltage", "pu"),
    **{f"vm_{phase}_pu": (f"voltage of phase {phase}", "pu") for phase in "abc"},
    "unbalance_percent": ("voltage unbalance", "%"),
    "loading_percent": ("loading", "%"),
    "p_mw": ("active power", "MW"),
    "q_mvar": ("reactive power", "Mvar"),
}


@dataclass(frozen=True)
class Findings:
    """What was found for one controller."""

    before: Days
    """The whole period without new devices."""
    capacities: list[Capacity]
    """The capacity of each placement."""
    curve: Sequence[tuple[float, Days]]
    """For the median placement, the whole period at some ratings up to its capacity."""


class HostingResult:
    """A hosting folder, for reading. `summary` is its `summary.json`. Raises InputError if it is damaged."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        try:
            self.summary: dict[str, Any] = json.loads((self.folder / "summary.json").read_bytes())
            if self.summary["version"] != VERSION or "capacity_mw" not in self.summary:
                raise KeyError
            self._table = pd.read_parquet(self.folder / TABLE, use_threads=False)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{folder}: is not a hosting folder of version {VERSION}") from error

    @property
    def capacity_mw(self) -> dict[str, float]:
        """The `min`, `median` and `max` over the placements, under the first controller."""
        return dict(self.summary["capacity_mw"])

    def table(self) -> pd.DataFrame:
        """A row for each controller and placement."""
        return self._table.copy()

    @cached_property
    def overview(self) -> pd.DataFrame:
        """A row of text for each controller, as the command prints it."""
        unit_mw, rows = self.summary["unit_mw"], []
        unit, factor = self.power_unit
        for label, each in self.summary["controllers"].items():
            capacity = each["capacity_mw"]
            digits = 1 if unit == "kW" else 3
            row = {f"{key}, {unit}": f"{factor * value:,.{digits}f}" for key, value in capacity.items()}
            row[f"min, in devices of {1000 * unit_mw:g} kW"] = f"{int(capacity['min'] / unit_mw + 1e-9):,}"
            row[f"{self.summary['shortfall']}, %"] = f"{each['shortfall_percent']['median']:.2f}"
            rows.append({"controller": label} | row)
        return pd.DataFrame(rows)

    @property
    def power_unit(self) -> tuple[str, float]:
        """kW or MW, whichever suits the capacities, and the factor from MW to that unit."""
        largest = max(each["capacity_mw"]["max"] for each in self.summary["controllers"].values())
        return ("kW", 1000.0) if largest < 5 else ("MW", 1.0)

    def plot(self) -> Figure:
        """A Matplotlib figure of the spread over the placements, and of the capacity against the shortfall."""
        with styled():
            figure = draw_charts(hosting_charts(self.summary, self.table(), *self.power_unit))
        return shown_once(figure)

    def _repr_html_(self) -> str:
        limits = [each["binding"]["text"] for each in self.summary["controllers"].values()]
        with pd.option_context("display.max_colwidth", None):
            return self.overview.assign(**{"limit of the worst placement": limits}).to_html(index=False, border=0)

    def __repr__(self) -> str:
        return f"HostingResult({str(self.folder)!r})\n{self.overview.to_string(index=False)}"


def write_results(
    question: Question, findings: Mapping[str, Findings], notes: list[str], folder: Path
) -> HostingResult:
    """Writes all but the report. The first controller's figures and `limit.yaml` stand at the top."""
    clock, scenario = question.resolved.clock, question.resolved.scenario
    rows = pd.DataFrame([row for label, each in findings.items() for row in _rows(question, label, each)])
    rows = rows.astype({"index": "Int64", "limit": float, "worst": float, "target": "string", "name": "string"})
    rows["time"] = pd.to_datetime(rows.time.astype("Int64"), unit="ms", utc=True)
    rows.to_parquet(folder / TABLE, index=False)

    controllers = {}
    for number, (label, each) in enumerate(findings.items()):
        own = rows[rows.controller == label]
        worst = int(own.placement[own.capacity_mw.idxmin()])
        place = Path("controllers", f"{number + 1}-{safe_name(label).strip('-.')}") if number else Path()
        controllers[label] = {
            "capacity_mw": _spread(own.capacity_mw),
            "shortfall_percent": _spread(own.shortfall_percent),
            "curtailed_kwh": _spread(own.curtailed_kwh),
            "violated_before": bool(excess_of(each.before).max() > 0),
            "placement": worst,
            "binding": _binding(question, each.capacities[worst].binding),
            "limit_file": (place / "limit.yaml").as_posix(),
            "curve": [_at_rating(question, p_mw, days, each.before) for p_mw, days in each.curve],
        }
        _write_limit(question, label, worst, each, folder / place)
        if number:
            write_summary(folder / place, {"controller": label} | controllers[label])
    first = next(iter(controllers))
    summary = {
        "version": VERSION,
        "name": scenario.name,
        "add": question.add,
        "controller": first,
        **{key: controllers[first][key] for key in ("capacity_mw", "binding", "violated_before")},
        "placements": len(question.placements),
        "devices": question.devices,
        "unit_mw": question.unit_mw,
        "shortfall": question.kind.shortfall,
        "max_shortfall_percent": question.max_shortfall_percent,
        "start": show(clock.start_ms, clock.zone),
        "end": show(clock.end_ms, clock.zone),
        "zone": scenario.time.zone,
        "seed": scenario.seed,
        "controllers": controllers,
        "notes": notes,
        "versions": versions(),
    }
    write_summary(folder, summary)
    return HostingResult(folder)


def _spread(values: pd.Series) -> dict[str, float]:
    return {"min": float(values.min()), "median": float(values.median()), "max": float(values.max())}


def _at_rating(question: Question, p_mw: float, days: Days, before: Days) -> dict[str, float]:
    return {
        "capacity_mw": p_mw * question.devices,
        "shortfall_percent": shortfall_percent(days, before),
        "curtailed_kwh": sum(day.curtailed_kwh for day in days.values()),
    }


def _rows(question: Question, label: str, findings: Findings) -> Iterator[dict[str, Any]]:
    clock = question.resolved.clock
    for number, (placed, capacity) in enumerate(zip(question.placements, findings.capacities, strict=True)):
        binding = _binding(question, capacity.binding)
        starts_ms = (clock.start_ms + day * day_steps(clock) * clock.step_ms for day in capacity.critical)
        yield {
            "controller": label,
            "placement": number,
            **_at_rating(question, capacity.p_mw, capacity.days, findings.before),
            "p_mw": capacity.p_mw,
            "buses": placed["buses"],
            "binding": binding.pop("text"),
            **binding,
            "time": capacity.binding.time_ms,
            "critical_days": [show(start_ms, clock.zone)[:10] for start_ms in starts_ms],
            "whole_runs": capacity.whole_runs,
        }


def _binding(question: Question, limit: Limit) -> dict[str, Any]:
    """A limit as the columns of the table `violations`, and in words."""
    zone, net = question.resolved.clock.zone, question.resolved.grid_context.net
    name = None if limit.target is None or limit.index is None else element_names(net, limit.target).get(limit.index)
    element = f"{limit.target} {limit.index}" + (f" ({name})" if name else "")
    when = "" if limit.time_ms is None else f" at {show(limit.time_ms, zone)}"
    if limit.quantity in _QUANTITIES:
        quantity, unit = _QUANTITIES[limit.quantity]
        text = f"the {quantity} of {element} is {limit.worst:.5g} {unit}{when}; its limit is {limit.limit:g} {unit}"
    elif limit.quantity == "shortfall_percent":
        text = f"the {question.kind.shortfall} is {limit.worst:.4g} %; its bound is {limit.limit:g} %"
        text += f"; on the worst day, {element} is held at its limit{when}" if limit.target else ""
    else:
        text = {
            DIVERGED: f"the power flow has no solution{when}",
            UNSERVED: f"the load at {element} has no supply{when}",
            "none": "no limit was reached within the range of the search",
        }[limit.quantity]
    return {
        "target": limit.target,
        "index": limit.index,
        "name": name,
        "quantity": limit.quantity,
        "limit": limit.limit,
        "worst": limit.worst,
        "time": None if limit.time_ms is None else to_datetime(limit.time_ms, zone).isoformat(),
        "text": text,
    }


def _write_limit(question: Question, label: str, placement: int, findings: Findings, folder: Path) -> None:
    """Writes the scenario of a placement at its capacity. Where the shortfall binds, `expect` has its bound."""
    capacity = findings.capacities[placement]
    data = question.with_devices(question.scenarios[label], placement, capacity.p_mw)
    data |= {"name": f"{data['name']}-limit"}
    if question.kind.figure and capacity.p_mw and capacity.binding.quantity == "shortfall_percent":
        lost_mwh = sum(day.lost for day in findings.before.values())
        lost_mwh += question.max_shortfall_percent / 100 * sum(day.asked for day in capacity.days.values())
        data["expect"] = {question.kind.figure: {"max": round(lost_mwh * KWH_PER_MWH + 0.001, 3)}}
    folder.mkdir(parents=True, exist_ok=True)
    data, files = store_inputs(data, folder)
    for name, content in (files | {"limit.yaml": dump_data(data).encode()}).items():
        write_whole(folder / name, content)
