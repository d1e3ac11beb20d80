"""The generator controllers on faults and loadings that their training never had, and the dynamic model's speed.

python benchmarks/dynamics.py [PART...]

The parts are swing, network, loading, clearing, inertia, rest, online, identification and speed.

The figures on the held-out faults are from ordinary runs, with the agents in the loop and a solver step of 5 ms.
"""

import functools
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import cosim
from agents.generators.model import shipped_model
from agents.interface.controller import SIGNALS
from agents.interface.model_file import open_weights
from cosim.hooks.standard import standard_hooks
from cosim.models.dynamic.system import LoadingPoint
from cosim.running.runner import execute
from cosim.simulation.build import resolve_scenario
from cosim.simulation.run import Simulation
from cosim.training.generators.cmaes_tuning import ctrnn_control
from cosim.training.generators.dhp_training import actor_of, control_of
from cosim.training.generators.ensemble import Control, Ensemble, FaultEpisode
from cosim.training.generators.job import train
from cosim.training.generators.recipe import UPDATES, GeneratorRecipe

TRAINING = Path(__file__).with_name("dynamics") / "training.yaml"
LOADINGS = (0.92, 0.95, 0.98, 1.02)
"""Of the training, whose faults are at buses 6 to 9 and last 80 to 120 ms."""


def drawn(seed: int) -> list[tuple[int, int, float]]:
    """At each of buses 5 to 10, one fault shorter than any in training and one longer, at loadings that it lacks."""
    rng = np.random.default_rng(seed)
    loadings = rng.permutation([percent / 100 for percent in range(88, 106) if percent / 100 not in LOADINGS])
    faults = [(bus, int(rng.integers(*ms))) for bus in range(5, 11) for ms in ((60, 80), (121, 151))]
    return [(*fault, float(loading)) for fault, loading in zip(faults, loadings, strict=False)]


HELD_OUT = drawn(seed=1)
"""The bus, the milliseconds and the loading. If a recipe is changed because of a figure on these, draw anew."""
SWEEP = (0.54, 0.6, 0.8, 1.0, 1.06, 1.1, 1.15, 1.2, 1.25, 1.3, 1.35, 1.4, 1.45, 1.5, 1.6, 1.75, 1.9)
SWEEP_SEEDS = range(910_000, 910_006)
"""Neither training nor the gain schedule had these loadings or these seeds. If a recipe is changed because of a
figure on them, take new seeds."""
CONTROLLERS = {
    "avr": {"kind": "avr"},
    "pss": {"kind": "pss"},
    "dhp": {"kind": "dhp"},
    "dhp, exciter alone": {"kind": "dhp", "params": {"governor": False}},
    "ctrnn": {"kind": "ctrnn"},
}
PEERS = [[a, b] for a in range(4) for b in range(a)]
NETWORKS = {
    "perfect": {},
    "all messages lost": {"links": [{"between": pair, "loss": 1} for pair in PEERS]},
    "messages 100 ms late": {"links": [{"between": pair, "delay": "100ms"} for pair in PEERS]},
    "measurements, messages and set-points each 100 ms late": {"delay": "100ms"},
}


def scenario(fault: tuple[int, int, float], seconds: float, inertia: float = 1.0, **keys: Any) -> cosim.Scenario:
    bus, ms, loading = fault
    # The fault comes late enough for a slow network to have brought its first measurements.
    disturbances = [{"kind": "short_circuit", "index": bus, "at": "300ms", "duration": f"{ms}ms"}]
    dynamics = {"solver_step": "5ms", "loading": loading, "inertia": inertia}
    given = {"time": {"duration": f"{seconds}s"}, "dynamics": dynamics, "disturbances": disturbances} | keys
    return cosim.Scenario(grid="andes:kundur", **given)


def figures(made: cosim.Scenario, progress: Any = None) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        resolved = resolve_scenario(made)
        simulation = Simulation(resolved, Path(folder), standard_hooks(resolved, progress), tables=False)
        return execute(simulation, time.perf_counter(), report=False).summary["dynamics"]


