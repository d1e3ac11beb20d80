"""Converts cumulative meter readings (a counter) to the energy of each interval."""

from dataclasses import dataclass

import numpy as np

from agents.grid.arrays import Bools, Floats, Ints
from cosim.core.clock import DAY_MS
from cosim.timeseries.table import CellTable

_MAX_RATE_RATIO = 20
"""A jump from zero at more than this many times the counter's highest normal rate is a reading error."""


@dataclass(frozen=True)
class CounterEnergy:
    """One counter's energy from each row to the next, NaN where it is not known."""

    energy: Floats
    faulty: Ints
    """The rows whose reading dropped out or jumped, and came back."""
    restarts: Ints
    """The rows from which the counter begins again, at zero or as another meter."""


def looks_like_counter(times_ms: Ints, energies: Floats) -> bool:
    """Whether a column of energies rises as meter readings do: it falls only rarely, or to zero."""
    values = energies[energies > 0]
    changes = np.diff(values)
    rises = changes[changes > 0]
    deep = np.count_nonzero(values[1:] <= values[:-1] / 2)
    shallow = np.count_nonzero(changes < 0) - deep
    if len(changes) < 2 or not len(rises) or (energies < 0).mean() > 0.05:
        return False
    for_long = times_ms[-1] - times_ms[0] > DAY_MS / 2 and len(np.unique(changes[changes >= 0].round(9))) > 3
    high = np.median(values) > 100 * np.median(rises)
    return bool((high and len(rises) >= 5 * shallow) or (for_long and len(rises) >= max(4 * deep, 20 * shallow)))


def energy_from_counter(
    table: CellTable, rows: Ints, times_ms: Ints, days: Floats, readings: Floats, spread: bool
) -> CounterEnergy:
    """The energy between consecutive `readings` of one counter, in the readings' unit.

    `rows` are the table's rows in the order of time, and `days` their calendar days. With `spread`, the energy counted
    across missing and faulty readings is spread evenly; otherwise it is NaN.
    """
    known = np.flatnonzero(~np.isnan(readings))
    falls = np.diff(readings[known]) < 0
    if (twice := falls[:-1] & falls[1:]).any():
        message = (
            "the value falls twice in a row, which a counter does not; remove `counter` if each value is the energy "
            "of its own interval, or else empty the cells that are wrong"
        )
        raise table.error("counter", message, rows[known[twice.argmax() + 1]])
    rate = _fastest_rise(times_ms[known], readings[known])
    faulty = _faulty(times_ms[known], days[known], readings[known], rate)
    valid = known[~faulty]
    spans_ms = np.diff(times_ms[valid])
    gains = _energy_between(spans_ms, readings[valid], rate)

    energy = np.full(len(readings) - 1, np.nan)
    if len(gains):
        pair = np.repeat(np.arange(len(gains)), np.diff(valid))
        share = np.diff(times_ms)[valid[0] : valid[-1]] / spans_ms[pair]
        energy[valid[0] : valid[-1]] = np.where((share == 1) | spread, gains[pair] * share, np.nan)
    return CounterEnergy(energy, rows[known[faulty]], rows[valid[1:][np.diff(readings[valid]) < 0]])


def _fastest_rise(times_ms: Ints, values: Floats) -> float:
    """The counter's highest rate in energy per ms, without rises from zero or next to a fall. Infinite if none."""
    rates = np.diff(values) / np.diff(times_ms)
    falls = np.pad(rates < 0, 1)
    ordinary = rates[(rates > 0) & (values[:-1] != 0) & ~falls[:-2] & ~falls[2:]]
    return float(ordinary.max()) if len(ordinary) else np.inf


def _faulty(times_ms: Ints, days: Floats, values: Floats, rate: float) -> Bools:
    """For each reading, whether it is an outlier: the counter jumps away from its trend, and later jumps back."""
    faulty = np.zeros(len(values), bool)
    # Between two falls the values rise, so they can be searched.
    bounds = [0, *(np.flatnonzero(np.diff(values) < 0) + 1), len(values)]
    for start, fall, stop in zip(bounds, bounds[1:], bounds[2:], strict=False):
        before, after = values[fall - 1], values[fall]
        back = fall + int(np.searchsorted(values[fall:stop], before))
        above = start + int(np.searchsorted(values[start:fall], after, "right"))
        if back < stop and values[back] - values[back - 1] > (before - after) / 2:
            # A daily counter passes the last day's total at once if that was small.
            small = values[back] <= 2 * rate * (times_ms[back] - times_ms[back - 1]) < np.inf
            faulty[fall:back] = not (small and days[back] != days[fall - 1] and values[back] != before)
        elif after > 0 and above > start and values[above] - values[above - 1] > (before - after) / 2:
            faulty[above:fall] = values[above - 1] > 0
    # Zeros before a jump to a high reading, as at the start of a file, are missing readings too.
    nonzero = np.flatnonzero(values)
    jumps = (values[:-1] == 0) & (values[1:] > _MAX_RATE_RATIO * rate * np.diff(times_ms))
    for last in np.flatnonzero(jumps):
        earlier = np.searchsorted(nonzero, last)
        faulty[nonzero[earlier - 1] + 1 if earlier else 0 : last + 1] = True
    # Zeros up to the end of the file show no restart, unless they begin at midnight or others came before.
    if len(nonzero) and (zero := nonzero[-1] + 1) < len(values) and days[zero] == days[zero - 1]:
        faulty[zero:] = not (np.diff(values[:zero][~faulty[:zero]]) < 0).any()
    return faulty


def _energy_between(spans_ms: Ints, values: Floats, rate: float) -> Floats:
    """The energy between consecutive valid readings. After a restart it is the new reading."""
    gains, after = np.diff(values), values[1:]
    falls, rises = gains < 0, np.pad(gains > 0, 1, constant_values=(False, True))
    from_zero = falls & (after >= 0) & (after <= values[:-1] / 2) & (after <= 2 * rate * spans_ms)
    # A zero while power flows was read just after the restart, and what was counted before it is not in the file.
    lost = (after == 0) & rises[:-2] & rises[2:]
    gains = np.where(falls, np.where(from_zero & ~lost, after, np.nan), gains)
    if 2 * from_zero.sum() * DAY_MS >= spans_ms[spans_ms <= DAY_MS].sum() and from_zero.sum() > 1:
        # A daily counter has restarted unseen during a longer gap.
        gains[spans_ms > DAY_MS] = np.nan
    return gains
