"""Switches, lines and transformers as set-points."""

import numpy as np
import pandapower as pp
import pandapower.networks as pn
import pytest
from support import ROOT, net_of, resolved, wide

import cosim
from cosim.core.step import Commands
from cosim.gym import GridEnv
from cosim.simulation.stepper import Stepper

FEEDER, CIGRE = "pandapower:case33bw", "pandapower:create_cigre_network_mv"
TIE = 34


def script(*commands, **keys):
    return {
        "kind": f"{ROOT}/tests/switching_script.py:Script",
        "params": {"commands": [list(each) for each in commands]},
        "agents": 1,
        **keys,
    }


def hours(count):
    return {"step": "1h", "duration": f"{count}h"}


def outage(index, at, duration, **keys):
    return {"kind": "outage", "target": "line", "index": index, "at": f"{at}h", "duration": f"{duration}h", **keys}


def operations(result):
    events = result.table("events")
    events = events[events.kind.isin(["opened", "closed", "refused"])]
    return list(
        zip(
            (events.time - result.table("cost").time[0]).dt.seconds // 3600,
            events.kind,
            events.target,
            events["index"],
            strict=True,
        )
    )


def assert_as_runpp(result, steps, keys):
    net = net_of(result)
    for step in steps:
        for key in keys:
            net[key.split(".")[0]][key.split(".")[1]] = wide(result, key)[step] > 0
        pp.runpp(net, numba=False)
        np.testing.assert_allclose(wide(result, "bus.vm_pu")[step], net.res_bus.vm_pu, atol=1e-7)
        np.testing.assert_allclose(wide(result, "line.p_from_mw")[step], net.res_line.p_from_mw.fillna(0), atol=1e-5)


def test_a_line_that_the_grid_has_out_of_service_closes_and_stays_closed_without_further_commands(simulate):
    commands = (1, "line.in_service", 9, 0), (2, "line.in_service", TIE, 1)
    result = simulate(FEEDER, time=hours(8), controller=script(*commands))
    assert wide(result, "line.in_service")[:, [9, TIE]].T.tolist() == [[1] + [0] * 7, [0, 0] + [1] * 6]
    assert np.isnan(wide(result, "bus.vm_pu")).sum(axis=1).tolist() == [0, 8] + [0] * 6
    assert operations(result) == [(1, "opened", "line", 9), (2, "closed", "line", TIE)]
    assert_as_runpp(result, (1, 7), ["line.in_service"])


def test_switches_and_transformers_follow_commands_and_are_recorded(simulate):
    tie = int(pn.create_cigre_network_mv().switch.query("name == 'S1'").index[0])
    commands = (1, "switch.closed", tie, 1), (2, "trafo.in_service", 1, 0)
    loads = [{"target": "load", "scaling": 0.2}]
    result = simulate(CIGRE, time=hours(3), devices=loads, controller=script(*commands))
    assert result.table("switch").query(f"index == {tie}").closed.tolist() == [False, True, True]
    assert not np.isnan(wide(result, "bus.vm_pu")).any()
    assert_as_runpp(result, range(3), ["switch.closed", "trafo.in_service"])
    assert "switch" not in simulate(CIGRE, time=hours(1)).tables


@pytest.mark.parametrize("line", [9, TIE])
def test_a_command_never_closes_a_line_in_an_outage_nor_waits_for_its_end(simulate, line):
    commands = (1, "line.in_service", line, 0), (2, "line.in_service", line, 1), (3, "line.in_service", line, 1)
    controller = script(*commands, (5, "line.in_service", line, 1))
    result = simulate(FEEDER, time=hours(6), disturbances=[outage(line, 1, 3)], controller=controller)
    assert wide(result, "line.in_service")[1:, line].tolist() == [0, 0, 0, 0, 1]
    assert operations(result) == [(2, "refused", "line", line), (5, "closed", "line", line)]


def test_an_outage_opens_a_closed_tie_until_its_repair_and_an_unreported_one_shows_the_commanded_position(simulate):
    hidden = outage(TIE, 2, 2, reported=False)
    result = simulate(FEEDER, time=hours(5), disturbances=[hidden], controller=script((0, "line.in_service", TIE, 1)))
    assert wide(result, "line.in_service")[:, TIE].tolist() == [1, 1, 0, 0, 1]
    assert result.table("signal").query(f"index == {TIE}").value.tolist() == [0, 1, 1, 1, 1]


def test_a_withdrawn_or_meaningless_command_leaves_a_breaker_where_it_is():
    made = resolved(FEEDER, time=hours(4))
    values, only = iter([0.0, np.nan, 0.5, 1.0]), np.arange(37) == 9

    def control(conditions, readings):
        value = next(values)
        given = {"line.in_service": np.where(only, value, np.nan)}
        return Commands(given, released={"line.in_service": only & np.isnan(value)})

    outcomes = list(Stepper(made).steps(control))
    assert [each.values["line.in_service"][9] for each in outcomes] == [0, 0, 0, 1]
    assert "is 0.5, but must be 1 to close or 0 to open" in outcomes[2].events[0].detail
    assert np.array_equal(outcomes[0].values["bus.f_hz"][[9, 10]], [60, np.nan], equal_nan=True)


