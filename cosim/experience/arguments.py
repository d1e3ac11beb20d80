"""The arguments of `gridloop experience`. It imports nothing heavy, so that `--help` is instant."""

from argparse import ArgumentParser
from pathlib import Path

RANGES = {"capacity": (0.3, 1.0), "efficiency": (0.65, 0.95), "impedance": (1.0, 2.5)}
COUNT, CONTROLLERS = 16, "objectnet,balance,local"


def add_arguments(experience: ArgumentParser) -> None:
    actions = experience.add_subparsers(dest="action", required=True, metavar="ACTION")

    def action(name: str, summary: str) -> ArgumentParser:
        return actions.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")

    fill = action("fill", "try controllers over ranges of contexts, and store the best of each; or go on with that")
    fill.add_argument("source", metavar="SCENARIO|STUDY", help="a file, or the name of an example")
    add = action("add", "run a scenario, and store its controller for its context")
    add.add_argument("source", metavar="SCENARIO", help="a file, or the name of an example")
    add.add_argument("--controller", metavar="KIND", help="a built-in kind, file.py:Class or module:Class")
    for each in (fill, add):
        each.add_argument("--out", type=Path, required=True, metavar="DIR", help="a repository, or a new folder")
        each.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a dotted key and its value")
    where = fill.add_mutually_exclusive_group()
    where.add_argument("--workers", type=int, metavar="N", help="on this machine (default: one a core)")
    where.add_argument("--scheduler", metavar="ADDRESS", help="a Dask scheduler, as tls://HOST:PORT")
    fill.add_argument("--tls", metavar="FILE", help="the cluster's certificate and key, from `gridloop keys`")
    fill.add_argument("--retry", action="store_true", help="do the failed runs again")
    ranges = fill.add_argument_group("for a scenario; a study has its own")
    for name, (low, high) in RANGES.items():
        ranges.add_argument(f"--{name}", type=float, nargs=2, metavar=("LOW", "HIGH"), help=f"default: {low} {high}")
    ranges.add_argument("--count", type=int, metavar="N", help=f"how many contexts (default: {COUNT})")
    ranges.add_argument("--controllers", metavar="KIND,...", help=f"the candidates (default: {CONTROLLERS})")

    listing = action("list", "show a repository's entries, and name the damaged ones")
    listing.add_argument("folder", nargs="?", default="shipped", metavar="DIR", help="default: the shipped one")
    listing.add_argument("--json", action="store_true", help="print the whole entries")

    train = action("train", "train the networks that discern a context")
    train.add_argument("--out", type=Path, required=True, metavar="MODEL", help="a new .json file")
    train.add_argument("--updates", type=int, metavar="N", help="of each network (default: 3000)")
    train.add_argument("--seed", type=int, default=0, metavar="N")
