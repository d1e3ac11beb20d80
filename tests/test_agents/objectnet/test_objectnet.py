import copy

import numpy as np
import pandapower as pp
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import LV, MV, NOON, wide

import cosim
import cosim.simulation.build
from agents.objectnet.forecast_features import Fleet, summarise_forecast
from agents.objectnet.model import ObjectNetModel, shipped_model
from cosim.grids.library import open_grid

EVENING = {"start": "2016-02-15 14:00", "duration": "10h"}
ACTIONS = ("storage.p_mw", "sgen.p_mw", "sgen.q_mvar")


def agents(count):
    return {"kind": "objectnet", "agents": count}


@pytest.mark.parametrize(("grid", "time", "count"), [(LV, EVENING, 3), (LV, NOON, 3), (LV, NOON, 15), (MV, NOON, 3)])
def test_one_agent_and_several_agree_within_rounding(simulate, grid, time, count):
    one, several = (simulate(grid, time=time, controller=agents(n)) for n in (1, count))
    for key in ACTIONS:
        scale = np.abs(wide(one, key)).max()
        assert scale > 0
        np.testing.assert_allclose(wide(several, key), wide(one, key), rtol=0, atol=1e-4 * scale)


def test_renumbering_the_grid_changes_no_action(simulate, monkeypatch):
    time = {"start": "2016-08-13 08:00", "duration": "12h"}
    plain = simulate(time=time, controller=agents(3))
    net, shapes = open_grid(LV)
    rng, lookups = np.random.default_rng(0), {}
    for table in ("bus", "line", "load", "sgen", "storage"):
        lookups[table] = dict(zip(net[table].index, 100 + rng.permutation(len(net[table])), strict=True))
        pp.toolbox.reindex_elements(net, table, lookup=lookups[table])
        net[table] = net[table].sort_index()
    monkeypatch.setattr("cosim.models.steady_state.opening.open_grid", lambda *_: (copy.deepcopy(net), shapes))
    monkeypatch.setattr("cosim.models.steady_state.source.content_key", lambda name: None)
    monkeypatch.setattr("cosim.simulation.build._last_opened", {})
    shuffled = simulate(time=time, controller=agents(3))

    for key in ACTIONS:
        table = key.split(".")[0]
        order = net[table].index.get_indexer(list(lookups[table].values()))
        assert not np.array_equal(order, np.arange(len(order)))
        np.testing.assert_allclose(wide(shuffled, key)[:, order], wide(plain, key), rtol=0, atol=1e-6)


def test_the_agents_beat_balance_in_the_example_week_which_they_never_saw(simulate):
    example = cosim.load_scenario("rural-feeder", {"controller.transport": "inproc"})
    ours = simulate(example).summary
    rule = simulate(cosim.load_scenario("rural-feeder", {"controller": {"kind": "balance"}})).summary
    assert ours["cost_eur"]["total"] < rule["cost_eur"]["total"]
    assert ours["violation_share"] <= 0.005

    weeks = ObjectNetModel(shipped_model()).recipe["weeks"]
    assert pd.Timestamp(example.time.start).week % 4 == 0
    assert len(weeks) > 30
    assert all(int(week[-2:]) % 4 for week in weeks)


@given(st.integers(0, 1000))
def test_the_outlook_level_is_the_backward_recursion(seed):
    rng, slots, eta, wear = np.random.default_rng(seed), 30, 0.9, 0.02
    load, sgen = rng.uniform(0, 1, (2, slots))
    buy, sell = rng.choice([0.2, 0.3, 0.4], slots), np.full(slots, 0.08)
    worth = (buy[0] + wear) / eta + 1e-4
    level = float(worth < 0.2)
    for t in range(slots - 1, 0, -1):
        power = 0.0
        if (buy[t] + wear) / eta < worth:
            power = 0.5
        elif sgen[t] > load[t] or (buy[t] - wear) * eta > worth:
            power = np.clip(sgen[t] - load[t], -0.5, 0.5)
        level = np.clip(level - power * (eta if power > 0 else 1 / eta) * 0.25 / 0.8, 0, 1)
    fleet = Fleet(np.array(0.5), np.array(0.8), eta, 100.0, wear, 0.2)
    assert summarise_forecast(fleet, np.zeros(2), np.array([load, sgen]), np.array([buy, sell]), 0.25)[
        0
    ] == pytest.approx(level, abs=1e-5)
