"""Following a schedule: `tracking` beside its planner alone and a tuned PI controller on the same plan.

python benchmarks/tracking.py [--grids lv ieee33 mv] [--devices slow]     the held-out days
python benchmarks/tracking.py --tune [--grids lv]                         the PI gains, on other days

Each run is 45 minutes around noon (20 for tuning) in steps of 1 s, with clouds and load noise. The schedule is the
expected net load of each quarter hour, within the supply's rating. An order moves it for the second, without notice.
"""

import argparse
import tempfile
import time
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import cosim
from cosim.simulation.build import resolve_scenario

GRIDS: dict[str, dict[str, Any]] = {
    "lv": {"grid": "simbench:1-LV-rural1--2-sw"},
    "ieee33": cosim.load_scenario("ieee33-solar").model_dump(
        mode="json", include={"grid", "add", "devices", "objective"}, exclude_unset=True
    ),
    "mv": {"grid": "simbench:1-MV-rural--2-sw"},
}
TUNING_DAYS = ("2016-05-04", "2016-07-27")
TEST_DAYS = ("2016-04-20", "2016-06-15", "2016-08-10", "2016-09-07")
WEATHER = [
    {"kind": "load_noise", "sigma": 0.1, "tau": "2min", "correlation": 0.2},
    {"kind": "clouds", "rate": "15/h", "duration": {"uniform": ["30s", "3min"]}, "depth": 0.5, "crossing": "30s"},
]
MEAN_SUN = 0.8
"""The share of the available power that these clouds leave on average."""
SENSORS = [
    {"target": "load", "sigma": 0.02},
    {"target": "sgen", "sigma": 0.02},
    *({"target": table, "quantity": "p_mw", "sigma": 0.005} for table in ("ext_grid", "storage", "sgen")),
]
DEVICES: dict[str, list[dict[str, Any]]] = {
    "slow": [
        {"kind": "actuator", "fault": "lag", "target": "storage", "tau": "8s"},
        {"kind": "actuator", "fault": "lag", "target": "sgen", "tau": "3s"},
        {"kind": "degrade", "target": "storage", "capacity": 0.7, "efficiency": 0.85},
        {"kind": "degrade", "target": "line", "impedance": 1.15},
        *({"kind": "sensor", "fault": "noise", "relative": True} | each for each in SENSORS),
    ],
    "ideal": [],
}
"""The devices' lags, their wear and the sensors' noise. No controller is told of them."""
GAINS = {"PI": {"kp": 6.6, "ki_per_s": 1.2}, "PI, feed-forward": {"kp": 8.2, "ki_per_s": 0.5, "feed_forward": 0.78}}
"""What `--tune` has found on `lv`. The other grids have the same lags, and the loop's gain does not depend on size."""


@cache
def scenario_of(grid: str, day: str, devices: str) -> dict[str, Any]:
    span = {"start": f"{day} 11:30", "duration": "45min", "step": "1s"}
    resolved = resolve_scenario(cosim.load_scenario(GRIDS[grid] | {"time": span}))
    edges_ms, storage = resolved.clock.edges_ms(0, 2700)[::900], resolved.grid.storage
    load_mw, available_mw = (resolved.profiles.sample(key, edges_ms) for key in ("load.p_mw", "sgen.p_available_mw"))
    expected_mw = load_mw.sum(axis=1) - available_mw @ np.where(resolved.grid_context.solar, MEAN_SUN, 1.0)
    powers_mw = expected_mw.clip(min=-0.7 * resolved.grid.supply_mva).round(5).tolist()
    ordered_mw = round(powers_mw[1] + 0.3 * storage.max_p_mw.sum(), 5)
    order = {"kind": "redispatch", "p_mw": float(ordered_mw), "at": "15min", "duration": "15min"}
    objective = {"schedule_mw": dict(zip(("11:30", "11:45", "12:00"), powers_mw, strict=True))}
    return GRIDS[grid] | {
        "time": span | {"duration": "20min"} if day in TUNING_DAYS else span,
        "seed": int(day.replace("-", "")),
        "disturbances": [*WEATHER, *DEVICES[devices], order],
        "objective": GRIDS[grid].get("objective", {}) | objective | {"deviation_eur_per_kwh": 1.0},
    }


