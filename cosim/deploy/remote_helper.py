"""Carries out the deploying machine's requests on a host. Sent with each connection: standard library only."""

import base64
import errno
import fcntl
import json
import os
import platform
import re
import shutil
import signal
import socket
import sys
import sysconfig
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from cosim.deploy import installs, supervision
from cosim.deploy.host_commands import RemoteHelperError, account, drop_privileges, find
from cosim.deploy.installs import INCOMING, LIBRARIES, RELEASES
from cosim.deploy.supervision import LOGS, PIDS, SERVICES

MARKER, CURRENT = Path("gridloop-host"), Path("current.json")
MAX_LOG_BYTES = 2**20
REVERT_TIMEOUT_S = 20
_UNIT_FIELDS = ("name", "folder", "release")


class RemoteHelper:
    """Each public method is one request of `Session.ask`.

    A *setup* is what a host runs: its `version`, `libraries`, `release`, its `services` by name, and their service
    manager (systemd or supervisor) under the key `keeper`.
    """

    def __init__(self) -> None:
        self._has_folder, self._service_manager = False, ""
        self._templates: dict[str, str] = {}
        self._before: dict[str, Any] | None = None
        """The setup to go back to, while a switch is not confirmed."""

    def clock(self) -> float:
        """The host's time, in seconds since 1970."""
        return time.time()

    def enter(self, name: str, folder: str, user: str | None, create: bool, lock: bool) -> None:
        """Changes to the services' user and to the host's folder. With `create`, makes them if they are missing."""
        self._user = owner = account(user, create)
        self._root = root = Path(owner.pw_dir, folder.removeprefix("~/"))
        if not (root / MARKER).exists() and root.exists() and any(root.iterdir()):
            raise RemoteHelperError(
                f"{root} has files that are not gridloop's; give the host a new or empty folder as its `dir`"
            )
        # Root makes the folder only where the user may not, so that it follows no symbolic link of the user's.
        if create and os.getuid() == 0 and not (root / MARKER).exists() and _nearest(root).stat().st_uid == 0:
            os.umask(0o022)
            root.mkdir(parents=True, exist_ok=True)
            os.chown(root, owner.pw_uid, owner.pw_gid)
        os.umask(0o077)
        python = installs.base_python()
        drop_privileges(owner)
        if not os.access(python, os.X_OK):
            raise RemoteHelperError(
                f"{owner.pw_name} may not run {python}; name a Python for all users as the host's `python`"
            )
        if create and not (root / MARKER).exists():
            root.mkdir(parents=True, exist_ok=True)
            root.chmod(0o700)
            (root / MARKER).write_text(name)
        if not (root / MARKER).exists():
            return
        os.chdir(root)
        if (other := MARKER.read_text()) != name:
            raise RemoteHelperError(f"{root} is the folder of the host {other}; give this one another `dir`")
        self._has_folder = True
        if lock:
            try:
                fcntl.flock(os.open(MARKER, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise RemoteHelperError("another `up` or `down` is running there; wait until it ends") from None
            for path in (LOGS, PIDS, Path("work")):
                path.mkdir(exist_ok=True)

    def survey(self, supervisor: bool, ports: list[int], change: bool) -> dict[str, Any]:
        """Facts about the host, for the preflight checks. `busy` has those of `ports` that are in use."""
        self._service_manager = supervision.choose(supervisor, self._user.pw_name, change)
        return {
            "python": platform.python_version(),
            "interpreter": f"{installs.base_python()} {sysconfig.get_config_var('SOABI')}",
            "machine": platform.machine(),
            "bits": 64 if sys.maxsize > 2**32 else 32,
            "glibc": _glibc(),
            "free_bytes": shutil.disk_usage(_nearest(self._root)).free,
            "connection": os.environ.get("SSH_CONNECTION", "").split()[::2],
            "mosquitto": find("mosquitto"),
            "busy": [port for port in ports if _is_busy(port)],
            "keeper": self._service_manager,
            "has_systemd": supervision.BOOTED_BY_SYSTEMD.is_dir(),
            "libraries": installs.complete_installs(LIBRARIES) if self._has_folder else [],
            "releases": installs.complete_installs(RELEASES) if self._has_folder else [],
        }

    def setup(self) -> dict[str, Any]:
        """The setup that is installed on this host. Each service has its `pid`, if it runs."""
        setup = json.loads(CURRENT.read_bytes()) if self._has_folder and CURRENT.exists() else {"services": {}}
        for name, service in setup["services"].items():
            # The services can write to this file, and its values go into units that root installs.
            if not all(re.fullmatch("[a-z0-9-]+", word) for word in (name, *map(service.get, _UNIT_FIELDS))):
                raise RemoteHelperError(f"{self._root / CURRENT} was not written by gridloop; find out who changed it")
            service["pid"] = supervision.running(setup["keeper"], name)
        return setup

    def receive(self, sizes: dict[str, int]) -> None:
        """Reads files of these `sizes` in bytes from standard input into INCOMING.

        All bytes are read even if the disk is full, so that the next request can be read.
        """
        shutil.rmtree(INCOMING, ignore_errors=True)
        failure = None
        for name, left in sizes.items():
            while left:
                if not (chunk := sys.stdin.buffer.read(min(left, 2**20))):
                    raise EOFError
                left -= len(chunk)
                try:
                    INCOMING.mkdir(exist_ok=True)
                    with (INCOMING / name).open("ab") as file:
                        file.write(chunk)
                except OSError as error:
                    failure = error
        if failure is not None:
            shutil.rmtree(INCOMING, ignore_errors=True)
            raise failure

    def install_libraries(self, **what: Any) -> None:
        try:
            installs.install_libraries(**what)
        finally:
            shutil.rmtree(INCOMING, ignore_errors=True)

    def install_release(self, files: dict[str, str], **what: Any) -> None:
        try:
            installs.install_release(files={name: base64.b64decode(text) for name, text in files.items()}, **what)
        finally:
            shutil.rmtree(INCOMING, ignore_errors=True)

    def switch(self, setup: dict[str, Any], files: dict[str, dict[str, str]], templates: dict[str, str]) -> None:
        """Starts a new setup's services, until `confirm` or `revert`. `files` are by the folder of their service."""
        for folder, texts in files.items():
            installs.write_files(SERVICES / folder, {name: text.encode() for name, text in texts.items()})
        self._before, self._templates = self.setup(), templates
        self._apply(setup | {"keeper": self._service_manager})

    def _apply(self, setup: dict[str, Any]) -> None:
        old, services = self.setup(), setup["services"]
        kept = [
            name
            for name, service in old["services"].items()
            if service["pid"] and old["keeper"] == setup["keeper"]
            if service["folder"] == services.get(name, {}).get("folder")
        ]
        supervision.stop(old.get("keeper", ""), [name for name in old["services"] if name not in kept])
        # Written before anything starts, so that `down` knows of it whatever happens next.
        (partial := CURRENT.with_suffix(".new")).write_text(json.dumps(setup))
        partial.replace(CURRENT)
        for name, service in services.items():
            if name not in kept:
                supervision.start(setup["keeper"], service, self._templates)

    def confirm(self) -> None:
        """Keeps the new setup, and deletes the installs that it does not use."""
        self._before, setup = None, self.setup()
        installs.keep_only(SERVICES, [service["folder"] for service in setup["services"].values()])
        installs.keep_only(RELEASES, [setup["release"]])
        installs.keep_only(LIBRARIES, [setup["libraries"]])

    def revert(self) -> None:
        """Restores the setup from before an unconfirmed switch. That setup may have no services."""
        before, self._before = self._before, None
        if before is None:
            return
        self._apply({"keeper": self._service_manager} | before)
        deadline_s = time.monotonic() + REVERT_TIMEOUT_S
        while not all(map(supervision.alive, before["services"])):
            if time.monotonic() > deadline_s:
                raise RemoteHelperError("the earlier services do not start either")
            time.sleep(0.05)

    def down(self) -> list[str]:
        """Stops all services, and returns their names. Their keys are deleted; installs, logs and work stay."""
        setup = self.setup()
        if self._has_folder:
            supervision.stop(setup.get("keeper", ""), list(setup["services"]))
            CURRENT.unlink(missing_ok=True)
            installs.keep_only(SERVICES, [])
        return list(setup["services"])

    def logs(self, lines: int, read: dict[str, int]) -> dict[str, tuple[int, list[str]]]:
        """By service: the byte offset reached in its log, and the lines after the offset in `read`.

        For a service that is not in `read`, these are the last `lines` lines.
        """
        found = {}
        for path in sorted(LOGS.glob("*.log")) if self._has_folder else ():
            size, start = path.stat().st_size, read.get(path.stem, 0)
            start = max(start if start <= size else 0, size - MAX_LOG_BYTES)
            with path.open("rb") as file:
                file.seek(start)
                text = b"".join(file.read(MAX_LOG_BYTES).rpartition(b"\n")[:2])
            new = text.decode(errors="replace").splitlines()
            found[path.stem] = start + len(text), new if path.stem in read else new[-lines:]
        return found


def _nearest(path: Path) -> Path:
    """The path if it exists, else its nearest parent that does."""
    return next(each for each in (path, *path.parents) if os.path.exists(each))


def _glibc() -> str:
    with suppress(ValueError, OSError):
        return (os.confstr("CS_GNU_LIBC_VERSION") or "").removeprefix("glibc ")
    return ""


def _is_busy(port: int) -> bool:
    try:
        socket.create_server(("", port)).close()
    except OSError as error:
        return error.errno == errno.EADDRINUSE
    return False


def _reply(**answer: Any) -> None:
    print(f"\n\x1egridloop {json.dumps(answer)}", flush=True)


def serve() -> None:
    """Answers requests, a line of JSON each, until standard input closes. Then reverts an unconfirmed switch."""
    if sys.platform != "linux":
        return _reply(error=f"it runs {platform.system()}, and hosts need Linux; start `gridloop node` there yourself")
    helper = RemoteHelper()
    for number in (signal.SIGHUP, signal.SIGINT):
        # Standard input closes after these signals, and they must not interrupt the revert.
        signal.signal(number, lambda *_: None)
    try:
        _reply(value=None)
        for line in sys.stdin.buffer:
            request, arguments = json.loads(line)
            try:
                answer = {"value": getattr(helper, request)(**arguments)}
            except RemoteHelperError as error:
                answer = {"error": str(error)}
            except OSError as error:
                hint = "free some space" if error.errno == errno.ENOSPC else "fix that, or choose another `dir`"
                answer = {"error": f"{error.filename or 'its folder'}: {error.strerror}; {hint}"}
            _reply(**answer)
    finally:
        helper.revert()
    return None
