"""A simulator in this process. It has its own thread, so that the run can stop waiting for it at a deadline."""

import contextlib
import inspect
import threading
from collections.abc import Callable, Generator, Sequence
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from mosaik_api_v3 import MosaikProxy

from agents.interface.registry import format_exception
from cosim.coupling.peer import PeerError, Timeout
from cosim.scenario.simulators import SimulatorSettings


class InProcessSimulator:
    """The `Peer` for a simulator that is given as a Python class."""

    def __init__(self, settings: SimulatorSettings, timeout: Timeout) -> None:
        self._settings, self._timeout = settings, timeout
        self._jobs = SimpleQueue[Callable[[], Any] | None]()
        self._answers = SimpleQueue[tuple[Any, BaseException | None]]()
        self._simulator: Any = None
        self._busy = self._initialised = False

    def open(self, mosaik: MosaikProxy) -> None:
        threading.Thread(target=self._work, name=f"simulator {self._settings.name}", daemon=True).start()
        self._simulator = self._in_thread(self._settings.simulator_class())
        self._simulator.mosaik = mosaik

    async def call(self, method: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        function = getattr(self._simulator, method)
        if method == "init":
            self._simulator.time_resolution = kwargs["time_resolution"]
            if not _takes(function, "time_resolution"):
                kwargs = {key: value for key, value in kwargs.items() if key != "time_resolution"}
        if method == "step" and len(inspect.signature(function).parameters) == 2:
            args = args[:2]
        answer = await self._serve_requests(self._in_thread(partial(function, *args, **kwargs)))
        self._initialised = True
        return answer

    def close(self) -> None:
        self._timeout = self._timeout.for_stopping()
        try:
            if self._initialised and not self._busy:
                self._in_thread(self._simulator.finalize)
        finally:
            self._jobs.put(None)

    async def _serve_requests(self, answer: Any) -> Any:
        """A method with requests of its own to mosaik is a generator that yields them."""
        if not inspect.isgenerator(answer):
            return answer
        reply = None
        while True:
            done, value = self._in_thread(partial(_resume, answer, reply))
            if done:
                return value
            try:
                reply = await value
            except Exception as error:
                raise PeerError(f"made a request that mosaik refused ({error})") from error

    def _in_thread(self, job: Callable[[], Any]) -> Any:
        # This changes the working folder of the whole process, but the run does nothing else meanwhile.
        with contextlib.chdir(self._settings.folder):
            self._busy = True
            self._jobs.put(job)
            for wait_s in self._timeout.polls():
                with contextlib.suppress(Empty):
                    answer, error = self._answers.get(timeout=wait_s)
                    break
        self._busy = False
        if error is not None:
            raise PeerError(f"raised {format_exception(error)}") from error
        return answer

    def _work(self) -> None:
        while (job := self._jobs.get()) is not None:
            try:
                self._answers.put((job(), None))
            except BaseException as error:  # Its `sys.exit` is its failure, and must not end the run unrecorded.
                self._answers.put((None, error))


def _takes(function: Callable[..., Any], name: str) -> bool:
    parameters = inspect.signature(function).parameters
    return name in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


def _resume(generator: Generator[Any, Any, Any], reply: Any) -> tuple[bool, Any]:
    try:
        return False, generator.send(reply)
    except StopIteration as stop:
        return True, stop.value