def test_a_controller_that_commands_half_a_position_is_told_so(simulate):
    with pytest.raises(Exception, match=r"line.in_service must be 1 to close, 0 to open or NaN to leave it, not 0.5"):
        simulate(FEEDER, time=hours(1), controller=script((0, "line.in_service", 3, 0.5)))


def test_blocks_single_steps_and_other_processes_give_the_same_run(simulate, monkeypatch):
    commands = (1, "line.in_service", 9, 0), (1, "line.in_service", TIE, 1), (2, "line.in_service", 33, 1)
    keys = {
        "time": {"step": "20min", "duration": "5h"},
        "disturbances": [outage(33, 1.5, 1), outage(TIE, 3.3, 0.5, reported=False)],
        "network": {"delay": "25min"},
    }
    controller = script(*commands, period="1h", agents=2)
    in_blocks = simulate(FEEDER, controller=controller, **keys)
    remote = simulate(FEEDER, controller=controller | {"transport": "zmq"}, **keys)
    monkeypatch.setattr("cosim.simulation.run.Simulation.takes_blocks", False)
    in_steps = simulate(FEEDER, controller=controller, **keys)
    assert in_blocks.summary["digest"] == in_steps.summary["digest"] == remote.summary["digest"]
    assert in_blocks.table("events").equals(in_steps.table("events"))
    assert [kind for _, kind, *_ in operations(in_blocks)].count("closed") >= 1


def test_the_diagnoser_expects_what_was_commanded(simulate):
    tie = int(pn.create_cigre_network_mv().switch.query("name == 'S1'").index[0])
    commands = (52, "switch.closed", tie, 1), (56, "line.in_service", 11, 0)
    keys = {"time": hours(60), "devices": [{"target": "load", "scaling": 0.3}], "diagnosis": {}}
    result = simulate(CIGRE, controller=script(*commands), **keys)
    assert len(operations(result)) == 2
    assert result.table("events").query("source == 'diagnosis'").kind.tolist() == ["calibrated"]
    assert cosim.diagnose(result.folder, report=False)["false_alarms"] == 0


def commanded(made, by_step):
    def control(conditions, readings):
        key, row, value = by_step.get(conditions.step, ("line.in_service", 0, np.nan))
        return Commands({key: np.where(np.arange(len(conditions.values[key])) == row, value, np.nan)})

    return [outcome.values for outcome in Stepper(made).steps(control)]


def test_on_a_three_phase_grid_a_tie_closes_as_in_pandapower(tmp_path):
    net = pn.case33bw()
    net.line[["r0_ohm_per_km", "x0_ohm_per_km", "c0_nf_per_km"]] = 1.0, 1.0, 0.0
    net.ext_grid[["s_sc_max_mva", "rx_max", "x0x_max", "r0x0_max"]] = 1e6, 0.1, 1.0, 0.1
    pp.to_json(net, str(tmp_path / "grid.json"))
    made = resolved(tmp_path / "grid.json", phases=3, time=hours(3))
    steps = commanded(made, {0: ("line.in_service", 9, 0), 1: ("line.in_service", TIE, 1)})
    net.line.loc[[9, TIE], "in_service"] = False, True
    pp.runpp(net, numba=False)
    assert np.isnan(steps[0]["bus.vm_b_pu"]).sum() == 8
    np.testing.assert_allclose(steps[2]["bus.vm_b_pu"], net.res_bus.vm_pu, atol=1e-5)


def test_on_a_dynamic_grid_a_command_acts_like_an_outage_and_the_frequency_follows_the_rotors():
    time = {"step": "20ms", "duration": "1s"}
    tripped = {"kind": "outage", "target": "line", "index": 4, "at": "100ms", "duration": "200ms"}
    made = resolved("andes:kundur", time=time)
    row = int(made.grid.line.rows(4))
    steps = commanded(made, {5: ("line.in_service", row, 0), 15: ("line.in_service", row, 1)})
    by_outage = commanded(resolved("andes:kundur", time=time, disturbances=[tripped]), {})
    speed_hz, f_hz = (np.array([each[key] for each in steps]) for key in ("gen.speed_pu", "bus.f_hz"))
    assert np.array_equal(speed_hz, [each["gen.speed_pu"] for each in by_outage])
    speed_hz, f_hz = 60 * speed_hz, f_hz[:, made.grid.bus.rows(made.grid.gen.bus)]
    np.testing.assert_allclose(f_hz[:5], 60, atol=1e-4)
    assert np.abs((f_hz - speed_hz).mean(axis=1)).max() < 0.2 * np.abs(speed_hz - 60).max()


@pytest.mark.parametrize("safety", [False, True])
def test_a_learner_can_switch_on_request_and_pays_for_it(safety):
    env = GridEnv({"grid": FEEDER, "time": hours(3)}, actions=["line.in_service"], safety=safety)
    env.reset(seed=0)
    action = np.zeros(37, np.float32)
    before = env.step(action + 0.4)[-1]["cost_eur"]
    action[[7, TIE]] = -1, 1
    changed, kept = (env.step(each)[-1]["cost_eur"] for each in (action, 0 * action))
    assert [cost["switching"] for cost in (before, changed, kept)] == [0, 1, 0]
    assert kept["energy"] == pytest.approx(changed["energy"]) and changed["energy"] < before["energy"] - 5
