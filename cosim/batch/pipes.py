"""Messages between a worker and its own process, each after its length."""

from typing import IO


def send(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(len(message).to_bytes(8, "little") + message)
    pipe.flush()


def receive(pipe: IO[bytes]) -> bytes | None:
    """None if the other side has ended."""
    size = int.from_bytes(head := pipe.read(8), "little")
    return message if len(head) == 8 and len(message := pipe.read(size)) == size else None
