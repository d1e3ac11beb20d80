"""Hosting capacity on a small feeder, with real workers, against pandapower and against ordinary runs."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandapower as pp
import pandas as pd
import pytest
import simbench
from support import gridloop

import cosim
from agents.grid.objective import LOADING_TOLERANCE_PU, VOLTAGE_TOLERANCE_PU

SUMMER = {"start": "2016-06-01", "duration": "14d", "step": "1h"}
WINTER = {"start": "2026-01-12", "duration": "1d", "step": "1h"}
HOURS = pd.date_range("2016-06-01", periods=14 * 24, freq="h", tz="Europe/Berlin")
LOAD_MW = pd.Series(np.random.default_rng(0).uniform(0, 0.004, len(HOURS)), HOURS, name="p_mw")


def feeder():
    """A long cable with three customers and a short one with one. Voltage binds at its far end, and current nearby."""
    net = pp.create_empty_network()
    pp.create_buses(net, 5, 0.4, name=["station", "near", "middle", "<b>far</b>", "shop"])
    pp.create_ext_grid(net, 0)
    pp.create_lines(net, [0, 1, 2, 0], [1, 2, 3, 4], [0.02, 0.2, 0.2, 0.02], "NAYY 4x50 SE")
    pp.create_loads(net, [1, 2, 3, 4], 0.002)
    return net


def summer():
    return {"grid": feeder(), "time": SUMMER, "profiles": [{"target": "load", "index": 2, "data": LOAD_MW}]}


def runpp_limit_mw(buses):
    """The rating at which `runpp` first finds a violation, by bisection; and that hour."""
    pv = pd.read_csv(Path(simbench.complete_data_path(2), "RESProfile.csv"), sep=";", usecols=["PV3"]).PV3
    pv.index = pd.date_range("2016-01-01", periods=len(pv), freq="15min", tz="Europe/Berlin")
    sun = pv.resample("h").mean()[HOURS].sort_values(ascending=False)
    # An hour with less sun and more load than another cannot be the first to pass a limit.
    hours = sun.index[(LOAD_MW[sun.index] == LOAD_MW[sun.index].cummin()) & (sun > 0.9 * sun.max())]
    net = feeder()
    pp.create_sgens(net, buses, 0.0)

    def violated(hour, p_mw):
        net.sgen["p_mw"], net.load.loc[2, "p_mw"] = p_mw * sun[hour], LOAD_MW[hour]
        pp.runpp(net, numba=False)
        overloaded = net.res_line.loading_percent.max() > 100 + 100 * LOADING_TOLERANCE_PU
        return overloaded or net.res_bus.vm_pu.max() > 1.05 + VOLTAGE_TOLERANCE_PU

    low, high, first = 0.0, 0.4, None
    while high - low > 2e-4 * high:
        middle = (low + high) / 2
        hour = next((hour for hour in hours if violated(hour, middle)), None)
        low, high, first = (middle, high, first) if hour is None else (low, middle, hour)
    return low, first


def at_limit(file, folder, factor):
    """The ordinary run of a `limit.yaml` with its last entry's rating times `factor`."""
    added = cosim.load_scenario(file).add
    scenario = cosim.load_scenario(file, {f"add.{len(added) - 1}.p_mw": factor * added[-1].p_mw})
    return cosim.run(scenario, folder / f"at-{factor}", report=False)


@pytest.fixture(scope="module")
def pv(tmp_path_factory):
    return cosim.hosting_capacity(summer(), "pv", tmp_path_factory.mktemp("pv"), placements=3, workers=1)


def test_each_placement_agrees_with_a_bisection_on_runpp(pv):
    rows = pv.table()
    for row in rows.itertuples():
        limit_mw, hour = runpp_limit_mw(list(row.buses))
        assert 0.994 * limit_mw <= row.p_mw <= 1.0002 * limit_mw
        assert row.time == hour
        assert row.capacity_mw == pytest.approx(2 * row.p_mw)
        assert str(hour.date()) in row.critical_days
        assert len(row.critical_days) < 7
    assert rows.capacity_mw.nunique() > 1
    assert pv.capacity_mw == rows.capacity_mw.agg(["min", "median", "max"]).to_dict()


def test_the_limit_file_holds_in_a_moved_folder_and_fails_at_two_percent_more_as_named(pv, tmp_path):
    file = shutil.copytree(pv.folder, tmp_path / "moved") / "limit.yaml"
    assert "grid: inputs/" in file.read_text()
    held, more = at_limit(file, tmp_path, 1), at_limit(file, tmp_path, 1.02)
    assert held.summary["violation_share"] == 0 < more.summary["violation_share"]
    binding, violations = pv.summary["binding"], more.table("violations")
    (episode,) = violations[np.isclose(violations.worst, binding["worst"], rtol=1e-5)].itertuples(index=False)
    assert (episode.target, episode[1], episode.name) == (binding["target"], binding["index"], binding["name"])
    assert episode.start <= pd.Timestamp(binding["time"]) < episode.end


