"""The server's process. It listens first, and only then imports what reads results, so that no run waits for that."""

import asyncio
import logging
import os
import sys
from multiprocessing.connection import Listener
from pathlib import Path

import msgspec

from cosim.console.access import Access, Role
from cosim.console.process import Folder, Ready, Start
from cosim.console.routes import application
from cosim.console.site import Site
from cosim.console.web import listen
from cosim.core.errors import InputError

NICENESS = 5
"""Lowers the server's priority, so that a busy computer gives the run its CPU time first."""


async def serve() -> None:
    start = msgspec.json.decode(sys.stdin.buffer.readline(), type=Start)
    try:
        site = Site(access := Access(start.address))
        site.port = listen(application(site), access)
    except InputError as error:
        _send_ready(Ready(str(error)))
        return
    with Listener(authkey=start.pipe_key) as listener:
        _send_ready(
            Ready("", access.link(Role.OPERATOR, site.port), access.link(Role.READER, site.port), listener.address)
        )
        site.load_libraries()
        if not (line := await asyncio.to_thread(sys.stdin.buffer.readline)):
            return
        folder = msgspec.json.decode(line, type=Folder)
        site.open(Path(os.fsdecode(folder.path)), await asyncio.to_thread(listener.accept) if folder.operated else None)
    await asyncio.to_thread(sys.stdin.buffer.read)
    await site.linger()


def _send_ready(ready: Ready) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(ready) + b"\n")
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    if sys.platform != "win32":
        os.nice(NICENESS)
    # Tornado would log each malformed request into the run's terminal, some of them with the token.
    logging.getLogger("tornado").setLevel(logging.CRITICAL)
    asyncio.run(serve())
    os._exit(0)  # Without waiting for a thread that still reads a long run.
