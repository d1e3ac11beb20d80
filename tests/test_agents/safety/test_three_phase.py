"""The safety step and the derivatives on a three-phase grid. OpenDSS judges the set-points."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from dss import DSS

from agents.estimation.phase_sensitivities import PhaseSensitivities
from agents.grid.areas import Area
from agents.grid.objective import Objective
from agents.grid.state import default_state
from agents.limits import make_safe
from agents.powerflow import phase_impedances
from agents.powerflow.degradation import with_impedance
from agents.powerflow.limits import LOADING, SOURCE_P, SOURCE_Q, UNBALANCE, VOLTAGE
from agents.powerflow.models import derivatives_of, flows_of
from cosim.grids.library import open_grid
from cosim.grids.tables import grid_of
from cosim.grids.three_phase.network import with_phases

ORCHARD_ROAD = Path(__file__).parents[3] / "examples" / "opendss" / "Master.dss"
LARGE_PV = f"""
Redirect "{ORCHARD_ROAD}"
Edit PVSystem.orchard pmpp=2000 kva=2200 kvarmax=300 kvarmaxabs=300
"""
FOUR_WIRES = """
Clear
Set DefaultBaseFrequency=50
New Circuit.street bus1=grid basekv=11 pu=1 mvasc3=200 mvasc1=200
New Transformer.station phases=3 buses=[grid station] conns=[delta wye] kvs=[11 0.4] kvas=[250 250] xhl=4 %loadloss=1
New Linecode.cable nphases=4 units=km normamps=100 rmatrix=[0.37|0.05 0.37|0.05 0.05 0.37|0.05 0.05 0.05 0.37]
~ xmatrix=[0.8|0.72 0.8|0.7 0.72 0.8|0.72 0.7 0.72 0.8] cmatrix=[0|0 0|0 0 0|0 0 0 0]
New Line.first phases=4 bus1=station.1.2.3.0 bus2=near.1.2.3.4 linecode=cable length=40 units=m
New Line.second phases=4 bus1=near.1.2.3.4 bus2=far.1.2.3.4 linecode=cable length=40 units=m
New Load.near bus1=near.2.4 phases=1 kv=0.231 kw=12 pf=0.99
New Load.far bus1=far.3.4 phases=1 kv=0.231 kw=2 pf=0.99 model=2
New PVSystem.roof bus1=far.1.4 phases=1 kv=0.231 pmpp=22 kva=24 kvarmax=1 kvarmaxabs=1 %cutin=0 %cutout=0
Set VoltageBases=[11 0.4]
CalcVoltageBases
"""


def opened(folder, script, max_unbalance_percent=np.inf):
    """The feeder's area with the band 0.95 to 1.05 pu, its network, and the plan in which nothing is done."""
    (path := folder / "Master.dss").write_text(script)
    net, _ = open_grid(str(path), phases=3)
    grid, _ = with_phases(grid_of(net, "grid"), net)
    bus = replace(grid.bus, min_vm_pu=0.95 + 0 * grid.bus.vn_kv, max_vm_pu=1.05 + 0 * grid.bus.vn_kv)
    grid = replace(grid, bus=bus, phases=replace(grid.phases, max_unbalance_percent=max_unbalance_percent))
    area = Area(0, np.zeros(len(bus), int), grid, Objective(0.0, 0.1, 10.0, 100.0, 0.0), 900.0, 900.0)
    plan = default_state(grid) | {f"load.{key}": net.load[key].to_numpy(float) for key in ("p_mw", "q_mvar")}
    plan |= dict.fromkeys(("sgen.p_mw", "sgen.p_available_mw"), net.sgen.p_mw.to_numpy(float))
    return area, net, plan | {"sgen.q_mvar": np.zeros(len(net.sgen)), "storage.p_mw": np.zeros(len(net.storage))}


def by_opendss(script, net, plan):
    """OpenDSS's circuit at these set-points, with its regulators and capacitors at work."""
    commands = [*script.splitlines(), "BatchEdit InvControl..* enabled=no"]
    p_mw = np.minimum(plan["sgen.p_mw"], plan["sgen.p_available_mw"])
    for name, share, q_mvar in zip(net.sgen.name, p_mw / net.sgen.p_mw, plan["sgen.q_mvar"], strict=True):
        commands.append(f"Edit PVSystem.{name.split('.')[-1]} irradiance={share} kvar={1000 * q_mvar}")
    if len(net.storage):
        kw, kvar = 1000 * plan["storage.p_mw"][0], 1000 * plan.get("storage.q_mvar", [0])[0]
        commands += ["Disable Storage.village", f"New Load.battery bus1=village.1 phases=1 kv=7.2 kw={kw} kvar={kvar}"]
        commands += ["~ vminpu=0.9 vmaxpu=1.1"]
    DSS.AllowChangeDir = False
    for command in (*commands, "Set tolerance=1e-9 maxiterations=200 maxcontroliter=100", "Solve"):
        DSS.Text.Command = command
    assert DSS.ActiveCircuit.Solution.Converged
    return DSS.ActiveCircuit


