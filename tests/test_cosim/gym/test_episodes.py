"""Random dates, options, the safety step, flexible demand, copies and vectors of environments."""

import copy
import pickle
from datetime import datetime, timedelta

import gymnasium
import numpy as np
import pytest
from learners import CLOUDS, DIAGNOSED, LOSSY, NOISE, cost_of, finish
from support import NOON, commanding, scenario

import cosim
from cosim.gym import GridEnv, parallel_env
from cosim.simulation import build

TARIFF = {"import_eur_per_kwh": {"00:00": 0.2, "12:00": 0.5}}
DAY = {"time": NOON, "disturbances": [NOISE, CLOUDS], "objective": TARIFF}
WINTER = {
    "time": {"start": "2016-01-12 16:00", "duration": "6h"},
    "add": [
        {"kind": "heat_pump", "buses": [3, 5], "p_mw": 0.006},
        {"kind": "charger", "buses": [2, 4, 6], "p_mw": 0.011, "cars": True},
    ],
    "devices": [{"target": "ext_grid", "max_p_mw": 0.03}],
    "disturbances": [{"kind": "dimming", "max_p_mw": 0.001, "at": "1h", "duration": "2h"}],
    "objective": {"peak_eur_per_kw": 10},
}


def constant(env, share=0.0):
    return lambda _: np.full(env.action_space.shape, share)


@pytest.mark.parametrize("year", [2016, 2024])
def test_a_random_start_costs_what_a_run_on_that_date_does_and_resolves_nothing(simulate, monkeypatch, year):
    keys = DAY | {"time": NOON | {"start": f"{year}-08-13 11:00"}}
    env = GridEnv(scenario(**keys), random_start=True)
    with monkeypatch.context() as patch:
        patch.setattr(build, "_build", None)
        starts = [datetime.fromisoformat(env.reset(seed=seed)[1]["start"]) for seed in range(12)]
        cost = cost_of(env, constant(env), seed=3)
    assert {(start.year, start.hour) for start in starts} == {(year, 11)}
    assert len({start.month for start in starts}) > 5
    run = simulate(seed=3, **keys | {"time": NOON | {"start": starts[3]}})
    assert cost == pytest.approx(run.summary["cost_eur"]["total"], rel=1e-9)


def test_a_range_of_starts_has_both_its_ends():
    env = GridEnv(scenario("pandapower:case9"), random_start=("2020-02-28", "2020-03-01"))
    days = {env.reset(seed=seed)[1]["start"][:10] for seed in range(20)}
    assert days == {"2020-02-28", "2020-02-29", "2020-03-01"}


def test_options_set_the_start_and_the_duration_of_one_episode(simulate):
    env, time = GridEnv(scenario(**DAY)), {"start": "2016-03-27 00:00", "duration": "4h"}
    run = simulate(**DAY | {"time": time})
    assert cost_of(env, constant(env), options=time) == pytest.approx(run.summary["cost_eur"]["total"], rel=1e-9)
    for duration in (timedelta(hours=4), np.timedelta64(4, "h")):
        objects = {"start": datetime(2016, 3, 27), "duration": duration}
        assert cost_of(env, constant(env), options=objects) == cost_of(env, constant(env), options=time)
    assert env.reset()[1]["start"] == "2016-08-13 11:00:00+02:00"


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        ({}, {"strat": "2016-01-01"}, "there is no 'strat'; did you mean"),
        ({}, {"start": "soon"}, "options: start: "),
        ({}, {"start": "2016-03-27 02:30"}, "skipped or repeated"),
        ({}, {"duration": "20min"}, "not a whole number of steps"),
        ({"random_start": ("2016-02-01", "2016-01-01")}, None, "give the earlier day first"),
        ({"random_start": "summer"}, None, "random_start: must be True, or"),
        ({"actions": ["gen.p"]}, None, "there is no 'gen.p'; did you mean"),
        ({"actions": ["gen.p_mw", "storage.p_mw"]}, None, "nothing to control by storage.p_mw"),
        ({"observations": ["bus.vm_pu", "storage.p_mw"]}, None, "no element with storage.p_mw"),
        ({"safety": "yes"}, None, "safety: must be True or False"),
    ],
)
def test_a_wrong_argument_is_refused_by_name(arguments, options, words):
    with pytest.raises(cosim.InputError, match=words):
        GridEnv(scenario("pandapower:case9"), **arguments).reset(options=options)


def test_a_network_that_is_left_out_is_warned_of():
    with pytest.warns(UserWarning, match="pass network=True"):
        GridEnv(scenario("pandapower:case9", network={"loss": 0.5}))


