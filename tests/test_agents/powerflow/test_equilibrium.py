"""The droop equilibrium with NumPy alone, as controllers and the diagnoser use it."""

import subprocess
import sys

import numpy as np
import pandapower as pp
import pytest
from scipy.optimize import brentq
from support import resolved

from agents.grid.state import default_state
from agents.powerflow.equilibrium import DroopEquilibrium, InverterFlow
from agents.powerflow.flow import PowerFlow


@pytest.fixture(scope="module")
def weak_feeder(tmp_path_factory):
    """An inverter of 100 kVA at the end of a long low-voltage line."""
    net = pp.create_empty_network()
    near, far = pp.create_buses(net, 2, 0.4)
    pp.create_ext_grid(net, near)
    pp.create_line_from_parameters(net, near, far, 0.5, 0.3, 0.3, 0, 1)
    pp.create_load(net, far, 0.01)
    pp.create_sgen(net, far, 0.08, sn_mva=0.1)
    pp.to_json(net, path := tmp_path_factory.mktemp("weak") / "grid.json")
    return net, resolved(path).grid


def flow_at(grid, load_mw):
    point = default_state(grid) | {"load.p_mw": np.array([load_mw]), "load.q_mvar": np.zeros(1)}
    return InverterFlow(PowerFlow(grid, point), point | {"storage.p_mw": np.zeros(0)})


def volt_var(width_pu):
    return lambda vm_pu: 0.08 + 1j * np.interp(vm_pu, [1.03, 1.03 + width_pu], [0, -0.06])


@pytest.mark.parametrize("width_pu", [0.1, 0.01, 0.001])
def test_flat_and_steep_curves_meet_pandapowers_voltage(weak_feeder, width_pu):
    (net, grid), droop = weak_feeder, volt_var(width_pu)

    def distance_from_curve(q_mvar):
        net.sgen.q_mvar = q_mvar
        pp.runpp(net, numba=False, lightsim2grid=False)
        return droop(net.res_bus.vm_pu[1]).imag - q_mvar

    q_mvar, flow = brentq(distance_from_curve, -0.06, 0, xtol=1e-8), flow_at(grid, 0.01)
    assert -0.059 < q_mvar < -0.001
    assert DroopEquilibrium(grid.sgen.sn_mva, 1e-5).solve(flow, droop)
    assert flow.sgen_mva == pytest.approx([0.08 + 1j * q_mvar], abs=2e-6)


def test_a_voltage_collapse_has_no_equilibrium_and_does_not_spoil_the_next_step(weak_feeder):
    grid, droop = weak_feeder[1], volt_var(0.01)
    equilibrium = DroopEquilibrium(grid.sgen.sn_mva, 1e-5)
    assert not equilibrium.solve(flow_at(grid, 5.0), droop)
    assert equilibrium.solve(flow_at(grid, 0.01), droop)
    assert 1.03 < equilibrium.vm_pu[0] < 1.04


def test_it_imports_without_scipy():
    code = "import sys; sys.modules['scipy'] = None; import agents.powerflow.equilibrium"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)
