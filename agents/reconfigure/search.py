"""The searches for the radial state with the least cost."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from agents.grid.arrays import Bools, Floats
from agents.reconfigure.estimate import ConstantCurrentModel
from agents.reconfigure.problem import Problem
from agents.reconfigure.proposal import draw, features
from agents.reconfigure.tree import Tree

Network = Callable[[dict[str, np.ndarray]], Floats]
SHARPNESS = (1.0, 1.0, 0.6, 0.3, *[0.0] * 12)
"""Each proposal's factor on the scores. Most ignore the network, which may be wrong on a grid that it has not seen."""
CHECKED = 6
"""The greatest number of the estimate's local optima that the power flow checks at first."""
CHECKED_SHARE, MAX_CHECKED = 0.15, 30
"""The share of the best state's exchanges that the power flow checks, and their greatest number. Both are doubled if
that state breaks a limit, as the estimate is then least exact."""
MARGIN = 0.05
"""A state is checked only if its estimated cost exceeds the best one by at most this share."""


def bliss(
    problem: Problem, network: Network, random: np.random.Generator, sharpness: Sequence[float] = SHARPNESS
) -> Bools:
    """Brain-like stochastic search: the network proposes states, and branch exchange on the estimate improves each.

    The AC power flow judges the best of them. The estimate is then fitted to that solution, to look for a better one.
    """
    graph, model, starts = problem.graph, ConstantCurrentModel(problem), [problem.graph.nearest_tree()]
    if starts[0].all():
        return starts[0]
    if sharpness:
        tree = Tree(graph, starts[0])
        starts += draw(tree, graph.free, network(features(model, tree)), np.array(sharpness), random)
    optima = model.local_optima(starts)
    best = min([starts[0], *_worth_checking(optima, optima[0][0], CHECKED)], key=problem.cost)
    if np.isinf(problem.cost(best)):
        best = min((state for _, state in optima), key=problem.cost)
    while (results := problem.solved(best).results) is not None:
        fitted = model.fitted(tree := Tree(graph, best), results)
        count = int(np.clip(CHECKED_SHARE * np.count_nonzero(tree.loops * graph.free[tree.edge]), CHECKED, MAX_CHECKED))
        count *= 2 if problem.solved(best).penalty_eur_per_h else 1
        found = fitted.exchanges(tree, count)
        near = zip(found.close[:count], found.open, found.change, strict=False)
        ranked = [(found.cost + change, tree.exchanged(close, open_)) for close, open_, change in near]
        ranked += fitted.local_optima([best, *(state for _, state in optima)])
        others = {state.tobytes(): (cost, state) for cost, state in ranked if (state != best).any()}
        candidates = _worth_checking(sorted(others.values(), key=lambda each: each[0]), found.cost, count)
        if (better := next((each for each in candidates if problem.cost(each) < problem.cost(best)), None)) is None:
            break
        best = better
    return best


def _worth_checking(ranked: list[tuple[float, Bools]], best_cost: float, count: int) -> Iterator[Bools]:
    return (state for cost, state in ranked[:count] if cost <= best_cost + MARGIN * abs(best_cost))


def branch_exchange(problem: Problem) -> Bools:
    """Closes each open edge in turn and opens the best edge of its loop, by AC power flows, until none saves."""
    graph, best, improved = problem.graph, problem.graph.nearest_tree(), True
    while improved:
        improved = False
        for close in np.flatnonzero(~best).tolist():
            tree = Tree(graph, best)
            loop = tree.edge[tree.loops[tree.open == close][0] != 0]
            found = min([best, *(tree.exchanged(close, edge) for edge in loop[graph.free[loop]])], key=problem.cost)
            improved, best = improved or found is not best, found
    return best


def shed(problem: Problem, state: Bools) -> Bools:
    """Leaves parts of a radial state without supply, where that costs less than the limits that they would break.

    Each move cuts off all that lies behind one edge, or supplies the path to one node again. The best move is made,
    until none lowers the cost.
    """
    if not problem.solved(state).penalty_eur_per_h:
        return state
    tree = Tree(problem.graph, state)
    is_free, first = problem.graph.free[tree.edge] & (tree.places > 0), tree.places.copy()
    for place in np.flatnonzero(~is_free):  # A place behind a fixed edge shares the supply of its parent.
        first[place] = first[tree.parent[place]]

    def state_of(supplied: Bools) -> Bools:
        opened = state.copy()
        opened[tree.edge[~supplied & supplied[tree.parent]]] = False
        return opened

    def moved(supplied: Bools, place: int) -> Bools:
        if supplied[place]:
            return supplied & ((tree.places < place) | (tree.places >= tree.end[place]))
        return (supplied | ((tree.places <= place) & (place < tree.end)))[first]

    supplied = np.ones(len(first), bool)
    while True:
        moves = [moved(supplied, place) for place in np.flatnonzero(is_free).tolist()]
        if (best := min([supplied, *moves], key=lambda each: problem.cost(state_of(each)))) is supplied:
            return state_of(supplied)
        supplied = best
