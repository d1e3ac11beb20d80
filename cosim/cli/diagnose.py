"""`gridloop diagnose`: looks for faults in a finished run."""

from argparse import Namespace
from pathlib import Path

from cosim.cli.command import Commands, add_command
from cosim.cli.options import add_set, settings
from cosim.cli.terminal import print_table, progress_bar, say


def register(commands: Commands) -> None:
    parser = add_command(
        commands,
        "diagnose",
        "look for faults in a run that has ended, or in a lab recording",
        main,
        ["cosim.running.offline_diagnosis"],
    )
    parser.add_argument("folder", type=Path, metavar="DIR", help="the run's folder")
    parser.add_argument("--out", type=Path, metavar="DIR", help="a new folder (default: DIR/diagnosed)")
    add_set(parser)


def main(options: Namespace) -> int:
    from cosim.results.compare import DIAGNOSIS_HEADLINES, shown
    from cosim.running.offline_diagnosis import diagnose

    with progress_bar("diagnosis") as show:
        found = diagnose(options.folder, options.out, settings(options.set), progress=show)
    rows = [
        [label, shown(form, found[key.removeprefix("diagnosis.")])]
        for key, (label, form) in DIAGNOSIS_HEADLINES.items()
    ]
    print_table(["", str(options.folder)], rows)
    for note in found["notes"]:
        say(f"Note: {note}")
    say(f"Report: {found['folder'] / 'report.html'}")
    return 0
