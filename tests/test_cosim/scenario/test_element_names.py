"""Elements are addressed by name wherever they are by index."""

import pandapower as pp
import pandapower.networks as pn
import pytest
from support import resolved

import cosim

GRID = "simbench:1-LV-rural1--2-sw"
TIME = {"start": "2016-06-08 10:00", "duration": "2h"}


def udp(*points):
    return [{"name": "lab", "protocol": "udp", "connect": "127.0.0.1:7002", "points": list(points)}]


def test_names_give_the_same_run_as_indices_and_the_folder_runs_again(simulate, write):
    meter = str(write("time,kW\n2016-06-08 10:00,9\n2016-06-08 11:00,3\n2016-06-08 12:00,1\n", "meter.csv"))

    def run(buses, sgen, load, line):
        return simulate(
            GRID,
            time=TIME,
            add=[{"kind": "pv", "buses": buses, "p_mw": 0.01}],
            devices=[{"target": "sgen", "scaling": 0.5, **sgen}],
            profiles=[{"target": "load", "file": meter, **load}],
            disturbances=[
                {"kind": "outage", "target": "line", "at": "1h", **line},
                {"kind": "load_noise", **load},
            ],
        )

    by_index = run([9, 3], {"index": 8}, {"index": 1}, {"index": 3})
    load = {"name": by_index.names("load")[1]}
    by_name = run(["LV1.101 Bus 9", 3], {"name": "pv at bus 9"}, load, {"name": [" lv1.101  line 4"]})
    assert by_name.summary["digest"] == by_index.summary["digest"]
    again = simulate(cosim.load_scenario(by_name.folder / "scenario.yaml"))
    assert again.summary["digest"] == by_index.summary["digest"]
    assert by_name.table("events", names=True).query("kind == 'outage'").name.tolist() == ["LV1.101 Line 4"]
    assert by_name.table("sgen", names=True).query("index == 8").name.unique().tolist() == ["pv at bus 9"]


def test_a_hardware_point_names_an_element_with_dots_in_its_name():
    hardware = udp({"send": "line.LV1.101 Line 4.p_from_mw"}, {"send": "trafo.0.q_hv_mvar"}, {"send": "heartbeat"})
    (device,) = resolved(GRID, time=TIME, hardware=hardware).scenario.hardware
    assert [point.name for point in device.wired] == ["line.3.p_from_mw", "trafo.0.q_hv_mvar", "heartbeat"]


def test_another_name_is_the_disturbances_own_and_a_note_says_that_it_hits_all(simulate):
    result = simulate(GRID, time=TIME, disturbances=[{"kind": "outage", "target": "sgen", "name": "storm", "at": "1h"}])
    assert not result.table("sgen").tail(8).in_service.any()
    assert any('No sgen is named "storm"' in note for note in result.summary["notes"])


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"devices": [{"target": "bus", "name": "Bus 4"}]}, r"devices\[0\].name: .*did you mean .*'LV1.101 Bus 4'"),
        ({"devices": [{"target": "bus", "name": "Mill"}]}, "no bus named 'Mill'; its names are like"),
        ({"devices": [{"target": "bus", "name": "LV1.101 Bus 4", "index": 3}]}, "both `index` and `name`"),
        ({"add": [{"kind": "pv", "p_mw": 1, "buses": ["LV1.101 Bus 9", 9]}]}, "bus 9 is given twice"),
        ({"add": [{"kind": "pv", "p_mw": 1, "buses": "LV1.101 Bs 9"}]}, r"add\[0\].buses: .*mean 'LV1.101 Bus 9'"),
        ({"disturbances": [{"kind": "outage", "target": "line", "name": "LV1.101 Lne 4"}]}, "mean 'LV1.101 Line 4'"),
        ({"disturbances": [{"kind": "outage", "target": "line", "name": ["storm"]}]}, "no line named 'storm'"),
        ({"hardware": udp({"send": "bus.Mill.vm_pu"})}, r"points\[0\].send: the grid has no bus named"),
    ],
)
def test_an_unknown_name_is_refused_with_a_suggestion(keys, words):
    with pytest.raises(cosim.InputError, match=words):
        resolved(GRID, time=TIME, **keys)


def test_a_repeated_name_is_refused_and_a_number_can_be_a_name(tmp_path):
    net = pn.case9()
    net.line["name"] = ["Tie", "Tie", "tie", *[None] * 6]
    pp.to_json(net, str(path := tmp_path / "grid.json"))
    with pytest.raises(cosim.InputError, match="'Tie' is the name of line 0 to 1; give the index"):
        resolved(path, devices=[{"target": "line", "name": "Tie", "max_loading_percent": 50}])
    devices = [{"target": "line", "name": "tie"}, {"target": "bus", "name": 5}]
    assert [entry.index for entry in resolved(path, devices=devices).scenario.devices] == [[2], [4]]
