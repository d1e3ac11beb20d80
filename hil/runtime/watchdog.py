"""A process beside an armed run that puts the devices on their safe values if the run dies.

The run writes to its standard input: one line of JSON with the devices, and then single bytes.
"""

import faulthandler
import json
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import psutil
from pydantic import ValidationError

from agents.runtime.processes import ChildProcess, describe_exit, stop
from hil.driver import DeviceError
from hil.drivers import driver_class
from hil.runtime.bench import Bench
from hil.runtime.device_state import DeviceWiring
from hil.runtime.packing import pack_wiring, unpack_wiring
from hil.runtime.reports import safe_report
from hil.safety.locks import reserving
from hil.safety.signals import unhandled_signals

LOG_FILE = "watchdog.log"
ALIVE, DRIVING, DISMISSED = b".", b"d", b"x"
READY = "The watchdog is ready"
CHECK_S, START_S = 0.1, 60.0
SUSPENDED_S = 1.0
"""A run that is suspended for this long, as by SIGSTOP, is killed: it could write live values when it continues."""
SILENT_S = 30.0
"""A run in which no thread runs for this long is killed. A solver may block Python's other threads for seconds."""
RETRY_S = 10.0
"""For how long new attempts begin on a device that cannot be reached."""
LAST_S, LAST_TIMEOUTS = 60.0, 20
"""This long after the run, plus so many of the longest `timeout`, the watchdog ends even if a driver hangs."""


class Watchdog:
    """The run's handle on its watchdog process, which starts at once. It writes only if the run dies after `drive`."""

    def __init__(self, wirings: Sequence[DeviceWiring], step_s: float, folder: Path) -> None:
        self._log = folder.resolve() / LOG_FILE
        self._log.touch()
        self._child = ChildProcess.python(__name__, str(self._log))
        self._dismissed = threading.Event()
        self._failure, self._driving = "", False
        # On the pipe, as a driver's `params` may hold a password, and other users can read a command line.
        job = {"run": os.getpid(), "path": list(map(str, sys.path)), "step_s": step_s}
        job["wirings"] = list(map(pack_wiring, wirings))
        self._thread = threading.Thread(target=self._monitor, args=(job,), daemon=True, name="watchdog process")
        self._thread.start()

    @property
    def failure(self) -> str:
        """Why the watchdog no longer protects the devices, as a sentence. Empty while it does."""
        return self._failure and f"the watchdog process {self._failure}; see {self._log}"

    def wait_until_ready(self) -> None:
        """Waits until the watchdog has loaded its drivers and locked the devices, or there is a `failure`."""
        deadline_s = time.monotonic() + START_S
        while not self._failure and READY.encode() not in self._log.read_bytes():
            if time.monotonic() > deadline_s:
                self._failure = f"did not start within {START_S:g} s"
            time.sleep(0.02)

    def drive(self) -> None:
        """Tells the watchdog that live values follow. Call it before any value is offered to the devices."""
        if not self._driving:
            self._driving = True
            self._send(DRIVING)

    def dismiss(self) -> None:
        """Ends the watchdog with no write, as the run has written the safe values itself."""
        self._dismissed.set()
        self._thread.join(1.0)
        if self._child.process.poll() is None and not self._thread.is_alive():
            self._send(DISMISSED)
        else:
            self._child.process.kill()
        with suppress(OSError):
            stop([self._child])

    def _send(self, data: bytes) -> None:
        assert self._child.process.stdin is not None
        with suppress(OSError):  # If it has ended, `_monitor` reports that.
            self._child.process.stdin.write(data)
            self._child.process.stdin.flush()

    def _monitor(self, job: dict[str, Any]) -> None:
        process = self._child.process
        self._send(json.dumps(job).encode() + b"\n")
        while not self._dismissed.wait(CHECK_S):
            with suppress(psutil.NoSuchProcess):
                if psutil.Process(process.pid).status() == psutil.STATUS_STOPPED:
                    process.kill()
                    self._failure = "was suspended"
                    return
            if (code := process.poll()) is not None:
                self._failure = describe_exit(code)
                return
            self._send(ALIVE)


