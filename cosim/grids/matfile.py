"""MATLAB's binary files. SciPy reads them, after a check of the sizes and types, which it does not validate."""

import io
import math
import struct
import zlib
from collections.abc import Iterator
from typing import Any

import scipy.io

from cosim.grids.errors import MAX_BYTES, GridFileError, limit_size

SAVE_AGAIN = "in MATLAB, run save('case.mat', 'mpc', '-v7')"
_MAX_DEPTH = 64
_MATRIX, _COMPRESSED = 14, 15
_DATA_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
_CONTAINERS, _TEXT, _SPARSE, _NUMBERS = (1, 2, 3), 4, 5, range(6, 16)


def case_fields(content: bytes) -> dict[str, Any]:
    """The fields of the struct `mpc`."""
    order = {b"\0\1IM": "<", b"\1\0MI": ">"}.get(content[124:128])
    if order is None:
        raise GridFileError(f"not a MAT-file of version 5 to 7 (7.3 is not read); {SAVE_AGAIN}")
    size = 0
    for kind, body in _elements(memoryview(content)[128:], order, padded=False):
        if kind == _COMPRESSED:
            body = _unpacked(body, size)
            kind, body = next(_elements(body, order))
        size += len(body)
        _verify(kind, body, order, 0)
    case = scipy.io.loadmat(io.BytesIO(content), variable_names=["mpc"], simplify_cells=True).get("mpc")
    if not isinstance(case, dict):
        raise GridFileError(
            f"it holds no struct mpc, as a version 2 case does; set mpc = loadcase(FILE) and, {SAVE_AGAIN}"
        )
    return case


def _unpacked(body: memoryview, before: int) -> memoryview:
    unpacked = zlib.decompressobj().decompress(body, MAX_BYTES + 1 - before)
    limit_size(before + len(unpacked), "unpacked, the file")
    return memoryview(unpacked)


def _elements(data: memoryview, order: str, padded: bool = True) -> Iterator[tuple[int, memoryview]]:
    at = 0
    while at < len(data):
        kind, size = struct.unpack_from(f"{order}II", data, at)
        if kind >> 16:
            # Up to four bytes of data share the tag's eight.
            yield kind & 0xFFFF, data[at + 4 : at + 4 + min(kind >> 16, 4)]
            at += 8
            continue
        if at + 8 + size > len(data):
            raise GridFileError(f"the file is cut short or damaged; {SAVE_AGAIN}")
        yield kind, data[at + 8 : at + 8 + size]
        at += 8 + size + (-size % 8 if padded else 0)


def _verify(kind: int, body: memoryview, order: str, depth: int) -> None:
    """SciPy allocates whatever shape an array claims, and crashes the process on an unknown or misplaced type."""
    if kind != _MATRIX or depth > _MAX_DEPTH:
        raise GridFileError(f"the file is damaged, or nested more than {_MAX_DEPTH} levels deep; {SAVE_AGAIN}")
    if not len(body):
        return
    parts = list(_elements(body, order))
    flags = struct.unpack_from(f"{order}I", parts[0][1])[0]
    array, pieces = flags & 0xFF, 2 if flags & 0x800 else 1
    data = sum(kind in _DATA_TYPES for kind, _ in parts)
    valid = len(parts[0][1]) == 8
    if array in (*_CONTAINERS, _TEXT):
        shape = struct.unpack(f"{order}{len(parts[1][1]) // 4}I", parts[1][1])
        valid &= len(shape) >= 2 and math.prod(shape) <= len(body)
    if array in (_TEXT, _SPARSE, *_NUMBERS):
        valid &= data == len(parts) == 3 + pieces + 2 * (array == _SPARSE)
    if not valid:
        raise GridFileError(f"an array in the file is damaged; {SAVE_AGAIN}")
    for kind, part in parts:
        if kind not in _DATA_TYPES:
            _verify(kind, part, order, depth + 1)
