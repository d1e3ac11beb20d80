"""Ports for the tests' servers."""

import itertools
import os
import socket
from contextlib import suppress

# They lie below the range from which the system gives ports to other sockets, so that none is taken between its
# choice and its use. Each of pytest's worker processes has its own.
FIRST, COUNT = 12_000, 1000
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw19").removeprefix("gw")) % 20
_ports = itertools.cycle(range(FIRST + _WORKER * COUNT, FIRST + (_WORKER + 1) * COUNT))


def free_port():
    """A port on loopback that is free, and that the next calls do not return."""
    for port in itertools.islice(_ports, COUNT):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("no port is free")
