"""Agents in other processes: a step's time beside the stock study's, and a node's memory. Needs mosquitto."""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil
from stock import stock_step_ms

import cosim
from cosim.simulation.open_transport import free_port

LV, LARGE = "1-LV-rural1--2-sw", "1-MVLV-rural-all-0-sw"


def measure(folder: Path, code: str, days: int, **controller: Any) -> tuple[float, float, str]:
    """A step's ms, the largest node's MB, and the digest."""
    peak = [0.0]

    def weigh(step: int, steps: int) -> None:
        if step == steps:
            nodes = [child for child in psutil.Process().children() if "node" in child.cmdline()]
            peak.extend(node.memory_info().rss / 1e6 for node in nodes)

    span = {"start": "2016-08-08", "duration": f"{days}d"}
    scenario = cosim.Scenario(grid=f"simbench:{code}", time=span, controller={"kind": "objectnet", **controller})
    summary = cosim.run(scenario, tempfile.mkdtemp(dir=folder), report=False, progress=weigh).summary
    return summary["timing"]["step_ms"], max(peak), summary["digest"][:12]


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, port = Path(name), free_port()
        (folder / "conf").write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\n")
        command = [shutil.which("mosquitto") or "/usr/sbin/mosquitto", "-c", str(folder / "conf")]
        broker = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        try:
            stock_ms = stock_step_ms(LV, 96)
            print(f"The stock study: {stock_ms:.1f} ms a step\n")
            print("| Three agents | ms a step | Times faster | Node, MB | Digest |\n|---|---|---|---|---|")
            ways: dict[str, dict[str, str]] = {
                "in process": {"transport": "inproc"},
                "over ZeroMQ": {"transport": "zmq"},
                "over mosquitto": {"transport": "mqtt", "broker": f"127.0.0.1:{port}"},
                "over the run's own broker": {"transport": "mqtt"},
            }
            for label, way in ways.items():
                step_ms, node_mb, digest = measure(folder, LV, 7, agents=3, **way)
                print(f"| {label} | {step_ms:.1f} | {stock_ms / step_ms:.1f} | {node_mb:.0f} | {digest} |", flush=True)
        finally:
            broker.kill()
            broker.wait(10)
        if "--small" not in sys.argv:
            began = time.perf_counter()
            step_ms, node_mb, _ = measure(folder, LARGE, 1, agents=32, transport="zmq")
            took_s = time.perf_counter() - began
            print(f"\n32 agents on {LARGE}: a day in {took_s:.0f} s, {step_ms:.0f} ms a step, {node_mb:.0f} MB a node")


if __name__ == "__main__":
    main()
