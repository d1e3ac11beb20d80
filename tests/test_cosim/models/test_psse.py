"""PSS/E and ANDES files: each record is used as it is meant, or refused by name."""

import json
import math
from pathlib import Path

import andes
import numpy as np
import pandapower as pp
import pytest
from andes.io import psse
from support import commanding, net_of, resolved, wide

import cosim
from cosim.models.dynamic.case import read_case
from cosim.models.dynamic.psse.models import EXCITER, GOVERNOR, MODELS
from cosim.simulation.notes import notes

SECTIONS = (
    *("bus", "load", "shunt", "gen", "branch", "switch", "trafo", "area", "dc", "vsc", "correction", "mtdc"),
    *("sections", "zone", "transfer", "owner", "facts", "switched", "gne", "induction", "substation"),
)
BUSES = "1,'WEST',132,3\n2,'HYDRO',132,2\n3,'PORT',132,1\n4,'DOCK',33,1"
LOADS = "3,'1',1,1,1,70,25\n4,'1',1,1,1,30,12"
WEST, HYDRO = "1,'1',0,0,500,-500,1.01,0,400,0,0.3", "2,'1',60,0,500,-500,1.03,0,150,0,0.3"
BRANCHES = "1,3,'1',0.02,0.12,0.03\n2,3,'1',0.01,0.08,0.02"
TRAFO = "3,4,0,'1',1,1,1\n0.005,0.2\n1.0\n1.0"
NETWORK = {"bus": BUSES, "load": LOADS, "gen": f"{WEST}\n{HYDRO}", "branch": BRANCHES, "trafo": TRAFO}
MACHINES = "1 'GENCLS' 1 6 2 /\n2 'GENCLS' 1 3.5 2 /\n"
ROUND_ROTOR = "'GENROU' 1 7 0.04 0.6 0.06 4 10 1.7 1.6 0.32 0.5 0.24 0.14 0 0 /\n"
AT_REST = {"time": {"duration": "20ms"}}


def raw_text(header="0, 100, 33, 0, 1, 50", **sections):
    """The four buses, with these sections in place of their own."""
    names = [name for name in SECTIONS if name != "switch" or ", 34" in header]
    body = "".join(f"{(NETWORK | sections).get(name, '')}\n0 / end of {name}\n".lstrip("\n") for name in names)
    return f"{header}\nthe port's grid\n\n{body}Q\n"


@pytest.fixture
def case(write):
    def to_files(dyr=MACHINES, text=None, **sections):
        write(dyr, "port.dyr")
        return str(write(text or raw_text(**sections), "port.raw"))

    return to_files


def by_pandapower():
    """The four buses without their transformer. The rows of buses 1 to 4 are 0 to 3."""
    net, ohm = pp.create_empty_network(f_hz=50), 132**2 / 100
    pp.create_buses(net, 4, [132, 132, 132, 33])
    pp.create_loads(net, [2, 3], [70, 30], [25, 12])
    pp.create_ext_grid(net, 0, 1.01)
    pp.create_gen(net, 1, 60, 1.03, min_q_mvar=-500, max_q_mvar=500)
    for start, r, x, b in (0, 0.02, 0.12, 0.03), (1, 0.01, 0.08, 0.02):
        pp.create_line_from_parameters(net, start, 2, 1, r * ohm, x * ohm, b / ohm / (100 * np.pi) * 1e9, 1)
    return net


def add_trafo(net, hv_kv=132, lv_kv=33, shift_degree=0):
    pp.create_transformer_from_parameters(net, 2, 3, 50, hv_kv, lv_kv, 0.25, math.hypot(0.25, 10), 0, 0, shift_degree)
    return net


