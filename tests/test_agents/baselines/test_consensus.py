import ast
from pathlib import Path

import numpy as np
import pytest
from support import LV, MV, resolved, wide

import agents.baselines.consensus
import cosim

DECEMBER = {"start": "2016-12-05 00:00", "duration": "2d"}
AGENTS = {"kind": "consensus", "agents": 4}
ROUGH = {"loss": 0.3, "duplicate": 0.2, "reorder": 0.2, "delay": "600ms", "jitter": "600ms"}


@pytest.fixture(scope="module")
def uncontrolled(simulate):
    share = simulate(MV, time=DECEMBER).summary["violation_share"]
    assert share > 0.3
    return share


@pytest.fixture(scope="module")
def result(simulate):
    return simulate(MV, time=DECEMBER, controller=AGENTS)


def test_it_removes_most_voltage_violations(result, uncontrolled):
    assert result.summary["violation_share"] < 0.05 * uncontrolled


def test_all_inverters_share_the_burden_evenly(result):
    used = wide(result, "sgen.q_mvar") / resolved(MV).grid.sgen.max_q_mvar
    assert used.min() < -0.3
    assert np.ptp(used, axis=1).max() < 1e-9


def test_it_survives_a_rough_network(simulate, uncontrolled):
    summary = simulate(MV, time=DECEMBER, controller=AGENTS, network=ROUGH).summary
    assert summary["violation_share"] < 0.2 * uncontrolled


def test_it_curtails_for_an_overload(simulate):
    keys = {"time": {"start": "2016-07-25 00:00", "duration": "2d"}}
    share = simulate(LV, **keys).summary["violation_share"]
    assert simulate(LV, controller=AGENTS, **keys).summary["violation_share"] < 0.2 * share


def test_it_passes_the_public_checker():
    cosim.check_controller(agents.baselines.consensus.Consensus)


def test_it_needs_only_the_public_interface():
    nodes = list(ast.walk(ast.parse(Path(agents.baselines.consensus.__file__).read_text("utf-8"))))
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {name.name for node in nodes if isinstance(node, ast.Import) for name in node.names}
    assert modules == {"agents", "numpy", "collections.abc"}
