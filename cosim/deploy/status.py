"""`status`, `logs` and `down`: what is done with a lab that is up."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from agents.config.suggestions import suggest
from cosim.core.errors import InputError
from cosim.deploy.health_checks import Finding, probe
from cosim.deploy.host_rollout import SWITCH_S, enter
from cosim.deploy.inventory import Host
from cosim.deploy.lab import Lab
from cosim.deploy.services import service_names
from cosim.deploy.session import HostError

STATUS_S, FOLLOW_S = 5.0, 0.5
T = TypeVar("T")


@dataclass(frozen=True)
class Health:
    """One row of `gridloop deploy status`. `clock_offset_s` is positive if the host's clock is ahead."""

    host: str
    service: str
    version: str
    finding: Finding
    clock_offset_s: float | None


def _each(hosts: Sequence[Host], work: Callable[[Host], T]) -> dict[str, T | HostError]:
    def attempt(host: Host) -> T | HostError:
        try:
            return work(host)
        except HostError as error:
            return error

    pool = ThreadPoolExecutor(len(hosts))
    try:
        return dict(zip((host.name for host in hosts), pool.map(attempt, hosts), strict=True))
    finally:
        pool.shutdown(wait=False)


def _hosts(lab: Lab, names: Sequence[str]) -> list[Host]:
    """The hosts in `names`, or else all, with the folder and the user of the last `up`.

    This includes hosts that have since been removed from the inventory.
    """
    hosts = {name: known.host for name, known in lab.state.hosts.items() if known.roles}
    for host in lab.inventory.hosts:
        place = hosts[host.name].model_dump(include={"dir", "user"}) if host.name in hosts else {}
        hosts[host.name] = host.model_copy(update=place)
    for name in names:
        if name not in hosts:
            raise InputError(f"--host {name}: {lab.path} has no such host; {suggest(name, hosts)}")
    return [hosts[name] for name in dict.fromkeys(names or hosts)]


def status(lab: Lab) -> list[Health]:
    """The health of every service that the inventory asks for."""

    def look(host: Host) -> tuple[dict[str, Any], float]:
        with enter(lab, host) as session:
            return session.ask("setup"), session.clock_offset_s()

    looks = _each(_hosts(lab, [host.name for host in lab.inventory.hosts]), look)
    running = [
        (host, name)
        for host, seen in looks.items()
        if not isinstance(seen, HostError)
        for name, service in seen[0]["services"].items()
        if service["pid"]
    ]
    findings = probe(lab, running, STATUS_S) if lab.run_key.exists() else {}
    rows = []
    for host in lab.inventory.hosts:
        for name in service_names(lab, host):
            if isinstance(seen := looks[host.name], HostError):
                rows.append(Health(host.name, name, "", Finding(trouble=str(seen)), None))
                continue
            trouble = "runs with keys that this machine lacks" if (host.name, name) in running else "is not running"
            finding = findings.get((host.name, name), Finding(trouble=f"{trouble}; run: {lab.up}"))
            rows.append(Health(host.name, name, seen[0].get("version", ""), finding, seen[1]))
    return rows


def logs(lab: Lab, names: Sequence[str], lines: int, follow: bool, say: Callable[[str], None]) -> dict[str, str]:
    """Passes the last `lines` of each service's log to `say`, for the hosts in `names` or else all.

    With `follow` it goes on until interrupted. Returns the failures by host.
    """
    ended, in_turn = threading.Event(), threading.Lock()

    def read(host: Host) -> None:
        places: dict[str, int] = {}
        try:
            with enter(lab, host) as session:
                while True:
                    news = session.ask("logs", lines=lines, read=places)
                    with in_turn:
                        for service, (place, new) in news.items():
                            places[service] = place
                            for line in new:
                                say(f"{host.name} {service} | {line}")
                    if not follow or ended.wait(FOLLOW_S):
                        return
        except HostError as error:
            if follow and not ended.wait(FOLLOW_S):
                say(f"{host.name}: {error}")
            raise

    try:
        return {name: str(error) for name, error in _each(_hosts(lab, names), read).items() if error}
    finally:
        ended.set()


def down(lab: Lab, names: Sequence[str] = ()) -> dict[str, list[str] | HostError]:
    """Stops the services of the hosts in `names`, or else of all. Returns by host those stopped, or the error."""

    def stop(host: Host) -> list[str]:
        with enter(lab, host, lock=True) as session:
            stopped = session.ask("down", SWITCH_S)
        if host.name in lab.state.hosts:
            lab.state.hosts[host.name].roles = []
        return stopped

    with lab.changing():
        try:
            return _each(_hosts(lab, names), stop)
        finally:
            lab.save()
