"""Margins in the safety step, and set-points that hold the limits until the next decision."""

from dataclasses import replace

import numpy as np
import pandapower as pp
import pytest
from support import resolved, wide

from agents.grid.state import default_state
from agents.limits import make_safe
from agents.powerflow.flow import flows_by_topology
from agents.powerflow.limits import VOLTAGE
from agents.robust import make_robust

PLAIN = """
from dataclasses import replace
from agents.baselines.balance import Balance
class Plain(Balance):
    def __init__(self, area):
        super().__init__(replace(area, step_s=float("inf"), lossy=False))
"""
CLOUDS = [{"kind": "clouds", "at": at, "duration": "12min", "depth": 0.7} for at in ("10min", "34min")]


def feeder():
    """A weak cable with 60 kW of PV and a house at each of its four buses."""
    net = pp.create_empty_network()
    buses = pp.create_buses(net, 5, 0.4, min_vm_pu=0.95, max_vm_pu=1.05)
    pp.create_ext_grid(net, 0)
    pp.create_lines_from_parameters(net, buses[:-1], buses[1:], 0.15, 0.2, 0.15, 0, 1.0)
    pp.create_loads(net, buses[1:], 0.008)
    pp.create_sgens(net, buses[1:], 0.06, sn_mva=0.066, type="PV")
    return net


@pytest.fixture(scope="module")
def grid_file(tmp_path_factory):
    pp.to_json(feeder(), str(path := tmp_path_factory.mktemp("robust") / "feeder.json"))
    return path


@pytest.fixture(scope="module")
def area(grid_file):
    return resolved(grid_file, time={"step": "1min", "duration": "1h"}, controller={"kind": "balance"}).areas()[0]


def plan_at(area, available_mw):
    powers = {"load.p_mw": 0.008, "sgen.p_available_mw": available_mw, "sgen.p_mw": available_mw, "sgen.q_mvar": 0.0}
    return default_state(area.grid) | {key: np.full(4, x) for key, x in powers.items()} | {"storage.p_mw": np.zeros(0)}


def voltages(commands, available_mw):
    """pandapower's voltages at the fixed point of the droop."""
    net = feeder()
    net.sgen.p_mw, net.sgen.q_mvar = np.minimum(commands["sgen.p_mw"], available_mw), commands["sgen.q_mvar"]
    for _ in range(40):
        pp.runpp(net, numba=False, lightsim2grid=False)
        vm_pu, q_mvar = net.res_bus.vm_pu.to_numpy()[1:], commands["sgen.q_mvar"]
        if "sgen.droop_vm_pu" in commands:
            q_mvar = q_mvar + commands["sgen.droop_mvar_per_pu"] * (commands["sgen.droop_vm_pu"] - vm_pu)
            q_mvar = q_mvar.clip(commands["sgen.droop_min_q_mvar"], commands["sgen.droop_max_q_mvar"])
        if np.abs(q_mvar - net.sgen.q_mvar).max() < 1e-5:
            return vm_pu
        net.sgen.q_mvar += (q_mvar - net.sgen.q_mvar) / 2
    raise AssertionError("no fixed point")


def test_the_safety_step_keeps_its_margins_and_reports_only_the_true_limits(area):
    flows, plan, events = flows_by_topology(area.grid), plan_at(area, 0.06), []
    limits = flows(plan).limits
    margins = np.where(limits.kind == VOLTAGE, 0.01 / limits.unit, 0)
    assert voltages(make_safe(area, flows, plan, events, margins), 0.06).max() == pytest.approx(1.04, abs=1e-4)
    assert voltages(make_safe(area, flows, plan), 0.06).max() == pytest.approx(1.05, abs=1e-4)
    make_safe(area, flows, plan_at(area, 0.0), events, 100 * margins)
    assert events == []


def test_caps_share_the_headroom_so_that_returning_sun_breaks_no_limit(area):
    flows, plan = flows_by_topology(area.grid), plan_at(area, 0.018)
    safe = make_safe(area, flows, plan)
    np.testing.assert_equal(make_robust(area, flows, plan, safe), safe)
    assert voltages(safe, 0.06).max() > 1.08

    commands = make_robust(replace(area, period_s=900.0), flows, plan, safe)
    assert (commands["sgen.p_mw"] > 0.025).all()
    assert 1.04 < voltages(commands, 0.06).max() < 1.05
    constant = {key: commands[key] for key in safe}
    assert voltages(commands, 0.005).min() > voltages(constant, 0.005).min() + 0.02


def test_a_planned_curtailment_stays_and_a_schedule_allows_for_the_expected_sun(area):
    flows, plan = flows_by_topology(area.grid), plan_at(area, 0.01)
    plan["sgen.p_mw"][0] = 0.002
    safe, ahead = make_safe(area, flows, plan), [{"sgen.p_available_mw": np.full(4, 0.06)}]
    commands = make_robust(replace(area, lossy=True), flows, plan, safe, ahead=ahead, current=True)
    now, later = ({key: rows[k] for key, rows in commands.items()} for k in range(2))
    np.testing.assert_equal({key: now[key] for key in safe}, safe)
    assert later["sgen.p_mw"][0] == pytest.approx(0.002)
    assert 1.045 < voltages(later, 0.06).max() < 1.05


@pytest.mark.parametrize("kind", ["balance", "opf", "mpc"])
def test_no_limit_is_broken_when_clouds_pass_between_decisions(simulate, grid_file, write, kind):
    keys = {"time": {"step": "1min", "duration": "1h"}, "disturbances": CLOUDS, "forecast": {"horizon": "1h"}}
    result = simulate(grid_file, controller={"kind": kind, "period": "15min"}, **keys)
    assert result.summary["violation_share"] == 0
    each_step = simulate(grid_file, controller="balance", **keys)
    assert wide(result, "sgen.p_mw").sum() > 0.95 * wide(each_step, "sgen.p_mw").sum()
    if kind == "balance":
        plain = simulate(grid_file, controller={"kind": f"{write(PLAIN, 'plain.py')}:Plain", "period": "15min"}, **keys)
        assert plain.summary["violation_share"] > 0.2


@pytest.mark.parametrize("kind", ["balance", "mpc"])
def test_no_limit_is_broken_while_a_schedule_stands_in_for_lost_packets(simulate, grid_file, kind):
    cut = {"kind": "partition", "devices": True, "at": "21min", "duration": "3min"}
    span, network = {"step": "1min", "duration": "26min"}, {"loss": 1e-9}
    keys = {"time": span, "disturbances": [*CLOUDS, cut], "forecast": {"horizon": "1h"}, "controller": kind}
    assert simulate(grid_file, network=network, **keys).summary["violation_share"] == 0
    assert simulate(grid_file, **keys).summary["violation_share"] > 0
