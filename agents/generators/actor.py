"""The network of `dhp`, which every machine has a copy of. The same equations run on NumPy and train on torch."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from agents.generators.agent import UNITS
from agents.grid.arrays import Array, Floats
from agents.grid.tables import Machines

LAGS_S = (0.1, 0.6)
SENSED = 2 * len(UNITS) + 3
"""The inputs: the machine's readings, its peers' mean, its speed relative to theirs, and its last two signals."""
HIDDEN, CONTEXT, SQUASH, OLDEST_S = 32, 7, 3.0, 0.25
"""The hidden layers' width, the number of context inputs, the soft limit of an input, and the largest usable delay."""
SHAPES = {
    "first": (SENSED * (1 + len(LAGS_S)), HIDDEN),
    "context": (CONTEXT, HIDDEN),
    "first_bias": (HIDDEN,),
    "second": (HIDDEN, HIDDEN),
    "second_bias": (HIDDEN,),
    "last": (HIDDEN, 2),
}


def nameplates(machines: Machines) -> Floats:
    """(..., machines, 4) normalised data of each machine: active and reactive power, rotor angle and inertia."""
    inertia = np.log(machines.inertia_s)
    values = (
        10 * (machines.p_mw / machines.sn_mva - 0.75),
        10 * (machines.q_mvar / machines.sn_mva - 0.2),
        machines.delta_degree / 15,
        20 * (inertia - inertia.mean(axis=-1, keepdims=True)),
    )
    return np.stack(values, axis=-1).clip(-2, 2)


def context_of(nameplate: Floats, own_age_s: Any, peers_age_s: Any, has_peers: Any) -> Floats:
    """The (..., machines, CONTEXT) input: nameplate data, the delays in s, and whether peers' data is missing."""
    links = np.broadcast_arrays(nameplate[..., 0], own_age_s / 0.1, peers_age_s / 0.1 * has_peers, 1.0 - has_peers)[1:]
    return np.concatenate([nameplate, np.stack(links, axis=-1).clip(0, 2)], axis=-1)


def with_context_bias(xp: Any, weights: Mapping[str, Array], context: Array) -> dict[str, Array]:
    """The weights, with the terms that depend only on the context computed in advance."""
    bias = context @ weights["context"] + weights["first_bias"]
    at_rest = {"first_at_rest": xp.tanh(bias), "second_at_rest": xp.tanh(weights["second_bias"])}
    return {**weights, **at_rest, "first_bias": bias, "has_peers": 2 - 2 * context[..., -1:]}


def forward(
    xp: Any, net: Mapping[str, Array], lags: Array, shares: Array, own: Array, peers: Array, last: Array
) -> tuple[Array, Array]:
    """One period of the network: the new lagged inputs, and the (..., machines, 2) signals before their tanh.

    `net` comes from `with_context_bias`; `own` and `peers` are readings after the washout filter. `shares` are the
    coefficients of the input lags, from `share_of`, and `last` the signals of the period before.

    Each layer gives the difference from what it gives at rest, so a grid at rest gets no signal whatever the weights.
    """
    relative_speed = (own - peers)[..., :1] * net["has_peers"]
    sensed = SQUASH * xp.tanh(xp.concatenate([own, peers, relative_speed, last], axis=-1) / SQUASH)
    lags = lags + shares * (sensed[..., None, :] - lags)
    inputs = xp.concatenate([sensed, lags.reshape(*sensed.shape[:-1], len(LAGS_S) * SENSED)], axis=-1)
    hidden = xp.tanh(inputs @ net["first"] + net["first_bias"]) - net["first_at_rest"]
    hidden = xp.tanh(hidden @ net["second"] + net["second_bias"]) - net["second_at_rest"]
    return lags, hidden @ net["last"]
