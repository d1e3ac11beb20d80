"""How close the agents come to perfect foresight, on weeks and grids that training never had.

    python benchmarks/foresight.py --keep build/foresight

Trains the shipped recipe with three seeds, unless `--models` names files, and prints the tables of
docs/benchmarks.md. Finished runs are kept in `--keep`, so that the command can be repeated; empty that folder
after changing the code. gap closed = (balance − agents) / (balance − oracle), in cost summed over the weeks.
"""

import argparse
import hashlib
import json
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import cosim
from cosim.results.folder import flatten
from cosim.simulation.build import resolve_scenario
from cosim.simulation.control import Control
from cosim.simulation.open_transport import open_transport
from cosim.simulation.stepper import Stepper

TRAINED = ("LV-rural1", "LV-semiurb4", "MV-rural")
UNSEEN = ("LV-rural3", "LV-semiurb5", "MV-semiurb", "MV-comm")
TEST_WEEKS = tuple(range(4, 53, 4))
DISTURBED = [
    {"kind": "load_noise", "sigma": 0.1, "tau": "1h"},
    {"kind": "clouds", "rate": "6/d", "duration": {"uniform": ["15min", "1h"]}, "depth": 0.7},
    {"kind": "outage", "target": "line", "rate": "1/y", "duration": "2h"},
    {"kind": "outage", "target": "storage", "rate": "12/y", "duration": "12h"},
    {"kind": "outage", "target": "sgen", "rate": "12/y", "duration": "12h"},
]
NEW_TARIFF = {
    "import_eur_per_kwh": {"06:00": 0.34, "09:00": 0.15, "12:00": -0.04, "14:00": 0.12, "17:00": 0.48, "22:00": 0.24},
    "export_eur_per_kwh": {"06:00": 0.1, "09:00": 0.02, "11:00": -0.06, "15:00": 0.03, "17:00": 0.2, "22:00": 0.06},
}
# Each study: its grids, its weeks, the scenario's keys, and its yardsticks. `mpc` is too slow for all of them.
STUDIES: dict[str, tuple[tuple[str, ...], tuple[int, ...], dict[str, Any], tuple[str, ...]]] = {
    "calm": (TRAINED + UNSEEN, TEST_WEEKS, {}, ("balance", "oracle")),
    "tariff": (
        ("LV-rural1", "LV-rural3", "LV-semiurb5", "MV-comm"),
        TEST_WEEKS[::3],
        {"objective": NEW_TARIFF},
        ("balance", "oracle"),
    ),
    "disturbed": (
        ("LV-rural1", "LV-rural3", "LV-semiurb5"),
        TEST_WEEKS[:12:4],
        {"disturbances": DISTURBED},
        ("balance", "mpc"),
    ),
}
# The grids of the decision's cost, each with the number of decisions that `mpc` is timed on.
SIZES = {"LV-rural1--2": 24, "MV-rural--2": 8, "MVLV-rural-all-2": 2}


def week_of(grid: str, week: int, controller: str, keys: dict[str, Any]) -> dict[str, Any]:
    """The last week ends with the profiles, a day early."""
    kind = {"kind": "objectnet", "agents": 1, "model": controller} if controller.endswith(".onnx") else controller
    time = {"start": str(date.fromisocalendar(2016, week, 1)), "duration": "6d" if week == 52 else "7d"}
    return {"grid": f"simbench:1-{grid}--2-sw", "seed": week, "time": time, "controller": kind, **keys}


def summary(scenario: dict[str, Any], keep: Path) -> dict[str, Any]:
    named = dict(scenario)
    if isinstance(controller := scenario["controller"], dict):
        named["controller"] = controller | {"model": hashlib.sha256(Path(controller["model"]).read_bytes()).hexdigest()}
    path = keep / f"{hashlib.sha256(json.dumps(named).encode()).hexdigest()[:20]}.json"
    if not path.exists():
        with tempfile.TemporaryDirectory() as folder:
            result = cosim.run(cosim.Scenario(**scenario), folder, report=False)
        path.write_text(json.dumps({"scenario": named, **flatten(result.summary)}))
    return json.loads(path.read_text())


