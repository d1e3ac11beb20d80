"""The gain schedule of `dhp`: a factor on its signals that depends on the machines' loading.

The loop gain that is best at the loadings of training makes the inter-area mode unstable at much higher ones.
"""

import numpy as np

from agents.generators.agent import UNITS
from agents.grid.arrays import Floats
from agents.grid.tables import Machines

SHAPE = (-1, 2)
"""A row is a loading, as `loading_pu` gives it, and the gain there, 0 to 1. The loadings rise."""


def loading_pu(machines: Machines) -> Floats:
    """(...): the active power of all running machines at rest, as a share of their total rating."""
    return machines.p_mw.sum(axis=-1) / (machines.sn_mva * machines.in_service).sum(axis=-1)


def gain_at(schedule: Floats | None, loadings_pu: Floats) -> Floats:
    """The gain at each loading, by linear interpolation. Without a schedule it is 1."""
    return np.ones_like(loadings_pu) if schedule is None else np.asarray(np.interp(loadings_pu, *schedule.T))


def scheduled_gain(schedule: Floats | None, at_rest_pu: Floats, lasting: Floats) -> Floats:
    """(..., machines, 1): the gain of each machine.

    `lasting` is (..., machines, 4), the part of the readings that the washout removes. Governors share a change of
    load in proportion to the ratings, so a machine's own lasting change of power stands for that of all. That change
    can only lower the gain, because a long swing lowers the power too.
    """
    present_pu = at_rest_pu[..., None, None] + lasting[..., 1:2] * UNITS[1]
    return np.minimum(gain_at(schedule, present_pu), gain_at(schedule, at_rest_pu)[..., None, None])
