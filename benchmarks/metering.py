"""Control with only the transformer and the devices measured, a step late, and with impedances 15 % wrong.

    python benchmarks/metering.py --keep build/foresight

Prints the tables of docs/benchmarks.md: `limits` are held at what cost in PV energy, how much of the `gap` to `oracle`
stays closed, and the estimator's CPU `time`. The estimator was tuned on `--weeks 18 26`, which have other weather.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import foresight
import numpy as np
from threadpoolctl import threadpool_limits

import cosim
from agents.estimation import StateEstimator
from agents.runtime.protocol.frames import Ready
from cosim.core.step import Commands
from cosim.results.folder import flatten
from cosim.simulation.build import resolve_scenario
from cosim.simulation.control_links import ControlLinks
from cosim.simulation.stepper import Stepper

METERING = {"measured": "devices", "delay": "15min", "model_error": 0.15}
WEATHER = [
    {"kind": "load_noise", "sigma": 0.3, "tau": "1h"},
    {"kind": "clouds", "rate": "6/d", "duration": {"uniform": ["15min", "1h"]}, "depth": {"uniform": [0.4, 0.9]}},
]
SUNNY_WEEKS, DAYS = (20, 28, 32), 3
OVERLOADED: dict[str, dict[str, Any]] = {
    "LV-rural1": {"grid": "simbench:1-LV-rural1--2-sw", "add": [{"kind": "pv", "share": 0.5, "p_mw": 0.035}]},
    "cigre-lv": {
        "grid": "pandapower:create_cigre_network_lv",
        "add": [{"kind": "pv", "share": 1, "p_mw": 0.09}, {"kind": "battery", "share": 0.3, "p_mw": 0.02}],
        "devices": [{"target": "load", "profile": "lv_semiurb4"}],
        "objective": {"vm_pu": [0.9, 1.05]},
    },
    "case33bw": {
        "grid": "pandapower:case33bw",
        "add": [{"kind": "pv", "share": 0.5, "p_mw": 0.9, "seed": 1}, {"kind": "battery", "share": 0.25, "p_mw": 0.2}],
        "devices": [{"target": "load", "profile": "lv_semiurb4"}],
        "objective": {"vm_pu": [0.95, 1.05]},
    },
}
"""Grids with so much PV that `none` breaks a limit in over a tenth of the steps."""
AGENTS = {"kind": "objectnet", "agents": 1}
GAP_WEEKS = {"calm": (4, 16, 28, 40), "clouds": (4, 20, 36)}
TIMED = ("LV-rural1", "MV-rural", "MVLV-rural-all")


def controller_of(kind: str) -> Any:
    """`rule` is the agents without their network."""
    return {"objectnet": AGENTS, "rule": foresight.RULE}.get(kind, {"kind": kind})


def limits_of(grid: str, kind: str, metering: dict[str, Any], options: argparse.Namespace) -> dict[str, float]:
    """The violations over all weeks, and the energy that is curtailed or lost as a share of the available PV energy."""
    runs, available_kwh = [], 0.0
    for week in options.weeks or SUNNY_WEEKS:
        keys = OVERLOADED[grid] | {"disturbances": WEATHER, "metering": metering}
        scenario = foresight.week_of("LV-rural1", week, controller_of(kind), keys, options.days)
        with tempfile.TemporaryDirectory() as folder:
            result = cosim.run(scenario, folder, report=False)
            if result.summary["status"] != "ok":
                raise SystemExit(result.summary["error"])
            available_kwh += 250 * result.table("sgen").p_available_mw.sum()
        runs.append(flatten(result.summary))
    return {
        "violating": 100 * np.mean([run["violation_share"] for run in runs]),
        "pu": max(run["violation.depth_pu"] for run in runs),
        "points": max(run["violation.overload_percent"] for run in runs),
        "lost": 100 * sum(run["energy_kwh.curtailed"] + run["energy_kwh.losses"] for run in runs) / available_kwh,
    }


def print_limits(options: argparse.Namespace) -> None:
    first = True
    for grid in options.grids or OVERLOADED:
        uncontrolled = limits_of(grid, "none", {}, options)
        for kind in options.controllers or ("balance", "mpc", "rule"):
            informed, metered = (limits_of(grid, kind, metering, options) for metering in ({}, METERING))
            row = {
                "Grid": grid,
                "Controller": f"`{kind}`",
                "`none` in violation, %": f"{uncontrolled['violating']:.1f}",
                "In violation, %": f"{metered['violating']:.2f}",
                "Worst, pu": f"{metered['pu']:.4f}",
                "Worst, points": f"{metered['points']:.1f}",
                "PV lost fully informed, %": f"{informed['lost']:.1f}",
                "More, points": f"{metered['lost'] - informed['lost']:.1f}",
            }
            foresight.print_row(row, first)
            first = False


def print_gap(options: argparse.Namespace) -> None:
    """`balance` has the same metering as the controller that it is compared with. `oracle` is never bound."""

    def cost_eur(grid: str, controller: Any, keys: dict[str, Any], weeks: tuple[int, ...]) -> float:
        runs = [foresight.week_of(grid, week, controller, keys) for week in options.weeks or weeks]
        return sum(foresight.summary(run, options.keep)["cost_eur.total"] for run in runs)

    first = True
    for name in options.studies:
        study = replace(foresight.STUDIES[name], weeks=GAP_WEEKS[name])
        for grid in options.grids or ("LV-rural1", "MV-rural"):
            for kind in options.controllers or ("rule",):
                informed, metered = study.keys, study.keys | {"metering": METERING}
                best, rule = (cost_eur(grid, each, informed, study.weeks) for each in ("oracle", "balance"))
                metered_rule = cost_eur(grid, {"kind": "balance"}, metered, study.weeks)
                own = [cost_eur(grid, controller_of(kind), keys, study.weeks) for keys in (informed, metered)]
                closed = (rule - own[0]) / (rule - best), (metered_rule - own[1]) / (metered_rule - best)
                row = {
                    "Grid": foresight.label(grid),
                    "Weather": name,
                    "Controller": f"`{kind}`",
                    "Gap closed fully informed, %": f"{100 * closed[0]:.0f}",
                    "Under the metering, %": f"{100 * closed[1]:.0f}",
                    "Kept, %": f"{100 * closed[1] / closed[0]:.0f}",
                    "Against an informed `balance`, %": f"{100 * (rule - own[1]) / (rule - best):.0f}",
                }
                foresight.print_row(row, first)
                first = False


def print_time(options: argparse.Namespace) -> None:
    """The median of an update and of the limits' margins, over the first two hours of an August morning."""
    for number, grid in enumerate(options.grids or TIMED):
        keys = {"time": {"start": "2016-08-10 09:00", "duration": "2h"}, "disturbances": WEATHER, "metering": METERING}
        resolved = resolve_scenario(cosim.Scenario(**foresight.week_of(grid, 32, "local", keys)))
        (area,) = resolved.areas()
        estimator, stepper, outcome = StateEstimator(area), Stepper(resolved), resolved.initial_outcome()
        links = ControlLinks(resolved, [area], [Ready(0, estimator.forecasts)], 1, False)
        state, times = estimator.initial_state(), []
        for step in range(resolved.clock.steps):
            links.begin_step(conditions := stepper.conditions(step))
            links.begin_period(stepper.read(conditions, outcome).values)
            observation, outcome = links.turns(0)[0].observation, stepper.advance(conditions, Commands())
            began = time.process_time()
            estimate = estimator.update(state, observation)
            state, updated = estimate.state({}), time.process_time()
            estimate.margins(outcome.values | estimate.observation.values | {"sgen.p_mw": outcome.values["sgen.p_mw"]})
            times.append((updated - began, time.process_time() - updated))
        update_ms, margins_ms = 1000 * np.median(times[1:], axis=0)
        row = {"Grid": f"`1-{grid}`", "Buses": f"{len(area.grid.bus):,}", "Update, ms": f"{update_ms:.1f}"}
        size = {"Margins, ms": f"{margins_ms:.1f}", "State, kB": f"{sum(x.nbytes for x in state.values()) / 1000:,.0f}"}
        foresight.print_row(row | size, number == 0)


PARTS = {"limits": print_limits, "gap": print_gap, "time": print_time}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--keep", type=Path, required=True, help="the folder of finished runs, as for foresight.py")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--grids", nargs="+")
    parser.add_argument("--controllers", nargs="+")
    parser.add_argument("--studies", nargs="+", choices=GAP_WEEKS, default=list(GAP_WEEKS))
    parser.add_argument("--weeks", nargs="+", type=int)
    parser.add_argument("--days", type=int, default=DAYS, help="of each week, for `limits`")
    arguments = parser.parse_args()
    arguments.keep.mkdir(parents=True, exist_ok=True)
    with threadpool_limits(1):
        for part in arguments.only:
            print(f"\n{part}\n")
            PARTS[part](arguments)
