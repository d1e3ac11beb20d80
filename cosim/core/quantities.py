"""The quantities of a run that another simulator or a device can read or give, under pandapower's names."""

import math
from numbers import Real
from typing import Any, NamedTuple, Self

from agents.config.suggestions import suggest
from agents.interface.controller import SETPOINTS, SIGNALS

PRICES = ("price.import_eur_per_kwh", "price.export_eur_per_kwh")
POWERS = ("load.p_mw", "load.q_mvar", "sgen.p_available_mw")
PROFILED = (*POWERS, "gen.p_mw", "gen.vm_pu", "ext_grid.vm_pu", *PRICES)
"""A given value takes the profile's place."""
COMMANDED = tuple(key for key in SETPOINTS if key not in PROFILED)
"""A given value is a set-point, which the device follows as far as it can."""
WRITABLE = PROFILED + COMMANDED
ACTUAL = ("sgen.p_mw", "sgen.q_mvar", "storage.p_mw", "storage.soc_percent")
"""A measured value takes the place of the simulated device's."""
OF_MACHINES = ("gen.speed_pu", "gen.delta_degree", *SIGNALS)
"""What only a dynamic grid has."""
_RESULTS = {
    "bus": ("vm_pu", "va_degree"),
    "line": ("loading_percent", "pl_mw", "in_service"),
    "trafo": ("loading_percent", "pl_mw", "in_service", "tap_pos"),
    "trafo3w": ("loading_percent", "pl_mw"),
    "load": ("p_mw", "q_mvar", "p_demand_mw"),
    "sgen": ("p_mw", "q_mvar", "p_available_mw", "in_service"),
    "storage": ("p_mw", "soc_percent"),
    "charger": ("p_mw", "deferred_mwh"),
    "gen": ("p_mw", "q_mvar", "vm_pu", "in_service"),
    "ext_grid": ("p_mw", "q_mvar", "vm_pu"),
}
READABLE = tuple(f"{table}.{column}" for table, columns in _RESULTS.items() for column in columns) + PRICES
TABLES = (*_RESULTS, "price")


class Quantity(NamedTuple):
    """Such as `bus.4.vm_pu`. The price is a table of one row, and is written without an index."""

    table: str
    element: int
    column: str

    @classmethod
    def parse(cls, text: str, among: tuple[str, ...] = READABLE + WRITABLE) -> Self:
        """Raises ValueError with the cause and the remedy."""
        table, *middle, column = text.split(".") if "." in text else (text, "")
        middle = middle or ["0"] * (table == "price")
        if len(middle) != 1 or not middle[0].isdecimal():
            raise ValueError(f"{text!r:.60} is not a quantity; write TABLE.INDEX.COLUMN, such as load.3.p_mw")
        if not (columns := columns_of(table, among)):
            tables = [other for other in TABLES if columns_of(other, among)]
            raise ValueError(f"{table!r:.60} is not a table that can be wired this way; {suggest(table, tables)}")
        if column not in columns:
            raise ValueError(f"a {table} has no {column!r:.60} that can be wired this way; {suggest(column, columns)}")
        return cls(table, int(middle[0]), column)

    @property
    def key(self) -> str:
        return f"{self.table}.{self.column}"

    def __str__(self) -> str:
        return self.key if self.table == "price" else f"{self.table}.{self.element}.{self.column}"


def columns_of(table: str, keys: tuple[str, ...]) -> list[str]:
    return list(dict.fromkeys(key.partition(".")[2] for key in keys if key.startswith(f"{table}.")))


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
