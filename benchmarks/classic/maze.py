"""The generalised maze: from the obstacles and the goal, an ObjectNet gives every cell's distance to the goal.

Cells are buses, neighbours are joined by wires, and one generator a cell carries the readout. The benchmark
compares the recurrent network with its feed-forward form, on mazes that neither has seen:

    python benchmarks/classic/maze.py
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import shortest_path
from torch import Tensor, nn

from agents.grid.arrays import Bools, Floats, Ints
from agents.objectnet.network import ObjectNet

OBSTACLE_SHARE = 0.3
GAMMA = 0.85
"""The net learns γ^distance, which is bounded, and 0 where there is no path."""
SEED, UPDATES = 0, 1400
TRAINING_SIDE, TRAINING_MAZES = 7, 2000
SIDES, MAZES = (7, 10, 14, 20), 200


@dataclass(frozen=True)
class Mazes:
    """Square mazes of one size. The arrays are (cells, mazes), with the cells row by row."""

    side: int
    obstacle: Bools
    distance: Floats
    """In steps: 0 at the goal, and infinite where there is no path to it."""

    @property
    def asked(self) -> Bools:
        """The cells that are scored: those, other than the goal, that have a path to it."""
        return np.isfinite(self.distance) & (self.distance > 0)


@dataclass(frozen=True)
class MazeScore:
    right_moves: float
    """The share of cells from which the free neighbour with the best output is on a shortest path."""
    solved: float
    """The share of mazes in which every move is right."""
    distance_error: float
    """The mean absolute error, in steps."""


def wires(side: int) -> tuple[Ints, Ints]:
    """The near and the far cell of each wire, once from either end."""
    cells = np.arange(side * side).reshape(side, side)
    one, other = np.append(cells[:, :-1], cells[:-1]), np.append(cells[:, 1:], cells[1:])
    return np.append(one, other), np.append(other, one)


def four_wires(near: Ints) -> Ints:
    """(4, cells): the wires that start at each cell. One at the edge repeats some, which no maximum minds."""
    counts = np.bincount(near)
    return near.argsort(kind="stable")[counts.cumsum() - counts + np.arange(4)[:, None] % counts]


def distances(obstacle: Bools, goal: int, side: int) -> Floats:
    near, far = wires(side)
    free = ~obstacle[near] & ~obstacle[far]
    graph = coo_array((np.ones(free.sum()), (near[free], far[free])), shape=(side * side, side * side))
    return shortest_path(graph.tocsr(), unweighted=True, indices=goal)


def random_mazes(side: int, count: int, rng: np.random.Generator) -> Mazes:
    """In each, at least half of all cells have a path to the goal, so that none is solved by chance."""
    kept: list[tuple[Bools, Floats]] = []
    while len(kept) < count:
        obstacle = rng.random(side * side) < OBSTACLE_SHARE
        distance = distances(obstacle, int(rng.integers(side * side)), side)
        if np.isfinite(distance).mean() >= 0.5:
            kept.append((obstacle, distance))
    return Mazes(side, *(np.stack(arrays, axis=1) for arrays in zip(*kept, strict=True)))


class MazeNet(ObjectNet):
    def __init__(self, recurrent: bool) -> None:
        super().__init__({"feeder": 1, "bus": 2, "wire": 2, "load": 1, "generator": 1}, outputs=1, whole=1)
        self.recurrent = recurrent
        # With torch's default weights, news of the goal fades within a few cells, and so does the gradient.
        for net in (self.wire, self.bus):
            nn.init.orthogonal_(net.own.weight, 1.1)
            nn.init.orthogonal_(net.out.weight, 1.1)

    def gather(self, kind: str, messages: Tensor, at: Tensor, like: Tensor) -> Tensor:
        """A maximum over the wires, as in Bellman's equation: only the best neighbour counts."""
        if kind != "wire":
            return super().gather(kind, messages, at, like)
        return messages[torch.from_numpy(four_wires(at.numpy()))].amax(0)

    def values(self, mazes: Mazes, passes: int) -> Tensor:
        """(cells, mazes): the estimate of γ^distance. The feed-forward form makes one pass in any case."""
        self.passes = passes if self.recurrent else 1
        cells, count = mazes.obstacle.shape
        near, far = map(torch.from_numpy, wires(mazes.side))
        bus = torch.from_numpy(np.stack([mazes.obstacle, mazes.distance == 0], -1)).float()
        x = {"feeder": torch.zeros(1, 1), "bus": bus, "wire_far": far}
        # The sum over all buses stays off: it would grow with the maze.
        x["bus_weight"] = torch.zeros(1)
        for kind, at in {"wire": near, "generator": torch.arange(cells), "load": near[:0]}.items():
            x |= {kind: torch.zeros(len(at), count, 1), f"{kind}_at": at, f"{kind}_weight": torch.ones(1)}
        # A wire shows the cell that it leads to, so that one pass already sees the neighbours.
        return self(x | {"wire": bus[far]})[0][..., 0]


