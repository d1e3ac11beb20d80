import copy

import numpy as np
import pandapower as pp
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import MV, resolved

from agents.grid.circuit import components
from agents.grid.state import default_state
from agents.powerflow.flow import PowerFlow
from agents.powerflow.kron import DENSE_NODES, KronSolver


def own_point(net, grid):
    powers = {
        f"{t}.{c}": net[t][c].to_numpy() * net[t].in_service.to_numpy()
        for t in ("load", "sgen", "storage")
        for c in ("p_mw", "q_mvar")
    }
    return default_state(grid) | powers


@given(st.integers(0, 1000), st.integers(0, 30))
def test_kron_reduction_solves_what_a_dense_solver_does(seed, loops):
    rng, size = np.random.default_rng(seed), 2 * DENSE_NODES
    ends = [(node, rng.integers(max(0, node - 5), node)) for node in range(1, size)]
    a, b = np.array(ends + [rng.choice(size, 2, replace=False) for _ in range(loops)]).T
    y = rng.uniform(1, 2, (2, len(a))) * (1 - 2j)
    nodes = np.arange(size)
    rows, columns = np.concatenate([a, b, a, b, nodes]), np.concatenate([b, a, a, b, nodes])
    values = np.concatenate([-y[0], -y[1], y[0], y[1], np.full(size, 0.1)])
    dense = np.zeros((size, size), complex)
    np.add.at(dense, (rows, columns), values)
    i = rng.normal(size=size) + 0j
    np.testing.assert_allclose(KronSolver(size, rows, columns, values).solve(i), np.linalg.solve(dense, i), atol=1e-9)


@given(st.lists(st.tuples(st.integers(0, 19), st.integers(0, 19)), max_size=25))
def test_components_agree_with_scipy(edges):
    from scipy.sparse import coo_matrix, csgraph

    ends = np.array(edges, int).reshape(-1, 2)
    theirs = csgraph.connected_components(coo_matrix((np.ones(len(ends)), ends.T), (20, 20)), directed=False)[1]
    ours = components(20, ends)
    assert np.array_equal(ours[:, None] == ours, theirs[:, None] == theirs)


@pytest.mark.parametrize("name", [MV, "pandapower:example_multivoltage", "pandapower:case30"])
@pytest.mark.parametrize("seed", range(3))
def test_any_switching_state_and_tap_gives_what_runpp_gives(name, seed):
    made, rng = resolved(name), np.random.default_rng(seed)
    net, grid = copy.deepcopy(made.net), made.grid
    point = own_point(net, grid)
    lines = net.switch.index[(net.switch.et != "b") | (net.bus.vn_kv[net.switch.bus].to_numpy() < 100)]
    if len(lines):
        flipped = rng.choice(lines, 3, replace=False)
        net.switch.loc[flipped, "closed"] = ~net.switch.closed[flipped]
    net.line.loc[rng.choice(net.line.index[-10:]), "in_service"] = False
    tapped = (net.trafo.tap_changer_type == "Ratio").to_numpy()
    net.trafo.loc[tapped, "tap_pos"] += 1
    point |= {
        "switch.closed": net.switch.closed.to_numpy(),
        "line.in_service": net.line.in_service.to_numpy(),
        "trafo.tap_pos": grid.trafo.tap_pos + tapped,
    }
    pp.runpp(net, numba=False, lightsim2grid=False)
    flow = PowerFlow(grid, point)
    results = flow.results(point, *flow.solve(point))
    np.testing.assert_allclose(results["bus.vm_pu"], net.res_bus.vm_pu, rtol=0, atol=1e-7)
    np.testing.assert_allclose(results["ext_grid.p_mw"], net.res_ext_grid.p_mw, atol=1e-5)
    np.testing.assert_allclose(
        np.nan_to_num(results["line.loading_percent"]), net.res_line.loading_percent.fillna(0), atol=1e-4
    )
