"""Starts and ends child processes: nodes, the broker, study workers, emulators, the watchdog and simulators."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

STOP_DEADLINE_S = 2.0
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class ChildProcess:
    """A process that starts at once, in a session of its own. So Ctrl-C reaches only the parent, which then ends it.

    `environment` is added to the parent's. `options` are those of `subprocess.Popen`; standard input is a pipe unless
    they say otherwise. Raises OSError.
    """

    def __init__(self, command: Sequence[str], environment: Mapping[str, str] | None = None, **options: Any) -> None:
        self._command = list(command)
        self._options = {"stdin": subprocess.PIPE, "env": {**os.environ, **(environment or {})}, **options}
        self.start()

    @classmethod
    def python(cls, module: str, *arguments: str, environment: Mapping[str, str] | None = None, **options: Any) -> Self:
        """Runs one of gridloop's modules in this Python, on one thread, with no import from the working folder."""
        return cls([sys.executable, "-P", "-m", module, *arguments], {**ONE_THREAD, **(environment or {})}, **options)

    def start(self) -> None:
        """Starts the process, also anew after it has ended."""
        self.process: subprocess.Popen[bytes] = subprocess.Popen(
            self._command,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            **self._options,
        )

    def ended(self) -> str | None:
        """How the process has ended, as `describe_exit` words it. None while it runs."""
        if (code := self.process.poll()) is None:
            return None
        self.release()
        return describe_exit(code)

    def release(self) -> None:
        """Closes its standard input, which ends a process that has called `end_with_parent`."""
        if self.process.stdin is not None:
            self.process.stdin.close()

    def kill_group(self) -> None:
        """Kills the process and, except on Windows, those that it has started."""
        if sys.platform != "win32":
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        self.process.wait()


def describe_exit(code: int) -> str:
    """A process's return code as the end of a sentence, such as "was killed by signal 9"."""
    return f"was killed by signal {-code}" if code < 0 else f"ended with code {code}"


def stop(children: Iterable[ChildProcess]) -> None:
    """Asks all of them to end, and kills those that have not within `STOP_DEADLINE_S`."""
    children = list(children)
    for child in children:
        child.release()
    deadline = time.monotonic() + STOP_DEADLINE_S
    for child in children:
        try:
            child.process.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            child.process.kill()
            child.process.wait(STOP_DEADLINE_S)


def refuse_breakpoints(remedy: str) -> None:
    """Makes `breakpoint()` raise an error with this remedy, in a child process that has no terminal to wait on."""

    def refuse(*arguments: Any, **named: Any) -> None:
        raise RuntimeError(f"breakpoint() has no terminal in this process; {remedy}")

    if not os.environ.get("PYTHONBREAKPOINT"):
        sys.breakpointhook = refuse


def end_with_parent(before: Callable[[], None] = lambda: None) -> None:
    """Call `before` and exit when standard input closes, which the system sees to even if the parent is killed."""

    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)
        try:
            before()
        finally:
            os._exit(0)

    threading.Thread(target=watch, daemon=True).start()
