"""What an FMU adds to a step, beside the same model as a mosaik simulator in a process of its own.

python benchmarks/fmu.py [STEPS]
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

import cosim

GRID = "simbench:1-LV-rural3--0-sw"
FMU = """
from pythonfmu import Fmi2Causality, Fmi2Slave, Real

class Loads(Fmi2Slave):
    def __init__(self, **keys):
        super().__init__(**keys)
        for k in range(100):
            setattr(self, f"v{k}", 1.0), setattr(self, f"p{k}", 0.001)
            self.register_variable(Real(f"v{k}", causality=Fmi2Causality.input))
            self.register_variable(Real(f"p{k}", causality=Fmi2Causality.output))

    def do_step(self, time_s, step_s):
        return True
"""
MOSAIK = """
import mosaik_api_v3

class Loads(mosaik_api_v3.Simulator):
    def create(self, num, model):
        return [{"eid": "all", "type": model}]

    def step(self, time, inputs, max_advance):
        return time + 900

    def get_data(self, outputs):
        return {"all": dict.fromkeys(outputs["all"], 0.001)}

model = {"public": True, "params": [], "attrs": [f"{letter}{k}" for letter in "vp" for k in range(100)]}
mosaik_api_v3.start_simulation(Loads({"type": "time-based", "models": {"Loads": model}}))
"""


def cpu_s() -> float:
    """The CPU time of this process and of its children that have ended."""
    times = psutil.Process().cpu_times()
    return time.process_time() + times.children_user + times.children_system


def run_cpu_s(folder: Path, start: dict[str, str], wires: int, steps: int) -> float:
    inputs = [{"attribute": f"v{k}", "from": f"bus.{k}.vm_pu"} for k in range(wires)]
    outputs = [{"attribute": f"p{k}", "to": f"load.{k}.p_mw"} for k in range(wires)]
    simulator = {"name": "loads", "folder": str(folder), "inputs": inputs, "outputs": outputs} | start
    keys = {"grid": GRID, "time": {"start": "2016-08-01", "duration": f"{15 * steps}min"}, "simulators": [simulator]}
    began = cpu_s()
    cosim.run(keys, Path(tempfile.mkdtemp(dir=folder)) / "run", report=False)
    return cpu_s() - began


def main(steps: int = 1000) -> None:
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).joinpath("loads.py").write_text(FMU)
        (folder / "simulator.py").write_text(MOSAIK)
        subprocess.run([sys.executable, "-m", "pythonfmu", "build", "-f", "loads.py"], cwd=folder, check=True)
        ways = {"fmu": str(folder / "Loads.fmu")}, {"command": "%(python)s simulator.py %(addr)s"}
        run_cpu_s(folder, ways[0], 1, 2)
        print("| Wires each way | FMU, ms a step | mosaik simulator, ms a step | Ratio |\n|---|---|---|---|")
        for wires in (1, 100):
            fmu_ms, mosaik_ms = (
                1000 * (run_cpu_s(folder, way, wires, steps + 2) - run_cpu_s(folder, way, wires, 2)) / steps
                for way in ways
            )
            print(f"| {wires} | {fmu_ms:.1f} | {mosaik_ms:.1f} | {fmu_ms / mosaik_ms:.2f} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
