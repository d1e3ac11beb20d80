"""A repeated `up` on three hosts, and a step's time with 3, 10 and 30 agent hosts. Needs root, sshd and mosquitto.

The hosts are network namespaces of this machine. The first three install for themselves. The others get the light
libraries as hard links to the second host's; all else is their own, and comes from a real `up` over SSH.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from cosim.scenario.document import read_document

SCRIPT = Path(__file__).parent.parent / "deploy/namespace-lab.sh"
GRIDLOOP = [sys.executable, "-P", "-m", "cosim"]
COUNTS, REPEATS = (3, 10, 30), 5
SCENARIO = {"grid": "simbench:1-MV-rural--2-sw", "time": {"start": "2016-08-08", "duration": "1d"}}


def call(*command: object) -> float:
    """Its seconds."""
    began = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL, timeout=1800)
    return time.perf_counter() - began


def measure(folder: Path) -> None:
    desk, file = [SCRIPT, "exec", folder, *GRIDLOOP], folder / "lab.yaml"
    data, up = read_document(file, "").data, [*desk, "deploy", "up", file, "--wait", 300]
    file.write_text(json.dumps(data | {"hosts": data["hosts"][:3]}))
    began = time.perf_counter()
    if subprocess.run(list(map(str, up)), stdout=subprocess.DEVNULL, timeout=1800).returncode:
        call(*GRIDLOOP, "deploy", "fetch", file)
        call(*up)
    print(f"The first up, with an empty cache: {time.perf_counter() - began:.0f} s")
    times = [call(*up) for _ in range(REPEATS)]
    print(f"A repeated up: {statistics.median(times):.1f} s, at most {max(times):.1f} s\n")

    print("| Agent hosts | In process, ms | ZeroMQ, ms | MQTT, ms | Digests | Repeated `up`, s |\n" + "|---" * 6 + "|")
    for count in COUNTS:
        for host in data["hosts"][:count]:
            if not (root := Path(host["dir"])).exists():
                call("install", "--directory", "--owner", host["user"], "--mode", "700", root)
                call("cp", "--archive", "--link", Path(data["hosts"][1]["dir"], "libraries"), root)
                (root / "gridloop-host").write_text(host["name"])
        file.write_text(json.dumps(data | {"hosts": data["hosts"][:count]}))
        call(*up)
        scenario, summaries = folder / "day.yaml", []
        scenario.write_text(json.dumps(SCENARIO | {"controller": {"kind": "objectnet", "agents": count}}))
        for transport in ("inproc", "zmq", "mqtt"):
            out, lab = folder / f"{transport}-{count}", ["--inventory", file] * (transport != "inproc")
            call(*desk, "run", scenario, "--transport", transport, "--out", out, *lab)
            summaries.append(json.loads((out / "summary.json").read_text()))
        steps = " | ".join(f"{summary['timing']['step_ms']:.1f}" for summary in summaries)
        digests = "equal" if len({summary["digest"] for summary in summaries}) == 1 else "DIFFER"
        print(f"| {count} | {steps} | {digests} | {call(*up):.1f} |", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o755)
        os.environ["GRIDLOOP_WHEELS"] = f"{name}/wheels"
        try:
            call(SCRIPT, "up", folder := Path(name, "lab"), max(COUNTS))
            measure(folder)
        finally:
            call(SCRIPT, "down", Path(name, "lab"))


if __name__ == "__main__":
    main()
