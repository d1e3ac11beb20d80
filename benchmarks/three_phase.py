"""Times a day of one-minute steps with PV and volt-var against OpenDSS's time-series mode and against `runpp_3ph`.

    python benchmarks/three_phase.py FOLDER [--steps N] [--feeders NAME ...] [--year]

FOLDER has the IEEE test feeders, as `FEEDERS` names them. OpenDSS runs these scripts itself, unchecked. All times are
CPU time without the opening of the feeder. With fewer than 1440 steps, the sample is from 10:00 on.

Each is timed twice. "In memory" is the simulation alone, with all voltages, currents and losses as arrays. "Stored"
also writes them as Parquet; for gridloop that is a whole run, with its costs, violations and digest. Only gridloop
keeps each device's power. OpenDSS gets the quickest of several settings that stays within 1e-6 pu of its own tightly
converged answer. The exit status is 1 if a target is missed.
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from dss import DSS, DSSException

import cosim
from cosim.core.step import CommandBlock
from cosim.simulation.build import resolve_scenario
from cosim.simulation.environment import Environment

FEEDERS = {
    "ieee123": ("ieee123/IEEE123Master.dss", 3, 2.0),
    "european-lv": ("european-lv/Master.dss", 2, 4.0),
    "ieee8500": ("ieee8500/Master-unbal.dss", 10, 3.0),
}
"""Each one's script, how many of its single-phase loads share one PV system, and its peak as a multiple of the load."""
LIMIT_PU, TIMES_OPENDSS, TIMES_RUNPP, MAX_GROWTH = 1e-6, 2, 100, 1.2
TIGHT = 1e-10, 1e-9, 0.4
SETTINGS = [
    (tolerance, change, factor)
    for tolerance, change in ((1e-6, 1e-4), (1e-7, 1e-5), (1e-8, 1e-6))
    for factor in (0.5, 0.8, 1)
]
"""OpenDSS's tolerance of the power flow, its InvControl's tolerance of reactive power, and its `DeltaQ_Factor`."""
TRIAL_STEPS, BATCH_NODES = 20, 250_000
UNGROUNDED = {"ieee123": ("610",)}
"""gridloop reports these buses line to line, so they have no counterpart among OpenDSS's nodes."""


def command(*lines: str) -> None:
    for line in lines:
        DSS.Text.Command = line


def compile_feeder(script: Path) -> None:
    DSS.AllowChangeDir = DSS.AllowEditor = False
    command("clear", "set defaultbasefrequency=60", f'redirect "{script}"')


def with_pv(folder: Path, name: str, scratch: Path) -> Path:
    """A script that gives the feeder PV with volt-var, and load shapes where it has none."""
    master, every, size = FEEDERS[name]
    lines = [f'Redirect "{(folder / master).resolve()}"']
    script = scratch / f"{name}.dss"
    script.write_text("\n".join(lines), "latin-1")
    compile_feeder(script)
    hours, random = np.arange(1, 1441) / 60, np.random.default_rng(0)

    def noise(minutes: int) -> np.ndarray:
        return np.convolve(random.normal(size=1439 + minutes), np.ones(minutes) / minutes**0.5, "valid")

    shapes = {"sun": np.sin(np.pi * (hours - 6) / 12).clip(min=0) * (0.85 + 0.15 * noise(20)).clip(0.2, 1)}
    shapes |= {f"use{k}": 0.55 + 0.25 * np.sin(np.pi * (hours - 12) / 12) + 0.04 * noise(15) for k in range(8)}
    for shape, values in shapes.items():
        lines.append(f"New LoadShape.{shape} npts=1440 minterval=1 mult=[{' '.join(f'{x:.4f}' for x in values)}]")
    circuit, count = DSS.ActiveCircuit, itertools.count()
    for k, load in enumerate(circuit.Loads):
        if not load.Yearly:
            lines.append(f"Edit Load.{load.Name} yearly=use{k % 8} status=variable")
        if load.Phases == 1 and not load.IsDelta and next(count) % every == 0:
            place = f"bus1={circuit.ActiveCktElement.BusNames[0]} phases=1 kv={load.kV}"
            rating = f"pmpp={size * load.kW:.3f} kva={1.1 * size * load.kW:.3f} kvarmax={0.48 * size * load.kW:.3f}"
            lines.append(f"New PVSystem.pv{k} {place} {rating} kvarmaxabs={0.48 * size * load.kW:.3f} yearly=sun")
            lines.append("~ %cutin=0 %cutout=0")
    lines.append("New XYCurve.vv npts=6 xarray=[0.5 0.92 0.98 1.02 1.08 1.5] yarray=[1 1 0 0 -1 -1]")
    lines.append("New InvControl.all mode=voltvar vvc_curve1=vv refreactivepower=varmax")
    script.write_text("\n".join(lines), "latin-1")
    return script


