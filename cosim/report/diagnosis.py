"""The report of a diagnosis: alarms and injected faults, warnings and violations, and the Kohonen map."""

import json
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import matplotlib.dates as mdates
import numpy as np
import pandas as pd
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from agents.diagnosis.residuals import ALARM_SIGMAS
from agents.grid.arrays import Floats
from cosim.core.clock import DAY_MS, to_datetime
from cosim.core.errors import InputError
from cosim.diagnosis.diagnosis_log import FILE, VERSION
from cosim.diagnosis.score import IN_TIME_STEPS
from cosim.report.downsample import BUCKETS
from cosim.report.style import BLUE, GREEN, GREY, ORANGE, PURPLE, RED, TEMPLATES, styled, time_axis, to_svg
from cosim.results.diagnosis_table import TABLE

LISTED, MAX_EVENT_ROWS = 100, 14
_SHOWN_FEATURES = {"load": 100, "generation": 100, "loading": 100}


def write_diagnosis_report(folder: Path) -> Path:
    """Writes `report.html` into a folder from `gridloop diagnose`, and returns its path."""
    page = TEMPLATES.get_template("diagnosed.html").render(diagnosis=diagnosis_section(folder))
    (folder / "report.html").write_text(page, "utf-8")
    return folder / "report.html"


def diagnosis_section(folder: Path) -> dict[str, Any]:
    """The values and the figures that the template needs for the diagnosis in `folder`."""
    try:
        about, steps = json.loads((folder / FILE).read_bytes()), pd.read_parquet(folder / TABLE)
        if about["version"] != VERSION:
            raise ValueError(f"this release reads version {VERSION}")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{folder / FILE}: it or its table cannot be read ({error}); diagnose the run again"
        ) from error
    clock, zone = about["clock"], ZoneInfo(about["clock"]["zone"])

    def when(step: int | None) -> str:
        form = "%m-%d %H:%M" + (":%S" if clock["step_ms"] < 60_000 else "")
        return "" if step is None else f"{to_datetime(clock['start_ms'] + step * clock['step_ms'], zone):{form}}"

    figures = {}
    if len(steps):
        with styled():
            figures = {
                "time": Markup(to_svg(_over_time(about, steps, zone))),
                "map": Markup(to_svg(_map(about["map"], steps))),
            }
    faults = [fault | {"verdict": _verdict(fault)} for fault in about["faults"][:LISTED]]
    false = [alarm for alarm in about["alarms"] if alarm["false"]]
    return about | {
        "figures": figures,
        "when": when,
        "listed": faults,
        "false": false[:LISTED],
        "in_time": IN_TIME_STEPS,
    }


def _verdict(fault: dict[str, Any]) -> str:
    if fault["found"] is not None:
        return f"after {fault['delay']} step{'' if fault['delay'] == 1 else 's'}" if fault["delay"] else "at once"
    if fault["cause"]:
        return "wrong cause"
    return "not visible" if fault["visible"] is None else "missed" if fault["counted"] else "began before calibration"


