"""The peak charge, and limits that a scenario sets for single elements."""

import numpy as np
import pytest
from support import assert_matches_runpp, resolved, scenario, solved_again, wide

import cosim
from cosim.gym import GridEnv

GRID = "simbench:1-LV-rural1--2-sw"
WINTER = {"start": "2016-01-12", "duration": "2d"}
NOON = {"start": "2016-06-08 10:00", "duration": "2h"}
WATCHES = """
from agents import Controller, Decision, Event
class Watches(Controller):
    gives_setpoints = False
    def step(self, state, observation, inbox):
        return Decision(events=[Event("peak", detail=repr(float(observation["ext_grid.peak_mw"][0])))])
"""


def test_the_peak_is_charged_once_and_controllers_see_it_rise(simulate, write):
    collapse = {"kind": "step", "target": "load", "scale": 200, "at": "5h", "duration": "15min"}
    controller = f"{write(WATCHES, 'watches.py')}:Watches"
    keys = {"objective": {"peak_eur_per_kw": 10}, "controller": controller, "disturbances": [collapse]}
    result = simulate(GRID, time=WINTER, **keys)
    so_far = np.fmax.accumulate(np.append(0, wide(result, "ext_grid.p_mw")))
    assert result.summary["steps_diverged"] == 1
    assert result.summary["cost_eur"]["peak"] == pytest.approx(10_000 * so_far[-1])
    np.testing.assert_allclose(result.table("cost").peak_eur.cumsum(), 10_000 * so_far[1:])
    assert result.table("events").query("kind == 'peak'").detail.astype(float).tolist() == so_far[:-1].tolist()


def test_the_rewards_of_an_episode_sum_to_the_cost_with_the_peak(simulate):
    keys = {"time": WINTER | {"duration": "6h"}, "objective": {"peak_eur_per_kw": 10}, "controller": "none"}
    env, cost = GridEnv(scenario(GRID, **keys)), simulate(GRID, **keys).summary["cost_eur"]
    env.reset(seed=0)
    rewards = [env.step(np.zeros(env.action_space.shape))[1] for _ in range(24)]
    assert cost["peak"] > 100 and -sum(rewards) == pytest.approx(cost["total"])
    assert "ext_grid.peak_mw" in env.observation_slices


def test_balance_shaves_the_peak_only_under_a_peak_charge(simulate):
    plain, shaved = (
        simulate(GRID, time=WINTER, controller="balance", objective={"peak_eur_per_kw": price}) for price in (0, 10)
    )
    peak_kw = [1000 * wide(result, "ext_grid.p_mw").max() for result in (plain, shaved)]
    assert peak_kw[1] < 0.9 * peak_kw[0]
    assert shaved.summary["cost_eur"]["total"] < plain.summary["cost_eur"]["total"] + 10 * peak_kw[0]


@pytest.mark.parametrize(
    ("entry", "key", "sign"),
    [
        ({"target": "bus", "index": 5, "max_vm_pu": 1.027}, "bus.vm_pu", 1),
        ({"target": "line", "index": 2, "max_loading_percent": 10}, "line.loading_percent", 1),
        ({"target": "trafo", "index": 0, "max_loading_percent": 30}, "trafo.loading_percent", 1),
        ({"target": "ext_grid", "index": 0, "min_p_mw": 0}, "ext_grid.p_mw", -1),
    ],
)
def test_an_elements_limit_binds_every_controller_and_the_safety_step_holds_it(simulate, entry, key, sign):
    devices, limit = [{"target": "storage", "controllable": False}, entry], list(entry.values())[-1]
    free, held = (simulate(GRID, time=NOON, devices=devices, controller=kind) for kind in ("none", "balance"))
    broken = free.table("violations")
    assert ((broken.target == entry["target"]) & (broken["index"] == entry["index"]) & (broken.limit == limit)).any()
    values = held.table(entry["target"]).query(f"index == {entry['index']}")[key.split(".")[1]]
    assert held.table("violations").empty and sign * (sign * values).max() == pytest.approx(limit, rel=1e-3, abs=2e-4)
    assert_matches_runpp(held, 4)


def test_batteries_hold_a_cap_on_import(simulate):
    keys = {"time": WINTER | {"duration": "12h"}, "devices": [{"target": "ext_grid", "max_p_mw": 0.02}]}
    free, held = (simulate(GRID, controller=kind, **keys).summary["violation_share"] for kind in ("none", "opf"))
    assert free > 0.1 and held == 0


def test_branch_powers_and_currents_are_pandapowers_also_in_an_outage(simulate):
    outage = {"kind": "outage", "target": "line", "index": 3, "at": "1h"}
    result = simulate(GRID, time=NOON, disturbances=[outage])
    for step in (0, 7):
        net = solved_again(result, step)
        for key in ("line.p_from_mw", "line.q_from_mvar", "line.i_ka", "trafo.p_hv_mw", "trafo.q_hv_mvar"):
            table, column = key.split(".")
            np.testing.assert_allclose(
                wide(result, key)[step], net[f"res_{table}"][column].fillna(0), rtol=0, atol=1e-6
            )


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"devices": [{"target": "bus", "index": 5, "min_vm_pu": 1.2}]}, "bus 5 would have a min_vm_pu of 1.2, above"),
        ({"devices": [{"target": "ext_grid", "min_p_mw": 0.2, "max_p_mw": 0.1}]}, "above its max_p_mw of 0.1"),
        ({"devices": [{"target": "line", "index": 99, "max_loading_percent": 80}]}, "has no line 99"),
        ({"devices": [{"target": "trafo3w"}]}, "has no trafo3ws"),
    ],
)
def test_a_limit_that_cannot_apply_is_refused(keys, words):
    with pytest.raises(cosim.InputError, match=words):
        resolved(**{"grid": GRID} | keys)
