import copy
import io
import json
import logging
import struct
import sys
import warnings
import zipfile
from functools import cache

import numpy as np
import openpyxl
import pandapower as pp
import pandas as pd
import pytest
import scipy.io
from pandapower.control import ConstControl, SplineCharacteristic
from pandapower.io_utils import to_dict_of_dfs
from pandapower.toolbox import drop_buses

from cosim.grids import errors, excel, matfile
from cosim.grids.files import check_net, read_grid
from cosim.grids.jsonfile import parse_json
from cosim.grids.matlab import case_fields

# A step-up transformer with ratio, shift and charging; two more between voltage levels, one of them open;
# two generators at the slack, two at a PV bus after one that is off, and one at a PQ bus; a negative load.
CASE = """function mpc = ring
% A ring of five buses.
mpc.version = '2';
mpc.baseMVA = 100;
mpc.bus = [
    10 3  0  0 0 0 1 1 0 220 1 1.1  0.9;
    20 2 30 10 0 0 1 1 0 220 1 1.08 0.92;
    30 1 60 20 1 5 1 1 0 110 1 1.1  0.9;
    45 1 -8  2 0 0 1 1 0 110 1 1.1  0.9;
    50 1 25  5 0 0 1 1 0 110 1 1.1  0.9;
];
mpc.gen = [
    10  0 0 Inf -Inf 1.02 100 1 200 5;
    10 10 0  20  -20 1.02 100 1  30 0;
    20 99 0  10  -10 0.95 100 0 100 0;
    20 20 0  40  -30 1.01 100 1  50 0;
    20 15 0  25  -25 1.01 100 1  40 2;
    50  4 1   3   -3 1    100 1   6 0;
];
mpc.branch = [
    10 20 0.01  0.08 0.04 150 0 0 0    0 1 -360 360;
    30 10 0.004 0.1  0.02  90 0 0 1.04 3 1 -360 360;
    20 45 0.005 0.12 0      0 0 0 0    0 1 -360 360;
    20 50 0.005 0.12 0      0 0 0 0    0 0 -360 360;
    30 45 0.02  0.06 0.01   0 0 0 0    0 1 -360 360;
    45 50 0.02  0.06 0      0 0 0 0.98 -2 1 -360 360;
];
mpc.gencost = [
    2 0 0 3 0.02 12 7 0;
    2 0 0 2 14    1 0 0;
    2 0 0 1 9     0 0 0;
    2 0 0 4 0  0.03 20 5;
    1 0 0 2 0     0 40 800;
    2 0 0 2 30    0 0 0;
];
mpc.bus_name = {'North 100%'; 'O''Hare'; 'c'; 'd'; 'e'};
"""


@pytest.fixture
def read(tmp_path):
    def read(name, content):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_grid(path)

    return read


@pytest.fixture
def refused(read, tmp_path, caplog):
    def refused(name, content):
        with warnings.catch_warnings(action="error"), pytest.raises(ValueError) as error:
            read(name, content)
        message = str(error.value)
        assert message.startswith(f"{tmp_path / name}: ") and "\n" not in message and ";" in message
        assert not caplog.records
        return message

    return refused


@cache
def _feeder():
    net = pp.create_empty_network()
    for index, kv in ((0, 110), (1, 20), (2, 20), (7, 20)):
        pp.create_bus(net, kv, index=index, geodata=(index, 2.5))
    pp.create_ext_grid(net, 0, 1.02)
    pp.create_transformer(net, 0, 1, "25 MVA 110/20 kV", tap_pos=-2)
    pp.create_lines(net, [1, 2, 1], [2, 7, 7], 3.0, "NA2XS2Y 1x185 RM/25 12/20 kV")
    pp.create_switch(net, 7, 2, "l", closed=False)
    pp.create_loads(net, [2, 7], [4.0, 2.5], [1.0, 0.5])
    pp.create_sgen(net, 7, 1.25)
    return net


def feeder():
    return copy.deepcopy(_feeder())


def voltages(net):
    with warnings.catch_warnings(action="ignore"):
        pp.runpp(net, numba=False, lightsim2grid=False, tolerance_mva=1e-9)
    return net.res_bus.vm_pu.to_numpy() * np.exp(1j * np.radians(net.res_bus.va_degree.to_numpy()))


def assert_same_flow(net, reference):
    np.testing.assert_allclose(voltages(net), voltages(reference), rtol=0, atol=1e-9)


