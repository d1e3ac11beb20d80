"""Controllers, learners and hosting studies on three-phase grids. pandapower's `runpp_3ph` judges the set-points."""

import numpy as np
import pandapower as pp
import pytest
from learners import networks_for
from support import ROOT, resolved, scenario, wide

import cosim
from cosim.core.errors import InputError
from cosim.gym import GridEnv, export_policy, parallel_env
from cosim.hosting.driver import hosting_capacity
from cosim.training.balanced import require_balanced

ORCHARD_ROAD = ROOT / "examples" / "opendss" / "Master.dss"
PV = {"kind": "pv", "buses": [3, 4, 5], "p_mw": 0.018, "phase": "a", "profile": "PV3"}
STREET = {
    "phases": 3,
    "time": {"start": "2016-08-13 11:00", "duration": "2h"},
    "add": [PV, {"kind": "battery", "buses": [4], "p_mw": 0.003, "phase": "a"}],
    "objective": {"vm_pu": [0.95, 1.05]},
}
MAX_PU = 1.05 + 1e-4
WEAK_END = """
Clear
New Circuit.weak bus1=grid basekv=12.47 pu=1.05 mvasc3=20000 mvasc1=20000
New Linecode.wire r1=0.3 x1=0.6 r0=0.7 x0=1.8 c1=0 c0=0
New Line.feed bus1=grid bus2=station linecode=wire length=6
New Transformer.regulator phases=3 buses=[station head] kvs=[12.47 12.47] kvas=[5000 5000] xhl=0.1 %loadloss=0.01
New RegControl.regulator transformer=regulator winding=2 vreg=123 band=2 ptratio=60
New Line.main bus1=head bus2=village linecode=wire length=6
New Line.spur bus1=village bus2=pump linecode=wire length=20
New Load.village bus1=village kv=12.47 kw=900 pf=0.95
New Load.pump bus1=pump kv=12.47 kw=1100 pf=0.9 vminpu=0.7
Set VoltageBases=[12.47]
CalcVoltageBases
"""


def street():
    """A weak four-wire cable with four houses."""
    net = pp.create_empty_network(sn_mva=1)
    buses = [pp.create_bus(net, 20.0), *pp.create_buses(net, 5, 0.4)]
    pp.create_ext_grid(net, 0, s_sc_max_mva=100, rx_max=0.1, x0x_max=1.0, r0x0_max=0.1)
    zero = {"vk0_percent": 4, "vkr0_percent": 1, "mag0_percent": 100, "mag0_rx": 0, "si0_hv_partial": 0.9}
    pp.create_transformer_from_parameters(net, 0, 1, 0.25, 20, 0.4, 1, 4, 0, 0, 150, vector_group="Dyn", **zero)
    zero = {"r0_ohm_per_km": 1.8, "x0_ohm_per_km": 0.32, "c0_nf_per_km": 0}
    pp.create_lines_from_parameters(net, buses[1:-1], buses[2:], 0.08, 0.45, 0.08, 0, 0.2, **zero)
    pp.create_loads(net, buses[2:], 0.003, type="wye")
    return net


@pytest.fixture(scope="module")
def grid_file(tmp_path_factory):
    pp.to_json(street(), str(path := tmp_path_factory.mktemp("street") / "street.json"))
    return path


def highest_by_pandapower(result):
    """The highest voltage of any phase, from the recorded powers of the step in which the run has its own highest."""
    net, step = street(), wide(result, "bus.vm_a_pu").max(axis=1).argmax()
    for table, buses, sign in (("sgen", PV["buses"], -1), ("storage", [4], 1)):
        powers = (sign * wide(result, f"{table}.{column}")[step] for column in ("p_mw", "q_mvar"))
        for bus, p_mw, q_mvar in zip(buses, *powers, strict=True):
            pp.create_asymmetric_load(net, bus, p_a_mw=p_mw, q_a_mvar=q_mvar)
    pp.runpp_3ph(net, numba=False)
    return net.res_bus_3ph[["vm_a_pu", "vm_b_pu", "vm_c_pu"]].to_numpy().max()


