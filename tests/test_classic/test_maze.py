"""The generalised maze."""

from dataclasses import astuple

import networkx as nx
import numpy as np
import pytest
import torch
from maze import GAMMA, Mazes, distances, random_mazes, score, solve, train

torch.set_num_threads(1)


@pytest.fixture(scope="module")
def nets():
    seen = random_mazes(5, 500, np.random.default_rng(1))
    return [train(seen, 350, seed=0, recurrent=recurrent) for recurrent in (True, False)]


def test_the_distances_are_those_of_a_breadth_first_search():
    mazes = random_mazes(8, 10, np.random.default_rng(0))
    for obstacle, distance in zip(mazes.obstacle.T, mazes.distance.T, strict=True):
        graph = nx.grid_2d_graph(8, 8)
        graph.remove_nodes_from(divmod(cell, 8) for cell in np.flatnonzero(obstacle))
        found = nx.single_source_shortest_path_length(graph, divmod(distance.argmin(), 8))
        assert distance.tolist() == [found.get(divmod(cell, 8), np.inf) for cell in range(64)]


def test_a_misleading_cell_costs_its_neighbours_moves_and_the_whole_maze():
    obstacle = np.arange(9) == 4
    ring = Mazes(3, obstacle[:, None], distances(obstacle, 0, 3)[:, None])
    values = GAMMA**ring.distance
    assert astuple(score(values, ring)) == pytest.approx((1, 1, 0))
    # The far corner seems to be 1 step away in place of 4, which fools two cells. The obstacle fools none.
    values[8], values[4] = GAMMA, 1
    assert astuple(score(values, ring)) == pytest.approx((5 / 7, 0, 3 / 7))


@pytest.mark.parametrize(("side", "right_moves", "solved"), [(5, 0.96, 0.7), (8, 0.9, 0.2)])
def test_only_the_recurrent_net_solves_unseen_and_larger_mazes(nets, side, right_moves, solved):
    unseen = random_mazes(side, 100, np.random.default_rng(2))
    recurrent, feed_forward = (score(solve(net, unseen), unseen) for net in nets)
    assert recurrent.right_moves > right_moves > feed_forward.right_moves + 0.15
    assert recurrent.solved > solved > feed_forward.solved + 0.15
    assert recurrent.distance_error < 0.6 * feed_forward.distance_error
