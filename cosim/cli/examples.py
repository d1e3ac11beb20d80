"""`gridloop examples`: lists the example scenarios, or prints one."""

from argparse import Namespace

from cosim.cli.command import Commands, add_command
from cosim.core.errors import InputError


def register(commands: Commands) -> None:
    parser = add_command(commands, "examples", "list the examples, or print one", main)
    parser.add_argument("name", nargs="?", metavar="NAME", help="the example to print")


def main(options: Namespace) -> int:
    from agents.config.suggestions import suggest
    from cosim.scenario.examples import examples

    known = examples()
    if options.name is None:
        width = max(map(len, known)) + 2
        for name, path in known.items():
            print(f"{name:<{width}}{path.read_text('utf-8').splitlines()[0].lstrip('# ')}")
    elif options.name in known:
        print(known[options.name].read_text("utf-8"), end="")
    else:
        raise InputError(f"there is no example {options.name!r}; {suggest(options.name, known)}")
    return 0
