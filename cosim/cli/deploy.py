from argparse import Namespace
from importlib.resources import files

from cosim.batch.input_bundle import edition
from cosim.cli import FAILED
from cosim.cli.terminal import err, out, print_table
from cosim.deploy import status
from cosim.deploy.lab import Lab
from cosim.deploy.release import Release
from cosim.deploy.session import HostError, printable


def main(options: Namespace) -> int:
    if options.action == "example":
        print((files("cosim.kit") / "lab.yaml").read_text("utf-8"), end="")
        return 0
    actions = {"up": _up, "fetch": _fetch, "status": _status, "logs": _logs, "down": _down}
    return actions[options.action](Lab(options.inventory), options)


def _say(words: str) -> None:
    print(printable(words) + "\n", end="", flush=True)


def _failed(failures: dict[str, str]) -> int:
    for host, why in failures.items():
        err.print(printable(f"{host}: {why}"))
    return FAILED if failures else 0


def _up(lab: Lab, options: Namespace) -> int:
    from cosim.deploy.rollout import up

    visits = up(lab, _say, options.dry_run, options.replace_keys, options.wait)
    for visit in visits:
        if not visit.failure and not (visit.changed and options.dry_run):
            visit.say("up" if visit.changed else "nothing to change")
    failures = {visit.host.name: visit.failure for visit in visits if visit.failure}
    if _failed(failures):
        err.print(f"{len(failures)} of {len(visits)} hosts failed. Once that is mended, run: {lab.up}")
    return FAILED if failures else 0


def _fetch(lab: Lab, options: Namespace) -> int:
    failures = {}
    for host in lab.inventory.hosts:
        try:
            if (known := lab.memory.hosts.get(host.name)) is None or known.platform is None:
                raise HostError(f"its kind of machine is not known yet; run once: {lab.up}")
            _say(
                f"{host.name}: {len(Release(lab.inventory, host, known.platform).wheels())} wheels for {known.platform}"
            )
        except (HostError, OSError) as error:
            failures[host.name] = str(error)
    return _failed(failures)


def _status(lab: Lab, options: Namespace) -> int:
    rows, ours = status.status(lab), edition()["gridloop"]
    print_table(["host", "service", "version", "health", "round trip, ms", "clock, ms"], list(map(_row, rows)))
    if stale := dict.fromkeys(row.host for row in rows if row.version not in ("", ours)):
        out.print(f"Note: this machine has gridloop {ours}, unlike {', '.join(stale)}; run: {lab.up}")
    troubles: dict[tuple[str, str], list[str]] = {}
    for row in rows:
        if row.finding.trouble:
            troubles.setdefault((row.host, row.finding.trouble), []).append(row.service)
    for (host, trouble), services in troubles.items():
        err.print(printable(f"{host} ({', '.join(services)}): {trouble}"))
    return FAILED if troubles else 0


def _row(row: status.Health) -> list[str]:
    finding = row.finding
    health = "down" if finding.trouble else f"running; {finding.unasked}" if finding.unasked else "ok"
    trip = "–" if finding.round_trip_s is None else f"{finding.round_trip_s * 1000:.1f}"
    clock = "–" if row.clock_offset_s is None else f"{round(row.clock_offset_s * 1000):+,}"
    return [row.host, row.service, printable(row.version) or "–", health, trip, clock]


def _logs(lab: Lab, options: Namespace) -> int:
    return _failed(status.logs(lab, options.host, options.lines, options.follow, _say))


def _down(lab: Lab, options: Namespace) -> int:
    results = status.down(lab, options.host)
    for host, stopped in results.items():
        if not isinstance(stopped, HostError):
            _say(f"{host}: stopped {', '.join(stopped)}" if stopped else f"{host}: nothing was running")
    return _failed({host: str(error) for host, error in results.items() if isinstance(error, HostError)})
