"""The options that several commands share, and the scenario that they choose."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cosim.core.errors import InputError

if TYPE_CHECKING:
    from cosim.simulation.build import ResolvedScenario


def add_set(parser: ArgumentParser) -> None:
    """Adds `--set`, which `settings` reads."""
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a dotted key and a YAML value")


def add_scenario(parser: ArgumentParser, lab: bool = True) -> None:
    """Adds the scenario and the options that change it. With `lab`, `chosen_scenario` reads them all."""
    parser.add_argument("scenario", metavar="SCENARIO", help="a file, or the name of an example")
    parser.add_argument("--seed", type=int, metavar="N", help="of all random draws (default: the scenario's)")
    parser.add_argument("--controller", metavar="KIND", help="a built-in kind, file.py:Class or module:Class")
    parser.add_argument("--transport", metavar="inproc|zmq|mqtt", help="how the run reaches its agents")
    add_set(parser)
    if lab:
        parser.add_argument("--inventory", metavar="FILE", help="use the agents of this deployed lab")


def add_run_folder(parser: ArgumentParser) -> None:
    """Adds `--out`, the folder of a run's results."""
    parser.add_argument("--out", type=Path, metavar="DIR", help="a new folder (default: runs/NAME-TIME)")


def settings(assignments: list[str], option: str = "--set") -> dict[str, Any]:
    """The values of all `--set KEY=VALUE`, or of another such `option`, by dotted key. Raises InputError."""
    from cosim.scenario.document import parse_document

    values = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            example = "time.duration=2d" if option == "--set" else "share=0.3"
            raise InputError(f"{option} {assignment}: write it as KEY=VALUE, such as {example}")
        document = parse_document(text, f"{option} {key}")
        if document.problems:
            raise InputError(document.problems)
        values[key.strip()] = document.data
    return values


def overrides(options: Namespace) -> dict[str, Any]:
    """What the options of `add_scenario` change in the scenario, by dotted key."""
    given = {
        "seed": options.seed,
        "controller.kind": options.controller,
        "controller.transport": options.transport,
    }
    return settings(options.set) | {key: value for key, value in given.items() if value is not None}


@contextmanager
def chosen_scenario(options: Namespace, to_run: bool = True) -> Iterator[ResolvedScenario]:
    """The scenario with its overrides. With `--inventory` its agents are the lab's, which `to_run` reserves."""
    from cosim.simulation.loading import load_resolved

    real_time = options.command in ("hil", "check")
    if options.inventory is None:
        yield load_resolved(options.scenario, overrides(options), real_time=real_time)
        return
    from cosim.deploy.lab import Lab
    from cosim.deploy.lab_runs import lab_scenario, using

    lab = Lab(options.inventory)
    resolved = lab_scenario(options.scenario, lab, overrides(options), partial(print, file=sys.stderr), real_time)
    with using(lab, resolved.given) if to_run else nullcontext():
        yield resolved
