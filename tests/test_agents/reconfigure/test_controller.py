"""`reconfigure` in runs, judged by pandapower's own topology and power flow."""

import networkx as nx
import numpy as np
import pandapower as pp
import pandapower.topology as topology
import pytest
from support import MV, net_of, resolved, wide

import cosim
from cosim.core.errors import InputError
from cosim.core.step import Commands
from cosim.simulation.control import Control
from cosim.simulation.open_transport import open_transport
from cosim.simulation.stepper import Stepper

FEEDER, CIGRE = "pandapower:case33bw", "pandapower:create_cigre_network_mv"
OPTIMUM, TIES = [6, 8, 13, 31, 36], [32, 33, 34, 35, 36]
NO_LOSS_SWITCHING = {"switch_eur_per_operation": 1000}


def reconfigure(**params):
    return {"kind": "reconfigure", "params": params}


def hours(count):
    return {"step": "1h", "duration": f"{count}h"}


def outage(index, at, duration, **keys):
    return {"kind": "outage", "target": "line", "index": index, "at": f"{at}h", "duration": f"{duration}h", **keys}


def open_lines(result):
    return [np.flatnonzero(row == 0).tolist() for row in wide(result, "line.in_service")]


def switched_nets(result):
    """The run's network in each of its switching states."""
    net, keys = (
        net_of(result),
        [key for key in ("line.in_service", "switch.closed") if key.split(".")[0] in result.tables],
    )
    for row in np.unique(np.hstack([wide(result, key) for key in keys]), axis=0):
        net.line["in_service"], net.switch["closed"] = np.split(row > 0, [len(net.line)])
        yield net


def loops(net):
    """Without those of transformers in parallel."""
    graph = nx.MultiGraph(topology.create_nxgraph(net, include_trafos=False))
    feeding = [*net.trafo.lv_bus, *net.ext_grid.bus]
    graph.add_edges_from(("source", bus) for bus in feeding if not (len(net.trafo) and bus in set(net.ext_grid.bus)))
    return len(graph.edges) - len(graph) + nx.number_connected_components(graph)


@pytest.mark.parametrize("method", ["bliss", "branch_exchange"])
def test_it_finds_the_published_optimum_of_baran_and_wu_and_the_run_pays_for_each_operation(simulate, method):
    result = simulate(FEEDER, controller=reconfigure(method=method))
    assert open_lines(result) == [OPTIMUM]
    net = next(switched_nets(result))
    pp.runpp(net, numba=False)
    assert 1000 * net.res_line.pl_mw.sum() == pytest.approx(139.55, abs=0.005)
    assert 1000 * np.nansum(wide(result, "line.pl_mw")) == pytest.approx(139.55, abs=0.005)
    summary = result.summary
    assert (summary["switch_operations"], summary["cost_eur"]["switching"]) == (8, 4.0)
    assert not any("nothing" in note or "set-point" in note for note in summary["notes"])
    assert summary["cost_eur"]["total"] == pytest.approx(result.table("cost").filter(like="_eur").sum().sum())


def test_it_does_not_switch_if_that_does_not_pay(simulate):
    assert open_lines(simulate(FEEDER, objective=NO_LOSS_SWITCHING, controller=reconfigure())) == [TIES]


def test_it_restores_supply_at_once_and_keeps_the_repaired_line_open_until_it_has_a_use(simulate):
    keys = {"time": hours(5), "disturbances": [outage(9, 1, 2), outage(34, 0, 3)]}
    dear = simulate(FEEDER, objective=NO_LOSS_SWITCHING, controller=reconfigure(), **keys)
    assert dear.summary["energy_kwh"]["unserved"] == 0 < simulate(FEEDER, **keys).summary["energy_kwh"]["unserved"]
    assert all({9, 34} <= set(row) and len(row) == 5 for row in open_lines(dear)[1:])
    assert dear.summary["switch_operations"] == 1
    cheap = simulate(FEEDER, controller=reconfigure(), **keys)
    assert open_lines(cheap)[-1] == OPTIMUM
    assert "refused" not in {*cheap.table("events").kind, *dear.table("events").kind}


def test_a_tie_that_does_not_close_is_given_up_for_another(simulate):
    faults = [outage(9, 0, 8), *(outage(tie, 0, 8, reported=False) for tie in (33, 34))]
    result = simulate(FEEDER, time=hours(8), disturbances=faults, objective=NO_LOSS_SWITCHING, controller=reconfigure())
    dark = np.isnan(wide(result, "bus.vm_pu")).sum(axis=1)
    assert (dark[0], dark[-1]) == (8, 0)


def test_under_random_outages_and_late_and_lost_packets_no_state_has_a_loop(simulate):
    faults = [{"kind": "outage", "target": "line", "rate": "0.2/d", "duration": "3h"}]
    keys = {"time": hours(60), "disturbances": faults, "devices": [{"target": "load", "scaling": 0.5}]}
    network = {"loss": 0.3, "delay": "30min", "jitter": "40min"}
    result = simulate(FEEDER, network=network, controller=reconfigure(), **keys)
    assert result.summary["switch_operations"] > 20
    assert {loops(net) for net in switched_nets(result)} == {0}


