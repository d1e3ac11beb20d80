"""An asyncio event loop in a thread of its own, for a driver whose library is asynchronous."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, TypeVar

from hil.driver import DeviceError

T = TypeVar("T")
CLOSE_S = 3.0
"""How long cancelled tasks have to end."""


class EventLoop:
    """An event loop that runs from its creation until `close`.

    Any thread may use it, but the loop's own thread must not call `run` or `close`.
    """

    def __init__(self, name: str) -> None:
        self._loop, self._closing = asyncio.new_event_loop(), asyncio.Event()
        self._failure: BaseException | None = None
        self._thread = threading.Thread(target=self._serve, name=f"{name} event loop", daemon=True)
        self._thread.start()

    def run(self, coroutine: Coroutine[Any, Any, T], timeout_s: float, what: str = "the device") -> T:
        """Returns the coroutine's result. After `timeout_s` it is cancelled, and a DeviceError names `what`."""
        future = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        if not wait([future], timeout_s).done:
            future.cancel()
            raise DeviceError(f"{what} gave no answer within {timeout_s:g} s")
        return future.result()

    def spawn(self, coroutine: Coroutine[Any, Any, object]) -> None:
        """Runs the coroutine in the background. If it fails, `check` raises its exception."""
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).add_done_callback(self._note_failure)

    def call(self, function: Callable[..., object], *arguments: object) -> None:
        """Has the loop's thread call the function, and does not wait. If it fails, `check` raises its exception."""

        def guarded() -> None:
            try:
                function(*arguments)
            except Exception as error:
                self._failure = self._failure or error

        self._loop.call_soon_threadsafe(guarded)

    def check(self) -> None:
        """Raises the first exception of anything that was given to `spawn` or `call`."""
        if self._failure is not None:
            raise self._failure

    def close(self) -> None:
        """Cancels all tasks, and waits for them to end. It is safe to call more than once."""
        with suppress(RuntimeError):  # The loop is closed already.
            self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join(CLOSE_S)

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._closing.wait())

    def _note_failure(self, future: Future[object]) -> None:
        if not future.cancelled():
            self._failure = self._failure or future.exception()
