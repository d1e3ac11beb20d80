"""`gridloop list`: prints the names that a scenario may use, with what each is."""

from argparse import Namespace

from cosim.cli import catalogue
from cosim.cli.command import Commands, add_command
from cosim.core.errors import InputError

LISTS = {
    "grids": catalogue.grids,
    "profiles": catalogue.profiles,
    "controllers": catalogue.controllers,
    "disturbances": catalogue.disturbances,
    "protocols": catalogue.protocols,
}


def register(commands: Commands) -> None:
    parser = add_command(commands, "list", "list the built-in grids, profiles, controllers and so on", main)
    parser.add_argument("what", type=str.lower, choices=LISTS, help="what to list")
    parser.add_argument("words", nargs="*", default=[], metavar="WORD", help="only the lines that have all these words")


def main(options: Namespace) -> int:
    words = [word.lower() for word in options.words]
    listed = LISTS[options.what]()
    listed = {name: what for name, what in listed.items() if all(word in f"{name} {what}".lower() for word in words)}
    if not listed:
        raise InputError(f"none of the {options.what} has {' '.join(words)!r}; use fewer words")
    for name, what in listed.items():
        print(f"{name:<{min(max(map(len, listed)), 48)}}  {what}")
    return 0
