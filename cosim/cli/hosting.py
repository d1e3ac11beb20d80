"""`gridloop hosting`: finds how much PV, or how many heat pumps or chargers, a grid can host."""

from argparse import Namespace
from pathlib import Path

from cosim.cli.command import FAILED, Commands, add_command, at_least
from cosim.cli.options import add_set, settings
from cosim.cli.terminal import print_table, progress_bar, say, warn
from cosim.core.errors import InputError, StudyStopped


def register(commands: Commands) -> None:
    summary = "find how much PV, or how many heat pumps or chargers, a grid can host"
    parser = add_command(commands, "hosting", summary, main, ["cosim.hosting.driver"])
    parser.add_argument("scenario", metavar="SCENARIO", help="a file, or the name of an example")
    parser.add_argument("--add", required=True, metavar="pv|heat_pump|charger", help="the kind of the new devices")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    parser.add_argument("--placements", type=at_least(int, 1), default=20, metavar="N", help="(default: 20)")
    parser.add_argument(
        "--controller",
        action="append",
        default=[],
        metavar="KIND",
        help="repeat it to compare (default: the scenario's)",
    )
    parser.add_argument(
        "--max-shortfall",
        type=at_least(float, 0),
        metavar="PERCENT",
        help="the bound on curtailed energy (default: 3), time below the comfort band (1) or energy that cars lack (1)",
    )
    parser.add_argument(
        "--device", action="append", default=[], metavar="KEY=VALUE", help="a key of their `add` entry, as share=0.3"
    )
    parser.add_argument(
        "--seed", type=int, metavar="N", help="of the placements and all draws (default: the scenario's)"
    )
    add_set(parser)
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--workers", type=at_least(int, 1), metavar="N", help="on this machine (default: one a core)")
    where.add_argument("--scheduler", metavar="ADDRESS", help="a Dask scheduler, as tls://HOST:PORT")
    parser.add_argument("--tls", metavar="FILE", help="the cluster's certificate and key, from `gridloop keys`")


def main(options: Namespace) -> int:
    from cosim.hosting.driver import hosting_capacity

    if options.out.is_dir() and any(options.out.iterdir()):
        raise InputError(f"{options.out}: is already in use, and is never overwritten; choose another --out")
    try:
        with progress_bar("searches") as show:
            result = hosting_capacity(
                options.scenario,
                settings(options.device, "--device") | {"kind": options.add},
                options.out,
                controllers=options.controller,
                placements=options.placements,
                max_shortfall_percent=options.max_shortfall,
                overrides=settings(options.set) | ({} if options.seed is None else {"seed": options.seed}),
                workers=options.workers,
                scheduler=options.scheduler,
                tls=options.tls,
                progress=show,
            )
    except StudyStopped as error:
        warn(f"The search stopped, as {error}")
        return FAILED
    summary = result.summary
    say(
        f"The capacity from {summary['start']} to {summary['end']}, with no violation and at most "
        f"{summary['max_shortfall_percent']:g} % of {summary['shortfall']}:"
    )
    print_table(list(result.overview), result.overview.to_numpy().tolist())
    for label, each in summary["controllers"].items():
        if each["violated_before"]:
            say(f"Under {label}, the grid violates a limit before anything is added: {each['binding']['text']}.")
        else:
            say(f"Under {label}, at 2 % more in the most limiting placement, {each['binding']['text']}.")
    for note in summary["notes"]:
        say(f"Note: {note}")
    say(f"Report: {result.folder / 'report.html'}")
    say(f"The most limiting placement at its capacity: {result.folder / 'limit.yaml'}")
    return 0
