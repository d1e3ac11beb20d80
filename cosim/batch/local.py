"""The workers of a study on this machine: threads, each with a pipe to its own process. They open no port."""

import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager

from dask.system import CPU_COUNT

from cosim.batch.job import Job, JobResult
from cosim.batch.worker import START_S, end_processes, perform
from cosim.kernel.machine_code import object_code


class LocalWorkers:
    """The `Workers` of this machine. `folder` is for their scratch files."""

    def __init__(self, threads: int, folder: str) -> None:
        self._threads, self._folder = threads, folder
        self._pool = ThreadPoolExecutor(threads, "worker")
        self._open: set[Future[JobResult]] = set()

    def threads(self) -> int:
        return self._threads

    def submit(self, job: Job, contents: dict[str, bytes] | None) -> Future[JobResult]:
        self._open.add(future := self._pool.submit(perform, job, contents, self._folder, "on this machine"))
        return future

    def result(self, future: Future[JobResult]) -> JobResult:
        self._open.remove(future)
        return future.result()

    def close(self) -> None:
        """Drops the runs that wait, and ends those under way. A thread may be just about to start its process."""
        self._pool.shutdown(wait=False, cancel_futures=True)
        running, deadline_s = [future for future in self._open if not future.cancelled()], time.monotonic() + START_S
        while wait(running, 0.05).not_done and time.monotonic() < deadline_s:
            end_processes(self._folder)
        end_processes(self._folder)


@contextmanager
def local_workers(threads: int | None, runs: int) -> Iterator[LocalWorkers]:
    """Opens `threads` workers, by default one for each core, and never more than there are `runs`."""
    object_code()  # A first compilation shows its progress here, and counts against no run's time limit.
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        closing(LocalWorkers(min(threads or CPU_COUNT, runs), folder)) as workers,
    ):
        yield workers
