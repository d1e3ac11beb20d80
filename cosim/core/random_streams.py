"""Counter-based random numbers: each draw is a function of the seed, a name and an address (element, time).

No draw depends on which others were made, so nothing but its own address can change it.
"""

import hashlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from agents.grid.arrays import Floats, Ints


def _mix(x: np.ndarray) -> np.ndarray:
    """One round of SplitMix64 (Steele, Lea and Flood)."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@dataclass(frozen=True)
class Stream:
    """A named source of random numbers. Each draw is a hash of the seed, the name and the draw's address."""

    seed: int
    name: str

    def child(self, name: str) -> "Stream":
        """An independent stream with the same seed."""
        return Stream(self.seed, f"{self.name}/{name}")

    def uniform(self, *address: ArrayLike) -> Floats:
        """Draws in (0, 1). The parts of the address are integers, and broadcast against each other."""
        digest = hashlib.blake2b(f"{self.seed}/{self.name}".encode(), digest_size=8).digest()
        x = np.array(int.from_bytes(digest, "little"), np.uint64)
        with np.errstate(over="ignore"):
            for part in address:
                x = _mix(x ^ _mix(np.asarray(part, np.int64).astype(np.uint64)))
        return ((x >> np.uint64(12)) + 0.5) * 2.0**-52

    def normal(self, *address: ArrayLike) -> Floats:
        """Standard normal draws, addressed as in `uniform`."""
        from scipy.special import ndtri  # Slow to import, and many runs draw no such number.

        return ndtri(self.uniform(*address))


def mean_reverting(shocks: Floats, memory: float, last: Floats | None) -> Floats:
    """An Ornstein-Uhlenbeck process of variance 1 down the rows, exact at any step.

    `memory` is exp(−step / τ). It goes on from `last`, or starts in its steady state.
    """
    shocks = shocks.copy()
    shocks[0 if last is not None else 1 :] *= np.sqrt(1 - memory**2)
    before = np.zeros_like(shocks[0]) if last is None else last
    for row in shocks:
        row += memory * before
        before = row
    return shocks


def factor(z: Floats, sigma: float) -> Floats:
    """From standard normal values to positive factors of mean 1 and standard deviation `sigma`."""
    variance = np.log1p(sigma**2)
    return np.exp(np.sqrt(variance) * z - variance / 2)


def arrivals(stream: Stream, element: int, per_s: float, start_ms: int, end_ms: int) -> Ints:
    """The times in ms of a Poisson process with the rate `per_s`, from `start_ms` to before `end_ms`.

    It is drawn in slots of absolute time that expect one arrival each.
    """
    slot_ms = 1000 / per_s
    slots = np.arange(int(start_ms // slot_ms), int(end_ms // slot_ms) + 1)
    at_most = np.cumsum(np.cumprod(np.append(np.exp(-1), 1 / np.arange(1, 20))))
    counts = np.searchsorted(at_most, stream.child("count").uniform(element, slots))
    slot = np.repeat(slots, counts)
    nth = np.arange(len(slot)) - np.repeat(np.cumsum(counts) - counts, counts)
    times = np.sort((slot + stream.child("time").uniform(element, slot, nth)) * slot_ms)
    return times[(times >= start_ms) & (times < end_ms)].astype(np.int64)
