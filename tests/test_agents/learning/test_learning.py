"""The differentiable plant, and what is exported of the networks."""

import copy
from dataclasses import replace

import numpy as np
import pandapower as pp
import pytest
import torch
from support import LV, MV, NOON, resolved, scenario, wide

from agents.grid.state import default_state
from agents.learning.methods.adversary import Adversary, with_adversary
from agents.learning.objectnet.domain_randomisation import AREAS, MAX_LOSS, RandomisedPlant
from agents.learning.objectnet.export import export, restore, weights
from agents.learning.objectnet.feeder import Feeder
from agents.learning.objectnet.policy import CostateCritic, FeederActor, new_actor, new_critic
from agents.learning.objectnet.torch_newton import MeshFlow
from agents.learning.objectnet.torch_zbus import ACFlow
from agents.objectnet.actions import TAPS
from agents.objectnet.features import MEMORY, SIZES
from agents.objectnet.model import ObjectNetModel
from agents.objectnet.network import AreaPass
from cosim.simulation.build import resolve_scenario
from cosim.training.history import history_of, whole_span

torch.set_num_threads(1)
EQUIPPED = {
    "forecast": {"error": 0},
    "add": [{"kind": "heat_pump", "buses": [3, 5], "p_mw": 0.005}],
    "devices": [{"target": "load", "index": [0, 1], "controllable": True}, {"target": "trafo", "controllable": True}],
    "objective": {"peak_eur_per_kw": 1},
    "disturbances": [
        {"kind": "ev_charging", "index": [0, 1], "at": "2016-01-06 10:20", "duration": "2h", "energy_kwh": 12},
        {"kind": "dimming", "at": "2016-01-06 11:00", "duration": "30min", "max_p_mw": 0.003},
    ],
}
MESHED = {
    "grid": "pandapower:case9",
    "forecast": {"error": 0},
    "devices": [{"target": "load", "profile": "mv_urban"}],
    # By default it is the mean marginal cost over the run, and the run here is shorter than the history.
    "objective": {"stored_eur_per_kwh": 0.01},
}


def injections(net, dtype=torch.complex64):
    tables = {"sgen": 1, "load": -1, "storage": -1, "gen": 1}
    parts = [sign * (net[t].p_mw + 1j * net[t].get("q_mvar", 0)).to_numpy(complex) for t, sign in tables.items()]
    return torch.tensor(np.concatenate(parts)[None]).to(dtype), torch.ones(1, 1, dtype=dtype.to_real())


@pytest.mark.parametrize("name", [LV, MV, "pandapower:case30"])
def test_the_torch_model_agrees_with_pandapower(name):
    made = resolved(name)
    net, point = copy.deepcopy(made.net), default_state(made.grid)
    point |= {f"{t}.{c}": net[t][c].to_numpy().copy() for t in ("load", "sgen", "storage") for c in ("p_mw", "q_mvar")}
    flow = MeshFlow(made.grid, point) if len(net.gen) else ACFlow(made.grid, point)
    net.sgen.p_mw *= 0.6
    net.sgen.q_mvar = -0.2 * net.sgen.p_mw
    net.storage.p_mw = 0.3 * net.storage.sn_mva
    net.gen.p_mw *= 0.6
    pp.runpp(net, numba=False, lightsim2grid=False)
    solved = flow(*injections(net))
    np.testing.assert_allclose(solved.vm_pu[0], net.res_bus.vm_pu, rtol=0, atol=1e-6)
    np.testing.assert_allclose(solved.exchange_mw[0], net.res_ext_grid.p_mw.sum(), atol=1e-4 * made.grid.supply_mva)
    loading = np.append(net.res_line.loading_percent, net.res_trafo.loading_percent)
    np.testing.assert_allclose(solved.loading_percent[0], loading, atol=0.01)


def test_its_gradients_agree_with_finite_differences():
    made = resolved()
    flow = ACFlow(made.grid, default_state(made.grid), dtype=torch.float64)
    s, upstream = injections(made.net, torch.complex128)

    def results(p, q):
        solved = flow(torch.complex(p, q), upstream)
        return solved.vm_pu, solved.loading_percent, solved.exchange_mw

    inputs = [x.clone().requires_grad_() for x in (s.real + 0.001, s.imag + 0.003)]
    assert torch.autograd.gradcheck(results, inputs, eps=1e-7, atol=1e-5)


@pytest.fixture(scope="module")
def untrained():
    """Networks whose every output matters, and their file."""
    torch.manual_seed(1)
    actor, critic = new_actor(), new_critic()
    for net in (actor, critic):
        torch.nn.init.normal_(net.readout.out.weight)
    torch.nn.init.normal_(actor.whole.weight[TAPS.stop :])
    actor.whole.bias.data[MEMORY + 1] = 9
    return actor, critic, export(actor, critic, True, {})


