"""What a study costs beside its steps, how it scales to two workers, and the driver's memory.

python benchmarks/batch.py [overhead] [memory]
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import psutil

SCENARIO = "grid: simbench:1-LV-rural1--2-sw\ncontroller: local\ndisturbances: [{kind: load_noise}]\n"


def study(runs: int, workers: int, duration: str = "1d") -> tuple[float, float, float]:
    """The command's seconds from start to end, those of all its steps, and the driver's peak MB."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "day.yaml").write_text(f"{SCENARIO}time: {{duration: {duration}}}\n")
        (folder / "study.yaml").write_text(f"scenario: day.yaml\nseeds: {runs}\n")
        command = [sys.executable, "-m", "cosim", "batch", "study.yaml", "--out", "out", "--workers", str(workers)]
        began, peak = time.perf_counter(), 0
        with psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as driver:
            while driver.poll() is None:
                peak = max(peak, driver.memory_info().rss)
                time.sleep(0.1)
        took_s, rows = time.perf_counter() - began, pd.read_parquet(folder / "out/results.parquet")
    assert (rows.status == "ok").all()
    return took_s, (rows["timing.step_ms"] * rows.steps).sum() / 1000, peak / 1e6


if __name__ == "__main__":
    parts = sys.argv[1:] or ["overhead", "memory"]
    if "overhead" in parts:
        (one_s, stepping_s, _), (two_s, _, _) = study(1000, 1), study(1000, 2)
        print(f"1,000 runs on one worker: {one_s:.0f} s, of which {stepping_s:.0f} s are steps")
        print(f"All else: {one_s - stepping_s:.0f} ms a run")
        print(f"Two workers: {two_s:.0f} s, {one_s / two_s:.2f} times faster", flush=True)
    if "memory" in parts:
        # The driver sees the same of a run whatever its length.
        few, many = (study(runs, 2, "15min")[2] for runs in (1000, 10_000))
        print(f"The driver's peak: {few:.0f} MB for 1,000 runs, {many:.0f} MB for 10,000, {many / few:.2f} times")
