from argparse import Namespace

from cosim.cli.options import settings
from cosim.cli.terminal import out, print_table, progress_bar
from cosim.diagnosis.offline import diagnose
from cosim.results.compare import DIAGNOSIS_HEADLINES, shown


def main(options: Namespace) -> int:
    with progress_bar("diagnosis") as show:
        found = diagnose(options.folder, options.out, settings(options.set), progress=show)
    rows = [
        [label, shown(form, found[key.removeprefix("diagnosis.")])]
        for key, (label, form) in DIAGNOSIS_HEADLINES.items()
    ]
    print_table(["", str(options.folder)], rows)
    for note in found["notes"]:
        out.print(f"Note: {note}")
    out.print(f"Report: {found['folder'] / 'report.html'}")
    return 0