class Timing(NamedTuple):
    """The seconds for each step, and each node's voltage in pu as (steps, nodes)."""

    in_memory_s: float
    stored_s: float
    vm_pu: np.ndarray


def run_opendss(script: Path, first: int, steps: int, settings: tuple[float, ...]) -> Timing:
    """From the minute `first` on. All figures are infinite if it does not converge."""
    tolerance, change, factor = settings
    compile_feeder(script)
    command("batchedit monitor..* enabled=no", "batchedit energymeter..* enabled=no")
    command(f"edit InvControl.all varchangetolerance={change} voltagechangetolerance={change} deltaq_factor={factor}")
    command(f"set mode=yearly stepsize=1m number=1 time=({first // 60},{first % 60 * 60}) tolerance={tolerance}")
    command("set maxiterations=500 maxcontroliter=1000")
    circuit, kept, vm_pu, solving_s, storing_s = DSS.ActiveCircuit, [], [], 0.0, 0.0
    for step in range(steps + 1):
        started = time.process_time()
        try:
            circuit.Solution.Solve()
        except DSSException:
            return Timing(np.inf, np.inf, np.full((steps + 1, circuit.NumNodes), np.inf))
        kept.append((circuit.AllBusVolts, circuit.PDElements.AllCurrents, circuit.AllElementLosses))
        solved = time.process_time()
        if len(kept) * circuit.NumNodes > BATCH_NODES or step == steps:
            store(kept, script.with_suffix(".parquet"))
            kept.clear()
        # The first step builds the matrix, and moves the controls a long way.
        solving_s, storing_s = solving_s + (solved - started if step else 0), storing_s + time.process_time() - solved
        vm_pu.append(circuit.AllBusVmagPu)
    return Timing(solving_s / steps, (solving_s + storing_s) / steps, np.array(vm_pu))


def store(steps: list[tuple[np.ndarray, ...]], path: Path) -> None:
    """Write voltages as magnitude and angle, currents as magnitude, and active losses."""
    v, i, losses = (np.concatenate(each).view(complex) for each in zip(*steps, strict=True))
    for columns in ({"vm": np.abs(v), "va": np.angle(v)}, {"i": np.abs(i)}, {"loss": losses.real.copy()}):
        pq.write_table(pa.table(columns), path, use_dictionary=False, write_statistics=False)


def run_gridloop(script: Path, first: int, steps: int, out: Path) -> Timing:
    """The same. The time of a run of one step is taken off."""
    stored_s, in_memory_s = [], []
    for number, count in enumerate((steps + 1, 1, steps + 1)):
        when = {"start": f"2016-01-01 {first // 60:02}:{first % 60:02}", "duration": f"{count}min", "step": "1min"}
        scenario = {"grid": str(script), "time": when}
        started = time.process_time()
        result = cosim.run(scenario, out / str(number), report=False)
        stored_s.append(time.process_time() - started)
        in_memory_s.append(simulation_seconds(scenario))
    compile_feeder(script)
    return Timing(*((each[2] - each[1]) / steps for each in (in_memory_s, stored_s)), node_voltages(result))


def simulation_seconds(scenario: dict[str, object]) -> float:
    """Of the profiles, the devices and the power flow, with every device on its local rule."""
    resolved = resolve_scenario(cosim.load_scenario(scenario))
    environment, physics, step = Environment(resolved), resolved.physics(), 0
    started = time.process_time()
    while step < resolved.clock.steps:
        step += physics.advance_block(environment.block(step, resolved.clock.steps - step), CommandBlock({}, {})).count
    return time.process_time() - started