def assert_same_flow(result, net):
    """The run at rest, and its grid.json, against pandapower's power flow of `net`."""
    count, stored = len(net.bus), net_of(result)
    for each in net, stored:
        pp.runpp(each, numba=False, enforce_q_lims=True, trafo_model="pi")
    vm, va = (wide(result, key)[0, :count] for key in ("bus.vm_pu", "bus.va_degree"))
    np.testing.assert_allclose(vm, net.res_bus.vm_pu, rtol=0, atol=2e-6)
    np.testing.assert_allclose(va - va[0], net.res_bus.va_degree, rtol=0, atol=2e-4)
    np.testing.assert_allclose(stored.res_bus.vm_pu[:count], net.res_bus.vm_pu, rtol=0, atol=2e-6)


@pytest.mark.parametrize(
    "trafo",
    [
        f"3,4,0,'1',1,1,1\n0.005,0.2\n{138 / 132},0,30\n{35 / 33}",
        "3,4,0,'1',2,2,1\n0.0025,0.1,50\n138,0,30\n35",
        f"3,4,0,'1',3,3,1\n125000,{math.hypot(0.0025, 0.1)},50\n1.15,120,30\n1.0,35",
    ],
    ids=["in pu of the buses", "in kV", "in pu of the windings, with the load loss"],
)
def test_both_winding_ratios_apply_in_each_unit(simulate, case, trafo):
    assert_same_flow(simulate(case(trafo=trafo), **AT_REST), add_trafo(by_pandapower(), 138, 35, 30))


@pytest.mark.parametrize("magnetising", ["1,0.003,-0.004", "2,300000,0.01"], ids=["admittance", "no-load loss"])
def test_the_shunts_at_each_end_of_a_branch_apply(simulate, case, magnetising):
    branches = BRANCHES.replace("0.03", "0.03,0,0,0,0.01,0.1,0.02,-0.3")
    grid = case(branch=branches, trafo=f"3,4,0,'1',1,2,{magnetising}\n0.0025,0.1,50\n1.1\n1.0")
    net = add_trafo(by_pandapower(), 1.1 * 132)
    pp.create_shunts(net, [0, 2, 2], q_mvar=[-10, 30, 0.4], p_mw=[1, 2, 0.3], vn_kv=132)
    result = simulate(grid, **AT_REST)
    assert_same_flow(result, net)
    assert wide(result, "gen.q_mvar")[0, 0] == pytest.approx(net.res_ext_grid.q_mvar[0], abs=1e-3)


def test_impedances_are_on_the_files_base_power(simulate, case):
    branches, trafo = "1,3,'1',0.2,1.2,0.003\n2,3,'1',0.1,0.8,0.002", "3,4,0,'1',1,1,1\n0.05,2\n1.0\n1.0"
    grid = case(
        header="0, 1000, 33, 0, 1, 50", branch=branches, trafo=trafo, shunt="3,'1',1,0,8", switched="4,0,,,,,,,,5"
    )
    net = add_trafo(by_pandapower())
    pp.create_shunts(net, [2, 3], q_mvar=[-8, -5])
    assert_same_flow(simulate(grid, **AT_REST), net)


@pytest.mark.parametrize(("status", "in_service"), [(1, [1, 1, 1]), (3, [1, 1, 0]), (2, [1, 0, 1]), (0, [0, 0, 0])])
def test_a_three_winding_transformer_has_its_ratios_and_its_status(simulate, case, status, in_service):
    trafo = f"3,4,5,'1',2,2,1,0,0,2,'',{status}\n0,0.1,50,0,0.06,20,0,0.08,20\n138,0,0,50\n34\n11.5"
    grid = case(bus=f"{BUSES}\n5,'AUX',11,1", trafo=f"{TRAFO}\n{trafo}")
    result, net = simulate(grid, **AT_REST), add_trafo(by_pandapower())
    assert wide(result, "trafo.in_service")[0, 1:].tolist() == in_service
    if status in (1, 3):
        aux = pp.create_bus(net, 11)
        pp.create_transformer3w_from_parameters(net, 2, 3, aux, 138, 34, 11.5, 50, 50, 20, 10, 6, 8, 0, 0, 0, 0, 0)
    pp.runpp(net, numba=False)
    np.testing.assert_allclose(wide(result, "bus.vm_pu")[0, :4], net.res_bus.vm_pu[:4], rtol=0, atol=2e-6)
    assert np.isnan(wide(result, "bus.vm_pu")[0, 4]) == (not in_service[2])


