"""Trains the network of brain-like stochastic search on its own results.

For each problem the network proposes states, and local search improves them. The best that is found then becomes more
probable. So the network learns what local search alone would miss.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from agents.learning.onnx_export import onnx_content
from agents.objectnet.network import ObjectNet, TypeNet
from agents.reconfigure.estimate import ConstantCurrentModel
from agents.reconfigure.problem import Problem
from agents.reconfigure.proposal import MAX_SCORE, METADATA_KEY, SIZES, draw, features, loop_matrix
from agents.reconfigure.tree import Tree

UPDATES, BATCH, RATE = 3000, 4, 5e-3
SHARPNESS = np.linspace(1, 0.3, 6)
"""Each proposal's factor on the scores; see `draw`."""
HIDDEN, PASSES = 12, 3


class SwitchNet(ObjectNet):
    """An ObjectNet with one output for each edge, which is a wire at each of its ends."""

    def __init__(self) -> None:
        super().__init__(SIZES, 1, 1, HIDDEN, PASSES)
        self.readout = TypeNet(SIZES["wire"] + 2 * HIDDEN, 4 * HIDDEN, 1)

    def outputs(self, x: Mapping[str, Tensor], context: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        ends = (y.index_select(0, x[key]) for key in ("wire_at", "wire_far"))
        return self.readout(context, x["wire"], *ends), context


class Scores(torch.nn.Module):
    """From the `features` to each edge's score. This is what is exported."""

    def __init__(self) -> None:
        super().__init__()
        self.net = SwitchNet()

    def forward(self, x: dict[str, Tensor]) -> Tensor:
        weights = {f"{kind}_weight": x["feeder"].new_ones(1) for kind in ("load", "generator", "wire")}
        at_ends = self.net(x | weights)[0][:, 0]
        return MAX_SCORE * torch.tanh(at_ends.reshape(2, -1).sum(0) / MAX_SCORE)


def negative_log_probability(scores: Tensor, loops: Tensor, opened: Tensor) -> Tensor:
    """The negative logarithm of a state's probability, by the matrix-tree theorem. `loops` is 0 on fixed edges."""
    return torch.logdet((loops * scores.exp()) @ loops.T) - scores[opened].sum()


def train(
    problems: Sequence[Callable[[np.random.Generator], Problem]],
    seed: int,
    updates: int,
    progress: Callable[[int, int], None],
) -> Scores:
    """The trained network. `problems` has a function for each grid, which draws a problem with several states."""
    torch.manual_seed(seed)
    scorer, random = Scores(), np.random.default_rng(seed)
    optimiser = torch.optim.Adam(scorer.parameters(), RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, updates)
    for update in range(updates):
        optimiser.zero_grad()
        for number in range(update * BATCH, (update + 1) * BATCH):
            model = ConstantCurrentModel(problems[number % len(problems)](random))
            graph, tree = model.graph, Tree(model.graph, model.graph.nearest_tree())
            scores = scorer({key: torch.tensor(values) for key, values in features(model, tree).items()}).double()
            proposed = draw(tree, graph.free, scores.detach().numpy(), SHARPNESS, random)
            _, best = model.local_optima([tree.state, *proposed])[0]
            loops = torch.tensor(loop_matrix(tree) * graph.free)
            (negative_log_probability(scores, loops, torch.tensor(~best)) / len(loops)).backward()
        torch.nn.utils.clip_grad_norm_(scorer.parameters(), 1.0)
        optimiser.step()
        schedule.step()
        progress(update + 1, updates)
    return scorer


def export(scorer: Scores, recipe: Mapping[str, Any]) -> bytes:
    """The content of the model's ONNX file, with its recipe and checksum."""
    nodes, ends = 5, 12
    x = {kind: torch.zeros(nodes, SIZES[kind]) for kind in ("bus", "load", "generator")}
    x |= {"bus_weight": torch.zeros(nodes, 1)} | {f"{k}_at": torch.arange(nodes) for k in ("load", "generator")}
    shapes: dict[str, Any] = dict.fromkeys(x, {0: torch.export.Dim("nodes")})  # noqa: RUF024
    wires = {"wire": torch.zeros(ends, SIZES["wire"])} | {
        k: torch.arange(ends) % nodes for k in ("wire_at", "wire_far")
    }
    shapes |= dict.fromkeys(wires, {0: 2 * torch.export.Dim("edges")})  # noqa: RUF024
    x |= wires | {"feeder": torch.zeros(SIZES["feeder"])}
    return onnx_content(scorer.eval(), x, shapes | {"feeder": {}}, ["scores"], METADATA_KEY, {"recipe": dict(recipe)})
