"""A Kohonen map (self-organising map) of operating states, which are normalised to mean the same on any grid."""

from collections.abc import Mapping

import numpy as np

from agents.grid.arrays import Floats, Signals
from agents.grid.tables import Grid

FEATURES = (
    "load",
    "generation",
    "charging",
    "reactive power",
    "lowest voltage",
    "highest voltage",
    "loading",
    "cut off",
)
SIDE = 12
EPOCHS = 30
SHAPES = {"nodes": (SIDE * SIDE, len(FEATURES)), "hits": (SIDE * SIDE,), "radius": ()}
_VM_SPAN_PU = 0.1


def operating_state(grid: Grid, point: Signals) -> Floats:
    """The (FEATURES,) vector of a solved operating point. Powers are shares of the total rating."""
    vm = point["bus.vm_pu"][grid.bus.in_service]
    loading = np.concatenate([point["line.loading_percent"], point["trafo.loading_percent"]])
    return np.array(
        [
            point["load.p_mw"].sum() / max(grid.load.sn_mva.sum(), 1e-9),
            point["sgen.p_mw"].sum() / max(grid.sgen.sn_mva.sum(), 1e-9),
            point["storage.p_mw"].sum() / max(grid.storage.sn_mva.sum(), 1e-9) / 2,
            point["sgen.q_mvar"].sum() / max(grid.sgen.sn_mva.sum(), 1e-9),
            (np.fmin.reduce(vm) - 1) / _VM_SPAN_PU,
            (np.fmax.reduce(vm) - 1) / _VM_SPAN_PU,
            np.fmax.reduce(loading, initial=0) / 100,
            np.sqrt(np.isnan(vm).mean()) * 2,
        ]
    )


def locate(kohonen: Mapping[str, Floats], state: Floats) -> tuple[int, float]:
    """The nearest node of the map, and the relative distance to it. Above 1, training had no similar state."""
    squares = ((kohonen["nodes"] - state) ** 2).sum(axis=1)
    return int(squares.argmin()), float(np.sqrt(squares.min()) / kohonen["radius"])


def train_map(states: Floats) -> dict[str, Floats]:
    """Trains a map on (samples, FEATURES) states by the batch algorithm, starting along the two principal axes."""
    places = np.indices((SIDE, SIDE)).reshape(2, -1).T
    squared_distance = ((places[:, None] - places) ** 2).sum(axis=2)
    variances, axes = np.linalg.eigh(np.cov(states.T))
    nodes = states.mean(axis=0) + (places / (SIDE - 1) * 4 - 2) @ (axes * np.sqrt(variances.clip(min=0)))[:, -2:].T
    for width in np.geomspace(SIDE / 3, 0.35, EPOCHS):
        nearest = ((nodes**2).sum(axis=1) - 2 * states @ nodes.T).argmin(axis=1)
        neighbourhood = np.exp(-squared_distance / (2 * width**2))[:, nearest] + 1e-12
        nodes = neighbourhood @ states / neighbourhood.sum(axis=1, keepdims=True)
    distances = np.linalg.norm(states - nodes[nearest], axis=1)
    hits = np.bincount(nearest, minlength=len(nodes)) / len(states)
    return {"nodes": nodes, "hits": hits, "radius": np.array(max(distances.max(), 0.05))}
