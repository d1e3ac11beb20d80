"""One client's connection to our server: its frames, and which requests it may make before it is trusted."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from asyncua import Server, ua
from asyncua.common.utils import Buffer, ServiceError
from asyncua.server.uaprocessor import UaProcessor
from asyncua.ua.ua_binary import header_from_binary

from hil.drivers.opcua.certificates import Certificates, thumbprint
from hil.drivers.opcua.frames import HEAD, TO_SERVER, fault_in

LOGIN_S = 30.0
"""How long a connection may be open without a session."""
_DISCOVERY = {
    ua.ObjectIds.FindServersRequest_Encoding_DefaultBinary,
    ua.ObjectIds.GetEndpointsRequest_Encoding_DefaultBinary,
    ua.ObjectIds.CloseSecureChannelRequest_Encoding_DefaultBinary,
}
_REGISTRATION = {
    ua.ObjectIds.RegisterServerRequest_Encoding_DefaultBinary,
    ua.ObjectIds.RegisterServer2Request_Encoding_DefaultBinary,
}
_ROUTINE = {ua.StatusCodes.BadNoSubscription, ua.StatusCodes.BadSessionIdInvalid, ua.StatusCodes.BadMessageNotAvailable}
"""The errors that a correct client gets as it disconnects or reconnects. They cause no warning."""


class Channel(UaProcessor):
    """The library's handler of a connection, with limits on frames, and with the security that the scenario asks for.

    By itself, the library gives a session to a channel without security, even if it offers no such endpoint.
    """

    def __init__(
        self,
        server: Server,
        writer: asyncio.StreamWriter,
        certificates: Certificates | None,
        warn: Callable[[str], None],
    ) -> None:
        super().__init__(server.iserver, writer.transport, server.limits)
        self.set_policies(server._policies)
        self._writer, self._certificates, self._warn = writer, certificates, warn
        self._max_frame_bytes = server.limits.max_recv_buffer

    async def serve(self, reader: asyncio.StreamReader) -> None:
        """Answers requests until the connection must end. Its session ends with it. Raises OSError or EOFError."""
        login_until_s = time.monotonic() + LOGIN_S
        try:
            while True:
                if self.session is not None and self.session.is_activated():
                    wait_s, login_until_s = self.session.session_timeout, time.monotonic() + LOGIN_S
                elif (wait_s := login_until_s - time.monotonic()) <= 0:
                    return
                async with asyncio.timeout(wait_s):
                    if not await self._handle_frame(reader):
                        return
                    await self._writer.drain()
                # Reading does not yield while frames are queued, and other connections must get their turn.
                await asyncio.sleep(0)
        finally:
            if self.session is not None:
                await self.session.close_session()
            await self.close()

    async def forward_publish_response(self, result: ua.PublishResult, requestdata: Any) -> None:
        await super().forward_publish_response(result, requestdata)
        self.session.note_published(result)

    async def _handle_frame(self, reader: asyncio.StreamReader) -> bool:
        """Returns whether the connection goes on."""
        kind, _, size = HEAD.unpack(head := await reader.readexactly(HEAD.size))
        if fault := fault_in(head, TO_SERVER, self._max_frame_bytes):
            self._warn(f"sent {fault}")
            return False
        frame = Buffer(head + await reader.readexactly(size - HEAD.size))
        try:
            goes_on = await self.process(header_from_binary(frame), frame)
        except Exception as error:  # The library raises all kinds for a frame that it cannot read.
            self._warn(f"sent a frame that is not valid: {error!r:.120}")
            return False
        if not goes_on and kind != b"CLO" and (kind != b"MSG" or self._connection.is_open()):
            self._warn("sent a message that is past the limits, or out of order")
        return bool(goes_on)

    async def _process_message(self, typeid: ua.NodeId, requesthdr: Any, seqhdr: Any, body: Buffer) -> bool:
        request, why = typeid.Identifier if typeid.NamespaceIndex == 0 else None, ""
        try:
            if request in _REGISTRATION:
                raise ServiceError(ua.StatusCodes.BadServiceUnsupported)
            if request not in _DISCOVERY and (why := self._security_refusal()):
                raise ServiceError(ua.StatusCodes.BadSecurityChecksFailed)
            if request == ua.ObjectIds.CreateSessionRequest_Encoding_DefaultBinary and self.session is not None:
                await self.session.close_session()
                await self.close()
            return await super()._process_message(typeid, requesthdr, seqhdr, body)
        except (ServiceError, ua.UaStatusCodeError) as error:
            if error.code not in _ROUTINE:
                self._warn(f"was refused a request: {why or ua.StatusCode(error.code).name}")
            raise
        except Exception as error:
            self._warn(f"sent a request that is not valid: {error!r:.120}")
            raise ServiceError(ua.StatusCodes.BadDecodingError) from error

    def _security_refusal(self) -> str:
        """Why this channel may have no session. Empty if it may."""
        if self._certificates is None:
            return ""
        policy = self._connection.security_policy
        if not self._connection.is_open() or policy.Mode != ua.MessageSecurityMode.SignAndEncrypt:
            return "its messages are not signed and encrypted"
        if self._certificates.trusted and not self._certificates.match(policy.peer_certificate):
            return f"its certificate {thumbprint(policy.peer_certificate)} is not among the `trusted`"
        return ""
