"""Processes that a run starts for itself, and that never outlive it."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Mapping, Sequence

STOP_DEADLINE_S = 2.0
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class ChildProcess:
    def __init__(self, command: Sequence[str], environment: Mapping[str, str] | None = None) -> None:
        self._command, self._environment = list(command), {**os.environ, **ONE_THREAD, **(environment or {})}
        self.start()

    def start(self) -> None:
        self.process = subprocess.Popen(
            self._command,
            stdin=subprocess.PIPE,
            env=self._environment,
            # Ctrl-C goes to the run alone, which then ends its children.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )

    def ended(self) -> str | None:
        """How it has ended, if it has."""
        if (code := self.process.poll()) is None:
            return None
        self.release()
        return f"was killed by signal {-code}" if code < 0 else f"ended with code {code}"

    def release(self) -> None:
        assert self.process.stdin is not None
        self.process.stdin.close()


def stop(children: Iterable[ChildProcess]) -> None:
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


def end_with_parent() -> None:
    """Exit when standard input closes, which the system sees to even if the parent is killed."""

    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()
