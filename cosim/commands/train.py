from argparse import Namespace
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

from cosim.commands.options import settings
from cosim.commands.terminal import out, print_table, progress_bar
from cosim.errors import InputError
from cosim.scenario.loading import load_scenario


def main(options: Namespace) -> int:
    if missing := [name for name in ("torch", "onnx", "onnxscript") if find_spec(name) is None]:
        raise InputError(f"training needs {', '.join(missing)}; in gridloop's folder, run: pip install '.[train]'")
    from cosim.training import train_model

    scenarios = [load_scenario(source, settings(options.set)) for source in options.scenarios]
    with progress_bar(options.method) as show:

        def watch(progress: float, curve: Sequence[Any]) -> None:
            show(progress, 1, f"validation {curve[-1].validation_eur_per_day:,.2f} EUR a day")

        curve = train_model(
            scenarios, options.out, options.method, options.seed, options.updates, options.minutes, watch
        )
    rows = [[f"{p.update:,}", f"{p.minutes:.1f}", f"{p.validation_eur_per_day:,.2f}"] for p in curve]
    print_table(["Updates", "minutes", "validation, EUR a day"], rows)
    out.print(f"Model: {options.out}\nLearning curve: {options.out.with_suffix('.svg')}")
    return 0
