"""The named arrays on which the kernel works, and the table through which its machine code finds them."""

import copy
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from agents.grid.arrays import Floats, Signals

ADDRESS, LENGTH, STRIDE = range(3)
"""The rows of the table, which has a column for each array. The stride is the distance in bytes to the next step."""
SLOTS = 512
"""The number of columns of the table. It is fixed, so that a kernel with more arrays can call one with fewer."""
TABLE = {"table.address": np.dtype(np.int64), "table.stride": np.dtype(np.int64)}


def record_type(floats: str = "", complexes: str = "", ints: str = "", nodes: str = "", bools: str = "") -> np.dtype:
    """A record with these fields, whose names are separated by spaces. `nodes` are unsigned, which indexes faster."""
    kinds = {"c16": complexes, "f8": floats, "i8": ints, "u4": nodes, "?": bools}
    return np.dtype([(name, kind) for kind, names in kinds.items() for name in names.split()], align=True)


def records(dtype: np.dtype, count: int, table: object = None, **columns: Any) -> np.ndarray:
    """`count` records. Each field comes from `columns`, else from the attribute of `table`; without either it is 0."""
    made = np.zeros(count, dtype)
    for name in dtype.names or ():
        made[name] = columns.pop(name) if name in columns else getattr(table, name, 0)
    assert not columns, columns
    return made


def next_step(arrays: Any) -> None:
    """Move each array of the shape (steps, elements) on to its next row."""
    address, stride = arrays["table.address"], arrays["table.stride"]
    for k in range(len(address)):
        address[k] += stride[k]


class Columns:
    """Signals that lie one after another in one buffer, each with all its steps."""

    def __init__(self, types: Mapping[str, np.dtype], sizes: Mapping[str, int], prefix: str = "") -> None:
        """`sizes` has the number of elements for each key. The kernel knows a key by `prefix` + key."""
        names, lengths = list(types), np.array(list(sizes.values()), np.int64)
        assert all(types[prefix + key] == np.dtype(float) for key in sizes)
        self.prefix, self.sizes, self.total = prefix, sizes, int(lengths.sum())
        self.slots = np.array([names.index(prefix + key) for key in sizes])
        starts = lengths.cumsum() - lengths
        self.starts, self.lengths = starts, lengths
        self._parts = [(key, slice(at, at + sizes[key])) for key, at in zip(sizes, starts.tolist(), strict=True)]
        self._filled, self._empty = [x for x in self._parts if sizes[x[0]]], dict.fromkeys(sizes, np.zeros(0))

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self

    def of_step(self, buffer: Floats) -> dict[str, Floats]:
        """Views of the shape (elements,)."""
        views = self._empty.copy()
        for key, part in self._filled:
            views[key] = buffer[part]
        return views

    def of_block(self, buffer: Floats, steps: int) -> dict[str, Floats]:
        """Views of the shape (steps, elements)."""
        sizes = self.sizes
        return {key: buffer[at.start * steps : at.stop * steps].reshape(steps, sizes[key]) for key, at in self._parts}


class Workspace:
    """Arrays by name. In the kernel, `arrays[name]` is always a vector: of an array with steps, the present row.

    The kernel checks no index, so each `bind` checks types and sizes. An array that is not bound is empty.
    """

    def __init__(self, types: Mapping[str, np.dtype]) -> None:
        """`types` has the element type of every array, and begins with `TABLE`."""
        self.types, self._slots = types, {name: slot for slot, name in enumerate(types)}
        self._table = np.zeros((3, SLOTS), np.int64)
        self.address: int = self._table.ctypes.data
        self._arrays: dict[str, np.ndarray] = {}
        self._rows: dict[Columns, Floats] = {}
        self._in_use: set[Columns] = set()
        """The columns of which the kernel has the `row`, and not a block."""
        used = self._table[:, : len(types)]
        self.bind({"table.address": used[ADDRESS], "table.stride": used[STRIDE]})

    def __deepcopy__(self, memo: dict[int, Any]) -> "Workspace":
        twin = memo[id(self)] = Workspace(self.types)
        # Arrays with steps serve only one call of the kernel.
        kept = {name: array for name, array in self._arrays.items() if name not in TABLE and array.ndim == 1}
        twin.bind(copy.deepcopy(kept, memo))
        for columns, row in self._rows.items():
            twin._rows[columns] = copy.deepcopy(row, memo)
            twin.row(columns)
        return twin

    def __reduce__(self) -> Any:
        raise TypeError("a Workspace holds addresses of this process, and cannot be pickled")

    def __getitem__(self, name: str) -> np.ndarray:
        return self._arrays[name]

    def bind(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Give the kernel these arrays without copying them, each of the shape (elements,) or (steps, elements)."""
        for name, array in arrays.items():
            if array.dtype != self.types[name] or not _has_dense_rows(array):
                raise TypeError(f"the kernel needs {name} as contiguous rows of {self.types[name]}")
            self._arrays[name], stride = array, array.strides[0] if array.ndim == 2 else 0
            self._table[:, self._slots[name]] = array.ctypes.data, array.shape[-1], stride

    def row(self, columns: Columns) -> Floats:
        """Give the kernel one row of the `columns` for all steps, and return it. It is the same array in each call."""
        if columns not in self._in_use:
            self._bind_buffer(columns, self._rows.setdefault(columns, np.zeros(columns.total)), 1, 0)
            self._in_use.add(columns)
        return self._rows[columns]

    def new_block(self, columns: Columns, steps: int) -> Floats:
        """Give the kernel a new buffer in which it is to write the `columns` of this many steps, and return it."""
        self._in_use.discard(columns)
        return self._bind_buffer(columns, np.empty(columns.total * steps), steps, 1)

    def _bind_buffer(self, columns: Columns, buffer: Floats, steps: int, rows_a_step: int) -> Floats:
        addresses = buffer.ctypes.data + columns.starts * (steps * buffer.itemsize)
        self._table[:, columns.slots] = addresses, columns.lengths, columns.lengths * (rows_a_step * buffer.itemsize)
        return buffer

    def bind_block(self, columns: Columns, values: Signals, steps: int) -> None:
        """Give the kernel the `columns` of this many steps. One of the shape (elements,) holds in all of them."""
        arrays = {}
        for key, size in columns.sizes.items():
            if (array := np.asarray(values[key], float)).shape not in ((size,), (steps, size)):
                raise ValueError(f"the kernel needs {key} in the shape {(steps, size)}, but got {array.shape}")
            arrays[columns.prefix + key] = array if _has_dense_rows(array) else np.ascontiguousarray(array)
        self._in_use.discard(columns)
        self.bind(arrays)


def _has_dense_rows(array: np.ndarray) -> bool:
    return array.size == 0 or array.shape[-1] == 1 or array.strides[-1] == array.itemsize
