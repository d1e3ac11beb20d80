"""The options that change a scenario."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from cosim.core.errors import InputError
from cosim.scenario.document import parse_document
from cosim.scenario.loading import load_scenario
from cosim.scenario.model import Scenario


def settings(assignments: list[str]) -> dict[str, Any]:
    values = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise InputError(f"--set {assignment}: write it as KEY=VALUE, such as time.duration=2d")
        document = parse_document(text, f"--set {key}")
        if document.problems:
            raise InputError(document.problems)
        values[key.strip()] = document.data
    return values


def overrides(options: Namespace) -> dict[str, Any]:
    given = {
        "seed": options.seed,
        "controller.kind": options.controller,
        "controller.transport": options.transport,
    }
    return settings(options.set) | {key: value for key, value in given.items() if value is not None}


@contextmanager
def chosen_scenario(options: Namespace, to_run: bool = True) -> Iterator[Scenario]:
    """With its overrides, and on the lab of `--inventory`."""
    if options.inventory is None:
        yield load_scenario(options.scenario, overrides(options))
        return
    from cosim.deploy.lab import Lab
    from cosim.deploy.lab_runs import lab_scenario, using

    lab = Lab(options.inventory)
    scenario = lab_scenario(options.scenario, lab, overrides(options), lambda note: print(note, file=sys.stderr))
    with using(lab, scenario) if to_run else nullcontext():
        yield scenario
