"""The link and transport layers of one end of a connection: bytes in, application fragments out. It does no I/O."""

import math
from collections.abc import Callable, Iterator

from dnp3.core.enums import LinkFunctionCode as Function
from dnp3.datalink import builder
from dnp3.datalink.frame import DATA_BLOCK_SIZE, HEADER_SIZE, DataLinkFrame
from dnp3.datalink.parser import FrameParser
from dnp3.transport.reassembler import Reassembler, ReassemblyError
from dnp3.transport.segment import TransportSegment
from dnp3.transport.segmenter import Segmenter

FRAGMENT_BYTES = 2048
"""The largest application fragment that is sent or accepted."""


class Link:
    """One end of a DNP3 link.

    It sends without link-layer confirmation, as IEEE 1815 specifies for TCP. It confirms a frame if the other end
    requests that.
    """

    def __init__(
        self, own: int, other: int, is_master: bool, send: Callable[[bytes], None], drop: Callable[[str], None]
    ) -> None:
        """`own` and `other` are link addresses. `send` puts bytes on the wire, and `drop` is told what is discarded."""
        self._route, self._send, self._drop = (other, own, is_master), send, drop
        self._parser, self._segmenter, self._reassembler = FrameParser(), Segmenter(), Reassembler(FRAGMENT_BYTES)
        self._frame_count_bit: bool | None = None
        """The frame count bit (FCB) of the next confirmed frame. None until the other end has reset the link."""
        self.frames = 0
        """How many valid frames have come from the other end."""

    def send(self, fragment: bytes) -> None:
        segments = self._segmenter.segment(fragment)
        frames = (builder.build_unconfirmed_user_data(*self._route, segment.to_bytes()) for segment in segments)
        self._send(b"".join(frame.to_bytes() for frame in frames))

    def request_status(self) -> None:
        """Sends the keep-alive message, which every station must answer."""
        self._send(builder.build_request_link_status(*self._route).to_bytes())

    def receive(self, chunk: bytes) -> Iterator[bytes]:
        """The fragments that `chunk` completes."""
        offered = self._parser.bytes_buffered + len(chunk)
        frames = list(self._parser.feed(chunk))
        if skipped := offered - self._parser.bytes_buffered - sum(map(_size, frames)):
            self._drop(f"{skipped} bytes that are not a DNP3 frame, or have a wrong checksum")
        for frame in frames:
            source, destination = frame.header.source, frame.header.destination
            if (source, destination) != self._route[:2]:
                self._drop(
                    f"a frame from link address {source} to {destination}, not from {self._route[0]} to "
                    f"{self._route[1]}; check `master_address` and `outstation_address`"
                )
                continue
            self.frames += 1
            if frame.header.control.prm and self._has_new_data(frame) and (fragment := self._reassemble(frame)):
                yield fragment

    def _has_new_data(self, frame: DataLinkFrame) -> bool:
        """Sends the link layer's answer to a frame, if one is due. Returns whether the frame has new user data."""
        control = frame.header.control
        match control.function_code:
            case Function.PRI_UNCONFIRMED_USER_DATA:
                return True
            case Function.PRI_REQUEST_LINK_STATUS:
                answer = builder.build_link_status(*self._route)
            case Function.PRI_RESET_LINK_STATE:
                self._frame_count_bit, answer = True, builder.build_ack(*self._route)
            case Function.PRI_CONFIRMED_USER_DATA | Function.PRI_TEST_LINK_STATE if self._frame_count_bit is not None:
                is_new, self._frame_count_bit = control.fcb == self._frame_count_bit, not control.fcb
                self._send(builder.build_ack(*self._route).to_bytes())
                return is_new and control.function_code == Function.PRI_CONFIRMED_USER_DATA
            case function:
                self._drop(f"a frame with link function {function}, which is unknown or needs a reset of the link")
                answer = builder.build_nack(*self._route)
        self._send(answer.to_bytes())
        return False

    def _reassemble(self, frame: DataLinkFrame) -> bytes:
        try:
            segment = TransportSegment.from_bytes(frame.user_data)
            if not (segment.is_first or self._reassembler.segments_buffered):
                raise ReassemblyError("it continues no fragment")
            fragment = self._reassembler.add(segment)
        except (ValueError, ReassemblyError) as error:
            self._drop(f"a bad transport segment ({error})")
            return b""
        return fragment.data if fragment else b""


def _size(frame: DataLinkFrame) -> int:
    """A frame's size on the wire in bytes, with a checksum after each block."""
    return HEADER_SIZE + len(frame.user_data) + 2 * math.ceil(len(frame.user_data) / DATA_BLOCK_SIZE)