def study(name: str, options: argparse.Namespace, pool: ProcessPoolExecutor) -> None:
    grids, weeks, keys, (rule, best) = STUDIES[name]
    grids, weeks = [grid for grid in grids if grid in (options.grids or grids)], options.weeks or weeks
    controllers = ["none", rule, best, *options.models]
    jobs = {
        (g, c): [pool.submit(summary, week_of(g, w, c, keys), options.keep) for w in weeks]
        for g in grids
        for c in controllers
    }
    print(f"\n{name}: weeks {', '.join(map(str, weeks))}\n")
    costs = f"| Grid | `{rule}`, EUR | `{best}`, EUR"
    print(f"{costs} | Gap closed, % | Without penalties | In violation, %: agents | `{best}` | `none` |")
    print("|---" * 8 + "|")
    for grid in grids:

        def column(key: str, grid: str = grid) -> np.ndarray:
            """(controllers, weeks)."""
            return np.array([[job.result()[key] for job in jobs[grid, each]] for each in controllers])

        def closed(costs: np.ndarray) -> str:
            return ", ".join(f"{share:.1f}" for share in 100 * (costs[0] - costs[2:]) / (costs[0] - costs[1]))

        total, penalty = column("cost_eur.total")[1:].sum(axis=1), column("cost_eur.penalty")[1:].sum(axis=1)
        violating = 100 * (column("violation_share") * column("steps")).sum(axis=1) / column("steps").sum(axis=1)
        label = f"`1-{grid}`" + " (unseen)" * (grid in UNSEEN)
        cells = [label, f"{total[0]:,.0f}", f"{total[1]:,.0f}", closed(total), closed(total - penalty)]
        print(
            "|",
            " | ".join(
                [*cells, *(f"{share:.2f}" for share in (violating[3:].max(initial=0), violating[2], violating[0]))]
            ),
            "|",
            flush=True,
        )


def decision_ms(code: str, controller: Any, steps: int) -> tuple[int, float]:
    """The grid's buses, and the median time of a decision around noon in August."""
    span = {"start": "2016-08-10 09:00", "duration": f"{15 * steps}min"}
    resolved = resolve_scenario(cosim.Scenario(grid=f"simbench:1-{code}-sw", time=span, controller=controller))
    stepper, control = Stepper(resolved), Control(resolved, open_transport(resolved))
    previous, times = resolved.initial_outcome(), []
    for step in range(steps):
        conditions, began = stepper.conditions(step), time.perf_counter()
        commands = stepper.decide(conditions, stepper.read(conditions, previous), control.decide)
        times.append(time.perf_counter() - began)
        previous = stepper.advance(conditions, commands)
    return len(resolved.grid.bus), 1000 * float(np.median(times))


def decisions(model: str) -> None:
    print("\ndecision\n\n| Grid | Buses | Agents, ms | µs a bus | `mpc`, ms | Times cheaper |\n" + "|---" * 6 + "|")
    with threadpool_limits(1):
        for code, steps in SIZES.items():
            buses, ours = decision_ms(code, {"kind": "objectnet", "agents": 1, "model": model}, 24)
            theirs = decision_ms(code, "mpc", steps)[1]
            cells = [f"`1-{code}-sw`", f"{buses:,}", f"{ours:.1f}", f"{1000 * ours / buses:.1f}", f"{theirs:,.0f}"]
            print("|", " | ".join(cells), f"| {theirs / ours:.0f} |", flush=True)


def trained(seed: int, keep: Path) -> str:
    if not (model := keep / f"seed-{seed}.onnx").exists():
        command = ["make", "-C", str(Path(__file__).parent.parent), str(model.resolve()), f"SEED={seed}"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return str(model)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--keep", type=Path, required=True)
    parser.add_argument("--models", nargs="*")
    parser.add_argument("--only", nargs="+", choices=[*STUDIES, "decision"], default=[*STUDIES, "decision"])
    parser.add_argument("--grids", nargs="+", choices=TRAINED + UNSEEN)
    parser.add_argument("--weeks", nargs="+", type=int, help="other weeks, such as the validation weeks 2, 10, 18")
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    options.keep.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(options.workers) as workers:
        if options.models is None:
            options.models = list(workers.map(trained, range(3), [options.keep] * 3))
        for part in options.only:
            decisions(options.models[0]) if part == "decision" else study(part, options, workers)
