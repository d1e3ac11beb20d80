"""The node: one agent in a process of its own."""

import os
import sys
import threading
from contextlib import suppress

import zmq

from agents.host import Host
from agents.protocol import MAX_FRAME_BYTES, VERSION, Hello, decode, encode

TICKET_VARIABLE = "GRIDLOOP_TICKET"
"""The environment variable with the secret by which a run knows the nodes that it started."""


def serve(address: str, own_kind: str | None, patience_s: float) -> None:
    """Answer the run at `address` until it has been silent for `patience_s`."""
    host = Host(own_kind)
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.setsockopt(zmq.LINGER, 0)
        socket.setsockopt(zmq.MAXMSGSIZE, MAX_FRAME_BYTES)
        socket.setsockopt(zmq.RCVTIMEO, int(patience_s * 1000))
        if ticket := os.environ.get(TICKET_VARIABLE):
            socket.setsockopt_string(zmq.ROUTING_ID, ticket)
        socket.connect(address)
        socket.send(encode(Hello(VERSION)))
        with suppress(zmq.Again):
            while True:
                socket.send(encode(host.handle(decode(socket.recv()))))


def end_with_parent() -> None:
    """Exit when standard input closes, which the system sees to even if the parent is killed."""

    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()
