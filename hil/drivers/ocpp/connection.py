"""OCPP's requests and answers on one WebSocket, at either end. Each is checked against OCPP's JSON schemas."""

import asyncio
import logging
import uuid
from collections.abc import Callable, Container
from contextlib import suppress

from ocpp.exceptions import OCPPError
from ocpp.messages import Call, CallError, CallResult, MessageType, get_validator, unpack
from websockets.asyncio.connection import Connection as WebSocket
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode

from hil.driver import DeviceError, LinkLost
from hil.drivers.ocpp.messages import Payload

MAX_MESSAGE_BYTES = 2**17
"""A longer message is dropped."""
MAX_FRAME_BYTES = 2**23
"""A longer WebSocket message is not received, and ends its connection."""
SILENT_LOGGER = logging.Logger("websockets", logging.CRITICAL + 1)
"""Silences the `websockets` library, whose errors become the device's warnings instead."""
_BAD_FRAMES = (CloseCode.PROTOCOL_ERROR, CloseCode.INVALID_DATA, CloseCode.MESSAGE_TOO_BIG)


class Refused(DeviceError):
    """The other end has answered a request with an error, or with an answer that is not valid."""


class Connection:
    """One end of an OCPP connection. All its methods run in one event loop."""

    def __init__(
        self,
        websocket: WebSocket,
        actions: Container[str],
        answer: Callable[[str, Payload], Payload],
        warn: Callable[[str], None],
    ) -> None:
        """`answer` gets each valid request that is one of `actions`, and `warn` why a message was dropped."""
        self.websocket, self._actions, self._answer, self._warn = websocket, actions, answer, warn
        self.version = str(websocket.subprotocol).removeprefix("ocpp")
        self._one_at_a_time = asyncio.Lock()
        self._awaited: dict[str, asyncio.Future[CallResult | CallError | None]] = {}

    async def serve(self) -> None:
        """Handles the other end's messages until the connection is closed."""
        try:
            while True:
                if (reply := self._reply_to(await self.websocket.recv())) is not None:
                    await self.websocket.send(reply.to_json())
                # `recv` does not yield while messages are queued, and other connections must get their turn.
                await asyncio.sleep(0)
        except ConnectionClosed as closed:
            if closed.sent and not closed.rcvd_then_sent and closed.sent.code in _BAD_FRAMES:
                self._warn(f"a WebSocket frame ended the connection: {closed.sent.reason}")
        finally:
            while self._awaited:
                self._deliver(next(iter(self._awaited)), None)

    async def call(self, action: str, payload: Payload) -> Payload:
        """Sends a request and returns its answer. The caller sets the deadline. Raises LinkLost or Refused."""
        async with self._one_at_a_time:
            request, reply = Call(str(uuid.uuid4()), action, payload), None
            self._awaited[request.unique_id] = future = asyncio.get_running_loop().create_future()
            try:
                with suppress(ConnectionClosed):
                    await self.websocket.send(request.to_json())
                    reply = await future
            finally:
                self._awaited.pop(request.unique_id, None)
        if reply is None:
            raise LinkLost("the connection is closed")
        if isinstance(reply, CallError):
            raise Refused(f"{action} was answered with the error {reply.error_code!r:.60}")
        if violation := self._violation(MessageType.CallResult, action, reply.payload):
            self._warn(message := f"the answer to {action} is not valid: {violation}")
            raise Refused(message)
        return reply.payload

    def _reply_to(self, text: str | bytes) -> CallResult | CallError | None:
        if len(text) > MAX_MESSAGE_BYTES:
            self._warn(f"a message of {len(text)} bytes is past the limit of {MAX_MESSAGE_BYTES}")
            return None
        try:
            message = unpack(text)
        except (OCPPError, ValueError, RecursionError):
            message = None
        if message is None or not isinstance(message.unique_id, str):
            self._warn(f"a message is not OCPP: {text[:60]!r}")
        elif isinstance(message, Call):
            return self._answered(message)
        elif message.unique_id in self._awaited:
            self._deliver(message.unique_id, message)
        else:
            self._warn("an answer came late, or to no request")
        return None

    def _answered(self, request: Call) -> CallResult | CallError:
        if not isinstance(request.action, str) or request.action not in self._actions:
            code, why = "NotImplemented", f"the request {request.action!r:.60} is not supported"
        elif violation := self._violation(MessageType.Call, request.action, request.payload):
            code = "FormationViolation" if self.version == "1.6" else "FormatViolation"
            why = f"a {request.action} is not valid: {violation}"
        else:
            return request.create_call_result(self._answer(request.action, request.payload))
        self._warn(why)
        return CallError(request.unique_id, code, why, {})

    def _deliver(self, unique_id: str, reply: CallResult | CallError | None) -> None:
        if not (future := self._awaited.pop(unique_id)).done():
            future.set_result(reply)

    def _violation(self, kind: int, action: str, payload: object) -> str:
        """What breaks the schema, if anything. Many chargers send texts that are too long, which does no harm.

        `multipleOf` is left out, as binary floating point fails it for valid numbers such as 6.1.
        """
        try:
            errors = get_validator(kind, action, self.version).iter_errors(payload)
            error = next((each for each in errors if each.validator not in ("maxLength", "multipleOf")), None)
        except RecursionError:
            return "it is nested too deeply"
        return "" if error is None else f"{error.json_path:.60}: {error.message:.120}"
