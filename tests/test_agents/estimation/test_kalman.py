"""The adaptive Kalman filter on synthetic data, and the linearised power flow against pandapower."""

import copy

import numpy as np
import pandapower as pp
import pytest
from scipy.linalg import solve_discrete_are
from support import resolved

from agents.estimation.kalman import AdaptiveKalmanFilter, Group
from agents.estimation.sensitivities import Sensitivities
from agents.grid.state import default_state
from agents.powerflow.flow import flows_by_topology


def filtered(std, rho, noise, steps=600, broken=None):
    """Six states seen by twelve sensors. The filter starts from a standard deviation of 0.3 and a noise of 0.05."""
    rng, sensors = np.random.default_rng(0), np.arange(12)
    jacobian, x, errors = rng.normal(size=(12, 6)), np.zeros(6), []
    kalman = AdaptiveKalmanFilter([Group(6, 0.3, 3600.0)], np.zeros((0, 0)), 0.0, np.full(12, 0.05), 900.0)
    belief = kalman.initial()
    for step in range(steps):
        x = rho * x + std * np.sqrt(1 - rho**2) * rng.normal(size=6)
        reading, prior = jacobian @ x + noise * rng.normal(size=12), kalman.predicted(belief, 900.0)
        if broken is not None and step > 300:
            reading[broken] += 5.0
        errors.append(x - prior.mean)
        belief = kalman.updated(belief, 900.0, sensors, reading - jacobian @ prior.mean, jacobian)
    return kalman, belief, jacobian, np.array(errors[300:])


@pytest.mark.parametrize(("std", "rho", "noise"), [(1.5, 0.3, 0.2), (0.1, 0.95, 0.02)])
def test_it_learns_the_noise_and_reaches_the_optimal_filter_that_is_told_it(std, rho, noise):
    kalman, belief, jacobian, errors = filtered(std, rho, noise)
    optimal = solve_discrete_are(rho * np.eye(6), jacobian.T, std**2 * (1 - rho**2) * np.eye(6), noise**2 * np.eye(12))
    assert np.sqrt(kalman.sensor_variance(belief).mean()) == pytest.approx(noise, rel=0.15)
    assert errors.var() == pytest.approx(np.diag(optimal).mean(), rel=0.1)
    assert np.diag(kalman.predicted(belief, 900.0).covariance).mean() == pytest.approx(errors.var(), rel=0.15)


def test_a_sensor_with_a_gross_error_loses_its_weight():
    *_, healthy = filtered(0.1, 0.95, 0.02, steps=400)
    kalman, belief, _, errors = filtered(0.1, 0.95, 0.02, steps=400, broken=3)
    assert kalman.sensor_variance(belief).argmax() == 3
    assert errors[10:].std() < 1.3 * healthy[10:].std()


@pytest.mark.parametrize("grid", ["pandapower:create_cigre_network_mv", "pandapower:case14"])
def test_the_sensitivities_are_pandapowers_differences(grid):
    made = resolved(grid)
    net, tables = made.net, made.grid
    point = default_state(tables) | {f"load.{x}": net.load[x].to_numpy(float) for x in ("p_mw", "q_mvar")}
    point |= dict.fromkeys(("sgen.p_mw", "sgen.q_mvar", "storage.p_mw"), np.zeros(0))
    flow = flows_by_topology(tables)(point)
    s, v = flow.solve(point)
    injected, log_impedance = np.zeros((len(v), 2), complex), np.zeros((len(tables.line), 2))
    injected[flow.node["load"][5], 0], log_impedance[1, 1] = -1 - 0.5j, 1
    ours = Sensitivities(flow, s, v, injected, log_impedance).of_results()

    def solved(load_mw, log_factor):
        changed = copy.deepcopy(net)
        changed.load.loc[net.load.index[5], ["p_mw", "q_mvar"]] += [load_mw, load_mw / 2]
        changed.line.loc[net.line.index[1], ["r_ohm_per_km", "x_ohm_per_km"]] *= np.exp(log_factor)
        pp.runpp(changed, numba=False, tolerance_mva=1e-10)
        return {key: changed[f"res_{key.split('.')[0]}"][key.split(".")[1]].to_numpy() for key in ours}

    before = solved(0, 0)
    for cause, after in enumerate((solved(1e-4, 0), solved(0, 1e-4))):
        for key, slopes in ours.items():
            theirs = (after[key] - before[key]) / 1e-4
            np.testing.assert_allclose(slopes[:, cause], theirs, atol=0.02 * np.abs(theirs).max(initial=0) + 1e-5)
