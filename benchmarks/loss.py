"""What the agents keep of their gain when the network loses packets, on weeks that training never had.

    python benchmarks/loss.py --keep build/loss

gain kept = (balance − agents with loss) / (balance − agents), in cost summed over the runs. `balance` has a perfect
network. Each row states how many copies of a packet are sent; a scenario's default is 1. On the transmission grids
there is nothing to store, and so no gain: there the rise in cost and the violations count.
Finished runs are kept in `--keep`. The agents run again when their model or the package `agents` has changed.
"""

import argparse
import itertools
from concurrent.futures import ProcessPoolExecutor
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from foresight import CLOUDS, RULE, TEST_WEEKS, TRAINED, UNSEEN, agents_with, summary, week_of

import cosim
from cosim.simulation.build import resolve_scenario

EXAMPLE, RINGS, TRANSMISSION = "example", "rings", ("case30", "case39")
GRIDS = (EXAMPLE, "LV-rural1", "LV-semiurb5", "MV-rural", RINGS, *TRANSMISSION)
LABELS = {EXAMPLE: "The example", RINGS: "`1-MV-rural` with its rings closed, and clouds"}
SEEDS = (7, 1, 2)
LINKS = {"all": None, "agents": ["agents", "agents"]}
"""Which links lose packets: all, or only those between agents."""
COLUMNS = (
    *("Grid", "Links", "Loss, %", "Copies", "Gain, EUR", "With loss", "Kept, %", "Cost without penalties, % more"),
    *("In violation, %", "Worst run", "Without loss"),
)


def scenarios(case: str, weeks: list[int]) -> list[dict[str, Any]]:
    if case == EXAMPLE:
        keys = cosim.load_scenario("rural-feeder").model_dump(mode="json", include={"grid", "time", "disturbances"})
    elif case in TRANSMISSION:
        noise = {"kind": "load_noise", "sigma": 0.03, "tau": "1h"}
        keys = {"grid": f"pandapower:{case}", "time": {"duration": "1d"}, "disturbances": [noise]}
    elif case == RINGS:
        switch = resolve_scenario(cosim.Scenario(**week_of("MV-rural", weeks[0], "none", {}))).grid.switch
        closing = {"kind": "switch", "index": switch.index[~switch.closed].tolist(), "at": "0s"}
        return [week_of("MV-rural", week, "balance", {"disturbances": [closing, *CLOUDS]}) for week in weeks[::2]]
    else:
        return [week_of(case, week, "balance", {}) for week in weeks]
    return [keys | {"seed": seed, "controller": "balance"} for seed in SEEDS]


def row(case: str, options: argparse.Namespace, pool: ProcessPoolExecutor) -> None:
    def runs(**keys: Any) -> tuple[float, float, np.ndarray]:
        """The cost of all runs, the same without penalties, and each run's percentage of steps in violation."""
        jobs = [pool.submit(summary, each | keys, options.keep) for each in scenarios(case, options.weeks)]
        figures = ("cost_eur.total", "cost_eur.penalty", "violation_share")
        cost, penalty, violating = np.array([[job.result()[key] for job in jobs] for key in figures])
        return cost.sum(), (cost - penalty).sum(), 100 * violating

    agents = (RULE if options.rule else agents_with(options.model)) | {"agents": 3}
    # On a perfect network one agent does what three do, and sooner.
    rule, (lossless, lossless_bill, lossless_violating) = runs()[0], runs(controller=agents | {"agents": 1})
    for links, loss, copies in itertools.product(options.links, options.losses, options.copies):
        network = {"links": [{"between": LINKS[links], "loss": loss}]} if LINKS[links] else {"loss": loss}
        cost, bill, violating = runs(controller=agents, network=network | {"copies": copies})
        gain, kept = rule - lossless, rule - cost
        if case in TRANSMISSION:
            label, gains = f"`{case}`", f" | | | {100 * (bill / lossless_bill - 1):.1f}"
        else:
            label = LABELS.get(case, f"`1-{case}`" + " (unseen)" * (case in UNSEEN))
            gains = f"{gain:,.0f} | {kept:,.0f} | {100 * kept / gain:.0f} |"
        shares = f"{violating.mean():.2f} | {violating.max():.2f} | {lossless_violating.mean():.2f}"
        print(f"| {label} | {links} | {100 * loss:.0f} | {copies} | {gains} | {shares} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--keep", type=Path, required=True)
    parser.add_argument("--model", default=str(files("agents.objectnet") / "objectnet.onnx"))
    parser.add_argument("--rule", action="store_true", help="the agents' scheduling rule, without a network")
    parser.add_argument("--grids", nargs="+", choices=list(dict.fromkeys((*GRIDS, *TRAINED, *UNSEEN))), default=GRIDS)
    parser.add_argument("--weeks", nargs="+", type=int, default=TEST_WEEKS[:12:3])
    parser.add_argument("--losses", nargs="+", type=float, default=[0.2])
    parser.add_argument("--links", nargs="+", choices=LINKS, default=["all"])
    parser.add_argument("--copies", nargs="+", type=int, default=[1], help="of measurements and set-points")
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    options.keep.mkdir(parents=True, exist_ok=True)
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    with ProcessPoolExecutor(options.workers) as workers:
        for grid in options.grids:
            row(grid, options, workers)