def workbook(net, edit=lambda book: None):
    content = io.BytesIO()
    with pd.ExcelWriter(content, engine="openpyxl") as writer:
        for name, table in to_dict_of_dfs(net, include_empty_tables=False).items():
            table.to_excel(writer, sheet_name=name)
        edit(writer.book)
    return content.getvalue()


def cell(sheet, column, row):
    return sheet.cell(row, [heading.value for heading in sheet[1]].index(column) + 1)


def mat(variables, **options):
    content = io.BytesIO()
    scipy.io.savemat(content, variables, **options)
    return content.getvalue()


def mpc():
    return {name: value for name, value in case_fields(CASE).items() if name != "bus_name"}


def test_a_case_solves_matpowers_own_branch_equations(read):
    net, case = read("ring.M", CASE), mpc()
    v, at = voltages(net), {number: row for row, number in enumerate(case["bus"][:, 0])}
    y = np.diag(case["bus"][:, 4] + 1j * case["bus"][:, 5]) / 100
    for start, end, r, x, b, *_, ratio, shift, status in case["branch"][:, :11]:
        series, tap = 1 / (r + 1j * x), (ratio or 1) * np.exp(1j * np.radians(shift))
        own, ends = series + 0.5j * b, [at[start], at[end]]
        y[np.ix_(ends, ends)] += status * np.array([[own / abs(tap) ** 2, -series / tap.conj()], [-series / tap, own]])
    generated = v * np.conj(y @ v) * 100 + case["bus"][:, 2] + 1j * case["bus"][:, 3]
    np.testing.assert_allclose(generated[2:], [0, 0, 4 + 1j], atol=1e-6)
    np.testing.assert_allclose([generated[1].real, *abs(v[:2])], [35, 1.02, 1.01], atol=1e-6)


def test_a_case_keeps_its_numbers_limits_ratings_and_costs(read):
    net = read("ring.m", CASE)
    assert net.bus.index.tolist() == [10, 20, 30, 45, 50]
    assert net.bus.name.tolist()[:2] == ["North 100%", "O'Hare"]
    assert net.bus.loc[20, ["min_vm_pu", "max_vm_pu"]].tolist() == [0.92, 1.08]
    assert (len(net.ext_grid), len(net.gen), len(net.sgen), len(net.impedance)) == (1, 4, 1, 0)
    assert net.ext_grid.loc[0, ["min_p_mw", "max_p_mw"]].tolist() == [5, 200]
    assert net.gen.loc[2, ["min_q_mvar", "max_q_mvar", "max_p_mw"]].tolist() == [-30, 40, 50]
    assert net.line.max_i_ka[0] * np.sqrt(3) * 220 == pytest.approx(150)
    assert net.trafo.sn_mva[0] == 90
    costs = net.poly_cost.set_index(["et", "element"])[["cp0_eur", "cp1_eur_per_mw", "cp2_eur_per_mw2"]]
    assert costs.loc["ext_grid", 0].tolist() == [7, 12, 0.02]
    assert costs.loc["gen"].to_numpy().tolist() == [[1, 14, 0], [9, 0, 0], [5, 20, 0.03]]
    assert net.pwl_cost[["et", "element", "points"]].to_numpy().tolist() == [["gen", 3, [[0, 40, 20]]]]


def test_a_branch_without_a_rating_is_never_overloaded(read):
    net = read("ring.m", CASE)
    voltages(net)
    assert net.res_line.loading_percent[1] < 0.1 and net.res_trafo.loading_percent[1] < 0.1


def test_a_base_voltage_of_zero_changes_no_per_unit_result(read):
    assert_same_flow(read("zero.m", CASE.replace(" 220 ", " 0 ").replace(" 110 ", " 0 ")), read("ring.m", CASE))


def test_a_case_survives_being_saved_as_json(read):
    net = read("ring.m", CASE)
    assert_same_flow(read("ring.json", pp.to_json(net)), net)


