"""The searches and their parts, against enumeration."""

import itertools
from collections import Counter

import networkx as nx
import numpy as np
import pytest
from support import gridloop, resolved

from agents.interface.model_file import ModelError
from agents.objectnet.model import shipped_model as objectnet
from agents.reconfigure.estimate import ConstantCurrentModel
from agents.reconfigure.problem import Problem
from agents.reconfigure.proposal import draw, features, open_model, shipped_model
from agents.reconfigure.search import bliss, branch_exchange
from agents.reconfigure.tree import Tree
from cosim.training.reconfigure import RandomProblems

CIGRE, ALL_LINES = "pandapower:create_cigre_network_mv", {"kind": "reconfigure", "params": {"lines": "all"}}


def problems(grid, count, **keys):
    source, random = RandomProblems(resolved(grid, **keys)), np.random.default_rng(5)
    return [source(random) for _ in range(count)]


@pytest.fixture(scope="module")
def small():
    return problems(CIGRE, 6, controller=ALL_LINES, devices=[{"target": "load", "scaling": 0.6}])


@pytest.fixture(scope="module")
def feeder():
    return problems("pandapower:case33bw", 12)


def radial_states(graph):
    for opened in itertools.combinations(np.flatnonzero(graph.free), len(graph.ends) - graph.size + 1):
        state = ~np.isin(np.arange(len(graph.ends)), opened)
        if len(tree := nx.Graph(graph.ends[state].tolist())) == graph.size and nx.is_tree(tree):
            yield state


def test_bliss_finds_the_best_of_all_radial_states(small):
    for problem in small:
        found = problem.cost(bliss(problem, open_model(shipped_model()), np.random.default_rng(0)))
        assert found == pytest.approx(min(map(problem.cost, radial_states(problem.graph))), rel=1e-4)


def test_bliss_is_as_good_as_branch_exchange_with_a_fifth_of_its_power_flows(feeder):
    random, figures = np.random.default_rng(0), []
    for given in feeder:
        one, other = (Problem(given.graph, given.flows, given.point, given.prices) for _ in range(2))
        costs = one.cost(bliss(one, open_model(shipped_model()), random)), other.cost(branch_exchange(other))
        figures.append([costs[0] / costs[1], one.power_flows, other.power_flows])
    ratio, flows, their_flows = np.mean(figures, axis=0)
    assert ratio <= 1 and flows < their_flows / 5


def test_the_estimate_of_an_exchange_is_the_models_cost_of_the_state_that_it_leads_to(small, feeder):
    for problem in (*small, *feeder):
        model, tree = ConstantCurrentModel(problem), Tree(problem.graph, problem.graph.nearest_tree())
        found = model.exchanges(tree)
        costs = [
            model.exchanges(Tree(problem.graph, tree.exchanged(*pair))).cost for pair in zip(*found[1:3], strict=True)
        ]
        np.testing.assert_allclose(found.cost + found.change, costs, rtol=1e-6)


def test_states_are_drawn_in_proportion_to_the_exponential_of_their_scores(small):
    graph, random = small[0].graph, np.random.default_rng(0)
    scores, states = random.normal(0, 1.5, len(graph.ends)), list(radial_states(graph))
    drawn = Counter(map(np.ndarray.tobytes, draw(Tree(graph, states[0]), graph.free, scores, np.ones(20_000), random)))
    counts, weights = np.array([drawn[state.tobytes()] for state in states]), np.exp(~np.array(states) @ scores)
    assert counts.sum() == 20_000
    np.testing.assert_allclose(counts / 20_000, weights / weights.sum(), atol=0.01)


def first_proposal_excess(network, problems):
    """How far the network's first proposal is above the optimum that local search finds, by the estimate."""
    ratios = []
    for problem in problems:
        model, tree = ConstantCurrentModel(problem), Tree(problem.graph, problem.graph.nearest_tree())
        states = draw(
            tree, problem.graph.free, network(features(model, tree)), np.linspace(1, 0, 8), np.random.default_rng(0)
        )
        ratios.append(model.exchanges(Tree(problem.graph, states[0])).cost / model.local_optima(states)[0][0])
    return np.median(ratios) - 1


def test_on_a_grid_that_it_never_saw_the_shipped_network_proposes_nearly_the_optimum(feeder):
    untrained = first_proposal_excess(lambda x: np.zeros(len(x["wire"]) // 2), feeder)
    assert first_proposal_excess(open_model(shipped_model()), feeder) < 0.05 < 0.3 < untrained


def test_a_short_training_gives_a_model_that_has_learned_and_that_a_run_takes(write, tmp_path, feeder, simulate):
    pytest.importorskip("torch")
    out, scenario = tmp_path / "mine.onnx", write("grid: pandapower:case33bw")
    done = gridloop("train", scenario, "--method", "reconfigure", "--updates", 60, "--out", out)
    assert done.returncode == 0, done.stderr
    assert first_proposal_excess(open_model(out.read_bytes()), feeder) < 0.15
    result = simulate("pandapower:case33bw", controller={"kind": "reconfigure", "model": str(out)})
    assert result.summary["switch_operations"] == 8


def test_another_kind_of_model_is_refused():
    with pytest.raises(ModelError, match="not one for reconfigure"):
        open_model(objectnet())
