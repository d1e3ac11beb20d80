"""Keeps two runs on this machine from holding one device. The system frees a lock when its owner ends."""

import hashlib
import os
import socket
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from agents.transports.access import parse_endpoint
from hil.driver import DeviceError


def place_of(endpoint: str) -> str:
    """`HOST:PORT` with the host's address, so that two names of one machine are equal."""
    host, port = parse_endpoint(endpoint)
    with suppress(OSError):
        host = host if host.startswith("[") else socket.gethostbyname(host)
    return f"{host}:{port}"


@contextmanager
def holding(device: str, things: Iterable[str]) -> Iterator[None]:
    # Not the user's own temporary folder, as the other run may be another user's.
    folder = Path("/tmp" if os.name == "posix" else tempfile.gettempdir())
    with ExitStack() as held:
        for thing in sorted(set(things)):
            path = folder / f"gridloop-{hashlib.sha256(thing.encode()).hexdigest()[:24]}.lock"
            try:
                held.enter_context(FileLock(path, timeout=0, mode=0o666, thread_local=False))
            except Timeout:
                raise DeviceError(f"{device}: {thing} is held by another run; end that one first") from None
            except OSError as error:
                raise DeviceError(f"{device}: cannot lock {path}: {error.strerror}") from error
        yield
