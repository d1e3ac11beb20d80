"""Messages between a worker and its child process. Each is prefixed with its length in bytes."""

from typing import IO


def send(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(len(message).to_bytes(8, "little") + message)
    pipe.flush()


def receive(pipe: IO[bytes]) -> bytes | None:
    """The next message, or None if the other side has closed the pipe."""
    size = int.from_bytes(head := pipe.read(8), "little")
    return message if len(head) == 8 and len(message := pipe.read(size)) == size else None
