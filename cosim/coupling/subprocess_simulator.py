"""A simulator that the run starts with a command, and that connects to it on loopback."""

import contextlib
import socket
import subprocess
import sys
from pathlib import Path
from typing import IO

from agents.runtime.processes import ChildProcess
from cosim.coupling.peer import PeerError, Timeout
from cosim.coupling.remote import RemoteSimulator
from cosim.scenario.simulators import SimulatorSettings

EXIT_WAIT_S = 2.0
"""How long after its connection is lost a process is given to show its exit code."""


class SubprocessSimulator(RemoteSimulator):
    """The `Peer` for a simulator that is given as a command. Its output goes to the file `log`."""

    def __init__(self, settings: SimulatorSettings, timeout: Timeout, log: Path) -> None:
        super().__init__(settings, timeout)
        self._log = log
        self._child: ChildProcess | None = None

    def close(self) -> None:
        if (child := self._child) is None:
            return
        try:
            super().close()
            if self._socket is not None and not self._busy:
                for wait_s in self._timeout.for_stopping().polls("did not end"):
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        if child.process.wait(wait_s):
                            raise self._lost()
                        break
        finally:
            child.kill_group()

    def _connect_socket(self) -> socket.socket:
        with socket.create_server(("127.0.0.1", 0)) as server:
            self._child = child = self._start(f"127.0.0.1:{server.getsockname()[1]}")
            polls = self._timeout.polls("did not connect")
            while True:
                server.settimeout(next(polls))
                with contextlib.suppress(TimeoutError):
                    return server.accept()[0]
                if child.process.poll() is not None:
                    raise self._lost()

    def _start(self, address: str) -> ChildProcess:
        try:
            with self._log.open("wb") as log:
                return self._launch(address, log)
        except OSError as error:
            raise PeerError(f"could not be started ({error})") from error

    def _launch(self, address: str, log: IO[bytes]) -> ChildProcess:
        settings = self._settings
        words = [
            word.replace("%(addr)s", address).replace("%(python)s", sys.executable) for word in settings.command or ()
        ]
        command = [settings.program() or words[0], *words[1:]]
        return ChildProcess(command, cwd=settings.folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def _lost(self) -> PeerError:
        assert self._child is not None
        try:
            code = self._child.process.wait(EXIT_WAIT_S)
            what = f"was ended by signal {-code}" if code < 0 else f"ended with exit code {code}"
        except subprocess.TimeoutExpired:
            what = "closed its connection"
        with self._log.open("rb") as log:
            log.seek(max(self._log.stat().st_size - 500, 0))
            lines = log.read().decode(errors="replace").strip().splitlines()
        return PeerError(f"{what}; {self._log.name} ends with: {lines[-1]}" if lines else what)
