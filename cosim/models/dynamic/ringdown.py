"""The modes of a free response, by the matrix pencil method (Hua and Sarkar)."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from agents.grid.arrays import Floats

BAND_HZ = (0.1, 3.0)
SAMPLE_S, SHORTEST_S = 0.06, 2.0
MAX_MODES, MAX_SIGNALS, MIN_SINGULAR_RATIO = 14, 8, 2e-3
MAX_RELATIVE_ERROR = 0.2


class Mode(NamedTuple):
    """An oscillation's frequency and damping ratio."""

    hz: float
    damping_percent: float


def dominant_mode(response: Floats, step_s: float) -> Mode | None:
    """The electromechanical mode with the most energy in a (steps, signals) response. None if the fit is poor."""
    every = max(round(SAMPLE_S / step_s), 1)
    samples, sample_s = response[::every], every * step_s
    if len(samples) * sample_s < SHORTEST_S or len(samples) < 12 or not samples.any():
        return None
    left, sizes, _ = np.linalg.svd(samples, full_matrices=False)
    samples = (left * sizes)[:, :MAX_SIGNALS]
    width = len(samples) // 3
    _, sizes, right = np.linalg.svd(sliding_window_view(samples, width + 1, axis=0).reshape(-1, width + 1), False)
    basis = right[: min((sizes > MIN_SINGULAR_RATIO * sizes[0]).sum(), MAX_MODES, width)].T
    poles = np.linalg.eigvals(np.linalg.lstsq(basis[:-1], basis[1:])[0]).astype(complex)
    shapes = poles ** np.arange(len(samples))[:, None]
    shapes /= np.linalg.norm(shapes, axis=0)
    amplitudes = np.linalg.lstsq(shapes, samples)[0]
    rates = np.log(poles) / sample_s
    hz = rates.imag / (2 * np.pi)
    energy = (np.abs(amplitudes) ** 2).sum(axis=1) * (hz > BAND_HZ[0]) * (hz < BAND_HZ[1])
    if not energy.any() or np.linalg.norm(shapes @ amplitudes - samples) > MAX_RELATIVE_ERROR * np.linalg.norm(samples):
        return None
    rate = rates[energy.argmax()]
    return Mode(float(rate.imag / (2 * np.pi)), float(-100 * rate.real / abs(rate)))
