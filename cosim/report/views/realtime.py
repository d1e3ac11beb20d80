"""A run in real time: its lateness, and each real device's readings beside its set-points."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from cosim.report.panels import Curve, Panel, Term, View, chosen
from cosim.report.recorded import Recorded

MAX_POINTS = 24
_ROLES = {"send": ("sent to", "grey"), "command": ("commanded by", "orange"), "measure": ("measured by", "blue")}


def realtime(recorded: Recorded, summary: Mapping[str, Any]) -> View:
    pace = [
        Curve("computing", [Term(("pace.work_ms",))], "blue", "high"),
        Curve("late start", [Term(("pace.late_ms",))], "orange", "high"),
    ]
    step_ms = summary.get("timing", {}).get("wall_step_ms")
    panels = [
        Panel("Computing time and lateness of each step", "ms", pace, [step_ms] if step_ms else [], from_zero=True),
        Panel("Age of the oldest reading", "s", [Curve("age", [Term(("points.age_s",))], show="high")], from_zero=True),
    ]
    head, by_point = recorded.first_rows("points") if "points" in recorded.columns else None, defaultdict(list)
    points = list(enumerate(head.to_pylist())) if head else []
    for row, point in sorted(points, key=lambda each: each[1]["role"] == "send"):
        words, colour = _ROLES.get(point["role"], (point["role"], "green"))
        by_point[point["point"]].append(Curve(f"{words} {point['device']}", [chosen("points.value", [row])], colour))
    return View("Real time", [*panels, *(Panel(name, "", own) for name, own in list(by_point.items())[:MAX_POINTS])])
