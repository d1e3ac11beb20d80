"""A schedule at the substation: how it is given, scored and forecast, and the planners that follow it."""

import numpy as np
import pytest
from support import LV, resolved, scenario, wide

from agents.grid.objective import StepCost
from agents.grid.signals import SCHEDULE
from cosim.core.errors import InputError
from cosim.core.step import Commands
from cosim.gym import GridEnv
from cosim.simulation.build import resolve_scenario
from cosim.simulation.environment import whole_run
from cosim.simulation.schedule_forecast import ScheduleForecaster
from cosim.simulation.stepper import Stepper

TIME = {"start": "2016-08-08 10:00", "duration": "3h"}
PRICE = {"deviation_eur_per_kwh": 2.0}
OBJECTIVE = {"schedule_mw": {"10:30": -0.06, "12:00": "free", "12:30": 0.01, "13:00": "free"}, **PRICE}
ORDER = {"kind": "redispatch", "min_p_mw": -0.02, "at": "90min", "duration": "45min", "notice": "30min"}
KEYS = {"time": TIME, "objective": OBJECTIVE, "disturbances": [ORDER]}
LOW_MW = np.array([-np.inf] * 2 + [-0.06] * 4 + [-0.02] * 3 + [-np.inf] + [0.01] * 2)
HIGH_MW = np.array([np.inf] * 2 + [-0.06] * 4 + [np.inf] * 4 + [0.01] * 2)


def test_a_controller_that_ignores_the_schedule_pays_for_each_deviation(simulate):
    run, free = simulate(**KEYS, controller="balance"), simulate(time=TIME, controller="balance")
    p_mw = wide(run, "ext_grid.p_mw")[:, 0]
    np.testing.assert_array_equal(p_mw, wide(free, "ext_grid.p_mw")[:, 0])
    off_mw = np.abs(p_mw - p_mw.clip(LOW_MW, HIGH_MW))
    np.testing.assert_allclose(run.table("schedule").deviation_mw, off_mw, atol=1e-12)
    np.testing.assert_allclose(run.table("cost").deviation_eur, 500 * off_mw, atol=1e-9)
    assert run.summary["energy_kwh"]["deviation"] == pytest.approx(250 * off_mw.sum()) and off_mw.sum() > 0.1
    assert run.summary["cost_eur"]["total"] - free.summary["cost_eur"]["total"] == pytest.approx(500 * off_mw.sum())
    assert "balance does not read the schedule, but pays for its deviations." in run.summary["notes"]
    assert "schedule" not in free.tables and free.summary["cost_eur"]["deviation"] == 0


def test_blocks_single_steps_the_controllers_model_and_a_learner_have_the_same_cost(simulate):
    made, booked = resolved(**KEYS), simulate(**KEYS, controller="local").table("cost").deviation_eur.to_numpy()
    model, metrics = StepCost(made.grid, made.objective, 0.25), made.metrics()
    for step, outcome in enumerate(Stepper(made).steps(lambda conditions, readings: Commands())):
        costed = model(outcome.values, outcome.values["load.p_demand_mw"], np.zeros(1), np.zeros(()))
        assert costed.eur["deviation"] == pytest.approx(booked[step], abs=1e-9)
        assert metrics.book_step(outcome.values)[0]["deviation"] == pytest.approx(booked[step], abs=1e-9)
    assert booked.sum() > 50
    env = GridEnv(made.given)
    env.reset(seed=0)
    assert {*SCHEDULE, *(f"forecast.{key}" for key in SCHEDULE)} < set(env.observation_slices)
    assert np.isfinite(env.step(np.zeros(env.action_space.shape, np.float32))[0]).all()


@pytest.mark.parametrize("kind", ["opf", "admm", "mpc", "oracle", "tracking"])
def test_the_planners_meet_the_schedule_and_the_order(simulate, kind):
    run = simulate(**KEYS, controller=kind)
    p_mw = wide(run, "ext_grid.p_mw")[:, 0]
    np.testing.assert_allclose(p_mw, p_mw.clip(LOW_MW, HIGH_MW), rtol=0, atol=2e-4)
    assert run.summary["violation_share"] == 0 and not any("schedule" in note for note in run.summary["notes"])


