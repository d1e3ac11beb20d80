"""Random tariffs, so that an actor learns to respond to prices and not to the time of day."""

import numpy as np

from agents.grid.arrays import Floats

DAYS = 14


def random_tariff(rng: np.random.Generator, hours: float) -> Floats:
    """(2, slots of DAYS days): import and export prices in EUR/kWh, by time of use or by the hour."""
    hour = (np.arange(round(DAYS * 24 / hours)) * hours).astype(int)
    if rng.random() < 0.5:
        starts = np.sort(rng.choice(24, rng.integers(2, 8), replace=False))
        shape = rng.normal(size=len(starts))[np.searchsorted(starts, hour % 24, "right") - 1]
    else:
        waves = sum(rng.random() * np.sin(2 * np.pi * (k * hour / 24 + rng.random())) for k in (1, 2, 2, 3))
        noise = np.convolve(rng.normal(size=hour[-1] + 6), np.ones(6) / 6**0.5, "valid")
        shape = waves + rng.uniform(0.1, 0.6) * noise[hour]
    buy = rng.uniform(0.1, 0.38) + rng.uniform(0.03, 0.17) * shape
    sell = rng.uniform(0.0, 0.12) if rng.random() < 0.4 else buy * rng.uniform(0.4, 1) - rng.uniform(0, 0.15)
    return np.array([buy, np.minimum(sell, buy)], np.float32)
