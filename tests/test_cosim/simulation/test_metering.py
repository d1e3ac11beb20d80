"""The scenario's `metering`: what it lets controllers, learners and the diagnoser know."""

import json
import re

import numpy as np
import pytest
from support import LV, NOON, ROOT, details, resolved, scenario, wide

import cosim
from cosim.gym import GridEnv, parallel_env

METERING = {"measured": "devices", "delay": "15min", "model_error": 0.15}
SPY = """
import json
from agents import Controller, Decision, Event
class Spy(Controller):
    gives_setpoints = False
    def step(self, state, observation, inbox):
        seen = observation.values | {"forecast": observation.forecast["load.p_mw"][0], "r_pu": self.area.grid.line.r_pu}
        seen = {key: values.tolist() for key, values in seen.items()} | {"ages_s": observation.ages_s}
        return Decision(events=[Event("seen", detail=json.dumps(seen))])
class Seer(Spy):
    knows_future = True
    def __init__(self, area, future):
        super().__init__(area)
"""


@pytest.fixture
def spy(simulate, write):
    def run(metering, **keys):
        result = simulate(controller=f"{write(SPY, 'spy.py')}:Spy", time=NOON, metering=metering, **keys)
        steps = details(result, "seen")
        return result, {key: np.array([step[key] for step in steps]) for key in steps[0]}

    return run


def test_devices_hides_the_loads_the_lines_and_the_buses_without_a_device(spy):
    keys = {"grid": "pandapower:create_cigre_network_mv", "add": [{"kind": "pv", "buses": [5, 9], "p_mw": 1}]}
    (result, seen), grid = spy({"measured": "devices"}, **keys), resolved(**keys).grid
    for key in ("load.p_mw", "load.q_mvar", "line.loading_percent", "line.pl_mw", "line.p_from_mw"):
        assert np.isnan(seen[key]).all()
    terminals = np.isin(grid.bus.index, [*grid.sgen.bus, *grid.storage.bus, *grid.trafo.bus, *grid.trafo.to_bus])
    assert not terminals.all() and np.array_equal(~np.isnan(seen["bus.vm_pu"][-1]), terminals)
    for key in ("trafo.p_hv_mw", "sgen.p_mw", "ext_grid.q_mvar"):
        np.testing.assert_allclose(seen[key][1:], wide(result, key)[:-1], rtol=1e-6)
    assert seen["line.in_service"].all()


def test_no_measurement_is_younger_than_the_delay(spy):
    result, seen = spy({"delay": "30min"}, disturbances=[{"kind": "load_noise"}])
    for key in ("load.p_mw", "sgen.p_available_mw", "bus.vm_pu", "storage.p_mw", "line.in_service", "trafo.tap_pos"):
        assert np.isnan(seen[key][0]).all() and seen["ages_s"][-1][key] == 1800
        np.testing.assert_allclose(seen[key][2:], wide(result, key)[:-2], rtol=1e-6)
    np.testing.assert_allclose(seen["storage.soc_percent"][3:], wide(result, "storage.soc_percent")[:-3], rtol=1e-6)
    assert not np.isnan(seen["price.import_eur_per_kwh"]).any()


def test_the_model_error_is_in_the_controllers_grid_and_not_in_the_simulated_one(spy):
    (exact, true), (wrong, model) = spy({}), spy({"model_error": 0.15})
    np.testing.assert_allclose(true["r_pu"] / model["r_pu"], 1.15)
    assert np.array_equal(wide(exact, "bus.vm_pu"), wide(wrong, "bus.vm_pu"))


def test_the_forecast_does_not_give_away_a_load_without_a_meter(spy):
    result, seen = spy({"measured": ["devices", "load.0", "load.1.p_mw"]})
    ratios = seen["forecast"][:, :10] / wide(result, "load.p_mw")[:, :10]
    ratios /= ratios[:, :1]
    np.testing.assert_allclose(ratios[:, 1], 1, rtol=1e-5)
    assert 0.05 < ratios[:, 2:].std() < 0.25


