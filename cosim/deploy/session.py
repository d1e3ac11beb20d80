"""One connection to a host, with the remote helper at its far end.

It is the `ssh` program, so that all of the user's configuration holds. The shell there sees only the Python's name,
quoted, and a fixed line of code. All else travels as JSON on standard input.
"""

import json
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, Self

from cosim.deploy.inventory import LOCAL, SSH, Host

CONNECT_S, ANSWER_S, CLOSE_S = 10, 60.0, 60.0
OLDEST_PYTHON = (3, 11)
_MARK = b"\x1egridloop "
_BOOT = 'import sys;given=getattr(sys.stdin,"buffer",sys.stdin);exec(given.read(int(given.readline())))'
# Any Python must be able to read this, if only to say that it is too old.
_LOADER = """
import json, types
sys.stdout.write("\\n\\x1egridloop " + json.dumps({"value": list(sys.version_info[:3])}) + "\\n")
sys.stdout.flush()
package = sys.modules["cosim.deploy"] = types.ModuleType("cosim.deploy")
for name, source in json.loads(given.readline() or sys.exit()):
    module = sys.modules["cosim.deploy." + name] = types.ModuleType("cosim.deploy." + name)
    setattr(package, name, module)
    exec(compile(source, name, "exec"), vars(module))
package.remote_helper.serve()
"""
_ON_THE_HOST = ("host_commands", "installs", "supervision", "remote_helper")
_OPTIONS = (
    "BatchMode=yes",
    "StrictHostKeyChecking=yes",
    f"ConnectTimeout={CONNECT_S}",
    "ServerAliveInterval=10",
    "ClearAllForwardings=yes",
    "RemoteCommand=none",
)
_SSH_ERRORS = {
    "IDENTIFICATION HAS CHANGED|host key for .* has changed": (
        "its host key has changed; if it was set up anew, remove the old key with `ssh-keygen -R`,"
        " and check the new one with `{ssh}`"
    ),
    "Host key verification failed": "its host key is not known; check and accept it once with `{ssh}`",
    "Permission denied \\(|Too many authentication failures": (
        "it refused the login; `{ssh}` must work with no password, so run `ssh-copy-id` or `ssh-add`"
    ),
    "Could not resolve hostname": "its name is not known here; correct its `ssh`, or give its address",
    "timed out|No route to host|unreachable|Connection (refused|closed|reset)": (
        "it cannot be reached ({last}); check its power, its network and its sshd with `{ssh}`"
    ),
}


class HostError(Exception):
    """A failure on one host. The message gives the cause and what to do, but not the host's name."""


