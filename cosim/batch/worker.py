"""The task of a worker, on this machine or in a Dask cluster.

Each of its threads keeps a process for the runs, which it can kill. So a run that hangs or crashes takes no worker with
it, and when a worker is killed, its runs and their agents end too.
"""

import subprocess
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import msgspec

from agents.runtime.processes import ChildProcess
from cosim.batch.job import Job, JobResult
from cosim.batch.pipes import receive, send
from cosim.results.libraries import OPTIONAL
from cosim.scenario.paths import unpacked

START_S = 300.0
TRIES = 3
_processes: dict[tuple[str, int], "subprocess.Popen[bytes]"] = {}
"""By the worker's folder and the thread."""


def perform(job: Job, contents: dict[str, bytes] | None, folder: str, worker: str) -> JobResult:
    """Runs a job in this thread's child process. `folder` is the scratch folder of the worker named `worker`.

    `contents` are the job's files by path; without them, the result asks for them if the worker has no copy.
    """
    if mismatch := job.check_versions(job.software_versions.keys() - set(OPTIONAL)):
        return mismatch
    root = Path(folder, "gridloop", job.bundle_id)
    try:
        if not root.exists():
            if contents is None and job.paths:
                return JobResult(needs_bundle=True)
            _unpack(root, job, contents or {})
        return _in_own_process(job, root, worker)
    except OSError as error:
        return JobResult(error=f"the worker {worker} cannot write: {error}", stop=True)


def _unpack(root: Path, job: Job, contents: dict[str, bytes]) -> None:
    root.parent.mkdir(exist_ok=True)
    partial = Path(tempfile.mkdtemp(dir=root.parent))
    unpacked(partial, job.folder).mkdir(parents=True, exist_ok=True)
    for path, content in contents.items():
        (file := unpacked(partial, path)).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
    # Another thread may have been quicker.
    with suppress(OSError):
        partial.rename(root)


def end_processes(folder: str) -> None:
    """Kills the child processes of the workers whose scratch folders are within this one, with no retry."""
    for place, process in list(_processes.items()):
        if place[0].startswith(folder):
            del _processes[place]
            process.kill()
            process.wait(START_S)


def _in_own_process(job: Job, root: Path, worker: str) -> JobResult:
    """Runs a job in the thread's child process. If that is killed from outside, the run is tried again."""
    place = str(root.parent), threading.get_ident()
    for _ in range(TRIES):
        if (process := _processes.get(place)) is None or process.poll() is not None:
            child = ChildProcess.python("cosim.batch.worker_process", stdout=subprocess.PIPE)
            process = _processes[place] = child.process
            if _answer(process, START_S)[0] is None and process.wait(START_S) >= 0:
                return JobResult(
                    error=f"the worker {worker} cannot start `python -m cosim.batch.worker_process`", stop=True
                )
        answer, late = _ask(process, job, root)
        if answer is not None:
            return msgspec.msgpack.decode(answer, type=JobResult)
        if late:
            return JobResult(error=f"it passed the time limit of {job.time_limit_s:g} s")
        if (code := process.wait(START_S)) >= 0 or place not in _processes:
            return JobResult(error=f"its process ended with code {code}")
    return JobResult(error=f"its process was killed by signal {-code}, {TRIES} times in a row")


def _ask(process: "subprocess.Popen[bytes]", job: Job, root: Path) -> tuple[bytes | None, bool]:
    assert process.stdin is not None
    with tempfile.TemporaryDirectory(dir=root.parent, ignore_cleanup_errors=True) as out:
        with suppress(BrokenPipeError):
            send(process.stdin, msgspec.msgpack.encode((job, str(root), out)))
        return _answer(process, job.time_limit_s)


def _answer(process: "subprocess.Popen[bytes]", limit_s: float) -> tuple[bytes | None, bool]:
    """The child process's next message, if any, and whether the process was killed for passing `limit_s`."""
    assert process.stdout is not None
    late = threading.Event()

    def kill() -> None:
        late.set()
        process.kill()

    timer = threading.Timer(limit_s, kill)
    timer.daemon = True
    timer.start()
    try:
        answer = receive(process.stdout)
    finally:
        timer.cancel()
    if late.is_set():
        process.wait(START_S)
    return answer, late.is_set()
