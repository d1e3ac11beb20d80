"""OpenDSS feeders give OpenDSS's own results."""

from dataclasses import replace

import numpy as np
import pandapower as pp
import pytest
from dss import DSS
from feeders import EXAMPLE, comparison, opened, random_feeder, solved, three_phase

from agents.grid.phases import ABSENT, GROUND
from agents.powerflow.phase_controls import settle
from agents.powerflow.topology import own_topology
from cosim.grids.library import open_grid
from cosim.grids.three_phase.feeder import feeder_of

TIGHT = "set tolerance=1e-10 maxiterations=500 maxcontroliter=200"
SMALL = """New Circuit.small basekv=12.47
New Line.l bus1=sourcebus bus2=b length=3 units=km
New Load.home bus1=b kv=12.47 kw=900
"""
BASES = "Set VoltageBases=[12.47]\nCalcVoltageBases\n"


def written(tmp_path, text):
    (path := tmp_path / "Master.dss").write_text(text)
    return path


def row_of(table, name):
    return table.name.tolist().index(name)


def assert_agrees(net, grid, settled, circuit):
    assert comparison.node_errors_pu(net, grid, settled, circuit).max() < 1e-6
    assert not comparison.tap_differences(net, settled, circuit)


@pytest.mark.parametrize("seed", [1, 2, 3, 5, 6, 7, 8, 10])
def test_a_random_feeder_has_opendss_voltages_taps_and_currents(tmp_path, seed):
    path = written(tmp_path, random_feeder(seed))
    net, grid = opened(path)
    settled, circuit = solved(net, grid), comparison.solve_with_opendss(path)
    assert_agrees(net, grid, settled, circuit)
    assert (settled.topology["trafo.tap_pos"] != grid.trafo.tap_pos).any()
    assert comparison.figures(grid, settled)["source_kw"] == pytest.approx(-circuit.TotalPower[0], abs=1e-2)

    # The neutral of the four-wire line is the fourth conductor at each of its ends.
    loading = settled.flow.loading_percent(settled.flow.currents(settled.v, grid.ext_grid.vm_pu))
    circuit.SetActiveElement("line.street")
    amperes = np.abs(circuit.ActiveCktElement.Currents.view(complex)).reshape(2, 4).max(axis=0)
    assert loading[row_of(net.line, "street")] == pytest.approx(100 * amperes / 500, rel=1e-6)

    voltages = settled.flow.bus_voltages(settled.v)
    circuit.SetActiveBus("w")
    to_ground = circuit.ActiveBus.puVoltages.view(complex)
    assert voltages[row_of(net.bus, "w")] == pytest.approx(to_ground[:3] - to_ground[3], abs=1e-6)
    circuit.SetActiveBus("t3")
    assert voltages[row_of(net.bus, "t3")] == pytest.approx(circuit.ActiveBus.puVLL.view(complex), abs=1e-6)


def test_a_load_on_a_jump_of_its_model_still_gives_a_solution(tmp_path):
    path = written(tmp_path, random_feeder(30))
    with pytest.raises(AssertionError):
        comparison.solve_with_opendss(path)
    net, grid = opened(path)
    flow, _, s, v = solved(net, grid)
    mva = flow.element_mva(v, flow.currents(v, grid.ext_grid.vm_pu))
    assert abs(mva.sum() + flow.drawn_mva(s, v).sum()) < 0.01


def test_the_example_has_its_elements_phases_and_curves():
    net, grid = opened(EXAMPLE)
    assert [len(grid[name]) for name in ("bus", "line", "trafo", "load", "sgen", "storage")] == [14, 8, 7, 10, 2, 1]
    has = {name: (nodes != ABSENT).tolist() for name, nodes in zip(net.bus.name, grid.phases.bus_nodes, strict=True)}
    assert has["hill"] == [False, True, True] and has["lake"] == [True, False, False]
    assert net.bus.name[feeder_of(net).split_phase].tolist() == ["farm_pole", "cabin_pole", "farm", "cabin"]
    assert grid.trafo.controllable.sum() == 3 and grid.trafo.vm_pu[1] == pytest.approx(121 * 60 / 7200)
    assert np.interp([0.95, 1.0, 1.2], *grid.sgen.volt_var[1]) == pytest.approx([0.22, 0, -0.44])
    assert grid.phases.inverters.volt_var.all() and not grid.phases.inverters.var_of_headroom.any()
    assert grid.storage.efficiency[0] == pytest.approx(0.95) and grid.storage.min_e_mwh[0] == pytest.approx(0.06)
    assert net.bus.geo.notna().all()


