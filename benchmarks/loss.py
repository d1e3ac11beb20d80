"""What the agents keep of their gain when the network loses packets, on weeks that training never had.

    python benchmarks/loss.py --keep build/loss

gain kept = (balance − agents with loss) / (balance − agents), in cost summed over the runs. `balance` has a perfect
network. Each row states how many copies of a packet are sent; a scenario's default is 1.
Finished runs are kept in `--keep`; empty that folder after changing the code.
"""

import argparse
import itertools
from concurrent.futures import ProcessPoolExecutor
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from foresight import TEST_WEEKS, TRAINED, UNSEEN, summary, week_of

import cosim

GRIDS = ("LV-rural1", "LV-semiurb5", "MV-rural")
EXAMPLE_SEEDS = (7, 1, 2)
LINKS = {"all": None, "agents": ["agents", "agents"]}
"""Which links lose packets: all, or only those between agents."""


def scenarios(case: str, weeks: list[int]) -> list[dict[str, Any]]:
    if case != "example":
        return [week_of(case, week, "balance", {}) for week in weeks]
    example = cosim.load_scenario("rural-feeder").model_dump(mode="json", include={"grid", "time", "disturbances"})
    return [example | {"seed": seed, "controller": "balance"} for seed in EXAMPLE_SEEDS]


def row(case: str, options: argparse.Namespace, pool: ProcessPoolExecutor) -> None:
    def runs(**keys: Any) -> tuple[np.ndarray, np.ndarray]:
        """Each run's cost, and its share of steps in violation."""
        jobs = [pool.submit(summary, each | keys, options.keep) for each in scenarios(case, options.weeks)]
        cost, violating = np.array(
            [[job.result()[key] for job in jobs] for key in ("cost_eur.total", "violation_share")]
        )
        return cost, violating

    agents = {"kind": "objectnet", "agents": 3, "model": options.model}
    # On a perfect network one agent does what three do, and sooner.
    rule, lossless = runs()[0].sum(), runs(controller=agents | {"agents": 1})[0].sum()
    for links, loss, copies in itertools.product(options.links, options.losses, options.copies):
        network = {"links": [{"between": LINKS[links], "loss": loss}]} if LINKS[links] else {"loss": loss}
        cost, violating = runs(controller=agents, network=network | {"copies": copies})
        label = "the example" if case == "example" else f"`1-{case}`" + " (unseen)" * (case in UNSEEN)
        gain, kept = rule - lossless, rule - cost.sum()
        gains = f"{gain:,.0f} | {kept:,.0f} | {100 * kept / gain:.0f}"
        shares = f"{100 * violating.mean():.2f} | {100 * violating.max():.2f}"
        print(f"| {label} | {links} | {100 * loss:.0f} | {copies} | {gains} | {shares} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--keep", type=Path, required=True)
    parser.add_argument("--model", default=str(files("agents.objectnet") / "objectnet.onnx"))
    parser.add_argument("--grids", nargs="+", choices=("example", *TRAINED, *UNSEEN), default=("example", *GRIDS))
    parser.add_argument("--weeks", nargs="+", type=int, default=TEST_WEEKS[:12:3])
    parser.add_argument("--losses", nargs="+", type=float, default=[0.2])
    parser.add_argument("--links", nargs="+", choices=LINKS, default=["all"])
    parser.add_argument("--copies", nargs="+", type=int, default=[1, 3], help="of measurements and set-points")
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    options.keep.mkdir(parents=True, exist_ok=True)
    print(
        "| Grid | Links | Loss, % | Copies | Gain, EUR | With loss | Kept, % | In violation, % | Worst week |\n"
        + "|---" * 9
        + "|"
    )
    with ProcessPoolExecutor(options.workers) as workers:
        for grid in options.grids:
            row(grid, options, workers)