def test_the_report_shows_names_as_text(pv):
    page = (pv.folder / "report.html").read_text()
    assert "&lt;b&gt;far&lt;/b&gt;" in page
    assert "<b>far" not in page + pv._repr_html_()


def test_a_curtailing_controller_is_bounded_by_its_curtailed_energy(tmp_path):
    scenario = {"grid": feeder(), "time": SUMMER | {"duration": "1d"}}
    entry = {"kind": "pv", "buses": [3]}
    result = cosim.hosting_capacity(scenario, entry, tmp_path / "out", controllers=["none", "balance"], workers=1)
    none, balance = result.summary["controllers"].values()
    assert result.capacity_mw == none["capacity_mw"]
    assert balance["capacity_mw"]["min"] > 1.1 * none["capacity_mw"]["min"]
    assert (balance["binding"]["quantity"], balance["binding"]["name"]) == ("shortfall_percent", "<b>far</b>")
    assert len(balance["curve"]) > 1
    for factor in (1, 1.02):
        run = at_limit(result.folder / balance["limit_file"], tmp_path, factor)
        sgen = run.table("sgen")
        assert (1 - sgen.p_mw.sum() / sgen.p_available_mw.sum() > 0.03) == bool(run.missed) == (factor > 1)
        assert run.summary["violation_share"] == 0


@pytest.mark.parametrize("kind", ["heat_pump", "charger"])
def test_flexible_demand_holds_at_its_capacity_and_not_at_two_percent_more(kind, tmp_path):
    entry = {"kind": kind, "share": 1} | ({"cars": {"probability": 1}} if kind == "charger" else {})
    result = cosim.hosting_capacity(
        {"grid": feeder(), "time": WINTER}, entry, tmp_path / "out", placements=1, workers=1
    )
    assert result.summary["binding"]["limit"] == 0.95
    held, more = (at_limit(result.folder / "limit.yaml", tmp_path, factor).summary for factor in (1, 1.02))
    assert held["violation_share"] == 0 < more["violation_share"]
    assert held["vm_pu"]["min"] == pytest.approx(0.95, abs=0.001)


def test_a_profile_and_settings_may_be_meant_for_the_new_devices_alone(tmp_path):
    day = {"grid": feeder(), "time": SUMMER | {"duration": "1d"}, "controller": "none"}
    half_sun = {"target": "sgen", "data": pd.Series(500.0, HOURS, name="GHI"), "column": "GHI", "unit": "W/m2"}
    day |= {"profiles": [half_sun], "devices": [{"target": "sgen", "q_share": 0.3}]}
    result = cosim.hosting_capacity(day, {"kind": "pv", "buses": [3]}, tmp_path / "out", workers=1)
    net = feeder()
    pp.create_sgen(net, 3, result.capacity_mw["min"] / 2)
    pp.runpp(net, numba=False)
    assert net.res_bus.vm_pu.max() == pytest.approx(1.05, abs=0.0005)


def test_the_command_names_a_violation_that_is_there_before_anything_is_added(tmp_path):
    pp.to_json(feeder(), str(tmp_path / "feeder.json"))
    sag = {"kind": "voltage_sag", "at": "5h", "duration": "1h", "depth": 0.1}
    day = SUMMER | {"duration": "1d"}
    (tmp_path / "s.yaml").write_text(json.dumps({"grid": "feeder.json", "time": day, "disturbances": [sag]}))
    done = gridloop("hosting", "s.yaml", "--add", "pv", "--out", "out", "--workers", "1", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "before anything is added: the voltage of bus 3" in done.stdout
    assert "2016-06-01 05:00" in done.stdout
    result = cosim.HostingResult(tmp_path / "out")
    assert result.capacity_mw == {"min": 0, "median": 0, "max": 0}
    assert len(result.table()) == 20
    assert cosim.load_scenario(result.folder / "limit.yaml").add[-1].p_mw == 0


@pytest.mark.parametrize(
    ("add", "keys", "words"),
    [
        ("heatpump", {}, "heat_pump"),
        ({"kind": "pv", "p_mw": 1}, {}, "the search finds it"),
        ({"kind": "pv", "share": 2}, {}, "add.share"),
        ({"kind": "pv", "buses": [40]}, {}, "no bus 40"),
        ("pv", {"placements": 0}, "number of placements"),
        ("pv", {"max_shortfall_percent": 100}, "percentage"),
        ("pv", {"controllers": ["local", "LOCAL"]}, "given twice"),
        ("pv", {"controllers": "balanse"}, "balance"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(add, keys, words, tmp_path):
    with pytest.raises(cosim.InputError, match=words):
        cosim.hosting_capacity({"grid": feeder(), "time": WINTER}, add, tmp_path / "out", **keys)
    assert not (tmp_path / "out").exists()