@pytest.fixture(scope="module")
def history():
    return history_of(whole_span(resolve_scenario(scenario(time={"duration": "7d"}, **EQUIPPED))))


@pytest.mark.parametrize(("buses", "others"), [(2, 40), (7, 7), (1, 1), (3, 0)])
def test_onnx_agrees_with_torch_when_many_objects_share_a_bus(untrained, buses, others):
    net = AreaPass(*untrained[:2])
    x = {"feeder": torch.randn(SIZES["feeder"]), "pooled": torch.randn(net.hidden)}
    x |= {"y": torch.randn(buses, net.hidden), "y_far": torch.randn(others, net.hidden)}
    for kind in ("bus", "wire", "load", "generator"):
        count = buses if kind == "bus" else others
        x |= {kind: torch.randn(count, SIZES[kind]), f"{kind}_weight": torch.rand(count, 1)}
        if kind != "bus":
            x[f"{kind}_at"] = torch.randint(buses, (count,))
    theirs = ObjectNetModel(untrained[2]).one_pass({name: value.numpy() for name, value in x.items()})
    for ours, exported in zip(net(x), theirs, strict=True):
        np.testing.assert_allclose(exported, ours.detach(), atol=2e-5)


def test_a_model_file_gives_its_weights_back(untrained):
    for net, back in zip(untrained, restore(ObjectNetModel(untrained[2])), strict=False):
        assert np.array_equal(weights(net), weights(back))


@pytest.mark.parametrize("keys", [EQUIPPED, MESHED], ids=["feeder", "meshed"])
def test_the_plant_in_training_does_what_three_agents_do_in_a_run(untrained, history, simulate, write, keys):
    actor, critic, content = untrained
    controller = {"kind": "objectnet", "agents": 3, "model": str(write(content, "random.onnx"))}
    result = simulate(time={"start": "2016-01-06 10:00", "duration": "3h"}, controller=controller, **keys)
    feeder = Feeder(history if keys is EQUIPPED else history_of(whole_span(resolve_scenario(scenario(**keys)))), None)
    state, eur = feeder.start_at(np.array([5 * 96 + 40]), left=np.array([12])), 0.0
    for step in range(12):
        with torch.no_grad():
            action = FeederActor(actor, feeder)(state) | {"regulariser": 0.0}
            costate = CostateCritic(critic, feeder)(state) / feeder.unit(state)
            cost, after = feeder.step(state, action)
        eur, state = eur + float((cost + state["idle"]) * feeder.eur(state)), after
        for key in ("storage.p_mw", "storage.q_mvar", "sgen.q_mvar", "charger.p_mw", "heat_pump.p_mw", "gen.p_mw"):
            if key in action and action[key].numel():
                np.testing.assert_allclose(action[key][0], wide(result, key)[step], rtol=1e-4, atol=2e-5, err_msg=key)
        if keys is EQUIPPED:
            assert state["trafo.tap_pos"].tolist() == [wide(result, "trafo.tap_pos")[step].tolist()] == [[2]]
            np.testing.assert_allclose(
                wide(result, "storage.value_eur_per_kwh")[step], 0.2 - 0.1 * costate[0, :5], atol=1e-3
            )
    assert eur == pytest.approx(result.summary["cost_eur"]["total"], rel=1e-3, abs=0.02)


def test_the_plant_in_training_holds_the_limits_with_the_safety_step_of_a_run(history, simulate):
    # The rule holds the transformer's limit itself, but knows no line.
    devices = [*EQUIPPED["devices"], {"target": "line", "max_loading_percent": 20}]
    keys = EQUIPPED | {"objective": {}, "devices": devices, "disturbances": []}
    result = simulate(time=NOON, controller={"kind": "objectnet", "params": {"network": False}}, **keys)
    feeder = Feeder(replace(history, area=resolved(time=NOON, **keys).areas()[0]), None)
    first = np.flatnonzero(history.time_s == resolved(time=NOON).clock.start_ms / 1000)
    state, eur, actor = feeder.start_at(first, left=np.array([8])), 0.0, FeederActor(new_actor(), feeder)
    assert feeder.step(state, actor(state))[1]["wire.loading_percent"][:, :-1].max() > 22
    for step in range(8):
        cost, after = feeder.step(state, actor(state), all_safe=True)
        eur, state = eur + float(((cost + state["idle"]) * feeder.eur(state)).detach()), after
        assert state["wire.loading_percent"][:, :-1].max() < 20.1
        np.testing.assert_allclose(
            100 * state["x"][0, :5].detach(), wide(result, "storage.soc_percent")[step], atol=0.5
        )
    assert eur == pytest.approx(result.summary["cost_eur"]["total"], abs=0.05)


