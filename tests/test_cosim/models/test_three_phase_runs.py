"""Three-phase runs give OpenDSS's, runpp_3ph's and the balanced model's results, and judge each phase."""

import re
import shutil

import numpy as np
import pandapower as pp
import pandapower.networks
import pytest
from dss import DSS
from feeders import EXAMPLE, ROOT, random_feeder
from support import LV

import cosim
from agents.grid.objective import StepCost
from cosim.core.errors import InputError
from cosim.core.step import CommandBlock, Commands
from cosim.results.ansi_c84 import PhaseVoltageQuality
from cosim.scenario.document import parse_document
from cosim.simulation.build import resolve_scenario
from cosim.simulation.environment import Environment
from cosim.simulation.sensors import Sensors
from cosim.timeseries.load_shapes import RepeatingSeries

FEEDER, DAY = str(EXAMPLE), {"duration": "1d"}
PHASES = ["vm_a_pu", "vm_b_pu", "vm_c_pu"]
OTHER_MODES = """
New XYCurve.watts npts=3 xarray=[0.5 1.0 1.1] yarray=[1 1 0]
New PVSystem.headroom bus1=hill.2 phases=1 kv=7.2 pmpp=300 kva=330 daily=sun %cutin=0 %cutout=0
New InvControl.headroom derlist=[PVSystem.headroom] mode=voltvar vvc_curve1=volt_var refreactivepower=varaval
New PVSystem.watts bus1=village.2 phases=1 kv=7.2 pmpp=400 kva=400 daily=sun %cutin=0 %cutout=0
New InvControl.watts derlist=[PVSystem.watts] mode=voltwatt voltwatt_curve=watts voltwattyaxis=pavailablepu
New PVSystem.factor bus1=school kv=12.47 pmpp=500 kva=500 pf=-0.9 daily=sun
New PVSystem.watts_first bus1=mill kv=12.47 pmpp=300 kva=305 kvar=120 wattpriority=yes varfollowinverter=yes daily=sun
New PVSystem.delta bus1=mill_lv conn=delta kv=0.48 pmpp=200 kva=250 daily=sun %cutin=0 %cutout=0
New PVSystem.legs bus1=farm.1.2 phases=1 kv=0.24 pmpp=5 kva=8 kvarmax=2 daily=sun %cutin=0 %cutout=0
New InvControl.delta derlist=[PVSystem.delta] mode=voltvar vvc_curve1=volt_var refreactivepower=varmax
New InvControl.legs derlist=[PVSystem.legs] mode=voltvar vvc_curve1=volt_var refreactivepower=varmax
New Capacitor.clock bus1=village kv=12.47 kvar=300 states=[0]
New CapControl.clock capacitor=clock element=Line.main3 type=time onsetting=16.9 offsetting=21.9
"""


