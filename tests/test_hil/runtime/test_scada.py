"""Point lists, and whole runs with a control centre."""

import csv
import io
import json
import socket
from concurrent.futures import ThreadPoolExecutor

import c104
import openpyxl
import pandapower as pp
import pytest
from control_centre import C104Master
from lab import until
from ports import free_port
from support import resolved, wide

import cosim
from cosim.cli import main
from hil.drivers.iec104.settings import Iec104Settings

STATION = {"name": "scada", "protocol": "iec104", "listen": "127.0.0.1:2404"}


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    net = pp.create_empty_network()
    pp.create_ext_grid(net, source := pp.create_bus(net, 20, name="Süd"), 1.03)
    bar, end = pp.create_buses(net, 2, 0.4, name=["=1+1", "End, east"], index=[4, 7])
    pp.create_transformer(net, source, bar, "0.25 MVA 20/0.4 kV")
    pp.create_switch(net, bar, pp.create_line(net, bar, end, 0.1, "NAYY 4x50 SE"), "l")
    pp.create_load(net, end, 0.02)
    pp.create_sgen(net, bar, 0.01, sn_mva=0.03)
    pp.to_json(net, str(path := tmp_path_factory.mktemp("scada") / "grid.json"))
    return path


def points_of(grid, **keys):
    return resolved(grid, hardware=[STATION | keys]).scenario.hardware[0].points


def scenario_file(folder, grid, *devices, **keys):
    tap = [{"target": "trafo", "controllable": True}]
    keys = {"grid": str(grid), "devices": tap, "hardware": devices, "time": {"step": "100ms", "duration": "1s"}} | keys
    (path := folder / "scada.yaml").write_text(json.dumps(keys))
    return str(path)


def test_one_line_publishes_tables_around_the_points_that_are_given(grid):
    given = [{"send": "bus.End, east.vm_pu", "address": 2}]
    points = points_of(grid, publish=["bus.vm_pu", "Switch"], accept="switch", points=given)
    assert [(point.role, point.name, point.address, point.element_name) for point in points] == [
        ("send", "bus.7.vm_pu", 2, "End, east"),
        ("send", "bus.0.vm_pu", 1, "Süd"),
        ("send", "bus.4.vm_pu", 3, "=1+1"),
        ("send", "switch.0.closed", 4, None),
        ("command", "switch.0.closed", 100_001, None),
    ]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"publish": "buses"}, r'publish\[0\]: .*did you mean "bus"'),
        ({"publish": "line.current"}, "line.i_ka"),
        ({"publish": "bus.4.vm_pu"}, "list it under `points`"),
        ({"publish": "storage"}, "the grid has no storage"),
        ({"accept": "trafo.tap_pos"}, "`controllable: true`"),
        ({"point_list": "/no/such.csv"}, "point_list: .*cannot be read"),
        ({}, "has no points"),
    ],
)
def test_a_table_that_cannot_be_published_is_refused(grid, keys, message):
    with pytest.raises(cosim.InputError, match=message):
        points_of(grid, **keys)


def test_a_second_device_accepts_only_what_the_first_leaves(grid):
    first, second = STATION | {"accept": "switch"}, STATION | {"name": "backup", "listen": "127.0.0.1:2405"}
    devices = resolved(grid, hardware=[first, second | {"accept": "all"}]).scenario.hardware
    names = [point.name for point in devices[1].points]
    assert "switch.0.closed" not in names and "sgen.0.p_mw" in names
    with pytest.raises(cosim.InputError, match=r"hardware\[1\].accept\[0\]: another device .* all of 'switch'"):
        resolved(grid, hardware=[first, second | {"accept": "switch", "publish": "bus"}])


def test_a_wrong_bus_of_a_phasor_source_is_its_only_problem(grid):
    with pytest.raises(cosim.InputError, match="no bus 5") as raised:
        resolved(grid, hardware=[STATION | {"protocol": "c37118", "buses": 5}])
    assert len(raised.value.problems) == 1