@pytest.mark.parametrize("make", [GridEnv, parallel_env])
def test_the_safety_step_holds_the_limits_that_an_action_breaks(make):
    def violations(safety):
        env = make(scenario(time=NOON, disturbances=[NOISE]), safety=safety)
        env.reset(seed=0)
        if make is GridEnv:
            return [env.step(np.zeros(env.action_space.shape))[4]["violation"] for _ in range(8)]
        actions = {name: np.zeros(env.action_space(name).shape) for name in env.agents}
        return [env.step(actions)[4]["area_0"]["violation"] for _ in range(8)]

    assert (any(violations(False)), any(violations(True))) == (True, False)


def test_flexible_demand_caps_and_the_peak_charge_cost_what_they_do_in_a_run(simulate, write):
    env = GridEnv(scenario(**WINTER))
    assert cost_of(env, constant(env)) == pytest.approx(simulate(**WINTER).summary["cost_eur"]["total"], rel=1e-9)
    assert {"heat_pump.temperature_c", "ext_grid.peak_mw", "forecast.weather.temperature_c"} < {*env.observation_slices}
    assert "storage.q_mvar" not in {*env.action_slices, *env.observation_slices}

    env = GridEnv(scenario(**WINTER), actions=["heat_pump.p_mw", "storage.q_mvar"])
    most_mvar = env.task.resolved.grid.storage.max_q_mvar.tolist()
    run = simulate(controller=commanding(write, {"heat_pump.p_mw": 0.006, "storage.q_mvar": most_mvar}), **WINTER)
    assert run.summary["cost_eur"]["peak"] > 0
    assert cost_of(env, constant(env, 1)) == pytest.approx(run.summary["cost_eur"]["total"], rel=1e-9)


def test_the_default_vectors_of_a_scenario_without_new_devices_keep_their_length():
    env = GridEnv("rural-feeder")
    assert (env.observation_space.shape, env.action_space.shape) == ((430,), (21,))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
@pytest.mark.parametrize("make", [GridEnv, parallel_env])
def test_a_copy_goes_on_as_the_original_does_and_does_not_disturb_it(make, duplicate):
    options = {"network": True} if make is GridEnv else {"message_size": 1, "safety": True}
    env = make(scenario(controller={"period": "15min"}, **LOSSY | {"add": WINTER["add"]}), **options)

    def policy(observation, gain=1.0):
        if make is GridEnv:
            return np.full(env.action_space.shape, np.sin(gain * observation.sum(dtype=float)))
        return {
            k: np.full(env.action_space(k).shape, np.sin(gain * x.sum(dtype=float))) for k, x in observation.items()
        }

    expected = finish(env, env.reset(seed=2)[0], policy)
    observation, _ = env.reset(seed=2)
    for _ in range(5):
        observation = env.step(policy(observation))[0]
    twin, other = duplicate(env), duplicate(env)
    assert finish(other, observation, lambda x: policy(x, -1.0)) != expected[5:]
    assert finish(env, observation, policy) == expected[5:]
    assert finish(twin, observation, policy) == expected[5:]


def test_a_copy_meets_the_same_disturbances_in_later_blocks(monkeypatch):
    monkeypatch.setattr("cosim.simulation.environment.MAX_BLOCK_STEPS", 8)
    env = GridEnv(scenario(**DAY | {"time": NOON | {"duration": "6h"}}))
    env.reset(seed=1)
    env.step(constant(env)(None))
    twin = copy.deepcopy(env)
    assert finish(twin, None, constant(env)) == finish(env, None, constant(env))


def test_the_diagnosers_corrections_reach_the_learner_and_its_copies():
    def last_voltage(**keys):
        env = GridEnv(scenario(**DIAGNOSED | keys))
        env.reset(seed=0)
        for _ in range(64):
            env.step(constant(env)(None))
        return copy.deepcopy(env).step(constant(env)(None))[0][env.observation_slices["bus.vm_pu"]][5]

    assert last_voltage(diagnosis=None) - last_voltage() == pytest.approx(0.05, abs=0.005)


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_vector_of_environments_gives_what_each_gives_alone(mode):
    options = {"scenario": scenario(**DAY), "random_start": ("2016-06-01", "2016-06-30")}
    single = GridEnv(**options)
    vector = gymnasium.make_vec("gridloop/Grid-v0", 2, mode, **options)
    try:
        vector.reset(seed=10)
        rewards = [vector.step(np.zeros(vector.action_space.shape))[1] for _ in range(10)]
    finally:
        vector.close()
    assert -np.sum(rewards[:8], axis=0) == pytest.approx([cost_of(single, constant(single), seed) for seed in (10, 11)])
    assert rewards[9].all()  # The next episodes have begun.