def test_a_generator_at_its_reactive_limit_gives_up_its_voltage(simulate, case):
    result = simulate(case(gen=f"{WEST}\n{HYDRO.replace('500,-500', '10,-10')}"), **AT_REST)
    net = add_trafo(by_pandapower())
    net.gen["max_q_mvar"] = 10.0
    assert_same_flow(result, net)
    assert wide(result, "gen.q_mvar")[0, 1] == pytest.approx(10, abs=1e-3)


def test_an_isolated_bus_is_off_with_all_that_is_at_it(simulate, case):
    more = {"bus": "5,'SPARE',132,4", "load": "5,'1',1,1,1,50,5", "branch": "3,5,'1',0,0.1,0.2", "gen": "5,'1',40"}
    result = simulate(case(**{name: f"{NETWORK[name]}\n{text}" for name, text in more.items()}), **AT_REST)
    assert_same_flow(result, add_trafo(by_pandapower()))
    assert (result.summary["energy_kwh"]["unserved"], result.summary["violation_share"]) == (0, 0)


def test_version_34_has_its_own_columns_and_its_switching_devices_connect(simulate, case):
    text = raw_text(
        header="@!IC,SBASE,REV\n0, 100, 34, 0, 1, 50",
        bus=f"GENERAL, THRSHZ=0.0001\nRATING, 1, 'RATE1', 'SET 1'\n0 / end\n@! I,'NAME'\n{BUSES}\n5,'B',132,1",
        branch=f"1,3,'1',0.02,0.12,0.03,'A',120{',0' * 11},0,0,0,-0.3,1\n2,5,'1',0.01,0.08,0.02",
        switch=f"5,3,'1',1e-7{',0' * 12},1\n1,2,'1',0.0001{',0' * 12},0",
    )
    net = add_trafo(by_pandapower())
    pp.create_shunt(net, 2, 30)
    result = simulate(case(text=text), **AT_REST)
    assert_same_flow(result, net)
    assert wide(result, "line.loading_percent")[0, 0] > 30


@pytest.mark.parametrize("f_hz", [50, 60])
def test_the_swing_is_that_of_the_swing_equation_at_the_base_frequency(simulate, case, f_hz):
    """A machine with no load, behind 0.3 + 0.2 pu from an infinite bus: ω² = 2π f / (2 H x)."""
    sections = {"bus": "1,'A',132,3\n2,'B',132,2", "gen": "1,'1'\n2,'1',0,0,,,1,0,100,0,0.3", "branch": "1,2,'1',0,0.2"}
    grid = case("2 'GENCLS' 1 3 0.5 /", header=f"0, 100, 33, 0, 1, {f_hz}", load="", trafo="", **sections)
    fault = {"kind": "short_circuit", "index": 2, "at": "20ms", "duration": "20ms", "r_pu": 2}
    found = simulate(grid, time={"duration": "3.5s", "step": "10ms"}, disturbances=[fault]).summary
    assert found["dynamics"]["mode_hz"] == pytest.approx(math.sqrt(2 * math.pi * f_hz / 3) / (2 * math.pi), rel=0.002)
    assert f_hz - 0.1 < found["dynamics"]["nadir_hz"] < f_hz
    assert any("slack at bus 1 has no machine" in note for note in found["notes"])


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace(",", "  "),
        lambda text: text.replace(",", " , ").replace("'1'", '"1 "'),
        lambda text: text.replace("0 / end of", "0/").replace(" /\n", "/ a comment, that's all\n\n"),
        lambda text: text.replace("'1'", "'Ga'").replace("'GENCLS' 1", "gencls\n 'GA'"),
        lambda text: text.replace("1,3,'1'", "1,-3,'1'").removesuffix("Q\n").removesuffix(" /\n"),
    ],
    ids=[
        "crlf",
        "byte order mark",
        "blanks",
        "double quotes",
        "comments",
        "letter IDs",
        "metered end, and no last line",
    ],
)
def test_a_file_that_is_spelled_otherwise_gives_the_same_case(case, respell):
    clean = read_case(grid := case(), dyr := grid.replace(".raw", ".dyr"))
    assert read_case(case(respell(MACHINES), respell(raw_text())), dyr) == clean


