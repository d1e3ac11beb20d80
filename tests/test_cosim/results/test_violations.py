"""The tables `violations` and `bill`, against plain loops over the recorded steps."""

import itertools

import numpy as np
import pandapower as pp
import pandapower.networks as pn
import pandas as pd
import pytest
from support import net_of, scenario, wide

import cosim
from cosim.cli import main
from cosim.hooks.standard import standard_hooks
from cosim.results import writer
from cosim.results.worst_violations import worst_violations
from cosim.simulation.build import resolve_scenario
from cosim.simulation.run import Simulation

STEP = pd.Timedelta("15min")
TROUBLE = {
    "grid": "simbench:1-LV-rural1--2-sw",
    "time": {"start": "2016-06-08", "duration": "36h"},
    "controller": "none",
    "objective": {"vm_pu": [0.99, 1.03]},
    "devices": [
        {"target": "ext_grid", "min_p_mw": -0.1, "max_p_mw": 0.03},
        {"target": "bus", "index": 5, "min_vm_pu": 0.993},
        {"target": "line", "index": 2, "max_loading_percent": 20},
    ],
    "disturbances": [
        {"kind": "outage", "target": "line", "index": 3, "at": "5h", "duration": "2h"},
        {"kind": "step", "target": "load", "scale": 200, "at": "20h", "duration": "1h"},
    ],
}


@pytest.fixture(scope="module")
def troubled(simulate):
    return simulate(**TROUBLE)


def episodes_by_loop(result, key, low, high, tolerance):
    target, quantity = key.split(".")
    for index, rows in result.table(target).groupby("index"):
        sides = [1 if x > high + tolerance else -1 if x < low - tolerance else 0 for x in rows[quantity]]
        for side, group in itertools.groupby(zip(sides, rows.time, rows[quantity], strict=True), lambda row: row[0]):
            _, times, values = zip(*group, strict=True)
            if side:
                limit, worst = (high, max(values)) if side > 0 else (low, min(values))
                yield target, index, quantity, limit, worst, times[0], times[-1] + STEP


def test_the_episodes_are_those_of_the_recorded_steps(troubled):
    table = troubled.table("violations")
    expected = {
        *(each for each in episodes_by_loop(troubled, "bus.vm_pu", 0.99, 1.03, 1e-4) if each[1] != 5),
        *(each for each in episodes_by_loop(troubled, "bus.vm_pu", 0.993, 1.03, 1e-4) if each[1] == 5),
        *episodes_by_loop(troubled, "trafo.loading_percent", 0, 100, 0.1),
        *(each for each in episodes_by_loop(troubled, "line.loading_percent", 0, 20, 0.1) if each[1] == 2),
        *episodes_by_loop(troubled, "ext_grid.p_mw", -0.1, 0.03, 0.00016),
    }
    limits = table[~table.quantity.isin(["diverged", "unserved_mw"])].drop(columns="name")
    assert sorted(limits.itertuples(index=False, name=None)) == sorted(expected)
    assert {row[3] for row in expected} == {0.99, 0.993, 1.03, 100, 20, -0.1, 0.03}
    assert (table.end == troubled.table("cost").time.max() + STEP).any()
    net = net_of(troubled)
    assert all(row["name"] == net[row.target].name[row["index"]] for _, row in table.dropna().iterrows())


def test_diverged_and_cut_off_steps_are_episodes_so_that_every_violating_step_has_one(troubled):
    table, cost = troubled.table("violations"), troubled.table("cost")
    covered = [((table.start <= time) & (time < table.end)).any() for time in cost.time]
    assert covered == cost.violation.tolist() and not all(covered)
    (diverged,) = table[table.quantity == "diverged"].itertuples()
    assert (diverged.target, diverged.start - cost.time[0], diverged.end - diverged.start) == (
        "grid",
        80 * STEP,
        4 * STEP,
    )
    cut_off, load = table[table.quantity == "unserved_mw"].set_index("index"), troubled.table("load")
    load["bus"] = load["index"].map(net_of(troubled).load.bus)
    demand = load[load.time.between(cost.time[20], cost.time[27])].groupby(["bus", "time"]).p_demand_mw.sum()
    assert cut_off.worst.to_dict() == pytest.approx(demand.groupby("bus").max()[[9, 13]].to_dict())