def test_unit_conversions_at_the_end_of_a_case_are_applied():
    tail = """
    [~, ~, ~, ~, BUS_I, BUS_TYPE, PD, QD, GS, BS, ...  the rest follows
        BUS_AREA, VM, VA, BASE_KV] = idx_bus;
    [F_BUS T_BUS BR_R BR_X] = idx_brch;
    volts = mpc.bus(1, BASE_KV) * 1e3; va = mpc.baseMVA * 1e6;
    mpc.branch(:, [BR_R BR_X]) = mpc.branch(:, [BR_R BR_X]) / (volts^2 / va);
    share = 0.8;
    mpc.bus(:, QD) = mpc.bus(:, PD) * sin(acos(share));
    """
    before, after = mpc(), case_fields(CASE + tail)
    np.testing.assert_allclose(after["branch"][:, 2:4], before["branch"][:, 2:4] / 484)
    np.testing.assert_allclose(after["bus"][:, 3], 0.6 * before["bus"][:, 2])


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        ("mpc.x = [1 -2, 3 - 1 4-1 +5]", [[1, -2, 2, 3, 5]]),
        ("mpc.x = [-2^2 2^-1 2^3^2 12/sqrt(16) 1d2]", [[-4, 0.5, 64, 3, 100]]),
        ("a = 3; mpc.x = [a (2)]'", [[3], [2]]),
        ("mpc.x = [1 2; 3 4]; b = mpc.x; b(1, 1) = 9; mpc.x(end, 1:2) = 2./b(1, :)", [[1, 2], [2 / 9, 1]]),
        ("define_constants; mpc.x = [ANGMIN PF PC1 COST]", [[12, 14, 11, 5]]),
        ("mpc.x = 1;\nreturn\nmpc.x = 2", [[1]]),
        ("function s = f()\ns.x = [1 2\n3 4];\nend\n", [[1, 2], [3, 4]]),
    ],
)
def test_statements_mean_what_they_do_in_matlab(statements, expected):
    assert case_fields(statements)["x"].tolist() == expected


@pytest.mark.parametrize(
    "statement",
    [
        "system('touch marker');",
        "mpc = scale_load(2, mpc);",
        "if 0, mpc.baseMVA = 1; end",
        "mpc.bus(9, 3) = 1;",
        "mpc.gen(1, :) = [];",
        "mpc.bus = mpc.bus * mpc.bus;",
        "x = sqrt(-1);",
        "x = [1 2",
        "x = 1:1e12;",
        "x = [1 1];" + "x = [x x];" * 60,
        "x = " + "(" * 5000,
        "%{",
    ],
    ids=lambda statement: statement[:24],
)
def test_a_statement_that_cannot_be_applied_is_refused_by_its_line(refused, statement):
    assert f"line {CASE.count(chr(10)) + 1}: " in refused("ring.m", CASE + statement)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("'2'", "'1'", "mpc.version is '1'"),
        ("function mpc", "function [baseMVA, bus, gen, branch]", "line 1: not a version 2 case"),
        ("mpc.gen =", "mpc.gens =", "mpc.gen is missing"),
        ("1.08 0.92", "1,08 0.92", "line 7: this row has 14 numbers"),
        ("45 50 0.02", "45 51 0.02", "mpc.branch, row 6: tbus is 51"),
        ("45 1 -8", "30 1 -8", "mpc.bus, row 4: bus_i is 30"),
        ("30 1 60", "30 1 NaN", "mpc.bus, row 3: Pd is nan"),
        ("10 3  0", "10 2  0", "no slack"),
        ("4 0  0.03", "4 1  0.03", "mpc.gencost, row 4"),
        ("mpc.bus_name", "mpc.dcline = [10 20 1];\nmpc.bus_name", "mpc.dcline has 3 columns"),
    ],
)
def test_a_faulty_case_is_refused_with_its_place(refused, old, new, words):
    assert words in refused("ring.m", CASE.replace(old, new))


@pytest.mark.parametrize(
    "content",
    [
        CASE.replace("\n", "\r\n").encode("utf-8-sig"),
        CASE.replace("A ring", "Müller's ring at 20 °C").encode("cp1252"),
        CASE.replace("0 0 ", "0, 0,").replace(";\n", " % it's a row\n\n").encode(),
        CASE.replace("mpc.gen =", "%{\nmpc.baseMVA = 1;\n%{\n%}\nmpc.baseMVA = 2;\n%}\nmpc.gen =").encode(),
    ],
    ids=["bom-crlf", "cp1252", "commas-and-comments", "block-comments"],
)
def test_a_case_reads_the_same_however_it_was_saved(read, content):
    assert_same_flow(read("saved.m", content), read("ring.m", CASE))


@pytest.mark.parametrize("compressed", [False, True])
def test_a_mat_file_equals_its_m_file(read, compressed):
    assert_same_flow(read("ring.mat", mat({"mpc": mpc()}, do_compression=compressed)), read("ring.m", CASE))


