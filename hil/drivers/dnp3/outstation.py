"""The application layer of an outstation, with its one master. It does no I/O, and times are monotonic seconds."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from dnp3.application.fragment import ObjectBlock, RequestFragment, TruncationReason
from dnp3.application.parser import ParseError, parse_request
from dnp3.application.qualifiers import get_prefix_size
from dnp3.core.enums import CommandStatus, FunctionCode
from dnp3.core.flags import IIN

from hil.drivers.commands import HeldCommands
from hil.drivers.dnp3 import objects
from hil.drivers.dnp3.database import Database, Value
from hil.drivers.dnp3.objects import CONFIRM, FINAL, FIRST, SEQUENCE, UNSOLICITED, Encoded
from hil.drivers.dnp3.reads import Part, Refused, as_events, chosen_by, parts_of
from hil.drivers.dnp3.settings import Dnp3Point, Dnp3Settings
from hil.points import RESET

CONFIRM_S, SELECT_S = 5.0, 10.0
"""The timeouts for the confirmation of a response, and for the operate after a select."""
_UNANSWERED = (6, 8, 10, 12, 33)
"""The functions that ask for no response."""
_CONTROLS = (FunctionCode.SELECT, FunctionCode.OPERATE, FunctionCode.DIRECT_OPERATE, FunctionCode.DIRECT_OPERATE_NO_ACK)
_OUTPUTS = {objects.BINARY_COMMAND: objects.BINARY_OUTPUT, objects.ANALOG_COMMAND: objects.ANALOG_OUTPUT}


@dataclass
class _Unconfirmed:
    """A response that waits for its confirmation."""

    control: int
    values: Sequence[Value]
    deadline_s: float
    following: Sequence[Part] = ()
    """The further fragments of a response that is not finished."""


class Outstation:
    """Answers requests from `database`. An event is kept until the master has confirmed it."""

    def __init__(self, settings: Dnp3Settings, database: Database, drop: Callable[[str], None]) -> None:
        """`drop` is called with the reason for each request that is refused."""
        self._settings, self._database, self._drop = settings, database, drop
        self._has_restarted, self._unsolicited_sequence = True, 0
        self._enabled: set[int] = set()
        """The classes that are reported unsolicited. A master need not enable them again when it reconnects."""
        self.commands: list[tuple[Dnp3Point, float]] = []
        """The accepted commands with their raw numbers, until the caller removes them."""
        self.connected()

    def connected(self) -> None:
        """Resets the state of the connection for a master that has just connected."""
        self._unconfirmed: _Unconfirmed | None = None
        self._deferred_read: bytes | None = None
        self._must_announce = self._settings.unsolicited is not False
        self._selection: tuple[int, bytes, float] | None = None
        """The sequence number and the objects that the operate must have, and its deadline."""
        self._last_control = b"", b""
        """The last request, if it was a control, and its response."""

    def answer(self, request: bytes, now_s: float) -> bytes:
        """The response to a fragment from the master. Empty if none is due."""
        if len(request) < 2 or request[0] & (FIRST | FINAL) != FIRST | FINAL or request[1] >= FunctionCode.RESPONSE:
            self._drop("a fragment that is not a request")
            return b""
        if request[1] == FunctionCode.CONFIRM:
            return self._confirm(request[0], now_s)
        if request == self._last_control[0]:  # The master has missed the response, and must not operate twice.
            return self._last_control[1]
        self._deferred_read, self._last_control = None, (b"", b"")
        if self._unconfirmed and not self._unconfirmed.control & UNSOLICITED:
            self._unconfirmed = None
        elif self._unconfirmed and self._unconfirmed.values and request[1] == FunctionCode.READ:
            # The read is deferred, as it would repeat the events of the unconfirmed unsolicited response.
            self._deferred_read, self._selection = request, None
            return b""
        try:
            response = self._carry_out(request, now_s)
        except Refused as error:
            self._drop(str(error))
            response = self._response(FIRST | FINAL | request[0] & SEQUENCE, error=error.indication)
        if request[1] in _UNANSWERED:
            return b""
        if request[1] in _CONTROLS:
            self._last_control = request, response
        return response

    def pending_response(self, now_s: float) -> bytes:
        """An unsolicited response, or the answer to a read that has waited for one. Empty if none is due."""
        if self._unconfirmed and now_s < self._unconfirmed.deadline_s:
            return b""
        self._unconfirmed = None
        if self._deferred_read:
            return self.answer(self._deferred_read, now_s)
        events = self._database.events(self._enabled) if self._enabled and not self._must_announce else []
        if not (events or self._must_announce):
            return b""
        part = next(parts_of(as_events(events)))
        control = FIRST | FINAL | CONFIRM | UNSOLICITED | self._unsolicited_sequence
        self._unsolicited_sequence = self._unsolicited_sequence + 1 & SEQUENCE
        self._unconfirmed = _Unconfirmed(control, part.values, now_s + CONFIRM_S)
        return self._response(control, part.body, part.values)

    def _confirm(self, control: int, now_s: float) -> bytes:
        # The empty unsolicited response counts as confirmed even if the answer to a read has been sent since.
        self._must_announce &= not control & UNSOLICITED
        waiting = self._unconfirmed
        if waiting is None or (control ^ waiting.control) & (UNSOLICITED | SEQUENCE):
            return b""
        self._unconfirmed = None
        self._database.deliver(waiting.values, now_s)
        return self._fragment(control + 1 & SEQUENCE, waiting.following, now_s) if waiting.following else b""

    def _carry_out(self, data: bytes, now_s: float) -> bytes:
        selection, self._selection, sequence = self._selection, None, data[0] & SEQUENCE
        request = _parsed(data)
        match function := request.header.function:
            case FunctionCode.READ:
                return self._fragment(FIRST | sequence, parts_of(chosen_by(request.objects, self._database)), now_s)
            case _ if function in _CONTROLS:
                return self._control(request, data[2:], selection, now_s)
            case FunctionCode.WRITE:
                if not all(map(_clears_restart, request.objects)):
                    raise Refused(
                        IIN.OBJECT_UNKNOWN, "a write of the time, or of another object that cannot be written"
                    )
                self._has_restarted &= not request.objects
            case FunctionCode.ENABLE_UNSOLICITED if self._settings.unsolicited is not False:
                self._enabled |= _classes(request.objects)
            case FunctionCode.DISABLE_UNSOLICITED:
                self._enabled -= _classes(request.objects)
            case _:
                raise Refused(IIN.NO_FUNC_CODE_SUPPORT, f"a request with the function {function.name}, which we lack")
        return self._response(FIRST | FINAL | sequence)

    def _fragment(self, control: int, parts: Iterable[Part], now_s: float) -> bytes:
        """The next fragment of the answer to a read."""
        part, *rest = parts
        if rest or part.has_events:
            control |= CONFIRM if rest else CONFIRM | FINAL
            self._unconfirmed = _Unconfirmed(control, part.values, now_s + CONFIRM_S, rest)
            return self._response(control, part.body, [*part.values, *(v for each in rest for v in each.values)])
        response = self._response(control | FINAL, part.body)
        self._database.deliver(part.values, now_s)
        return response

    def _control(
        self, request: RequestFragment, body: bytes, selection: tuple[int, bytes, float] | None, now_s: float
    ) -> bytes:
        """Answers with the request's own objects, each with its status."""
        function, common = request.header.function, CommandStatus.SUCCESS
        if function is FunctionCode.OPERATE:
            if selection is None or selection[:2] != (request.sequence, body):
                common = CommandStatus.NO_SELECT
            elif now_s > selection[2]:
                common = CommandStatus.TIMEOUT
        elif function is not FunctionCode.SELECT and self._settings.select:
            common = CommandStatus.NO_SELECT
        if not request.objects or not all(_is_command(block) for block in request.objects):
            raise Refused(IIN.OBJECT_UNKNOWN, "a control request that has no commands with their indices")
        if common:
            self._drop(
                f"a command that {'has no select before it' if common is CommandStatus.NO_SELECT else 'is late'}"
            )
        echo, accepted, is_faultless = bytearray(), list[tuple[Dnp3Point, float]](), True
        for block in request.objects:
            header, width = block.header, get_prefix_size(block.header.prefix_code)
            echo += header.to_bytes() + block.data[:width]
            for address, data in objects.objects_in(block):
                status = common or self._check(Encoded(header.group, header.variation, address, data), accepted)
                echo += address.to_bytes(width, "little") + data[:-1] + bytes([status])
                is_faultless &= not status
        if function is not FunctionCode.SELECT:
            self.commands += accepted
        elif is_faultless:
            self._selection = request.sequence + 1 & SEQUENCE, body, now_s + SELECT_S
        return self._response(FIRST | FINAL | request.sequence, bytes(echo))

    def _check(self, command: Encoded, accepted: list[tuple[Dnp3Point, float]]) -> CommandStatus:
        """Returns the status of one command, and adds a valid command to `accepted`."""
        group = _OUTPUTS[command.group]
        if (entry := self._database.groups.get(group, {}).get(command.address)) is None:
            self._drop(f"a command for {objects.NAMES[group]} {command.address}, which we do not have")
            return CommandStatus.NOT_SUPPORTED
        is_reset = entry.point.name == RESET and objects.is_pulse(command.group, command.data)
        if (raw := 1.0 if is_reset else objects.commanded(command.group, command.variation, command.data)) is None:
            self._drop(f"a command for {entry.point.title} that is not one latch on, latch off, close or trip")
            return CommandStatus.NOT_SUPPORTED
        if why := HeldCommands.refusal(entry.point, raw):
            self._drop(f"a command, as {why}")
            return CommandStatus.OUT_OF_RANGE
        accepted.append((entry.point, raw))
        return CommandStatus.SUCCESS

    def _response(self, control: int, body: bytes = b"", sent: Sequence[Value] = (), error: int = 0) -> bytes:
        indications = error | sum(1 << each for each in self._database.waiting_classes(sent))
        indications |= IIN.DEVICE_RESTART if self._has_restarted else 0
        indications |= IIN.EVENT_BUFFER_OVERFLOW if self._database.overflowed else 0
        function = FunctionCode.UNSOLICITED_RESPONSE if control & UNSOLICITED else FunctionCode.RESPONSE
        return bytes([control, function]) + int(indications).to_bytes(2, "little") + body


