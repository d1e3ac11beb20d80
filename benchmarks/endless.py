"""Whether the memory and the folder of a run without an end stay flat. It makes its steps as fast as it can.

python benchmarks/endless.py [CONTROLLER=STEPS ...]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import psutil

import cosim
from cosim.core.interrupts import Stopped
from cosim.simulation.open_transport import free_port

CASES = ("local=175200", "consensus=35040", "objectnet=17520", "mpc=3000")
LIMIT_GB, SAMPLES = 0.01, 50
DISTURBANCES = [
    {"kind": "load_noise"},
    {"kind": "clouds", "rate": "6/d", "duration": "30min"},
    {"kind": "outage", "target": "line", "rate": "6/y", "duration": "2h"},
    {"kind": "ev_charging", "rate": "0.2/d", "between": ["16:00", "21:00"]},
    {"kind": "tariff", "rate": "1/w", "duration": "1d", "import_eur_per_kwh": {"00:00": 0.1, "12:00": 0.5}},
]


def measure(controller: str, steps: int) -> None:
    points = [{"send": "bus.4.vm_pu", "register": 0}, {"command": "sgen.0.q_mvar", "register": 2}]
    plc = {"name": "plc", "protocol": "modbus", "listen": f"127.0.0.1:{free_port()}", "emulate": True}
    scenario = cosim.Scenario(
        grid="simbench:1-LV-rural1--2-sw",
        time={"start": "now", "duration": "forever"},
        realtime={"speed": 9e6, "max_disk_gb": LIMIT_GB},
        disturbances=DISTURBANCES,
        controller=controller,
        network={"loss": 0.05},
        hardware=[plc | {"points": [point | {"type": "float32"} for point in points]}],
    )
    memory_mb, process = [], psutil.Process()

    def sample(done: int, _: int) -> None:
        if not done % (steps // SAMPLES):
            memory_mb.append(process.memory_info().rss / 1e6)
        if done == steps:
            raise Stopped

    with tempfile.TemporaryDirectory() as folder:
        cosim.run_hardware(scenario, folder, report=False, progress=sample)
        disk_mb = sum(path.stat().st_size for path in Path(folder).glob("*/*.parquet")) / 1e6
    fifths = " | ".join(f"{np.median(part):.0f}" for part in np.array_split(memory_mb, 5))
    print(f"| `{controller}` | {steps:,} | {fifths} | {disk_mb:.0f} |", flush=True)


if __name__ == "__main__":
    if len(cases := sys.argv[1:] or CASES) == 1:
        kind, _, count = cases[0].partition("=")
        measure(kind, int(count))
    else:
        print("| Controller | Steps | Memory, MB: first fifth | second | third | fourth | last | Tables, MB |")
        print("|---" * 8 + "|", flush=True)
        for case in cases:
            subprocess.run([sys.executable, __file__, case], check=True, timeout=3600)