def test_one_phase_leaves_the_band_while_the_mean_stays_in_it(simulate, grid_file):
    result = simulate(grid_file, **STREET, controller={"kind": "none"})
    assert highest_by_pandapower(result) > 1.08 and wide(result, "bus.vm_pu").max() < 1.04


@pytest.mark.parametrize("kind", ["balance", "objectnet", "opf", "mpc", "oracle"])
def test_each_phase_is_held_at_its_limit(simulate, grid_file, kind):
    result = simulate(grid_file, **STREET, controller={"kind": kind})
    assert result.summary["violation_share"] == 0
    assert 1.0495 < highest_by_pandapower(result) < MAX_PU


def test_the_agents_empty_the_battery_on_the_congested_phase_before_noon(simulate, grid_file):
    add = [PV, *({"kind": "battery", "buses": [5], "p_mw": 0.01, "phase": phase} for phase in "ab")]
    keys = STREET | {"time": {"start": "2016-08-13 06:00", "duration": "9h"}, "add": add, "forecast": {"error": 0}}
    keys["devices"] = [{"target": "load", "scaling": 0.01}]
    ours, plain = (simulate(grid_file, **keys, controller={"kind": kind}) for kind in ("objectnet", "balance"))
    on_a, on_b = wide(ours, "storage.soc_percent")[:16].min(axis=0)
    assert on_a < 15 and on_b > 40 and ours.summary["violation_share"] == 0
    assert ours.summary["energy_kwh"]["curtailed"] < 0.6 * plain.summary["energy_kwh"]["curtailed"]
    assert ours.summary["cost_eur"]["total"] < plain.summary["cost_eur"]["total"]


def test_consensus_follows_the_worst_phase(simulate, grid_file):
    controller = {"kind": "consensus", "period": "1min", "params": {"gain_per_pu": 4}}
    result = simulate(grid_file, **STREET | {"time": STREET["time"] | {"step": "1min"}}, controller=controller)
    vm_pu = wide(result, "bus.vm_a_pu").max(axis=1)
    assert vm_pu[0] > 1.06 and np.median(vm_pu[30:]) == pytest.approx(1.05 - 0.008, abs=1e-3)


@pytest.mark.parametrize("kind", ["balance", "opf"])
def test_unbalance_is_held_at_its_limit(simulate, grid_file, kind):
    objective = {"vm_pu": [0.8, 1.2], "max_unbalance_percent": 1.0}
    summary = simulate(grid_file, **STREET | {"objective": objective}, controller={"kind": kind}).summary
    assert summary["violation_share"] == 0 and summary["unbalance_percent"]["max"] == pytest.approx(1.0, abs=0.01)


def test_the_safety_step_knows_of_an_open_phase(simulate, grid_file):
    outage = {"kind": "outage", "target": "line", "index": 3, "phase": "a", "at": "1h", "duration": "1h"}
    result = simulate(grid_file, **STREET, disturbances=[outage], controller={"kind": "balance"})
    vm_pu = wide(result, "bus.vm_a_pu")
    assert np.isnan(vm_pu[4:, 5]).all()
    np.testing.assert_allclose(np.nanmax(vm_pu[4:], axis=1), 1.05, atol=1e-4)


@pytest.mark.parametrize("kind", ["balance", "objectnet"])
def test_the_estimator_corrects_a_wrong_model_from_each_phase(simulate, grid_file, kind):
    """Without the correction, lines with 30 % more impedance than the model's would give 1.065 pu."""
    keys = STREET | {"time": {"start": "2016-08-13 08:00", "duration": "5h"}}
    result = simulate(
        grid_file, **keys, metering={"measured": "devices", "model_error": 0.3}, controller={"kind": kind}
    )
    assert 1.04 < wide(result, "bus.vm_a_pu")[8:].max() < MAX_PU


@pytest.mark.parametrize("kind", ["objectnet", "mpc", "oracle"])
def test_regulators_keep_their_own_rule(simulate, kind):
    add = [{"kind": "pv", "buses": ["lake"], "p_mw": 1.6, "profile": "PV3"}]
    keys = {"time": {"start": "2016-08-13 08:00", "duration": "4h"}, "add": add, "objective": {"vm_pu": [0.93, 1.05]}}
    if kind == "objectnet":
        assert simulate(ORCHARD_ROAD, **keys, controller={"kind": "none"}).summary["violation_share"] > 0.2
    result = simulate(ORCHARD_ROAD, **keys, controller={"kind": kind})
    assert result.summary["violation_share"] == 0
    assert np.ptp(wide(result, "trafo.tap_pos"), axis=0).max() >= 1


