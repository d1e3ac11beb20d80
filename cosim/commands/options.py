"""The options that change a scenario."""

from argparse import Namespace
from typing import Any

from cosim.errors import InputError
from cosim.scenario.document import parse_document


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