def measured(grid: str, days: Sequence[str], devices: str, controller: dict[str, Any]) -> np.ndarray:
    """For each day: the deviation in kWh, the cost in EUR, the steps in violation in %, and the CPU ms of a step."""
    rows = []
    for day in days:
        keys, began = scenario_of(grid, day, devices) | {"controller": controller}, time.process_time()
        with tempfile.TemporaryDirectory() as folder:
            summary = cosim.run(keys, folder, report=False).summary
        assert summary["status"] == "ok", summary["error"]
        figures = summary["energy_kwh"]["deviation"], summary["cost_eur"]["total"], 100 * summary["violation_share"]
        rows.append((*figures, 1000 * (time.process_time() - began) / summary["steps"]))
    return np.array(rows)


def pi(gains: dict[str, float]) -> dict[str, Any]:
    return {"kind": "tracking", "params": {"follower": "pi", **gains}}


def tuned(grid: str, devices: str, gains: dict[str, float]) -> dict[str, float]:
    """The gains with the least deviation on the tuning days, by a pattern search in factors of 1.6, then of 1.25."""

    @cache
    def deviation_kwh(*values: float) -> float:
        kwh = measured(grid, TUNING_DAYS, devices, pi(dict(zip(gains, values, strict=True))))[:, 0].sum()
        print(f"  {values}: {kwh:.4f} kWh", flush=True)
        return float(kwh)

    best = tuple(gains.values())
    for factor in (1.6, 1.25):
        moves, before = [factor ** (sign * row) for row in np.eye(len(best)) for sign in (1, -1)], None
        while best != before:
            before = best
            for move in moves:
                if deviation_kwh(*(near := tuple(float(f"{gain:.2g}") for gain in best * move))) < deviation_kwh(*best):
                    best = near
    return dict(zip(gains, best, strict=True))


def compare(grid: str, days: Sequence[str], devices: str) -> None:
    controllers = {"`mpc` every 15 min": {"kind": "mpc", "period": "15min"}, "The plan alone": pi({"ki_per_s": 0})}
    controllers |= {name: pi(gains) for name, gains in GAINS.items()}
    rows = {name: measured(grid, days, devices, each) for name, each in controllers.items()}
    rows["`tracking`"] = own = measured(grid, days, devices, {"kind": "tracking"})
    for name, row in rows.items():
        (kwh, eur), (violated, step_ms) = row[:, :2].sum(axis=0), row[:, 2:].mean(axis=0)
        ratios = f"{own[:, 0].sum() / kwh:.3f} | {(own[:, 0] / row[:, 0]).max():.3f}"
        print(f"| {grid} | {name} | {kwh:,.2f} | {ratios} | {eur:,.2f} | {violated:.2f} | {step_ms:.1f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--grids", nargs="+", choices=GRIDS, default=list(GRIDS))
    parser.add_argument("--devices", choices=DEVICES, default="slow")
    parser.add_argument("--days", nargs="+", default=TEST_DAYS)
    parser.add_argument("--tune", action="store_true")
    options = parser.parse_args()
    threadpool_limits(1)
    if not options.tune:
        print("| Grid | Controller | Deviation, kWh | `tracking` over it | On the worst day | Cost, EUR ", end="")
        print("| In violation, % | CPU a step, ms |\n" + "|---" * 8 + "|")
    for name in options.grids:
        if options.tune:
            print(name, {form: tuned(name, options.devices, first) for form, first in GAINS.items()}, flush=True)
        else:
            compare(name, options.days, options.devices)
