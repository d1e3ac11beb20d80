"""What a run and an agent say to each other, and its encoding. Nothing here touches a socket."""

from typing import Any, TypeAlias

import msgspec
import numpy as np

from agents.areas import Area
from agents.controller import Event, Message, Observation

VERSION = 1
MAX_FRAME_BYTES = 256 * 2**20
_ARRAY = 1
_DTYPES = {"|b1", "<i8", "<f4", "<f8", "<c16"}


class Hello(msgspec.Struct, tag=True):
    """Agent to run: it is there."""

    version: int


class Setup(msgspec.Struct, tag=True):
    """Run to agent: what to be."""

    kind: str
    area: Area
    params: dict[str, Any]


class Ready(msgspec.Struct, tag=True):
    rounds: int
    forecasts: tuple[str, ...]


class Turn(msgspec.Struct, tag=True):
    """Run to agent: one round. Only the first of a control period has the observation."""

    observation: Observation | None
    inbox: list[Message]


class Reply(msgspec.Struct, tag=True):
    outbox: dict[int, dict[str, np.ndarray]]
    setpoints: dict[str, np.ndarray]
    events: list[Event]
    estimates: dict[str, np.ndarray] = {}


class Failure(msgspec.Struct, tag=True):
    reason: str
    traceback: str = ""


Frame: TypeAlias = Hello | Setup | Ready | Turn | Reply | Failure


def plain_array(value: Any) -> np.ndarray:
    """A read-only copy in a type that the wire carries, so that every transport hands over the same."""
    frozen = type(value) is np.ndarray and value.base is None and not value.flags.writeable
    if frozen and value.flags.c_contiguous and value.dtype.str in _DTYPES:
        return value
    array = np.array(value, order="C")
    if array.dtype.str not in _DTYPES:
        wider = {"b": bool, "i": np.int64, "u": np.int64, "f": np.float64, "c": np.complex128}
        if array.dtype.kind not in wider:
            raise TypeError(f"{value!r:.60} is not a number or an array of numbers")
        array = array.astype(wider[array.dtype.kind])
    array.flags.writeable = False
    return array


def _pack(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    array = value if isinstance(value, np.ndarray) and value.dtype.str in _DTYPES else plain_array(value)
    return msgspec.msgpack.Ext(_ARRAY, msgspec.msgpack.encode((array.dtype.str, array.shape, array.tobytes())))


def _unpack(code: int, data: memoryview) -> np.ndarray:
    dtype, shape, raw = _array_decoder.decode(data)
    if code != _ARRAY or dtype not in _DTYPES:
        raise ValueError(f"unknown array type {dtype!r:.20}")
    return np.frombuffer(raw, dtype).reshape(shape)


def _expect_array(kind: type, value: Any) -> np.ndarray:
    if not isinstance(value, np.ndarray):
        raise TypeError("expected an array")
    return value


_array_decoder = msgspec.msgpack.Decoder(tuple[str, tuple[int, ...], bytes])
_encoder = msgspec.msgpack.Encoder(enc_hook=_pack)
_decoder = msgspec.msgpack.Decoder(Frame, ext_hook=_unpack, dec_hook=_expect_array)


def encode(frame: Frame) -> bytes:
    return _encoder.encode(frame)


def decode(data: bytes) -> Frame:
    """Raises ValueError if `data` is not a frame."""
    try:
        return _decoder.decode(data)
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from error