def test_other_mat_files_are_refused(refused):
    whole = mat({"mpc": mpc()})
    assert "no struct mpc" in refused("loose.mat", mat(mpc()))
    assert "7.3" in refused("hdf.mat", whole[:124] + b"\0\2IM")
    assert "cut short" in refused("cut.mat", whole[:500])
    assert "damaged" in refused("huge.mat", whole[:160] + struct.pack("=II", 2**15, 2**15) + whole[168:])


@pytest.mark.parametrize("name", ["grid.JSON", "grid.xlsx"])
def test_pandapowers_files_keep_all_that_runpp_uses_and_drop_controllers(read, name):
    net = feeder()
    pp.set_user_pf_options(net, trafo_model="pi", calculate_voltage_angles=False)
    pp.create_shunt(net, 2, 0.1, step_dependency_table=True, id_characteristic_table=0)
    net["shunt_characteristic_table"] = pd.DataFrame(
        {"id_characteristic": [0], "step": [1], "q_mvar": [-2.0], "p_mw": [0.0]}
    )
    net["profiles"] = {"load": pd.DataFrame({"time": ["01.01.2016 00:00"], "H0_pload": [0.25]})}
    ConstControl(net, "load", "p_mw", 0)
    back = read(name, workbook(net) if name.endswith("xlsx") else pp.to_json(net))
    assert back.controller.empty and back.user_pf_options == net.user_pf_options
    assert json.loads(back.bus.geo[7])["coordinates"] == [7, 2.5]
    pd.testing.assert_frame_equal(back.profiles["load"], net.profiles["load"])
    assert_same_flow(back, net)


def test_json_floats_are_exact():
    digits = "0.30000000000000004"
    assert parse_json(pp.to_json(feeder()).replace("1.25,", f"{digits},").encode()).sgen.p_mw[0] == float(digits)


def test_a_frequency_typed_as_text_is_a_number():
    assert parse_json(pp.to_json(feeder()).replace('"f_hz": 50.0', '"f_hz": "60"').encode()).f_hz == 60


def release_1():
    """The feeder's first three buses in kilowatts, with generation negative."""
    line = _feeder().line.iloc[:1].drop(columns="geo")
    trafo = {"hv_bus": 0, "lv_bus": 1, "sn_kva": 25e3, "vn_hv_kv": 110, "vn_lv_kv": 20, "vsc_percent": 12}
    trafo |= {"vscr_percent": 0.41, "pfe_kw": 14, "i0_percent": 0.07, "shift_degree": 150, "parallel": 1}
    trafo |= {"tp_side": "hv", "tp_mid": 0, "tp_pos": -2, "tp_st_percent": 1.5, "tp_st_degree": 0}
    tables = {
        "bus": pd.DataFrame({"vn_kv": [110, 20, 20]}),
        "ext_grid": pd.DataFrame([{"bus": 0, "vm_pu": 1.02, "va_degree": 0}]),
        "trafo": pd.DataFrame([trafo]),
        "line": line,
        "load": pd.DataFrame([{"bus": 2, "p_kw": 6500, "q_kvar": 1500, "scaling": 1}]),
        "sgen": pd.DataFrame([{"bus": 2, "p_kw": -1250, "q_kvar": 0, "scaling": 1, "type": "PV"}]),
    }
    places = pd.DataFrame({"x": [0.0, 1.0, 2.0], "y": 2.5})
    return {name: table.assign(in_service=True) for name, table in tables.items()} | {"bus_geodata": places}


@pytest.mark.parametrize("name", ["old.json", "old.xlsx"])
def test_a_file_of_release_1_gets_todays_units_and_signs(read, name):
    settings, content = {"version": "1.6.1", "sn_kva": 1000, "f_hz": 50}, io.BytesIO()
    if name.endswith("json"):
        tables = {key: {"_class": "DataFrame", "_object": t.to_json(orient="split")} for key, t in release_1().items()}
        content.write(json.dumps({"_class": "pandapowerNet", "_object": json.dumps(tables | settings)}).encode())
    else:
        with pd.ExcelWriter(content, engine="openpyxl") as writer:
            for key, table in (release_1() | {"parameters": pd.DataFrame({"parameter": settings})}).items():
                table.to_excel(writer, sheet_name=key)
    net, today = read(name, content.getvalue()), feeder()
    today.load["bus"] = today.sgen["bus"] = 2
    drop_buses(today, [7])
    assert net.format_version == pp.__format_version__
    assert json.loads(net.bus.geo[2])["coordinates"] == [2, 2.5]
    assert_same_flow(net, today)


