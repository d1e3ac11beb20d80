"""Saves and restores a recorder's running totals, so that an endless run's summary needs none of the deleted parts.

A class lists in `ACCUMULATED` the attributes that change with the steps. Each is an array, a number, None, text, a
list of arrays, a dict of arrays, or an object that has such a list itself.
"""

from typing import Any

import msgspec
import numpy as np


def dump_sums(owner: object) -> bytes:
    """The accumulated attributes of `owner`, as MessagePack."""
    return msgspec.msgpack.encode(_plain(owner), enc_hook=lambda value: np.asarray(value).tolist())


def load_sums(owner: object, content: bytes) -> None:
    """Gives a new `owner` the attributes from `dump_sums`. Raises ValueError if they do not fit it."""
    try:
        _restored(owner, msgspec.msgpack.decode(content))
    except (KeyError, TypeError) as error:
        raise ValueError(f"the checkpoint is damaged ({error!r})") from error


def _plain(value: Any) -> Any:
    if names := getattr(value, "ACCUMULATED", None):
        return {name: _plain(getattr(value, name)) for name in names}
    if isinstance(value, dict):
        return {name: _plain(each) for name, each in value.items()}
    return value.tobytes() if isinstance(value, np.ndarray) else value


def _restored(value: Any, plain: Any) -> Any:
    """Restores `value` from its plain form. Arrays are filled in place, as the compiled kernel has their addresses."""
    if names := getattr(value, "ACCUMULATED", None):
        for name in names:
            setattr(value, name, _restored(getattr(value, name), plain[name]))
    elif isinstance(value, dict):
        for name, each in value.items():
            _restored(each, plain[name])
    elif isinstance(value, np.ndarray):
        value[...] = np.frombuffer(plain, value.dtype).reshape(value.shape)
    else:
        return plain
    return value
