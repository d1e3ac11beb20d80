"""The safety step under `balance` and `objectnet`, beside `opf`, on random overloaded steps; and its time.

python benchmarks/safety.py [--seed N] [--steps N] [--grids NAME ...] [--only limits|time]
"""

import argparse
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import cosim
from agents.grid.objective import LOADING_TOLERANCE_PU, VOLTAGE_TOLERANCE_PU, Excess, source_tolerance_mva
from cosim.simulation.build import ResolvedScenario, resolve_scenario
from cosim.simulation.control import Control
from cosim.simulation.open_transport import open_transport
from cosim.simulation.stepper import Stepper

KINDS = ("balance", "objectnet")
GRIDS = {
    "CIGRE LV": ("pandapower:create_cigre_network_lv", "lv_semiurb4"),
    "LV-semiurb5": ("simbench:1-LV-semiurb5--0-sw", None),
    "CIGRE MV": ("pandapower:create_cigre_network_mv", "mv_semiurb"),
    "case33bw": ("pandapower:case33bw", "mv_rural"),
    "Oberrhein": ("pandapower:mv_oberrhein", "mv_urban"),
    "MV-comm": ("simbench:1-MV-comm--0-sw", None),
    "case30": ("pandapower:case30", None),
    "case39": ("pandapower:case39", None),
    "case118": ("pandapower:case118", None),
}
MESHED = ("case30", "case39", "case118")
STEPS_A_PLACEMENT = 6
WEEK_STEPS = 7 * 96


@dataclass(frozen=True)
class Outcome:
    broken: np.ndarray
    """For each limit of the grid. A step that diverges breaks all."""
    penalty_eur_per_h: float
    lost_mw: float
    """Curtailment and losses."""
    cpu_s: float


