"""The doubling trick, and the value of stored energy that `mpc` takes from it."""

import numpy as np
import pandas as pd
import pytest
from support import resolved, wide

from agents.optimal import markov, storage_value
from cosim.core.errors import InputError


def test_doubling_gives_the_cost_of_as_many_steps_of_value_iteration():
    rng = np.random.default_rng(0)
    transition, cost, value = rng.dirichlet(np.ones(30), 30), rng.normal(size=30), np.zeros(30)
    for _ in range(2**7):
        value = cost + transition @ value
    np.testing.assert_allclose(markov.doubled_cost_to_go(transition, cost, 7), value, rtol=1e-11)
    exact = np.linalg.solve(np.eye(30) - 0.95 * transition, cost)
    np.testing.assert_allclose(markov.doubled_cost_to_go(0.95 * transition, cost), exact, rtol=1e-11)


def test_the_batteries_cost_to_go_equals_value_iteration_on_the_same_chain():
    made = resolved(time={"start": "2016-03-01", "duration": "10d", "step": "1h"})
    edges_ms = made.clock.edges_ms(0, 240)
    load, available = (made.profiles.sample(key, edges_ms).sum(1) for key in ("load.p_mw", "sgen.p_available_mw"))
    series = np.column_stack([load - available, *made.profiles.prices(edges_ms).values()])
    _, *weather = storage_value.fitted_weather(series, np.arange(240) % 24)
    transitions, costs = storage_value.decision_process(made.areas()[0], *weather)
    np.testing.assert_allclose(transitions.sum(-1), storage_value.DISCOUNT, rtol=1e-12)

    # At the chain's own discount, value iteration would need 8,000 days.
    transitions, values = 0.9987 * transitions, np.zeros(costs.shape[:2])
    for _ in range(750):
        for hour in range(23, -1, -1):
            values[hour] = (costs[hour] + transitions[hour] @ values[(hour + 1) % 24]).min(axis=1)
    assert np.ptp(values) > 20
    np.testing.assert_allclose(markov.optimal_cost_to_go(transitions, costs), values, rtol=0, atol=1e-6)


def test_with_the_chain_mpc_buys_at_night_for_an_evening_that_its_forecast_does_not_reach(simulate, tmp_path):
    times = pd.date_range("2016-01-04", periods=24 * 8, freq="1h")
    pd.DataFrame({"time": times, "p_kw": 40}).to_csv(tmp_path / "load.csv", index=False)
    tariff = {"00:00": 0.1, "06:00": 0.2, "18:00": 0.6, "21:00": 0.2}
    keys = {
        "grid": "pandapower:simple_four_bus_system",
        "time": {"start": "2016-01-04", "duration": "6d", "step": "1h"},
        "profiles": [{"target": "load", "index": 0, "file": str(tmp_path / "load.csv")}],
        "add": [{"kind": "battery", "buses": [2], "p_mw": 0.04, "e_mwh": 0.12}],
        "forecast": {"horizon": "3h", "error": 0},
        "objective": {"vm_pu": [0.8, 1.2], "import_eur_per_kwh": tariff},
    }
    plain, chain, oracle = (
        simulate(**keys, controller=each)
        for each in ("mpc", {"kind": "mpc", "params": {"horizon_value": "chain"}}, "oracle")
    )
    # It has too few data in the first days, and then it does what the oracle does.
    np.testing.assert_array_equal(wide(chain, "storage.p_mw")[:48], wide(plain, "storage.p_mw")[:48])
    morning = [wide(run, "storage.soc_percent")[4 * 24 + 5, 0] for run in (plain, chain, oracle)]
    assert morning[0] < 50 and morning[1] > 95 and morning[2] > 95
    assert chain.summary["cost_eur"]["total"] < plain.summary["cost_eur"]["total"] - 15


def test_an_unknown_horizon_value_is_refused():
    with pytest.raises(InputError, match=r"horizon_value.*must be prices or chain"):
        resolved(controller={"kind": "mpc", "params": {"horizon_value": "doubling"}})
