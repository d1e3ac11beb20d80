"""What one server shows, and its threads. Status and actions never wait behind the reading of results."""

from __future__ import annotations

import asyncio
import secrets
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from tornado.web import HTTPError

from cosim.console.access import Access, Role
from cosim.console.process import LINGER_S
from cosim.operation.actions import Reply
from cosim.operation.link import RunClient

if TYPE_CHECKING:
    from cosim.console.served_run import ServedRun

T = TypeVar("T")
OPEN_RUNS = 4
"""How many of a study's runs are kept open. The most recently viewed ones stay."""
MAX_WAITING = 32
START_S = 50.0
"""How long a request waits for the run to begin."""
QUIET_S = 1.5
"""After this long without a request, no page counts as following the run."""


class Workers:
    """Threads with a bounded queue."""

    def __init__(self, count: int = 1) -> None:
        self.pool, self._waiting = ThreadPoolExecutor(count), 0
        self._finished_s = -float("inf")

    @property
    def is_quiet(self) -> bool:
        return not self._waiting and time.monotonic() - self._finished_s > QUIET_S

    async def do(self, work: Callable[[], T]) -> T:
        if self._waiting >= MAX_WAITING:
            raise HTTPError(503, "The server is busy. Try again.")
        self._waiting += 1
        try:
            return await asyncio.wrap_future(self.pool.submit(work))
        finally:
            self._waiting, self._finished_s = self._waiting - 1, time.monotonic()


class Site:
    """A folder of results, and the link to its run if that was started with `--view`."""

    def __init__(self, access: Access) -> None:
        self.access, self.port = access, 0
        self._id, self._opened = secrets.token_hex(8), asyncio.Event()
        self._client: RunClient | None = None
        self._values, self._series, self._findings = Workers(), Workers(2), Workers()
        self._actions = Workers(MAX_WAITING)
        self._served = lru_cache(OPEN_RUNS)(_served_run)

    def load_libraries(self) -> None:
        """Imports the libraries that read results in the background, while the run starts."""
        self._values.pool.submit(import_module, "cosim.console.served_run")

    def open(self, folder: Path, connection: Connection | None) -> None:
        """Starts to serve a folder. `connection` is the pipe to its run, if that can be operated."""
        self._folder, self._client = folder.resolve(), None if connection is None else RunClient(connection)
        self._opened.set()

    async def page(self, place: str) -> str | bytes:
        """The HTML of a page. A run's is rendered anew, and that of a study or a hosting capacity is `report.html`."""
        folder = await self._find(place)
        if (folder / "layout.json").is_file():
            return await self.ask(place, lambda run: run.page())
        if not (page := (folder / "report.html").resolve()).is_file() or not page.is_relative_to(self._folder):
            raise HTTPError(404)
        return await self._values.do(page.read_bytes)

    async def ask(self, place: str, question: Callable[[ServedRun], T]) -> T:
        """Calls `question` in a worker thread, with the run at the path `place` within the served folder."""
        folder = await self._find(place)
        return await self._values.do(lambda: question(self._served(folder)))

    async def series(self, place: str, number: int, wanted: list[tuple[str, int]], first: int, end: int) -> list[Any]:
        """Calls `RunData.series` in its own threads, so that a long span delays no other request."""
        run = await self.ask(place, lambda served: served.snapshot(number))
        return await self._series.do(lambda: run.series(wanted, first, end))

    async def findings(self, place: str) -> dict[str, Any]:
        """The list of violations and events. It has its own thread, as on a long run it would delay the diagram."""
        return await self._findings.do(await self.ask(place, lambda run: run.findings_task()))

    async def session(self, place: str, role: Role) -> dict[str, Any]:
        """What a page may do. It stays the same for as long as the server runs."""
        await self._find(place)
        client = None if place else self._client
        if client is not None:
            await self._actions.do(lambda: client.wait(None, START_S))
        return {
            "id": self._id,
            "controls": await self._values.do(lambda: _controls(client)) if role is Role.OPERATOR else None,
            "folder": str(self._folder / place),
            "read_only_path": f"/{self.access.tokens[Role.READER]}/{place}",
            "outlasts_run": role is Role.READER and self.access.tls is not None,
        }

    def status(self, place: str) -> dict[str, Any]:
        """The run's last report, and for how long it has been silent. A run without `--view` sends none."""
        if place or self._client is None or self._client.state is None:
            return {"id": self._id, "status": None}
        silent_s = time.monotonic() - self._client.heard_s
        return {"id": self._id, "status": self._client.state.status, "silent_s": silent_s}

    async def act(self, action: bytes) -> Reply:
        """Passes an operator's action to the run, which checks it."""
        if (client := self._client) is None:
            return Reply(False, "This run cannot be operated; start it with --view.")
        return await self._actions.do(lambda: client.act(action))

    async def linger(self) -> None:
        """Returns once the open pages have fetched the run's last steps, or after `LINGER_S`."""
        deadline_s, readers = time.monotonic() + LINGER_S, (self._values, self._series, self._findings)
        while self._client and not all(each.is_quiet for each in readers) and time.monotonic() < deadline_s:
            await asyncio.sleep(0.1)

    async def _find(self, place: str) -> Path:
        try:
            await asyncio.wait_for(self._opened.wait(), START_S)
        except TimeoutError:
            raise HTTPError(503, "The run has not begun yet. Reload this page in a moment.") from None
        try:
            folder = (self._folder / place).resolve(strict=True)
        except (OSError, ValueError, RuntimeError):
            raise HTTPError(404) from None
        if not folder.is_relative_to(self._folder):
            raise HTTPError(404)
        return folder


def _controls(client: RunClient | None) -> dict[str, Any] | None:
    from cosim.console.forms import controls

    return controls(client.operable) if client and client.operable else None


def _served_run(folder: Path) -> ServedRun:
    from cosim.console.served_run import ServedRun

    return ServedRun(folder)
