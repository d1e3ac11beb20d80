"""`gridloop deploy`: sets up a lab of machines from an inventory, and looks after it."""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from functools import partial
from importlib.resources import files
from typing import TYPE_CHECKING

from cosim.cli.command import FAILED, Commands, add_actions, add_command
from cosim.cli.terminal import print_table, say, warn

if TYPE_CHECKING:
    from cosim.deploy import status
    from cosim.deploy.lab import Lab

WAIT_S = 60


def register(commands: Commands) -> None:
    actions = add_actions(commands, "deploy", "set up a lab of machines from an inventory")

    def action(name: str, summary: str, work: Callable[[Lab, Namespace], int]) -> ArgumentParser:
        parser = add_command(actions, name, summary, partial(_on_lab, work), ["cosim.deploy.status"])
        parser.add_argument("inventory", metavar="INVENTORY", help="the lab's YAML file")
        return parser

    up = action("up", "install this version on every host, and start its services", _up)
    up.add_argument("--dry-run", action="store_true", help="check the hosts and show the plan, but change nothing")
    up.add_argument(
        "--replace-keys", action="append", default=[], metavar="HOST", help="give it new keys, and shut out its old"
    )
    up.add_argument(
        "--wait", type=_count, default=WAIT_S, metavar="S", help=f"for services to answer (default: {WAIT_S})"
    )
    action("fetch", "download the wheels for the hosts that `up` has met, without contacting them", _fetch)
    action("status", "show each service's version, health, round trip and clock offset", _status)
    logs = action("logs", "print what the services have written", _logs)
    logs.add_argument("-f", "--follow", action="store_true", help="go on until interrupted")
    logs.add_argument("-n", "--lines", type=_count, default=20, metavar="N", help="of each service (default: 20)")
    down = action("down", "stop what `up` started", _down)
    for each in (logs, down):
        each.add_argument("--host", action="append", default=[], metavar="HOST", help="only this one")
    add_command(actions, "example", "print an inventory to start from", _example)


def _count(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) <= 100_000:
        raise ArgumentTypeError("must be a whole number from 1 to 100000")
    return int(text)


def _example(options: Namespace) -> int:
    print((files("cosim.kit") / "lab.yaml").read_text("utf-8"), end="")
    return 0


def _on_lab(work: Callable[[Lab, Namespace], int], options: Namespace) -> int:
    from cosim.deploy.lab import Lab

    return work(Lab(options.inventory), options)


def _log(words: str) -> None:
    from cosim.deploy.session import printable

    print(printable(words) + "\n", end="", flush=True)


def _failed(failures: dict[str, str]) -> int:
    from cosim.deploy.session import printable

    for host, why in failures.items():
        warn(printable(f"{host}: {why}"))
    return FAILED if failures else 0


def _up(lab: Lab, options: Namespace) -> int:
    from cosim.deploy.rollout import up

    rollouts = up(lab, _log, options.dry_run, options.replace_keys, options.wait)
    for rollout in rollouts:
        if not rollout.failure and not (rollout.changed and options.dry_run):
            rollout.say("up" if rollout.changed else "nothing to change")
    failures = {rollout.host.name: rollout.failure for rollout in rollouts if rollout.failure}
    if _failed(failures):
        warn(f"{len(failures)} of {len(rollouts)} hosts failed. Once that is fixed, run: {lab.up}")
    return FAILED if failures else 0


def _fetch(lab: Lab, options: Namespace) -> int:
    from cosim.deploy.release import Release
    from cosim.deploy.session import HostError

    failures = {}
    for host in lab.inventory.hosts:
        try:
            if (known := lab.state.hosts.get(host.name)) is None or known.platform is None:
                raise HostError(f"its kind of machine is not known yet; run once: {lab.up}")
            _log(
                f"{host.name}: {len(Release(lab.inventory, host, known.platform).wheels())} wheels for {known.platform}"
            )
        except (HostError, OSError) as error:
            failures[host.name] = str(error)
    return _failed(failures)


def _status(lab: Lab, options: Namespace) -> int:
    from cosim.batch.input_bundle import software_versions
    from cosim.deploy import status
    from cosim.deploy.session import printable

    rows, ours = status.status(lab), software_versions()["gridloop"]
    print_table(["host", "service", "version", "health", "round trip, ms", "clock, ms"], list(map(_row, rows)))
    if stale := dict.fromkeys(row.host for row in rows if row.version not in ("", ours)):
        say(f"Note: this machine has gridloop {ours}, unlike {', '.join(stale)}; run: {lab.up}")
    troubles: dict[tuple[str, str], list[str]] = {}
    for row in rows:
        if row.finding.trouble:
            troubles.setdefault((row.host, row.finding.trouble), []).append(row.service)
    for (host, trouble), services in troubles.items():
        warn(printable(f"{host} ({', '.join(services)}): {trouble}"))
    return FAILED if troubles else 0


def _row(row: status.Health) -> list[str]:
    from cosim.deploy.session import printable

    finding = row.finding
    health = "down" if finding.trouble else f"running; {finding.skip_reason}" if finding.skip_reason else "ok"
    trip = "–" if finding.round_trip_s is None else f"{finding.round_trip_s * 1000:.1f}"
    clock = "–" if row.clock_offset_s is None else f"{round(row.clock_offset_s * 1000):+,}"
    return [row.host, row.service, printable(row.version) or "–", health, trip, clock]


def _logs(lab: Lab, options: Namespace) -> int:
    from cosim.deploy import status

    return _failed(status.logs(lab, options.host, options.lines, options.follow, _log))


def _down(lab: Lab, options: Namespace) -> int:
    from cosim.deploy import status
    from cosim.deploy.session import HostError

    results = status.down(lab, options.host)
    for host, stopped in results.items():
        if not isinstance(stopped, HostError):
            _log(f"{host}: stopped {', '.join(stopped)}" if stopped else f"{host}: nothing was running")
    return _failed({host: str(error) for host, error in results.items() if isinstance(error, HostError)})
