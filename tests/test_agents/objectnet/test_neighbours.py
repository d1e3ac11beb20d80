"""`objectnet` with `safety: neighbours`: its results against the coordinator's, and what reaches each node."""

import sys
from collections import defaultdict

import msgspec
import numpy as np
import pandapower as pp
import pandapower.networks as pn
import pytest
from ports import free_port
from rig import until
from support import ROOT, resolved, wide

import cosim
from agents.runtime.protocol.frames import Request, Setup, decode
from agents.runtime.transports.zeromq import Router

NOON = {"start": "2016-05-29 11:00", "duration": "1h"}
OVERLOADED = {"devices": [{"target": "trafo", "max_loading_percent": 40}, {"target": "storage", "soc_percent": 97}]}


def agents(count=3, safety="neighbours", **keys):
    return {"kind": "objectnet", "agents": count, "params": {"safety": safety}, **keys}


def iterations(result):
    return result.table("signal").query("name == 'admm.iterations'").value.to_numpy()


def cost(result):
    return result.summary["cost_eur"]["total"]


@pytest.mark.parametrize("keys", [{"count": 3}, {"count": 8, "model": str(ROOT / "tests/stored/objectnet-1.onnx")}])
def test_without_a_limit_near_it_plans_as_the_coordinator_does_and_admm_does_not_run(simulate, keys):
    evening = {"start": "2016-05-29 18:00", "duration": "2h"}
    ours, central = (simulate(time=evening, controller=agents(safety=s, **keys)) for s in ("neighbours", "coordinator"))
    assert not iterations(ours).any() and np.abs(wide(central, "storage.p_mw")).max() > 1e-3
    for key in ("storage.p_mw", "sgen.p_mw", "sgen.q_mvar"):
        np.testing.assert_allclose(wide(ours, key), wide(central, key), atol=1e-6)


@pytest.mark.parametrize("count", [1, 3, 8])
def test_it_holds_a_limit_at_the_coordinators_cost(simulate, count):
    keys = {"time": NOON | {"duration": "30min"}, **OVERLOADED}
    ours, central = (simulate(controller=each, **keys) for each in (agents(count), agents(1, "coordinator")))
    assert iterations(ours).all() and ours.summary["violation_share"] == 0
    assert wide(ours, "trafo.loading_percent").min() > 39.8
    assert cost(ours) == pytest.approx(cost(central), rel=0.005)


def test_it_stays_near_a_limit_when_a_fifth_of_all_packets_is_lost(simulate):
    keys = {"time": {"start": "2016-05-29 09:00", "duration": "5h"}, "seed": 3, **OVERLOADED}
    lossy, perfect = simulate(controller=agents(), network={"loss": 0.2}, **keys), simulate(controller=agents(), **keys)
    assert simulate(controller="local", **keys).summary["violation_share"] > 0.8
    overload = (wide(lossy, "trafo.loading_percent")[1:] - 40).clip(min=0)
    assert overload.max() < 8 and overload.mean() < 1
    assert wide(lossy, "sgen.p_mw").sum() > 0.9 * wide(perfect, "sgen.p_mw").sum()


@pytest.fixture
def marked_grid(tmp_path):
    """An overloaded feeder in which each element's data are numbers that no other element has."""
    net, random = pn.case33bw(), np.random.default_rng(0)
    net.poly_cost, net.ext_grid["min_p_mw"], net.ext_grid["controllable"] = net.poly_cost[:0], -10.0, False
    net.bus.loc[1:, "max_vm_pu"] = random.uniform(1.04, 1.045, 32)
    for table, column in (("load", "p_mw"), ("load", "q_mvar"), ("line", "r_ohm_per_km"), ("line", "x_ohm_per_km")):
        net[table][column] *= random.uniform(0.9, 1.1, len(net[table]))
    for bus in range(1, 33):
        pp.create_sgen(net, bus, random.uniform(0.25, 0.3), sn_mva=random.uniform(0.31, 0.35))
        limit_mw, soc_percent = random.uniform(0.01, 0.02), random.uniform(40, 60)
        pp.create_storage(net, bus, 0, 2.1 * limit_mw, soc_percent=soc_percent, max_p_mw=limit_mw, min_p_mw=-limit_mw)
    pp.to_json(net, tmp_path / "grid.json")
    return tmp_path / "grid.json"


