"""Ctrl-C and SIGTERM end a run between two steps, so that nothing is left half written."""

import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, Self, TypeVar

T = TypeVar("T")


class Stopped(BaseException):
    """Not an Exception, so that a controller's `except Exception` lets it pass; not a KeyboardInterrupt,
    which asyncio treats in its own way."""


def _ending_signals() -> list[int]:
    """A closed terminal ends a run too, unless it was started with nohup."""
    hangup = getattr(signal, "SIGHUP", None)
    return [signal.SIGINT, signal.SIGTERM, *([hangup] if hangup and signal.getsignal(hangup) != signal.SIG_IGN else [])]


class Interrupts:
    """A signal is only noted, until the run next asks its controller."""

    def __init__(self) -> None:
        self.requested = self._at_once = False
        self._before: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._before = {number: signal.signal(number, self._note) for number in _ending_signals()}
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def during(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call something that may hang and writes nothing, and so may be stopped at any point."""
        try:
            self._at_once = threading.current_thread() is threading.main_thread()
            if self.requested:
                raise Stopped
            return function(*arguments)
        finally:
            self._at_once = False

    def _note(self, number: int, frame: FrameType | None) -> None:
        self.requested = True
        if self._at_once:
            raise Stopped
