import daqp
import numpy as np
import pytest

from agents.safety import working_set


@pytest.mark.parametrize("seed", range(20))
def test_the_working_set_finds_the_optimum_of_the_whole_program(seed):
    random, count, limits = np.random.default_rng(seed), 120, 50
    factor = random.normal(size=(count, count)) / count**0.5
    hessian, slope = factor @ factor.T + 0.1 * np.eye(count), random.normal(1.0, 1.0, count)
    rows, room = random.normal(size=(limits, count)), random.uniform(0, 3, limits)
    lower, upper = -1.0 * (random.random(count) < 0.2), 1.0 * (random.random(count) < 0.9)
    lower[upper == 0] = -1
    free, held = np.zeros(count, bool), np.zeros(limits, bool)

    x, multipliers = working_set.minimised(hessian, slope, rows, room, lower, upper, free, held)

    sides = np.append(upper, room), np.append(lower, np.full(limits, -1e30))
    whole, _, status, info = daqp.solve(hessian, slope, rows, *sides, primal_tol=1e-9)
    assert status == 1
    assert x == pytest.approx(whole, abs=1e-6)
    assert multipliers == pytest.approx(info["lam"][count:], abs=1e-6)
    assert multipliers.any()
    assert not free.all()
    assert not held.all()