def test_a_list_takes_indices_names_and_mappings():
    name = resolved().net.bus.name[5]
    measured = ["Trafo", "bus.3.vm_pu", f"bus.{name}", {"target": "load", "index": [1, 2], "quantity": "p_mw"}]
    made = resolved(metering={"measured": measured})

    def metered(key):
        index = made.grid[key.split(".")[0]].index
        return index[made.metering.measures(key, index)].tolist()

    assert [metered(key) for key in ("bus.vm_pu", "load.p_mw", "load.q_mvar", "trafo.p_hv_mw")] == [
        [3, 5],
        [1, 2],
        [],
        [0],
    ]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"metering": {"measured": "device"}}, "write `all`, `devices`, or a list"),
        ({"metering": {"measured": ["buss.3"]}}, 'measured.0.*did you mean "bus"'),
        ({"metering": {"measured": ["bus.99.vm_pu"]}}, "has no bus 99"),
        ({"metering": {"measured": ["bus.3.vm"]}}, "bus has no measurement 'vm'"),
        ({"metering": {"measured": [{"target": "bus", "indices": 3}]}}, "has no `indices`"),
        ({"metering": {"delay": "10min"}}, "whole number of steps of 15min"),
        ({"metering": {"model_error": 15}}, "model_error"),
        ({"metering": METERING, "controller": "experience"}, "Experience needs timely measurements"),
    ],
)
def test_what_cannot_work_is_refused_before_the_start(keys, message, tmp_path):
    with pytest.raises(cosim.InputError, match=message):
        cosim.run({"grid": LV, "time": NOON, **keys}, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_only_the_built_in_oracle_is_exempt(simulate, write):
    digests = {simulate(controller="oracle", time=NOON, metering=each).summary["digest"] for each in ({}, METERING)}
    assert len(digests) == 1
    with pytest.raises(cosim.InputError, match="cannot bind Seer"):
        simulate(controller=f"{write(SPY, 'spy.py')}:Seer", metering=METERING)


def test_a_learner_sees_no_unmetered_load_and_its_safety_step_holds_the_limits():
    keys = {"time": NOON, "add": [{"kind": "pv", "share": 1, "p_mw": 0.02}], "metering": METERING}

    def violations(safety):
        env = GridEnv(scenario(**keys), safety=safety)
        env.reset(seed=0)
        steps = [env.step(np.zeros(env.action_space.shape)) for _ in range(8)]
        assert not steps[-1][0][env.observation_slices["load.p_mw"]].any()
        assert steps[-1][0][env.observation_slices["missing.load.p_mw"]].all()
        return sum(info["violation"] for *_, info in steps)

    assert (violations(False), violations(True)) == (8, 0)
    with pytest.raises(cosim.InputError, match="only with one area"):
        parallel_env(scenario(**keys), safety=True)


def test_the_diagnoser_raises_the_same_alarm_later_by_the_delay(simulate):
    bias = {
        "kind": "sensor",
        "fault": "bias",
        "target": "bus",
        "index": 5,
        "value": 0.02,
        "at": "14h",
        "duration": "1h",
    }
    keys = {"time": {"start": "2016-08-08", "duration": "17h"}, "disturbances": [bias], "controller": "balance"}
    runs = [simulate(**keys, diagnosis={"calibration": "12h"}, metering={"delay": x}) for x in ("0s", "45min")]
    timely, late = (run.table("events").query("kind == 'alarm'") for run in runs)
    assert timely["index"].tolist() == late["index"].tolist() == [5]
    assert (late.time.iloc[0] - timely.time.iloc[0]).total_seconds() == 45 * 60
    assert json.loads(late.detail.iloc[0])["cause"] == "sensor"
    assert runs[1].summary["diagnosis"]["detection_rate"] == 1
    assert cosim.diagnose(runs[1].folder, report=False)["alarms"] == 1


def test_the_pages_controller_holds_the_limits_of_the_pages_scenario(write, tmp_path):
    page = (ROOT / "docs/metering.md").read_text("utf-8")
    text, code = (re.search(rf"```{language}\n(.*?)```", page, re.S)[1] for language in ("yaml", "python"))
    changes = {"controller.kind": f"{write(code, 'mine.py')}:Estimating", "time.duration": "14h"}
    summary = cosim.run(cosim.load_scenario(write(text), changes), tmp_path / "run", report=False).summary
    assert summary["energy_kwh"]["curtailed"] > 0 and summary["violation_share"] == 0
