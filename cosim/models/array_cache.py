"""Keeps what is slow to make, such as a grid's tables, as plain arrays in the user's cache folder.

An entry's name is a hash of its key, of all our sources and of the libraries' versions, so it is never stale. Entries
are MessagePack with a checksum, and hold no code. Only their owner can read them.
"""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np

from cosim.core.cache import private_folder, read_cached, remove_cached, write_cached
from cosim.results.libraries import library_versions

MAX_BYTES = 2**30
MAX_ENTRIES = 2000
"""Past either limit, the entries that were used longest ago are removed."""

PACKAGES = [Path(__file__).parents[2] / name for name in ("agents", "cosim")]

Value = TypeVar("Value")


def cached(key: object, kind: Any, make: Callable[[], Value], keep: Callable[[Value], bool] = lambda _: True) -> Value:
    """The stored value of `key`, or else the one from `make`, which is stored if `keep` allows.

    `key` is plain data, and has every input of `make`. `kind` is the value's type. Both ways give equal arrays, in C
    order.
    """
    path = _entry(key)
    if path is not None and (content := read_cached(path)) is not None:
        with suppress(OSError):
            os.utime(path)
        return _decoder(kind).decode(content)
    value = make()
    content = _encoder.encode(value)
    # A module that was changed and then imported must not write under the old sources' name.
    if path is not None and keep(value) and _sources_hash() == _SOURCES:
        write_cached(path, content)
        _prune(path.parent)
    return _decoder(kind).decode(content)


def _entry(key: object) -> Path | None:
    """The file of a key. None if there is no folder that belongs to this user alone."""
    if (folder := private_folder("arrays")) is None:
        return None
    return folder / f"{hashlib.sha256(_encoder.encode((_SOURCES, library_versions(), key))).hexdigest()}.arrays"


def _prune(folder: Path) -> None:
    entries = []
    for path in folder.glob("*.arrays"):
        with suppress(OSError):  # Another process may have removed it.
            status = path.stat()
            entries.append((status.st_mtime_ns, status.st_size, path))
    total = 0
    for number, (_, size, path) in enumerate(sorted(entries, reverse=True)):
        total += size
        if total > MAX_BYTES or number >= MAX_ENTRIES:
            remove_cached(path)


def _sources_hash() -> bytes:
    digest = hashlib.sha256()
    for package in PACKAGES:
        for folder, inner, names in os.walk(package):
            inner[:] = sorted(set(inner) - {"__pycache__"})
            for name in sorted(name for name in names if name.endswith(".py")):
                with suppress(OSError), open(os.path.join(folder, name), "rb") as source:
                    digest.update(name.encode() + source.read())
    return digest.digest()


def _pack(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "biufc":
        raise TypeError(f"a {type(value).__name__} is not plain data")
    return value.dtype.str, value.shape, value.tobytes()


def _unpack(_: type, packed: Any) -> np.ndarray:
    dtype, shape, content = packed
    return np.frombuffer(content, dtype).reshape(shape).copy()


@cache
def _decoder(kind: Any) -> msgspec.msgpack.Decoder:
    return msgspec.msgpack.Decoder(kind, dec_hook=_unpack)


_encoder = msgspec.msgpack.Encoder(enc_hook=_pack)
_SOURCES = _sources_hash()