def main() -> None:
    # Whoever ends all of a user's or a service's processes must not end this one before its work.
    for number in (signal.SIGINT, *unhandled_signals()):
        signal.signal(number, signal.SIG_IGN)
    # The terminal may go with the run, and a driver that prints must not fail for that.
    terminal, log = os.dup(2), os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND)
    for output in (1, 2):
        os.dup2(log, output)
    logging.basicConfig(format="%(asctime)s  %(message)s", level=logging.WARNING)
    if not (line := sys.stdin.buffer.readline()).endswith(b"\n"):
        return
    job = json.loads(line)
    run, sys.path[:] = psutil.Process(job["run"]), job["path"]
    try:
        wirings = list(map(unpack_wiring, job["wirings"]))
    except ValidationError as error:
        sys.exit(f"{error.errors()[0]['msg']}. The watchdog needs a driver's class in a file or module of its own.")
    with ExitStack() as reserved:
        for settings in (wiring.settings for wiring in wirings):
            driver_class(settings)
            reserved.enter_context(reserving(settings.name, settings.holds))
        logging.warning("%s for %s, beside process %d.", READY, ", ".join(w.settings.name for w in wirings), run.pid)
        if not (cause := _await_death(run)):
            logging.warning("The run has ended, and left nothing to do.")
            return
        longest_s = max(wiring.settings.timeout_s for wiring in wirings)
        faulthandler.dump_traceback_later(LAST_S + LAST_TIMEOUTS * longest_s, exit=True)
        logging.warning("The run %s. The watchdog writes the safe values.", cause)
        report = _make_safe(wirings, job["step_s"])
    with suppress(OSError):
        os.write(terminal, f"\ngridloop's watchdog: The run {cause}.\n{report}\n".encode())


def _await_death(run: psutil.Process) -> str:
    """How the run was lost while it drove the devices. Empty if it has dismissed us, or has never driven them."""
    received = SimpleQueue[bytes]()

    def receive() -> None:
        while byte := sys.stdin.buffer.read(1):
            received.put(byte)
        received.put(b"")

    threading.Thread(target=receive, daemon=True).start()
    driving, silent_s, cause = False, 0.0, "has died"
    while True:
        try:
            if (byte := received.get(timeout=CHECK_S)) in (DISMISSED, b""):
                return cause if driving and byte != DISMISSED else ""
            driving, silent_s = driving or byte == DRIVING, 0.0
        except Empty:
            # Checks are counted, as the clock also runs while the whole machine is paused.
            silent_s += CHECK_S
            if silent_s < SUSPENDED_S:
                continue
            # The pipe stays open after the run's death if the run has forked.
            if (status := _status(run)) == psutil.STATUS_ZOMBIE:
                return cause if driving else ""
            if driving and (status == psutil.STATUS_STOPPED or silent_s >= SILENT_S):
                cause = f"{'was suspended' if status == psutil.STATUS_STOPPED else 'has hung'}, and was killed"
                with suppress(psutil.NoSuchProcess):
                    run.kill()
                if silent_s > SILENT_S + RETRY_S:
                    return "has hung, and cannot be killed"


def _status(run: psutil.Process) -> str:
    with suppress(psutil.NoSuchProcess):
        if run.is_running():
            return run.status()
    return psutil.STATUS_ZOMBIE


def _make_safe(wirings: Sequence[DeviceWiring], step_s: float) -> str:
    """Returns the report. Each device has its own thread, so that none waits for another that fails."""

    def attempt(wiring: DeviceWiring) -> str:
        deadline_s = time.monotonic() + RETRY_S
        while True:
            try:
                failures = (bench := Bench([wiring], step_s, armed=True)).make_safe()
            except DeviceError as error:
                failures = [f"{error}; see to it by hand"]
            if not failures or time.monotonic() > deadline_s:
                # At once, as another device's driver may hang.
                logging.warning("%s", report := safe_report([] if failures else bench.devices, failures))
                return report
            time.sleep(CHECK_S)

    with ThreadPoolExecutor(len(wirings)) as threads:
        return "\n".join(threads.map(attempt, wirings))


if __name__ == "__main__":
    main()
    # At once, as a driver's thread may hang.
    os._exit(0)
