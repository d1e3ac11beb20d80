"""`gridloop schema`: prints the JSON Schema or the reference page of the scenario file."""

import json
from argparse import Namespace

from cosim.cli.command import Commands, add_command


def register(commands: Commands) -> None:
    parser = add_command(commands, "schema", "print the JSON Schema of the scenario file, for editors", main)
    parser.add_argument("--markdown", action="store_true", help="print the reference page instead")


def main(options: Namespace) -> int:
    from cosim.scenario.reference import json_schema, reference_page

    print(reference_page().rstrip() if options.markdown else json.dumps(json_schema(), indent=1))
    return 0
