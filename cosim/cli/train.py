from argparse import Namespace
from typing import Any

from cosim.cli import FAILED, parser, train_dynamics
from cosim.cli.options import settings
from cosim.cli.terminal import err, out, print_table, progress_bar
from cosim.core.errors import InputError
from cosim.training.driver import require


def main(options: Namespace) -> int:
    if options.method == "diagnosis":
        return _diagnoser(options)
    forms = {net: form for net in ("actor", "critic") if (form := getattr(options, net))}
    if train_dynamics.applies(options):
        if forms:
            raise InputError(f"--{min(forms)}: is for ObjectNet agents; remove it")
        return train_dynamics.main(options)
    require("torch", "onnx", "onnxscript")
    from agents.learning.objectnet.training import Recipe
    from cosim.training.objectnet import train

    if options.devil >= 1:
        raise InputError("--devil: is a share of the load and the generation; give one below 1, such as 0.2")
    chosen = {
        name: getattr(options, name) for name in ("method", "seed", "updates", "minutes", "rate", "noise", "devil")
    }
    with progress_bar(options.method) as show:

        def watch(training: Any) -> None:
            show(training.progress, 1, f"validation {training.curve[-1].validation_eur_per_day:,.2f} EUR a day")

        try:
            inputs = settings(options.set), options.start, options.resume, options.expert_days
            trained = train(options.scenarios, options.out, Recipe(**chosen), *inputs, watch, forms)
        except KeyboardInterrupt as interrupt:
            if interrupt.args == ("checkpoint",):
                err.print("A checkpoint is saved. The same command with --resume goes on from it.")
            raise
    rows = [[f"{p.update:,}", f"{p.minutes:.1f}", f"{p.validation_eur_per_day:,.2f}"] for p in trained.curve]
    print_table(["Updates", "minutes", "validation, EUR a day"], rows)
    for name, path in trained.files.items():
        out.print(f"{name}: {path}")
    if trained.diverged:
        err.print(f"Training diverged {trained.diverged}. The model is the best one before that; try a lower --rate.")
    return FAILED if trained.diverged else 0


def _diagnoser(options: Namespace) -> int:
    given, plain = vars(options), vars(parser().parse_args(["train", "-", "--out", "-"]))
    for name in plain.keys() - {"scenarios", "method", "out", "set", "seed", "episodes", "updates"}:
        if given[name] != plain[name]:
            option = "from" if name == "start" else name.replace("_", "-")
            raise InputError(f"--{option}: diagnosis takes only --episodes, --updates, --seed and --set; remove it")
    require("torch")
    from cosim.training.diagnoser import train

    sizes = {name: given[name] for name in ("episodes", "updates") if given[name]}
    with progress_bar("diagnosis") as show:
        train(options.scenarios, options.out, settings(options.set), options.seed, **sizes, show=show)
    out.print(f"Model: {options.out}\nUse it with: --set diagnosis.model={options.out}")
    return 0