@functools.cache
def held_out(controller: str, network: str = "perfect", every: int = 1, inertia: float = 1.0) -> np.ndarray:
    """(faults, 2): the swing and the voltage error. They are infinite if synchronism was lost."""
    keys = {"controller": CONTROLLERS[controller], "network": NETWORKS[network]}
    found = [figures(scenario(fault, 6.3, inertia, **keys)) for fault in HELD_OUT[::every]]
    return np.array([[each["swing_hz2_s"] or np.inf, each["voltage_error_pu2_s"] or np.inf] for each in found])


def table(*head: str) -> None:
    print(f"\n| {' | '.join(head)} |\n{'|---' * len(head)}|")


def row(*cells: object) -> None:
    print(f"| {' | '.join(f'{cell:.3f}' if isinstance(cell, float) else str(cell) for cell in cells)} |", flush=True)


def swing() -> None:
    table("As a share of pss's", "Swing", "at buses 6 to 9", "at 5 and 10", "at worst", "Voltage error", "at worst")
    new = np.array([bus in (5, 10) for bus, _, _ in HELD_OUT])
    for name in ("dhp", "dhp, exciter alone", "avr"):
        ours, theirs = held_out(name), held_out("pss")
        shares = [ours[rows, 0].sum() / theirs[rows, 0].sum() for rows in (slice(None), ~new, new)]
        worst = (ours / theirs).max(axis=0)
        row(name, *shares, worst[0], ours[:, 1].sum() / theirs[:, 1].sum(), worst[1])


def network() -> None:
    """pss sends no messages, so only the last network changes it."""
    table("Swing, as a share of pss's on a perfect network", "dhp", "in the worst fault", "pss")
    usual = held_out("pss")[:, 0]
    for name, settings in list(NETWORKS.items())[1:]:
        ours, theirs = held_out("dhp", name)[:, 0], held_out("pss", name)[:, 0] if "delay" in settings else usual
        row(name, ours.sum() / usual.sum(), (ours / usual).max(), theirs.sum() / usual.sum())


def shipped_control(name: str, ensemble: Ensemble) -> Control:
    """A shipped model on a perfect network, for all episodes of an ensemble at once."""
    weights = open_weights(shipped_model(name), name.removesuffix("-exciter")).weights
    if name == "ctrnn":
        return ctrnn_control(weights, ensemble)
    return control_of(actor_of(weights, ensemble.step_s, name == "dhp"), ensemble, schedule=weights["schedule"])


def loading() -> None:
    """Episodes of 30 s in one ensemble, from the least loading at which the case initialises to about the greatest."""
    for name, x_pu in ("bolted faults", 1e-4), ("faults through 0.5 pu", 0.5):
        fault = {"kind": "short_circuit", "index": list(range(5, 11)), "at": "300ms", "x_pu": x_pu}
        sweep(name, fault | {"duration": {"uniform": ["40ms", "150ms"]}})


def sweep(title: str, fault: dict[str, Any]) -> None:
    resolved = resolve_scenario(scenario((5, 0, 1), 30.3, dynamics={}, disturbances=[fault]))
    ensemble = Ensemble(
        resolved, [FaultEpisode(seed, LoadingPoint(factor)) for factor in SWEEP for seed in SWEEP_SEEDS]
    )
    avr, *swings = (
        ensemble.scores(ensemble.run(name and shipped_control(name, ensemble)))[0].reshape(len(SWEEP), -1)
        for name in (None, "dhp", "dhp-exciter")
    )
    table(
        f"Loading, with {title}",
        "Faults in step: avr, dhp, exciter alone",
        "dhp's swing / avr's",
        "worst",
        "Exciter alone",
        "worst",
    )
    for number, factor in enumerate(SWEEP):
        held, cells = np.isfinite(avr[number]), []
        for ours, theirs in ((each[number, held], avr[number, held]) for each in swings):
            cells += [ours.sum() / theirs.sum(), (ours / theirs).max()] if held.any() else ["", ""]
        row(f"{factor:g}", ", ".join(str(np.isfinite(each[number]).sum()) for each in (avr, *swings)), *cells)


def clearing() -> None:
    names = ("pss", "dhp", "dhp, exciter alone")
    table("Critical clearing time, ms", *names)
    for bus in (5, 7, 9):
        row(f"bus {bus}", *(critical_ms(bus, name) for name in names))


