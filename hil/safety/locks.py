"""Keeps two runs on this machine from holding one device. The system frees a lock when its owner ends."""

import hashlib
import os
import socket
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from agents.runtime.transports.credentials import parse_endpoint
from hil.driver import DeviceError

RESERVE_S = 5.0
"""How long a watchdog waits for its lock, which another run takes for a moment to test it."""
_reserved: set[str] = set()
"""In a watchdog's process, the resources of its run. It may use them without the run's own locks."""


def place_of(endpoint: str) -> str:
    """`HOST:PORT` with the host's address, so that two names of one machine are equal."""
    host, port = parse_endpoint(endpoint)
    with suppress(OSError):
        host = host if host.startswith("[") else socket.gethostbyname(host)
    return f"{host}:{port}"


@contextmanager
def locking(device: str, resources: Iterable[str]) -> Iterator[None]:
    """Locks a device's ports, lines or topics. Raises DeviceError if another run, or its watchdog, has one."""
    with ExitStack() as held:
        for resource in sorted(set(resources) - _reserved):
            _locked(device, resource, "watchdog").release()
            held.callback(_locked(device, resource, "lock").release)
        yield


@contextmanager
def reserving(device: str, resources: Iterable[str]) -> Iterator[None]:
    """A watchdog's second lock on its run's resources, so that no other run can take them when its run dies."""
    with ExitStack() as held:
        for resource in sorted(set(resources)):
            held.callback(_locked(device, resource, "watchdog", RESERVE_S).release)
            _reserved.add(resource)
            held.callback(_reserved.discard, resource)
        yield


def _locked(device: str, resource: str, suffix: str, wait_s: float = 0.0) -> BaseFileLock:
    # Not the user's own temporary folder, as the other run may be another user's.
    folder = Path("/tmp" if os.name == "posix" else tempfile.gettempdir())
    path = folder / f"gridloop-{hashlib.sha256(resource.encode()).hexdigest()[:24]}.{suffix}"
    lock = FileLock(path, mode=0o666, thread_local=False)
    try:
        lock.acquire(wait_s)
    except Timeout:
        raise DeviceError(
            f"{device}: {resource} is held by another run; "
            "end that one first, or if it was killed, wait for its watchdog"
        ) from None
    except OSError as error:
        raise DeviceError(f"{device}: cannot lock {path}: {error.strerror}") from error
    return lock
