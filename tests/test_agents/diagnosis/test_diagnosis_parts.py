from dataclasses import replace

import numpy as np
import pytest
from support import resolved

from agents.diagnosis import kohonen, network, predictor
from agents.diagnosis.calibration import CalibrationSample, Unhealthy, calibrate
from agents.diagnosis.channels import KEYS, Channels
from agents.diagnosis.dipole import OFF, ON, Dipole
from agents.diagnosis.hopfield import Hopfield
from agents.diagnosis.model import open_parts, shipped_model
from agents.diagnosis.voltage_filter import StepAwareMean


@pytest.fixture(scope="module")
def channels():
    return Channels(resolved().grid)


def test_a_gated_dipole_overshoots_settles_at_its_steady_state_and_rebounds_at_offset():
    d, signal = Dipole(), np.array([0.3])
    state, trace = d.advance(np.zeros((8, 1)), 0 * signal, 200), []
    for given in [signal] * 60 + [0 * signal] * 120:
        trace.append(state := d.advance(state, given))
    on, off = np.array(trace)[:, [ON, OFF], 0].T

    s = np.array([d.tonic + 0.3, d.tonic])
    z = d.recovery * d.store / (d.recovery + s)
    gated = d.zeta * (s / d.alpha - d.threshold) * z / d.epsilon
    np.testing.assert_allclose(trace[59][2:4, 0], z, rtol=1e-2)
    assert on[59] == pytest.approx(d.kappa * (gated[0] - gated[1]) / d.eta, rel=1e-2)
    np.testing.assert_allclose(d.steady(signal), trace[59], rtol=1e-2, atol=1e-3)
    assert on.max() > 3 * on[59] and off[:60].max() < 1e-3
    assert off[60:].max() > 0.3 * on[59] and off[-1] < 1e-3 and on[-1] < 1e-3


def test_a_hopfield_memory_recalls_a_switching_state_from_missing_and_wrong_reports():
    own = np.ones(40)
    own[[0, 10, 20]] = 0
    memory, states = Hopfield(own), [own]
    for tie in (0, 10, 20):
        states.append(state := own.copy())
        state[[tie, tie + 1, tie + 2, tie + 3]] = 1, 0, 0, 0
        memory.store(state)
    for state in states:
        for switch in (0, 1, 11, 23, 35):
            missing, wrong = state.copy(), state.copy()
            missing[[switch, 5, 30]], wrong[switch] = np.nan, 1 - state[switch]
            np.testing.assert_array_equal(memory.recall(missing, ~np.isnan(missing)), state)
            np.testing.assert_array_equal(memory.recall(wrong, np.zeros(40, bool)), state)


def test_a_kohonen_map_keeps_neighbours_together_and_marks_a_state_between_the_known_ones():
    random = np.random.default_rng(0)
    angle = random.uniform(0, 2 * np.pi, 2000)
    states = random.normal(0, 0.02, (2000, 8))
    states[:, :2] += np.column_stack([np.cos(angle), np.sin(angle)])
    trained = kohonen.train_map(states)
    assert max(kohonen.locate(trained, state)[1] for state in states) <= 1 + 1e-9
    assert kohonen.locate(trained, np.eye(8)[2] * 0.5 + states[0])[1] > 1
    sheet = trained["nodes"].reshape(kohonen.SIDE, kohonen.SIDE, -1)
    assert np.median(np.linalg.norm(np.diff(sheet, axis=0), axis=2)) < 0.3


def test_renumbering_the_grid_renumbers_the_networks_outputs_and_its_memory_matters(channels):
    random, grid, weights = np.random.default_rng(1), channels.grid, open_parts(shipped_model())["predictor"]
    orders = {name: random.permutation(len(grid[name])) for name in {key.split(".")[0] for key in KEYS}}
    shuffled = Channels(replace(grid, **{name: grid[name].take(order) for name, order in orders.items()}))
    order = np.concatenate([channels.at[key].start + orders[key.split(".")[0]] for key in KEYS])
    first, second = (network.RecurrentNet(weights, network.Objects.of(each)) for each in (channels, shuffled))
    features, heard = random.normal(size=(channels.size, predictor.FEATURES)), network.Objects.of(shuffled).place >= 0
    outputs = [(first(features)[order][heard], second(features[order])[heard]) for _ in range(2)]
    np.testing.assert_allclose(*outputs[1], atol=1e-4)
    assert np.abs(outputs[0][0] - outputs[1][0]).max() > 0.01


def test_calibration_finds_each_sensors_noise_through_a_passing_fault(channels):
    random, at = np.random.default_rng(2), channels.at["bus.vm_pu"]
    size = (channels.rating * random.uniform(0, 1, (96, channels.size)) * ~channels.among(["bus.vm_pu"])) ** 2
    std = 0.02 * size**0.5
    std[:, at], std[:, at.start] = 0.002, 0.008
    residual = std * random.normal(size=size.shape)
    residual[10:22, at.start + 1] += 0.03
    residual[:, at.start + 2] += 0.004
    found = calibrate(channels, [CalibrationSample(*pair, 0 * pair[1]) for pair in zip(residual, size, strict=True)])
    judged = channels.judged & ~channels.among(["ext_grid.vm_pu"])
    ratio = found.std(channels.rating**2 * ~channels.among(["bus.vm_pu"]), 0) / np.where(
        size[0], 0.02 * channels.rating, std[0]
    )
    assert ratio[judged].min() > 0.85 and np.median(ratio[judged]) < 1.15 and ratio[at.start + 1] < 1.5
    assert found.offset[at][:3] == pytest.approx([0, 0, 0.004], abs=8e-4)
    with pytest.raises(Unhealthy, match="disagree"):
        calibrate(channels, [CalibrationSample(20 * r, s, 0 * s) for r, s in zip(residual, size, strict=True)])


def test_a_sources_voltage_loses_its_noise_but_not_its_jumps():
    true = np.where(np.arange(300) < 200, 1.0, 0.95)
    noisy = np.column_stack(
        [true + np.random.default_rng(3).normal(0, 0.003, 300), true + np.arange(300) % 7 // 6 * 1e-4]
    )
    steady = np.array(list(map(StepAwareMean(2), noisy)))
    assert np.abs(steady[100:200, 0] - 1).max() < 0.001 and abs(steady[200, 0] - 0.95) < 0.01
    np.testing.assert_array_equal(steady[20:, 1], noisy[20:, 1])
