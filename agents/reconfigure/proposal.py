"""The stochastic network that proposes radial states for a problem.

An ObjectNet gives each edge a score. A radial state is drawn with a probability proportional to the exponential of the
sum of its open edges' scores. That is a determinantal point process, so no draw has a loop or leaves a node unsupplied.
"""

import json
from functools import lru_cache
from importlib.resources import files
from typing import Any

import numpy as np

from agents.grid.arrays import Bools, Floats
from agents.interface.model_file import ModelError
from agents.interface.onnx_file import description, open_session
from agents.reconfigure.estimate import ConstantCurrentModel
from agents.reconfigure.tree import Tree

KIND, METADATA_KEY = "reconfigure", "gridloop.reconfigure"
SIZES = {"bus": 3, "wire": 10, "load": 2, "generator": 2, "feeder": 4}
"""The number of inputs of each type of object."""
MAX_SCORE = 9.0
TINY = 1e-12


def loop_matrix(tree: Tree) -> Floats:
    """(loops, edges): the current in each edge, from its first end, if 1 circulates in a loop."""
    loops = np.zeros((len(tree.open), len(tree.state)))
    loops[:, tree.edge[1:]] = (tree.loops * tree.direction)[:, 1:]
    loops[np.arange(len(tree.open)), tree.open] = 1.0
    return loops


def features(model: ConstantCurrentModel, tree: Tree) -> dict[str, np.ndarray]:
    """The network's inputs, which are the same for any `tree`. They are ratios, and so mean the same on every grid.

    They are computed from the currents that would give the least losses if all edges were closed.
    """
    graph, loops = model.graph, loop_matrix(tree)
    r_pu, current = graph.z_pu.real.clip(min=TINY), np.zeros(len(graph.ends), complex)
    current[tree.edge[1:]] = (model.flow(tree)[0] * tree.direction)[1:]
    response = np.linalg.solve((loops * r_pu) @ loops.T, loops)
    current -= response.T @ (loops @ (r_pu * current))
    conductance, size = (loops * response).sum(0), np.abs(current)
    may_open = graph.free & loops.any(axis=0)
    losses_mw = r_pu @ size**2 + TINY
    # What opening only this edge adds to the losses, and to the whole cost.
    added = may_open * size**2 / conductance.clip(min=TINY) / losses_mw
    operation = model.closing_eur_per_h / (model.loss_eur_per_mwh * losses_mw + TINY)
    total = added - operation
    vm_pu = tree.above(tree.direction * (model.rise_pu - (graph.z_pu * current).real)[tree.edge])[tree.place]
    typical = np.sqrt((size[may_open] ** 2).mean()) + TINY
    loading = size / graph.rating_pu / graph.limit

    shared = [may_open, graph.closed, np.log(added + 1e-5) / 5, np.arcsinh(200 * operation) / 2]
    shared += np.arcsinh(200 * total) / 3, r_pu * conductance * 5, loading.clip(max=3), np.arcsinh(size / typical)
    wire = [np.column_stack([*shared, *_parts(way * current / typical)]) for way in (1, -1)]
    margins = np.tanh(20 * np.column_stack([vm_pu - model.min_vm_pu, model.max_vm_pu - vm_pu]))
    degree, nodes = np.bincount(graph.ends.ravel(), minlength=graph.size), np.arange(graph.size)
    x = {
        "feeder": np.array([np.log(len(loops)) / 2, *margins.min(axis=0), loading.max().clip(max=3)]),
        "bus": np.column_stack([margins, np.log(degree)]),
        "wire": np.vstack(wire),
        "load": np.column_stack(_parts(5 * model.load_mva / typical)),
        "generator": np.column_stack(_parts(5 * model.generation_mva / typical)),
        "bus_weight": np.full((graph.size, 1), 1 / graph.size),
    }
    at = {"load_at": nodes, "generator_at": nodes, "wire_at": graph.ends.T.ravel()}
    return {key: values.astype(np.float32) for key, values in x.items()} | at | {"wire_far": graph.ends.T[::-1].ravel()}


def _parts(values: np.ndarray) -> tuple[Floats, Floats]:
    return np.arcsinh(values.real), np.arcsinh(values.imag)


def draw(tree: Tree, free: Bools, scores: Floats, sharpness: Floats, random: np.random.Generator) -> list[Bools]:
    """A radial state for each `sharpness`, a factor on the scores. With 0, all states are equally likely.

    The first state opens the most probable edge each time, and the others are drawn.
    """
    count, weights = len(sharpness), np.exp(sharpness[:, None] * scores / 2)
    basis = np.linalg.qr((loop_matrix(tree) * free).T * weights[..., None])[0]
    states, rows = np.ones((count, len(free)), bool), np.arange(count)
    for _ in tree.open:
        chances = (basis**2).sum(-1)
        chances[chances < TINY] = 0.0
        # The largest ratio of chance to an exponential random number is a draw in proportion to the chances.
        times = np.vstack([np.ones(len(free)), random.exponential(size=(count - 1, len(free)))])
        opened = (chances / times).argmax(-1)
        states[rows, opened] = False
        direction = basis[rows, opened] / np.sqrt(chances[rows, opened, None])
        basis -= (basis @ direction[..., None]) * direction[:, None]
    return list(states)


def shipped_model() -> bytes:
    """The content of the ONNX file that comes with gridloop."""
    return files("agents.reconfigure").joinpath("reconfigure.onnx").read_bytes()


class ProposalModel:
    """A trained network, run by ONNX Runtime on one thread. Raises ModelError for any other content."""

    def __init__(self, content: bytes) -> None:
        remedy = f"make one with `gridloop train --method {KIND}`"
        self._session = open_session(content, remedy)
        try:
            self.recipe: dict[str, Any] = description(self._session, content, METADATA_KEY)["recipe"]
        except (KeyError, TypeError, json.JSONDecodeError, UnicodeDecodeError) as error:
            raise ModelError(f"it is an ONNX file, but not one for {KIND}; {remedy}") from error

    def __call__(self, x: dict[str, np.ndarray]) -> Floats:
        """Each edge's score, from the `features`."""
        return self._session.run(None, x)[0].astype(float)


@lru_cache(4)
def open_model(content: bytes) -> ProposalModel:
    """The model in a file's content. Raises ModelError."""
    return ProposalModel(content)