def placement(name: str, random: np.random.Generator) -> dict[str, Any]:
    """A summer week with PV of a random size at random buses. Some weeks also have batteries, cars and taps."""
    grid, profile = GRIDS[name]
    plain = resolve_scenario(cosim.Scenario(grid=grid)).grid
    buses = np.unique(plain.load.bus)
    load_mw = min(plain.load.sn_mva.sum(), plain.supply_mva)

    def somewhere(kind: str, share_of_load: float) -> dict[str, Any]:
        count = int(random.integers(3, max(len(buses) // 2, 4)))
        at = random.choice(buses, count, replace=False).tolist()
        return {"kind": kind, "buses": at, "p_mw": share_of_load * load_mw / count}

    meshed = name in MESHED
    add = [somewhere("pv", random.uniform(0.2, 1.0) if meshed else random.uniform(1.5, 6))]
    devices: list[Any] = [{"target": "load", "profile": profile}] if profile else []
    disturbances: list[Any] = [{"kind": "load_noise", "sigma": 0.1}]
    if random.random() < 0.4:
        add.append(somewhere("battery", random.uniform(0.03, 0.3) * (0.2 if meshed else 1)))
    if not meshed and random.random() < 0.4:
        at = random.choice(plain.load.index, 4, replace=False).tolist()
        devices.append({"target": "load", "index": at, "controllable": True})
        cars = {"power_kw": 250 * load_mw, "energy_kwh": 400 * load_mw}
        disturbances += [
            {"kind": "ev_charging", "index": at, "at": f"{24 * day + 16}h", "duration": "12h", **cars}
            for day in range(7)
        ]
    if name in ("Oberrhein", "MV-comm") and random.random() < 0.4:
        devices.append({"target": "trafo", "controllable": True})
    week = {"start": "2016-06-06 00:00", "duration": "7d"}
    keys = {"add": add, "devices": devices, "disturbances": disturbances}
    return {"grid": grid, "seed": int(random.integers(1 << 30)), "time": week, **keys}


def outcomes(resolved: ResolvedScenario, steps: list[int]) -> Iterator[Outcome]:
    """Each step starts from the devices' initial state, so that all controllers meet the same one."""
    grid, stepper, before = resolved.grid, Stepper(resolved), resolved.initial_outcome()
    with closing(open_transport(resolved)) as transport:
        control = Control(resolved, transport)
        for step in steps:
            conditions, began = stepper.conditions(step), time.process_time()
            commands = control.decide(conditions, stepper.read(conditions, before))
            cpu_s = time.process_time() - began
            values = resolved.physics().advance(conditions, commands).values
            excess = Excess.of(grid, values)
            broken = np.concatenate(
                [
                    excess.voltage_pu > VOLTAGE_TOLERANCE_PU,
                    excess.overload_pu > LOADING_TOLERANCE_PU,
                    excess.source_mva > source_tolerance_mva(grid),
                ]
            )
            lost_mw = sum(np.nansum(power) for key, power in values.items() if key.endswith(".pl_mw"))
            lost_mw += np.nansum(values["sgen.p_available_mw"] - values["sgen.p_mw"])
            if np.isnan(values["bus.vm_pu"]).all():
                yield Outcome(broken | True, np.inf, np.inf, cpu_s)
            else:
                yield Outcome(broken, float(excess.penalty_eur_per_h(grid)), lost_mw, cpu_s)


def resolve(keys: dict[str, Any], kind: str) -> ResolvedScenario:
    return resolve_scenario(cosim.Scenario(**keys, controller={"kind": kind, "agents": 1}))


def overloaded_steps(name: str, seed: int, count: int) -> Iterator[tuple[dict[str, Any], int, dict[str, Outcome]]]:
    """Steps in which `none` breaks a limit, with their scenario and each controller's outcome."""
    random = np.random.default_rng([seed, list(GRIDS).index(name)])
    while count > 0:
        keys = placement(name, random)
        tried = sorted(random.choice(WEEK_STEPS, 60, replace=False).tolist())
        idle = dict(zip(tried, outcomes(resolve(keys, "none"), tried), strict=True))
        broken = [step for step in tried if idle[step].broken.any()]
        steps = sorted(random.permutation(broken)[: min(STEPS_A_PLACEMENT, count)].tolist())
        count -= len(steps)
        found = {kind: list(outcomes(resolve(keys, kind), steps)) for kind in ("opf", *KINDS) if steps}
        for number, step in enumerate(steps):
            yield keys, step, {"none": idle[step]} | {kind: each[number] for kind, each in found.items()}


def print_limits(names: list[str], seed: int, count: int) -> None:
    print("| Grid | Steps | `opf` holds all limits | Controller | Steps with a limit that only `opf` holds ", end="")
    print("| Steps with more penalty than `none` | Lost energy over `opf`'s | Steps within 2 % | Worst step | ms |")
    print("|---" * 10 + "|")
    everything = []
    for name in names:
        print_rows(name, cases := [case for _, _, case in overloaded_steps(name, seed, count)])
        everything += cases
    print_rows("All", everything)


def print_rows(name: str, cases: list[dict[str, Outcome]]) -> None:
    """Energy is compared on the steps in which `opf` holds all limits."""
    solved = [case for case in cases if not case["opf"].broken.any()]
    for kind in KINDS:
        missed = sum((case[kind].broken & ~case["opf"].broken).any() for case in cases)
        worse = sum(case[kind].penalty_eur_per_h > case["none"].penalty_eur_per_h for case in cases)
        lost, least = np.array([[case[each].lost_mw for case in solved] for each in (kind, "opf")])
        energy = f"{lost.sum() / least.sum():.3f} | {np.mean(lost <= 1.02 * least):.0%} | {(lost / least).max():.2f}"
        ms = 1000 * np.median([case[kind].cpu_s for case in cases])
        print(
            f"| {name} | {len(cases)} | {len(solved)} | `{kind}` | {missed} | {worse} | {energy} | {ms:.0f} |",
            flush=True,
        )


def print_times() -> None:
    """Of one step at the grid's own set-points."""
    for kind in KINDS:
        seconds = []
        for grid in ("case1354pegase", "case9241pegase"):
            idle, ours = (next(outcomes(resolve({"grid": f"pandapower:{grid}"}, k), [0])) for k in ("none", kind))
            seconds.append(ours.cpu_s)
            share = ours.penalty_eur_per_h / idle.penalty_eur_per_h
            broken = f"{ours.broken.sum()} of {idle.broken.sum()} limits still broken, {share:.2%} of the penalty left"
            print(f"{kind} on {grid}: {ours.cpu_s:.1f} s; {broken}", flush=True)
        print(f"{kind}: the larger grid takes {seconds[1] / seconds[0]:.1f} times as long (target: at most 15)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=60, help="for each grid")
    parser.add_argument("--grids", nargs="+", default=list(GRIDS), choices=GRIDS)
    parser.add_argument("--only", choices=("limits", "time"))
    options = parser.parse_args()
    with threadpool_limits(1):
        if options.only != "time":
            print_limits(options.grids, options.seed, options.steps)
        if options.only != "limits":
            print_times()
