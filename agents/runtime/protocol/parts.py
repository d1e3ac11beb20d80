"""Large frames in parts, for brokers that limit the size of a packet."""

from agents.runtime.protocol.frames import MAX_FRAME_BYTES, Part, Request, Response, decode, encode

PART_BYTES = 2**20
"""Well below the 2,000,000 bytes that mosquitto 2.1 allows by default."""


def split(frame: Request | Response, data: bytes) -> list[bytes]:
    """The messages that carry `data`, which is the encoded `frame`. A small one stays whole."""
    if len(data) <= PART_BYTES:
        return [data]
    starts = range(0, len(data), PART_BYTES)
    return [
        encode(Part(frame.run, frame.session, frame.seq, index, len(starts), data[start : start + PART_BYTES]))
        for index, start in enumerate(starts)
    ]


class Assembler:
    """Collects the parts of one frame at a time, in any order, and never holds more than MAX_FRAME_BYTES."""

    def __init__(self) -> None:
        self._begin(None)

    def _begin(self, frame: tuple[int, int] | None) -> None:
        self._frame, self._size = frame, 0
        self._parts: dict[int, bytes] = {}

    def add(self, part: Part) -> Request | Response | None:
        """The frame, once this part completes it. Raises ValueError if the parts make none."""
        if part.index >= part.count:
            raise ValueError(f"there is no part {part.index} among {part.count}")
        if self._frame != (part.seq, part.count):
            self._begin((part.seq, part.count))
        if part.index in self._parts:
            return None
        if self._size + len(part.data) > MAX_FRAME_BYTES:
            self._begin(None)
            raise ValueError(f"its parts are larger than {MAX_FRAME_BYTES} bytes")
        self._parts[part.index], self._size = part.data, self._size + len(part.data)
        if len(self._parts) < part.count:
            return None
        data = b"".join(self._parts[index] for index in range(part.count))
        self._begin(None)
        if not isinstance(frame := decode(data), Request | Response):
            raise ValueError("only a Request or a Response may come in parts")
        return frame
