"""A step under `local` with everything recorded, beside the stock study; and memory against a run's length.

pip install '.[benchmarks]' && python benchmarks/speed.py
"""

import statistics
import subprocess
import sys
import tempfile
import time

from stock import stock_step_ms

import cosim

ROUNDS = 3
# The grid, the stock study's steps, gridloop's days, and the ratio to reach.
CASES = (
    ("1-LV-rural1--2-sw", 96, 60, 50),
    ("1-MV-rural--2-sw", 96, 60, 50),
    ("1-MVLV-rural-all-0-sw", 12, 2, 5),
)
PEAK = """
import resource, sys, cosim
cosim.run(cosim.Scenario(grid=sys.argv[1], time={"duration": sys.argv[2]}, controller="local"), sys.argv[3])
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))
"""


def our_step_ms(code: str, days: int) -> float:
    scenario = cosim.Scenario(grid=f"simbench:{code}", time={"duration": f"{days}d"}, controller="local")
    with tempfile.TemporaryDirectory() as folder:
        return cosim.run(scenario, folder, report=False).summary["timing"]["step_ms"]


def peak_mb(code: str, days: int) -> tuple[float, float]:
    """Of a whole run with its report, in a process of its own; and its wall time."""
    began = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        # The shell forks, so that the child's peak does not start at this process's size.
        command = [
            "sh",
            "-c",
            '"$@"; exit $?',
            "sh",
            sys.executable,
            "-c",
            PEAK,
            f"simbench:{code}",
            f"{days}d",
            folder,
        ]
        return float(subprocess.run(command, capture_output=True, check=True).stdout), time.perf_counter() - began


if __name__ == "__main__":
    for code, stock_steps, days, target in CASES:
        pairs = [(stock_step_ms(code, stock_steps), our_step_ms(code, days)) for _ in range(ROUNDS if days > 2 else 1)]
        stock, ours = (statistics.median(times) for times in zip(*pairs, strict=True))
        print(
            f"{code:<24}stock {stock:7.1f} ms   gridloop {ours:6.2f} ms   {stock / ours:5.1f} times (target {target})"
        )
    for code, *_ in CASES[:2]:
        (short, _), (long, seconds) = peak_mb(code, 36), peak_mb(code, 360)
        print(
            f"{code:<24}36 days {short:.0f} MB   360 days {long:.0f} MB in {seconds:.0f} s   "
            f"{long / short:.2f} times (at most 1.25)"
        )
