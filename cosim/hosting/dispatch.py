"""Runs the trials of many searches in parallel, on the workers of a study."""

import json
import queue
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from cosim.batch.driver import WORKERS_S, Workers
from cosim.batch.input_bundle import MAX_BYTES, digest_of, software_versions
from cosim.batch.job import Job
from cosim.core.errors import InputError, StudyStopped
from cosim.hosting.question import Question
from cosim.hosting.search import Request, Steps
from cosim.hosting.trial import ANSWER, TASK, Answer, Trial
from cosim.scenario.paths import files_of

MIN_TIME_LIMIT_S, TIME_LIMIT_S_PER_STEP = 3600.0, 2.0


class Task(NamedTuple):
    """A search, with the scenario and the placement on which its trials run."""

    label: str
    scenario: dict[str, Any]
    placement: int
    steps: Steps[Any]


class Dispatcher:
    """Sends each search's trials to the workers, and passes their daily results back to that search."""

    def __init__(self, question: Question, workers: Workers) -> None:
        self._question, self._workers = question, workers
        paths = files_of(list(question.scenarios.values()))
        if sum(Path(path).stat().st_size for path in paths) > MAX_BYTES:
            raise InputError(f"the scenario's files pass the limit of {MAX_BYTES >> 30} GiB")
        self._contents, self._folder = {path: Path(path).read_bytes() for path in paths}, str(Path.cwd())
        self._bundle_id = digest_of([self._folder, *paths, *self._contents.values()])[:16]
        self._limit_s = max(MIN_TIME_LIMIT_S, TIME_LIMIT_S_PER_STEP * question.resolved.clock.steps)
        self.notes: dict[str, list[str]] = {}
        """For each controller, the notes of the last whole run of its first placement."""

    def run(self, tasks: Sequence[Task], finished: Callable[[], None]) -> list[Any]:
        """The result of each task. `finished` is called as each ends. Raises StudyStopped if a run fails."""
        results: list[Any] = [None] * len(tasks)
        waiting, ended = deque(range(len(tasks))), queue.SimpleQueue[Any]()
        pending: dict[Any, tuple[int, Request]] = {}

        def submit(number: int, request: Request, with_files: bool = False) -> None:
            future = self._workers.submit(self._job(tasks[number], request), self._contents if with_files else None)
            pending[future] = number, request
            future.add_done_callback(ended.put)

        def resume(number: int, days: Any) -> None:
            try:
                submit(number, tasks[number].steps.send(days))
            except StopIteration as end:
                results[number] = end.value
                finished()

        while True:
            while waiting and len(pending) <= self._workers.threads():
                resume(waiting.popleft(), None)
            if not pending:
                return results
            try:
                future = ended.get(timeout=2 * self._limit_s + WORKERS_S)
            except queue.Empty:
                raise StudyStopped(f"no run has ended for {2 * self._limit_s + WORKERS_S:g} s") from None
            (number, request), done = pending.pop(future), self._workers.result(future)
            if done.needs_bundle:
                submit(number, request, with_files=True)
                continue
            answer = Answer(error=done.error) if done.error else msgspec.msgpack.decode(done.files[ANSWER], type=Answer)
            if answer.error:
                raise StudyStopped(f"{_described(tasks[number], request)} failed: {answer.error}")
            if request.days is None and tasks[number].placement == 0:
                self.notes[tasks[number].label] = answer.notes
            resume(number, answer.days)

    def _job(self, task: Task, request: Request) -> Job:
        question = self._question
        # The devices are added even at a rating of 0, as the scenario's profiles and disturbances may refer to them.
        scenario = question.with_devices(task.scenario, task.placement, request.p_mw)
        trial = Trial(question.add, question.devices if request.p_mw else 0, request.days)
        return Job(
            json.dumps(scenario),
            scenario["seed"],
            self._bundle_id,
            list(self._contents),
            self._folder,
            metrics=[],
            tables=False,
            time_limit_s=self._limit_s,
            software_versions=software_versions(),
            task=TASK,
            task_input=msgspec.msgpack.encode(trial),
        )


def _described(task: Task, request: Request) -> str:
    devices = f"placement {task.placement} at {1000 * request.p_mw:g} kW each" if request.p_mw else "no new devices"
    return f"the run of {task.label} with {devices}"
