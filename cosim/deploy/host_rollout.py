"""The steps of `gridloop deploy up` on one host. Each raises HostError if it fails."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from cosim.batch.input_bundle import software_versions
from cosim.deploy import preflight
from cosim.deploy.health_checks import Findings
from cosim.deploy.inventory import LOCAL, Host
from cosim.deploy.lab import LOOPBACK, HostState, Lab
from cosim.deploy.platforms import Platform
from cosim.deploy.release import Release
from cosim.deploy.services import BROKER, HUBS, SCHEDULER, Service, plan_services, service_names, templates
from cosim.deploy.session import HostError, Session

SWITCH_S = 300
_STORED_FIELDS = {"name", "ssh", "roles", "dir", "python", "user"}


def enter(lab: Lab, host: Host, create: bool = False, lock: bool = False, ipv4: bool = False) -> Session:
    """Connects to a host, as the services' user and in the host's folder. Raises HostError."""
    session = Session(host, lab.inventory.ssh_config, ipv4)
    try:
        session.ask("enter", name=host.name, folder=host.folder, user=host.user, create=create, lock=lock)
    except BaseException:
        session.close()
        raise
    return session


class HostRollout:
    """The steps of `up` on one host, in order: `check`, `install`, `switch`, `verify`.

    `failure` says why the host failed, or is empty. `changed` is whether it needed a change.
    """

    def __init__(self, lab: Lab, host: Host, say: Callable[[str], None], dry_run: bool) -> None:
        self.lab, self.host, self._dry_run = lab, host, dry_run
        self.say: Callable[[str], None] = lambda words: say(f"{host.name}: {words}")
        self.session: Session | None = None
        self.services: list[Service] = []
        self.changed, self.failure = False, ""
        self._switched = False

    def _ask(self, *request: Any, **arguments: Any) -> Any:
        assert self.session is not None
        return self.session.ask(*request, **arguments)

    def check(self) -> None:
        """Connects, and makes the preflight checks."""
        lab, host, change = self.lab, self.host, not self._dry_run
        known = lab.state.hosts.get(host.name)
        if known and known.roles and (known.host.folder, known.host.user) != (host.folder, host.user):
            raise HostError(f"it runs in {known.host.folder}; before `dir` or `user` changes, run `down` for it")
        for ipv4 in (False, True):
            self.close()
            self.session = enter(lab, host, change, change, ipv4)
            self._setup = self._ask("setup")
            own = {service["port"] for service in self._setup["services"].values() if service["pid"]}
            ports = {lab.port(role): role for role in (BROKER, SCHEDULER) if role in host.roles}
            supervisor = host.services == "supervisor"
            self._facts = facts = self._ask(
                "survey", supervisor=supervisor, ports=list(ports.keys() - own), change=change
            )
            # A link-local address, as `.local` names often give, means nothing to another machine.
            if not any("%" in end or end.startswith("fe80:") for end in facts["connection"]):
                break
        ends = (
            [LOOPBACK, LOOPBACK] if host.ssh == LOCAL else facts["connection"] or [lab.inventory.address, host.address]
        )
        if None in ends:
            raise HostError(
                "its SSH server does not report the addresses; set `address` for the host and for the inventory"
            )
        settings = host.model_dump(include=_STORED_FIELDS)
        platform = Platform(facts["python"].rstrip("+"), facts["machine"], facts["glibc"])
        roles = known.roles if known else []
        lab.state.hosts[host.name] = HostState(settings, ends[1], ends[0], roles, platform if facts["glibc"] else None)

        assert self.session is not None
        offset_s = self.session.clock_offset_s()
        if faults := list(preflight.faults(host, facts, ports, offset_s)):
            raise HostError(". Also, ".join(faults))
        for note in preflight.notes(host, facts, offset_s):
            self.say(f"note: {note}")
        self._release = Release(lab.inventory, host, platform, facts["interpreter"])

    def _announce(self, words: str) -> bool:
        """Reports a change. Returns whether to make it, which is False in a dry run."""
        self.changed = True
        self.say(f"would {words}" if self._dry_run else words)
        return not self._dry_run

    def install(self) -> None:
        """Installs the libraries and the release that the host lacks, beside what it runs."""
        release, facts = self._release, self._facts
        has_libraries = release.libraries in facts["libraries"]
        if has_libraries and release.name in facts["releases"]:
            return
        if lack := preflight.lack_of_space(self.host, facts, has_libraries):
            raise HostError(lack)
        assert self.session is not None
        kind = "full" if self.host.in_cluster else "light"
        if not has_libraries and self._announce(f"install the {kind} libraries, for {facts['machine']}"):
            release.install_libraries(self.session)
        if self._announce(f"install gridloop {software_versions()['gridloop']}"):
            release.install(self.session)

    def switch(self, keys: Path) -> None:
        """Starts the new services, with the keys from the folder `keys`, and stops those that they replace."""
        release, old, service_manager = self._release, self._setup["services"], self._facts["keeper"]
        self.services = plan_services(
            self.lab, self.host, keys, release, self._facts["mosquitto"], self._facts["machine"]
        )
        running = [each["folder"] for each in old.values() if each["pid"] and self._setup["keeper"] == service_manager]
        fresh = [service.name for service in self.services if service.folder not in running]
        if obsolete := [name for name in old if name not in (service.name for service in self.services)]:
            self._announce(f"stop {', '.join(obsolete)}")
        if fresh:
            self._announce(f"start {', '.join(fresh)} under {service_manager}")
        if self._dry_run or not (fresh or obsolete):
            return
        ports = {role: self.lab.port(role) for role in (BROKER, SCHEDULER)}
        services = {
            each.name: {"name": each.name, "folder": each.folder, "release": release.name, "port": ports.get(each.name)}
            for each in self.services
        }
        setup = {"version": software_versions()["gridloop"], "libraries": release.libraries, "release": release.name}
        files = {each.folder: each.files for each in self.services}
        self._switched = True
        self._ask("switch", SWITCH_S, setup=setup | {"services": services}, files=files, templates=templates())

    def verify(self, findings: Findings) -> None:
        """Confirms the switch if every service has passed its health check."""
        now, troubles = self._ask("setup")["services"], []
        for name in (service.name for service in self.services):
            finding = findings[self.host.name, name]
            # A service whose broker or scheduler is down may have no process, as it waits for its next restart.
            if finding.trouble or not (now[name]["pid"] or (finding.skip_reason and name in HUBS)):
                said = self._ask("logs", lines=1, read={}).get(name, (0, []))[1]
                cause = finding.trouble if now[name]["pid"] else "does not stay up; see `gridloop deploy logs`"
                troubles.append(f"{name} {cause}" + "".join(f" (its log ends: {line[-200:]})" for line in said))
        if troubles:
            raise HostError(". Also, ".join(troubles))
        if self.services:
            self._ask("confirm")
        self._switched = False
        self.lab.state.hosts[self.host.name].roles = list(self.host.roles)
        planned = [service.name for service in self.services]
        if missing := [name for name in service_names(self.lab, self.host) if name not in planned]:
            self.say(f"note: {', '.join(missing)} will start once the {HUBS[missing[0]]}'s host has been reached")

    def fail(self, why: str) -> None:
        """Records the failure, and reverts a switch that was not confirmed."""
        self.failure = why
        if self.changed and not self._dry_run:
            try:
                if self._switched:
                    self._ask("revert", SWITCH_S)
                if self._setup["services"]:
                    self.failure += f". It stays on its earlier setup, with gridloop {self._setup['version']}"
            except HostError:
                self.failure += ". See with `status` what runs there now"

    def close(self) -> None:
        if self.session is not None:
            self.session.close()
            self.session = None
