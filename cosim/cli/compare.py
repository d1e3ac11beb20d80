import math
from argparse import Namespace

from cosim.cli.run import note_lines
from cosim.cli.terminal import out, print_table
from cosim.results.compare import headlines, largest_differences
from cosim.results.folder import Result


def main(options: Namespace) -> int:
    first, *others = results = [Result(folder) for folder in (options.first, *options.others)]
    about = [
        [key.capitalize(), *(str(r.summary[key]).rpartition(":")[2] for r in results)]
        for key in ("controller", "seed", "status")
    ]
    print_table(["", *(str(result.folder) for result in results)], about + headlines(results))
    for note in note_lines([str(result.folder) for result in results], results):
        out.print(note)
    for other in others:
        if other.summary["digest"] == first.summary["digest"]:
            out.print(f"{other.folder} is identical to {first.folder}.")
        elif differences := largest_differences(first, other):
            out.print(f"Largest differences of {other.folder} from {first.folder}:")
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
            out.print(f"{other.folder} covers other times or elements than {first.folder}; what they share is equal.")
    return 0
