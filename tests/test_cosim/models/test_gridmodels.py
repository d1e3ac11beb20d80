"""What every grid model must do."""

import numpy as np
import pandapower as pp
import pytest
from support import resolved

from cosim.core.step import Commands
from cosim.results.folder import flatten
from cosim.scenario.figures import NUMBERS
from cosim.simulation.environment import Environment

STEPS = 12
MODELS = {
    "steady": ("pandapower:case9", 900, 8, ("gen.vm_pu", 1.05)),
    "dynamic": ("andes:kundur", 0.02, 4, ("gen.exciter_pu", 0.05)),
}


@pytest.fixture(params=MODELS, scope="module")
def setting(request):
    grid, step_s, line, setpoint = MODELS[request.param]
    time = {"step": f"{step_s}s", "duration": f"{STEPS * step_s:g}s"}
    outage = {"kind": "outage", "target": "line", "index": line, "at": f"{8 * step_s:g}s"}
    return resolved(grid, time=time, disturbances=[outage]), setpoint, line


def stepped(made, commands=lambda step: Commands()):
    environment, physics = Environment(made), made.physics()
    return [physics.advance(environment.conditions(step), commands(step)).values for step in range(STEPS)]


@pytest.fixture(scope="module")
def outcomes(setting):
    return stepped(setting[0])


def test_an_outcome_has_a_value_for_each_element_of_all_that_the_model_declares(setting, outcomes):
    made, ports = setting[0], setting[0].model.ports
    recorded = [f"{table}.{column}" for table, columns in ports.recorded.items() for column in columns]
    for key in (*recorded, *ports.previous, *ports.present, *ports.readable):
        assert outcomes[0][key].shape == (len(made.grid_context.table(key.split(".")[0])),), key
    assert all(np.isnan(made.model.before_the_start()[key]).all() for key in ports.previous)


def test_undisturbed_it_is_the_power_flow_of_its_network(setting, outcomes):
    net = pp.from_json_string(pp.to_json(setting[0].net))
    pp.runpp(net, numba=False, lightsim2grid=False)
    for key in ("bus.vm_pu", "line.pl_mw", "gen.p_mw", "gen.q_mvar", "load.p_mw"):
        table, column = key.split(".")
        np.testing.assert_allclose(outcomes[7][key], net[f"res_{table}"][column], rtol=2e-5, atol=1e-9, err_msg=key)


def test_an_outage_acts_in_its_own_step_and_power_stays_balanced(setting, outcomes):
    before, after = outcomes[7:9]
    row = setting[0].grid.line.rows(setting[2])
    assert (before["line.in_service"][row], after["line.in_service"][row]) == (1, 0)
    assert before["line.pl_mw"][row] > 0.1
    assert not np.nan_to_num(after["line.pl_mw"][row])
    fed = after["gen.p_mw"].sum() + after["ext_grid.p_mw"].sum()
    assert fed == pytest.approx(
        sum(np.nansum(after[key]) for key in ("load.p_mw", "line.pl_mw", "trafo.pl_mw")), rel=1e-5
    )


def test_a_setpoint_acts_holds_for_two_periods_and_leaves_nothing_to_the_next_run(setting, outcomes):
    made, (key, value), _ = setting
    once = stepped(made, lambda step: Commands({key: np.full(len(made.grid.gen), value)} if step == 2 else {}))
    assert [step for step in range(8) if np.allclose(once[step][key], value)] == [2, 3]
    assert (once[3]["bus.vm_pu"] > outcomes[3]["bus.vm_pu"]).any()
    np.testing.assert_array_equal(stepped(made)[-1]["bus.vm_pu"], outcomes[-1]["bus.vm_pu"])


def test_the_summary_does_not_depend_on_how_steps_are_grouped(setting, outcomes):
    made, summaries = setting[0], []
    keys = [key for key in outcomes[0] if all(key in outcome for outcome in outcomes)]
    for size in (STEPS, 1):
        metrics = made.metrics()
        for first in range(0, STEPS, size):
            metrics.book({key: np.array([each[key] for each in outcomes[first : first + size]]) for key in keys})
        summaries.append(flatten(metrics.summary()))
    assert summaries[0] == summaries[1]
    assert summaries[0].keys() <= set(NUMBERS)
