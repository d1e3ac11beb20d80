"""pandapower networks, phase by phase."""

import copy

import msgspec
import numpy as np
import pandapower as pp
import pytest
from feeders import solved, three_phase

from agents.grid.phases import PhaseNetwork
from agents.runtime.protocol import frames
from cosim.grids.library import open_grid
from cosim.grids.three_phase.asymmetric import fold_asymmetric


def voltages(net):
    net = copy.deepcopy(net)
    fold_asymmetric(net)
    settled = solved(net, three_phase(net)[0])
    return settled.flow.bus_voltages(settled.v)


def by_runpp_3ph(net):
    net.sn_mva = 1
    pp.runpp_3ph(net, numba=False)
    result = net.res_bus_3ph
    return np.array([result[f"vm_{x}_pu"] * np.exp(1j * np.radians(result[f"va_{x}_degree"])) for x in "abc"]).T


def substation(group="Dyn", shift=150, side="hv"):
    net = pp.create_empty_network()
    pp.create_buses(net, 4, [20, 20, 0.4, 0.4])
    pp.create_ext_grid(net, 0, 1.02, 10, s_sc_max_mva=100, rx_max=0.2, x0x_max=2, r0x0_max=0.3)
    zero = {"r0_ohm_per_km": 0.7, "x0_ohm_per_km": 0.4, "c0_nf_per_km": 100}
    for start, km in ((0, 3), (2, 0.2)):
        pp.create_line_from_parameters(net, start, start + 1, km, 0.2, 0.1, 200, 0.3, **zero)
    taps = {"tap_neutral": 0, "tap_pos": 2, "tap_min": -4, "tap_max": 4, "tap_step_percent": 1.5}
    zero = {"vk0_percent": 3.5, "vkr0_percent": 1, "mag0_percent": 150, "mag0_rx": 0.2, "si0_hv_partial": 0.8}
    taps |= {"tap_side": side, "tap_changer_type": "Ratio"}
    pp.create_transformer_from_parameters(
        net, 1, 2, 0.4, 20.5, 0.41, 1.2, 4, 1, 0.3, shift, vector_group=group, **taps, **zero
    )
    pp.create_load(net, 1, 0.5, 0.1)
    return net


def test_european_lv_agrees_with_runpp_3ph():
    net, _ = open_grid("pandapower:ieee_european_lv_asymmetric", phases=3)
    assert len(net.load) == 55 and set(net.load.phase) == {"a", "b", "c"} and not three_phase(net)[1]
    assert np.abs(voltages(net) - by_runpp_3ph(pp.networks.ieee_european_lv_asymmetric())).max() < 1e-7


@pytest.mark.parametrize(("group", "shift", "side"), [("Dyn", 150, "lv"), ("YNyn", 0, "hv"), ("Yzn", 150, "hv")])
def test_each_vector_group_agrees_with_runpp_3ph_also_at_another_tap(group, shift, side):
    net = substation(group, shift, side)
    pp.create_asymmetric_load(net, 3, 0.03, 0.01, 0, 0.01, scaling=0.8)
    pp.create_asymmetric_load(net, 3, 0, 0.01, 0.02, type="delta")
    pp.create_asymmetric_sgen(net, 3, p_c_mw=0.01)
    assert np.abs(voltages(net) - by_runpp_3ph(net)).max() < 1e-7
    folded = copy.deepcopy(net)
    fold_asymmetric(folded)
    moved = solved(folded, three_phase(folded)[0], **{"trafo.tap_pos": np.array([-3.0])})
    net.trafo["tap_pos"] = -3
    assert np.abs(moved.flow.bus_voltages(moved.v) - by_runpp_3ph(net)).max() < 1e-7


def with_everything():
    net = substation("Yd", 150)
    pp.create_buses(net, 3, 0.4)
    net.bus.loc[6, "in_service"] = False
    pp.create_switch(net, 3, 4, "b")
    pp.create_switch(net, 4, 5, "b", z_ohm=0.01)
    pp.create_line(net, 5, 6, 0.1, "NAYY 4x50 SE")
    pp.create_load(net, 5, 0.02, 0.01, const_z_p_percent=30, const_i_p_percent=20, const_z_q_percent=100)
    pp.create_storage(net, 4, 0.01, 1, q_mvar=0.002)
    pp.create_shunt(net, 1, -0.1)
    pp.create_ward(net, 0, 0.1, 0.05, 0.2, 0.1)
    pp.create_impedance(net, 1, pp.create_bus(net, 20), 0.01, 0.02, 1)
    pp.create_motor(net, 7, 0.1, 0.9)
    return net


@pytest.mark.parametrize(
    "make",
    [
        with_everything,
        lambda: open_grid("pandapower:create_cigre_network_mv")[0],
        lambda: open_grid("pandapower:create_cigre_network_lv")[0],
    ],
)
def test_a_balanced_grid_gives_the_balanced_answer(make):
    ours = voltages(net := make())
    pp.runpp(net, numba=False, tolerance_mva=1e-10, init="dc")
    np.testing.assert_allclose(np.abs(ours), np.tile(net.res_bus.vm_pu.to_numpy()[:, None], 3), atol=1e-7)


def test_missing_data_get_stated_values_and_a_seeded_assignment():
    net, _ = open_grid("simbench:1-LV-rural2--0-sw", phases=3)
    (grid, notes), again, other = three_phase(net), three_phase(net)[0], three_phase(net, seed=1)[0]
    for words in ("4 times the positive", "taken as Dyn", "mag0_percent = 10000", "s_sc_max_mva = 25", "with seed 0"):
        assert any(words in note for note in notes), words
    links = grid.phases.connections
    single = grid.phases.node_phase[links.from_node[(links.table == 0) & (links.share == 1)]]
    assert len(single) == (grid.load.sn_mva <= 0.0046).sum() > 50 and np.bincount(single).min() > 10
    assert np.array_equal(links.from_node, again.phases.connections.from_node)
    assert not np.array_equal(links.from_node, other.phases.connections.from_node)
    assert np.ptp(np.abs(voltages(net)), axis=1).max() > 1e-3

    decoded = msgspec.msgpack.decode(
        frames.encode(grid.phases), type=PhaseNetwork, ext_hook=frames._unpack, dec_hook=frames._expect_array
    )
    assert np.array_equal(decoded.admittances.y, grid.phases.admittances.y)


def test_an_open_phase_before_a_delta_winding_halves_two_voltages_behind_it():
    net = substation()
    net.load["in_service"] = False
    net.line[["c_nf_per_km", "c0_nf_per_km"]] = 0.0
    pp.create_load(net, 3, 0.01, const_z_p_percent=100)
    settled = solved(net, three_phase(net)[0], **{"line.closed_phases": np.array([[0, 1, 1], [1, 1, 1]])})
    low, middle, high = np.sort(np.abs(settled.flow.bus_voltages(settled.v)[3]))
    assert (low, middle) == pytest.approx((high / 2, high / 2), abs=0.01) and high > 0.95


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda net: pp.create_gen(net, 1, 0.1), "gen 0 has no three-phase model"),
        (lambda net: pp.create_load(net, 3, 0.1, phase="d"), "load 1 at bus 3: unknown phase 'd'"),
        (lambda net: net.trafo.__setitem__("vector_group", "Qq"), "trafo 0 has the vector group 'qq'"),
    ],
)
def test_what_has_no_phase_model_is_refused_by_name(change, message):
    change(net := substation())
    with pytest.raises(ValueError, match=message):
        three_phase(net)
