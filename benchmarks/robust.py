"""`balance` with robust set-points against plain ones, under clouds and load noise: between decisions, and with loss.

python benchmarks/robust.py [--start 2016-06-06] [--seed 1] [--grids lv ieee33 mv]
"""

import argparse
import tempfile
import time
from dataclasses import replace
from typing import Any

import numpy as np

import cosim
from agents.baselines.balance import Balance
from agents.grid.areas import Area

WEATHER = [
    {"kind": "load_noise", "sigma": 0.1, "tau": "1h"},
    {"kind": "clouds", "rate": "24/d", "duration": {"uniform": ["5min", "30min"]}, "depth": 0.7},
]
EXAMPLES = {"lv": "rural-feeder", "ieee33": "ieee33-solar", "mv": "windy-mv"}
"""The examples whose grids and devices are used."""
STUDIES = {
    "A decision every 15 steps of 1 min": ("1min", "7d", 0.0),
    "20 % loss, steps of 15 min": ("15min", "4d", 0.2),
}


class PlainBalance(Balance):
    """`balance` that is not told that its set-points have to last."""

    def __init__(self, area: Area) -> None:
        super().__init__(replace(area, step_s=np.inf, lossy=False))


def row(label: str, keys: dict[str, Any]) -> None:
    began = time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        summary = cosim.run(keys, folder, report=False).summary
    energy, violation = summary["energy_kwh"], summary["violation"]
    worst = f"{violation['depth_pu']:.4f} | {violation['overload_percent']:.1f}"
    costs = f"{energy['curtailed'] + energy['losses']:,.0f} | {summary['cost_eur']['total']:,.0f}"
    print(
        f"| {label} | {100 * summary['violation_share']:.2f} | {worst} | {costs} | {time.process_time() - began:.1f} |"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--start", default="2016-06-06")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--grids", nargs="+", choices=EXAMPLES, default=list(EXAMPLES))
    options = parser.parse_args()
    for title, (step, duration, loss) in STUDIES.items():
        print(f"\n{title}\n\n| Grid | Set-points | In violation, % | Worst, pu | Worst overload, points ", end="")
        print("| Curtailed and lost, kWh | Cost, EUR | CPU, s |\n" + "|---" * 8 + "|")
        for name in options.grids:
            example = cosim.load_scenario(EXAMPLES[name])
            keys = example.model_dump(mode="json", include={"grid", "add", "devices", "objective"}, exclude_unset=True)
            span = {"start": options.start, "step": step, "duration": duration}
            keys |= {"seed": options.seed, "time": span, "disturbances": WEATHER}
            for label, kind in (("plain", f"{__file__}:PlainBalance"), ("robust", "balance")):
                controller = {"kind": kind, "period": "15min"}
                row(f"{name} | {label}", keys | {"controller": controller, "network": {"loss": loss}})
            row(f"{name} | each step, no loss", keys | {"controller": "balance"})
