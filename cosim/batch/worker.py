"""The task on a Dask worker. Each of its threads keeps a process for the runs, which it can kill.

So a run that hangs or crashes takes no worker with it, and when a worker is killed, its runs and their agents end too.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import msgspec
from distributed import get_worker

from agents.transports.processes import ONE_THREAD
from cosim.batch.job import Done, Job
from cosim.batch.luggage import edition, unpacked
from cosim.batch.pipes import receive, send

START_S = 300.0
_own = threading.local()


def perform(job: Job, contents: dict[str, bytes] | None = None) -> Done:
    """Asks for the job's files the first time that it lacks them."""
    worker = get_worker()
    if differing := [
        f"{k} {edition().get(k)}, not {ours}" for k, ours in job.edition.items() if edition().get(k) != ours
    ]:
        return Done(error=f"the worker {worker.name} has {'; '.join(differing)}; install the same there", stop=True)
    root = Path(worker.local_directory, "gridloop", job.luggage)
    try:
        if not root.exists():
            if contents is None and job.paths:
                return Done(needs_luggage=True)
            _unpack(root, job, contents or {})
        return _in_own_process(job, root)
    except OSError as error:
        return Done(error=f"the worker {worker.name} cannot write: {error}", stop=True)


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


def _in_own_process(job: Job, root: Path) -> Done:
    if getattr(_own, "process", None) is None or _own.process.poll() is not None:
        command = [sys.executable, "-P", "-m", "cosim.batch.performer"]
        _own.process = subprocess.Popen(
            command, stdin=-1, stdout=-1, env=os.environ | ONE_THREAD, start_new_session=True
        )
        if _answer(_own.process, START_S)[0] is None:
            return Done(error=f"`python -m cosim.batch.performer` does not start on {get_worker().name}", stop=True)
    process, out = _own.process, tempfile.mkdtemp(dir=root.parent)
    try:
        send(process.stdin, msgspec.msgpack.encode((job, str(root), out)))
        answer, late = _answer(process, job.time_limit_s)
    finally:
        shutil.rmtree(out, ignore_errors=True)
    if answer is not None:
        return msgspec.msgpack.decode(answer, type=Done)
    code = process.wait(START_S)
    how = f"was killed by signal {-code}" if code < 0 else f"ended with code {code}"
    return Done(error=f"it passed the time limit of {job.time_limit_s:g} s" if late else f"its process {how}")


def _answer(process: "subprocess.Popen[bytes]", limit_s: float) -> tuple[bytes | None, bool]:
    """Its next message, if there is one, and whether it was killed for being late."""
    assert process.stdout is not None
    late = threading.Event()

    def kill() -> None:
        late.set()
        process.kill()

    (timer := threading.Timer(limit_s, kill)).start()
    try:
        answer = receive(process.stdout)
    finally:
        timer.cancel()
    if late.is_set():
        process.wait(START_S)
    return answer, late.is_set()
