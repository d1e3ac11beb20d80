"""`gridloop compare`: prints the main figures of several runs, and where their tables differ most."""

import math
from argparse import Namespace
from pathlib import Path

from cosim.cli.command import Commands, add_command
from cosim.cli.run import note_lines
from cosim.cli.terminal import print_table, say


def register(commands: Commands) -> None:
    parser = add_command(
        commands, "compare", "show runs side by side, with their largest differences", main, ["cosim.results.compare"]
    )
    parser.add_argument("first", type=Path, metavar="DIR", help="the folder of the run to compare with")
    parser.add_argument("others", type=Path, nargs="+", metavar="DIR", help="the folders of the other runs")


def main(options: Namespace) -> int:
    from cosim.results.compare import headlines, largest_differences
    from cosim.simulation.result import Result

    first, *others = results = [Result(folder) for folder in (options.first, *options.others)]
    about = [
        [key.capitalize(), *(str(r.summary[key]).rpartition(":")[2] for r in results)]
        for key in ("controller", "seed", "status")
    ]
    print_table(["", *(str(result.folder) for result in results)], about + headlines(results))
    for note in note_lines([str(result.folder) for result in results], results):
        say(note)
    for other in others:
        if other.summary["digest"] == first.summary["digest"]:
            say(f"{other.folder} is identical to {first.folder}.")
        elif differences := largest_differences(first, other):
            say(f"Largest differences of {other.folder} from {first.folder}:")
            rows = [
                [
                    each.key,
                    "NaN in one" if math.isinf(each.size) else f"{each.size:.3g}",
                    f"{each.time:%Y-%m-%d %H:%M:%S}",
                    "" if each.index is None else str(each.index),
                ]
                for each in differences
            ]
            print_table(["", "difference", "time, UTC", "index"], rows)
        else:
            say(f"{other.folder} covers other times or elements than {first.folder}; what they share is equal.")
    return 0