DC_LINE = "'LINK',{},5,40,200\n1,1,30,5,0,10,132\n3,1,30,17,0,10,132"
WITH_FIELD = f"1 {ROUND_ROTOR}2 {ROUND_ROTOR}"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"header": "0, 100, 30"}, "port.raw:1: this is PSS/E version 30; versions 32 to 34 are read"),
        ({"header": "@!IC,SBASE,REV\n0, 100, 35"}, "PSS/E version 35; versions 32 to 34"),
        ({"header": "0, 100 / PSS/E-29"}, "version 30 and older"),
        ({"header": "1, 100, 33"}, "only changes to another case"),
        ({"text": "time,power\n1,2\n"}, "not the first line of a PSS/E case"),
        ({"text": raw_text().partition("0 / end of branch")[0]}, "ends within its branch data"),
        ({"dc": DC_LINE.format(1)}, "port.raw:25: two-terminal DC line 'LINK' is not modelled"),
        ({"vsc": "'V',1,0.5\n1,1,1,200\n3,2,1,40"}, "VSC DC line 'V'"),
        ({"mtdc": "'M',3,3,2,1"}, "multi-terminal DC line 'M'"),
        ({"facts": "'SVC',3,0,1"}, "FACTS device 'SVC'"),
        ({"gne": "'G','MODEL',1,3"}, "GNE device 'G'"),
        ({"induction": "4,'1',1"}, "induction machine '4'"),
        ({"gen": f"{WEST}\n{HYDRO.replace('1.03,0', '1.03,3')}"}, "at bus 2 has remote voltage control of bus 3"),
        ({"gen": f"{WEST}\n{HYDRO},0,0.1"}, "step-up transformer"),
        ({"gen": f"{WEST}\n{HYDRO}{',' * 16}3,0.95"}, "follows from a power factor"),
        ({"gen": f"{WEST}\n{HYDRO}\n2,'2',5"}, "different voltage set-points"),
        ({"gen": f"{WEST}\n{HYDRO}\n{HYDRO}"}, "generator '1' at bus 2 is there twice"),
        ({"bus": BUSES.replace("132,2", "132,1")}, "in service at a load bus"),
        ({"bus": BUSES.replace("132,3", "132,2")}, "no generator in service at a swing bus"),
        ({"load": "3,'1',1,1,1,70,25,10"}, "load '1' at bus 3 has a constant-current"),
        ({"load": "3,'1',1,1,1,70,25,0,0,0,0,1,1,0,20,0,1"}, "distributed generation"),
        ({"load": "9,'1',1,1,1,70,25"}, "port.raw:9: there is no bus 9"),
        ({"load": "3,'1',1,1,1,7O,25"}, "PL is '7O'; give a number"),
        ({"load": "3,'1,1,1,1,70,25"}, "quotation mark"),
        ({"trafo": TRAFO.replace("\n1.0\n", f"\n1.0{',' * 13}2\n")}, "impedance correction table 2"),
        ({"dyr": MACHINES.splitlines()[0]}, "generator '1' at bus 2 has no record of a machine in port.dyr"),
        ({"dyr": WITH_FIELD + "2 'SCRX' 1 0.1 10 200 0.05 -5 5 0 10 /"}, r"no model SCRX \(port.dyr:3\).* is SEXS"),
        *(
            ({"dyr": f"{WITH_FIELD}2 '{model}' 1 0.1 /"}, f"no model {model}")
            for model in ("ESAC6A", "EXPIC1", "GGOV1", "GENSAL", "ESAC1A", "AC8B", "IEEEVC")
        ),
        ({"dyr": WITH_FIELD + "2 'USRMDL' 1 'MYGOV' 5 0 /"}, "no model MYGOV"),
        ({"dyr": MACHINES + "3 'GENCLS' 1 3 0 /"}, "has no generator '1' at bus 3"),
        ({"dyr": MACHINES + f"2 {ROUND_ROTOR}"}, "GENROU is the second machine of generator '1' at bus 2"),
        ({"dyr": MACHINES.replace("6 2 /", "6 2")}, "GENCLS has 7 values after its ID, and takes 2"),
        ({"dyr": MACHINES.replace("6 2", "0 0")}, "GENCLS has no inertia"),
        ({"dyr": WITH_FIELD + f"2 'IEEEST' 1 1{' 0' * 18} /"}, "which has no exciter"),
        ({"dyr": WITH_FIELD + "2 'SEXS' 1 0.1 10 0 0.05 -5 5 /"}, "K of SEXS .* is 0, which ANDES would replace"),
        ({"dyr": MACHINES + "2 'TGOV1' 1 0.05 0.5 0.3 0 2 7 0 /"}, "TGOV1 2 1` is not at rest"),
        ({"dyr": WITH_FIELD + "2 'SEXS' 1 0.1 10 100 0.05 0 1.1 /"}, "SEXS 2 1.* is not at rest"),
        (
            {"dyr": WITH_FIELD + "2 'EXDC2' 1 0 50 0.05 1 1 1.1 -1 1 0.4 0.05 1 0 0 0 1 1 /"},
            "EXDC2 2 1.* is not at rest",
        ),
    ],
)
def test_what_is_not_modelled_is_refused_by_name(case, change, words):
    with pytest.raises(cosim.InputError, match=words):
        resolved(case(**change))