def test_on_a_grid_with_switches_it_moves_only_those_and_keeps_the_transformers_in_parallel(simulate):
    keys = {"time": {"start": "2016-05-10 10:00", **hours(3)}, "disturbances": [outage(12, 1, 1)]}
    plain, result = simulate(MV, **keys), simulate(MV, controller=reconfigure(), **keys)
    assert result.summary["energy_kwh"]["unserved"] == 0 < plain.summary["energy_kwh"]["unserved"]
    assert np.nansum(wide(result, "line.pl_mw")[0]) < np.nansum(wide(plain, "line.pl_mw")[0])
    assert set(result.table("line").query("operated")["index"]) <= {12}
    assert wide(result, "trafo.loading_percent").min() > 0
    assert {loops(net) for net in switched_nets(result)} == {loops(net_of(result))}


def test_it_relieves_an_overload_whatever_the_losses(simulate):
    net = pp.networks.case33bw()
    pp.runpp(net, numba=False)
    limit = {"target": "line", "index": 24, "max_loading_percent": 0.3 * net.res_line.loading_percent[24]}
    net.line["max_i_ka"] = 1.0
    limit["max_loading_percent"] *= 99999
    keys = {"devices": [limit], "objective": NO_LOSS_SWITCHING}
    assert simulate(cosim.load_scenario({"grid": net, **keys})).summary["violation_share"] == 1
    relieved = simulate(cosim.load_scenario({"grid": net, "controller": reconfigure(), **keys}))
    assert relieved.summary["violation_share"] == relieved.summary["energy_kwh"]["unserved"] == 0


def test_load_is_shed_only_on_request_or_if_the_grid_would_collapse(simulate):
    def summary(scaling=1, **params):
        keys = {"disturbances": [outage(1, 0, 1)], "devices": [{"target": "load", "scaling": scaling}]}
        return simulate(FEEDER, time=hours(1), controller=reconfigure(**params), **keys).summary

    whole, part, heavy = summary(), summary(shed=True), summary(scaling=2.5)
    assert whole["energy_kwh"]["unserved"] == 0 < part["energy_kwh"]["unserved"] < 2000
    assert part["cost_eur"]["total"] < whole["cost_eur"]["total"]
    assert heavy["steps_diverged"] == 0 < heavy["energy_kwh"]["unserved"] < 2.5 * 3255


def test_it_leaves_a_line_open_that_an_operator_has_opened():
    made = resolved(FEEDER, time=hours(4), controller=reconfigure())
    control = Control(made, open_transport(made))

    def decide(conditions, readings):
        commands = control.decide(conditions, readings)
        return (
            Commands({"line.in_service": np.where(np.arange(37) == 26, 0, np.nan)})
            if conditions.step == 1
            else commands
        )

    last = list(Stepper(made).steps(decide))[-1].values
    assert last["line.in_service"][26] == 0
    assert not np.isnan(last["bus.vm_pu"]).any()


def test_it_works_with_few_late_meters_and_in_another_process(simulate):
    keys = {"time": hours(5), "disturbances": [outage(9, 2, 3)], "metering": {"measured": "devices", "delay": "1h"}}
    result = simulate(FEEDER, controller=reconfigure(), **keys)
    assert 1000 * np.nansum(wide(result, "line.pl_mw")[:2], axis=1) == pytest.approx([202.7, 139.6], abs=1)
    assert not np.isnan(wide(result, "bus.vm_pu")[-1]).any()
    remote = simulate(FEEDER, controller=reconfigure() | {"transport": "zmq"}, **keys)
    assert remote.summary["digest"] == result.summary["digest"]


def test_it_waits_out_an_outage_that_no_tie_can_bypass(simulate):
    result = simulate(FEEDER, time=hours(3), disturbances=[outage(0, 0, 2)], controller=reconfigure())
    assert np.isnan(wide(result, "bus.vm_pu")).sum(axis=1).tolist() == [32, 32, 0]
    assert open_lines(result) == [[0, *TIES], [0, *TIES], OPTIMUM]


def test_only_the_given_lines_and_the_ties_are_switched(simulate):
    (opened,) = open_lines(simulate(FEEDER, controller=reconfigure(lines=[6, 7, 10])))
    assert opened != TIES
    assert set(opened) <= {6, 7, 10, *TIES}


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"method": "best"}, "must be bliss or branch_exchange"),
        ({"lines": "some"}, "must be switched, all, or a list"),
        ({"lines": [3, 99]}, "params.lines: the grid has no line 99"),
        ({"payback_h": "1d"}, "must be a number of hours above 0"),
        ({"shed": "no"}, "must be true or false"),
    ],
)
def test_a_wrong_parameter_is_refused(params, message):
    with pytest.raises(InputError, match=message):
        resolved(FEEDER, controller=reconfigure(**params))
