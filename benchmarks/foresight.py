"""How close the agents come to perfect foresight, on weeks and grids that training never had.

    python benchmarks/foresight.py --keep build/foresight

Prints the tables of docs/benchmarks.md for the shipped model, or for those of `--models` or `--train`.
gap closed = (balance − agents) / (balance − oracle), in cost summed over the weeks.

Finished runs are kept in `--keep`, so that the command can be repeated. The agents run again when their model or the
package `agents` has changed. After a change to a baseline or to the simulator, delete its files, such as `balance-*`.
"""

import argparse
import hashlib
import json
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from threadpoolctl import threadpool_limits

import agents
import cosim
from cosim.core.atomic import write_whole
from cosim.results.folder import flatten
from cosim.scenario.document import read_document
from cosim.simulation.build import resolve_scenario
from cosim.simulation.control import Control
from cosim.simulation.open_transport import open_transport
from cosim.simulation.stepper import Stepper

HERE, AGENTS = Path(__file__).parent, Path(agents.__file__).parent
TRAINED = ("LV-rural1", "LV-semiurb4", "MV-rural")
UNSEEN = ("LV-rural3", "LV-semiurb5", "MV-semiurb", "MV-comm")
EQUIPPED = {"cigre-lv": "CIGRE LV", "cigre-mv": "CIGRE MV", "oberrhein": "Oberrhein"}
"""The grids that have a scenario file in the folder `foresight`, with added PV, batteries, heat pumps and chargers."""
GRIDS = (*TRAINED, *UNSEEN, *EQUIPPED)
TEST_WEEKS = tuple(range(4, 53, 4))
RULE = {"kind": "objectnet", "agents": 1, "params": {"network": False}}
"""The ablation: the same agents, with a simple rule on the same features in place of the network."""

CLOUDS = [
    {"kind": "load_noise", "sigma": 0.1, "tau": "1h"},
    {"kind": "clouds", "rate": "6/d", "duration": {"uniform": ["15min", "1h"]}, "depth": 0.7},
]
OUTAGES = [
    {"kind": "outage", "target": "line", "rate": "1/y", "duration": "2h"},
    {"kind": "outage", "target": "storage", "rate": "12/y", "duration": "12h"},
    {"kind": "outage", "target": "sgen", "rate": "12/y", "duration": "12h"},
]
NEW_TARIFF = {
    "import_eur_per_kwh": {"06:00": 0.34, "09:00": 0.15, "12:00": -0.04, "14:00": 0.12, "17:00": 0.48, "22:00": 0.24},
    "export_eur_per_kwh": {"06:00": 0.1, "09:00": 0.02, "11:00": -0.06, "15:00": 0.03, "17:00": 0.2, "22:00": 0.06},
}
TIMED = ("LV-rural1", "MV-rural", "LV-rural3", "oberrhein", "MVLV-rural-all")
"""The grids on which a decision is timed."""


@dataclass(frozen=True)
class Study:
    """Runs that begin in each of `weeks`, on each of `grids`, with the scenario's `keys`."""

    grids: tuple[str, ...]
    weeks: tuple[int, ...]
    keys: dict[str, Any] = field(default_factory=dict)
    baselines: tuple[str, ...] = ("balance", "oracle")
    days: int = 7
    ablation: bool = False


WITH_MPC = ("balance", "oracle", "mpc")
STUDIES = {
    "calm": Study(GRIDS, TEST_WEEKS, ablation=True),
    "clouds": Study(
        ("LV-rural1", "LV-rural3", "LV-semiurb5", "MV-rural", "MV-comm"),
        (4, 20, 36),
        {"disturbances": CLOUDS},
        WITH_MPC,
    ),
    "mpc": Study(GRIDS, (4, 16, 28, 40), baselines=WITH_MPC),
    "six-weeks": Study(GRIDS, (12, 36), baselines=("balance",), days=42),
    "tariff": Study(("LV-rural1", "LV-rural3", "LV-semiurb5", "MV-comm"), TEST_WEEKS[::3], {"objective": NEW_TARIFF}),
    "outages": Study(("LV-rural1", "LV-rural3", "LV-semiurb5"), (4, 20, 36), {"disturbances": CLOUDS + OUTAGES}),
}


def agents_with(model: str) -> dict[str, Any]:
    """One agent does what several do, and sooner."""
    return {"kind": "objectnet", "agents": 1, "model": model}