def test_an_exported_point_list_is_read_back_as_the_same_points(grid, tmp_path, capsys):
    given = [{"send": "line.0.i_ka", "type": "scaled", "scale": 0.001, "offset": -1.025}, {"command": "reset"}]
    path = scenario_file(tmp_path, grid, STATION | {"publish": "all", "accept": "all", "points": given})
    assert main(["hil", "points", path]) == 0
    rows = list(csv.DictReader(io.StringIO(text := capsys.readouterr().out)))
    assert text.startswith(
        "address,type,role,quantity,element_name,value_unit,scale,offset\n1,scaled,send,line.0.i_ka,,kA,"
    )
    assert {row["element_name"] for row in rows} == {"", "Süd", "'=1+1", "End, east"}
    assert {row["type"] for row in rows if "tap_pos" in row["quantity"]} == {"step"}

    export = ["hil", "points", path, "--out", str(tmp_path / "points.csv")]
    assert [main(export), main(export)] == [0, 2] and "is not overwritten" in capsys.readouterr().err
    assert main(["hil", "points", scenario_file(tmp_path, grid, STATION | {"point_list": "points.csv"})]) == 0
    assert capsys.readouterr().out == text


LISTED = [("send", "bus.0.vm_pu", 1001, "scaled", 0.001), ("command", "sgen.0.q_mvar", 2, "float", 1)]


@pytest.mark.parametrize(
    "content",
    [
        b"role,quantity,address,type,scale\nsend,bus.0.vm_pu,1001,scaled,0.001\ncommand,sgen.0.q_mvar,2,,\n",
        "Feeder 7\r\n\r\nIOA;Send;Command;Type;Scale;Comment\r\n1.001;bus.Süd.vm_pu;;M_ME_NB_1;0,001;ä\r\n;;;;\r\n"
        "2;;SGEN.0.Q_MVAR;50;1;\r\n".encode("cp1252"),
        "Role\tPoint\tAddress\tType\tScale\tUnit\nSEND\tbus.0.vm_pu\t1001\tScaled\t1e-3\tp.u.\n"
        "Command\tsgen.0.q_mvar\t2\tfloat\t1\tMVAr\n".encode("utf-16"),
        [
            ["Point list"],
            [],
            ["address", "role", "quantity", "type", "scale"],
            [1001, "send", "bus.0.vm_pu", 11, 0.001],
        ],
    ],
    ids=["plain", "German", "tabs", "Excel"],
)
def test_a_point_list_is_read_as_users_save_it(grid, tmp_path, content):
    if isinstance(content, bytes):
        (path := tmp_path / "points.csv").write_bytes(content)
    else:
        sheet = (book := openpyxl.Workbook()).create_sheet("Points")
        for row in [*content, [2, "command", "sgen.0.q_mvar"]]:
            sheet.append(row)
        book.save(path := tmp_path / "points.xlsx")
    assert [(p.role, p.name, p.address, p.kind, p.scale) for p in points_of(grid, point_list=str(path))] == LISTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("send,adress\nbus.0.vm_pu,1", 'the column "adress" is not known.*did you mean "address"'),
        ("send,address\nbus.0.vm_pu,1\nbus.9.vm_pu,2", "points.csv, line 3: the grid has no bus 9"),
        ("send,address\nbus.0.vm_pu,1.5", "line 2: address: "),
        ("send,address\nbus.0.vm_pu,one", 'line 2: "one" in "address" is not a number'),
        ("send,scale\nbus.0.vm_pu,#N/A", 'line 2: "#N/A" in "scale" is not a number'),
        ("send;scale\nbus.0.vm_pu;1,025", "may have a decimal or a thousands mark"),
        ("send,scale\nbus.0.vm_pu,0,5", "line 2: column 3 has no header"),
        ("send,max\nload.0.p_mw,5 kW", "have a unit"),
        ("send,unit\nload.0.p_mw,kW", "is in MW, and not in kW"),
        ("role,quantity\nread,bus.0.vm_pu", "'read' is no role"),
        ("send,address\nbus.0.vm_pu,1\nbus.4.vm_pu,1", "both have the information object address 1"),
        ("command\nswitch.0.closed\nswitch.0.closed", "line 3: .* already given by points.csv, line 2"),
        ("a,b\n1,2", "has no header"),
        ("send\n", "must have 1 to 50,000 points"),
    ],
)
def test_a_wrong_point_list_is_refused_with_its_line(grid, tmp_path, text, message):
    (path := tmp_path / "points.csv").write_text(text)
    with pytest.raises(cosim.InputError, match=message):
        points_of(grid, point_list=str(path))


