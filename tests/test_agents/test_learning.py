import copy

import numpy as np
import pandapower as pp
import pytest
import torch
from scipy.linalg import solve_discrete_are
from support import LV, MV, gridloop, scenario, wide, world

from agents.learning.acflow import ACFlow
from agents.learning.dhp import dhp
from agents.learning.export import export
from agents.learning.feeder import Feeder
from agents.learning.learner import Learner, Settings, Stream
from agents.learning.plant import Trajectories
from agents.learning.policy import FeederActor, new_actor
from agents.objectnet.features import SIZES
from agents.objectnet.model import Model
from agents.objectnet.network import AreaPass
from agents.picture import first_picture
from cosim.training import history_of, whole_span

torch.set_num_threads(1)
A, B = np.array([[1.0, 0.3], [0.0, 0.9]]), np.array([[0.0], [0.5]])


class Linear:
    """x' = Ax + Bu, U = xᵀx + uᵀu."""

    def start(self, count):
        return {"x": torch.randn(count, 2)}

    def step(self, state, u):
        x = state["x"]
        after = x @ torch.tensor(A.T).float() + u @ torch.tensor(B.T).float()
        return x.square().sum(-1) + u.square().sum(-1), {"x": after}

    def unit(self, state):
        return torch.tensor(10.0)


def test_dhp_recovers_the_riccati_solution():
    torch.manual_seed(0)
    actor, critic = torch.nn.Linear(2, 1, bias=False), torch.nn.Linear(2, 2, bias=False)
    stream = Stream(Trajectories(Linear(), restart=1.0), lambda s: actor(s["x"]), lambda s: critic(s["x"]))
    learner = Learner(dhp, actor, critic, Settings(actor_rate=0.03, critic_rate=0.1, critic_first=0))
    for update in range(1500):
        learner.update([stream], update / 1500)
    p = solve_discrete_are(A, B, np.eye(2), np.eye(1))
    gain = np.linalg.solve(np.eye(1) + B.T @ p @ B, B.T @ p @ A)
    np.testing.assert_allclose(critic.weight.detach(), 2 * p, rtol=2e-3)
    np.testing.assert_allclose(actor.weight.detach(), -gain, rtol=2e-3)


def powers(net, dtype):
    def column(table, q):
        return torch.tensor((net[table].p_mw + 1j * q * net[table].q_mvar).to_numpy()[None]).to(dtype.to_complex())

    return column("sgen", 1), column("load", 1), column("storage", 0).real, torch.ones(1, 1, dtype=dtype)


@pytest.mark.parametrize("name", [LV, MV])
def test_the_torch_model_agrees_with_pandapower(name):
    made = world(name)
    net = copy.deepcopy(made.net)
    net.sgen.p_mw *= 0.6
    net.sgen.q_mvar = -0.2 * net.sgen.p_mw
    net.storage.p_mw = 0.3 * net.storage.sn_mva
    pp.runpp(net, numba=False, lightsim2grid=False)
    solved = ACFlow(made.grid, first_picture(made.grid))(*powers(net, torch.float32))
    np.testing.assert_allclose(solved.vm_pu[0], net.res_bus.vm_pu, rtol=0, atol=1e-6)
    np.testing.assert_allclose(solved.exchange_mw[0], net.res_ext_grid.p_mw.sum(), atol=1e-4 * made.grid.supply_mva)
    loading = np.append(net.res_line.loading_percent, net.res_trafo.loading_percent)
    np.testing.assert_allclose(solved.loading_percent[0], loading, atol=0.01)


def test_its_gradients_agree_with_finite_differences():
    made = world()
    flow = ACFlow(made.grid, first_picture(made.grid), dtype=torch.float64)
    sgen, load, storage, upstream = powers(made.net, torch.float64)

    def results(p, q, battery):
        solved = flow(torch.complex(p, q), load, battery, upstream)
        return solved.vm_pu, solved.loading_percent, solved.exchange_mw

    inputs = [x.clone().requires_grad_() for x in (sgen.real, sgen.imag + 0.003, storage + 0.01)]
    assert torch.autograd.gradcheck(results, inputs, eps=1e-7, atol=1e-5)