def with_spline(table):
    net = feeder()
    pp.create_transformer3w(net, 0, 2, pp.create_bus(net, 10), "63/25/38 MVA 110/20/10 kV", tap_pos=0)
    net.trafo3w["shift_mv_degree"] = 150.0
    voltage = "vk_percent" if table == "trafo" else "vk_hv_percent"
    for name in ("trafo", "trafo3w"):
        net[name] = net[name].drop(columns=["tap_dependency_table", "id_characteristic_table"], errors="ignore")
    curve = SplineCharacteristic(net, [-9, 0, 9], [9.0, 12.0, 13.0])
    net[table] = net[table].assign(tap_dependent_impedance=True, **{f"{voltage}_characteristic": curve.index})
    return net


@pytest.mark.parametrize(
    ("table", "tap"),
    [
        ("trafo", {}),
        ("trafo", {"tap_side": "lv", "tap_step_degree": 20.0}),
        ("trafo", {"tap_changer_type": "Ideal", "tap_step_degree": 0.5, "tap_step_percent": np.nan}),
        ("trafo3w", {"tap_side": "mv"}),
    ],
)
def test_an_old_characteristic_holds_at_every_tap(read, table, tap):
    net = with_spline(table)
    net[table] = net[table].assign(**tap)
    back = read("grid.json", pp.to_json(net))
    for position in (-2, 5):
        net[table]["tap_pos"] = back[table]["tap_pos"] = position
        assert_same_flow(back, net)


def test_a_characteristic_of_an_unknown_class_is_refused_by_name(refused):
    text = pp.to_json(with_spline("trafo")).replace("SplineCharacteristic", "OurCurve")
    assert "trafo 0: characteristic 0" in refused("grid.json", text)


def test_a_capability_curve_that_runpp_would_use_is_refused_by_name(refused):
    net = feeder()
    net.sgen["reactive_capability_curve"] = True
    pp.set_user_pf_options(net, enforce_q_lims=True)
    assert "sgen 0: enforce_q_lims" in refused("grid.json", pp.to_json(net))


def test_a_module_that_a_file_names_is_not_imported(read, tmp_path, monkeypatch):
    marker = tmp_path / "marker"
    (tmp_path / "planted.py").write_text(f"open({str(marker)!r}, 'w').close()\nclass Thing: pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    thing, net = {"_module": "planted", "_class": "Thing", "_object": "{}"}, feeder()
    net.load["object"] = [thing, thing]
    net.controller.loc[0, "object"] = "placeholder"
    net.controller.at[0, "object"] = net["extra"] = thing
    for back in (read("grid.json", pp.to_json(net)), read("grid.xlsx", workbook(net))):
        assert back.load["object"].isna().all()
    assert not marker.exists() and "planted" not in sys.modules


def test_a_table_is_never_fetched_from_a_path(refused, tmp_path):
    saved = json.loads(pp.to_json(feeder()))
    (tmp_path / "bus.json").write_text(saved["_object"]["bus"]["_object"])
    saved["_object"]["bus"]["_object"] = str(tmp_path / "bus.json")
    assert "table bus, line 1" in refused("grid.json", json.dumps(saved))


def test_a_workbook_reads_the_same_after_everyday_edits(read):
    def edit(book):
        cell(book["load"], "p_mw", 2).value = " 4.0 "
        cell(book["switch"], "closed", 2).value = "FALSE"
        cell(book["line"], "length_km", 1).value = "Length KM "
        book["load"].insert_rows(3, 2)
        book["line"].insert_rows(1, 2)
        book["line"]["A1"] = "Cables, as built"
        book["bus"].insert_cols(1)
        book["ext_grid"].move_range("A1:A2", cols=20)
        book["sgen"].title = "Sgen "
        book.create_sheet("Notes", 0)["B2"] = "checked in May"

    assert_same_flow(read("grid.xlsx", workbook(feeder(), edit)), feeder())


def test_a_renamed_sheet_is_refused_rather_than_lost(refused):
    content = workbook(feeder(), lambda book: setattr(book["sgen"], "title", "solar"))
    assert "sheet solar has the columns of the missing sheet sgen" in refused("grid.xlsx", content)


@pytest.mark.parametrize(
    ("sheet", "column", "value", "words"),
    [
        ("load", "p_mw", "2,5", "load 1: p_mw is '2,5'"),
        ("load", "p_mw", None, "load 1: p_mw is missing"),
        ("load", "bus", 1.5, "load 1: bus is 1.5"),
        ("load", "in_service", None, "load 1: in_service is missing"),
        ("load", "in_service", "off", "load 1: in_service is 'off'"),
    ],
)
def test_a_doubtful_cell_is_refused_with_its_element(refused, sheet, column, value, words):
    content = workbook(feeder(), lambda book: setattr(cell(book[sheet], column, 3), "value", value))
    assert words in refused("grid.xlsx", content)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("grid.p", "x", "from_pickle"),
        ("grid.raw", "x", "unknown kind"),
        ("grid.m", "", "empty"),
        ("grid.m", CASE.encode("utf-16"), "UTF-8"),
        ("grid.json", '{\n"bus": }', "line 2, column 8"),
        ("grid.json", "[1]", "no pandapower network"),
        ("grid.json", '{"bus": 3}', "bus is not a plain table"),
        ("grid.json", '{"bus": {}}', "version is None"),
        ("grid.json", '{"bus": {}, "version": "9.0"}', "newer"),
        ("grid.json", "[" * 100_000, "nested"),
        ("grid.json", '{"bus": {}, "x": ' + "[" * 70 + "]" * 70 + "}", "nested"),
        ("grid.xlsx", "a,b", "not a readable Excel workbook"),
    ],
    ids=lambda value: str(value)[:16],
)
def test_a_file_that_holds_no_grid_is_refused(refused, name, content, words):
    assert words in refused(name, content)


