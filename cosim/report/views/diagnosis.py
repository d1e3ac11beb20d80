"""A diagnosis over time: injected faults beside alarms, residuals, predicted violations and novelty."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from agents.diagnosis.residuals import ALARM_SIGMAS
from cosim.report.panels import Curve, Panel, Term, View

MAX_ELEMENTS = 7
"""With more elements than this, all elements of a table share their lanes, the rows of the plot of events."""


def diagnosis(about: Mapping[str, Any] | None, steps: int) -> View:
    """The view Diagnosis. `about` is `diagnosis.json`, which a run has only once it has ended."""

    def panel(title: str, unit: str, column: str, colour: str, limit: float) -> Panel:
        return Panel(title, unit, [Curve("value", [Term((f"diagnosis.{column}",))], colour, "high")], [limit])

    panels = [
        panel("The largest residual that no known fault explains", "σ", "sigmas", "blue", ALARM_SIGMAS),
        panel("The next hour's worst excess over a limit", "0.001 pu, or %", "excess", "orange", 0),
        panel("Distance from the Kohonen map", "1 is the most in training", "novelty", "purple", 1),
    ]
    return View("Diagnosis", panels, _lanes(about, steps) if about else {})


def _lanes(about: Mapping[str, Any], steps: int) -> dict[str, list[list[int]]]:
    marks = [(each, "injected fault") for each in about["faults"]]
    marks += [(each, "false alarm" if each["false"] else "alarm") for each in about["alarms"]]
    elements = list(dict.fromkeys((each["target"], each["index"]) for each, _ in marks))
    spans = defaultdict(list, calibrating=[(0, about["calibrated_at"])])
    for each, kind in sorted(marks, key=lambda mark: elements.index((mark[0]["target"], mark[0]["index"]))):
        element = each["target"] if len(elements) > MAX_ELEMENTS else f"{each['target']} {each['index']}"
        spans[f"{element}: {kind}"].append((each["start"], each["end"]))
    spans |= {"warning": about["warnings"], "violation": about["violations"]}
    return {name: [[first, steps if end is None else end] for first, end in own] for name, own in spans.items() if own}
