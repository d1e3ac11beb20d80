"""Keeps a host's services running. Sent to the host: standard library only, and paths are relative to its folder.

Unit files and supervisor's files name only paths that gridloop made up, and leave the command to `launch.py`. The one
exception is the folder in a unit, which is escaped.
"""

import hashlib
import os
import pwd
import signal
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from string import Template

from cosim.deploy.host_commands import RemoteHelperError, call, environment, find, was_root

SERVICES, PIDS, LOGS = Path("services"), Path("pids"), Path("logs")
BOOTED_BY_SYSTEMD, SYSTEM_UNITS = Path("/run/systemd/system"), Path("/etc/systemd/system")
SYSTEM, USER, SUPERVISOR = "systemd", "systemd --user", "supervisor"
STOP_S = 15


def _identity(pid: int) -> str | None:
    """A process's ID, start time and boot ID, which no later process shares. `launch.py` writes the same text."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return None
    return None if fields[0] == "Z" else f"{pid} {fields[19]} {boot}"


def alive(name: str) -> int | None:
    """The process id recorded under this name, if that process still runs."""
    with suppress(OSError, ValueError, IndexError):
        written = (PIDS / name).read_text()
        if _identity(pid := int(written.split()[0])) == written:
            return pid
    return None


def choose(supervisor: bool, user: str, change: bool) -> str:
    """The best service manager that this login may use: systemd, else systemd --user, else supervisor."""
    if supervisor or not BOOTED_BY_SYSTEMD.is_dir():
        return SUPERVISOR
    with suppress(RemoteHelperError):
        if was_root() or call("systemctl", "--version", as_root=True):
            return SYSTEM
    # Without lingering, a user's services end with the login and do not start at boot.
    with suppress(RemoteHelperError):
        loginctl = find("loginctl") or "loginctl"
        if change and "yes" not in call(loginctl, "show-user", user, "--property=Linger"):
            call(loginctl, "--no-ask-password", "enable-linger")
        if "yes" in call(loginctl, "show-user", user, "--property=Linger"):
            return USER
    return SUPERVISOR


def unit_text(template: str, folder: str, service: Mapping[str, str], user: str | None) -> str:
    """A service's systemd unit. With no `user`, it is for the login's own systemd."""
    return Template(template).substitute(
        service,
        root=folder.replace("%", "%%"),
        account=f"User={user}" if user else "",
        target="multi-user.target" if user else "default.target",
    )


def unit_name(name: str) -> str:
    """The name of a service's systemd unit. It has a hash of the host's folder, as hosts may share a machine."""
    return f"gridloop-{name}-{hashlib.sha256(bytes(Path.cwd())).hexdigest()[:8]}.service"


def _systemctl(service_manager: str, *words: str) -> None:
    try:
        call(
            find("systemctl") or "systemctl",
            *["--user"] * (service_manager == USER),
            *words,
            as_root=service_manager == SYSTEM,
        )
    except RemoteHelperError as error:
        raise RemoteHelperError(
            f"systemctl {words[0]} failed: {error}; fix that, or set `services: supervisor`"
        ) from None


def _unit_path(service_manager: str, name: str) -> Path:
    own = Path(pwd.getpwuid(os.getuid()).pw_dir, ".config/systemd/user")
    return (SYSTEM_UNITS if service_manager == SYSTEM else own) / unit_name(name)


def start(service_manager: str, service: Mapping[str, str], templates: Mapping[str, str]) -> None:
    """Starts a service, which has its `name`, its `folder` under SERVICES, and its `release`."""
    name = service["name"]
    if service_manager == SUPERVISOR:
        # Each service has a supervisor of its own, which needs no socket to be told anything.
        configuration = SERVICES / service["folder"] / "supervisord.conf"
        configuration.write_text(Template(templates["supervisord.conf"]).substitute(service))
        python = f"releases/{service['release']}/bin/python"
        with (LOGS / f"{name}.log").open("a") as log:
            process = subprocess.Popen(
                [python, "-P", "-m", "supervisor.supervisord", "-c", str(configuration)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment(),
                start_new_session=True,
            )
        (PIDS / f"{name}.{SUPERVISOR}").write_text(_identity(process.pid) or "")
        return
    path, user = (
        _unit_path(service_manager, name),
        pwd.getpwuid(os.getuid()).pw_name if service_manager == SYSTEM else None,
    )
    text = unit_text(templates["gridloop.service"], str(Path.cwd()), service, user)
    if service_manager == SYSTEM:
        call("tee", path, input_text=text, as_root=True)
        call("chmod", "644", path, as_root=True)
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    _systemctl(service_manager, "daemon-reload")
    _systemctl(service_manager, "enable", "--now", path.name)


def running(service_manager: str, name: str) -> int | None:
    """A service's process id, if it runs and its service manager would restart it."""
    return alive(name) if service_manager != SUPERVISOR or alive(f"{name}.{SUPERVISOR}") else None


def stop(service_manager: str, names: list[str]) -> None:
    """Stops these services, and removes their units."""
    for name in names if service_manager != SUPERVISOR else ():
        if (path := _unit_path(service_manager, name)).exists():
            _systemctl(service_manager, "disable", "--now", path.name)
            call("rm", "-f", path, as_root=service_manager == SYSTEM)
            _systemctl(service_manager, "daemon-reload")
    _end([f"{name}.{SUPERVISOR}" for name in names])
    _end(names)


def _end(records: list[str]) -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        for pid in filter(None, map(alive, records)):
            with suppress(ProcessLookupError):
                os.kill(pid, number)
        deadline_s = time.monotonic() + STOP_S
        while any(map(alive, records)) and time.monotonic() < deadline_s:
            time.sleep(0.02)
    if left := [record for record in records if alive(record)]:
        raise RemoteHelperError(f"{', '.join(left)} cannot be stopped; restart the machine")
    for record in records:
        (PIDS / record).unlink(missing_ok=True)