def node_voltages(result: cosim.Result) -> np.ndarray:
    """(steps, nodes), in the order of the circuit that OpenDSS has open."""
    buses = result.table("bus", names=True)
    rows = {name: row for row, name in enumerate(buses["name"][buses.time == buses.time[0]])}
    vm_pu = buses[["vm_a_pu", "vm_b_pu", "vm_c_pu"]].to_numpy().reshape(-1, 3 * len(rows))
    nodes = [name.rpartition(".") for name in DSS.ActiveCircuit.AllNodeNames]
    return vm_pu[:, [3 * rows[bus] + int(phase) - 1 for bus, _, phase in nodes]]


def runpp_3ph_seconds() -> float:
    """One power flow of European LV, without any volt-var."""
    import pandapower as pp
    import pandapower.networks

    net, seconds = pandapower.networks.ieee_european_lv_asymmetric(), []
    for _ in range(6):
        started = time.process_time()
        pp.runpp_3ph(net)
        seconds.append(time.process_time() - started)
    return min(seconds)


def peak_memory_mb(script: Path, days: int, out: Path) -> float:
    """Of a process that does nothing but this run, in steps of 15 minutes."""
    run = f"cosim.run({{'grid': {str(script)!r}, 'time': {{'duration': '{days}d'}}}}, {str(out)!r}, report=False)"
    code = f"import cosim, resource; {run}; print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)"
    return float(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True, timeout=3600).stdout)


def compare(name: str, script: Path, steps: int, out: Path) -> bool:
    """Print a feeder's rows. Returns whether it meets its targets."""
    first = 0 if steps >= 1440 else 600
    trial_steps = min(TRIAL_STEPS, max(steps // 10, 1))
    trial = run_opendss(script, 600, trial_steps, TIGHT).vm_pu
    tried = {each: run_opendss(script, 600, trial_steps, each) for each in SETTINGS}
    close = [each for each, timing in tried.items() if np.abs(timing.vm_pu - trial).max() <= LIMIT_PU]
    exact = run_opendss(script, first, steps, TIGHT).vm_pu
    for best in [*sorted(close, key=lambda each: tried[each].in_memory_s), TIGHT]:
        theirs = run_opendss(script, first, steps, best)
        if np.abs(theirs.vm_pu - exact).max() <= LIMIT_PU:
            break
    ours = run_gridloop(script, first, steps, out)
    grounded = [node.rpartition(".")[0] not in UNGROUNDED.get(name, ()) for node in DSS.ActiveCircuit.AllNodeNames]
    ours_pu, theirs_pu = (np.abs(each.vm_pu - exact)[:, grounded].max() for each in (ours, theirs))
    print(f"{name}: off by {ours_pu:.0e} pu, and OpenDSS by {theirs_pu:.0e} pu with the settings {best}")
    rows = [
        ("OpenDSS, in memory", ours[0], theirs[0], TIMES_OPENDSS),
        ("OpenDSS, stored", ours[1], theirs[1], TIMES_OPENDSS),
    ]
    if name == "european-lv":
        rows.append(("runpp_3ph, in memory", ours.in_memory_s, runpp_3ph_seconds(), TIMES_RUNPP))
    for label, ours_s, theirs_s, _ in rows:
        print(f"  {label:22}{1000 * theirs_s:8.3f} ms, gridloop {1000 * ours_s:6.3f} ms:{theirs_s / ours_s:6.1f} times")
    return ours_pu <= LIMIT_PU and all(theirs_s >= times * ours_s for _, ours_s, theirs_s, times in rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=1440)
    parser.add_argument("--feeders", nargs="*", choices=FEEDERS, default=list(FEEDERS))
    parser.add_argument("--year", action="store_true", help="also compare the memory of a year with that of a month")
    options, passed = parser.parse_args(), True
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.feeders:
            passed &= compare(name, with_pv(options.folder, name, Path(scratch)), options.steps, Path(scratch, name))
        if options.year:
            script = with_pv(options.folder, "ieee123", Path(scratch))
            _, month, year = (peak_memory_mb(script, days, Path(scratch, f"{days}d")) for days in (1, 30, 365))
            print(f"peak memory on ieee123: {month:.0f} MB for a month, {year:.0f} MB for a year")
            passed &= year <= MAX_GROWTH * month
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
