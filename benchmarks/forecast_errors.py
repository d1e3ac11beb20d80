"""The agents and `mpc` under forecast errors that vary within a day, and under one factor a day.

    python benchmarks/disturbances.py --citylearn WHEEL --sets homes roofs --keep build/learned
    python benchmarks/forecast_errors.py build/learned/homes.onnx build/learned/roofs.onnx --keep build/foresight

Prints the table of docs/benchmarks.md. gap closed = (balance − controller) / (balance − oracle), in cost summed over
the weeks. Neither `balance` nor `oracle` reads the forecast.
"""

import argparse
from pathlib import Path

import foresight
import numpy as np
from threadpoolctl import threadpool_limits

from cosim.cli.terminal import print_table
from cosim.core.random_streams import Stream
from cosim.disturbances.learned_model import open_learned

CONTROLLERS = {"agents": {"kind": "objectnet", "agents": 1}, "mpc": "mpc"}


def error_sizes(path: str) -> str:
    """The root mean square of a model's error, in a day's energy and in a slot's power, as shares of their means."""
    model = open_learned(path)
    drawn, expected = np.stack([model.group_day(Stream(0, ""), day)[..., 0] for day in model.about.days], 1)
    daily, by_slot = (np.sqrt(np.mean(x**2)) / expected.mean() for x in ((drawn - expected).mean(1), drawn - expected))
    return f"{model.about.target}: {daily:.1%} of a day's energy, {by_slot:.1%} of a slot's power"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--keep", type=Path, required=True, help="the folder of finished runs")
    parser.add_argument("--grids", nargs="+", default=["LV-rural1", "LV-semiurb4"])
    parser.add_argument("--weeks", nargs="+", type=int, default=[4, 16, 28, 40])
    parser.add_argument("--days", type=int, default=7)
    options = parser.parse_args()
    options.keep.mkdir(parents=True, exist_ok=True)
    models = [str(path.resolve()) for path in options.models]
    print(*map(error_sizes, models), sep="\n")
    forecasts = {"none": {"error": 0}, "one factor a day": {"error": 0.15}, "learned": {"model": models}}

    def cost_eur(grid: str, controller: object, forecast: dict) -> float:
        runs = (
            foresight.week_of(grid, week, controller, {"forecast": forecast}, options.days) for week in options.weeks
        )
        return sum(foresight.summary(run, options.keep)["cost_eur.total"] for run in runs)

    rows = []
    for grid in options.grids:
        balance, oracle = (cost_eur(grid, kind, {}) for kind in ("balance", "oracle"))
        for name, controller in CONTROLLERS.items():
            closed = ((balance - cost_eur(grid, controller, x)) / (balance - oracle) for x in forecasts.values())
            rows.append([grid, f"{balance:,.0f}", f"{oracle:,.0f}", name, *(f"{x:.1%}" for x in closed)])
    print_table(["Grid", "balance, EUR", "oracle, EUR", "Gap closed by", *forecasts], rows)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