def train(mazes: Mazes, updates: int, seed: int, recurrent: bool = True, batch: int = 8) -> MazeNet:
    """Backpropagation through the passes. Their number varies, so that the field must settle, not count them."""
    rng = np.random.default_rng(seed)
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        net = MazeNet(recurrent)
    optimiser = torch.optim.Adam(net.parameters(), betas=(0.9, 0.99), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, updates, pct_start=0.1, cycle_momentum=False)
    for _ in range(updates):
        some = rng.integers(mazes.obstacle.shape[1], size=batch)
        chosen = Mazes(mazes.side, mazes.obstacle[:, some], mazes.distance[:, some])
        longest = chosen.distance[np.isfinite(chosen.distance)].max()
        values = net.values(chosen, int(longest + rng.integers(1, 6)))
        error = values - torch.from_numpy(GAMMA**chosen.distance).float()
        optimiser.zero_grad()
        error[torch.from_numpy(~chosen.obstacle)].abs().mean().backward()
        torch.nn.utils.clip_grad_norm_(net.parameters(), 0.5)
        optimiser.step()
        schedule.step()
    return net


def solve(net: MazeNet, mazes: Mazes) -> Floats:
    """Estimates of γ^distance. Information moves one cell a pass, and hardly any path is longer than the perimeter."""
    with torch.no_grad():
        return net.values(mazes, 4 * mazes.side).double().numpy()


def score(values: Floats, mazes: Mazes) -> MazeScore:
    """`values` are estimates of γ^distance. Of neighbours that tie, the first is taken."""
    near, far = wires(mazes.side)
    neighbours = far[four_wires(near)]
    best = np.where(mazes.obstacle, -np.inf, values)[neighbours].argmax(axis=0, keepdims=True)
    wrong = np.take_along_axis(mazes.distance[neighbours], best, 0)[0] >= mazes.distance
    asked = mazes.asked
    # An output near or below zero stands for a distance as long as the maze's perimeter.
    estimate = np.log(values.clip(GAMMA ** (4 * mazes.side), 1)) / np.log(GAMMA)
    error = np.abs(estimate - mazes.distance)[asked].mean()
    return MazeScore(float(1 - wrong[asked].mean()), float(1 - (wrong & asked).any(axis=0).mean()), float(error))


def main() -> None:
    torch.set_num_threads(1)
    rng = np.random.default_rng(SEED)
    seen = random_mazes(TRAINING_SIDE, TRAINING_MAZES, rng)
    nets = {"recurrent": train(seen, UPDATES, SEED), "feed-forward": train(seen, UPDATES, SEED, recurrent=False)}
    print(f"{UPDATES} updates on mazes of {TRAINING_SIDE} × {TRAINING_SIDE}; {MAZES} unseen mazes of each size.\n")
    print("| Maze | Mean distance | Net | Right moves | Mazes solved | Distance error |\n|---|---|---|---|---|---|")
    for side in SIDES:
        unseen = random_mazes(side, MAZES, rng)
        mean = unseen.distance[unseen.asked].mean()
        for name, net in nets.items():
            result = score(solve(net, unseen), unseen)
            shares = f"{100 * result.right_moves:.1f} % | {100 * result.solved:.1f} %"
            print(f"| {side} × {side} | {mean:.1f} | {name} | {shares} | {result.distance_error:.2f} |")


if __name__ == "__main__":
    main()
