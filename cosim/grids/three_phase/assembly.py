"""Puts single elements and connections together as the arrays of `agents.grid.phases`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, TypeVar

import numpy as np

from agents.grid.arrays import Bools, Complexes, Floats, Ints
from agents.grid.phases import (
    ELEMENT_TABLES,
    GROUND,
    Admittances,
    CapacitorControls,
    Conductors,
    Connections,
    InverterModes,
    Regulators,
    Sensors,
)

Columns = TypeVar("Columns")


@dataclass(frozen=True)
class Primitive:
    """One element. `nodes` is (terminals, conductors); the other arrays are like it, or one value for all."""

    table: str
    row: int
    nodes: Ints
    y: Mapping[int, Complexes]
    """Its admittance matrix in pu, in parts by their exponent (`power` in `Admittances`)."""
    percent: Floats | float = 0.0
    closed: Bools | bool = True
    emf: Complexes | float = 0.0


class LoadModel(NamedTuple):
    """The voltage dependence of active or of reactive power; see `Connections`. The default is constant power."""

    z: float = 0.0
    i: float = 0.0
    p: float = 1.0
    exponent: float = 0.0
    at_min: float = 1.0
    at_max: float = 1.0


class Connection(NamedTuple):
    """One row of `Connections`. By default its power is constant down to a voltage at which a grid collapses."""

    table: int
    row: int
    from_node: int
    to_node: int
    share: float
    rated_pu: float
    low_pu: float = 0.45
    min_pu: float = 0.5
    max_pu: float = 10.0
    cutoff_pu: float = 0.0
    active: LoadModel = LoadModel()
    reactive: LoadModel = LoadModel()


def connection_arrays(rows: Sequence[Connection]) -> Connections:
    """These connections as sorted arrays."""
    rows = sorted(rows, key=lambda row: row[:2])
    numbers = np.array([row[:-2] for row in rows], float).reshape(-1, len(Connection._fields) - 2).T.copy()
    models = np.array([row[-2:] for row in rows], float).reshape(-1, 2, len(LoadModel._fields))
    return Connections(*numbers[:4].astype(np.int64), *numbers[4:], *models.transpose(2, 0, 1).copy())


def line_parts(y: Complexes) -> dict[int, Complexes]:
    """A line's admittance matrix, as its shunt part (exponent 0) and its series part (exponent 1)."""
    size = len(y) // 2
    series = np.block([[-y[:size, size:], y[:size, size:]], [y[size:, :size], -y[size:, :size]]])
    return {0: y - series, 1: series}


def tapped_parts(y: Complexes, tapped: Bools, constant: Complexes | float = 0.0) -> dict[int, Complexes]:
    """A transformer's admittance matrix, in parts by their exponent of the tap ratio.

    `tapped` marks the conductors of the tapped winding. No tap changes the `constant` part.
    """
    power = tapped.astype(int)[:, None] + tapped
    return {0: np.where(power == 0, y, constant), 1: y * (power == 1), 2: (y - constant) * (power == 2)}


def sorted_elements(primitives: Sequence[Primitive]) -> list[Primitive]:
    """The elements in the order in which `PhaseNetwork` has them."""
    return sorted(primitives, key=lambda each: (ELEMENT_TABLES.index(each.table), each.row))


def element_arrays(primitives: Sequence[Primitive]) -> dict[str, Any]:
    """The fields of `PhaseNetwork` that describe these `sorted_elements`."""
    conductors: list[tuple[Any, ...]] = []
    entries, first = [], 0
    for number, each in enumerate(primitives):
        shape, size = each.nodes.shape, each.nodes.size
        columns = number, np.arange(shape[0])[:, None], each.nodes, each.closed, each.percent, each.emf
        conductors.append(tuple(np.full(shape, column).ravel() for column in columns))
        # The ground's voltage is 0, so its columns add nothing.
        counts = ((each.nodes != GROUND) | (each.emf != 0)).ravel()
        for power, y in each.y.items():
            to, of = np.nonzero(y * counts)
            entries.append((first + to, first + of, y[to, of], np.full(len(to), power)))
        first += size
    *plain, emf = map(np.concatenate, zip(*conductors, strict=True))
    return {
        "element_table": np.array([ELEMENT_TABLES.index(each.table) for each in primitives], np.int64),
        "element_row": np.array([each.row for each in primitives], np.int64),
        "conductors": Conductors(*plain, emf.astype(complex)),  # type: ignore[call-arg]
        "admittances": Admittances(*map(np.concatenate, zip(*entries, strict=True))),
    }


def _columns(kind: type[Columns], rows: Sequence[Mapping[str, Any]], types: Mapping[str, Any]) -> Columns:
    """A dataclass of arrays, from one mapping for each row. `types` has those of the columns that are not floats."""
    names = [column.name for column in fields(kind)]  # type: ignore[arg-type]
    return kind(**{name: np.array([row[name] for row in rows], types.get(name, float)) for name in names})


def control_arrays(
    sensors: Sequence[tuple[int, int, int]] = (),
    regulators: Sequence[Mapping[str, Any]] = (),
    capacitors: Sequence[Mapping[str, Any]] = (),
) -> dict[str, Any]:
    """The fields of `PhaseNetwork` that describe these controls."""
    counts = "trafo_row", "shunt_row", "kind", "first_sensor", "sensors", "selection"
    of_sensors = (
        name.format(x) for x in ("voltage", "current") for name in ("first_{}_sensor", "{}_sensors", "{}_selection")
    )
    types: dict[str, Any] = dict.fromkeys((*counts, *of_sensors), np.int64) | {"compensator": complex}
    return {
        "sensors": Sensors(*np.array(sensors, np.int64).reshape(-1, 3).T.copy()),
        "regulators": _columns(Regulators, regulators, types),
        "capacitors": _columns(CapacitorControls, capacitors, types),
    }


def inverter_modes(count: int, own: Sequence[Mapping[str, Any]] = ()) -> InverterModes:
    """The modes of `count` inverters, of which the first have their `own`. The others have a fixed reactive power."""
    plain: dict[str, Any] = {column.name: False for column in fields(InverterModes)} | {"mvar_per_mw": np.nan}
    rows = [plain | dict(each) for each in own] + [plain] * (count - len(own))
    return _columns(InverterModes, rows, {name: type(value) for name, value in plain.items()})