@pytest.fixture(scope="module")
def random_actor():
    torch.manual_seed(1)
    net = new_actor()
    torch.nn.init.normal_(net.readout.out.weight)
    return net, export(net, {})


@pytest.fixture(scope="module")
def history():
    return history_of(whole_span(scenario(forecast={"error": 0})))


@pytest.mark.parametrize(("buses", "others"), [(2, 40), (7, 7), (1, 1), (3, 0)])
def test_onnx_agrees_with_torch_when_many_objects_share_a_bus(random_actor, buses, others):
    net, content = random_actor
    x = {"feeder": torch.randn(SIZES["feeder"]), "pooled": torch.randn(net.hidden)}
    x |= {"y": torch.randn(buses, net.hidden), "y_far": torch.randn(others, net.hidden)}
    for kind in ("bus", "wire", "load", "generator"):
        count = buses if kind == "bus" else others
        x |= {kind: torch.randn(count, SIZES[kind]), f"{kind}_weight": torch.rand(count, 1)}
        if kind != "bus":
            x[f"{kind}_at"] = torch.randint(buses, (count,))
    theirs = Model(content).one_pass({name: value.numpy() for name, value in x.items()})
    for ours, exported in zip(AreaPass(net)(x), theirs, strict=True):
        np.testing.assert_allclose(exported, ours.detach(), atol=2e-5)


def test_the_plant_in_training_does_what_three_agents_do_in_a_run(random_actor, history, simulate, write):
    net, content = random_actor
    controller = {"kind": "objectnet", "agents": 3, "model": str(write(content, "random.onnx"))}
    time = {"start": "2016-01-06 10:00", "duration": "3h"}
    result = simulate(time=time, forecast={"error": 0}, controller=controller, objective={"max_loading_percent": 100})

    feeder = Feeder(history, np.random.default_rng(0))
    state = feeder.start_at(np.array([5 * 96 + 40]), np.ones((1, 4)), np.full((1, 5), 0.5), np.random.default_rng(0))
    actor, eur = FeederActor(net, feeder), 0.0
    for step in range(12):
        with torch.no_grad():
            action = actor(state)
            action.pop("regulariser")
            cost, state = feeder.step(state, action)
        eur += float(cost * feeder.eur(state))
        np.testing.assert_allclose(action["storage.p_mw"][0], wide(result, "storage.p_mw")[step], atol=2e-6)
        np.testing.assert_allclose(action["sgen.q_mvar"][0], wide(result, "sgen.q_mvar")[step], atol=2e-6)
    assert eur == pytest.approx(result.summary["cost_eur"]["total"], abs=0.01)


def test_training_never_sees_a_test_week_even_in_its_forecast(history):
    week = world().clock.local((history.time_s * 1000).astype(int)).isocalendar().week.to_numpy(int)
    used = np.flatnonzero(history.training | history.validation)
    assert len(used) > 20_000
    assert (week[used[:, None] + np.arange(history.slots + 1)] % 4 != 0).all()
    assert not (history.training & history.validation).any()


def test_the_command_trains_a_model_that_a_run_can_use(tmp_path, simulate):
    done = gridloop("train", "rural-feeder", "--method", "dhp", "--updates", 300, "--out", tmp_path / "mine.onnx")
    assert done.returncode == 0, done.stderr
    recipe = Model((tmp_path / "mine.onnx").read_bytes()).recipe
    assert (recipe["method"], recipe["updates"], recipe["scenarios"][0]["grid"]) == ("dhp", 300, LV)
    costs = [point["validation_eur_per_day"] for point in recipe["curve"]]
    assert min(costs) < 0.9 * costs[0]
    assert "<svg" in (tmp_path / "mine.svg").read_text()
    assert str(tmp_path.parent).encode() not in (tmp_path / "mine.onnx").read_bytes()
    assert simulate(controller={"kind": "objectnet", "model": str(tmp_path / "mine.onnx")}).summary["status"] == "ok"
