"""What the value of stored energy from the doubling trick is worth to `mpc` in a windy month.

python benchmarks/storage_value.py [--start 2016-12-01] [--days 28] [--cases 0 1 2 3]

Gap closed is (`prices` − `chain`) / (`prices` − `oracle`), where the first two are `mpc`'s `horizon_value`.
"""

import argparse
import tempfile
import time
from typing import Any

from threadpoolctl import threadpool_limits

import cosim

GRID = "simbench:1-MV-rural--2-sw"
WEATHER = [{"kind": "load_noise", "sigma": 0.1, "correlation": 0.5}, {"kind": "wind", "sigma": 0.15, "tau": "6h"}]
LARGE = [{"kind": "battery", "buses": [2], "p_mw": 5, "e_mwh": 120}]
CASES = (
    ("The grid's own", "24h", []),
    ("The grid's own", "6h", []),
    ("And 5 MW for 24 h", "24h", LARGE),
    ("And 5 MW for 24 h", "6h", LARGE),
)


def cost_eur(keys: dict[str, Any], kind: str, **params: str) -> tuple[float, float]:
    """A run's total cost, and its CPU time in seconds."""
    began = time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        controller = {"kind": kind, "params": params, "timeout": "30min"}
        summary = cosim.run(keys | {"controller": controller}, folder, report=False).summary
    return summary["cost_eur"]["total"], time.process_time() - began


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--start", default="2016-12-01")
    parser.add_argument("--days", type=int, default=28)
    parser.add_argument("--cases", type=int, nargs="+", choices=range(len(CASES)), default=range(len(CASES)))
    options = parser.parse_args()
    threadpool_limits(1)
    print(
        "| Batteries | Horizon | `prices`, EUR | `chain`, EUR | `oracle`, EUR | Gap closed, % | CPU time, `chain` ",
        end="",
    )
    print("over `prices` |\n" + "|---" * 7 + "|")
    best: dict[str, float] = {}
    for label, horizon, add in (CASES[number] for number in options.cases):
        span = {"start": options.start, "duration": f"{options.days}d", "step": "1h"}
        keys = {"grid": GRID, "time": span, "add": add, "disturbances": WEATHER, "forecast": {"horizon": horizon}}
        (plain, plain_s), (chain, chain_s) = (cost_eur(keys, "mpc", horizon_value=each) for each in ("prices", "chain"))
        best[label] = oracle = best.get(label) or cost_eur(keys, "oracle")[0]
        figures = f"{plain:,.0f} | {chain:,.0f} | {oracle:,.0f} | {100 * (plain - chain) / (plain - oracle):.0f}"
        print(f"| {label} | {horizon} | {figures} | {chain_s / plain_s:.2f} |", flush=True)
