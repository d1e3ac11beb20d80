"""The learned plant's derivatives and optimisers, each against a reference."""

import numpy as np
import pytest
import torch
from scipy.linalg import block_diag, solve_discrete_lyapunov

from agents.identification.derivatives import DifferentiableTlrn, Drive
from agents.identification.error_critic import ErrorCritic
from agents.identification.online import OnlineLearner
from agents.identification.tlrn import LEARNED
from agents.learning.identification.data import Data, Layout, ProbingRecord, split_rows
from agents.learning.identification.dekf import DecoupledKalmanFilter
from agents.learning.identification.optimisers import OPTIMISERS, Rprop, by_name, by_neuron, window_errors
from agents.learning.identification.problem import Problem, Stage
from agents.learning.identification.training import TooManyInputs, by_updates, identify

HORIZON, HIDDEN = 16, 5
LAYOUT = Layout(np.array([True, True, False]), np.array([[0.0], [0.0], [-1.0], [1.0]]))


def pendulum(seed, steps=120, stiffness=1.0):
    """Angle, speed and height, under a nonlinear motor and a random push."""
    rng = np.random.default_rng(seed)
    u, x = (rng.uniform(-1, 1, (steps // 6, 1)).repeat(6, axis=0) for _ in range(2))
    angle, speed, rows, rest = 0.0, 0.0, [], rng.uniform(-0.1, 0.1, 3)
    for torque, push in zip(u[:, 0], x[:, 0], strict=True):
        speed += 0.3 * (0.4 * torque + 0.3 * torque**2 + 0.2 * push - stiffness * np.sin(angle) - 0.5 * speed)
        angle += 0.3 * speed
        rows.append([angle, speed, 0.2 * np.sin(angle)])
    return ProbingRecord(rest + rows, u, x, rest)


RECORDINGS = [pendulum(seed) for seed in range(30)]


def random_problem():
    """A small network whose weights all matter."""
    torch.manual_seed(0)
    data = Data(RECORDINGS, LAYOUT)
    inputs = data.inputs(np.arange(1)).shape[1]
    shapes = [(inputs, HIDDEN + 3), (3, HIDDEN), (HIDDEN,), (HIDDEN, HIDDEN), (HIDDEN,), (HIDDEN, 3)]
    parameters = {
        name: (0.2 * torch.randn(shape)).requires_grad_() for name, shape in zip(LEARNED, shapes, strict=True)
    }
    whitening = 0.3 * torch.eye(inputs) + 0.03 * torch.randn(inputs, inputs)
    return Problem(data, split_rows(data, HORIZON), HORIZON, np.random.default_rng(0), whitening, parameters)


def in_double(weights):
    return {name: np.array(torch.as_tensor(values).detach().numpy(), float) for name, values in weights.items()}


@pytest.mark.parametrize("free", [True, False])
def test_each_groups_gradient_equals_finite_differences_and_their_mean_equals_autograd(free):
    problem, stage, starts = random_problem(), Stage(0, 0.0, free, 7), np.array([3, 140, 250, 371, 500, 610])
    network, rng = DifferentiableTlrn(in_double(problem.weights())), np.random.default_rng(0)
    found = window_errors(network, problem.data, starts, stage, groups=3)[1]
    for name, values in network.learned.items():
        nudge, sides = 1e-6 * rng.normal(size=values.shape), []
        for factor in (1, -2):
            values += factor * nudge
            sides.append(window_errors(network, problem.data, starts, stage, groups=3)[0])
        values += nudge
        assert found[name].reshape(3, -1) @ nudge.ravel() == pytest.approx((sides[0] - sides[1]) / 2, rel=1e-5), name

    assert problem.backpropagate(starts, stage)
    ours = np.concatenate([found[name].mean(axis=0).ravel() for name in LEARNED])
    theirs = np.concatenate([problem.parameters[name].grad.numpy().ravel() for name in LEARNED])
    assert ours / max(np.linalg.norm(ours), 1) == pytest.approx(theirs, abs=1e-5)


def test_rprop_follows_the_rule_of_riedmiller_and_braun():
    problem = random_problem()
    rprop, weights = Rprop(problem), problem.parameters["second"]
    expected, sizes, last = weights.detach().numpy().copy(), Rprop.FIRST_STEP, 0.0
    for update in range(12):
        rprop.update(stage := Stage(update, update / 12, True, 4))
        gradient = weights.grad.numpy()
        sizes *= np.select([gradient * last < 0, gradient * last > 0], Rprop.FACTORS, 1)
        sizes = sizes.clip(*np.multiply(Rprop.BOUNDS, stage.annealing))
        last = gradient * (gradient * last >= 0)
        expected -= np.sign(last) * sizes
    assert weights.detach().numpy() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("shapes", [[(1, 7)], [(3, 4), (2, 2)]])
def test_the_decoupled_filter_equals_a_full_kalman_filter_without_the_covariance_between_neurons(shapes):
    """With one neuron nothing is left out, and the two are the same filter."""
    rng, sizes = np.random.default_rng(0), [neurons * width for neurons, width in shapes]
    ours = DecoupledKalmanFilter([torch.zeros(shape, dtype=torch.float64) for shape in shapes], variance=2.0)
    kept = block_diag(*(np.ones((width, width)) for neurons, width in shapes for _ in range(neurons)))
    covariance = 2.0 * np.eye(sum(sizes))
    for _ in range(8):
        h, innovations = rng.normal(size=(3, sum(sizes))), rng.normal(size=3)
        gain = covariance @ h.T @ np.linalg.inv(h @ covariance @ h.T + 0.3 * np.eye(3))
        covariance = kept * (covariance - gain @ h @ covariance) + 0.01 * np.eye(len(kept))
        parts = zip(torch.tensor(h).split(sizes, 1), shapes, strict=True)
        derivatives = [part.reshape(3, *shape).transpose(0, 1) for part, shape in parts]
        changes = ours.update(derivatives, torch.tensor(innovations), noise=0.3, drift=0.01)
        assert np.concatenate(changes, axis=None) == pytest.approx(gain @ innovations)
    changes = ours.update([np.nan * each for each in derivatives], torch.tensor(innovations), noise=0.3, drift=0.01)
    assert not np.concatenate(changes, axis=None).any()
    assert block_diag(*(block for layer in ours.covariances for block in layer)) == pytest.approx(covariance)


def test_every_weight_belongs_to_one_neuron():
    weights = in_double(random_problem().parameters)
    layers = [layer.numpy() for layer in by_neuron(weights)]
    assert [len(layer) for layer in layers] == [HIDDEN, HIDDEN, 3]
    assert sum(layer.size for layer in layers) == sum(values.size for values in weights.values())
    assert all(np.array_equal(values, weights[name]) for name, values in by_name(*layers).items())


@pytest.fixture(scope="module")
def trained():
    return {name: identify(RECORDINGS, LAYOUT, HORIZON, by_updates(150), 0, name) for name in OPTIMISERS}


@pytest.mark.parametrize("name", OPTIMISERS)
def test_each_optimiser_predicts_a_pendulum_better_than_least_squares(trained, name):
    least_squares = identify(RECORDINGS, LAYOUT, HORIZON, [], 0, "adam")[1]
    assert trained[name][1]["optimiser"] == name
    assert trained[name][1]["error_ahead"] < (0.3 if name == "dekf" else 0.7) * least_squares["error_ahead"]


def test_on_a_linear_plant_the_critic_solves_the_lyapunov_equation(trained):
    """Near rest the network is linear, s′ = A s. The later errors' derivative is then W d, with W = a² Aᵀ (Q + W) A."""
    network, share, rng = DifferentiableTlrn(in_double(trained["adam"][0])), 0.5, np.random.default_rng(0)
    size = 3 + 4 * 6
    drive = Drive(np.zeros((size, 1)), np.zeros((size, 1)), np.tile(network.weights["usual"], (size, 1)))
    transition = (1 - share) * network.forward(1e-6 * np.eye(size), drive).state / 1e-6
    errors = np.diag(1.0 * (np.arange(size) < 3))
    expected = solve_discrete_lyapunov(transition, errors) - errors

    at_rest, drive = np.zeros((128, size)), Drive(*(part[[0] * 128] for part in drive))
    critic = ErrorCritic(network, at_rest)
    for _ in range(400):
        critic.restart(slice(None), 1e-3 * rng.normal(size=at_rest.shape))
        for _ in range(3):
            critic.step(drive, at_rest, share, rate=0.0)
    # The rows of `transition` span the deviations that a step can leave.
    assert np.linalg.norm(transition @ (critic.critic - expected)) < 0.05 * np.linalg.norm(transition @ expected)
    critic.linearise(network.weights["usual"], share)
    assert critic.critic == pytest.approx(expected, abs=1e-5)


def follow(weights, record, rate):
    learner = OnlineLearner(in_double(weights) | {"varies": np.ones(1)}, record.rest, HORIZON, rate)
    for row in zip(record.y, record.u, record.x, strict=True):
        learner.step(*row)
    return learner


def test_online_it_learns_a_stiffer_pendulum_through_gaps_and_keeps_its_weights_at_rest(trained):
    weights, record = trained["dekf"][0], pendulum(100, steps=1500, stiffness=1.3)
    record.y[200:210, 1] = np.nan
    learner, unseen = follow(weights, record, rate=1), pendulum(101, steps=300, stiffness=1.3)
    assert learner.steps == 1500 - 11
    assert follow(learner.weights(), unseen, rate=0).error < 0.5 * follow(weights, unseen, rate=0).error

    still = follow(
        weights, ProbingRecord(np.tile(record.rest, (50, 1)), 0 * record.u[:50], 0 * record.x[:50], record.rest), 1
    )
    assert still.error == 0
    assert still.weights()["first"] == pytest.approx(weights["first"], abs=1e-9)


def test_a_plant_with_many_inputs_gets_adam_and_is_refused_by_the_others():
    rng, layout = np.random.default_rng(0), Layout(np.zeros(130, bool), np.zeros((130, 0)))
    wide = [ProbingRecord(rng.normal(size=(30, 130)), np.zeros((30, 0)), rng.normal(size=(30, 1)), np.zeros(130))]
    weights, found = identify(wide, layout, 2, by_updates(1), 0)
    assert (found["optimiser"], "whitening" in weights) == ("adam", False)
    for name in ("dekf", "error-critic"):
        with pytest.raises(TooManyInputs, match="up to 512 inputs, and this plant has 521"):
            identify(wide, layout, 2, by_updates(1), 0, name)
