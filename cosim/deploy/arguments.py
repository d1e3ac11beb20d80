"""The arguments of `gridloop deploy`. It imports nothing heavy, so that `--help` is instant."""

from argparse import ArgumentParser, ArgumentTypeError

WAIT_S = 60


def add_arguments(deploy: ArgumentParser) -> None:
    actions = deploy.add_subparsers(dest="action", required=True, metavar="ACTION")

    def action(name: str, summary: str) -> ArgumentParser:
        parser = actions.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        parser.add_argument("inventory", metavar="INVENTORY", help="the lab's YAML file")
        return parser

    up = action("up", "install this version on every host, and start its services")
    up.add_argument("--dry-run", action="store_true", help="check the hosts and show the plan, but change nothing")
    up.add_argument(
        "--replace-keys", action="append", default=[], metavar="HOST", help="give it new keys, and shut out its old"
    )
    up.add_argument(
        "--wait", type=_count, default=WAIT_S, metavar="S", help=f"for services to answer (default: {WAIT_S})"
    )
    action("fetch", "download the wheels for the hosts that `up` has met, without contacting them")
    action("status", "show each service's version, health, round trip and clock offset")
    logs = action("logs", "print what the services have written")
    logs.add_argument("-f", "--follow", action="store_true", help="go on until interrupted")
    logs.add_argument("-n", "--lines", type=_count, default=20, metavar="N", help="of each service (default: 20)")
    down = action("down", "stop what `up` started")
    for each in (logs, down):
        each.add_argument("--host", action="append", default=[], metavar="HOST", help="only this one")
    actions.add_parser("example", help="print an inventory to start from")


def _count(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) <= 100_000:
        raise ArgumentTypeError("must be a whole number from 1 to 100000")
    return int(text)