def test_a_missing_file_is_refused_and_logging_is_left_on(tmp_path):
    with pytest.raises(ValueError, match="no such file"):
        read_grid(str(tmp_path / "none.json"))
    assert logging.getLogger("cosim").isEnabledFor(logging.ERROR)


def test_files_are_refused_past_the_size_limits_packed_or_not(refused, monkeypatch):
    for module in (errors, matfile):
        monkeypatch.setattr(module, "MAX_BYTES", 2**20)
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/workbook.xml", bytes(2**21))
    assert "limit of 1 MiB" in refused("grid.m", " " * 2**21)
    assert "unpacked" in refused("grid.xlsx", packed.getvalue())
    assert "unpacked" in refused("grid.mat", mat({"mpc": {"bus": np.zeros(2**18)}}, do_compression=True))


def test_a_small_workbook_that_spans_too_many_cells_is_refused(refused, monkeypatch):
    monkeypatch.setattr(excel, "MAX_CELLS", 10_000)
    book, content = openpyxl.Workbook(), io.BytesIO()
    book.active["A1"] = book.active["XFD2"] = 1
    book.save(content)
    assert "10,000 cells" in refused("grid.xlsx", content.getvalue())


@pytest.mark.parametrize(
    ("table", "column", "value", "words"),
    [
        ("ext_grid", "in_service", False, "no slack"),
        ("bus", "in_service", False, "no slack"),
        ("bus", "vn_kv", 0.0, "bus 0: vn_kv is 0"),
        ("load", "bus", 5, "load 0: bus is 5, but there is no such bus"),
        ("line", "x_ohm_per_km", np.inf, "line 0: x_ohm_per_km is inf"),
        ("line", "length_km", 0.0, "line 0: it has no impedance"),
        ("trafo", "vk_percent", np.nan, "trafo 0: vk_percent is missing"),
        ("trafo", "vkr_percent", 50.0, "trafo 0: vk_percent is 12"),
        ("trafo", "tap_dependency_table", True, "trafo 0: trafo_characteristic_table has no row"),
        ("trafo", "tap_side", "HV", "trafo 0: tap_side is 'HV'"),
        ("switch", "element", 9, "switch 0: there is no line 9"),
        ("switch", "element", 0, "switch 0: its bus is not an end of line 0"),
    ],
)
def test_a_faulty_network_is_refused_with_its_element(table, column, value, words):
    net = feeder()
    net[table].loc[0, column] = value
    with pytest.raises(ValueError, match=words):
        check_net(net)


def test_an_index_that_is_used_twice_is_refused():
    net = feeder()
    net.load.index = [3, 3]
    with pytest.raises(ValueError, match="load 3: the index is used twice"):
        check_net(net)


def test_asymmetric_elements_are_refused_by_name_while_in_service():
    net = feeder()
    pp.create_asymmetric_load(net, 2, 0.1, in_service=False)
    check_net(net)
    pp.create_asymmetric_load(net, 2, 0.1)
    pp.create_asymmetric_sgen(net, 7, 0.1)
    with pytest.raises(ValueError, match=r"asymmetric_load 1 and asymmetric_sgen 0: .* balanced"):
        check_net(net)