def critical_ms(bus: int, controller: str) -> int:
    """The longest fault, in steps of 5 ms, after which the machines stay in step for 3 s."""
    held, lost = 32, 160
    while lost - held > 1:
        middle = (held + lost) // 2
        found = figures(scenario((bus, 5 * middle, 1.0), 4, controller=CONTROLLERS[controller]))
        held, lost = (held, middle) if found["swing_hz2_s"] is None else (middle, lost)
    return 5 * held


def inertia() -> None:
    table("Inertia", "ctrnn's swing, as a share of avr's", "in the worst fault", "Voltage error")
    for factor in (0.7, 1.0, 1.3):
        ours, theirs = (held_out(name, every=3, inertia=factor) for name in ("ctrnn", "avr"))
        shares = ours.sum(axis=0) / theirs.sum(axis=0)
        row(f"× {factor}", shares[0], (ours / theirs)[:, 0].max(), shares[1])


def rest() -> None:
    """With the three inertias in one ensemble, as in training, and at the default solver step."""
    table("The largest signal from 40 to 60 s after a fault, pu", "inertia × 0.7", "× 1", "× 1.3")
    resolved = resolve_scenario(scenario((8, 130, 1), 60.3, dynamics={}))
    ensemble = Ensemble(resolved, [FaultEpisode(0, LoadingPoint(inertia=factor)) for factor in (0.7, 1.0, 1.3)])
    for name in ("dhp", "dhp-exciter", "ctrnn"):
        record = ensemble.run(shipped_control(name, ensemble))
        largest = np.abs([record[key][:, -1000:] for key in SIGNALS]).max(axis=(0, 2, 3))
        row(name, *(f"{each:.4f}" for each in largest))


def online() -> None:
    table("Swing of five faults in a row, Hz²·s", "learn: 0", "learn: 1")
    faults = [{"kind": "short_circuit", "index": 7 + k % 2, "at": f"{1 + 6 * k}s"} for k in range(5)]
    for factor in (0.6, 1.0, 1.6):
        keys = {"disturbances": faults, "dynamics": {"inertia": factor}}
        runs = [scenario((7, 0, 1), 31, controller={"kind": "dhp", "params": {"learn": k}}, **keys) for k in (0, 1)]
        row(f"inertia × {factor}", *(f"{figures(run)['swing_hz2_s']:.4f}" for run in runs))


def identification() -> None:
    """The shipped recipe, but for how it is fed. A one-step update takes a third of the time, so it also gets more."""
    table("Training", "Updates", "Error 2 s ahead, as a share of the spread", "on the way")
    with tempfile.TemporaryDirectory() as folder:
        for one_step, times in ((False, 1), (True, 1), (True, 3)):
            recipe = GeneratorRecipe(
                "identify", loadings=LOADINGS, optimiser="adam", one_step=one_step, updates=times * UPDATES["identify"]
            )
            found = train([TRAINING], Path(folder, f"{one_step}-{times}.json"), recipe).recipe["found"]
            errors = (f"{found[key]:.4f}" for key in ("error_ahead", "error_on_the_way"))
            row("one-step" if one_step else "pure robust", recipe.updates, *errors)


def speed() -> None:
    """Processor time, so that other work on the machine counts less. The paced run needs an idle one."""
    keys = {"controller": "dhp", "dynamics": {}, "disturbances": [{"kind": "load_noise", "sigma": 0.005, "tau": "5s"}]}
    clock: list[float] = []
    figures(scenario((7, 0, 1), 610, **keys), lambda *_: clock.append(time.process_time()))
    step_ms = 1000 * np.diff(clock)
    table("A step, ms", "median", "mean")
    for name, first in (("from 10 to 20 s", 500), ("from 600 to 610 s", 29_999)):
        row(name, float(np.median(step_ms[first : first + 500])), float(step_ms[first : first + 500].mean()))
    with tempfile.TemporaryDirectory() as folder:
        timing = cosim.run_hardware(cosim.load_scenario("two-area-fault"), folder, report=False).summary["timing"]
    table("two-area-fault in real time: work, ms", "Late, ms: median", "p99", "max", "Missed of 500")
    row(timing["step_ms"], *timing["late_ms"].values(), timing["missed"])


if __name__ == "__main__":
    parts = swing, network, loading, clearing, inertia, rest, online, identification, speed
    for name in sys.argv[1:] or [part.__name__ for part in parts]:
        {part.__name__: part for part in parts}[name]()
