"""The example's wall time and memory, with its agents, against the budget of 30 s and 1 GB.

python benchmarks/example.py
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import psutil

BUDGET_S, BUDGET_MB = 30, 1000


def measure(arguments: list[str], cache: str) -> tuple[float, float]:
    """Seconds, and the peak of the summed resident memory of the run and its nodes in MB."""
    began, peak = time.perf_counter(), 0
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "cosim", "run", "rural-feeder", "--out", folder, *arguments]
        environment = {**os.environ, "GRIDLOOP_CACHE": cache}
        process = psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(recursive=True)]))
            time.sleep(0.1)
    if process.returncode:
        sys.exit("the example failed")
    return time.perf_counter() - began, peak / 1e6


if __name__ == "__main__":
    cases = {"first start": [], "second start": [], "with both baselines": ["--against", "local,balance"]}
    with tempfile.TemporaryDirectory() as empty_cache:
        for name, extra in cases.items():
            seconds, megabytes = measure(extra, empty_cache)
            shares = f"{seconds / BUDGET_S:.2f} and {megabytes / BUDGET_MB:.2f} of the budget"
            print(f"{name:<22}{seconds:5.1f} s {megabytes:5.0f} MB   {shares}")