def _over_time(about: dict[str, Any], steps: pd.DataFrame, zone: ZoneInfo) -> Figure:
    """The figure of faults and alarms, residuals, predicted limit violations and novelty against time."""
    clock, count = about["clock"], len(steps)

    def days(step: Any) -> Floats:
        return (clock["start_ms"] + np.asarray(step) * clock["step_ms"]) / DAY_MS + mdates.date2num(
            np.datetime64(0, "ms")
        )

    def bars(ax: Axes, spans: list[Any], y: tuple[float, float], colour: str, label: str, **style: Any) -> None:
        edges = days([[first, count if end is None else end] for first, end in spans])
        if spans:
            ax.broken_barh([(a, b - a) for a, b in edges], y, color=colour, linewidth=0.5, label=label, **style)

    def highest(ax: Axes, column: str, colour: str) -> None:
        firsts = np.arange(0, count, -(-count // BUCKETS))
        ax.plot(days(firsts), np.fmax.reduceat(steps[column].to_numpy(), firsts), color=colour, drawstyle="steps-post")

    places = list(dict.fromkeys(f"{each['target']} {each['index']}" for each in [*about["faults"], *about["alarms"]]))
    by_table = len(places) > MAX_EVENT_ROWS

    def lane(each: dict[str, Any]) -> str:
        return each["target"] + ("" if by_table else f" {each['index']}")

    lanes = list(dict.fromkeys(map(lane, [*about["faults"], *about["alarms"]])))
    has_prediction = steps.excess.notna().any()
    heights = [0.4 + 0.26 * max(len(lanes), 1), 1.4, 1.4 if has_prediction else 0.2, 1.1]
    figure = Figure(figsize=(11.5, sum(heights) + 1.9), layout="constrained")
    marks, residuals, outlook, novelty = axes = figure.subplots(4, sharex=True, height_ratios=heights)
    for row, name in enumerate(lanes):
        faults, alarms = ([each for each in about[key] if lane(each) == name] for key in ("faults", "alarms"))
        bars(marks, [(each["start"], each["end"]) for each in faults], (row - 0.36, 0.34), GREY, "injected fault")
        for false, colour, label in ((False, GREEN, "its alarm"), (True, RED, "false alarm")):
            spans = [(each["start"], each["end"]) for each in alarms if each["false"] == false]
            bars(marks, spans, (row + 0.02, 0.34), colour, label)
    marks.set_yticks(range(len(lanes)), lanes)
    marks.set(title="Faults and alarms" if lanes else "No faults and no alarms", ylim=(max(len(lanes), 1) - 0.5, -0.5))
    marks.grid(False, axis="y")

    for ax in (marks, residuals):
        bars(
            ax,
            [(0, about["calibrated_at"])],
            (0, 1),
            "#e8ebee",
            "calibrating",
            transform=ax.get_xaxis_transform(),
            zorder=0,
        )
    highest(residuals, "sigmas", BLUE)
    residuals.axhline(ALARM_SIGMAS, color=RED, linestyle="--", linewidth=0.9, label=f"{ALARM_SIGMAS:g} σ")
    residuals.set(title="The largest residual that no known fault explains", ylabel="σ", ylim=(0, 2.5 * ALARM_SIGMAS))

    highest(outlook, "excess", BLUE)
    outlook.axhline(0, color=RED, linestyle="--", linewidth=0.9 * has_prediction)
    bars(outlook, about["warnings"], (0, 1), ORANGE, "warning", transform=outlook.get_xaxis_transform(), alpha=0.3)
    bars(outlook, about["violations"], (0, 0.07), RED, "true violation", transform=outlook.get_xaxis_transform())
    if has_prediction:
        outlook.set(title="The next hour's worst excess over a limit", ylabel="0.001 pu, or %")
    else:
        outlook.set(title="No prediction, as the controller held the limits", yticks=[])

    highest(novelty, "novelty", PURPLE)
    novelty.axhline(1, color=RED, linestyle="--", linewidth=0.9, label="never seen in training")
    novelty.set(title="Distance from the Kohonen map", ylim=(0, None))
    for ax in axes:
        handles = dict(zip(*reversed(ax.get_legend_handles_labels()), strict=True))
        if handles:
            ax.legend(
                handles.values(), handles, loc="lower right", bbox_to_anchor=(1, 0.98), ncols=4, borderaxespad=0
            ).set_in_layout(False)
    time_axis(novelty, days([0, count]), zone)
    return figure


def _map(trained: dict[str, Any], steps: pd.DataFrame) -> Figure:
    """The Kohonen map three times, each coloured by one feature, with the nodes that the run's steps fell on."""
    nodes, steps = np.array(trained["nodes"]), steps[steps.node >= 0]
    side = round(len(nodes) ** 0.5)
    figure = Figure(figsize=(11.5, 3.7), layout="constrained")
    for ax, (feature, scale) in zip(figure.subplots(1, len(_SHOWN_FEATURES)), _SHOWN_FEATURES.items(), strict=True):
        shade = nodes[:, trained["features"].index(feature)].reshape(side, side) * scale
        figure.colorbar(ax.pcolormesh(*[np.arange(side)] * 2, shade, cmap="Blues", vmin=0, alpha=0.7), shrink=0.8)
        for novel, colour, label in ((False, "black", "this run's steps"), (True, RED, "never seen in training")):
            counts = np.bincount(steps.node[(steps.novelty > 1) == novel], minlength=len(nodes))
            at = np.flatnonzero(counts)
            style: dict[str, Any] = {"facecolors": "none", "linewidths": 1.5} if novel else {"linewidths": 0}
            if len(at):
                ax.scatter(
                    at % side,
                    at // side,
                    12 + 40 * novel + 500 * counts[at] / len(steps),
                    color=colour,
                    label=label,
                    **style,
                )
        title = "Highest loading, %" if feature == "loading" else f"{feature.capitalize()}, % of rating"
        ax.set(title=title, xticks=[], yticks=[], aspect="equal")
    if len(steps):
        figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure
