"""The process in which a worker does one run after another. It ends with that worker."""

import os
import queue
import threading
from pathlib import Path
from typing import IO

import msgspec

from agents.runtime.processes import refuse_breakpoints
from cosim.batch.job import Job
from cosim.batch.pipes import receive, send
from cosim.core.imports import import_without_gc


def _listen(pipe: IO[bytes], messages: "queue.SimpleQueue[bytes]") -> None:
    while (message := receive(pipe)) is not None:
        messages.put(message)
    os._exit(0)


def main() -> None:
    try_run = import_without_gc("cosim.batch.run_case").try_run
    # A controller may print, or read its input, without harm to the pipes.
    incoming, outgoing = open(os.dup(0), "rb"), open(os.dup(1), "wb")  # noqa: SIM115
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    refuse_breakpoints("repeat this run alone, with its `command`")
    messages: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(incoming, messages), daemon=True).start()
    send(outgoing, b"")
    while True:
        job, root, out = msgspec.msgpack.decode(messages.get(), type=tuple[Job, str, str])
        done = try_run(job, Path(root), Path(out))
        send(outgoing, msgspec.msgpack.encode(done))


if __name__ == "__main__":
    main()
