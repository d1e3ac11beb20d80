"""An ObjectNet with time-lagged memory: Y(t), R(t) = N(X(t), R(t − 1)), with one small network for each type of object.

The same equations run on NumPy arrays and train on torch tensors. Objects are the last axis but one.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from agents.diagnosis.channels import KEYS, Channels
from agents.grid.arrays import Array, Floats, Ints

HIDDEN = 16
REAL = np.float32
SLOTS = 3
"""The largest number of sensors of one object."""
TYPES: dict[str, dict[str, tuple[str, ...]]] = {
    "bus": {"bus": ("vm_pu",)},
    "wire": dict.fromkeys(("line", "trafo"), ("loading_percent", "pl_mw")),
    "load": {"load": ("p_mw", "q_mvar")},
    "generator": {
        "sgen": ("p_available_mw", "p_mw", "q_mvar"),
        "storage": ("soc_percent", "p_mw"),
        **dict.fromkeys(("gen", "ext_grid"), ("vm_pu", "p_mw", "q_mvar")),
    },
}
"""Each type's tables, and their sensors in the order of its slots."""
ATTACHED = ("wire", "load", "generator")


@dataclass(frozen=True)
class Objects:
    """A grid's objects, the buses that they connect to, and where their sensors are among the channels."""

    slots: Mapping[str, Ints]
    """The channel in each slot, (objects, SLOTS). An empty slot holds the number of channels."""
    table: Mapping[str, Floats]
    """(objects, 4), one-hot: which of its type's tables an object is in."""
    from_buses: Mapping[str, Array]
    to_buses: Mapping[str, Array]
    pool: Mapping[str, Array]
    """Matrices that take the mean: over an object's buses, over a bus's objects, and over the whole grid."""
    place: Ints
    """For each channel, its place among all slots of all types in turn; -1 for a switch."""

    @classmethod
    def of(cls, channels: Channels) -> Self:
        grid, slots, tables, from_buses, to_buses, pool = channels.grid, {}, {}, {}, {}, {}
        for name, members in TYPES.items():
            parts = [np.full((len(grid[table]), SLOTS), channels.size) for table in members]
            for part, (table, columns) in zip(parts, members.items(), strict=True):
                for slot, column in enumerate(columns):
                    part[:, slot] = np.flatnonzero(channels.kind == KEYS.index(f"{table}.{column}"))
            slots[name] = np.concatenate(parts)
            tables[name] = np.eye(4, dtype=REAL)[np.repeat(np.arange(len(parts)), [len(part) for part in parts])]
            count, sides = len(slots[name]), ("bus", "to_bus") if name == "wire" else ("bus",)
            buses = grid.bus.rows(np.concatenate([getattr(grid[table], side) for side in sides for table in members]))
            touch = sparse.csr_array(
                (np.ones(len(buses)), (np.tile(np.arange(count), len(sides)), buses)), (count, len(grid.bus))
            )
            from_buses[name] = (touch / len(sides)).astype(REAL)
            to_buses[name] = sparse.csr_array(touch.T / np.maximum(touch.sum(axis=0), 1)[:, None], dtype=REAL)
            pool[name] = np.full((1, count), 1 / max(count, 1), REAL)
        place = np.full(channels.size + 1, -1)
        every = np.concatenate(list(slots.values()), axis=None)
        place[every] = np.arange(len(every))
        return cls(slots, tables, from_buses, to_buses, pool, place[:-1])

    def inputs(self, features: Floats) -> dict[str, Floats]:
        """From (..., channels, features) to each type's (..., objects, inputs)."""
        *batch, _, count = features.shape
        padded = np.concatenate([features, np.zeros((*batch, 1, count))], axis=-2, dtype=REAL)
        return {
            name: padded.take(slots, axis=-2).reshape(*batch, len(slots), SLOTS * count)
            for name, slots in self.slots.items()
        }


def shapes(features: int, outputs: int) -> dict[str, tuple[int, ...]]:
    """The shape of each weight, for this many features and outputs per sensor."""
    square = (HIDDEN, HIDDEN)
    found: dict[str, tuple[int, ...]] = {}
    for name in TYPES:
        found |= {f"{name}.{part}": square for part in ("memory", "grid", "pool", "read", "read_bus", "read_grid")}
        found |= {f"{name}.{part}": (SLOTS * features, HIDDEN) for part in ("own", "read_own")}
        found |= {f"{name}.{part}": (4, HIDDEN) for part in ("table", "read_table")}
        found |= {f"{name}.out": (HIDDEN, SLOTS * outputs), f"{name}.out_table": (4, SLOTS * outputs)}
    return found | {f"{name}.{part}": square for name in ATTACHED for part in ("bus", "to_bus")}


def blank_memory(objects: Objects) -> dict[str, Floats]:
    """The initial memory: zeros of the shape (objects, HIDDEN) for each type, and one row for the grid."""
    counts = {name: len(slots) for name, slots in objects.slots.items()} | {"grid": 1}
    return {name: np.zeros((count, HIDDEN), REAL) for name, count in counts.items()}


def step(
    w: Mapping[str, Array],
    objects: Objects,
    x: Mapping[str, Array],
    memory: Mapping[str, Array],
    tanh: Callable[[Array], Array],
) -> tuple[dict[str, Array], dict[str, Array]]:
    """One time step of the network: the outputs of each type, and the new memory.

    Information flows from the objects to their buses and to the whole grid, and back.
    """

    def own(name: str) -> Array:
        fixed = objects.table[name] @ w[f"{name}.table"] + memory["grid"] @ w[f"{name}.grid"]
        return x[name] @ w[f"{name}.own"] + memory[name] @ w[f"{name}.memory"] + fixed

    new = {name: tanh(own(name) + objects.from_buses[name] @ memory["bus"] @ w[f"{name}.bus"]) for name in ATTACHED}
    new["bus"] = tanh(own("bus") + sum(objects.to_buses[n] @ new[n] @ w[f"{n}.to_bus"] for n in ATTACHED))
    new["grid"] = tanh(sum(objects.pool[name] @ new[name] @ w[f"{name}.pool"] for name in TYPES))
    outputs = {}
    for name in TYPES:
        from_neighbours = (
            objects.from_buses[name] @ new["bus"] @ w[f"{name}.read_bus"] + new["grid"] @ w[f"{name}.read_grid"]
        )
        from_self = x[name] @ w[f"{name}.read_own"] + new[name] @ w[f"{name}.read"]
        hidden = tanh(from_neighbours + from_self + objects.table[name] @ w[f"{name}.read_table"])
        outputs[name] = hidden @ w[f"{name}.out"] + objects.table[name] @ w[f"{name}.out_table"]
    return outputs, new


class RecurrentNet:
    """A trained network on one grid. It keeps its memory from one call to the next."""

    def __init__(self, weights: Mapping[str, Floats], objects: Objects) -> None:
        self._weights = {name: values.astype(REAL) for name, values in weights.items()}
        self._objects, self._memory = objects, blank_memory(objects)

    def __call__(self, features: Floats) -> Floats:
        """From (channels, features) to (channels, outputs). The outputs of a switch's channel are undefined."""
        objects = self._objects
        outputs, self._memory = step(self._weights, objects, objects.inputs(features), self._memory, np.tanh)
        return (
            np.concatenate(list(outputs.values()))
            .reshape(-1, outputs["bus"].shape[1] // SLOTS)
            .take(objects.place, axis=0)
        )
