"""The generalised maze: the recurrent ObjectNet against its feed-forward form, on mazes that neither has seen.

python benchmarks/maze.py
"""

import numpy as np
import torch

from agents.learning.maze import random_mazes, score, solve, train

SEED, UPDATES = 0, 1400
TRAINING_SIDE, TRAINING_MAZES = 7, 2000
SIDES, MAZES = (7, 10, 14, 20), 200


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
