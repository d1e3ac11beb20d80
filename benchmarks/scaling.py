"""Each controller kind and each command at a usual size, with ten times the buses, and with ten times the steps."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Collection
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

from peers import Clock, fastest

import cosim
from agents.interface.registry import BUILT_IN, FOR_MACHINES
from cosim.simulation.open_transport import free_port

USUAL, LARGER = "simbench:1-LV-rural1--2-sw", "simbench:1-MV-urban--2-sw"
"""They have 15 and 144 buses."""
SIZES = ((USUAL, 1), (LARGER, 1), (USUAL, 10))
START = "2016-06-06 10:00"
STEPS = {"none": 672, "local": 672, "oracle": 96, "admm": 4, "neural_mpc": 2, "mpc": 24, "opf": 24}
"""The usual number of steps, where it is not 48. A slow kind gets a short sample."""
AGENTS = {"objectnet": 3, "consensus": 3, "admm": 3}


def _policy(keys: dict[str, Any], folder: Path) -> str:
    """An untrained network of the usual two layers of 64."""
    from torch import nn

    from cosim.gym import GridEnv, export_policy

    env = GridEnv(keys)
    (inputs,), (outputs,) = env.observation_space.shape or (0,), env.action_space.shape or (0,)
    network = nn.Sequential(nn.Linear(inputs, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs))
    export_policy(env, network, folder / "policy.onnx")
    return str(folder / "policy.onnx")


def _step_ms(keys: dict[str, Any], steps: int, step_s: float, clock: Clock) -> float:
    """A run's time for each step, with its set-up in this process but without imports."""

    def run(count: int) -> None:
        time = keys["time"] | {"duration": f"{round(1000 * count * step_s)}ms"}
        with tempfile.TemporaryDirectory() as folder:
            cosim.run(keys | {"time": time}, folder, report=False)

    run(1)
    return 1000 * fastest(partial(run, steps), clock, 1) / steps


def controllers(clock: Clock, only: Collection[str] | None) -> None:
    print(
        "\n| Controller | Steps | ms a step | With ten times the buses | With ten times the steps |\n"
        + "|---" * 5
        + "|"
    )
    for kind in only or BUILT_IN:
        if kind not in BUILT_IN:
            continue
        steps, cells = STEPS.get(kind, 48), []
        for grid, factor in SIZES:
            controller = {"kind": kind} | ({"agents": AGENTS[kind]} if kind in AGENTS else {})
            keys: dict[str, Any] = {"grid": grid, "time": {"start": START}, "controller": controller}
            with tempfile.TemporaryDirectory() as folder:
                if kind == "policy":
                    controller["model"] = _policy(keys | {"controller": "none"}, Path(folder))
                if kind not in FOR_MACHINES:
                    cells.append(f"{_step_ms(keys, steps * factor, 900, clock):.3g}")
                    continue
                case = "andes:kundur" if grid == USUAL else str(files("andes") / "cases/npcc/npcc.raw")
                keys |= {"grid": case, "time": {"step": "20ms"}}
                if grid != USUAL:
                    keys["dynamics"] = {"dyr": case.replace("npcc.raw", "npcc_full.dyr")}
                cells.append(f"{_step_ms(keys, steps * factor, 0.02, clock):.3g}")
        print(f"| `{kind}` | {steps} | {' | '.join(cells)} |")


COMMANDS = {
    "check": "check week.yaml",
    "run": "run week.yaml --out run",
    "report": "report run",
    "compare": "compare run run",
    "diagnose": "diagnose run --out diagnosis",
    "batch": "batch study.yaml --out study --workers 1",
    "hosting": "hosting week.yaml --add pv --placements 1 --workers 1 --out hosting",
    "hil run": "hil run lab.yaml --out lab",
    "hil replay": "hil replay lab --out replay",
    "experience add": "experience add week.yaml --controller balance --out repository",
    "train": "train week.yaml --updates 2 --out model.onnx",
}
NEEDS = {"report": "run", "compare": "run", "diagnose": "run", "hil replay": "hil run"}
WITHOUT_SIZE = ("--help", "examples", "list grids", "schema", "keys keys one two")


def _gridloop(words: str, folder: Path) -> None:
    done = subprocess.run(
        [sys.executable, "-m", "cosim", *words.split()], cwd=folder, capture_output=True, timeout=3600
    )
    assert not done.returncode, f"gridloop {words}: {done.stderr.decode()}"


def _prepare(folder: Path, grid: str, factor: int) -> None:
    """Three days under `local`, a study of 10 seeds of them, and 50 steps of 10 ms against an emulated device."""
    week = {"grid": grid, "time": {"start": START, "duration": f"{3 * factor}d"}, "controller": "local"}
    points = [{"send": "ext_grid.0.p_mw", "register": 0, "type": "float32"}]
    plc = {"name": "plc", "protocol": "modbus", "listen": f"127.0.0.1:{free_port()}", "emulate": True, "points": points}
    lab = week | {"time": {"start": START, "step": "10ms", "duration": f"{500 * factor}ms"}, "hardware": [plc]}
    for name, keys in (("week", week), ("lab", lab), ("study", {"scenario": "week.yaml", "seeds": 10})):
        (folder / f"{name}.yaml").write_text(json.dumps(keys))
    cosim.run(week, folder / "fills-the-cache", report=False)


def commands(clock: Clock, only: Collection[str] | None) -> None:
    print("\n| Command | Seconds | With ten times the buses | With ten times the steps |\n" + "|---" * 4 + "|")
    chosen = [name for name in COMMANDS if only is None or name in only or name in map(NEEDS.get, only)]
    with tempfile.TemporaryDirectory() as root:
        folders = [Path(tempfile.mkdtemp(dir=root)) for _ in SIZES]
        for folder, size in zip(folders, SIZES, strict=True):
            _prepare(folder, *size)
        for name in chosen:
            times = (fastest(partial(_gridloop, COMMANDS[name], folder), clock, 1) for folder in folders)
            print(f"| `{name}` | {' | '.join(f'{each:.1f}' for each in times)} |")
        for words in WITHOUT_SIZE if only is None else ():
            print(f"| `{words.split()[0]}` | {fastest(partial(_gridloop, words, folders[0]), clock, 1):.1f} | | |")
