"""Messages about a grid's elements, by their indices."""

from collections.abc import Iterator, Sequence

import numpy as np

from agents.grid.arrays import Ints
from cosim.core.errors import Problem


def missing_elements(table: str, known: Ints, wanted: Sequence[int] | None, key: str = "index") -> Iterator[Problem]:
    """A problem at `key` if an index in `wanted` is not in `known`, or if the table has no elements."""
    plural = table + ("es" if table in ("bus", "switch") else "s")
    if not len(known):
        yield Problem((key if wanted else "target",), f"the grid has no {plural}; choose another target")
    elif missing := sorted(set(wanted or ()) - set(known.tolist())):
        owner = "run" if table == "agent" else "grid"
        yield Problem(
            (key,),
            f"the {owner} has no {table} {spans(missing)} (its {plural} are {spans(known)})",
        )


def spans(numbers: Sequence[int] | Ints, most: int = 8) -> str:
    """Indices as text, such as "0 to 12, 15", with at most `most` ranges."""
    ordered = np.sort(numbers)
    runs = np.split(ordered, np.flatnonzero(np.diff(ordered) > 1) + 1)
    parts = [f"{run[0]}" if len(run) == 1 else f"{run[0]} to {run[-1]}" for run in runs[:most]]
    return ", ".join(parts + ["…"] * (len(runs) > most))