def test_what_has_no_effect_in_psse_either_is_accepted_and_held_controls_are_noted(case):
    trafo = TRAFO.replace("\n1.0\n", "\n1.0,0,0,0,0,0,1\n")
    buses = BUSES.replace("33,1", "33,1,1,1,1,1,0,1.04,0.97")
    idle = {"dc": DC_LINE.format(0), "correction": "1,0.9,1.1,1.1,0.9", "facts": "'SVC',3,0,0", "zone": "1,'ALL'"}
    made = resolved(case(MACHINES + "Line 'Toggle' Line_1 1 /", bus=buses, trafo=trafo, switched="3,1", **idle))
    assert (made.grid.bus.min_vm_pu[3], made.grid.bus.max_vm_pu[3]) == (0.97, 1.04)
    said = " ".join(notes(made))
    assert all(words in said for words in ("port.raw:21: tap changers", "switched shunts keep", "dynamics.events"))


@pytest.mark.parametrize("files", [("npcc/npcc.raw", "npcc/npcc_full.dyr"), ("ieee14/ieee14.raw", "ieee14/ieee14.dyr")])
def test_where_andes_reads_a_file_right_the_values_and_the_numbering_are_the_same(files):
    raw, dyr = map(andes.get_case, files)
    system, ours = andes.System(default_config=True, no_undill=True, no_output=True), read_case(raw, dyr).tables
    assert psse.read(system, raw) and psse.read_add(system, dyr)
    assert ours.keys() == {name for name, model in system.models.items() if model.n} - {"Area"}
    for name, rows in ours.items():
        model = system.models[name]
        for key in model.num_params.keys() - model.params_ext.keys() - {"xs"}:
            values = [row.get(key, model.params[key].default) for row in rows]
            assert values == pytest.approx(np.array(model.params[key].v, float)), (name, key)
        if model.group in ("ACLine", "StaticLoad", "SynGen"):
            assert [row["idx"] for row in rows] == model.idx.v


