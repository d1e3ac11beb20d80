"""Ctrl-C and SIGTERM end a run between two steps, so that nothing is left half written."""

import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, Self, TypeVar

from hil.safety.signals import signals_named, unhandled_signals

T = TypeVar("T")
_TERMINAL_ACCESS = signals_named("SIGTTIN", "SIGTTOU")


class Stopped(BaseException):
    """Raised when a signal ends the run.

    It is not an Exception, so that a controller's `except Exception` lets it pass. It is not a KeyboardInterrupt,
    which asyncio treats in its own way.
    """


def _ending_signals() -> list[int]:
    """SIGINT, SIGTERM and, unless the run was started with nohup, SIGHUP."""
    hangup = getattr(signal, "SIGHUP", None)
    return [signal.SIGINT, signal.SIGTERM, *([hangup] if hangup and signal.getsignal(hangup) != signal.SIG_IGN else [])]


class Interrupts:
    """A context that catches the signals that end a run. A signal sets `requested`, and raises only in `during`."""

    def __init__(self, every_signal: bool = False) -> None:
        """With `every_signal`, all that would end or suspend the process end the run, such as Ctrl-Z and SIGUSR1."""
        self.requested = self._raise_at_once = False
        self._every_signal = every_signal
        self._previous_handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            numbers = {*_ending_signals(), *(unhandled_signals() if self._every_signal else ())}
            self._previous_handlers = {number: signal.signal(number, self._on_signal) for number in numbers}
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)

    def catches(self, number: int) -> bool:
        """Whether this signal now ends the run. A controller may have taken it for a purpose of its own."""
        return signal.getsignal(number) == self._on_signal

    def request(self) -> None:
        """End the run from another thread, as a signal does."""
        self.requested = True
        if self.catches(signal.SIGTERM) and hasattr(signal, "pthread_kill"):
            # Only a signal ends a wait of the main thread.
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)

    def during(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call something that may hang and writes nothing, and so may be stopped at any point."""
        try:
            self._raise_at_once = threading.current_thread() is threading.main_thread()
            if self.requested:
                raise Stopped
            return function(*arguments)
        finally:
            self._raise_at_once = False

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        self.requested = True
        if number in _TERMINAL_ACCESS:
            # A background job gets it again at each attempt to use the terminal, unless it is ignored.
            signal.signal(number, signal.SIG_IGN)
        if self._raise_at_once:
            raise Stopped
