"""The coordinator's set-points and estimates for the whole grid, split into one vector for each area."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from agents.grid.areas import Area
from agents.grid.arrays import Floats, Ints, Signals
from agents.grid.signals import DROOP, SETPOINTS
from agents.interface.controller import ESTIMATES

KEYS = (*SETPOINTS, *DROOP, *ESTIMATES)
_TABLES = [key.partition(".")[0] for key in KEYS]
_ABSENT, _PLAIN = -1, 0


class CommandSplitter:
    """Writes each area's vector. A header says whether each of KEYS is absent, one row or a schedule; values follow."""

    def __init__(self, area: Area) -> None:
        self._grid, self._rows = area.grid, [area.rows_of(number) for number in range(area.count)]
        self._places = lru_cache(8)(self._find_places)

    def split(self, commands: Signals, areas: Iterable[int]) -> dict[int, Floats]:
        """The vectors of these areas."""
        given = [commands.get(key) for key in KEYS]
        periods = tuple(_ABSENT if x is None or not x.size else len(x) if x.ndim == 2 else _PLAIN for x in given)
        whole, places = np.concatenate([periods, *(x.ravel() for x in given if x is not None)]), self._places(periods)
        return {number: whole[places[number]] for number in areas}

    def _find_places(self, periods: tuple[int, ...]) -> list[Ints]:
        places, start = [[np.arange(len(KEYS))] for _ in self._rows], len(KEYS)
        for table, count in zip(_TABLES, periods, strict=True):
            for _ in range(0 if count == _ABSENT else max(count, 1)):
                for own, rows in zip(places, self._rows, strict=True):
                    own.append(start + rows[table])
                start += len(self._grid[table])
        return [np.concatenate(own) for own in places]


def read_commands(area: Area, vector: Floats) -> tuple[dict[str, Floats], dict[str, Floats]]:
    """An area's set-points and estimates from its vector."""
    setpoints, start = {}, len(KEYS)
    for key, table, count in zip(KEYS, _TABLES, map(int, vector[:start].tolist()), strict=True):
        if count != _ABSENT:
            size = len(area.rows[table])
            values = vector[start : (start := start + size * max(count, 1))]
            setpoints[key] = values if count == _PLAIN else values.reshape(count, size)
    return setpoints, {key: setpoints.pop(key) for key in ESTIMATES if key in setpoints}
