"""An optimistic estimate of a battery's efficiency: the highest that its readings allow.

While a battery only discharges, a loss of capacity and a loss of efficiency look the same. A controller that
assumes low efficiency stops charging it, so the two are never told apart. A fall of efficiency therefore counts
only as far as the readings of both directions confirm it, and the rest is attributed to capacity.

A *gain* is the logarithm of the change of charge over what the grid's data predict. The record has a row for each
battery: its gain when it last charged and when it last discharged, its round trip when it last charged, and the sign of
its last power.
"""

import numpy as np

from agents.experience.measurement_models import EFFICIENCY_SCALE
from agents.grid.arrays import Floats

MIN_CHANGE = 0.003
"""A smaller change of charge, as a share of the capacity, is not recorded."""


def blank_record(count: int) -> Floats:
    """The (batteries, 4) record before any reading."""
    return np.zeros((count, 4))


def recorded(record: Floats, c: Floats, predicted: Floats) -> Floats:
    """The updated (batteries, 4) record.

    `c` holds the coordinates after the readings, and `predicted` the changes of charge that the nominal data predict,
    as shares of the capacity.
    """
    record, charges, discharges = record.copy(), predicted > MIN_CHANGE, predicted < -MIN_CHANGE
    gain = np.sign(predicted) * c[:, 1] / EFFICIENCY_SCALE - c[:, 0]
    record[charges, 0], record[discharges, 1], record[charges, 2] = gain[charges], gain[discharges], c[charges, 1]
    record[charges, 3], record[discharges, 3] = 1, -1
    return record


def optimistic_efficiency(record: Floats, c: Floats) -> Floats:
    """The coordinates with the best efficiency that the record allows, and the same gain in the last direction."""
    charging, discharging, when_charging, direction = record.T
    best = np.maximum((charging - discharging) * EFFICIENCY_SCALE / 2, when_charging)
    # A battery that gains less than its data say has lost efficiency, as it cannot have grown.
    best = np.minimum(best, charging * EFFICIENCY_SCALE).clip(max=0)
    increase = (best - c[:, 1]).clip(min=0)
    return c + np.column_stack([direction * increase / EFFICIENCY_SCALE, increase])
