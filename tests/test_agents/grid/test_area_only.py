"""Area-only models, and the grids and areas on which they are refused."""

from dataclasses import fields

import numpy as np
import pandapower as pp
import pandapower.networks as pn
import pytest
from support import MV, NOON, resolved

import cosim
from agents.grid.tables import TABLES
from cosim.simulation.areas import as_given

PRIVATE = """
from agents import Controller, Decision

class Private(Controller):
    distributed, forecasts = True, ()

    def __init__(self, area, private=True):
        super().__init__(area)

    @classmethod
    def area_only(cls, params):
        return params.get("private", True)

    @classmethod
    def feeder_constants(cls, whole, params):
        return {"pv_mva": whole.own.sgen.sn_mva.sum()}

    def step(self, state, observation, inbox):
        share = self.area.own.sgen.sn_mva.sum() / self.area.feeder.constants["pv_mva"]
        return Decision(estimates={"share": share, "known": len(self.area.grid.load)})
"""


@pytest.fixture
def private(write):
    return lambda **keys: {"kind": f"{write(PRIVATE, 'private.py')}:Private", **keys}


@pytest.fixture
def saved(tmp_path):
    def save(net):
        pp.to_json(net, tmp_path / "grid.json")
        return tmp_path / "grid.json"

    return save


@pytest.mark.parametrize("agents", [3, 30])
def test_an_area_only_model_has_the_own_elements_and_the_far_ends_of_their_branches(private, agents):
    study = resolved(MV, time=NOON, controller=private(agents=agents))
    whole = study.areas()
    given = as_given(study.scenario.controller, whole, {})
    for area, part in zip(whole, given, strict=True):
        assert (part.count, part.neighbours) == (agents, area.neighbours)
        for name in TABLES:
            for column in fields(area.own[name]):
                np.testing.assert_array_equal(
                    getattr(part.own[name], column.name), getattr(area.own[name], column.name)
                )
            assert name == "bus" or len(part.grid[name]) == len(area.own[name])
        line, trafo = area.own.line, area.own.trafo
        assert set(part.grid.bus.index) == {*area.own.bus.index, *line.bus, *line.to_bus, *trafo.bus, *trafo.to_bus}
        assert np.isinf(part.grid.bus.max_vm_pu[part.owner != part.number]).all()
        np.testing.assert_array_equal(part.grid.bus.index[part.grid.circuit.ends[: len(line), 1]], line.to_bus)


def test_agents_get_the_constants_that_their_class_computes_from_the_whole_grid(simulate, private):
    result = simulate(time=NOON, controller=private())
    first = result.table("signal").groupby(["name", "agent"], observed=True).value.first()
    assert first["share"].sum() == pytest.approx(1)
    assert first["known"].sum() == result.table("load")["index"].nunique()


def meshed():
    net = pn.case33bw()
    net.line.loc[33, "in_service"] = True
    return net


def fed_twice():
    net = pn.case33bw()
    pp.create_ext_grid(net, 17)
    return net


def coupled():
    net = pn.case33bw()
    pp.create_switch(net, 17, pp.create_bus(net, 12.66), "b")
    return net


@pytest.mark.parametrize(
    ("make", "keys", "message"),
    [
        (meshed, {}, "needs a radial grid, but line 33 closes a loop; open a switch"),
        (fed_twice, {}, "the slacks at bus 0 and 17 feed the same network"),
        (pn.case33bw, {"areas": [{}, {"buses": [17, 32]}]}, "line 16 and line 31 both feed area 1"),
        (pn.case33bw, {"areas": [{}, {"buses": [10]}]}, "feeds an area that feeds it"),
        (coupled, {"areas": [{}, {"buses": [33]}]}, "a closed switch couples bus 17 and 33"),
        (coupled, {"agents": 34}, "room for only 33 areas"),
    ],
)
def test_a_grid_or_areas_that_are_no_tree_are_refused_before_the_start(private, saved, make, keys, message):
    grid = saved(make())
    with pytest.raises(cosim.InputError, match=message):
        resolved(grid, time=NOON, controller=private(**keys))
    resolved(grid, time=NOON, controller=private(params={"private": False}, **keys))
