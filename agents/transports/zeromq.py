"""Agents in processes of their own on this machine, over ZeroMQ on loopback."""

import os
import secrets
import subprocess
import time
from collections.abc import Sequence

import zmq

from agents.node import TICKET_VARIABLE
from agents.protocol import MAX_FRAME_BYTES, Frame, decode, encode
from agents.transports import TransportError

START_DEADLINE_S = 60.0
STOP_DEADLINE_S = 2.0
POLL_MS = 100
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class ZeroMQ:
    def __init__(self, count: int, command: Sequence[str], timeout_s: float) -> None:
        """Start `count` nodes with `command`, to which the address is appended."""
        self._timeout_s = timeout_s
        self._greeted = False
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.ROUTER)
        self._socket.setsockopt(zmq.LINGER, 0)
        self._socket.setsockopt(zmq.MAXMSGSIZE, MAX_FRAME_BYTES)
        self._socket.setsockopt(zmq.RCVTIMEO, POLL_MS)
        address = f"tcp://127.0.0.1:{self._socket.bind_to_random_port('tcp://127.0.0.1')}"
        self._numbers = {secrets.token_hex(16).encode(): number for number in range(count)}
        self._processes = [
            subprocess.Popen(
                [*command, address],
                stdin=subprocess.PIPE,
                env={**os.environ, **_ONE_THREAD, TICKET_VARIABLE: ticket.decode()},
                # Ctrl-C goes to the run alone, which then ends its nodes.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
            for ticket in self._numbers
        ]

    def exchange(self, frames: Sequence[Frame]) -> list[Frame]:
        if not self._greeted:
            self._collect(START_DEADLINE_S)
        for ticket, frame in zip(self._numbers, frames, strict=True):
            self._socket.send_multipart([ticket, encode(frame)])
        answers = self._collect(self._timeout_s if self._greeted else max(self._timeout_s, START_DEADLINE_S))
        self._greeted = True
        return answers

    def _collect(self, timeout_s: float) -> list[Frame]:
        deadline = time.monotonic() + timeout_s
        answers: dict[int, Frame] = {}
        while len(answers) < len(self._processes):
            try:
                ticket, *parts = self._socket.recv_multipart()
            except zmq.Again:
                ticket = b""
            if (number := self._numbers.get(ticket)) is not None:
                try:
                    answers[number] = decode(parts[0])
                except ValueError as error:
                    raise TransportError(f"agent {number} sent a malformed frame: {error}") from error
                continue
            for number, process in enumerate(self._processes):
                if process.poll() is not None:
                    raise TransportError(f"the process of agent {number} ended with code {process.returncode}")
                if number not in answers and time.monotonic() > deadline:
                    raise TransportError(
                        f"agent {number} did not answer within {timeout_s:g} s; "
                        "raise controller.timeout if it needs longer"
                    )
        return [answers[number] for number in range(len(answers))]

    def close(self) -> None:
        for process in self._processes:
            assert process.stdin is not None
            process.stdin.close()
        deadline = time.monotonic() + STOP_DEADLINE_S
        for process in self._processes:
            try:
                process.wait(max(deadline - time.monotonic(), 0))
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait(STOP_DEADLINE_S)
        self._context.destroy()
