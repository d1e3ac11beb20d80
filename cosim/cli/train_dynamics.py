"""`gridloop train` for generator controllers, and for learned plants."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from cosim.cli.command import at_least
from cosim.cli.options import settings
from cosim.cli.terminal import progress_bar, say
from cosim.core.errors import InputError

METHODS = ("identify", "pss", "ctrnn")
_ONLY_FOR = {
    "plant": ("dhp",),
    "one_step": ("identify",),
    "optimiser": ("identify",),
    "exciter_only": ("dhp", "ctrnn"),
    "voltage_weight": ("dhp",),
    "delayed_share": ("dhp",),
    **dict.fromkeys(("episodes", "loadings", "inertias"), (*METHODS, "dhp")),
}
_OF_OBJECTNETS = {"minutes": None, "start": None, "resume": False, "noise": False, "devil": 0.0, "rate": 1.0}


def add_arguments(parser: ArgumentParser) -> None:
    """Adds the options that only a training on a dynamic grid takes."""
    machines = parser.add_argument_group("on a dynamic grid, whose models are .json files")
    machines.add_argument("--plant", metavar="MODEL", help="the learned plant for dhp, from `--method identify`")
    machines.add_argument(
        "--optimiser",
        choices=["error-critic", "adam", "rprop", "dekf"],
        help="how identify changes the weights (default: error-critic, or adam on a steady-state or large grid)",
    )
    for name in ("loadings", "inertias"):
        machines.add_argument(
            f"--{name}", type=at_least(float, 0.01), nargs="+", metavar="X", help="the episodes take these in turn"
        )
    for name, about in (
        ("exciter-only", "control the exciters, and not the governors"),
        ("one-step", "identify from one-step predictions only"),
    ):
        machines.add_argument(f"--{name}", action="store_true", default=None, help=about)
    for name, about in (
        ("voltage-weight", "the weight of the voltage error in dhp's cost (default: 0.02)"),
        ("delayed-share", "the share of dhp's episodes with delayed or lost messages (default: 0.4)"),
    ):
        machines.add_argument(f"--{name}", type=at_least(float, 0), metavar="X", help=about)


def applies(options: Namespace) -> bool:
    """Whether the options ask for a training that this module does.

    Raises InputError for an option of the other kind of training.
    """
    ours = options.method in METHODS or any(map(_is_of_a_dynamic_grid, options.scenarios))
    if ours and options.method not in (*METHODS, "dhp"):
        raise InputError(f"--method: {options.method} is for steady-state grids; use dhp, {', '.join(METHODS)}")
    for name, methods in _ONLY_FOR.items():
        if getattr(options, name) is not None and not (ours and options.method in methods):
            raise InputError(f"--{name.replace('_', '-')}: is for {', '.join(methods)} on a dynamic grid; remove it")
    for name, default in _OF_OBJECTNETS.items():
        if ours and getattr(options, name) != default:
            hint = "give --updates" if name == "minutes" else "remove it"
            raise InputError(f"--{'from' if name == 'start' else name}: is for ObjectNet agents; {hint}")
    return ours


def _is_of_a_dynamic_grid(source: str) -> bool:
    from cosim.models.dynamic.detection import is_dynamic
    from cosim.scenario.loading import open_document

    if Path(source).is_dir():
        return False
    document, path = open_document(source)
    grid = str(document.data.get("grid")) if isinstance(document.data, dict) else ""
    return is_dynamic(grid.lower()) or is_dynamic(str(path.parent / grid))


def main(options: Namespace) -> int:
    """Trains, and prints what the training found."""
    from cosim.training.generators.job import train
    from cosim.training.generators.recipe import GeneratorRecipe

    names = (
        "method",
        "seed",
        "updates",
        "episodes",
        "loadings",
        "inertias",
        "one_step",
        "optimiser",
        "voltage_weight",
        "delayed_share",
    )
    chosen = {name: value for name in names if (value := getattr(options, name)) is not None}
    recipe = GeneratorRecipe(**chosen, governor=not options.exciter_only)
    with progress_bar(options.method) as show:
        inputs = settings(options.set), options.plant
        model = train(options.scenarios, options.out, recipe, *inputs, lambda done, words: show(done, 1, words))
    found = model.recipe["found"]
    if options.method == "identify":
        error, steps, still = found["error_ahead"], found["steps_ahead"], found["error_of_no_change"]
        say(f"Error {steps} steps ahead, on held-out data: {error:.3f} of the spread (with no model: {still:.3f})")
        say(f"Optimiser: {found['optimiser']}")
    elif options.method == "dhp":
        for stage in found["curve"]:
            say(
                "After {update:,} updates: swing {swing:.3f}, voltage error {voltage_error:.3f} of avr's".format(
                    **stage
                )
            )
        rows = ", ".join(f"{gain:g} at {loading_pu:.0%}" for loading_pu, gain in model.weights["schedule"])
        say(f"Its gain, by the machines' power as a share of their rating: {rows}")
    else:
        say(f"Cost on the training faults: {found['curve'][-1]:.3f} of avr's swing")
    if "least_damping_percent" in found:
        say(f"The least damped mode has {found['least_damping_percent']:.1f} %")
    if (decay := found.get("slowest_decay_per_s")) is not None:
        unstable = "It does not come to rest; give more --updates, or try another --seed"
        say(f"The slowest mode decays at {decay:.2f}/s" if decay > 0 else unstable)
    say(f"model: {options.out}")
    return 0
