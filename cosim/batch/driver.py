"""Runs a study into its folder, or what is left of it."""

import json
import queue
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from functools import partial
from importlib import import_module
from numbers import Integral
from pathlib import Path
from typing import Any, Protocol

from cosim.batch.input_bundle import digest_of, software_versions
from cosim.batch.inputs import StudyInputs
from cosim.batch.job import Job, JobResult
from cosim.batch.local import local_workers
from cosim.batch.plan import Case, Plan, plan_study
from cosim.batch.results import StudyResult, write_results
from cosim.batch.store import Store, claimed
from cosim.batch.study import Study, load_study
from cosim.batch.worker import START_S
from cosim.core.arguments import check_argument, check_folder, check_progress
from cosim.core.errors import InputError, StudyStopped
from cosim.core.interrupts import Interrupts, Stopped
from cosim.core.names import safe_name
from cosim.results.folder import VERSION
from cosim.simulation.hooks import Progress

POLL_S = 1.0
WORKERS_S = 1800.0
"""How long a study waits with no worker, as on a queue that has not started its jobs."""


class Workers(Protocol):
    """Where the runs are done: on this machine, or on a cluster."""

    def threads(self) -> int:
        """How many runs can be under way at present."""

    def submit(self, job: Job, contents: dict[str, bytes] | None) -> Any:
        """Returns a future, which has `add_done_callback`."""

    def result(self, future: Any) -> JobResult:
        """The answer of a future that is done."""


def run_study(
    study: Study | Plan | Mapping[str, Any] | str | Path,
    out: str | Path | None = None,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    tls: str | Path | None = None,
    retry: bool = False,
    progress: Progress | None = None,
) -> StudyResult:
    """Does the runs that `out` lacks, and with `retry` also those that failed. `progress` counts only these.

    `study` is a `Study`, or whatever `load_study` takes. `out` is by default `runs/NAME`.

    Raises InputError before anything is run. If it stops early, it writes the results so far, and raises
    StudyStopped or KeyboardInterrupt.
    """
    check_folder("out", out, optional=True)
    check_progress(progress)
    open_workers = choose_workers(workers, scheduler, tls)
    plan = study if isinstance(study, Plan) else plan_study(study if isinstance(study, Study) else load_study(study))
    with claimed(out or Path("runs", safe_name(plan.study.name).strip("-.") or "study")) as store:
        trouble, left = "", sum(1 for _ in _to_do(plan, store, retry))
        with Interrupts() as interrupts:
            try:
                if left:
                    with open_workers(left) as opened:
                        _Dispatch(plan, store, opened, interrupts).run(_to_do(plan, store, retry), left, progress)
            except Stopped:
                pass
            except (OSError, StudyStopped) as error:
                trouble = _describe(error, store)
            store.tidy()
            from cosim.batch.report.page import write_study_report

            try:
                write_study_report(result := write_results(plan, store))
            except OSError as error:
                raise StudyStopped(trouble or _describe(error, store)) from error
    if interrupts.requested:
        raise KeyboardInterrupt(result)
    if trouble:
        raise StudyStopped(trouble)
    return result


def choose_workers(
    threads: int | None, scheduler: str | None, tls: str | Path | None
) -> Callable[[int], AbstractContextManager[Workers]]:
    """Checks the choice, and returns what opens the workers for a number of runs."""
    check_argument("workers", threads, Integral | None, "a whole number")
    check_argument("scheduler", scheduler, str | None, "the address of a Dask scheduler")
    check_folder("tls", tls, optional=True)
    if threads is not None and threads < 1:
        raise InputError(f"workers: got {threads}, but expected at least 1")
    if not scheduler:
        if tls:
            raise InputError("--tls: is for a Dask cluster; add --scheduler, or leave this out")
        return partial(local_workers, threads)
    # Imported here, as Dask's client would slow the start of a local study.
    from cosim.batch.cluster import check_scheduler, cluster_workers

    address = check_scheduler(scheduler, tls)
    return lambda runs: cluster_workers(address, tls)


def _describe(error: Exception, store: Store) -> str:
    return f"{store.folder} cannot be written: {error.strerror or error}" if isinstance(error, OSError) else str(error)


def _to_do(plan: Plan, store: Store, retry: bool) -> Iterator[tuple[Case, int]]:
    """The cases and seeds that are still to run. Cases with identical scenarios share their runs."""
    first = {case.input_hash: case for case in reversed(plan.cases)}
    for case, seed in plan.runs():
        if first[case.input_hash] is case or seed not in first[case.input_hash].seeds:
            summary = store.summary(case.run_name(seed))
            if summary is None or (retry and summary["status"] != "ok"):
                yield case, seed


class _Dispatch:
    """Submits runs and stores their results. Few are pending at a time, so memory does not grow with the study."""

    def __init__(self, plan: Plan, store: Store, workers: Workers, interrupts: Interrupts) -> None:
        self._plan, self._store, self._workers, self._interrupts = plan, store, workers, interrupts
        self._inputs = StudyInputs(plan, store.runs)
        self._pending: dict[Any, tuple[Case, int]] = {}
        self._ended: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._threads, self._counted_s, self._alive_s = 0, 0.0, time.monotonic()

    def run(self, runs: Iterator[tuple[Case, int]], total: int, progress: Progress | None) -> None:
        done = 0
        while done < total:
            self._count_threads()
            while len(self._pending) < 3 * max(self._threads, 1) and (run := next(runs, None)):
                self._submit(*run)
            if not self._pending:
                return
            if progress is not None:
                progress(done, total)
            import_module("cosim.batch.report.page")  # It takes a while, which the workers need for their start too.
            with suppress(queue.Empty):
                done += self._store_result(self._ended.get(timeout=POLL_S))
            self._interrupts.during(int)  # Raises Stopped after Ctrl-C.
        if progress is not None:
            progress(total, total)

    def _count_threads(self) -> None:
        if (now_s := time.monotonic()) < self._counted_s + POLL_S:
            return
        self._threads, self._counted_s = self._workers.threads(), now_s
        limit_s = self._plan.study.time_limit + 2 * START_S if self._threads else WORKERS_S
        if now_s - self._alive_s > limit_s:
            raise StudyStopped(f"{'no run has ended' if self._threads else 'there was no worker'} for {limit_s:g} s")

    def _submit(self, case: Case, seed: int, with_files: bool = False) -> None:
        plan, study = self._plan, self._plan.study
        bundle_id = digest_of([str(study._folder), *(path + plan.file_hashes[path] for path in case.files)])[:16]
        keeps = study.keep == "tables"
        job = Job(
            case.scenario,
            seed,
            bundle_id,
            list(case.files),
            str(study._folder),
            study.metrics,
            keeps,
            study.time_limit,
            software_versions(),
        )
        contents = {path: plan.contents[path] for path in case.files} if with_files else None
        future = self._workers.submit(job, contents)
        self._pending[future] = case, seed
        future.add_done_callback(self._ended.put)

    def _store_result(self, future: Any) -> bool:
        (case, seed), self._alive_s = self._pending.pop(future), time.monotonic()
        done = self._workers.result(future)
        if done.needs_bundle:
            self._submit(case, seed, with_files=True)
            return False
        if done.stop:
            raise StudyStopped(done.error)
        files = done.files or _failed(seed, done.error)
        self._store.add(case.run_name(seed), files | self._inputs.run_files(case, seed))
        return True


def _failed(seed: int, error: str) -> dict[str, bytes]:
    summary = {"version": VERSION, "status": "failed", "error": error, "seed": seed, "steps": 0}
    return {"summary.json": json.dumps(summary, indent=2).encode()}
