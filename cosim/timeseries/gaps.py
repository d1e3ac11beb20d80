"""Fills the gaps of a series by the entry's `fill` rule."""

import numpy as np

from agents.grid.arrays import Floats, Ints
from cosim.core.clock import DAY_MS, Clock

MAX_PIECES = 96
"""A gap is filled in at most this many steps, so that a long one costs no more than a short one."""


def filled(edges_ms: Ints, values: Floats, step_ms: int, rule: str | None, clock: Clock) -> tuple[Ints, Floats]:
    """The edges and the (intervals, columns) values of a series that covers the run, with no NaN.

    With no `rule`, all gaps are outside the run. They are interpolated, and only forecasts see them.
    """
    all_missing = np.isnan(values).all(axis=1)
    keep = np.append(True, ~(all_missing[1:] & all_missing[:-1]))
    edges_ms, values, all_missing = edges_ms[np.append(keep, True)], values[keep], all_missing[keep]
    if rule is None:
        # End the series at a long gap after the run: repeating the last day forecasts better than interpolation.
        long = np.flatnonzero(all_missing & (edges_ms[:-1] >= clock.end_ms) & (np.diff(edges_ms) > DAY_MS // 4))
        if len(long):
            edges_ms, values = edges_ms[: long[0] + 1], values[: long[0]]
    nothing = np.full_like(values[:1], np.nan)
    if clock.start_ms < edges_ms[0]:
        edges_ms, values = np.append(clock.start_ms, edges_ms), np.vstack([nothing, values])
    if clock.end_ms > edges_ms[-1]:
        edges_ms, values = np.append(edges_ms, clock.end_ms), np.vstack([values, nothing])

    lengths = np.diff(edges_ms)
    pieces = np.where(np.isnan(values).any(axis=1), np.clip(lengths // step_ms, 1, MAX_PIECES), 1)
    source = np.repeat(np.arange(len(values)), pieces)
    piece = np.arange(len(source)) - (np.cumsum(pieces) - pieces)[source]
    edges_ms = np.append(edges_ms[source] + lengths[source] * piece // pieces[source], edges_ms[-1])
    values, middles = values[source], (edges_ms[:-1] + edges_ms[1:]) / 2
    for column in values.T:
        missing = np.isnan(column)
        if rule == "zero" or missing.all():
            column[missing] = 0.0
        elif rule == "hold":
            column[missing] = column[~missing][(np.cumsum(~missing)[missing] - 1).clip(min=0)]
        else:
            column[missing] = np.interp(middles[missing], middles[~missing], column[~missing])
    return edges_ms, values
