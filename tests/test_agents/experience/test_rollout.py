"""A rollout on the model costs what the run costs."""

import re

import pandapower as pp
import pytest


def test_a_rollout_counts_energy_penalty_and_unserved_load_as_the_run_does(simulate, tmp_path):
    net = pp.create_empty_network()
    source, far, isolated = pp.create_buses(net, 3, 0.4)
    pp.create_ext_grid(net, source)
    pp.create_lines_from_parameters(net, [source, source], [far, isolated], 0.5, 0.3, 0.3, 0, 1)
    pp.create_loads(net, [far, isolated], [0.08, 0.02])
    pp.create_sgen(net, far, 0.005, sn_mva=0.03)
    net.line.loc[1, "in_service"] = False
    pp.to_json(net, path := tmp_path / "grid.json")
    time = {"step": "15min", "duration": "15min"}
    run = simulate(path, time=time, controller="local").summary["cost_eur"]
    assert min(run["energy"], run["penalty"], run["unserved"]) > 1

    controller = {"kind": "experience", "agents": 1, "params": {"trial_h": 0.25, "far": 9}}
    events = simulate(path, time=time | {"duration": "1h"}, controller=controller).table("events")
    first_trial = events.detail[events.kind.isin(["install", "keep"])].iloc[0]
    local_eur = float(re.search(r"against ([\d.]+) in", first_trial)[1])
    assert local_eur == pytest.approx(run["total"], abs=0.05)