class Session:
    """A connection to the remote helper on one host: over SSH, or a child process for this machine."""

    def __init__(self, host: Host, ssh_config: str | None, ipv4: bool = False) -> None:
        """Connects, and starts the remote helper. Raises HostError if that fails."""
        self._python = host.python or (sys.executable if host.ssh == LOCAL else "python3")
        command, self._ssh = [self._python, "-I", "-c", _BOOT], ""
        if host.ssh != LOCAL:
            *options, target = _destination(host.ssh, ssh_config)
            self._ssh = shlex.join(["ssh", *options, target])
            fixed = [word for option in _OPTIONS for word in ("-o", option)]
            command = ["ssh", "-T", *["-4"] * ipv4, *fixed, *options, "--", target, shlex.join(command)]
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self._process = subprocess.Popen(command, stdin=-1, stdout=-1, stderr=self._errors)
        except OSError as error:
            self._errors.close()
            raise HostError(f"{command[0]} does not start on this machine ({error.strerror}); install it") from error
        assert self._process.stdin is not None and self._process.stdout is not None
        self._to, self._from = self._process.stdin, self._process.stdout
        try:
            self._greet()
        except BaseException:
            self.close()
            raise

    def _greet(self) -> None:
        with self._within(ANSWER_S):
            self._to.write(f"{len(_LOADER)}\n{_LOADER}".encode())
            if tuple(found := self._answer()) < OLDEST_PYTHON:
                has, needs = (".".join(map(str, version)) for version in (found, OLDEST_PYTHON))
                raise HostError(f"its Python is {has}; install {needs} or later, and name it as the host's `python`")
            self._to.write(_sources())
            self._answer()

    def ask(self, request: str, within_s: float = ANSWER_S, upload: Sequence[Path] = (), **arguments: Any) -> Any:
        """Calls the remote helper's method `request`, and returns its result. Raises HostError.

        The files in `upload` are sent after the request.
        """
        with self._within(within_s):
            self._to.write(json.dumps([request, arguments]).encode() + b"\n")
            for path in upload:
                with path.open("rb") as file:
                    shutil.copyfileobj(file, self._to, 2**20)
            return self._answer()

    def clock_offset_s(self) -> float:
        """How far the host's clock is ahead, from the quickest of a few round trips."""
        trips = [(time.time(), self.ask("clock"), time.time()) for _ in range(5)]
        sent, theirs, back = min(trips, key=lambda trip: trip[2] - trip[0])
        return theirs - (sent + back) / 2

    def _answer(self) -> Any:
        self._to.flush()
        # A login script may print too.
        while not (line := self._from.readline()).startswith(_MARK):
            if not line:
                raise EOFError
        if "error" in (answer := json.loads(line[len(_MARK) :])):
            raise HostError(answer["error"])
        return answer["value"]

    @contextmanager
    def _within(self, seconds: float) -> Iterator[None]:
        timer, began = threading.Timer(seconds, self._process.kill), time.monotonic()
        timer.daemon = True
        timer.start()
        try:
            yield
        except (EOFError, OSError, ValueError) as error:
            if time.monotonic() - began >= seconds:
                raise HostError(f"it did not answer within {seconds:g} s; check its load and its network") from error
            raise HostError(self._disconnect_reason()) from error
        finally:
            timer.cancel()

    def _disconnect_reason(self) -> str:
        code = self._end(CONNECT_S)
        if self._errors.closed:
            return "it was interrupted"
        self._errors.seek(0)
        said = self._errors.read().decode(errors="replace").strip()
        last = printable(said.rpartition("\n")[2])[-200:]
        if code in (126, 127):
            return f"it has no {self._python}; install Python there, or name one as the host's `python`"
        for pattern, words in _SSH_ERRORS.items():
            if code == 255 and re.search(pattern, said):
                return words.format(ssh=self._ssh, last=last.rpartition(": ")[2])
        by_hand = f", or try `{self._ssh}`" if self._ssh else ""
        return f"the connection ended ({last or f'code {code}'}); try again{by_hand}"

    def _end(self, wait_s: float) -> int:
        with suppress(OSError, ValueError):
            self._to.close()
        try:
            return self._process.wait(wait_s)
        except subprocess.TimeoutExpired:
            self._process.kill()
            return self._process.wait(CONNECT_S)

    def close(self) -> None:
        """Ends the connection. The remote helper then reverts any switch that was not confirmed."""
        self._end(CLOSE_S)
        self._from.close()
        self._errors.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def printable(text: str) -> str:
    """The text with spaces for its control characters, so that a host's output cannot control the terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _destination(ssh: str, config: str | None) -> list[str]:
    parts = SSH.fullmatch(ssh)
    assert parts is not None
    options = [word for flag, value in (("-F", config), ("-p", parts["port"])) if value for word in (flag, value)]
    return [*options, "@".join(filter(None, [parts["user"], parts["host"] or parts["ipv6"]]))]


@cache
def _sources() -> bytes:
    folder = files("cosim.deploy")
    modules = [(name, (folder / f"{name}.py").read_text("utf-8")) for name in _ON_THE_HOST]
    return json.dumps(modules).encode() + b"\n"
