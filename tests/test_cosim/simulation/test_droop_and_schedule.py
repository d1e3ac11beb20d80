"""A commanded Q(V) droop, and a schedule of set-points, from the controller's answer to the devices."""

import numpy as np
import pandapower as pp
import pytest
from pandapower.control.controller.DERController import DERController, QModelQVCurve
from support import commanding, resolved, solved_again, wide

from agents.devices.hold import SetpointHold
from agents.devices.rules import Rules
from agents.devices.schedule import Schedule, merged
from agents.diagnosis.expected_setpoints import ExpectedSetpoints
from agents.interface.controller import ControllerError, Decision
from agents.runtime.host import checked
from cosim.diagnosis.replay import recorded_steps, scenario_of_run

NAN = np.nan
DROOP = {
    "sgen.q_mvar": -0.002,
    "sgen.droop_mvar_per_pu": 0.5,
    "sgen.droop_vm_pu": 1.029,
    "sgen.droop_min_q_mvar": -0.003,
    "sgen.droop_max_q_mvar": 0.001,
}
MINUTES = {"start": "2016-08-13 12:00", "step": "1min", "duration": "14min"}


def test_a_droop_settles_where_pandapowers_own_control_does_and_diagnosis_expects_it(write, simulate):
    result = simulate(controller=commanding(write, DROOP | {"sgen.p_mw": 1.0}), time=MINUTES | {"duration": "2min"})
    q_mvar, net = wide(result, "sgen.q_mvar")[1], solved_again(result, 1)
    net.sgen[["q_mvar", "sn_mva"]] = 0.0, 1.0
    curve = QModelQVCurve({"vm_points_pu": (1.023, 1.031), "q_points_pu": (0.001, -0.003)})
    DERController(net, net.sgen.index, q_model=curve, max_q_error=1e-9)
    pp.runpp(net, run_control=True, max_iter=100, numba=False, lightsim2grid=False)
    np.testing.assert_allclose(q_mvar, net.sgen.q_mvar, atol=1e-7)
    assert (q_mvar.min(), q_mvar.max()) == (-0.003, 0.001)
    assert ((q_mvar > -0.003) & (q_mvar < 0.001)).any()

    made = scenario_of_run(result, {})
    expected, last = ExpectedSetpoints(made.grid, 1), list(recorded_steps(result, made))[-1]
    expected.give(last.commands.setpoints, last.commands.released)
    vm_pu = wide(result, "bus.vm_pu")[1, made.grid.bus.rows(made.grid.sgen.bus)]
    np.testing.assert_allclose(Rules(made.grid).inverters(last.seen, expected.held, vm_pu)[1], q_mvar, atol=1e-7)


def test_a_droop_ends_with_its_set_point():
    hold = SetpointHold.of_grid(resolved().grid, 1)
    hold.update(0, {key: np.full(8, value) for key, value in DROOP.items()})
    hold.release({"sgen.q_mvar": np.arange(8) == 1})
    held = hold.update(1, {"sgen.q_mvar": np.array([0.0, *[NAN] * 7])})
    np.testing.assert_equal(held["sgen.droop_vm_pu"][:3], [NAN, NAN, 1.029])
    assert np.isnan(hold.update(2, {})["sgen.droop_vm_pu"]).all()


@pytest.mark.parametrize("transport", ["inproc", "zmq"])
def test_devices_follow_a_schedule_while_no_packet_arrives_and_then_their_local_rule(write, simulate, transport):
    rows = "[[(n + 1) / 1000 + k / 10000] * 5 for k in range(3)]"
    controller = {"kind": commanding(write, f"{{'storage.p_mw': {rows}}}"), "period": "2min", "transport": transport}
    cut = {"kind": "partition", "devices": True, "at": "4min", "duration": "1h"}
    result = simulate(controller=controller, time=MINUTES, disturbances=[cut])
    kw = wide(result, "storage.p_mw")[:, 0] * 1000
    assert kw[:10] == pytest.approx([1, 1, 2, 2, 2.1, 2.1, 2.2, 2.2, 2.2, 2.2])
    assert kw[10:] == pytest.approx(wide(simulate(controller="local", time=MINUTES), "storage.p_mw")[10:, 0] * 1000)
    assert result.table("setpoint").query("index == 0").value.tolist() == pytest.approx([1e-3, 2e-3, 2.1e-3, 2.2e-3])
    assert result.table("events").query("kind == 'fallback'").time.dt.minute.tolist() == [10]


def test_a_late_schedule_begins_with_the_row_of_the_present_period():
    droop = {"sgen.droop_mvar_per_pu": np.ones(2), "sgen.droop_vm_pu": np.ones(2)}
    schedule = Schedule({"sgen.q_mvar": np.array([[1, 2], [3, NAN], [5, 6]]), "sgen.p_mw": np.ones(2)} | droop, 10, 5)
    np.testing.assert_equal(schedule.due(16), {"sgen.q_mvar": [3, 2], "sgen.p_mw": [1, 1]} | droop)
    assert schedule.due(19) == {}
    np.testing.assert_equal(schedule.due(20), {"sgen.q_mvar": [5, 6]} | droop)
    assert schedule.due(25) == {}


def test_a_later_round_replaces_an_elements_schedule_and_droop():
    earlier = {"sgen.q_mvar": np.array([[1.0, 2], [3, 4]]), "sgen.droop_mvar_per_pu": np.ones(2)}
    both = merged(earlier, {"sgen.q_mvar": np.array([NAN, 9])})
    np.testing.assert_equal(both, {"sgen.q_mvar": [[1, 9], [3, NAN]], "sgen.droop_mvar_per_pu": [[1, NAN], [1, NAN]]})


@pytest.mark.parametrize(
    ("setpoints", "words"),
    [
        ({"sgen.droop_mvar_per_pu": 1}, "needs sgen.q_mvar and sgen.droop_vm_pu"),
        (DROOP | {"sgen.droop_mvar_per_pu": -1}, "at least 0"),
        (DROOP | {"sgen.droop_vm_pu": np.inf}, "must be finite"),
        (DROOP | {"sgen.droop_min_q_mvar": 1}, "is above sgen.droop_max_q_mvar"),
        (DROOP | {"sgen.droop_vm_pu": np.ones((2, 8))}, "more rows than sgen.q_mvar"),
        ({"storage.p_mw": np.ones((17, 5))}, "a schedule has up to 16 rows of 5"),
        ({"storage.p_mw": np.ones((5, 3))}, "a schedule has up to 16 rows of 5"),
    ],
)
def test_a_wrong_droop_or_schedule_is_refused_with_its_cause(setpoints, words):
    with pytest.raises(ControllerError, match=words):
        checked(Decision(setpoints=setpoints), resolved().areas()[0])
