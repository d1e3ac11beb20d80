"""Factorises the admittance matrix anew when a tap has moved. A tap changes no entry's place, and no pivot's."""

from typing import Any

from agents.grid.portable import fill
from agents.powerflow.phase_topology import tapped_turns
from cosim.kernel.substitution import multiply_by_z, squared


def factorise(arrays: Any) -> None:
    """The matrix, the conductors' admittances and the factors at the present taps."""
    _move_taps(arrays, arrays["tapped.matrix"], arrays["matrix"])
    _move_taps(arrays, arrays["tapped.admittances"], arrays["conductor.admittances"])
    matrix, columns, order, x = arrays["matrix"], arrays["columns"], arrays["column.order"], arrays["node.current"]
    lower, inverse, upper = arrays["zbus.forward"], arrays["zbus.inverse"], arrays["zbus.backward"]
    fill(x, 0.0)
    for node in order:
        column = columns[node]
        for k in range(column.first_entry, column.end_entry):
            x[matrix[k].to] = matrix[k].weight
        for k in range(column.end_upper - 1, column.first_upper - 1, -1):
            earlier = upper[k].to
            value, x[earlier] = x[earlier], 0j
            upper[k].weight = value * inverse[earlier]
            for below in range(columns[earlier].first_lower, columns[earlier].end_lower):
                x[lower[below].to] -= lower[below].weight * value
        inverse[node], x[node] = x[node].conjugate() * (1 / squared(x[node])), 0j
        for k in range(column.first_lower, column.end_lower):
            lower[k].weight, x[lower[k].to] = x[lower[k].to] * inverse[node], 0j
    _reduce(arrays)


def _move_taps(arrays: Any, parts: Any, entries: Any) -> None:
    for k in range(len(parts)):
        entries[parts[k].entry].weight = parts[k].whole
    for k in range(len(parts)):
        part = parts[k]
        factor = part.turns / tapped_turns(part, arrays["trafo.tap_pos"][part.trafo_row])
        entries[part.entry].weight += part.weight * ((factor if part.power == 1 else factor * factor) - 1)


def _reduce(arrays: Any) -> None:
    """The dense Z between the nodes of `reduced`, a column after another."""
    reduced, z, x = arrays["reduced"], arrays["reduced.z"], arrays["node.current"][: len(arrays["zbus.inverse"])]
    for column in range(len(reduced)):
        fill(x, 0.0)
        x[reduced[column].row] = 1.0
        multiply_by_z(arrays, x)
        for k in range(len(reduced)):
            z[column * len(reduced) + k] = x[reduced[k].node]