def numbers_in(value):
    """All floats in a piece of MessagePack that is decoded with no knowledge of the frames' types."""
    if isinstance(value, msgspec.msgpack.Ext):
        dtype, _, raw = msgspec.msgpack.decode(value.data)
        return set(np.frombuffer(raw, dtype).view(dtype.replace("c16", "f8")).astype(float).tolist())
    if isinstance(value, dict | list):
        return set().union(*map(numbers_in, value.values() if isinstance(value, dict) else value))
    return {value} if isinstance(value, float) else set()


def data_of(area, result):
    """What an area's elements are, what they have measured, and what they were set to."""
    own = area.own
    values = [own.bus.max_vm_pu, own.line.r_pu, own.line.x_pu, own.load.sn_mva, own.sgen.sn_mva, own.storage.max_e_mwh]
    values.append(area.grid.circuit.y[area.rows["line"]].real)
    for key in ("load.p_mw", "sgen.p_mw", "sgen.q_mvar", "storage.p_mw", "storage.soc_percent", "bus.vm_pu"):
        values.append(wide(result, key)[:, area.rows[key.partition(".")[0]]])
    # Round numbers such as 0 and 1 stand for nothing in particular.
    return {x for each in values for x in each.ravel().tolist() if np.isfinite(x) and x != round(x, 4)}


@pytest.mark.parametrize("controller", [agents(), {"kind": "admm"}, agents(safety="coordinator")], ids=str)
def test_no_frame_brings_a_node_the_elements_of_another_area(simulate, marked_grid, monkeypatch, controller):
    frames, send = defaultdict(list), Router.send
    monkeypatch.setattr(Router, "send", lambda self, to, data: frames[to].append(data) or send(self, to, data))
    keys = {"grid": marked_grid, "time": NOON | {"duration": "30min"}}
    result = simulate(controller=controller | {"transport": "zmq"}, **keys)
    areas, leaks, strangers = resolved(controller=controller, **keys).areas(), set(), set()
    data = [data_of(area, result) for area in areas]
    assert len(frames) == 3
    for sent in frames.values():
        setup, *turns = (frame.order for frame in map(decode, sent) if isinstance(frame, Request))
        assert isinstance(setup, Setup)
        number, received = setup.area.number, set().union(*(numbers_in(msgspec.msgpack.decode(x)) for x in sent))
        assert len(received & data[number]) > 50
        leaks |= received & set().union(*data) - data[number]
        strangers |= {message.sender for turn in turns for message in turn.inbox} - set(areas[number].neighbours)
    if controller == agents(safety="coordinator"):
        assert len(leaks) > 200, "the inspection finds what the coordinator's agents are given"
    else:
        assert iterations(result).all() and not leaks and not strangers


def test_it_gives_one_digest_on_every_transport_and_on_a_light_node(simulate, processes):
    blocked = "torch", "pandas", "pandapower", "mosaik", "scipy", "pydantic", "rich", "numba", "clarabel"
    code = f"import sys; sys.modules.update(dict.fromkeys({blocked})); from cosim.cli import main; main()"
    address = f"127.0.0.1:{free_port()}"
    node = processes.start(sys.executable, "-c", code, "node", "--connect", address, "--name", "pi")
    until(lambda: "waiting for a run" in node.log.read_text())
    light = {"transport": "zmq", "listen": address, "nodes": "own", "areas": [{}, {"node": "pi"}]}
    keys = {"time": NOON, "network": {"loss": 0.1, "jitter": "2s"}, **OVERLOADED}
    runs = [simulate(controller=agents(2, **way), **keys) for way in ({}, light, {"transport": "mqtt"})]
    assert iterations(runs[0]).any() and len({run.summary["digest"] for run in runs}) == 1


def test_a_wrong_safety_and_a_grid_with_generators_are_refused(tmp_path):
    with pytest.raises(cosim.InputError, match="safety: must be coordinator or neighbours, not 'neighbors'"):
        resolved(time=NOON, controller=agents(safety="neighbors"))
    net = pn.case33bw()
    pp.create_gen(net, 24, 0.2)
    pp.to_json(net, tmp_path / "grid.json")
    with pytest.raises(cosim.InputError, match=r"has generators .* remove `safety: neighbours`, or use admm"):
        resolved(tmp_path / "grid.json", time=NOON, controller=agents())
