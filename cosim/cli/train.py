"""`gridloop train`: trains ObjectNet agents, a generator controller, a plant, the diagnoser or a disturbance."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from cosim.cli import train_disturbances, train_dynamics
from cosim.cli.command import FAILED, Commands, add_command, at_least
from cosim.cli.options import add_set, settings
from cosim.cli.terminal import print_table, progress_bar, say, warn
from cosim.core.errors import InputError

EXPERT_DAYS = 16


def register(commands: Commands) -> None:
    summary = (
        "train ObjectNet agents, a generator controller, a plant model, the diagnoser, reconfigure or disturbances"
    )
    _add_arguments(add_command(commands, "train", summary, main))


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "scenarios",
        nargs="+",
        metavar="SCENARIO",
        help="or a run folder, to clone or identify; or data files, for disturbances",
    )
    methods = ["dhp", "hdp", "gdhp", "bptt", "clone", "identify", "pss", "ctrnn", "diagnosis", "reconfigure"]
    methods += ["disturbances"]
    parser.add_argument(
        "--method",
        choices=methods,
        default="dhp",
        help="the training method, which also decides what is trained (default: dhp)",
    )
    parser.add_argument("--out", type=Path, required=True, metavar="MODEL", help="a new .onnx or .json file")
    parser.add_argument("--minutes", type=at_least(float, 0.01), metavar="M", help="the training time (default: 5)")
    parser.add_argument(
        "--updates", type=at_least(int, 1), metavar="N", help="or this many updates, for a reproducible result"
    )
    parser.add_argument(
        "--seed", type=at_least(int, 0), default=0, metavar="N", help="of all random draws (default: 0)"
    )
    parser.add_argument("--from", dest="start", metavar="MODEL", help="fine-tune this model, or `shipped`")
    parser.add_argument("--resume", action="store_true", help="go on from the checkpoint of the same command")
    for net, form in (("actor", "recurrent"), ("critic", "feedforward")):
        parser.add_argument(f"--{net}", choices=["feedforward", "recurrent"], help=f"default: {form}, or as in --from")
    parser.add_argument("--noise", action="store_true", help="perturb parameters, sensors and delays")
    parser.add_argument(
        "--devil",
        type=at_least(float, 0),
        default=0.0,
        metavar="SHARE",
        help="let an adversary scale load and generation by up to this",
    )
    parser.add_argument(
        "--rate", type=at_least(float, 1e-6), default=1.0, metavar="X", help="a factor on the learning rates"
    )
    parser.add_argument(
        "--expert-days",
        type=at_least(int, 1),
        default=EXPERT_DAYS,
        metavar="N",
        help="days of mpc to clone from a scenario",
    )
    parser.add_argument("--episodes", type=at_least(int, 1), metavar="N", help="for diagnosis or on a dynamic grid")
    add_set(parser)
    train_dynamics.add_arguments(parser)


def main(options: Namespace) -> int:
    from cosim.training.driver import require

    if options.method == "diagnosis":
        return _diagnoser(options)
    if options.method == "reconfigure":
        return _proposals(options)
    if options.method == "disturbances":
        _only(options, "updates")
        return train_disturbances.main(options)
    if options.expert_days != EXPERT_DAYS and options.method != "clone":
        raise InputError("--expert-days: is for --method clone; remove it")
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
                warn("A checkpoint is saved. The same command with --resume goes on from it.")
            raise
    rows = [[f"{p.update:,}", f"{p.minutes:.1f}", f"{p.validation_eur_per_day:,.2f}"] for p in trained.curve]
    print_table(["Updates", "minutes", "validation, EUR a day"], rows)
    for name, path in trained.files.items():
        say(f"{name}: {path}")
    if not trained.improved:
        start = "the scheduling rule alone" if options.start is None else f"`{options.start}`"
        warn(f"Nothing validated better than {start}, so the model acts as that does. Train for longer, or keep that.")
    if trained.diverged:
        warn(f"Training diverged {trained.diverged}. The model is the best one before that; try a lower --rate.")
    return FAILED if trained.diverged else 0


def _only(options: Namespace, *taken: str) -> None:
    """Raises InputError if any option is given that the method does not take."""
    _add_arguments(parser := ArgumentParser())
    given, plain = vars(options), vars(parser.parse_args(["-", "--out", "-"]))
    for name in plain.keys() - {"scenarios", "method", "out", "set", "seed", *taken}:
        if given[name] != plain[name]:
            option, own = "from" if name == "start" else name.replace("_", "-"), ", --".join(taken)
            raise InputError(f"--{option}: {options.method} takes only --{own}, --seed and --set; remove it")


def _proposals(options: Namespace) -> int:
    from cosim.training.driver import require

    _only(options, "updates")
    require("torch", "onnx", "onnxscript")
    from cosim.training.reconfigure import train

    with progress_bar(options.method) as show:
        train(options.scenarios, options.out, settings(options.set), options.seed, options.updates, show)
    say(f"Model: {options.out}\nUse it with: --set controller.kind=reconfigure --set controller.model={options.out}")
    return 0


def _diagnoser(options: Namespace) -> int:
    from cosim.training.driver import require

    _only(options, "episodes", "updates")
    require("torch")
    from cosim.training.diagnoser import train

    sizes = {name: getattr(options, name) for name in ("episodes", "updates") if getattr(options, name)}
    with progress_bar("diagnosis") as show:
        train(options.scenarios, options.out, settings(options.set), options.seed, **sizes, show=show)
    say(f"Model: {options.out}\nUse it with: --set diagnosis.model={options.out}")
    return 0
