"""Whether 2,000 points over IEC 60870-5-104 hold a step of 100 ms, with flat memory. Use an idle machine.

python benchmarks/scada.py [SECONDS]

The master is c104, in a process of its own. Load noise changes nearly every value in every step.
"""

import multiprocessing
import sys
import tempfile
import time
from multiprocessing.connection import Connection

import c104
import numpy as np
import psutil

import cosim
from cosim.simulation.build import resolve_scenario
from cosim.simulation.open_transport import free_port

GRID, POINTS, STEP_S = "simbench:1-MVLV-rural-all-0-sw", 2000, 0.1
COLUMNS = ("bus.{}.vm_pu", "line.{}.p_from_mw", "line.{}.i_ka", "load.{}.p_mw")


def master(port: int, pipe: Connection) -> None:
    """Once the outstation has gone, it sends back how many changes came, and the last value of each point.

    It interrogates on each connection, as it would else never get a value that has stopped changing.
    """
    client, count, is_interrogated = c104.Client(), 0, False
    link = client.add_connection("127.0.0.1", port, c104.Init.MUTED)
    station = link.add_station(1)
    points = [station.add_point(address, c104.Type.M_ME_TF_1) for address in range(1, POINTS + 1)]

    def received(connection: c104.Connection, data: bytes) -> None:
        nonlocal count
        if data[6:] and data[8] == c104.Cot.SPONTANEOUS.value:
            count += data[7]

    link.on_receive_raw(received)
    client.start()
    while not pipe.poll(0.01):
        if link.state == c104.ConnectionState.OPEN_MUTED:
            link.unmute()
            is_interrogated = False
        elif link.state == c104.ConnectionState.OPEN and not is_interrogated:
            is_interrogated = link.interrogation(1, wait_for_response=False)
    client.stop()
    pipe.send((count, [point.value for point in points]))


def measure(seconds: int) -> None:
    keys = {
        "grid": GRID,
        "time": {"start": "2016-08-08 12:00", "step": f"{STEP_S}s", "duration": f"{seconds}s"},
        "disturbances": [{"kind": "load_noise", "tau": "1min"}],
        "controller": "local",
    }
    grid, port = resolve_scenario(cosim.Scenario(**keys)).grid, free_port()
    points = [
        {"send": column.format(index)}
        for column in COLUMNS
        for index in grid[column.partition(".")[0]].index[-POINTS // len(COLUMNS) :]
    ]
    station = {"name": "scada", "protocol": "iec104", "listen": f"127.0.0.1:{port}", "points": points}
    station["time_tags"] = "always"  # c104 takes only one type for each address.
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.get_context("spawn").Process(target=master, args=(port, theirs), daemon=True).start()
    memory_mb, cpu_s, process = [], [], psutil.Process()

    def sample(done: int, steps: int) -> None:
        memory_mb.append(process.memory_info().rss / 1e6)
        cpu_s.append((done, time.process_time()))

    with tempfile.TemporaryDirectory() as folder:
        result = cosim.run_hardware(cosim.Scenario(**keys, hardware=[station]), folder, report=False, progress=sample)
        *_, last = result.parts("points", ["value"])
        summary = result.summary
    ours.send("the run is over")
    count, values = ours.recv() if ours.poll(60) else sys.exit("the master did not answer")
    agrees = np.array_equal(np.float32(values), np.float32(last["value"].to_numpy()[-POINTS:]))
    timing, (steps, spent_s) = summary["timing"], np.subtract(cpu_s[-1], cpu_s[1])
    fifths = ", ".join(f"{np.median(part):.0f}" for part in np.array_split(memory_mb, 5))
    print("| Steps | Missed | Late, ms: p99 | CPU a step, ms | Values a second | Last values agree | Memory, MB |")
    print("|---" * 7 + "|")
    print(
        f"| {summary['steps']:,} | {timing['missed']} | {timing['late_ms']['p99']:.2f} | {1000 * spent_s / steps:.1f} "
        f"| {count / seconds:,.0f} | {'yes' if agrees else 'no'} | {fifths} |"
    )


if __name__ == "__main__":
    measure(int(sys.argv[1]) if sys.argv[1:] else 600)