def test_only_a_run_with_hardware_needs_the_extra(grid, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(Iec104Settings, "libraries", ("a_library_that_nobody_has",))
    path = scenario_file(tmp_path, grid, STATION | {"publish": "bus"})
    for words, code in (
        (["list", "protocols"], 0),
        (["check", path], 0),
        (["hil", "probe", path], 1),
        (["hil", "run", path, "--out", str(tmp_path / "run")], 2),
    ):
        assert main(words) == code and "pip install '.[iec104]'" in " ".join("".join(capsys.readouterr()).split())


def test_a_control_centre_works_the_feeder_and_the_replay_repeats_it(grid, tmp_path):
    (listed := tmp_path / "points.csv").write_text("send,address\nbus.7.vm_pu,1\ntrafo.0.tap_pos,2\nsgen.0.q_mvar,3\n")
    keys = {"listen": f"127.0.0.1:{(port := free_port())}", "point_list": "points.csv", "time_tags": "always"}
    keys |= {"publish": "all", "accept": ["switch", "trafo.tap_pos", "sgen.q_mvar"], "select": True}
    scenario = cosim.load_scenario(
        scenario_file(tmp_path, grid, STATION | keys, time={"step": "50ms", "duration": "5min"})
    )
    selected, out = c104.CommandMode.SELECT_AND_EXECUTE, tmp_path / "run"

    def operate():
        try:
            until(lambda: (out / "scenario.yaml").exists(), 60)
            with C104Master(port) as centre, socket.create_connection(("127.0.0.1", port), 5) as noisy:
                noisy.sendall(b"GET / HTTP/1.1\r\n\r\n")
                assert centre.interrogate()
                until(lambda: centre[1].quality.is_good() and centre[1].value > 0.9)
                assert centre.command(100_002, c104.Type.C_SE_NC_1, -2.0, selected)
                until(lambda: int(centre[2].value) == -2)
                assert centre.command(100_002, c104.Type.C_RC_NA_1, c104.Step.HIGHER, selected)
                assert centre.command(100_003, c104.Type.C_SE_NC_1, 2**-8, selected)
                until(lambda: int(centre[2].value) == -1 and centre[3].value == 2**-8)
                voltage = centre[1].value
                assert centre.command(100_001, c104.Type.C_DC_NA_1, c104.Double.OFF, selected)
                until(lambda: centre[1].quality == c104.Quality.Invalid)
                return voltage
        finally:
            main(["hil", "stop", str(out)])

    with ThreadPoolExecutor() as threads:
        operator = threads.submit(operate)
        with pytest.raises(KeyboardInterrupt):
            cosim.run_hardware(scenario, out, report=False)
    result = cosim.Result(out)
    net = pp.from_json(str(grid))
    net.trafo["tap_pos"], net.sgen["q_mvar"] = -1, 2**-8
    pp.runpp(net, numba=False)
    assert operator.result() == pytest.approx(net.res_bus.vm_pu[7], abs=1e-6)
    assert list(result.table("events").kind).count("opened") == 1 and wide(result, "trafo.tap_pos")[-1] == -1
    assert (result.summary["hardware"]["dropped"], result.summary["hardware"]["stale_share"]) == (1, 0)
    assert "publish: [all]" in (out / "scenario.yaml").read_text()
    listed.unlink()
    assert cosim.replay(out, tmp_path / "again", report=False).summary["digest"] == result.summary["digest"]


def test_an_emulator_plays_a_control_centre_and_an_outstation(grid, tmp_path, capsys):
    centre = STATION | {"listen": f"127.0.0.1:{free_port()}", "publish": "all", "accept": ["switch", "sgen.q_mvar"]}
    centre["points"] = [{"send": "constant", "value": k} for k in range(2000)]  # More than an environment holds.
    unit = {
        "name": "rtu",
        "protocol": "iec104",
        "connect": f"127.0.0.1:{free_port()}",
        "period": "100ms",
        "timeout": "5s",
    }
    limited = {"send": "sgen.0.p_mw", "address": 1, "min": 0, "safe": 0, "max": 0.03}
    unit["points"] = [limited, {"measure": "sgen.0.p_mw", "address": 1}]
    keys = {"time": {"step": "100ms", "duration": "3s"}}
    path = scenario_file(tmp_path, grid, centre | {"emulate": True}, unit | {"emulate": True}, **keys)
    assert main(["hil", "probe", path]) == 0 and "1: M_ME_" in capsys.readouterr().out
    result = cosim.run_hardware(cosim.load_scenario(path), tmp_path / "run", arm=True, report=False)
    assert result.summary["hardware"]["trips"] == 0 and "opened" not in list(result.table("events").kind)
    power, reactive = (wide(result, f"sgen.{column}")[:, 0] for column in ("p_mw", "q_mvar"))
    assert power[0] == 0 and 0.005 < power[-1] < 0.0101 and reactive[-1] < -0.001