def test_training_never_sees_a_test_week_even_in_its_forecast(history):
    week = resolved().clock.local((history.time_s * 1000).astype(int)).isocalendar().week.to_numpy(int)
    used = np.flatnonzero(history.training | history.validation)
    assert len(used) > 20_000
    assert (week[used[:, None] + np.arange(history.slots + 1)] % 4 != 0).all()
    assert not (history.training & history.validation).any()


def test_a_batch_holds_many_sizes_tariffs_and_outages(history):
    state = Feeder(history, np.random.default_rng(0)).start(1000)
    assert state["scale"].std(0).min() > 0.2
    assert len(state["price.import_eur_per_kwh"].unique()) > 200
    assert state["price.import_eur_per_kwh"].min() < 0
    assert (state["price.export_eur_per_kwh"] <= state["price.import_eur_per_kwh"]).all()
    assert 0.01 < (state["storage.in_service"] == 0).float().mean() < 0.06
    outage = {"kind": "outage", "target": "line", "index": 2, "rate": "1/w", "duration": "2h"}
    (topology,) = history_of(whole_span(resolve_scenario(scenario(disturbances=[outage])))).outages
    assert np.flatnonzero(topology["line.in_service"] == 0).tolist() == [2]


def test_the_actors_memory_changes_what_it_does(untrained, history):
    feeder = Feeder(history, None)
    state, actor = feeder.start_at(np.array([500, 500])), FeederActor(untrained[0], feeder)
    state["x"][1, -MEMORY:] = 1.0
    action = actor(state)
    assert not torch.equal(*action["storage.p_mw"])
    assert torch.equal(feeder.step(state, action)[1]["x"][:, -MEMORY:], action["memory"])


def test_the_noise_wrapper_misleads_the_actor_and_leaves_the_grid_true(untrained, history):
    torch.manual_seed(0)
    feeder = Feeder(history, np.random.default_rng(0))
    noisy, actor = RandomisedPlant(feeder, share=1.0), FeederActor(untrained[0], feeder)
    state = noisy.start(400)
    clean = {key: values for key, values in state.items() if not key.startswith("error.")}
    assert float(state["error.load.p_mw"].std()) == pytest.approx(0.02, rel=0.05)
    assert not torch.equal(actor(state)["storage.p_mw"], actor(clean)["storage.p_mw"])
    cost, after = noisy.step(state, action := actor(state))
    assert torch.equal(cost, feeder.step(clean, action)[0])
    assert float((after["bus.vm_pu"] == state["bus.vm_pu"]).all(-1).float().mean()) == pytest.approx(0.1, abs=0.04)


def test_the_noise_wrapper_loses_news_and_set_points_by_area(untrained, history):
    torch.manual_seed(0)
    feeder = Feeder(history, np.random.default_rng(0))
    noisy, actor = RandomisedPlant(feeder, share=1.0), FeederActor(untrained[0], feeder)
    first = noisy.start(400)
    state = noisy.step(first, before := actor(first))[1]
    old = state["received.load.p_mw"] != state["load.p_mw"]
    # Many loads stand still from one step to the next, so count the trajectories in which any area's news is old.
    any_lost = 1 - np.mean((1 - np.linspace(0, MAX_LOSS)) ** AREAS)
    assert float(old.any(-1).float().mean()) == pytest.approx(any_lost, abs=0.06)
    assert torch.equal(state["received.load.p_mw"][old], first["load.p_mw"][old])
    told = {key: values for key, values in state.items() if not key.startswith("received.")}
    differs = ((action := actor(state))["sgen.q_mvar"] != actor(told)["sgen.q_mvar"]).any(-1)
    assert differs[old.any(-1)].float().mean() > 0.9

    done = noisy.step(state, action)[1]["held.sgen.q_mvar"]
    held = done != action["sgen.q_mvar"]
    assert float(held.float().mean()) == pytest.approx(MAX_LOSS / 2, abs=0.04)
    assert torch.equal(done[held], before["sgen.q_mvar"][held])


def test_the_devil_learns_to_raise_the_cost_within_its_bound(untrained, history):
    torch.manual_seed(0)
    feeder, devil = Feeder(history, np.random.default_rng(0)), Adversary(0.2)
    state, actor = feeder.start(32), with_adversary(devil, FeederActor(untrained[0], feeder), 1.0)
    optimiser, costs = torch.optim.Adam(devil.parameters(), 0.05), []
    for _ in range(20):
        optimiser.zero_grad()
        costs.append(feeder.step(state, actor(state))[0].mean())
        costs[-1].backward()
        optimiser.step()
    assert costs[-1] > costs[0] + 0.005
    assert 0.15 < (devil(state) - 1).abs().max() <= 0.2 + 1e-6
