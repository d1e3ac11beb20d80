"""How short a step holds on the medium-voltage grid with 20 Modbus points and an emulated PLC. Use an idle machine.

python benchmarks/realtime.py [STEP_MS ...]
"""

import sys
import tempfile
from collections.abc import Sequence
from typing import Any

import numpy as np

import cosim
from cosim.simulation.open_transport import free_port

GRID = "simbench:1-MV-rural--2-sw"
SECONDS = 60
LATE_P99_MS, MISSED_SHARE = 1.0, 0.001
HEADER = "| Work, ms | Late, ms: median | p99 | max | Missed, % | Drift, ms | Holds |"


def scenario_keys(step_ms: int, seconds: float = SECONDS) -> dict[str, Any]:
    points = [{"send": f"bus.{10 + 8 * k}.vm_pu", "register": 2 * k, "type": "float32"} for k in range(10)]
    points += [{"command": f"sgen.{k}.q_mvar", "register": 100 + 2 * k, "type": "float32"} for k in range(10)]
    plc = {"name": "plc", "protocol": "modbus", "listen": f"127.0.0.1:{free_port()}", "emulate": True, "points": points}
    return {
        "grid": GRID,
        "time": {"start": "2016-08-08 12:00", "step": f"{step_ms}ms", "duration": f"{seconds:g}s"},
        "disturbances": [{"kind": "load_noise", "tau": "1min"}],
        "controller": "local",
        "hardware": [plc],
    }


def row(result: cosim.Result) -> str:
    """A run's cells under `HEADER`."""
    late_ms, timing = result.table("pace").late_ms.to_numpy(), result.summary["timing"]
    first, *_, last = np.array_split(late_ms, 10)
    missed = timing["missed"] / len(late_ms)
    holds = timing["late_ms"]["p99"] < LATE_P99_MS and missed <= MISSED_SHARE
    figures = timing["step_ms"], *timing["late_ms"].values(), 100 * missed, np.median(last) - np.median(first)
    return f"| {' | '.join(f'{x:.3f}' for x in figures)} | {'yes' if holds else 'no'} |"


def measure(step_ms: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        result = cosim.run_hardware(cosim.Scenario(**scenario_keys(step_ms)), folder, report=False)
        print(f"| {step_ms} {row(result)}", flush=True)


def table(steps_ms: Sequence[int]) -> None:
    print(f"\n| Step, ms {HEADER}\n" + "|---" * 8 + "|")
    for step_ms in steps_ms:
        measure(step_ms)


if __name__ == "__main__":
    table([int(step) for step in sys.argv[1:]] or (10, 5, 3, 2))
