"""Handles a real-time run's operating-system signals, orders from a second terminal, and loss of the watchdog."""

import os
import signal
import socket
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from cosim.core.interrupts import Interrupts
from cosim.hardware import orders
from hil.runtime.bench import Bench
from hil.runtime.device import CONNECT_S, Device
from hil.runtime.reports import safe_report
from hil.runtime.watchdog import Watchdog

if hasattr(os, "register_at_fork"):
    # A signal to a process that a controller has forked, such as a worker of a pool, is not one to the run.
    os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))


class Supervisor:
    """Trips the devices on a signal, an order or the loss of the watchdog.

    It has a thread of its own, so it also works while a step is held up in compiled code.
    """

    def __init__(self, bench: Bench, folder: Path, interrupts: Interrupts, watchdog: Watchdog | None) -> None:
        self._bench, self._folder, self._interrupts, self._watchdog = bench, folder, interrupts, watchdog
        self._closed, self._opened = threading.Event(), ExitStack()
        self._stop_ordered = False
        self._estop_due_s: float | None = None
        """Until when the answer to an emergency stop waits for the devices."""
        self._signals, sender = map(self._opened.enter_context, socket.socketpair())
        self._signals.settimeout(orders.POLL_S)
        if threading.current_thread() is threading.main_thread():
            # Python writes a signal's number there at once. A handler must wait for the main thread.
            sender.setblocking(False)
            before = signal.set_wakeup_fd(sender.fileno(), warn_on_full_buffer=False)
            self._opened.callback(signal.set_wakeup_fd, before)
        self._thread = threading.Thread(target=self._run, daemon=True, name="supervisor")
        self._thread.start()

    def close(self, unsafe: Sequence[str]) -> None:
        """Ends the thread, and answers the orders that wait. Call it after the bench is closed.

        `unsafe` has a sentence for each device that did not take its safe values.
        """
        self._closed.set()
        self._thread.join(CONNECT_S)
        self._opened.close()
        report = self._report([device for device in self._bench.devices if device.made_safe], unsafe)
        for order, waits in ((orders.STOP, self._stop_ordered), (orders.ESTOP, self._estop_due_s is not None)):
            if waits:
                orders.answer(self._folder, order, not unsafe, f"The run has stopped.\n{report}".strip())

    def _run(self) -> None:
        while not self._closed.is_set():
            with suppress(TimeoutError):
                for number in filter(self._interrupts.catches, self._signals.recv(64)):
                    name = next((each.name for each in signal.Signals if each == number), number)
                    self._bench.halt(f"the run got the signal {name}")
            if self._watchdog is not None and self._watchdog.failure:
                self._bench.halt(self._watchdog.failure)
            if orders.take(self._folder, orders.RESET):
                self._reset()
            if orders.take(self._folder, orders.ESTOP):
                self._bench.trip_all("the emergency stop from `gridloop hil estop`")
                longest_s = max((state.timeout_s for state in self._bench.states), default=0.0)
                self._estop_due_s = time.monotonic() + longest_s + CONNECT_S
            if orders.take(self._folder, orders.STOP):
                self._bench.halt("`gridloop hil stop`")
                self._stop_ordered = True
                self._interrupts.request()
            if self._estop_due_s is not None:
                self._confirm_estop(self._estop_due_s)

    def _reset(self) -> None:
        error = "no reset: the run is ending" if self._interrupts.requested else self._bench.reset()
        text = f"The run has refused; {error}." if error else "The run has taken the reset."
        orders.answer(self._folder, orders.RESET, not error, text)

    def _confirm_estop(self, due_s: float) -> None:
        driven = [device for device in self._bench.devices if device.state.can_trip and device.state.offered]
        unsafe = {
            device: f"{device.name} has not taken its safe values ({device.last_error or 'no answer'}); "
            "see to it by hand"
            for device in driven
            if self._bench.armed and not _is_safe(device)
        }
        if not unsafe or time.monotonic() > due_s:
            self._estop_due_s = None
            report = self._report([device for device in driven if device not in unsafe], unsafe.values())
            text = f"The run has taken the emergency stop, which holds until a reset.\n{report}"
            orders.answer(self._folder, orders.ESTOP, not unsafe, text.strip())

    def _report(self, safe: Sequence[Device], unsafe: Iterable[str]) -> str:
        return safe_report(safe, unsafe) if self._bench.armed else "It is not armed, so it has written nothing."


def _is_safe(device: Device) -> bool:
    """A device that fetches its values holds the safe ones only when it has read them."""
    fetched, safe = device.driver.fetched, device.state.safe_raws()
    return device.rested and all(raw == safe[point] for point, raw in fetched.items() if point in safe)