def unbalance_percent(circuit):
    sequences = [circuit.Buses[name].SeqVoltages for name in circuit.AllBusNames]
    return max(100 * negative / positive for _, positive, negative in sequences if positive > 0)


def test_each_phase_holds_its_band_after_the_regulators_have_answered(tmp_path):
    area, net, plan = opened(tmp_path, LARGE_PV)
    assert by_opendss(LARGE_PV, net, plan).AllBusVmagPu.max() > 1.06
    events = []
    safe = make_safe(area, flows_of(area.grid), plan, events)
    vm_pu = by_opendss(LARGE_PV, net, plan | safe).AllBusVmagPu
    assert not events and "trafo.tap_pos" not in safe
    assert 0 < min(vm_pu.min() - 0.95, 1.05 - vm_pu.max()) < 1e-4


def test_unbalance_is_held_at_its_limit(tmp_path):
    area, net, plan = opened(tmp_path, LARGE_PV, max_unbalance_percent=1.0)
    assert unbalance_percent(by_opendss(LARGE_PV, net, plan)) > 1.5
    safe = make_safe(area, flows_of(area.grid), plan)
    assert 0.9 < unbalance_percent(by_opendss(LARGE_PV, net, plan | safe)) < 1.0


def test_the_neutral_is_held_at_its_rating_and_named_if_it_cannot_be(tmp_path):
    def amperes(point):
        circuit = by_opendss(FOUR_WIRES, net, point)
        circuit.SetActiveElement("Line.first")
        return circuit.ActiveCktElement.CurrentsMagAng[:8:2]

    area, net, plan = opened(tmp_path, FOUR_WIRES)
    assert amperes(plan)[:3].max() < 100 and amperes(plan)[3] > 110
    assert amperes(plan | make_safe(area, flows_of(area.grid), plan))[3] == pytest.approx(99.99, abs=0.05)

    fixed = replace(area.grid, sgen=replace(area.grid.sgen, controllable=np.zeros(1, bool)))
    make_safe(replace(area, grid=fixed), flows_of(fixed), plan, events := [])
    assert [(event.target, event.index) for event in events] == [("line", 0)]
    assert f"loading_percent of the neutral is expected at {amperes(plan)[3]:.4g}"[:-1] in events[0].detail


@pytest.mark.parametrize("script, dense_entries", [(LARGE_PV, 10**6), (LARGE_PV, 0), (FOUR_WIRES, 10**6)])
def test_the_derivatives_are_those_of_the_power_flow(tmp_path, monkeypatch, script, dense_entries):
    monkeypatch.setattr(phase_impedances, "DENSE_ENTRIES", dense_entries)
    area, _, plan = opened(tmp_path, script, max_unbalance_percent=2.0)
    capped = {name: np.ones(1) for name in ("max_p_mw", "max_q_mvar")}
    grid, random = replace(area.grid, ext_grid=replace(area.grid.ext_grid, **capped)), np.random.default_rng(0)
    flow = flows_of(grid)(plan)
    s, v = flow.solve(plan)
    assert set(flow.limits.kind) == {VOLTAGE, LOADING, SOURCE_P, SOURCE_Q, UNBALANCE}
    ds = np.zeros(flow.ports, complex)
    for table in ("load", "sgen"):
        ds[flow.port[table]] = grid[table].sn_mva * random.normal(size=(len(grid[table]), 2)).view(complex).ravel()

    def slopes(log_impedance):
        """Central differences of the excesses, the losses and the results."""
        found = []
        for step in (1e-4, -1e-4):
            point, moved = dict(plan), flows_of(with_impedance(grid, np.exp(step * log_impedance)))(plan)
            for table, sign in (("load", -step), ("sgen", step)):
                point[f"{table}.p_mw"] = plan[f"{table}.p_mw"] + sign * ds[flow.port[table]].real
                point[f"{table}.q_mvar"] = plan[f"{table}.q_mvar"] + sign * ds[flow.port[table]].imag
            solution = moved.solve(point)
            found.append({"excess": moved.excess(*solution), "losses": moved.losses_mw(solution[1])})
            found[-1] |= moved.results(point, *solution)
        return {key: (found[0][key] - found[1][key]) / 2e-4 for key in found[0]}

    def assert_close(ours, differences):
        known = ~np.isnan(differences)
        np.testing.assert_allclose(ours[known], differences[known], 2e-3, 1e-3 * np.abs(differences[known]).max())

    at, expected = derivatives_of(flow, s, v), slopes(np.zeros(len(grid.line)))
    assert_close((ds @ at.by_injections(at.of_limits(np.arange(len(flow.limits.kind))))).real, expected["excess"])
    assert (ds @ at.by_injections(at.of_losses())).real == pytest.approx(expected["losses"], rel=1e-3)

    log_impedance = random.normal(size=len(grid.line))
    forward, expected = PhaseSensitivities(flow, s, v, ds[:, None], log_impedance[:, None]), slopes(log_impedance)
    assert_close(forward.of_limits()[:, 0], expected["excess"])
    for key, values in forward.of_results().items():
        assert_close(values[:, 0], expected[key])
