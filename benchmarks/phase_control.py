"""Control phase by phase: the European low-voltage feeder with single-phase PV and batteries.

    python benchmarks/phase_control.py --keep build/foresight

Prints the table of docs/benchmarks.md. No model was trained on this feeder, or on any three-phase grid.
gap closed = (balance − agents) / (balance − oracle), in cost summed over the runs. It fails if `balance` or the agents
break a limit more often than `opf`.
"""

import argparse
import sys
from datetime import date
from pathlib import Path
from typing import Any

from foresight import print_row, summary
from threadpoolctl import threadpool_limits

CASES = {"4.6": (0.0046, 0.003, (4, 16, 28, 40)), "10": (0.010, 0.005, (16,))}
"""By the kW of a house's PV: the MW of that PV and of a battery, and the ISO weeks in which the runs begin."""
AGENTS = {"kind": "objectnet", "agents": 1}
CONTROLLERS = {"`none`": "none", "`opf`": "opf", "`balance`": "balance", "`objectnet`": AGENTS, "`oracle`": "oracle"}


def scenario(case: str, week: int, days: int, controller: Any) -> dict[str, Any]:
    """The feeder's source has 1.05 pu. The band allows the rise of 3 % of VDE-AR-N 4105."""
    pv_mw, battery_mw, _ = CASES[case]
    return {
        "grid": "pandapower:ieee_european_lv_asymmetric",
        "phases": 3,
        "seed": week,
        "time": {"start": str(date.fromisocalendar(2016, week, 1)), "duration": f"{days}d"},
        "add": [
            {"kind": "pv", "share": 1, "p_mw": pv_mw, "phase": "random"},
            {"kind": "battery", "share": 0.4, "p_mw": battery_mw, "phase": "random", "seed": 1},
        ],
        "devices": [{"target": "load", "profile": "H0-A"}],
        "objective": {"vm_pu": [0.94, 1.08], "max_unbalance_percent": 2},
        "controller": controller,
    }


def rows_of(case: str, options: argparse.Namespace) -> tuple[list[dict[str, str]], bool]:
    """The table's rows, and whether `balance` and the agents are in violation no more often than `opf`."""
    weeks, forecast = options.weeks or CASES[case][2], {"forecast": {"error": 0}} if options.exact_forecast else {}
    runs = {
        name: [summary(scenario(case, week, options.days, each) | forecast, options.keep) for week in weeks]
        for name, each in CONTROLLERS.items()
    }

    def total(name: str, key: str = "cost_eur.total") -> float:
        return sum(run[key] for run in runs[name])

    gap_eur, steps = total("`balance`") - total("`oracle`"), total("`none`", "steps")
    rows = [
        {
            "PV a house, kW": case,
            "Controller": name,
            "Steps in violation, %": f"{100 * total(name, 'violation_share') / len(weeks):.1f}",
            "Highest voltage, pu": f"{max(run['vm_pu.max'] for run in runs[name]):.4f}",
            "Curtailed, kWh": f"{total(name, 'energy_kwh.curtailed'):.0f}",
            "Cost, EUR": "" if name == "`none`" else f"{total(name):.2f}",
            "Gap closed, %": f"{100 * (total('`balance`') - total(name)) / gap_eur:.0f}" if each is AGENTS else "",
            "Processor time a step, ms": "" if name == "`none`" else f"{1000 * total(name, 'cpu_s') / steps:.0f}",
        }
        for name, each in CONTROLLERS.items()
    ]
    held = all(
        ours["violation_share"] <= theirs["violation_share"]
        for name in ("`balance`", "`objectnet`")
        for ours, theirs in zip(runs[name], runs["`opf`"], strict=True)
    )
    return rows, held


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--keep", type=Path, required=True)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--weeks", nargs="+", type=int)
    parser.add_argument("--days", type=int, default=3)
    parser.add_argument("--exact-forecast", action="store_true")
    arguments = parser.parse_args()
    arguments.keep.mkdir(parents=True, exist_ok=True)
    all_held = True
    with threadpool_limits(1):
        for kw in arguments.cases:
            table, held_here = rows_of(kw, arguments)
            all_held &= held_here
            for row in table:
                print_row(row, kw == arguments.cases[0] and row is table[0])
    sys.exit(0 if all_held else "a limit is broken that opf holds")