def _parsed(data: bytes) -> RequestFragment:
    try:
        request = parse_request(data)
    except ParseError:
        raise Refused(IIN.NO_FUNC_CODE_SUPPORT, f"a request with the unknown function {data[1]}") from None
    if request.truncation:
        is_unknown = request.truncation.reason is TruncationReason.UNKNOWN_WIDTH
        cause = request.truncation.reason.value.replace("_", " ")
        raise Refused(IIN.OBJECT_UNKNOWN if is_unknown else IIN.PARAMETER_ERROR, f"a malformed request ({cause})")
    if any(block.header.qualifier not in objects.QUALIFIERS for block in request.objects):
        raise Refused(IIN.PARAMETER_ERROR, "a request with a qualifier that we lack")
    return request


def _is_command(block: ObjectBlock) -> bool:
    return (
        block.header.group in _OUTPUTS and block.header.qualifier in objects.INDEXED and any(objects.objects_in(block))
    )


def _clears_restart(block: ObjectBlock) -> bool:
    header = block.header
    return (
        header.group == objects.INDICATIONS and header.qualifier <= 1 and [*objects.objects_in(block)] == [(7, b"\0")]
    )


def _classes(blocks: Sequence[ObjectBlock]) -> set[int]:
    if not all(block.header.group == objects.CLASS_DATA and 2 <= block.header.variation <= 4 for block in blocks):
        raise Refused(IIN.OBJECT_UNKNOWN, "a request for unsolicited responses of something other than an event class")
    return {block.header.variation - 1 for block in blocks}