def test_a_day_of_shapes_has_opendss_voltages_and_taps(tmp_path):
    (tmp_path / "kw.csv").write_text("hour,kW\n" + "".join(f"{k},{100 + 30 * (k % 7)}\n" for k in range(24)))
    text = f"""Redirect {EXAMPLE}
        Disable InvControl.*
        New LoadShape.actual npts=24 interval=1 mult=(file=kw.csv, col=2, header=yes) useactual=yes
        New LoadShape.uneven npts=4 interval=0 hour=[0 6 15 24] mult=[0.2 0.5 1 0.2] qmult=[1 0.1 0.6 1]
        New LoadShape.supply npts=2 interval=1 mult=[1.01 0.99]
        New TShape.air npts=24 interval=1 temp=[{" ".join(str(10 + 2 * k) for k in range(24))}]
        New XYCurve.heat npts=2 xarray=[25 45] yarray=[1 0.9]
        New XYCurve.losses npts=3 xarray=[0.2 0.4 1] yarray=[0.88 0.94 0.97]
        Edit PVSystem.orchard p-tcurve=heat effcurve=losses tdaily=air %cutin=30 %cutout=10 %pmpp=80
        Edit Load.lake daily=actual pf=0.9
        Edit Load.hill daily=uneven
        Edit Load.school status=fixed
        Edit Load.village_a model=7
        Edit Vsource.source daily=supply
        Set mode=daily stepsize=1h number=1"""
    net, grid = opened(path := written(tmp_path, text))
    circuit, topology, taps = DSS.ActiveCircuit, own_topology(grid), set()
    DSS.AllowChangeDir = False
    for command in ("clear", f'compile "{path}"', TIGHT):
        DSS.Text.Command = command
    for hour in range(1, 25):
        point = {key: values.copy() for key, values in comparison.own_point(net, grid).items()}
        for shape in feeder_of(net).shapes:
            factor = shape.values[(round(3600 * hour / shape.interval_s) - 1) % len(shape.values)]
            point[shape.key.replace("p_available", "p")][shape.index] *= factor
        settled = settle(grid, topology, point)
        DSS.Text.Command = "solve"
        assert_agrees(net, grid, settled, circuit)
        topology = settled.topology
        taps.add(tuple(topology["trafo.tap_pos"]))
    assert len(taps) > 5


def test_an_open_phase_and_a_worn_line_are_as_in_opendss(tmp_path):
    text = f"Redirect {EXAMPLE}\nDisable InvControl.*\nDisable Load.hill\nSet ControlMode=off\n"
    net, grid = opened(written(tmp_path, text))
    closed, factors = np.ones((len(grid.line), 3)), np.ones(len(grid.line))
    closed[row_of(net.line, "main3"), 1], factors[row_of(net.line, "farm_drop")] = 0, 3
    settled = solved(net, grid, **{"line.closed_phases": closed, "line.impedance": factors})
    changed = written(tmp_path, text + "Open Line.main3 1 2\nLine.farm_drop.length=270\nDisable Load.village_b")
    assert_agrees(net, grid, settled, comparison.solve_with_opendss(changed))
    assert np.isnan(settled.flow.bus_voltages(settled.v)[row_of(net.bus, "village")]).tolist() == [False, True, False]
    assert (~settled.flow.network.connected).sum() == 1


def test_a_feeder_without_voltage_bases_gets_them_and_says_so(tmp_path):
    lv = "New Transformer.t phases=1 windings=3 buses=[b.2 h.1.0 h.0.2] kvs=[7.2 .12 .12] kvas=[25 25 25]\n"
    dead = (
        "New Line.spare bus1=h.1.2 bus2=shed.1.2 phases=2 enabled=no\nNew Fuse.f Line.l ratedcurrent=900\nShow voltages"
    )
    net, _ = open_grid(str(written(tmp_path, SMALL + lv + dead)), phases=3)
    grid, notes = three_phase(net)
    assert grid.bus.vn_kv == pytest.approx([12.47, 12.47, 0.12 * 3**0.5, 0.12 * 3**0.5])
    assert [any(word in note for note in notes) for word in ("no base voltage", "fuse.f", "show")] == [True] * 3
    settled = solved(net, grid)
    assert np.isfinite(settled.flow.bus_voltages(settled.v)).sum(axis=1).tolist() == [3, 3, 2, 0]


def test_added_devices_and_a_moved_tap_are_as_in_opendss(tmp_path):
    text = f"Redirect {EXAMPLE}\nDisable InvControl.*\nSet ControlMode=off\n"
    net, _ = open_grid(str(written(tmp_path, text)), phases=3)
    pp.create_sgen(net, row_of(net.bus, "hill"), 0.2, phase="c")
    pp.create_load(net, row_of(net.bus, "farm"), 0.004, phase="ab")
    net.trafo.loc[1, "tap_pos"] = 5
    grid, _ = three_phase(net)
    text += """Transformer.regulator_a.wdg=2 tap=1.03125
        New Generator.new bus1=hill.3 phases=1 kv=7.2 kw=200 kvar=0 vminpu=0.5
        New Load.new bus1=farm.1.2 phases=1 kv=0.24 kw=4 kvar=0 vminpu=0.5"""
    assert_agrees(net, grid, solved(net, grid), comparison.solve_with_opendss(written(tmp_path, text)))
    assert grid.phases.connections.to_node[-2] == GROUND
    net.sgen.loc[2, "phase"] = "a"
    with pytest.raises(ValueError, match=r"sgen 2 at bus \d+: the bus has the phases bc, and not a"):
        three_phase(net)


def test_a_regulator_that_is_not_controllable_keeps_its_tap():
    net, grid = opened(EXAMPLE)
    assert solved(net, grid).topology["trafo.tap_pos"][1:4].all()
    fixed = replace(grid, trafo=replace(grid.trafo, controllable=grid.trafo.controllable & (grid.trafo.index != 2)))
    assert solved(net, fixed).topology["trafo.tap_pos"][1:4].astype(bool).tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("New Line.x bus1=b bus2=c linecode=missing", r"Master.dss:4: OpenDSS says: .*missing"),
        ("New Transformer.t buses=[b c]\nNew RegControl.r t 2 reversible=yes", "regcontrol.r: reversible=yes is not"),
        ("New Generator.g bus1=b model=3", "generator.g: model=3 is not supported; make it 1"),
        ("New PVSystem.p bus1=b\nNew InvControl.i mode=dynamicreaccurr", "invcontrol.i: mode=.* is not supported"),
    ],
)
def test_what_the_model_lacks_is_refused_by_name(tmp_path, line, message):
    with pytest.raises(ValueError, match=message):
        open_grid(str(written(tmp_path, f"{SMALL}{line}\n{BASES}")), phases=3)