def week_of(grid: str, week: int, controller: Any, keys: dict[str, Any], days: int = 7) -> dict[str, Any]:
    """The scenario that begins with an ISO week of 2016. The last week ends with that year, a day early."""
    start = date.fromisocalendar(2016, week, 1)
    span = {"start": str(start), "duration": f"{min(days, (date(2017, 1, 1) - start).days)}d"}
    if grid in EQUIPPED:
        equipped = read_document(HERE / "foresight" / f"{grid}.yaml", f"{grid}.yaml").data
    else:
        equipped = {"grid": f"simbench:1-{grid}-2-sw" if grid.endswith("all") else f"simbench:1-{grid}--2-sw"}
    return equipped | {"seed": week, "time": span, "controller": controller, **keys}


@cache
def agents_digest(model: str | None) -> str:
    files = [Path(model or AGENTS / "objectnet" / "objectnet.onnx"), *sorted(AGENTS.rglob("*.py"))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def summary(scenario: dict[str, Any], keep: Path) -> dict[str, Any]:
    """The flat summary of a run, from `keep` if it is there."""
    named, kind = dict(scenario), scenario["controller"]
    if isinstance(kind, dict):
        named["controller"], kind = kind | {"model": agents_digest(kind.get("model"))}, kind["kind"]
    path = keep / f"{kind}-{hashlib.sha256(json.dumps(named, sort_keys=True).encode()).hexdigest()[:20]}.json"
    if not path.exists():
        began, given = time.process_time(), scenario["controller"]
        # On a busy machine, `oracle` can need more than the default minute to plan a week.
        controller = {"timeout": "1h"} | (given if isinstance(given, dict) else {"kind": given})
        with tempfile.TemporaryDirectory() as folder:
            result = cosim.run(cosim.Scenario(**scenario | {"controller": controller}), folder, report=False)
        kept = {"scenario": named, "cpu_s": time.process_time() - began, **flatten(result.summary)}
        write_whole(path, json.dumps(kept).encode())
    return json.loads(path.read_text())


class Runs:
    """The runs of one study on one grid. Each figure is an array with an entry for each week."""

    def __init__(self, study: Study, grid: str, options: argparse.Namespace, pool: ProcessPoolExecutor) -> None:
        controllers: dict[str, Any] = {kind: kind for kind in study.baselines}
        controllers |= {model: agents_with(model) for model in options.models}
        if study.ablation and options.ablation:
            controllers["rule"] = RULE
        self.grid, self.models, self.weeks = grid, options.models, options.weeks or study.weeks
        self.jobs = {
            name: [
                pool.submit(summary, week_of(grid, w, each, study.keys, study.days), options.keep) for w in self.weeks
            ]
            for name, each in controllers.items()
        }

    def figure(self, controller: str, key: str = "cost_eur.total") -> np.ndarray:
        return np.array([job.result()[key] for job in self.jobs[controller]])

    def saved_eur(self, controller: str, penalties: bool = True) -> np.ndarray:
        """How much less than `balance` a controller costs."""
        saved = self.figure("balance") - self.figure(controller)
        if penalties:
            return saved
        return saved - self.figure("balance", "cost_eur.penalty") + self.figure(controller, "cost_eur.penalty")

    def closed_percent(self, controller: str, penalties: bool = True) -> float:
        return 100 * self.saved_eur(controller, penalties).sum() / self.saved_eur("oracle", penalties).sum()

    def violating_percent(self, controller: str) -> float:
        return 100 * np.average(self.figure(controller, "violation_share"), weights=self.figure(controller, "steps"))

    def of_models(self, figure: Any, spec: str = ".1f") -> str:
        return ", ".join(format(figure(model), spec) for model in self.models)


def label(grid: str) -> str:
    return EQUIPPED.get(grid, f"`1-{grid}`") + ("" if grid in TRAINED else " (unseen)")


def gap_row(runs: Runs) -> dict[str, str]:
    """The gap closed, and the least that the agents save against `balance` as a share of the mean weekly gap."""
    row = {f"`{kind}`, EUR": f"{runs.figure(kind).sum():,.0f}" for kind in ("balance", "oracle")}
    if "mpc" in runs.jobs:
        row["`mpc` closes, %"] = f"{runs.closed_percent('mpc'):.1f}"
    if "rule" in runs.jobs:
        row["The rule closes, %"] = f"{runs.closed_percent('rule'):.1f}"
    if runs.models:
        weekly_gap = runs.saved_eur("oracle").mean()

        def worst(model: str, weeks: int) -> float:
            return 100 * sliding_window_view(runs.saved_eur(model), weeks).sum(axis=1).min() / weekly_gap

        row["The agents close, %"] = runs.of_models(runs.closed_percent)
        row["Without penalties"] = runs.of_models(lambda model: runs.closed_percent(model, penalties=False))
        row["Worst week, %"] = runs.of_models(lambda model: worst(model, 1), "+.1f")
        if len(runs.weeks) >= 6:
            row["Worst six, %"] = runs.of_models(lambda model: worst(model, 6), "+.1f")
        row["In violation, %"] = runs.of_models(runs.violating_percent, ".2f")
    return row | {"`oracle` in violation, %": f"{runs.violating_percent('oracle'):.2f}"}


def saving_row(runs: Runs) -> dict[str, str]:
    """What the agents save against `balance` in each run."""
    row = {}
    for column, week in enumerate(runs.weeks):
        row[f"From week {week}: `balance`, EUR"] = f"{runs.figure('balance')[column]:,.0f}"
        if runs.models:
            row[f"From week {week}: saved, EUR"] = runs.of_models(lambda m, at=column: runs.saved_eur(m)[at], "+,.0f")
    return row


def print_row(row: dict[str, str], first: bool) -> None:
    if first:
        print("|", " | ".join(row), "|\n" + "|---" * len(row) + "|")
    print("|", " | ".join(row.values()), "|", flush=True)


def print_study(name: str, options: argparse.Namespace, pool: ProcessPoolExecutor) -> None:
    study = STUDIES[name]
    print(f"\n{name}: weeks {', '.join(map(str, options.weeks or study.weeks))}\n")
    of_grids = [Runs(study, grid, options, pool) for grid in options.grids or study.grids]
    for runs in of_grids:
        row = gap_row(runs) if "oracle" in study.baselines else saving_row(runs)
        print_row({"Grid": label(runs.grid), **row}, runs is of_grids[0])


def decision_ms(grid: str, controller: Any) -> tuple[int, float]:
    """The grid's buses, and the mean CPU time of a decision from 09:00 to 15:00 in August, under clouds and load noise.

    The first decision, which loads libraries and has no plan to start from, is left out. The run's end is far away.
    """
    keys = {"time": {"start": "2016-08-10 08:45", "duration": "2d"}, "disturbances": CLOUDS}
    resolved = resolve_scenario(cosim.Scenario(**week_of(grid, 32, controller, keys)))
    stepper, control = Stepper(resolved), Control(resolved, open_transport(resolved))
    previous, times = resolved.initial_outcome(), []
    for step in range(25):
        conditions = stepper.conditions(step)
        readings, began = stepper.read(conditions, previous), time.process_time()
        commands = stepper.decide(conditions, readings, control.decide)
        times.append(time.process_time() - began)
        previous = stepper.advance(conditions, commands)
    return len(resolved.grid.bus), 1000 * float(np.mean(times[1:]))


def print_decisions(options: argparse.Namespace) -> None:
    print("\ndecision\n")
    with threadpool_limits(1):
        for number, grid in enumerate(options.grids or TIMED):
            buses, ours = decision_ms(grid, agents_with(options.models[0]))
            theirs = decision_ms(grid, "mpc")[1]
            row = {
                "Grid": label(grid),
                "Buses": f"{buses:,}",
                "Agents, ms": f"{ours:.1f}",
                "`mpc`, ms": f"{theirs:,.0f}",
            }
            print_row(row | {"Times cheaper": f"{theirs / ours:.0f}"}, number == 0)


def trained(seed: int, keep: Path) -> str:
    if not (model := keep / f"seed-{seed}.onnx").exists():
        command = ["make", "-C", str(HERE.parent), str(model.resolve()), f"SEED={seed}"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return str(model)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--keep", type=Path, required=True)
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--models", nargs="+", default=[str(AGENTS / "objectnet" / "objectnet.onnx")])
    which.add_argument("--train", nargs="+", type=int, metavar="SEED", help="train the recipe with these seeds")
    which.add_argument("--baselines", action="store_true", help="run no agents")
    parser.add_argument("--no-ablation", dest="ablation", action="store_false")
    parser.add_argument("--only", nargs="+", choices=[*STUDIES, "decision"], default=[*STUDIES, "decision"])
    parser.add_argument("--grids", nargs="+", choices=GRIDS)
    parser.add_argument("--weeks", nargs="+", type=int, help="other weeks, such as the validation weeks 2, 10, 18")
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    options.keep.mkdir(parents=True, exist_ok=True)
    if options.baselines:
        options.models, options.ablation = [], False
    with ProcessPoolExecutor(options.workers) as workers:
        if options.train:
            options.models = list(workers.map(trained, options.train, [options.keep] * len(options.train)))
        for part in options.only:
            if part != "decision":
                print_study(part, options, workers)
            elif options.models:
                print_decisions(options)
