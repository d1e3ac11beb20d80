"""What each command uses to declare itself and its arguments."""

import math
from argparse import ArgumentParser, ArgumentTypeError, Namespace, _SubParsersAction
from collections.abc import Callable, Sequence
from typing import TypeAlias

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130
"""Exit codes."""
Commands: TypeAlias = "_SubParsersAction[ArgumentParser]"


def add_command(
    commands: Commands,
    name: str,
    summary: str,
    main: Callable[[Namespace], int] | None = None,
    preload: Sequence[str] = (),
) -> ArgumentParser:
    """Declares a command, or one action of a command. `main` does its work, and returns the exit code.

    `preload` names the large modules that `main` imports. They load faster before it, with garbage collection off.
    """
    parser = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
    parser.set_defaults(main=main, preload=preload)
    return parser


def add_actions(commands: Commands, name: str, summary: str) -> Commands:
    """Declares a command whose first argument is an action, as in `gridloop hil run`."""
    return add_command(commands, name, summary).add_subparsers(dest="action", required=True, metavar="ACTION")


def at_least(kind: type, least: float) -> Callable[[str], float]:
    """An argument's `type`, for an int or a float from `least` to below 2^31."""

    def number(text: str) -> float:
        if not least <= kind(text) < math.pow(2, 31):
            raise ArgumentTypeError(f"must be at least {least:g}, and below 2^31")
        return kind(text)

    return number