def test_mpc_keeps_energy_for_an_order_only_if_it_has_notice(simulate):
    def deviation_kwh(notice):
        order = {"kind": "redispatch", "p_mw": -0.1, "at": "2h", "duration": "1h", "notice": notice}
        devices = [{"target": "storage", "soc_percent": 10}]
        time = {"start": "2016-01-11 00:00", "duration": "3h"}
        run = simulate(time=time, devices=devices, objective=PRICE, disturbances=[order], controller="mpc")
        return run.summary["energy_kwh"]["deviation"]

    assert deviation_kwh("2h") < 0.1 and deviation_kwh("0s") > 50


def test_an_order_is_in_the_forecast_from_its_notice_on():
    made = resolved(**KEYS)
    forecaster, truth = ScheduleForecaster(made), whole_run(made)
    before, after = (forecaster.issue(made.clock.start_ms + minutes * 60_000) for minutes in (59, 60))
    assert before["schedule.p_mw"][:9].tolist() == [-0.06] * 5 + [0, 0, 0.01, 0.01]
    for key in SCHEDULE:
        np.testing.assert_array_equal(after[key][:8], truth[key][4:, 0])


def test_a_step_that_a_schedule_or_an_order_covers_in_part_counts_in_part():
    objective = {"schedule_mw": {"10:05": 0.03, "10:15": "free"}, **PRICE}
    order = {"kind": "redispatch", "max_p_mw": 0.09, "at": "25min", "duration": "5min"}
    truth = whole_run(resolved(time=TIME, objective=objective, disturbances=[order]))
    expected = [[0.03, 0.09, 0], [2 / 3, 1 / 3, 0], [2 / 3, 0, 0]]
    np.testing.assert_allclose([truth[key][:3, 0] for key in SCHEDULE], expected, atol=1e-8)


def test_a_schedule_from_a_file_holds_for_each_whole_interval(write):
    rows = "".join(f"08.08.2016 10:{15 * k:02};{kwh}\n" for k, kwh in enumerate(["10,0", "-2,5", "0,0", "5,0"]))
    entry = {"target": "schedule", "file": str(write(f"Zeit;Einspeisung kWh\n{rows}", "plan.csv")), "scale": -1}
    truth = whole_run(resolved(time=TIME | {"duration": "1h", "step": "5min"}, profiles=[entry], objective=PRICE))
    np.testing.assert_allclose(truth["schedule.p_mw"][:, 0], np.repeat([-0.04, 0.01, 0, -0.02], 3))
    assert (truth["schedule.counts_above"] == 1).all() and (truth["schedule.counts_below"] == 1).all()
    with pytest.raises(InputError, match="already gives the schedule"):
        resolved(time=TIME | {"duration": "1h"}, profiles=[entry], objective=OBJECTIVE)


@pytest.mark.parametrize(
    ("grid", "keys", "message"),
    [
        (LV, {"objective": {"schedule_mw": 0.1}}, "schedule_mw.*has no price"),
        (LV, {"disturbances": [ORDER]}, r"disturbances\[0\].*has no price"),
        (LV, {"objective": {"schedule_mw": {"10:00": "0,1"}}}, "is not a power"),
        (LV, {"objective": PRICE, "disturbances": [ORDER | {"p_mw": 0}]}, "exactly one of"),
        ("andes:kundur", {"objective": OBJECTIVE}, "a dynamic grid has no schedule"),
    ],
)
def test_a_schedule_that_cannot_be_scored_is_refused(grid, keys, message):
    with pytest.raises((InputError, ValueError), match=message):
        resolved(grid, **keys)


def test_a_run_without_an_end_has_its_schedule_and_its_orders_years_later():
    orders = {"kind": "redispatch", "p_mw": 0.05, "rate": "2/h", "duration": "15min", "notice": "1d"}
    keys = {"time": TIME | {"duration": "forever"}, "objective": OBJECTIVE}
    made = resolve_scenario(scenario(**keys), real_time=True)
    later = ScheduleForecaster(made).issue(made.clock.start_ms + 3652 * 86_400_000)
    assert later["schedule.p_mw"][:12].tolist() == [0] * 2 + [-0.06] * 6 + [0] * 2 + [0.01] * 2
    made = resolve_scenario(scenario(**keys, disturbances=[orders]), real_time=True)
    assert np.isclose(ScheduleForecaster(made).issue(made.clock.start_ms)["schedule.p_mw"], 0.05).sum() > 20
