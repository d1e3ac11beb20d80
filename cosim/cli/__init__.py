"""The `gridloop` command line.

Each command is one module of this package, whose `register` declares its arguments. These modules import libraries
only inside their functions, so that `--help` is instant and a node needs no simulator.
"""

import argparse
import errno
import io
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from cosim.cli import (
    batch,
    check,
    compare,
    deploy,
    diagnose,
    examples,
    experience,
    hil,
    hosting,
    keys,
    listing,
    node,
    report,
    run,
    schema,
    train,
    view,
)
from cosim.cli.command import BAD_INPUT, FAILED, INTERRUPTED
from cosim.core.errors import InputError, full_disk_advice
from cosim.core.imports import import_without_gc

COMMANDS = (
    run,
    check,
    hil,
    batch,
    hosting,
    deploy,
    experience,
    examples,
    listing,
    schema,
    report,
    view,
    diagnose,
    compare,
    train,
    node,
    keys,
)


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command, by default that of this process's arguments, and returns its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    options = parser().parse_args(arguments)
    try:
        if arguments is None:
            for module in options.preload:
                import_without_gc(module)
        return options.main(options)
    except InputError as error:
        print(error, file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    except OSError as error:
        if not (advice := full_disk_advice(error)) and error.errno not in (errno.EROFS, errno.EACCES):
            raise
        place = Path(error.filename or getattr(options, "out", None) or getattr(options, "folder", "."))
        print(f"{place}: {advice or error.strerror}", file=sys.stderr)
        return FAILED


def parser() -> argparse.ArgumentParser:
    """The parser of all commands."""
    root = argparse.ArgumentParser(
        "gridloop",
        description="A testbed for grid control. Try: gridloop run rural-feeder",
        epilog="Exit codes: 0 done, 1 the run failed or missed an expectation, 2 bad input, 130 interrupted.",
    )
    root.add_argument("--version", action="version", version=f"gridloop {version('gridloop')}")
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for command in COMMANDS:
        command.register(commands)
    return root
