"""The PV hosting capacity of a feeder over a year under `local`, beside one year of the stock study.

pip install '.[benchmarks]' && python benchmarks/hosting.py [--placements N] [--days N] [--workers N]

The stock study's year is extrapolated from its mean CPU time for a step over one day, before and after the search.
Both are compared by CPU time, so more workers do not improve the ratio.
"""

import argparse
import os
import statistics
import tempfile
import time

from stock import stock_step_ms

import cosim

GRID, STEPS_A_DAY = "1-LV-rural3--0-sw", 96

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--placements", type=int, default=20)
    parser.add_argument("--days", type=int, default=366)
    parser.add_argument("--workers", type=int, help="default: one a core")
    options = parser.parse_args()

    stock_ms = [stock_step_ms(GRID, STEPS_A_DAY, time.process_time)]
    scenario = {"grid": f"simbench:{GRID}", "time": {"duration": f"{options.days}d"}, "controller": "local"}
    with tempfile.TemporaryDirectory() as folder:
        began, cpu_before_s = time.perf_counter(), sum(os.times()[:4])
        result = cosim.hosting_capacity(scenario, "pv", folder, placements=options.placements, workers=options.workers)
        wall_s, cpu_s = time.perf_counter() - began, sum(os.times()[:4]) - cpu_before_s
        rows = result.table()
    stock_ms.append(stock_step_ms(GRID, STEPS_A_DAY, time.process_time))
    stock_s = statistics.mean(stock_ms) / 1000 * options.days * STEPS_A_DAY

    print(result.overview.to_string(index=False))
    print(f"{len(rows)} placements over {options.days} days, confirmed by {rows.whole_runs.sum()} whole runs")
    print(f"hosting: {wall_s:,.0f} s, and {cpu_s:,.0f} s of CPU time in all processes")
    print(f"stock study, extrapolated from {statistics.mean(stock_ms):.1f} ms a step: {stock_s:,.0f} s of CPU time")
    print(f"hosting / stock: {cpu_s / stock_s:.2f}")