def opendss_day(path, minutes):
    """OpenDSS's circuit after each step of a day, converged tightly."""
    DSS.AllowChangeDir = False
    for command in (
        "clear",
        f'redirect "{path}"',
        "batchedit invcontrol..* varchangetolerance=1e-9 voltagechangetolerance=1e-9 activepchangetolerance=1e-9",
        "batchedit invcontrol..* deltaq_factor=0.5 deltap_factor=0.5",
        f"set mode=daily stepsize={minutes}m number=1 tolerance=1e-11 maxiterations=200 maxcontroliter=2000",
    ):
        DSS.Text.Command = command
    for _ in range(1440 // minutes):
        DSS.ActiveCircuit.Solution.Solve()
        yield DSS.ActiveCircuit


def by_step(result, table):
    return [rows.set_index("name") for _, rows in result.table(table, names=True).groupby("time")]


@pytest.mark.parametrize(("more", "minutes"), [("", 15), (OTHER_MODES, 60)], ids=["volt-var", "other modes"])
def test_a_day_with_pv_has_opendss_voltages_taps_and_capacitor_steps(simulate, tmp_path, more, minutes):
    (path := tmp_path / "Master.dss").write_text(f'Redirect "{EXAMPLE}"\n{more}')
    result = simulate(str(path), time=DAY | {"step": f"{minutes}min"})
    tables = (by_step(result, name) for name in ("bus", "trafo", "shunt"))
    for circuit, bus, trafo, shunt in zip(opendss_day(path, minutes), *tables, strict=True):
        nodes = (name.split(".") for name in circuit.AllNodeNames)
        ours = [bus.at[name, PHASES[int(phase) - 1]] for name, phase in nodes]
        assert ours == pytest.approx(circuit.AllBusVmagPu, abs=1e-6)
        assert all(trafo.tap_pos[each.Transformer] == each.TapNumber for each in circuit.RegControls)
        assert all(shunt.step[each.Name] == sum(each.States) for each in circuit.Capacitors)
    assert any("sees about half" in note for note in result.summary["notes"]) == bool(more)
    assert result.table("trafo").groupby("index").tap_pos.nunique().max() > 1
    assert result.table("shunt").step.nunique() == 2
    assert result.table("sgen").groupby("index").q_mvar.std()[0] > 1e-3


@pytest.mark.parametrize("seed", [1, 2])
def test_the_results_of_each_phase_and_of_the_neutral_are_those_of_opendss(simulate, tmp_path, seed):
    (path := tmp_path / "Master.dss").write_text(random_feeder(seed))
    result = simulate(str(path))
    for command in ("clear", f'redirect "{path}"', "set tolerance=1e-10 maxiterations=500 maxcontroliter=200", "solve"):
        DSS.Text.Command = command
    circuit, (bus, line, load, source) = (
        DSS.ActiveCircuit,
        (by_step(result, x)[0] for x in ("bus", "line", "load", "ext_grid")),
    )
    for each in circuit.Loads:
        kva = circuit.ActiveCktElement.Powers.view(complex).sum()
        own = load.loc[each.Name]
        assert 1000 * complex(own.p_mw, own.q_mvar) == pytest.approx(kva, abs=1e-3)
        assert own[["p_a_mw", "p_b_mw", "p_c_mw"]].sum() == pytest.approx(own.p_mw, abs=1e-12)
    circuit.SetActiveElement("vsource.source")
    kw = -circuit.ActiveCktElement.Powers[:6:2]
    assert 1000 * source[["p_a_mw", "p_b_mw", "p_c_mw"]].to_numpy()[0] == pytest.approx(kw, abs=1e-2)
    for each in circuit.Lines:
        amperes = circuit.ActiveCktElement.Currents.view(complex).reshape(2, -1)
        neutral = amperes[0, 3] if each.Name == "street" else amperes[0].sum()
        if circuit.ActiveCktElement.NumConductors <= 3 or each.Name == "street":
            assert 1000 * line.i_n_ka[each.Name] == pytest.approx(abs(neutral), abs=1e-2)
        assert 1000 * line.i_ka[each.Name] == pytest.approx(np.abs(amperes).max(), abs=1e-2)
    circuit.SetActiveBus("b3")
    _, positive, negative = circuit.ActiveBus.SeqVoltages
    assert bus.unbalance_percent["b3"] == pytest.approx(100 * negative / positive, abs=1e-4)


def test_the_european_feeder_has_the_results_of_runpp_3ph(simulate):
    net = pandapower.networks.ieee_european_lv_asymmetric()
    net.sn_mva = 1.0
    pp.runpp_3ph(net, numba=False)
    result = simulate("pandapower:ieee_european_lv_asymmetric", phases=3)
    for table, columns, tolerance in (
        ("bus", PHASES, 1e-6),
        ("bus", ["va_a_degree", "va_b_degree", "va_c_degree", "unbalance_percent"], 1e-4),
        ("line", ["loading_a_percent", "loading_b_percent", "loading_c_percent", "i_n_ka"], 1e-3),
        ("ext_grid", ["p_a_mw", "p_b_mw", "p_c_mw", "q_a_mvar"], 1e-6),
    ):
        assert result.table(table)[columns].to_numpy() == pytest.approx(
            net[f"res_{table}_3ph"][columns].to_numpy(), abs=tolerance
        )
    assert result.summary["vm_pu"]["min"] == pytest.approx(net.res_bus_3ph[PHASES].min(axis=None), abs=1e-6)


def test_a_balanced_grid_gives_the_balanced_run(simulate):
    keys = {
        "time": {"start": "2016-06-10 06:00", "duration": "10h"},
        "add": [
            {"kind": kind, "share": 0.6, "p_mw": p}
            for kind, p in (("pv", 0.03), ("battery", 0.01), ("heat_pump", 0.005))
        ],
        "disturbances": [{"kind": "outage", "target": "line", "index": 10, "at": "2h", "duration": "1h"}],
        "controller": "local",
    }
    taps = [{"target": "trafo", "controllable": True, "vm_pu": 0.99, "max_loading_percent": 50}]
    balanced = simulate(**keys, devices=taps)
    result = simulate(**keys, phases=3, devices=[*taps, *({"target": x, "phase": "abc"} for x in ("load", "sgen"))])
    for name in ("bus", "line", "trafo", "load", "sgen", "storage", "heat_pump", "ext_grid"):
        theirs = balanced.table(name).drop(columns="time")
        for column in theirs:
            tolerance = {"percent": 1e-2, "degree": 1e-3, "pu": 1e-6}.get(column.rpartition("_")[2], 1e-5)
            ours = result.table(name)[column].to_numpy(float)
            assert ours == pytest.approx(theirs[column].to_numpy(float), abs=tolerance, nan_ok=True), (name, column)
    assert result.summary["cost_eur"] == pytest.approx(balanced.summary["cost_eur"], rel=1e-4)
    assert min(balanced.summary["cost_eur"][part] for part in ("taps", "unserved", "penalty")) > 0
    assert result.table("events").equals(balanced.table("events"))
    assert result.summary["unbalance_percent"]["max"] < 1e-5


@pytest.fixture(scope="module")
def broken_phase():
    return {
        "grid": FEEDER,
        "time": DAY,
        "add": [
            {"kind": "heat_pump", "buses": ["village"], "p_mw": 0.03},
            {"kind": "load", "buses": ["village"], "p_mw": 0.03, "profile": "none"},
        ],
        "disturbances": [
            {
                "kind": "outage",
                "target": "line",
                "name": "main3",
                "phase": "a",
                "at": "3h",
                "duration": "1h",
                "reported": False,
            },
            {"kind": "sensor", "target": "bus", "index": 4, "fault": "bias", "value": 0.01},
        ],
        "objective": {"max_unbalance_percent": 1.5, "vm_pu": [0.96, 1.05]},
    }


def test_the_outage_of_a_phase_cuts_off_what_is_on_it_and_each_phase_has_its_violations(simulate, broken_phase):
    result = simulate(**broken_phase, report=True)
    bus, load = (by_step(result, name)[13] for name in ("bus", "load"))
    assert bus.loc["village", PHASES].isna().tolist() == [True, False, False]
    assert bus.loc["lake", PHASES].isna().all()
    assert load.supplied_share[
        ["village_a", "village_b", "heat_pump at bus 5", "load at bus 5"]
    ].tolist() == pytest.approx([0, 1, 0, 2 / 3])
    assert result.table("heat_pump").p_mw[12:16].eq(0).all()
    loads = result.table("load")
    unserved_kwh = (loads.p_demand_mw * (1 - loads.supplied_share)).sum() * 250
    assert result.summary["energy_kwh"]["unserved"] == pytest.approx(unserved_kwh)
    assert result.table("events").detail.eq("phase a of buses 5").sum() == 2

    violations, buses = result.table("violations"), result.table("bus")
    assert set(violations.quantity) == {"vm_pu", "unbalance_percent", "unserved_mw"}
    for each in violations[violations.quantity != "unserved_mw"].to_dict("records"):
        during = buses[(buses["index"] == each["index"]) & (buses.time >= each["start"]) & (buses.time < each["end"])]
        assert each["worst"] == (
            during[f"vm_{each['phase']}_pu"].min() if each["phase"] else during.unbalance_percent.max()
        )
    cost = result.table("cost")
    covered = [((violations.start <= time) & (time < violations.end)).any() for time in cost.time]
    assert covered == cost.violation.tolist()
    assert result.summary["vm_pu"]["min"] == buses[PHASES].min(axis=None)
    assert result.summary["violation"]["unbalance_percent"] == pytest.approx(buses.unbalance_percent.max() - 1.5)
    page = (result.folder / "report.html").read_text()
    assert all(
        text in page for text in ("phase c", "voltage of phase a, pu", "Highest voltage unbalance", "in a neutral")
    )


def test_steps_and_blocks_give_the_same_bits_and_the_controllers_cost(broken_phase):
    resolved = resolve_scenario(cosim.load_scenario(broken_phase))
    conditions, single = Environment(resolved).block(0, 96), resolved.physics()
    block = resolved.physics().advance_block(conditions, CommandBlock({}, {}))
    for step in range(96):
        values = single.advance(conditions.conditions(step), Commands()).values
        assert all(np.array_equal(values[key], rows[step], equal_nan=True) for key, rows in block.values.items())
    costs, zero = resolved.metrics().book(block.values), np.zeros((96, 1))
    modelled = StepCost(resolved.grid, resolved.objective, 0.25)(
        block.values, block.values["load.p_demand_mw"], zero, zero[:, 0]
    )
    for part in ("penalty", "unserved"):
        assert modelled.eur[part] == pytest.approx(costs[f"{part}_eur"]) and costs[f"{part}_eur"].any()

    readings = Sensors(resolved.grid, 0.25, resolved.model.ports).read(conditions.row(13), block.row(12))
    assert readings["line.closed_a"].all() and not conditions.row(13)["line.closed_a"].all()
    assert readings["bus.vm_b_pu"][4] == block.row(12)["bus.vm_b_pu"][4] + 0.01


def test_a_step_that_the_kernel_cannot_solve_goes_on_with_other_factors_or_diverges(simulate, tmp_path, monkeypatch):
    (path := tmp_path / "Master.dss").write_text(
        "New Circuit.weak basekv=12.47\nNew Line.l bus1=sourcebus bus2=b r1=1 x1=0 r0=1 x0=0 c1=0 c0=0 length=20\n"
        "New LoadShape.rise npts=3 interval=1 mult=[0.1 2 0.1]\n"
        "New Load.l bus1=b kv=12.47 kw=10000 pf=1 model=2 daily=rise\n"
        "Set VoltageBases=[12.47]\nCalcVoltageBases\n"
    )
    vm_pu = simulate(str(path), time={"duration": "3h", "step": "1h"}).table("bus").vm_a_pu[1::2]
    assert vm_pu.tolist() == pytest.approx([1 / (1 + 20 * mw / 12.47**2) for mw in (1, 20, 1)], abs=2e-3)
    monkeypatch.setattr("agents.powerflow.phase_flow.PhaseFlow.voltages", lambda *args: None)
    result = simulate(str(path), time={"duration": "3h", "step": "1h"})
    assert result.table("bus").vm_a_pu[1::2].isna().tolist() == [False, True, False]
    assert (result.summary["steps_diverged"], result.summary["ansi_c84"]["passed"]) == (1, False)


def test_a_single_power_flow_has_the_feeders_own_powers_and_a_run_folder_has_all_its_files(simulate, tmp_path):
    shutil.copytree(EXAMPLE.parent, tmp_path / "feeder")
    result = simulate(str(tmp_path / "feeder" / "Master.dss"))
    assert by_step(result, "load")[0].p_demand_mw["school"] == 0.6
    assert any("its load shapes apply" in note for note in result.summary["notes"])
    shutil.rmtree(tmp_path / "feeder")
    assert (
        cosim.run(result.folder / "scenario.yaml", tmp_path / "again", report=False).summary["digest"]
        == result.summary["digest"]
    )


def test_the_scenario_wins_over_the_feeders_shapes_curves_and_phases(simulate):
    devices = [
        {"target": "load", "name": "school", "profile": "none", "phase": "B"},
        {"target": "sgen", "name": "orchard", "volt_var": [[1, -0.1]]},
        {"target": "trafo", "name": "regulator_a", "controllable": False},
    ]
    result = simulate(FEEDER, time=DAY, devices=devices)
    school, orchard, regulator = (
        result.table(table, names=True).query("name == @name")
        for table, name in (("load", "school"), ("sgen", "orchard"), ("trafo", "regulator_a"))
    )
    assert school.p_demand_mw.eq(0.6).all() and school.p_a_mw.isna().all() and school.p_b_mw.gt(0.5).all()
    assert orchard.q_mvar.to_numpy() == pytest.approx(-0.066)
    assert regulator.tap_pos.eq(0).all()


def test_a_bus_whose_name_is_a_number_is_picked_in_quotes(tmp_path):
    (path := tmp_path / "Master.dss").write_text(
        "New Circuit.c bus1=1\nNew Line.l bus1=1 bus2=0\nNew Load.l bus1=0 kv=115"
    )
    add = [{"kind": "pv", "buses": [bus], "p_mw": 0.1} for bus in ("0", 0)]
    resolved = resolve_scenario(cosim.load_scenario({"grid": str(path), "add": add}))
    assert resolved.grid.sgen.bus.tolist() == [1, 0]
    assert any('for the bus named so, write "0"' in note for note in resolved.model.notes)
    assert resolve_scenario(cosim.load_scenario({"grid": LV, "add": add})).grid.sgen.bus[-2:].tolist() == [0, 0]


def test_the_example_of_the_manual_runs(simulate):
    (text,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/three-phase.md").read_text("utf-8"), re.S)
    result = simulate(**parse_document(text, "example").data)
    assert result.summary["steps_cut_off"] == 4
    assert result.table("sgen", names=True).query("name.str.startswith('pv at')").p_b_mw.isna().all()


def test_a_long_step_gets_the_mean_of_a_shape_which_repeats():
    series = RepeatingSeries(1000, 60, 120, np.array([[1.0], [2.0], [6.0]]))
    assert series.means(1000 + 120 * np.arange(-1, 4))[:, 0] == pytest.approx([4, 1.5, 3.5, 4])


def test_ansi_ranges_are_judged_on_ten_minute_values_by_voltage_level():
    grid = resolve_scenario(cosim.load_scenario({"grid": FEEDER})).grid
    low, medium = (int(np.flatnonzero(np.isclose(grid.bus.vn_kv, kv))[0]) for kv in (0.48, 12.47))

    def judged(bus, *volts):
        quality, vm_pu = PhaseVoltageQuality(grid, 300_000), np.ones((len(volts), 3 * len(grid.bus)))
        vm_pu[:, len(grid.bus) + bus] = np.array(volts) / 120
        quality.add(vm_pu)
        return tuple(quality.ansi_summary().values())

    assert judged(low, 115, 115, 112, 120) == (1, 1, True)
    assert judged(medium, 115, 115, 120, 120) == (0.5, 1, False)
    assert judged(low, 126.5, 126.5, 109, 109) == (0, 0.5, False)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"grid": FEEDER, "phases": 1}, "phases: an OpenDSS feeder always has three"),
        ({"phases": 2}, "write 3 to solve the grid phase by phase"),
        ({"add": [{"kind": "pv", "buses": [1], "p_mw": 0.1, "phase": "a"}]}, r"add\[0\].phase: .* set `phases: 3`"),
        ({"objective": {"max_unbalance_percent": 2}}, "max_unbalance_percent: .* set `phases: 3`"),
        ({"expect": {"ansi_c84.passed": {"min": 1}}}, "set `phases: 3`"),
        ({"disturbances": [{"kind": "outage", "target": "line", "phase": "a"}]}, "has no single phases"),
        ({"disturbances": [{"kind": "outage", "target": "sgen", "phase": "a"}]}, "fails on all its phases"),
        (
            {"grid": FEEDER, "disturbances": [{"kind": "outage", "target": "line", "name": "hill", "phase": "a"}]},
            "line 3 has no phase a",
        ),
        (
            {"grid": FEEDER, "add": [{"kind": "pv", "buses": ["lake"], "p_mw": 0.1, "phase": "b"}]},
            "has the phases a, and not b",
        ),
        (
            {"grid": FEEDER, "disturbances": [{"kind": "short_circuit", "at": "1s"}]},
            "a three-phase grid has no short_circuit",
        ),
    ],
)
def test_what_needs_phases_or_cannot_have_them_is_refused_by_name(keys, message):
    with pytest.raises(InputError, match=message):
        resolve_scenario(cosim.load_scenario({"grid": LV} | keys))
