"""Starts and stops the console's server. It is a separate process, so that no browser can delay a run."""

import os
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing.connection import Client, Connection
from pathlib import Path

import msgspec

from agents.runtime.processes import ChildProcess, stop
from cosim.console.access import Address
from cosim.core.errors import InputError

START_DEADLINE_S = 60.0
LINGER_S = 8.0
"""The longest time for which the server keeps running after its run has ended."""


class Start(msgspec.Struct):
    """The first line of the server's standard input. The server stops when that input ends."""

    address: Address
    pipe_key: bytes
    """The key with which the run and its console authenticate each other on their pipe."""


class Ready(msgspec.Struct):
    """The one line of the server's standard output. It has either `error` or all the other fields."""

    error: str = ""
    link: str = ""
    read_only_link: str = ""
    pipe: str = ""
    """The address at which a run connects: a socket file in a private folder, or a named pipe on Windows."""


class Folder(msgspec.Struct):
    """The second line of the server's standard input."""

    path: bytes
    operated: bool
    """Whether its run now connects to the pipe."""


class ServerProcess:
    """A server that listens from its creation, and has content after `show` or `attach`. Raises InputError."""

    def __init__(self, address: Address) -> None:
        self._start = Start(address, os.urandom(32))
        self._child = ChildProcess.python("cosim.console", stdout=subprocess.PIPE)
        try:
            self.ready = self._wait_until_ready()
        except BaseException:
            self.close()
            raise

    def show(self, folder: Path) -> None:
        """Serves this folder."""
        self._send(Folder(os.fsencode(folder.absolute()), operated=False))

    @contextmanager
    def attach(self, folder: Path) -> Iterator[Connection]:
        """Serves the folder of a run that is about to begin, and yields the run's end of the pipe to its console."""
        self._send(Folder(os.fsencode(folder.absolute()), operated=True))
        with Client(self.ready.pipe, authkey=self._start.pipe_key) as connection:
            yield connection

    def wait(self) -> str:
        """Waits until the server has ended by itself, which it should not, and says how."""
        self._child.process.wait()
        return self._child.ended() or ""

    def close(self) -> None:
        """Stops the server, which first lets open pages learn how the run has ended."""
        with suppress(BrokenPipeError, subprocess.TimeoutExpired):
            self._child.release()
            self._child.process.wait(LINGER_S)
        stop([self._child])

    def _send(self, message: msgspec.Struct) -> None:
        assert self._child.process.stdin is not None
        self._child.process.stdin.write(msgspec.json.encode(message) + b"\n")
        self._child.process.stdin.flush()

    def _wait_until_ready(self) -> Ready:
        self._send(self._start)
        output = self._child.process.stdout
        assert output is not None
        with output, ThreadPoolExecutor(1) as thread:
            try:
                line = thread.submit(output.readline).result(START_DEADLINE_S)
            except TimeoutError:
                self._child.kill_group()
                line = b""
        ready = msgspec.json.decode(line, type=Ready) if line else Ready("The web server did not start.")
        if ready.error:
            raise InputError(ready.error)
        return ready
