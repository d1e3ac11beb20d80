"""Each learning method on a small plant whose optimum is known."""

from functools import partial

import numpy as np
import pytest
import torch
from scipy.linalg import solve_discrete_are
from torch import nn

from agents.learning.methods.bptt import bptt
from agents.learning.methods.dhp import dhp
from agents.learning.methods.gdhp import gdhp
from agents.learning.methods.hdp import hdp
from agents.learning.methods.learner import Learner, LearnerSettings, TrainingDiverged, TrainingStream
from agents.learning.methods.plant import Trajectories
from agents.learning.objectnet.clone import ExpertRecording, clone
from agents.learning.objectnet.neural_mpc import refine

torch.set_num_threads(1)
A, B = np.array([[1.0, 0.3], [0.0, 0.9]]), np.array([[0.0], [0.5]])
P = solve_discrete_are(A, B, np.eye(2), np.eye(1))
GAIN = np.linalg.solve(np.eye(1) + B.T @ P @ B, B.T @ P @ A)


def tensor(array):
    return torch.tensor(array, dtype=torch.float32)


class Linear:
    """x' = Ax + Bu, U = xᵀx + uᵀu."""

    def start(self, count):
        return {"x": torch.randn(count, 2)}

    def step(self, state, u):
        x = state["x"]
        return x.square().sum(-1) + u.square().sum(-1), {"x": x @ tensor(A.T) + u @ tensor(B.T)}

    def unit(self, state):
        return torch.tensor(10.0)


def learn(method, stream, actor, critic, updates, **settings):
    learner = Learner(
        method, actor, critic, LearnerSettings(**{"actor_rate": 0.03, "critic_rate": 0.1, "critic_first": 0} | settings)
    )
    for update in range(updates):
        learner.update([stream], update / updates)


@pytest.fixture
def nets():
    torch.manual_seed(0)
    return nn.Linear(2, 1, bias=False), nn.Linear(2, 2, bias=False)


def test_dhp_recovers_the_riccati_solution(nets):
    actor, critic = nets
    learn(
        dhp,
        TrainingStream(Trajectories(Linear(), restart=1.0), lambda s: actor(s["x"]), lambda s: critic(s["x"])),
        *nets,
        1200,
    )
    np.testing.assert_allclose(critic.weight.detach(), 2 * P, rtol=2e-3)
    np.testing.assert_allclose(actor.weight.detach(), -GAIN, rtol=2e-3)


@pytest.mark.parametrize("method", [hdp, gdhp])
def test_a_critic_of_the_cost_to_go_recovers_it_too(nets, method):
    actor, critic = nets

    def value(state):
        return (state["x"] * critic(state["x"])).sum(-1)

    learn(method, TrainingStream(Trajectories(Linear(), restart=1.0), lambda s: actor(s["x"]), value), *nets, 1200)
    np.testing.assert_allclose((critic.weight + critic.weight.T).detach() / 2, P, rtol=5e-3)
    np.testing.assert_allclose(actor.weight.detach(), -GAIN, rtol=5e-3)


def test_backpropagation_through_time_finds_the_lqr_gain(nets):
    actor, _ = nets
    learn(
        partial(bptt, horizon=20),
        TrainingStream(Trajectories(Linear(), restart=1.0), lambda s: actor(s["x"]), None),
        *nets,
        250,
    )
    np.testing.assert_allclose(actor.weight.detach(), -GAIN, rtol=5e-3)


def test_cloning_recovers_the_experts_gain(nets):
    actor, x = nets[0], torch.randn(200, 2)
    recording = ExpertRecording(Linear(), {"x": x, "expert.u": -x @ tensor(GAIN.T), "size.u": torch.ones(200, 1)})
    learn(clone, TrainingStream(recording, lambda s: {"u": actor(s["x"])}, None), *nets, 300)
    np.testing.assert_allclose(actor.weight.detach(), -GAIN, rtol=2e-3)


def test_neural_mpc_turns_a_poor_actors_plan_into_the_optimal_one():
    state = {"x": tensor([[1.0, -0.2]])}
    nudges = torch.zeros(12, 1, 1)
    first = refine(Linear(), lambda s: s["nudge"] - 0.3 * s["x"].sum(-1, keepdim=True), None, state, nudges, 150, 0.05)
    assert float(first.detach()) == pytest.approx((-GAIN @ [1.0, -0.2])[0], abs=0.01)


class Tapped:
    """A tap that should be at 2, at a cost for each move; and a continuous state beside it."""

    move_cost = 2.5

    def start(self, count):
        return {"x": torch.randn(count, 1), "tap": torch.randint(5, (count,))}

    def step(self, state, action):
        tap = (state["tap"] + action["chosen"] - 1).clip(0, 4)
        cost = (
            self.wrong(tap)
            + self.move_cost * (tap != state["tap"])
            + (state["x"].square() + action["u"].square()).sum(-1)
        )
        return cost, {"x": state["x"] + action["u"], "tap": tap}

    def wrong(self, tap):
        return torch.tensor([0.7, 0.8, 0.0, 0.1, 0.9])[tap]

    def unit(self, state):
        return torch.tensor(1.0)


def test_gdhp_makes_the_discrete_choices_that_value_iteration_makes():
    torch.manual_seed(0)
    plant, gamma, taps = Tapped(), 0.9, np.arange(5)
    after = (taps[:, None] + [-1, 0, 1]).clip(0, 4)
    costs, exact = plant.wrong(after).numpy() + plant.move_cost * (after != taps[:, None]), np.zeros(5)
    for _ in range(300):
        exact = (costs + gamma * exact[after]).min(axis=1)
    best = after[taps, (costs + gamma * exact[after]).argmin(axis=1)]
    assert best.tolist() == [1, 2, 2, 3, 3]

    actor, critic = nn.Embedding(5, 4), nn.Embedding(5, 2)
    nn.init.zeros_(actor.weight)

    def act(state):
        return {"choice": actor(state["tap"])[:, :3], "u": actor.weight[0, 3] * state["x"]}

    def value(state):
        return critic(state["tap"])[:, 0] + critic.weight[0, 1] * state["x"].square().sum(-1)

    learn(
        gdhp,
        TrainingStream(Trajectories(plant, restart=1.0), act, value),
        actor,
        critic,
        900,
        gamma=gamma,
        actor_rate=0.02,
    )
    assert after[taps, actor.weight[:, :3].argmax(-1)].tolist() == best.tolist()
    np.testing.assert_allclose(critic.weight[:, 0].detach(), exact, atol=0.25)


def test_weights_that_have_gone_wild_end_the_training(nets):
    actor, critic = nets
    actor.weight.data.fill_(torch.nan)
    with pytest.raises(TrainingDiverged):
        learn(dhp, TrainingStream(Trajectories(Linear()), lambda s: actor(s["x"]), lambda s: critic(s["x"])), *nets, 50)