def test_the_values_of_esst1a_are_in_the_order_of_psse(case):
    grid = case(f"{WITH_FIELD}2 'ESST1A' 1 {CONTROLS['ESST1A']} /")
    row = read_case(grid, grid.replace(".raw", ".dyr")).tables["ESST1A"][0]
    assert [row[key] for key in ("TC", "TB", "KA", "TA", "VRMAX", "KC", "ILR")] == [1, 5, 100, 0.02, 7, 0.05, 4]


DC = "0.02 50 0.05 1 1 9 -9 1 0.4 0.05 1 0 3 0.05 4 0.2"
CONTROLS = {
    "GAST": "0.05 0.3 0.1 3 1 2 1 0 0",
    "HYGOV": "0.05 0.1 1 0.05 0.2 0.2 1 0 0.5 1.2 0.3 0.08",
    "IEEEG1": "0 0 20 0.2 0 0.1 0.02 -0.02 1 0 0.2 0.3 0 2 0.4 0 0.4 0.3 0 0 0 0",
    "IEESGO": "0.1 0 0.2 0.2 2 0.4 20 0.7 0.5 1 0",
    "TGOV1": "0.05 0.4 1 0 1 3 0",
    "ESDC1A": DC,
    "ESDC2A": DC,
    "ESST1A": "1 1 0.02 1 -1 1 5 1 1 100 0.02 9 -9 7 -7 0.05 0 1 0 4",
    "ESST3A": "0.02 0.3 -0.3 8 1 5 100 0.02 10 -10 1 4 0 7 0.1 0.05 6 0 0.4 2 0",
    "ESST4B": "0.02 4 4 1 -1 0.02 1 0 1 -1 0 6 0 8 0.1 0 0",
    "EXAC1": "0.02 1 1 200 0.02 9 -9 0.6 0.03 1 0.1 0.3 1 3 0.03 4 0.1",
    "EXAC2": "0.02 1 1 200 0.02 9 -9 1 20 -20 0.6 4 0 0.03 1 0.1 0.3 1 10 3 0.03 4 0.1",
    "EXAC4": "0.02 1 -1 1 5 100 0.02 6 -5 0",
    "EXDC2": DC,
    "EXST1": "0.02 1 -1 1 5 100 0.02 6 -5 0 0 0",
    "IEEET1": "0.02 50 0.05 9 -9 1 0.4 0.05 1 0 3 0.05 4 0.2",
    "IEEET3": "0.02 50 0.05 5 -5 0.5 0.05 1 1.2 1.5 8 1",
    "IEEEX1": DC,
    "SEXS": "0.2 5 100 0.05 0 5",
}
"""A record of each governor and exciter that a .dyr file may have."""
OF_ANDES_FILES = {
    "TG2": {"T2": 3},
    "TGOV1DB": {"T3": 3},
    "TGOV1N": {"T3": 3},
    "TGOV1NDB": {"T3": 3},
    "HYGOVDB": {"r": 0.1, "At": 1.2},
    "HYGOV4": {"Rperm": 0.05, "Rtemp": 0.1, "Tr": 0.6, "UC": -1, "At": 1.2, "Tg": 0.02},
    "AC8B": {"kP": 20, "kI": 10, "kD": 2, "KA": 1, "VRMAX": 20},
    "ESAC1A": {},
    "ESAC5A": {},
}
"""Those that only an ANDES file may have, with the values that differ from the defaults."""


