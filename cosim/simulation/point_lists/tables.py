"""The points that a server's `publish` and `accept` stand for."""

from collections.abc import Iterator

from agents.config.suggestions import suggest
from agents.grid.signals import columns_by_table
from cosim.core.quantities import Quantity
from cosim.grids.context import GridContext
from cosim.scenario.simulators import unusable

ALL = "all"


def quantities_of(entry: str, role: str, grid_context: GridContext) -> list[str]:
    """What an entry such as `bus` or `line.i_ka` stands for. Raises ValueError.

    `role` is `send` or `command`. They come column by column, so that a column's addresses are consecutive.
    """
    keys = grid_context.ports.readable if role == "send" else grid_context.ports.setpoints
    chosen = [key for key in keys if entry in (ALL, key, key.partition(".")[0])]
    if not chosen:
        verb, tables = "published" if role == "send" else "commanded", columns_by_table(keys)
        if entry.count(".") > 1:
            raise ValueError(f"{entry!r:.60} is a single point; list it under `points`")
        known = [key for key in keys if key.startswith(f"{entry.partition('.')[0]}.")] or [ALL, *tables]
        raise ValueError(f"{entry!r:.60} cannot be {verb} on {grid_context.model_title}; {suggest(entry, known)}")
    quantities = [quantity for key in chosen for quantity in _of_every_element(key, grid_context)]
    if not quantities:
        raise ValueError(f"the grid has no {entry.partition('.')[0]}; remove it")
    if role == "command":
        causes = [unusable(quantity, grid_context) for quantity in quantities]
        if all(causes):
            raise ValueError(causes[0])
        quantities = [quantity for quantity, cause in zip(quantities, causes, strict=True) if not cause]
    return list(map(str, quantities))


def _of_every_element(key: str, grid_context: GridContext) -> Iterator[Quantity]:
    table, column = key.split(".")
    return (Quantity(table, index, column) for index in grid_context.table(table).index.tolist())
