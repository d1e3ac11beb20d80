"""The frames that a run and a node exchange, and their encoding. docs/protocol.md describes both."""

from typing import Annotated, Any, TypeAlias

import msgspec
import numpy as np

from agents.grid.areas import Area
from agents.interface.controller import Event, Message, Observation

VERSION = 2
MAX_FRAME_BYTES = 255 * 2**20
"""A little less than an MQTT packet can hold."""
MAX_PARTS = 4096
_ARRAY = 1
_DTYPES = {name: np.dtype(name) for name in ("|b1", "<i8", "<f4", "<f8", "<c16")}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}

Arrays: TypeAlias = dict[str, np.ndarray]


class Setup(msgspec.Struct, tag=True):
    """The order to create an agent.

    If the run has the class, `fingerprint` is the checksum of its file, and `modules` has those of its imports.
    """

    kind: str
    area: Area
    params: dict[str, Any]
    fingerprint: str = ""
    modules: dict[str, str] = {}


class Turn(msgspec.Struct, tag=True):
    """The order to run one round. Without an observation, the last one is used. `reset` first clears the state."""

    observation: Observation | None
    inbox: list[Message]
    reset: bool = False
    round: int | None = None
    """The round's number, which may skip some after an `idle` Reply. None means the next one."""


class Ready(msgspec.Struct, tag=True):
    """The answer to a Setup: the number of message rounds, and the forecasts that the agent needs."""

    rounds: int = 0
    forecasts: tuple[str, ...] = ()
    copies: Annotated[int, msgspec.Meta(ge=0)] = 0
    """How many times its measurements and set-points are sent. With 0, the run decides."""


class Reply(msgspec.Struct, tag=True):
    """The answer to a Turn: a `Decision` without its state."""

    outbox: dict[int, Arrays] = {}
    setpoints: Arrays = {}
    events: list[Event] = []
    estimates: Arrays = {}
    idle: bool = False
    wake_round: int = 0


class Failure(msgspec.Struct, tag=True):
    """The answer of an agent that raised an exception or broke the interface."""

    reason: str
    traceback: str = ""


Order: TypeAlias = Setup | Turn
Answer: TypeAlias = Ready | Reply | Failure


class Hello(msgspec.Struct, tag=True):
    """An idle node offers one session. No later version may change the first two fields."""

    version: int
    session: str
    kinds: list[str] = []
    software: str = ""
    parts: bool = False
    """Whether it can take a Request in parts."""


class Request(msgspec.Struct, tag=True, omit_defaults=True):
    """`state` goes with a Setup that restores an agent. `save` asks for the state as it is before this order."""

    run: str
    session: str
    seq: int
    order: Order
    save: bool = False
    state: Arrays | None = None
    parts: bool = False
    """With a Setup: whether the run can take this session's Responses in parts."""


class Response(msgspec.Struct, tag=True, omit_defaults=True):
    """A node's answer to the Request with the same `seq`. It has the `state` if the Request asked for it."""

    run: str
    session: str
    seq: int
    answer: Answer
    state: Arrays | None = None


class Beat(msgspec.Struct, tag=True):
    """The run's heartbeat, with its latest `seq`. The node returns it, and says whether it is at work."""

    run: str
    session: str
    seq: int
    busy: bool = False


class Bye(msgspec.Struct, tag=True):
    """From either side: there is no such session any more."""

    run: str
    session: str
    reason: str = ""


class Part(msgspec.Struct, tag=True):
    """A piece of an encoded Request or Response, whose `run`, `session` and `seq` it repeats."""

    run: str
    session: str
    seq: int
    index: Annotated[int, msgspec.Meta(ge=0)]
    count: Annotated[int, msgspec.Meta(ge=1, le=MAX_PARTS)]
    data: bytes


Frame: TypeAlias = Hello | Request | Response | Beat | Bye | Part


def plain_array(value: Any) -> np.ndarray:
    """A read-only copy in a type that the wire carries, so that every transport hands over the same."""
    if type(value) is np.ndarray and value.dtype in _NAMES:
        if value.base is not None or (flags := value.flags).writeable or not flags.c_contiguous:
            value = value.copy()
            value.setflags(write=False)
        return value
    array = np.array(value, order="C")
    if array.dtype not in _NAMES:
        wider = {"b": bool, "i": np.int64, "u": np.int64, "f": np.float64, "c": np.complex128}
        if array.dtype.kind not in wider:
            raise TypeError(f"{value!r:.60} is not a number or an array of numbers")
        array = array.astype(wider[array.dtype.kind])
    array.setflags(write=False)
    return array


def _pack(value: Any) -> Any:
    if type(value) is not np.ndarray or value.dtype not in _NAMES:
        if isinstance(value, np.generic):
            return value.item()
        value = plain_array(value)
    return _Ext(_ARRAY, _array_encoder.encode((_NAMES[value.dtype], value.shape, value.tobytes())))


def _unpack(code: int, data: memoryview) -> np.ndarray:
    dtype, shape, raw = _array_decoder.decode(data)
    if code != _ARRAY or dtype not in _DTYPES:
        raise ValueError(f"unknown array type {dtype!r:.20}")
    array = np.frombuffer(raw, _DTYPES[dtype])
    return array if array.shape == shape else array.reshape(shape)


def _expect_array(kind: type, value: Any) -> np.ndarray:
    if not isinstance(value, np.ndarray):
        raise TypeError("expected an array")
    return value


_Ext = msgspec.msgpack.Ext
_array_encoder = msgspec.msgpack.Encoder()
_array_decoder = msgspec.msgpack.Decoder(tuple[str, tuple[int, ...], bytes])
_encoder = msgspec.msgpack.Encoder(enc_hook=_pack)
_decoder = msgspec.msgpack.Decoder(Frame, ext_hook=_unpack, dec_hook=_expect_array)
_answer_decoder = msgspec.msgpack.Decoder(Answer, ext_hook=_unpack, dec_hook=_expect_array)
_order_decoder = msgspec.msgpack.Decoder(Order, ext_hook=_unpack, dec_hook=_expect_array)


def encode(frame: Frame | Order | Answer) -> bytes:
    """A frame, order or answer as MessagePack."""
    return _encoder.encode(frame)


def decode(data: bytes) -> Frame:
    """The frame in `data`. Raises ValueError if it is none."""
    if len(data) > MAX_FRAME_BYTES:
        raise ValueError(f"it is larger than {MAX_FRAME_BYTES} bytes")
    try:
        return _decoder.decode(data)
    except (msgspec.DecodeError, RecursionError, OverflowError, TypeError) as error:
        raise ValueError(str(error)) from error


def as_sent(order: Order) -> Order:
    """The read-only copy that a node would get."""
    return _order_decoder.decode(encode(order))


def decode_answer(data: bytes) -> Answer:
    """The answer that `encode` has encoded."""
    return _answer_decoder.decode(data)