@pytest.mark.parametrize("kind", ["balance", "objectnet"])
def test_a_limit_that_cannot_be_held_is_not_made_worse_under_packet_loss(simulate, tmp_path, kind):
    """The source is at the top of the band, and a remote pump is far below it whatever the inverters do."""
    (feeder := tmp_path / "Master.dss").write_text(WEAK_END)
    keys = {
        "time": {"start": "2016-08-13 10:00", "duration": "2h"},
        "add": [{"kind": "pv", "buses": ["village"], "p_mw": 0.6, "profile": "PV3"}],
        "objective": {"vm_pu": [0.95, 1.05]},
        "network": {"loss": 0.4},
    }
    none, ours = (simulate(feeder, **keys, controller={"kind": each}).summary for each in ("none", kind))
    assert ours["violation_share"] == 1 and ours["network"]["setpoints"]["lost"] > 0
    assert ours["cost_eur"]["penalty"] <= none["cost_eur"]["penalty"]
    assert ours["energy_kwh"]["curtailed"] < 1


@pytest.mark.parametrize("make", [GridEnv, parallel_env])
def test_a_learner_sees_each_phase_and_its_exported_policy_is_safe(simulate, grid_file, tmp_path, make):
    env = make(scenario(grid_file, **STREET), safety=True)
    export_policy(env, networks_for(env), tmp_path / "policy.onnx")
    result = simulate(grid_file, **STREET, controller={"kind": "policy", "model": str(tmp_path / "policy.onnx")})
    assert result.summary["violation_share"] == 0 and highest_by_pandapower(result) < MAX_PU
    if make is GridEnv:
        env.reset(seed=0)
        observation = env.step(np.zeros(env.action_space.shape, np.float32))[0]
        a, b = (observation[env.observation_slices[f"bus.vm_{phase}_pu"]] for phase in "ab")
        assert a[-1] == pytest.approx(1.05, abs=1e-3) and b[-1] < 1


def test_one_phase_hosts_much_less_than_three(grid_file, tmp_path):
    def found(**keys):
        given, add = scenario(grid_file, **STREET | {"add": []}), {"kind": "pv", "buses": [5], "profile": "PV3", **keys}
        return hosting_capacity(given, add, tmp_path / str(len(keys)), controllers=["none"], placements=1, workers=1)

    single, three = found(phase="b"), found()
    assert 3 < three.summary["capacity_mw"]["min"] / single.summary["capacity_mw"]["min"] < 7
    limit = cosim.run(tmp_path / "1" / "limit.yaml", tmp_path / "limit", report=False)
    assert 1.048 < wide(limit, "bus.vm_b_pu").max() < MAX_PU
    assert "voltage of phase b" in (tmp_path / "1" / "report.html").read_text()


@pytest.mark.parametrize(
    "controller, named",
    [
        ({"kind": "admm"}, "admm"),
        ({"kind": "experience"}, "experience"),
        ({"kind": "neural_mpc"}, "neural_mpc"),
        ({"kind": "objectnet", "params": {"safety": "neighbours"}}, "neighbours"),
        ({"kind": "opf", "params": {"branch_limit": "power"}}, "power"),
    ],
)
def test_what_needs_a_balanced_grid_is_refused_by_name(grid_file, controller, named):
    with pytest.raises(InputError, match=f"{named} does not work on a three-phase grid"):
        resolved(grid_file, **STREET, controller=controller)


def test_diagnosis_is_refused(grid_file):
    with pytest.raises(InputError, match="diagnosis: does not work on a three-phase grid"):
        resolved(grid_file, **STREET, diagnosis=True)


def test_training_is_refused(grid_file):
    with pytest.raises(InputError, match="training does not work on a three-phase grid"):
        require_balanced(resolved(grid_file, **STREET), "training")
