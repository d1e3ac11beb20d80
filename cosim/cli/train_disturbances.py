"""`gridloop train DATA... --method disturbances`."""

import json
from argparse import Namespace

from cosim.cli.options import settings
from cosim.cli.terminal import print_table, progress_bar, say


def main(options: Namespace) -> int:
    from cosim.training.disturbances import summary
    from cosim.training.disturbances.training import train
    from cosim.training.driver import require

    require("torch", "onnx", "onnxscript")
    with progress_bar(options.method) as show:
        comparison = train(options.scenarios, options.out, settings(options.set), options.seed, options.updates, show)
    say("\n".join(summary.data_lines(comparison)))
    print_table(*summary.table(comparison))
    say("\n".join(summary.verdict(comparison)))
    path = json.dumps(str(options.out), ensure_ascii=False)
    say(f"Model: {options.out}\nUse it under `disturbances` as {{kind: learned, model: {path}}}")
    return 0
