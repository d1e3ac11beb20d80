"""What it costs to know only one's own area: `safety: neighbours` against the coordinator, and `admm` against `opf`.

    python benchmarks/neighbours.py --keep build/foresight

Prints the tables of docs/benchmarks.md. It shares its kept runs with foresight.py. It fails if the agents close over
1 point less of the gap than with the coordinator.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

from foresight import CLOUDS, GRIDS, label, print_row, summary, week_of
from threadpoolctl import threadpool_limits

import cosim

AREAS = (3, 8)
MAX_POINTS_LOST = 1.0
SUNNY_DAY = {"start": "2016-05-29 08:00", "duration": "8h"}


def gap_row(grid: str, weeks: list[int], keep: Path, params: dict[str, Any]) -> tuple[dict[str, str], float]:
    """A row of the table, and the most points of the gap that `safety: neighbours` loses."""

    def total(controller: Any, key: str = "cost_eur.total") -> float:
        return sum(summary(week_of(grid, week, controller, {}), keep)[key] for week in weeks)

    def closed_percent(controller: Any) -> float:
        return 100 * (total("balance") - total(controller)) / (total("balance") - total("oracle"))

    coordinator = {"kind": "objectnet", "agents": 1, "params": params}
    neighbours = {
        count: coordinator | {"agents": count, "params": params | {"safety": "neighbours"}} for count in AREAS
    }
    row = {"Grid": label(grid), "The coordinator closes, %": f"{closed_percent(coordinator):.1f}"}
    row |= {f"{count} areas": f"{closed_percent(each):.1f}" for count, each in neighbours.items()}
    shares = (100 * total(each, "violation_share") / len(weeks) for each in (coordinator, *neighbours.values()))
    row["In violation, % (the same order)"] = ", ".join(f"{share:.2f}" for share in shares)
    return row, closed_percent(coordinator) - min(map(closed_percent, neighbours.values()))


def opf_row(grid: str) -> dict[str, str]:
    """The cost of a cloudy day in May, and the iterations that ADMM takes."""

    def run(controller: Any) -> tuple[float, float, float]:
        scenario = week_of(grid, 21, controller, {"time": SUNNY_DAY, "disturbances": CLOUDS})
        with tempfile.TemporaryDirectory() as folder:
            result = cosim.run(cosim.Scenario(**scenario), folder, report=False)
            iterations = result.table("signal").value.mean() if isinstance(controller, dict) else 0.0
        return result.summary["cost_eur"]["total"], result.summary["violation_share"], iterations

    row = {"Grid": label(grid), **{f"`{kind}`, EUR": f"{run(kind)[0]:,.2f}" for kind in ("local", "opf")}}
    for count in AREAS:
        cost, violating, iterations = run({"kind": "admm", "agents": count})
        row[f"{count} areas: EUR; iterations; % in violation"] = f"{cost:,.2f}; {iterations:.0f}; {100 * violating:.0f}"
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--keep", type=Path, required=True)
    parser.add_argument("--grids", nargs="+", choices=GRIDS, default=["LV-rural1", "MV-rural", "cigre-lv", "cigre-mv"])
    parser.add_argument("--weeks", nargs="+", type=int, default=[4, 16, 28, 40])
    parser.add_argument("--only", choices=["gap", "opf"])
    parser.add_argument("--rule", action="store_true", help="plan by the scheduling rule alone, without the network")
    options = parser.parse_args()
    options.keep.mkdir(parents=True, exist_ok=True)
    lost = 0.0
    with threadpool_limits(1):
        for number, name in enumerate(options.grids if options.only != "opf" else ()):
            cells, points = gap_row(name, options.weeks, options.keep, {"network": False} if options.rule else {})
            lost = max(lost, points)
            print_row(cells, number == 0)
        print()
        for number, name in enumerate(options.grids if options.only != "gap" else ()):
            print_row(opf_row(name), number == 0)
    sys.exit(f"safety: neighbours loses {lost:.1f} points of the gap" if lost > MAX_POINTS_LOST else 0)
