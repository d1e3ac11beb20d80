"""Messages about a grid's elements, by their indices."""

from collections.abc import Iterator, Sequence

import numpy as np

from agents.grid.arrays import Ints
from cosim.core.errors import Problem


def missing_elements(table: str, known: Ints, wanted: Sequence[int] | None, key: str = "index") -> Iterator[Problem]:
    """A problem for the wanted elements that the grid lacks."""
    plural = table + ("es" if table in ("bus", "switch") else "s")
    if not len(known):
        yield Problem((key if wanted else "target",), f"the grid has no {plural}; choose another target")
    elif missing := sorted(set(wanted or ()) - set(known.tolist())):
        whole = "run" if table == "agent" else "grid"
        yield Problem(
            (key,),
            f"the {whole} has no {table} {spans(missing)} (its {plural} are {spans(known)})",
        )


def spans(numbers: Sequence[int] | Ints, most: int = 8) -> str:
    """Such as "0 to 12, 15"."""
    ordered = np.sort(numbers)
    runs = np.split(ordered, np.flatnonzero(np.diff(ordered) > 1) + 1)
    parts = [f"{run[0]}" if len(run) == 1 else f"{run[0]} to {run[-1]}" for run in runs[:most]]
    return ", ".join(parts + ["…"] * (len(runs) > most))