def one_machine_each(case, models, base_mva=100):
    """Each model on a machine of 300 MVA at 150 MW with its own line to an infinite bus. Returns the two files."""
    buses = range(2, len(models) + 2)
    dyr = "".join(f"{bus} {ROUND_ROTOR}" for bus in buses)
    dyr += "".join(f"{bus} '{name}' 1 {CONTROLS[name]} /\n" for bus, name in enumerate(models, 2) if name in CONTROLS)
    grid = case(
        dyr,
        header=f"0, {base_mva}, 33, 0, 1, 50",
        bus="1,'GRID',132,3\n" + "\n".join(f"{bus},'',132,2" for bus in buses),
        gen="1,'1'\n" + "\n".join(f"{bus},'1',150,0,,,1.02,0,300" for bus in buses),
        branch="\n".join(f"1,{bus},'1',0,{0.001 * base_mva}" for bus in buses),
        load="",
        trafo="",
    )
    return grid, grid.replace(".raw", ".dyr")


@pytest.mark.parametrize(
    ("group", "signal", "measured", "least", "most"),
    [("TurbineGov", "governor_pu", "p_mw", 5.8, 6.2), ("Exciter", "exciter_pu", "vm_pu", 0.014, 0.022)],
)
def test_a_signal_acts_on_every_model_that_is_accepted(simulate, case, write, group, signal, measured, least, most):
    """Against an infinite bus, 0.02 pu gives 6 MW more, or nearly 0.02 pu more voltage."""
    models = list(andes.System(default_config=True, no_undill=True, no_output=True).groups[group].models)
    assert {name for name, (kind, _) in MODELS.items() if kind in (GOVERNOR, EXCITER)} == CONTROLS.keys()
    tables = read_case(*one_machine_each(case, models)).tables
    for number, name in enumerate(models, 1):
        tables[name] = tables.get(name) or [{"syn": f"GENROU_{number}"} | OF_ANDES_FILES[name]]
    controller = {"kind": commanding(write, {f"gen.{signal}": [0.02] * len(models)}), "agents": 1}
    result = simulate(
        write(json.dumps(tables), "all.json"), time={"duration": "15s", "step": "50ms"}, controller=controller
    )
    change = wide(result, f"gen.{measured}")[-1] - {"p_mw": 150, "vm_pu": 1.02}[measured]
    assert {name: rise for name, rise in zip(models, change, strict=True) if not least < rise < most} == {}


def test_no_models_response_depends_on_the_systems_base_power(simulate, case):
    """ANDES takes some values of IEEEG1, IEESGO and HYGOV on the system's base, and PSS/E on the machine's."""
    step = {"kind": "step", "target": "gen", "p_mw": 30, "at": "40ms"}
    models = [name for name in CONTROLS if MODELS[name][0] == GOVERNOR]
    runs = [
        simulate(one_machine_each(case, models, base_mva)[0], time={"duration": "2s"}, disturbances=[step])
        for base_mva in (100, 300)
    ]
    np.testing.assert_allclose(*(wide(run, "gen.p_mw") for run in runs), rtol=0, atol=0.01)


def test_the_lag_of_an_exciters_voltage_transducer_applies(simulate, case, write):
    tables = read_case(*one_machine_each(case, models := ["ESDC1A", "ESDC2A", "EXAC1", "EXAC2"] * 2)).tables
    for name in models[:4]:
        tables[name][0]["TR"], tables[name][1]["TR"] = 0.01, 1.0
    controller = {"kind": commanding(write, {"gen.exciter_pu": [0.02] * 8}), "agents": 1}
    vm = wide(
        simulate(write(json.dumps(tables), "all.json"), time={"duration": "2s"}, controller=controller), "gen.vm_pu"
    )
    assert (vm[-1, 4:] > vm[-1, :4] + 0.001).all()


