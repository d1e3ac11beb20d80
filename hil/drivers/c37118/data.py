"""The body of a data frame, made from the values of all points at once. It does no I/O."""

from collections.abc import Sequence

import numpy as np

from agents.grid.arrays import Floats
from hil.drivers.c37118.frames import Status
from hil.drivers.c37118.reporting import wrapped
from hil.drivers.c37118.settings import blocks_of
from hil.points import Point


class DataLayout:
    """The position of each point's raw number in a data frame.

    Arrays have a value for each of `points`, in that order.
    """

    def __init__(self, points: Sequence[Point], nominal_hz: float) -> None:
        blocks, place, count = blocks_of(points), {point: k for k, point in enumerate(points)}, len(points)
        self.channels = [block.channels for block in blocks]
        self.angles = np.isin(range(count), [place[angle] for block in blocks for _, angle in block.phasors.values()])
        """Which values are phase angles, in radians."""
        self._fixed = np.array([nominal_hz, 0.0])
        # Each float of the frame is one of the values, of their slopes, or of the two fixed numbers.
        sources, starts = list[int](), []
        for block in blocks:
            starts.append(len(sources))
            sources += (place[point] for pair in block.phasors.values() for point in pair)
            own = block.frequency
            sources += (place[own], count + place[own]) if own else (2 * count, 2 * count + 1)
            sources += map(place.__getitem__, block.analogs.values())
        self._sources, self._starts = np.array(sources), np.array(starts)
        self._is_value = self._sources < count
        self._is_status = np.zeros(2 * len(sources) + len(blocks), bool)
        """Whether each 16-bit word of the body is a STAT word."""
        self._is_status[2 * self._starts + np.arange(len(blocks))] = True

    def pack(self, values: Floats, slopes: Floats, flag: Status) -> bytes:
        """The body of a data frame. A PMU's block whose values are all NaN gets the status `flag`."""
        floats = np.concatenate([np.where(self.angles, wrapped(values), values), slopes, self._fixed])[self._sources]
        is_good = np.logical_or.reduceat(np.isfinite(floats) & self._is_value, self._starts)
        words = np.empty(len(self._is_status), ">u2")
        words[self._is_status] = np.where(is_good, Status.GOOD, flag)
        words[~self._is_status] = floats.astype(">f4").view(">u2")
        return words.tobytes()

    def unpack(self, body: bytes) -> Floats:
        """The values in a body. Raises ValueError if it has another length."""
        if len(body) != 2 * len(self._is_status):
            raise ValueError(f"a data frame of {len(body)} bytes, but the points make {2 * len(self._is_status)}")
        values = np.empty(len(self.angles))
        floats = np.frombuffer(body, ">u2")[~self._is_status].view(">f4")
        values[self._sources[self._is_value]] = floats[self._is_value]
        return values
