"""The names of a grid's elements: looking them up by index, and finding the elements that a scenario names."""

import json
import unicodedata
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Any

import pandas as pd

from cosim.core.elements import spans
from cosim.grids.columns import PlainTable

NAMED_AS = {"charger": "load"}
"""The tables whose indices, and so whose names, are those of another table."""


def _text(name: object) -> str | None:
    """None for a blank name. A whole number that was stored as a float loses its decimal point."""
    if isinstance(name, float) and name.is_integer():
        name = int(name)
    return None if pd.isna(name) is True else str(name).strip() or None


def element_names(net: Mapping[str, object], table: str) -> dict[int, str]:
    """The name of each element of `table` that has one, by its index."""
    frame = net.get(NAMED_AS.get(table, table))
    if isinstance(frame, PlainTable):
        return frame.names
    if not isinstance(frame, pd.DataFrame) or "name" not in frame:
        return {}
    return {int(index): text for index, name in zip(frame.index, frame["name"], strict=True) if (text := _text(name))}


def stored_table(document: Mapping[str, Any], table: str) -> pd.DataFrame:
    """A table of a run's `grid.json`, given as plain data, so that nothing in it is imported. Empty if it has none."""
    stored = document["_object"].get(table)
    if not isinstance(stored, dict) or stored.get("_class") != "DataFrame":
        return pd.DataFrame()
    frame = json.loads(stored["_object"])
    return pd.DataFrame(frame["data"], frame["index"], frame["columns"], dtype=object)


def stored_names(document: Mapping[str, Any], table: str) -> dict[int, str]:
    """`element_names` from a run's `grid.json`."""
    table = NAMED_AS.get(table, table)
    return element_names({table: stored_table(document, table)}, table)


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


class NameIndex:
    """Finds the elements of one table by name. Case and spacing matter only where they tell two names apart."""

    def __init__(self, net: Mapping[str, object], table: str) -> None:
        self._table, self._names = table, element_names(net, table)
        self._by_folded: dict[str, list[int]] = {}
        for index, name in self._names.items():
            self._by_folded.setdefault(_folded(name), []).append(index)

    def __contains__(self, name: str) -> bool:
        return _folded(name) in self._by_folded

    def similar(self, name: str, cutoff: float = 0.6) -> list[str]:
        """Up to three names that are spelt like `name`, or that end with it. `cutoff` is difflib's, from 0 to 1."""
        wanted = _folded(name)
        close = get_close_matches(wanted, self._by_folded, 3, cutoff)
        ends = [folded for folded in self._by_folded if " " in wanted and folded.endswith(f" {wanted}")]
        return [self._names[self._by_folded[folded][0]] for folded in dict.fromkeys(ends + close)][:3]

    def index_of(self, name: str) -> int:
        """Raises ValueError, with a remedy, unless exactly one element has that name."""
        table, found = self._table, self._by_folded.get(_folded(name), [])
        found = [index for index in found if self._names[index] == name] or found
        if len(found) == 1:
            return found[0]
        if found:
            raise ValueError(f"{name!r:.80} is the name of {table} {spans(found)}; give the index of those you mean")
        if not self._names:
            raise ValueError(f"no {table} of the grid has a name; give its index")
        if similar := self.similar(name):
            remedy = f"did you mean {' or '.join(f'{each!r:.80}' for each in similar)}?"
        else:
            remedy = f"its names are like {', '.join(f'{each!r:.80}' for each in list(self._names.values())[:3])}"
        raise ValueError(f"the grid has no {table} named {name!r:.80}; {remedy}")

    def indices(self, elements: Sequence[int | str]) -> list[int]:
        """Each name as its index. Raises ValueError as `index_of` does, and if an element is given twice."""
        found = [self.index_of(each) if isinstance(each, str) else each for each in elements]
        if len(set(found)) < len(found):
            twice = next(index for index in found if found.count(index) > 1)
            raise ValueError(f"{self._table} {twice} is given twice; give it once")
        return found