def test_the_records_of_a_wind_turbine_are_linked_to_each_other_and_start_at_rest(simulate, case):
    """With the values of ANDES's own example, which has no REECB1."""
    theirs, records = read_case(andes.get_case("ieee14/ieee14_wt3.xlsx")).tables, "1 'GENCLS' 1 6 2 /\n"
    names = ("REGCA1", "REECA1", "REPCA1", "WTDTA1", "WTARA1", "WTPTA1", "WTTQA1")
    ours = {"busr": 0, "FROM": 2, "TO": 3, "CKT": "'1'", "-": 0, "Kqv": 0, "Rc": 0, "Xc": 0, "Tn": 0}
    for name in names:
        records += f"2 '{name}' 1 {' '.join(str((theirs[name][0] | ours)[key]) for key in MODELS[name][1].split())} /\n"
    grid = case(records)
    tables = read_case(grid, grid.replace(".raw", ".dyr")).tables
    assert tables["REPCA1"][0]["line"] == "Line_2"
    for name in names:
        assert all(tables[name][0][key] == theirs[name][0][key] for key in set(MODELS[name][1].split()) - ours.keys())
    result = simulate(grid, time={"duration": "200ms"})
    assert wide(result, "sgen.p_mw")[-1] == pytest.approx([60], abs=0.01)


@pytest.fixture
def andes_file(case, write):
    """The four buses as an ANDES file, after a change to its tables."""

    def to_file(change):
        tables = read_case(grid := case(), grid.replace(".raw", ".dyr")).tables
        change(tables)
        return str(write(json.dumps(tables), "port.json"))

    return to_file


def setting(section, key, value):
    return [{"section": section, "key": key, "value": value}]


def test_an_andes_file_has_its_base_frequency_and_its_shunts_at_each_end(simulate, andes_file):
    def change(tables):
        tables["_config"] = setting("System", "freq", 50)
        tables["Line"][0] |= {"B1": 0.1, "b2": -0.3}
        del tables["Line"][0]["b1"]
        tables["PV"][0]["qmax"] = 0.1

    result, net = simulate(andes_file(change), **AT_REST), add_trafo(by_pandapower())
    pp.create_shunts(net, [0, 2], q_mvar=[-10, 30])
    assert_same_flow(result, net)
    assert result.summary["dynamics"]["nadir_hz"] == pytest.approx(50)
    assert "gen 2 is beyond its reactive power limits" in " ".join(result.summary["notes"])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (
            lambda tables: tables["GENCLS"][1].update(H=3),
            "GENCLS 'GENCLS_2' has a value 'H', which ANDES's model lacks",
        ),
        (lambda tables: tables["GENCLS"][1].update(M=0), "M of GENCLS 'GENCLS_2' is 0, which ANDES would replace by 6"),
        (lambda tables: tables["GENCLS"].pop(), "PV 2 at bus 2 has no machine"),
        (lambda tables: tables["GENCLS"][1].update(u=0), "PV 2 at bus 2 has no machine in service"),
        (lambda tables: tables["Line"][1].update(idx="Line_1"), "2 devices .* have the idx 'Line_1'"),
        (lambda tables: [row.update(fn=f) for row, f in zip(tables["GENCLS"], (50, 60), strict=True)], "50 and 60 Hz"),
        (
            lambda tables: tables.update(_config=setting("System", "freq", 50)) or tables["GENCLS"][0].update(fn=60),
            "50 and 60 Hz",
        ),
    ],
)
def test_what_andes_would_drop_or_replace_in_its_own_file_is_refused(andes_file, change, words):
    with pytest.raises(cosim.InputError, match=words):
        resolved(andes_file(change))


def test_the_manual_lists_every_model_that_is_read():
    manual = (Path(__file__).parents[3] / "docs/dynamics.md").read_text("utf-8")
    assert [name for name in MODELS if name not in manual] == []


def test_a_transformer_between_equal_voltages_is_a_transformer(simulate, case):
    result, net = simulate(case(bus=BUSES.replace("'DOCK',33", "'DOCK',132")), **AT_REST), by_pandapower()
    net.bus.loc[3, "vn_kv"] = 132
    assert_same_flow(result, add_trafo(net, lv_kv=132))
    assert (len(net_of(result).line), len(net_of(result).trafo)) == (2, 1)
