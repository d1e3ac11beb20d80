"""The optimisers of `--method identify` at equal CPU time, and the error critic online.

python benchmarks/identification.py [PART...] [--seconds S]

The parts are dynamic, steady and online. The optimisers' settings were chosen on Kundur's system with other seeds.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

from threadpoolctl import threadpool_limits

import cosim
from agents.identification.error_critic import ErrorCritic
from agents.learning.identification import optimisers, problem
from agents.learning.identification.training import identify
from cosim.simulation.loading import load_resolved
from cosim.training.generators.identification import TrainingSet, from_folders, from_probing
from cosim.training.generators.job import train
from cosim.training.generators.recipe import EPISODES, GeneratorRecipe, episodes_of

TRAINING = Path(__file__).with_name("dynamics") / "training.yaml"
LOADINGS = (0.92, 0.95, 0.98, 1.02)


def compare(given: TrainingSet, seconds: float) -> None:
    """Prints a table of each optimiser's error after `seconds` of CPU time."""

    def row(label: str, optimiser: str) -> None:
        updates = 0

        def schedule() -> Iterator[float]:
            nonlocal updates
            start = time.process_time()
            while (progress := (time.process_time() - start) / seconds) < 1:
                updates += 1
                yield progress

        found = identify(given.recordings, given.layout, given.horizon, schedule(), 0, optimiser)[1]
        print(f"| {label} | {updates:,} | {found['error_ahead']:.4f} | {found['error_on_the_way']:.4f} |", flush=True)

    print(f"\n| In {seconds:g} s | Updates | Error {given.horizon} steps ahead | on the way |\n|---|---|---|---|")
    for name in optimisers.OPTIMISERS:
        row(name, name)
    # Adam's own settings are those of the shipped models. These are the best that were found for short trainings.
    with patch.object(optimisers.Adam, "RATE", 1e-2), patch.object(problem, "HORIZONS_AN_UPDATE", 16):
        row("adam, tuned again", "adam")
    with patch.object(ErrorCritic, "_fit_critic", lambda *_: None):
        row("error-critic, with its critic held at zero", "error-critic")


def dynamic(seconds: float, folder: Path) -> None:
    """The probing episodes of the shipped controllers' plant."""
    resolved = load_resolved(TRAINING, {"controller": {"kind": "none"}})
    episodes = episodes_of(resolved, GeneratorRecipe("identify", loadings=LOADINGS), EPISODES["identify"])
    compare(from_probing(resolved, episodes, 0, lambda *_: None), seconds)


def steady(seconds: float, folder: Path) -> None:
    """One run of a feeder with batteries. It has far less data, and gets a tenth of the time."""
    scenario = {"grid": "simbench:1-LV-rural1--2-sw", "time": {"start": "2016-05-02", "duration": "28d"}}
    compare(from_folders([cosim.run(scenario, folder / "steady", report=False).folder]), seconds / 10)


def online(seconds: float, folder: Path) -> None:
    """A model learns during six faults under `pss`. Both models are then scored on two faults of other lengths."""
    train([TRAINING], folder / "plant.json", GeneratorRecipe("identify", updates=400, episodes=128, loadings=LOADINGS))

    def run(model: Path, inertia: float, rate: float, faults_ms: list[int]) -> cosim.Result:
        faults = [
            {"kind": "short_circuit", "index": 6 + k % 4, "at": f"{1 + 6 * k}s", "duration": f"{ms}ms"}
            for k, ms in enumerate(faults_ms)
        ]
        scenario = {"grid": "andes:kundur", "time": {"duration": f"{6 * len(faults)}s"}, "disturbances": faults}
        scenario |= {"dynamics": {"inertia": inertia, "solver_step": "10ms"}, "controller": "pss"}
        scenario |= {"identification": {"model": str(model), "rate": rate}}
        return cosim.run(scenario, tempfile.mkdtemp(dir=folder), report=False)

    print("\n| Inertia | Rate | In the run: fixed | learning | Afterwards: first model | saved model |")
    print("|---" * 6 + "|")
    for inertia in (0.7, 1.0, 1.4):
        first = run(folder / "plant.json", inertia, 0, [118, 82]).summary["identification"]["error"]
        for rate in (1, 10):
            learned = run(folder / "plant.json", inertia, rate, [100, 85, 115, 90, 110, 95])
            errors = [learned.summary["identification"][name] for name in ("error_without_learning", "error")]
            saved = run(learned.folder / "plant.json", inertia, 0, [118, 82]).summary["identification"]["error"]
            print(f"| × {inertia} | {rate} |", *(f"{each:.3f} |" for each in (*errors, first, saved)), flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (dynamic, steady, online)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", default=list(parts))
    parser.add_argument("--seconds", type=float, default=30, help="of CPU time for each optimiser (default: 30)")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary, threadpool_limits(1):
        for name in options.parts:
            parts[name](options.seconds, Path(temporary))
