"""The quantities of a run that another simulator or a device can read or give, under pandapower's names."""

import math
from numbers import Real
from typing import Any, NamedTuple, Self

from agents.config.suggestions import suggest
from agents.grid.signals import PRICES as PRICES
from agents.grid.signals import SETPOINTS, SWITCHING, Use, columns_by_table, keys_with

POWERS = ("load.p_mw", "load.q_mvar", "sgen.p_available_mw")
PROFILED = keys_with(Use.PROFILED)
"""A given value takes the profile's place."""
COMMANDED = tuple(key for key in SETPOINTS if key not in PROFILED) + SWITCHING
"""A given value is a set-point, which the device follows as far as it can."""
WRITABLE = PROFILED + COMMANDED
READABLE = keys_with(Use.SENT)
TABLES = tuple(columns_by_table(READABLE))


class Quantity(NamedTuple):
    """One column of one element, such as `bus.4.vm_pu`. A price is written without an index."""

    table: str
    element: int
    column: str

    @classmethod
    def parse(cls, text: str, among: tuple[str, ...] = READABLE + WRITABLE) -> Self:
        """Read `table.index.column`, whose `table.column` must be in `among`. Raises ValueError with the remedy."""
        table, *middle, column = text.split(".") if "." in text else (text, "")
        middle = middle or ["0"] * (table == "price")
        if len(middle) != 1 or not middle[0].isdecimal():
            raise ValueError(f"{text!r:.60} is not a quantity; write TABLE.INDEX.COLUMN, such as load.3.p_mw")
        if not (columns := columns_of(table, among)):
            tables = list(columns_by_table(among))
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
    """The columns of one table among `table.column` keys."""
    return list(columns_by_table(keys).get(table, ()))


def is_number(value: Any) -> bool:
    """Whether it is a finite real number, and not a boolean."""
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