@pytest.mark.parametrize("killed", [False, True])
def test_neither_the_batches_nor_a_kill_change_the_tables(troubled, tmp_path, monkeypatch, killed):
    monkeypatch.setattr(writer, "FLUSH_STEPS", 7)
    resolved = resolve_scenario(scenario(**TROUBLE))
    run, outcome = Simulation(resolved, tmp_path, standard_hooks(resolved)), resolved.initial_outcome()
    run.open()
    for step in range(resolved.clock.steps):
        conditions = run.conditions(step)
        outcome = run.advance(conditions, run.decide(conditions, outcome))
    # A run that has not ended is read from its journal, as a killed one is.
    result = cosim.Result(tmp_path) if killed else run.finish()
    tables = {name: result.table(name) for name in ("violations", "bill")}
    if killed:
        run.finish()
    assert result.summary["status"] == ("unfinished" if killed else "ok")
    for name, table in tables.items():
        pd.testing.assert_frame_equal(table, troubled.table(name), check_exact=True)
    assert worst_violations(cosim.Result(tmp_path), 50) == worst_violations(troubled, 50)


def test_a_short_list_shows_every_kind_of_limit(troubled):
    worst, table = worst_violations(troubled, 8), troubled.table("violations")
    assert worst.total == len(table.drop_duplicates(["target", "index", "quantity", "limit"])) > 8
    assert {row[2] for row in worst.rows} - {"0.9900", "0.9930"} == {
        "–",
        "0",
        "1.0300",
        "100.0",
        "20.0",
        "-0.1",
        "0.03",
    }
    assert ["grid", "no solution", "–", "–", "2016-06-08 20:00", "1", "1h"] in worst.rows


def test_each_bus_is_billed_for_its_net_power(troubled):
    net, parts = net_of(troubled), []
    for name, sign in {"load": 1, "storage": 1, "sgen": -1}.items():
        rows = troubled.table(name)
        parts.append(rows.assign(bus=rows["index"].map(net[name].bus), kwh=sign * rows.p_mw * 250))
    kwh = pd.concat(parts).groupby(["time", "bus"]).kwh.sum().unstack()
    price, bought, sold = troubled.table("price").set_index("time"), kwh.clip(lower=0), (-kwh).clip(lower=0)
    eur = price.import_eur_per_kwh @ bought - price.export_eur_per_kwh @ sold
    bill = troubled.table("bill").set_index("index")
    assert bill.index.tolist() == kwh.columns.tolist() and (bill.eur < 0).any() and (bill.eur > 0).any()
    np.testing.assert_allclose(bill[["import_kwh", "export_kwh", "eur"]].T, [bought.sum(), sold.sum(), eur])
    energy = troubled.summary["energy_kwh"]
    net_kwh = (bill.import_kwh - bill.export_kwh).sum()
    assert net_kwh + energy["losses"] == pytest.approx(energy["import"] - energy["export"], rel=1e-5)


def test_a_dynamic_grid_has_episodes_and_branch_powers(simulate):
    fault = {"kind": "short_circuit", "index": 8, "at": "0.2s", "duration": "0.1s"}
    devices = [{"target": "bus", "index": 8, "min_vm_pu": 0.7}]
    result = simulate("andes:kundur", time={"duration": "0.6s"}, disturbances=[fault], devices=devices)
    table, bus = result.table("violations"), result.table("bus").query("index == 8")
    (sag,) = table.query("target == 'bus' and index == 8 and worst < limit").itertuples()
    low = bus[bus.vm_pu < 0.7]
    assert (sag.limit, sag.worst, sag.start) == (0.7, low.vm_pu.min(), low.time.min())
    assert sag.end - sag.start == len(low) * pd.Timedelta("20ms")
    pp.runpp(net := net_of(result), numba=False)
    for key in ("line.p_from_mw", "line.q_from_mvar", "line.i_ka", "trafo.p_hv_mw", "trafo.q_hv_mvar"):
        name, column = key.split(".")
        np.testing.assert_allclose(wide(result, key)[0], net[f"res_{name}"][column], rtol=1e-3, atol=1e-2)


def test_a_name_stays_text_in_the_terminal_and_the_report(tmp_path, write, capsys):
    net = pn.case33bw()
    net.bus["name"] = None
    net.bus.loc[17, "name"] = "<b>[red]Mill\x1b[2J"
    pp.to_json(net, str(tmp_path / "grid.json"))
    path = write("grid: grid.json\nobjective: {vm_pu: [0.95, 1.05]}\n", "s.yaml")
    assert main(["run", str(path), "--out", str(tmp_path / "run")]) == 0
    assert r"bus 17 (<b>[red]Mill\x1b[2J)" in capsys.readouterr().out
    assert r"bus 17 (&lt;b&gt;[red]Mill\x1b[2J)" in (tmp_path / "run/report.html").read_text("utf-8")
    names = cosim.Result(tmp_path / "run").table("bus", names=True).set_index("index").name
    assert names.dropna().to_dict() == {17: net.bus.name[17]}
